//! What the selector is told: candidate recipes, and tuned tables.

use crate::{
    problem::{epilogue::Gating, family::Family},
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
    /// serve both gatings, and a grouped family that has none of its own takes the plain one's.
    pub fn recipes_for(&self, family: Family) -> impl Iterator<Item = &Recipe> {
        let lender = self.lender(family);
        self.recipes.iter().filter(move |recipe| recipe.families.contains(&lender))
    }

    /// The family whose recipes another one takes, and whose timings therefore suit it too.
    pub(super) fn lender(&self, family: Family) -> Family {
        let ungated = family.with_gating(Gating::None);
        let has_own = || self.recipes.iter().any(|recipe| recipe.families.contains(&ungated));
        if family.grouping.is_none() || has_own() { ungated } else { family.plain() }
    }

    /// The passes' fitted costs for a family, each from the last table that has it.
    pub fn pass_costs(&self, family: Family) -> NamedCosts {
        let is_alike = |input| Family { input, ..family }.cost_class().0 == family.cost_class().0;
        let all = self.logic.iter().flat_map(|logic| &logic.passes);
        NamedCosts::merged(all.filter(|&(&input, _)| is_alike(input)).map(|(_, costs)| costs))
    }
}
