//! Turns a sweep's results into logic, and judges a selector by them.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use macrotile_formats::Workload;
use macrotile_runtime::{
    Costs, Limits, Logic, LogicEntry, LogicSolution, Selector, Solution, Work,
};
use rayon::prelude::*;

use super::{
    Results, Timings,
    calibrate::{MIN_SAMPLES, Sample, fit},
};
use crate::measure::Timed;

fn fastest(timings: &Timings) -> Option<(&String, f32)> {
    timings.us.iter().map(|(name, &us)| (name, us)).min_by(|x, y| x.1.total_cmp(&y.1))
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
        let (name, us) = fastest(timings)?;
        Some(Timed {
            workload: Workload {
                group: timings.group.clone(),
                count: timings.count,
                ..Workload::new(timings.problem)
            },
            solution: results.solutions[name].clone(),
            us: us.into(),
            peer_us: timings.us.get(&timings.pick).map(|&us| us.into()),
        })
    };
    current.filter_map(winner).collect()
}

/// The winners as entries, and fitted costs for each solution that was timed often enough.
pub fn logic(results: &Results) -> Option<Logic> {
    let (arch, compute_units) = results.target?;
    let mut solutions = calibrated(results, &Limits { compute_units, ..arch.limits() });
    let mut entries = Vec::new();
    for Timed { workload: Workload { problem, .. }, solution, us, .. } in winners(results) {
        solutions
            .entry(solution.name.clone())
            .or_insert_with(|| LogicSolution::new(&solution, None));
        let size = [problem.m, problem.n, problem.k, problem.batch].map(|size| size as u32);
        entries.push(LogicEntry { size, solution: solution.name.clone(), us: Some(us as f32) });
    }
    entries.sort_by(|x, y| (&x.solution, x.size).cmp(&(&y.solution, y.size)));
    let (device, compiler) = (results.devices.join(", "), results.compilers.join(", "));
    Some(Logic {
        device,
        compiler,
        solutions: solutions.into_values().collect(),
        entries,
        ..Logic::new(arch)
    })
}

/// Families of alike types share a fit wherever their parameters are the same, as the selector expects.
fn calibrated(results: &Results, limits: &Limits) -> BTreeMap<String, LogicSolution> {
    let mut pools: HashMap<_, (&Arc<Solution>, Vec<Sample>)> = HashMap::new();
    for timings in &results.timings {
        let best = fastest(timings).map_or(0.0, |(_, us)| us);
        for (name, &us) in &timings.us {
            let solution = &results.solutions[name];
            let Ok(fit) = solution.fit(&timings.problem, limits, u64::MAX) else { continue };
            let key = (solution.family.cost_class(), solution.parameters);
            let work = Work::new(solution, &timings.problem, &fit, limits);
            pools.entry(key).or_insert((solution, Vec::new())).1.push(Sample {
                work,
                us,
                weight: (best / us).powi(4),
            });
        }
    }
    let pools = pools
        .into_par_iter()
        .map(|(_, pool)| pool)
        .filter(|(_, samples)| samples.len() >= MIN_SAMPLES);
    let fitted = |(solution, samples): (&Arc<Solution>, Vec<Sample>)| {
        (
            solution.name.clone(),
            LogicSolution::new(solution, Some(fit(Costs::modelled(solution), &samples))),
        )
    };
    pools.map(fitted).collect()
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
        Some(f64::from(fastest(timings)?.1 / timings.us.get(&choice.candidate.solution.name)?))
    };
    let shares: Vec<f64> = results.timings.iter().filter_map(share).collect();
    let worst = shares.iter().copied().reduce(f64::min)?;
    Some(Quality {
        problems: shares.len(),
        mean: shares.iter().sum::<f64>() / shares.len() as f64,
        worst,
    })
}
