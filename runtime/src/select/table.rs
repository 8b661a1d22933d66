//! One family's candidates with their costs, gathered from a catalog.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU32, Ordering},
};

use foldhash::HashMap;

use crate::{
    arch::{Arch, Limits},
    problem::{family::Family, product::Problem},
    select::{
        catalog::Catalog,
        conditions::{Conditions, Match},
        floor::Floors,
        logic::{LogicEntry, LogicSolution},
        model::{Costs, Work},
        named::NamedCosts,
        nearby::{Anchor, Anchors},
        regime::{Regime, RegimeCosts},
    },
    solution::{derive::Solution, parameters::Parameters},
};

/// Published rates flatter a kernel, so beside timed ones, an untimed one is priced this much higher.
const UNTIMED_FACTOR: f32 = 1.5;

/// An untimed kernel that spills this many registers is priced at twice its time, and so on in
/// proportion. Each one is a trip to memory in a loop that has only a few.
const SPILLS_THAT_DOUBLE: f32 = 16.0;

/// A solution that the selector may pick.
#[derive(Debug)]
pub struct Candidate {
    /// The solution.
    pub solution: Arc<Solution>,
    /// What it costs, with the passes that it may need.
    pub costs: RegimeCosts,
    /// Those of its own costs that were fitted to timings, if it was timed.
    pub fitted: Option<NamedCosts>,
    set_aside: AtomicBool,
    /// The spilled registers that its price includes. This only rises, so the pick for a problem
    /// does not depend on which kernels were loaded before.
    spills: AtomicU32,
}

impl Candidate {
    /// Keeps this candidate from being picked again.
    pub fn set_aside(&self) {
        self.set_aside.store(true, Ordering::Relaxed);
    }

    /// Takes note of what its compiled code spills. Returns whether that made it dearer.
    pub(crate) fn charge_for_spills(&self, spills: u32) -> bool {
        // A timing includes them, but any other kernel may only borrow the plain one's.
        let family = self.solution.family;
        let timed = self.fitted.is_some() && family == family.plain();
        !timed && self.spills.fetch_max(spills, Ordering::Relaxed) < spills
    }

    /// The cost model's time for some work.
    #[inline(always)]
    pub(super) fn predict_us(&self, regime: Regime, work: &Work) -> f32 {
        let spills = self.spills.load(Ordering::Relaxed) as f32;
        self.costs.of(regime).predict_us(work) * (1.0 + spills / SPILLS_THAT_DOUBLE)
    }

    pub(super) fn is_set_aside(&self) -> bool {
        self.set_aside.load(Ordering::Relaxed)
    }
}

/// One family's candidates, with the edge kernels last.
#[derive(Debug, Default)]
pub(super) struct Table {
    pub candidates: Vec<Candidate>,
    /// How many come before the edge kernels.
    pub tiles: usize,
    /// For each regime.
    pub floors: [Vec<Floors>; Regime::ALL.len()],
    /// For each tuned size, the candidates that entries name, most preferred first.
    entries: HashMap<[u32; 4], Vec<(Conditions, usize)>>,
    /// The entries that serve other sizes too.
    pub anchors: Anchors,
}

impl Table {
    pub fn new(catalog: &Catalog, arch: Arch, family: Family, limits: &Limits) -> Self {
        let (mut table, mut places) = (Self::default(), HashMap::default());
        let (fitted, passes) = (fitted_costs(catalog, arch, family), catalog.pass_costs(family));
        let mut add = |table: &mut Self, solution: Solution| {
            *places.entry(solution.name.clone()).or_insert_with(|| {
                let fitted = fitted.get(&solution.parameters.for_costs()).copied().cloned();
                let mut costs = RegimeCosts::from(Costs::modelled(&solution));
                passes.overwrite(&mut costs, Work::PASS_TERMS);
                if let Some(fitted) = &fitted {
                    fitted.overwrite(&mut costs, Work::KERNEL_TERMS);
                }
                let (solution, set_aside) = (Arc::new(solution), AtomicBool::new(false));
                let candidate = Candidate { solution, costs, fitted, set_aside, spills: 0.into() };
                candidate.charge_for_spills(candidate.solution.expected_spills());
                table.candidates.push(candidate);
                table.candidates.len() - 1
            })
        };
        for recipe in catalog.recipes_for(family) {
            let mut parameters = recipe.parameters;
            // A tile that is lent keeps its loop. One of Hopper's would spill in the other.
            if family != family.plain() && recipe.families.contains(&family.plain()) {
                let plain = Solution::new(arch, family.plain(), &parameters);
                parameters.main_loop = plain.ok().and_then(|plain| plain.parameters.main_loop);
            }
            for solution in Solution::twins(arch, family, &parameters).unwrap_or_default() {
                add(&mut table, solution);
            }
        }
        let mut nearby = Vec::new();
        for logic in catalog.logic.iter().rev() {
            let mut by_name: HashMap<&str, Vec<usize>> = HashMap::default();
            for stored in
                logic.solutions.iter().filter(|stored| same_kernels(stored.family, family))
            {
                let twins =
                    Solution::twins(arch, family, &stored.parameters).unwrap_or_else(|refusal| {
                        crate::warn!("skipping {} and its logic entries: {refusal}", stored.name);
                        Vec::new()
                    });
                by_name.insert(
                    &stored.name,
                    twins.into_iter().map(|twin| add(&mut table, twin)).collect(),
                );
            }
            for entry in &logic.entries {
                if let Some(twins) = by_name.get(entry.solution.as_str()) {
                    let named = twins.iter().map(|&twin| (entry.when, twin));
                    table.entries.entry(entry.size).or_default().extend(named);
                    nearby.extend(twins.first().filter(|_| entry.nearby).map(|&it| (entry, it)));
                }
            }
        }
        // Thin kernels take any problem, so without tiles they would get the large ones too.
        let all_thin = table.candidates.iter().map(|it| it.solution.is_thin()).reduce(bool::min);
        for solution in
            Solution::edge_kernels(arch, family).take(usize::from(all_thin == Some(true)))
        {
            add(&mut table, solution);
        }
        table.anchors = table.anchors_for(family, &nearby);
        if !fitted.is_empty() {
            let untimed = table.candidates.iter_mut().filter(|tile| tile.fitted.is_none());
            for costs in untimed.flat_map(|candidate| &mut candidate.costs.0) {
                costs.0 = costs.0.map(|cost| UNTIMED_FACTOR * cost);
            }
        }
        table.floors = Regime::ALL.map(|regime| {
            let floors = |some: &[Candidate]| {
                let priced = some.iter().map(|tile| (&*tile.solution, tile.costs.of(regime)));
                Floors::new(priced, limits)
            };
            table.candidates.chunks(Floors::COUNT).map(floors).collect()
        });
        table.tiles = table.candidates.len();
        for solution in Solution::edge_kernels(arch, family) {
            add(&mut table, solution);
        }
        table
    }

    /// An anchor for each entry and its winner. The winner's twin stands with it, since an exact-fit
    /// kernel declines most of the sizes around its own.
    fn anchors_for(&self, family: Family, winners: &[(&LogicEntry, usize)]) -> Anchors {
        if winners.is_empty() {
            return Anchors::default();
        }
        let either_twin = |place: usize| Parameters {
            guarded: None,
            ..self.candidates[place].solution.parameters
        };
        let mut twins: HashMap<_, Vec<_>> = HashMap::default();
        for place in 0..self.candidates.len() {
            twins.entry(either_twin(place)).or_default().push(place);
        }
        let anchor = |&(entry, winner): &(&LogicEntry, usize)| {
            (entry.when, Anchor::new(entry.problem(family), twins[&either_twin(winner)].clone()))
        };
        Anchors::new(winners.iter().map(anchor).collect())
    }

    /// The candidates that entries name for this very problem, then those for one that is alike.
    pub fn named_for(&self, problem: &Problem) -> impl Iterator<Item = &Candidate> {
        let entries = self.entries.get(&LogicEntry::size_of(problem));
        entries.into_iter().flat_map(move |entries| {
            let actual = Conditions::of(problem);
            [Match::Exact, Match::Alike].into_iter().flat_map(move |wanted| {
                let matching = entries.iter().filter(move |(when, _)| when.test(&actual) == wanted);
                matching.map(move |&(_, index)| &self.candidates[index])
            })
        })
    }
}

/// Fitted costs by parameters, from the nearest family that has them.
fn fitted_costs<'a>(
    catalog: &'a Catalog,
    arch: Arch,
    family: Family,
) -> HashMap<Parameters, &'a NamedCosts> {
    let mut stored: Vec<_> = catalog.logic.iter().flat_map(|logic| &logic.solutions).collect();
    let groupings = [family.grouping, catalog.lender(family).grouping];
    stored.retain(|LogicSolution { family: timed, .. }| {
        timed.cost_class().0 == family.cost_class().0
            && timed.quantisation.cost_class() == family.quantisation.cost_class()
            && groupings.contains(&timed.grouping)
    });
    // The last one inserted wins, and a stable sort keeps later tables last.
    stored.sort_by_key(|LogicSolution { family: timed, .. }| {
        (timed.grouping == family.grouping, timed.cost_class() == family.cost_class())
    });
    let ours = |stored: &'a LogicSolution| {
        let costs = stored.costs.as_ref()?;
        // Another format's headers leave room for another number of stages.
        let is_same_format = stored.family.quantisation == family.quantisation;
        let stages = stored.parameters.stages.filter(|_| is_same_format);
        let solution = Solution::new(arch, family, &Parameters { stages, ..stored.parameters });
        Some((solution.ok()?.parameters.for_costs(), costs))
    };
    stored.into_iter().filter_map(ours).collect()
}

fn same_kernels(stored: Family, family: Family) -> bool {
    Family { trans: stored.trans.layout(), ..stored } == family
}
