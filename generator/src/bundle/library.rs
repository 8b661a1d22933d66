//! Chooses the kernels that a bundle is to hold for one target, and the logic that fits them.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use macrotile_runtime::{
    BundleTarget, Candidate, Catalog, Design, Family, Fusion, Kernel, Logic, LogicEntry,
    LogicSolution, Problem, Result, Selector, Solution, Target, route,
};

/// What a bundle is to hold for one target.
#[derive(Clone, Debug)]
pub struct Library {
    /// Its part of the manifest, before anything is compiled.
    part: BundleTarget,
    kernels: Vec<Kernel>,
}

impl Library {
    /// Every candidate that `catalog` has for `families`.
    pub fn for_families(target: Target, catalog: Catalog, families: &[Family]) -> Self {
        Self::new(target, &selector(target, catalog), families.iter().copied().collect(), |_| true)
    }

    /// Whether `catalog` has a candidate for a family, beside the edge kernels that all have.
    pub fn has_candidates(catalog: &Catalog, family: Family) -> bool {
        let mut stored = catalog.logic.iter().flat_map(|logic| &logic.solutions);
        catalog.recipes_for(family).next().is_some() || stored.any(|stored| stored.family == family)
    }

    /// The kernels that `problems` go through, with and without workspace.
    pub fn for_problems(target: Target, catalog: Catalog, problems: &[Problem]) -> Result<Self> {
        let selector = selector(target, catalog);
        let mut launched = Vec::new();
        for problem in problems {
            for workspace_limit in [0, u64::MAX] {
                let (choice, _) = selector.select(problem, workspace_limit)?;
                launched.extend(route(&choice.candidate.solution, problem, &choice.fit));
            }
        }
        let picks: HashSet<_> =
            launched.iter().filter_map(Kernel::solution).map(|pick| &pick.name).collect();
        let families = problems.iter().map(Problem::family).collect();
        let library = Self::new(target, &selector, families, |it| picks.contains(&it.name));
        Ok(library.with_twins(launched))
    }

    /// What a bundle's `part` has for the families that are `wanted`, whichever release made it.
    pub fn from_bundle(part: &BundleTarget, wanted: impl Fn(Family) -> bool) -> Self {
        // Going through the selector keeps the costs that these borrow from the other families.
        let catalog = Catalog { recipes: Vec::new(), logic: vec![part.logic.clone()] };
        let families = part.families.iter().copied().filter(|&family| wanted(family)).collect();
        Self::new(part.target, &selector(part.target, catalog), families, |_| true)
            .with_twins(part.launchable())
    }

    /// The same with a twin for each of `fusions`, of each solution that gains by one.
    pub fn with_fusions(self, fusions: &[Fusion]) -> Self {
        let twin = |solution: &Arc<Solution>, fusion: &Fusion| {
            // Any size will do whose columns are aligned.
            let problem = fusion.example(Problem::of_family(solution.family, [256; 3]));
            problem.validate().is_ok().then(|| Kernel::main(solution, &problem))
        };
        let kernels = self.part.launchable();
        let solutions = kernels.iter().filter_map(Kernel::solution);
        let twins = solutions.flat_map(|it| fusions.iter().filter_map(|fusion| twin(it, fusion)));
        self.with_twins(twins)
    }

    /// The wanted solutions of some families, with their costs and tuned entries.
    fn new(
        target: Target,
        selector: &Selector,
        families: BTreeSet<Family>,
        wanted: impl Fn(&Solution) -> bool,
    ) -> Self {
        let mut logic = Logic { emulated: target.emulated, ..Logic::new(target.arch) };
        let mut priced = HashSet::new();
        let candidates = families.iter().flat_map(|&family| selector.candidates(family));
        for Candidate { solution, fitted, .. } in candidates {
            let runs = !target.emulated || !matches!(solution.design, Design::Tma(_));
            if runs && !solution.is_edge_kernel() && wanted(solution) {
                // The selector lends costs to alike solutions, so one copy serves them all.
                let costs = fitted.clone().filter(|_| priced.insert(solution.cost_key()));
                logic.solutions.push(LogicSolution::new(solution, costs));
            }
        }
        let passes =
            |&family: &Family| (family.cost_class().0, selector.catalog().pass_costs(family));
        logic.passes = families.iter().map(passes).filter(|(_, costs)| !costs.is_empty()).collect();
        logic.entries = entries(selector, &logic.solutions);
        let part =
            BundleTarget { target, kernels: Vec::new(), families, fusions: BTreeMap::new(), logic };
        Self { kernels: part.distinct_kernels(), part }
    }

    /// The same with those of `kernels` that are fused twins of its solutions.
    fn with_twins(self, kernels: impl IntoIterator<Item = Kernel>) -> Self {
        let mut part = self.part;
        let held: HashSet<_> = part.logic.solutions.iter().map(|stored| &stored.name).collect();
        for kernel in kernels {
            if let Kernel::Fused(solution, fusion) = kernel
                && held.contains(&solution.name)
            {
                let fusions = part.fusions.entry(solution.name.clone()).or_default();
                if !fusions.contains(&fusion) {
                    fusions.push(fusion);
                }
            }
        }
        Self { kernels: part.distinct_kernels(), part }
    }

    /// The manifest's part for this library, with the other families that an `earlier` part has
    /// compiled. It lists no kernel as compiled yet.
    pub(crate) fn merged_into(&self, earlier: Option<&BundleTarget>) -> BundleTarget {
        let mut part = self.part.clone();
        if let Some(earlier) = earlier.filter(|earlier| !earlier.kernels.is_empty()) {
            let others = Self::from_bundle(earlier, |family| !part.families.contains(&family)).part;
            part.families.extend(others.families);
            part.fusions.extend(others.fusions);
            part.logic.solutions.splice(..0, others.logic.solutions);
            part.logic.entries.splice(..0, others.logic.entries);
            part.logic.passes = others.logic.passes.into_iter().chain(part.logic.passes).collect();
        }
        part
    }

    /// The target.
    pub fn target(&self) -> Target {
        self.part.target
    }

    /// The kernels, once for each solution that launches them.
    pub fn launchable(&self) -> Vec<Kernel> {
        self.part.launchable()
    }

    /// The kernels, each once.
    pub fn kernels(&self) -> &[Kernel] {
        &self.kernels
    }
}

fn selector(target: Target, catalog: Catalog) -> Selector {
    Selector::new(target, target.limits(), catalog)
}

/// The tuned entries that name one of `held`, in the selector's order of preference.
fn entries(selector: &Selector, held: &[LogicSolution]) -> Vec<LogicEntry> {
    let held: HashSet<_> = held.iter().map(|solution| &solution.name).collect();
    let mut entries = Vec::new();
    for table in selector.catalog().logic.iter().rev() {
        let twins = |stored: &LogicSolution| {
            Solution::twins(selector.arch(), stored.family, &stored.parameters).unwrap_or_default()
        };
        let by_name: HashMap<_, _> =
            table.solutions.iter().map(|stored| (&stored.name, twins(stored))).collect();
        for entry in &table.entries {
            let named = by_name.get(&entry.solution).into_iter().flatten();
            let kept = named.filter(|twin| held.contains(&twin.name));
            entries.extend(kept.map(|twin| LogicEntry { solution: twin.name.clone(), ..*entry }));
        }
    }
    entries
}

#[cfg(test)]
mod tests {
    use macrotile_runtime::{
        Arch, Costs, DType, NamedCosts, Parameters, Recipe, RegimeCosts, Trans, Work,
    };

    use super::*;

    #[test]
    fn costs_are_stored_once_and_still_reach_every_alike_solution() {
        let target = Target { arch: Arch::SM_90, emulated: false };
        let families = Trans::LAYOUTS.map(|trans| Family::new(DType::F16, trans));
        let parameters = Parameters { stages: Some(4), ..Parameters::tile([128, 128, 64]) };
        let recipes = [None, Some(true)].map(|stream_k| Recipe {
            families: families.into(),
            parameters: Parameters { stream_k, ..parameters },
        });
        let costs =
            RegimeCosts([1.0, 2.0, 3.0, 4.0, 5.0, 6.0].map(|cost| Costs([cost; Work::TERMS])));
        let timed = Solution::new(target.arch, families[3], &parameters).unwrap();
        let solutions =
            vec![LogicSolution::new(&timed, Some(NamedCosts::new(&costs, Work::KERNEL_TERMS)))];
        let passes = [(DType::F16, NamedCosts::new(&costs, Work::PASS_TERMS))].into();
        let logic = vec![Logic { solutions, passes, ..Logic::new(target.arch) }];

        let Library { part: BundleTarget { logic, .. }, .. } =
            Library::for_families(target, Catalog { recipes: recipes.into(), logic }, &families);
        assert_eq!(logic.solutions.iter().filter(|stored| stored.costs.is_some()).count(), 1);
        let reopened = selector(target, Catalog { recipes: Vec::new(), logic: vec![logic] });
        let candidates = families.iter().flat_map(|&family| reopened.candidates(family));
        assert_eq!(candidates.filter(|candidate| candidate.costs == costs).count(), 8);
    }
}
