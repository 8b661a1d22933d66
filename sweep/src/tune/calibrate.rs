//! Fits one solution's costs to its timings.

use macrotile_runtime::{Costs, Work};

/// Fewer timings than this cannot pin the terms down.
pub(super) const MIN_SAMPLES: usize = 2 * Work::TERMS;
/// How hard a cost that the timings say nothing about is held to its modelled value.
const PRIOR_WEIGHT: f32 = 0.002;
/// Errors beyond this share of the time count only linearly, so that noise cannot steer the fit.
const OUTLIER: f32 = 0.03;

/// One timing.
pub(super) struct Sample {
    pub work: Work,
    pub us: f32,
    /// Less for a problem on which the solution was far from winning, where an error costs nothing.
    pub weight: f32,
}

/// Minimises the relative error by pattern search, which keeps every cost positive.
pub(super) fn fit(prior: Costs, samples: &[Sample]) -> Costs {
    let loss = |costs: &Costs| {
        let misfit = |sample: &Sample| {
            sample.weight * (costs.predict_us(&sample.work) / sample.us).ln().hypot(OUTLIER)
        };
        let drift = costs.0.iter().zip(prior.0).map(|(cost, prior)| (cost / prior).ln().abs());
        samples.iter().map(misfit).sum::<f32>() + PRIOR_WEIGHT * drift.sum::<f32>()
    };
    let (mut best, mut least, mut step) = (prior, loss(&prior), 0.5f32);
    while step > 0.002 {
        let before = least;
        // Costs trade off against each other, so a move raises one and may lower another.
        let moves = (0..Work::TERMS).flat_map(|up| (0..Work::TERMS).map(move |down| (up, down)));
        for (up, down) in moves {
            for sign in [1.0, -1.0].into_iter().take(if up == down { 2 } else { 1 }) {
                let mut trial = best;
                trial.0[down] *= (-step).exp();
                trial.0[up] = best.0[up] * (sign * step).exp();
                let trial_loss = loss(&trial);
                if trial_loss < least {
                    (best, least) = (trial, trial_loss);
                }
            }
        }
        if least > before * 0.9995 {
            step /= 2.0;
        }
    }
    Costs(best.0.map(|cost| format!("{cost:.3e}").parse().unwrap_or(cost)))
}
