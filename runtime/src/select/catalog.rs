//! What the selector is told: candidate recipes, and tuned tables.

use std::collections::BTreeSet;

use crate::{
    problem::{epilogue::Gating, family::Family, groups::Grouping},
    select::{logic::Logic, named::NamedCosts},
    solution::parameters::Parameters,
};

/// One set of parameters, offered for some families.
#[derive(Clone, Debug, PartialEq)]
pub struct Recipe {
    /// The families.
    pub families: Vec<Family>,
    /// The parameters.
    pub parameters: Parameters,
}

/// Everything that a selector chooses from, apart from the edge kernels that it always has.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Catalog {
    /// Candidates. One that makes no kernel for an architecture is left out there.
    pub recipes: Vec<Recipe>,
    /// Tables. Their solutions are candidates too, and a later table overrides an earlier one.
    pub logic: Vec<Logic>,
}

impl Catalog {
    /// The same without the kinds of kernel that [are optional](Parameters::is_optional).
    pub fn without_optional_kinds(mut self) -> Self {
        self.recipes.retain(|recipe| !recipe.parameters.is_optional());
        for logic in &mut self.logic {
            logic.solutions.retain(|stored| !stored.parameters.is_optional());
        }
        self
    }

    /// A gated or grouped kernel does much the work of the plain one with its tile. So recipes
    /// serve both gatings, and a family that has none of its own takes those of the nearest that
    /// has. Optional ones are not lent.
    pub fn recipes_for(&self, family: Family) -> impl Iterator<Item = &Recipe> {
        let lender = self.lender(family);
        self.recipes.iter().filter(move |recipe| {
            recipe.families.contains(&lender)
                && (lender == family || recipe.parameters.optional != Some(true))
        })
    }

    /// The quantised families that are built without being asked for, less any gate and groups:
    /// those that recipes list. Packed weights and block scales count only if there is nothing else,
    /// since the built-in catalog has them for many families.
    pub fn own_quantised_families(&self) -> BTreeSet<Family> {
        let listed = || self.recipes.iter().flat_map(|recipe| &recipe.families);
        let has_others = listed().any(|family| family.quantisation.is_none());
        let counts = |it: &&Family| it.is_quantised() && (it.quantisation.is_none() || !has_others);
        listed().filter(counts).map(|family| family.with_grouping(Grouping::None)).collect()
    }

    /// The family whose recipes another one takes, and whose timings therefore suit it too.
    pub(super) fn lender(&self, family: Family) -> Family {
        let ungated = family.with_gating(Gating::None);
        let (usual, plain) = (ungated.with_usual_types(), family.plain());
        let has_own = |it: &Family| {
            *it == plain || self.recipes.iter().any(|recipe| recipe.families.contains(it))
        };
        [ungated, usual, usual.with_grouping(Grouping::None)]
            .into_iter()
            .find(has_own)
            .unwrap_or(plain)
    }

    /// The passes' fitted costs for a family, each from the last table that has it.
    pub fn pass_costs(&self, family: Family) -> NamedCosts {
        let is_alike = |input| Family { input, ..family }.cost_class().0 == family.cost_class().0;
        let all = self.logic.iter().flat_map(|logic| &logic.passes);
        NamedCosts::merged(all.filter(|&(&input, _)| is_alike(input)).map(|(_, costs)| costs))
    }
}
