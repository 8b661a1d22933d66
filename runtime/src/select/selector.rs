//! The selector: predicates first, then the tuned entry, then the cost model as nearby entries
//! correct it, then an edge kernel.

use std::{
    fmt,
    sync::{
        OnceLock,
        atomic::{AtomicBool, Ordering},
    },
};

use foldhash::HashMap;

use crate::{
    arch::{Arch, Limits, Target},
    error::{Error, Result},
    plan::fit::{Fit, Input, Mismatch},
    problem::{dtype::DType, family::Family, product::Problem},
    select::{
        catalog::Catalog,
        floor::{Demand, Floors},
        invariant::SumOrder,
        model::Work,
        nearby::Anchor,
        regime::Regime,
        table::{Candidate, Table},
    },
    solution::derive::Solution,
};

/// Why a candidate won.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// A table names it for this size.
    Entry,
    /// A table names it for a nearby size, and with that the cost model ranks it first.
    Nearby,
    /// The cost model ranks it first.
    Model,
    /// No other solution takes the problem.
    Fallback,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Entry => "the logic table names it for this size",
            Self::Nearby => "it won at a nearby size in the logic table, and the cost model, corrected by that, ranks it first",
            Self::Model => "the cost model ranks it first of the solutions that take this problem",
            Self::Fallback => "no solution takes this problem, so the any-size edge kernel runs",
        })
    }
}

/// A candidate that takes a problem.
#[derive(Clone, Copy, Debug)]
pub struct Choice<'a> {
    /// The candidate.
    pub candidate: &'a Candidate,
    /// How it runs the problem.
    pub fit: Fit,
    /// The cost model's estimate.
    pub predicted_us: f32,
}

/// What a selector works out for a family, when it is first needed.
#[derive(Debug, Default)]
struct Known {
    table: OnceLock<Table>,
    order: OnceLock<Option<SumOrder>>,
}

/// That of a plain family, and of its other [variants](Family::variants).
#[derive(Debug, Default)]
struct Variants {
    plain: Known,
    others: OnceLock<HashMap<Family, Known>>,
}

/// Picks solutions for one device. It needs no device to do so.
#[derive(Debug)]
pub struct Selector {
    arch: Arch,
    limits: Limits,
    catalog: Catalog,
    /// Built on first use, so that start-up pays for one family only.
    tables: HashMap<Family, Variants>,
    batch_invariant: AtomicBool,
}

impl Selector {
    /// A selector over `catalog`. Tables that do not serve the target are skipped with a warning.
    pub fn new(target: impl Into<Target>, limits: Limits, mut catalog: Catalog) -> Self {
        let target = target.into();
        for logic in catalog.logic.extract_if(.., |logic| !logic.serves(target)) {
            crate::warn!("skipping logic for {}, because the target is {target}", logic.target());
        }
        let tables = Family::all().map(|family| (family, Default::default())).collect();
        Self { arch: target.arch, limits, catalog, tables, batch_invariant: false.into() }
    }

    /// Whether later picks must give an element of D the same bits at any m, n and batch.
    pub fn set_batch_invariant(&self, on: bool) {
        self.batch_invariant.store(on, Ordering::Relaxed);
    }

    /// Whether they must.
    pub fn is_batch_invariant(&self) -> bool {
        self.batch_invariant.load(Ordering::Relaxed)
    }

    /// The architecture.
    pub fn arch(&self) -> Arch {
        self.arch
    }

    /// The limits that candidates are held to.
    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    /// What the selector was made from.
    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    /// Every candidate for a family, the edge kernels last.
    pub fn candidates(&self, family: Family) -> &[Candidate] {
        self.table(family).map_or(&[], |table| &table.candidates)
    }

    /// Whether one candidate takes a valid problem, and at what predicted cost, whatever the mode.
    pub fn assess<'a>(
        &self,
        candidate: &'a Candidate,
        problem: &Problem,
        workspace_limit: u64,
    ) -> Result<Choice<'a>, Mismatch> {
        if candidate.is_set_aside() {
            return Err(Mismatch::SetAside);
        }
        let fit = candidate.solution.fit(problem, &self.limits, workspace_limit)?;
        let work = Work::new(&candidate.solution, problem, &fit, &self.limits);
        let predicted_us = candidate.predict_us(Regime::of(problem), &work);
        Ok(Choice { candidate, fit, predicted_us })
    }

    /// The same, unless batch-invariant mode is on and rules the candidate out.
    pub fn assess_in_mode<'a>(
        &self,
        candidate: &'a Candidate,
        problem: &Problem,
        workspace_limit: u64,
    ) -> Result<Choice<'a>, Mismatch> {
        let choice = self.assess(candidate, problem, workspace_limit)?;
        match self.required_order(problem.family(), self.is_batch_invariant()) {
            Some(order) if !order.is_kept_by(&candidate.solution, &choice.fit) => {
                Err(Mismatch::SumOrder)
            }
            _ => Ok(choice),
        }
    }

    /// Whether batch-invariant mode may pick a solution for a problem. All such give the same bits.
    pub fn is_invariant_choice(&self, solution: &Solution, problem: &Problem) -> bool {
        let order = self.required_order(problem.family(), true);
        let fit = solution.fit(problem, &self.limits, u64::MAX);
        fit.is_ok_and(|fit| order.is_none_or(|order| order.is_kept_by(solution, &fit)))
    }

    /// Picks the solution for a problem. After a family's first problem this does not allocate.
    pub fn select(&self, problem: &Problem, workspace_limit: u64) -> Result<(Choice<'_>, Reason)> {
        self.select_in_mode(problem, workspace_limit, self.is_batch_invariant())
    }

    /// The same for a caller that has read the mode, which another thread may change meanwhile.
    pub(crate) fn select_in_mode(
        &self,
        problem: &Problem,
        workspace_limit: u64,
        batch_invariant: bool,
    ) -> Result<(Choice<'_>, Reason)> {
        problem.validate()?;
        let none =
            || Error::NoKernel(format!("no kernel for {} can run {problem} here", self.arch));
        let table = self.table(problem.family()).ok_or_else(none)?;
        if let Some(order) = self.required_order(problem.family(), batch_invariant) {
            let within = |limit| self.best_of_order(table, order, problem, limit);
            return within(workspace_limit).ok_or_else(|| match within(u64::MAX) {
                Some((choice, _)) => lacks_workspace(&choice, workspace_limit),
                None => Error::NoKernel(format!("none is batch-invariant for {problem} here")),
            });
        }
        let assess = |candidate| self.assess(candidate, problem, workspace_limit).ok();
        if let Some(choice) = table.named_for(problem).find_map(assess) {
            return Ok((choice, Reason::Entry));
        }
        let edges = &table.candidates[table.tiles..];
        self.ranked_first(table, problem, workspace_limit)
            .map(|first| match self.nearby_winner(table, problem, workspace_limit) {
                Some((choice, us)) if us < first.predicted_us => (choice, Reason::Nearby),
                _ => (first, Reason::Model),
            })
            .or_else(|| Some((edges.iter().find_map(assess)?, Reason::Fallback)))
            .ok_or_else(none)
    }

    /// Some choices, of which one is the pick. This settles no anchor's discount, which depends on
    /// what has been loaded by then, so asking cannot change a later pick.
    pub(crate) fn likely_choices(
        &self,
        problem: &Problem,
        workspace_limit: u64,
    ) -> Vec<Choice<'_>> {
        let table = self.table(problem.family()).filter(|_| problem.validate().is_ok());
        let Some(table) = table else { return Vec::new() };
        if let Some(order) = self.required_order(problem.family(), self.is_batch_invariant()) {
            let pick = self.best_of_order(table, order, problem, workspace_limit);
            return Vec::from_iter(pick.map(|(choice, _)| choice));
        }
        let assess = |candidate| self.assess(candidate, problem, workspace_limit).ok();
        if let Some(choice) = table.named_for(problem).find_map(assess) {
            return vec![choice];
        }
        let anchors = table.anchors.around(problem).flat_map(|(anchor, _)| &anchor.winners);
        let nearby = anchors.map(|&place| &table.candidates[place]);
        let first = self.ranked_first(table, problem, workspace_limit);
        first.into_iter().chain(nearby.filter_map(assess)).collect()
    }

    /// The order that a family's kernels must add in. Sums of integers are exact in any.
    fn required_order(&self, family: Family, batch_invariant: bool) -> Option<SumOrder> {
        if !batch_invariant || family.input.compute() == DType::I32 {
            return None;
        }
        let order = &self.known(family)?.order;
        *order.get_or_init(|| SumOrder::for_table(self.table(family)?, &self.limits))
    }

    /// The tuned entry if it keeps to `order`, or else the fastest candidate that does.
    fn best_of_order<'a>(
        &self,
        table: &'a Table,
        order: SumOrder,
        problem: &Problem,
        workspace_limit: u64,
    ) -> Option<(Choice<'a>, Reason)> {
        let assess = |candidate: &'a Candidate| {
            let choice = self.assess(candidate, problem, workspace_limit).ok()?;
            order.is_kept_by(&candidate.solution, &choice.fit).then_some(choice)
        };
        let (tiles, edges) = table.candidates.split_at(table.tiles);
        let named = table.named_for(problem).find_map(assess).map(|it| (it, Reason::Entry));
        named
            .or_else(|| Some((fastest(tiles.iter().filter_map(assess))?, Reason::Model)))
            .or_else(|| Some((edges.iter().find_map(assess)?, Reason::Fallback)))
    }

    /// The best of the winners at the sizes around a problem's, with its time after the discount.
    fn nearby_winner<'a>(
        &self,
        table: &'a Table,
        problem: &Problem,
        workspace_limit: u64,
    ) -> Option<(Choice<'a>, f32)> {
        let faster_twin = |anchor: &Anchor, problem: &Problem, workspace_limit| {
            let twins = anchor.winners.iter().map(|&place| &table.candidates[place]);
            fastest(twins.filter_map(|twin| self.assess(twin, problem, workspace_limit).ok()))
        };
        let model_ratio = |anchor @ Anchor { problem, .. }: &Anchor| {
            let least_us = self.ranked_first(table, problem, u64::MAX)?.predicted_us;
            Some(least_us / faster_twin(anchor, problem, u64::MAX)?.predicted_us)
        };
        let discounted = table.anchors.around(problem).filter_map(|(anchor, weight)| {
            let choice = faster_twin(anchor, problem, workspace_limit)?;
            Some((choice, choice.predicted_us * anchor.factor(weight, || model_ratio(anchor))))
        });
        discounted.min_by(|x, y| x.1.total_cmp(&y.1))
    }

    /// The candidate with the least predicted time; the earliest of several.
    fn ranked_first<'a>(
        &self,
        table: &'a Table,
        problem: &Problem,
        workspace_limit: u64,
    ) -> Option<Choice<'a>> {
        let (inputs, candidates) = (Input::all(problem), &table.candidates[..table.tiles]);
        let (demand, mut best) = (Demand::new(problem, &inputs), (f32::INFINITY, usize::MAX));
        let (regime, mut best_fit) = (Regime::of(problem), None);
        for (part, some) in candidates.chunks(Floors::COUNT).enumerate() {
            let first = part * Floors::COUNT;
            let floors = table.floors[regime as usize][part].us(some.len(), &demand);
            // Positive floats are in the order of their bits.
            let lowest = (0..some.len()).min_by_key(|&index| floors[index].to_bits()).unwrap_or(0);
            // The most promising goes first, since a good time rules the others out sooner.
            for index in (lowest..some.len()).chain(0..lowest) {
                let candidate @ Candidate { solution, .. } = &some[index];
                if floors[index] > best.0 || candidate.is_set_aside() {
                    continue;
                }
                let fit = solution.fit_inputs(problem, &inputs, &self.limits, workspace_limit);
                let Ok(fit) = fit else { continue };
                let work = Work::new(solution, problem, &fit, &self.limits);
                let us = candidate.predict_us(regime, &work);
                if (us, first + index) < best || best_fit.is_none() {
                    (best, best_fit) = ((us, first + index), Some(fit));
                }
            }
        }
        best_fit.map(|fit| Choice { candidate: &candidates[best.1], fit, predicted_us: best.0 })
    }

    fn table(&self, family: Family) -> Option<&Table> {
        let build = || Table::new(&self.catalog, self.arch, family, &self.limits);
        Some(self.known(family)?.table.get_or_init(build))
    }

    fn known(&self, family: Family) -> Option<&Known> {
        let plain = family.plain();
        let variants = self.tables.get(&plain)?;
        if family == plain {
            return Some(&variants.plain);
        }
        let unknown = || plain.variants().map(|it| (it, Known::default())).collect();
        variants.others.get_or_init(unknown).get(&family)
    }
}

/// The earliest of several.
fn fastest<'a>(choices: impl Iterator<Item = Choice<'a>>) -> Option<Choice<'a>> {
    choices.min_by(|x, y| x.predicted_us.total_cmp(&y.predicted_us))
}

/// A kernel that needs no workspace would give other bits, so none stands in.
fn lacks_workspace(choice: &Choice, limit: u64) -> Error {
    let needed = choice.fit.workspace_bytes();
    let rule = format!("batch-invariant mode needs {needed} bytes here, and {limit} are offered");
    Error::argument("workspace", rule)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        Costs, DType, Logic, LogicSolution, NamedCosts, Parameters, Recipe, RegimeCosts, Trans,
    };

    #[test]
    fn skipping_candidates_by_their_floor_never_changes_the_pick() {
        let family = Family::new(DType::F16, Trans::default());
        let tiles = [[256, 128, 64], [128, 128, 64], [64, 64, 64], [64, 16, 128], [32, 32, 32]];
        let recipe = |tile, variant: u32| Recipe {
            families: vec![family],
            parameters: Parameters {
                stream_k: Some(variant == 0),
                split_k: Some(variant.max(1)),
                ..Parameters::tile(tile)
            },
        };
        let variants = |tile| (0..14).map(move |variant| recipe(tile, variant));
        let recipes: Vec<_> = tiles.into_iter().flat_map(variants).collect();
        assert!(recipes.len() > Floors::COUNT);
        let sizes = [0, 1, 24, 200, 1024, 3001, 16384];
        for arch in [Arch::GFX942, Arch::SM_90] {
            // Each tile is the dear one in a different regime.
            let fitted = |(index, &tile): (usize, &[u32; 3])| {
                let solution = Solution::new(arch, family, &Parameters::tile(tile)).ok()?;
                let mut costs = RegimeCosts::from(Costs::modelled(&solution));
                costs.0[index % 3].0.iter_mut().for_each(|cost| *cost *= 4.0);
                Some(LogicSolution::new(
                    &solution,
                    Some(NamedCosts::new(&costs, Work::KERNEL_TERMS)),
                ))
            };
            let solutions = tiles.iter().enumerate().filter_map(fitted).collect();
            let logic = vec![Logic { solutions, ..Logic::new(arch) }];
            let selector =
                Selector::new(arch, arch.limits(), Catalog { recipes: recipes.clone(), logic });
            for index in 0..sizes.len().pow(3) {
                let problem = Problem::new(
                    family.input,
                    family.trans,
                    [1, 7, 49].map(|step| sizes[index / step % 7]),
                )
                .with_batch(1 + index as u64 % 3);
                let tiles = selector
                    .candidates(family)
                    .iter()
                    .filter(|tile| !tile.solution.is_edge_kernel());
                let all = tiles.filter_map(|tile| selector.assess(tile, &problem, u64::MAX).ok());
                let least = all.map(|choice| choice.predicted_us).fold(f32::INFINITY, f32::min);
                assert_eq!(
                    selector.select(&problem, u64::MAX).unwrap().0.predicted_us,
                    least,
                    "{problem}"
                );
            }
        }
    }
}
