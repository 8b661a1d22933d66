//! Turns a sweep's results into logic, and judges a selector by them.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use macrotile_formats::Workload;
use macrotile_runtime::{
    Arch, Catalog, Costs, Logic, LogicEntry, LogicSolution, Regime, Selector, Solution, Work,
};

use super::{
    Results, Timings,
    calibrate::{MIN_SAMPLES, Sample, fit},
};
use crate::measure::Timed;

/// A race runs every candidate at one clock, but a power limit would give a frugal one a higher
/// clock of its own. So cache traffic is charged for, at about 5% for a large product on a small tile.
const US_PER_CACHE_MEGABYTE: f32 = 0.008;

/// A timing with its work, and its time after the charge.
struct Charged<'a> {
    solution: &'a Arc<Solution>,
    work: Work,
    us: f32,
    charged_us: f32,
}

fn charged<'a>(results: &'a Results, timings: &'a Timings) -> impl Iterator<Item = Charged<'a>> {
    timings.us.iter().filter_map(|(name, &us)| {
        let (solution, limits) = (&results.solutions[name], results.limits()?);
        let work = Work::new(
            solution,
            &timings.problem,
            &solution.fit(&timings.problem, &limits, u64::MAX).ok()?,
            &limits,
        );
        Some(Charged {
            solution,
            work,
            us,
            charged_us: us + US_PER_CACHE_MEGABYTE * work.cache_megabytes(),
        })
    })
}

fn fastest<'a>(results: &'a Results, timings: &'a Timings) -> Option<Charged<'a>> {
    charged(results, timings).min_by(|x, y| x.charged_us.total_cmp(&y.charged_us))
}

/// Each problem's winner, with the selector's earlier pick as its peer. A problem that was swept
/// again counts once, by its latest timings.
pub fn winners(results: &Results) -> Vec<Timed> {
    let latest: HashMap<_, _> = results
        .timings
        .iter()
        .enumerate()
        .map(|(index, timings)| (timings.problem, index))
        .collect();
    let current = results
        .timings
        .iter()
        .enumerate()
        .filter(|(index, timings)| latest[&timings.problem] == *index);
    let winner = |(_, timings): (usize, &Timings)| {
        let Charged { solution, us, .. } = fastest(results, timings)?;
        Some(Timed {
            workload: Workload {
                group: timings.group.clone(),
                count: timings.count,
                ..Workload::new(timings.problem)
            },
            solution: solution.clone(),
            us: us.into(),
            peer_us: timings.us.get(&timings.pick).map(|&us| us.into()),
        })
    };
    current.filter_map(winner).collect()
}

/// The winners as entries, and fitted costs for each solution that was timed often enough.
/// With `spare`, an entry is left out where those costs already pick within that share of its time.
pub fn logic(results: &Results, arch: Arch, catalog: &Catalog, spare: Option<f32>) -> Logic {
    let mut solutions = calibrated(results);
    let costs_alone =
        Logic { solutions: solutions.values().cloned().collect(), ..Logic::new(arch) };
    let model = Selector::new(
        arch,
        results.limits().unwrap_or(arch.limits()),
        Catalog { recipes: catalog.recipes.clone(), logic: vec![costs_alone] },
    );
    let by_problem: HashMap<_, _> =
        results.timings.iter().map(|timings| (timings.problem, timings)).collect();
    let needed = |winner: &Timed| {
        let problem = &winner.workload.problem;
        let pick = model
            .select(problem, u64::MAX)
            .ok()
            .and_then(|(pick, _)| by_problem[problem].us.get(&pick.candidate.solution.name));
        spare.zip(pick).is_none_or(|(spare, &us)| us > (1.0 + spare) * winner.us as f32)
    };
    let mut entries = Vec::new();
    for Timed { workload: Workload { problem, .. }, solution, us, .. } in
        winners(results).into_iter().filter(needed)
    {
        solutions
            .entry(solution.name.clone())
            .or_insert_with(|| LogicSolution::new(&solution, None));
        let size = [problem.m, problem.n, problem.k, problem.batch].map(|size| size as u32);
        entries.push(LogicEntry { size, solution: solution.name.clone(), us: Some(us as f32) });
    }
    entries.sort_by(|x, y| (&x.solution, x.size).cmp(&(&y.solution, y.size)));
    let (device, compiler) = (results.devices.join(", "), results.compilers.join(", "));
    Logic {
        device,
        compiler,
        solutions: solutions.into_values().collect(),
        entries,
        ..Logic::new(arch)
    }
}

/// Families of alike types share a fit wherever their parameters are the same, as the selector expects.
fn calibrated(results: &Results) -> BTreeMap<String, LogicSolution> {
    let mut pools: HashMap<_, (&Arc<Solution>, Vec<Sample>)> = HashMap::new();
    for (problem, timings) in results.timings.iter().enumerate() {
        let best_us = fastest(results, timings).map_or(0.0, |best| best.charged_us);
        let regime = Regime::of(&timings.problem);
        for Charged { solution, work, charged_us: us, .. } in charged(results, timings) {
            let (_, samples) = pools.entry(solution.cost_key()).or_insert((solution, Vec::new()));
            samples.push(Sample { problem, regime, work, us, best_us });
        }
    }
    let mut pools: Vec<_> =
        pools.into_values().filter(|pool| pool.1.len() >= MIN_SAMPLES).collect();
    // The fits depend on each other, so a fixed order keeps their rounding the same.
    pools.sort_by_key(|(solution, _)| &solution.name);
    let (solutions, kernels): (Vec<_>, Vec<_>) = pools
        .into_iter()
        .map(|(solution, samples)| (solution, (Costs::modelled(solution), samples)))
        .unzip();
    let stored = |(solution, costs): (&Arc<Solution>, _)| {
        (solution.name.clone(), LogicSolution::new(solution, Some(costs)))
    };
    solutions.into_iter().zip(fit(&kernels, results.timings.len())).map(stored).collect()
}

/// How near a selector's picks come to the fastest candidate timed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Quality {
    /// The problems on which the pick was among those timed.
    pub problems: usize,
    /// The mean of the best time over the pick's.
    pub mean: f64,
    /// The least.
    pub worst: f64,
}

/// Judges `selector` on the swept problems.
pub fn quality(results: &Results, selector: &Selector) -> Option<Quality> {
    let share = |timings: &Timings| {
        let (choice, _) = selector.select(&timings.problem, u64::MAX).ok()?;
        Some(f64::from(
            timings.us.values().copied().reduce(f32::min)?
                / timings.us.get(&choice.candidate.solution.name)?,
        ))
    };
    let shares: Vec<f64> = results.timings.iter().filter_map(share).collect();
    let worst = shares.iter().copied().reduce(f64::min)?;
    Some(Quality {
        problems: shares.len(),
        mean: shares.iter().sum::<f64>() / shares.len() as f64,
        worst,
    })
}
