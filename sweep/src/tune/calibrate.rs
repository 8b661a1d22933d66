//! Fits one kernel's costs to its timings.

use macrotile_runtime::{Costs, Work};

const TERMS: usize = Work::TERMS;
/// Fewer timings than this cannot pin the terms down.
pub(super) const MIN_SAMPLES: usize = TERMS;
const STEPS: usize = 30;
/// How hard a cost that the timings say nothing about is held to its modelled value.
const PRIOR_WEIGHT: f32 = 0.05;
const DAMPING: f32 = 0.3;
/// Errors beyond this share of the time count only linearly, so that noise cannot steer the fit.
const OUTLIER: f32 = 0.03;

/// One timing.
pub(super) struct Sample {
    pub work: Work,
    pub us: f32,
    /// The fastest candidate's time on the same problem.
    pub best_us: f32,
}

/// Minimises the relative error by Gauss-Newton steps on the costs' logarithms, which keeps them positive.
pub(super) fn fit(prior: Costs, samples: &[Sample]) -> Costs {
    let mut costs = prior;
    for _ in 0..STEPS {
        // The normal equations, with the right-hand side as a last column.
        let mut system = [[0.0; TERMS + 1]; TERMS];
        for (i, row) in system.iter_mut().enumerate() {
            row[i] = PRIOR_WEIGHT + DAMPING;
            row[TERMS] = PRIOR_WEIGHT * (costs.0[i] / prior.0[i]).ln();
        }
        for sample in samples {
            let predicted = costs.predict_us(&sample.work);
            let error = (predicted / sample.us).ln();
            // An error matters where the kernel wins, or is wrongly thought to.
            let weight =
                (sample.best_us / sample.us.min(predicted)).min(1.0).powi(4) / error.hypot(OUTLIER);
            // Optimism gets a slow kernel picked; pessimism only passes over a slightly faster one.
            let weight = if error < 0.0 { 2.0 * weight } else { weight };
            let mut slopes = [error; TERMS + 1];
            for (i, slope) in slopes[..TERMS].iter_mut().enumerate() {
                let mut nudged = costs;
                nudged.0[i] *= 1.02;
                *slope = (nudged.predict_us(&sample.work) / predicted - 1.0) / 0.02;
            }
            for (row, &slope) in system.iter_mut().zip(&slopes) {
                row.iter_mut()
                    .zip(&slopes)
                    .for_each(|(cell, other)| *cell += weight * slope * other);
            }
        }
        costs
            .0
            .iter_mut()
            .zip(solve(system))
            .for_each(|(cost, step)| *cost *= (-step.clamp(-0.7, 0.7)).exp());
    }
    Costs(costs.0.map(|cost| format!("{cost:.2e}").parse().unwrap_or(cost)))
}

/// Gauss-Jordan elimination. The matrix is positive definite, so it needs no pivoting.
fn solve(mut system: [[f32; TERMS + 1]; TERMS]) -> [f32; TERMS] {
    for pivot in 0..TERMS {
        let unit = system[pivot].map(|cell| cell / system[pivot][pivot]);
        system =
            system.map(|row| std::array::from_fn(|column| row[column] - row[pivot] * unit[column]));
        system[pivot] = unit;
    }
    system.map(|row| row[TERMS])
}

#[cfg(test)]
mod tests {
    use macrotile_runtime::{Arch, DType, Family, Parameters, Problem, Solution, Trans};

    use super::*;

    #[test]
    fn a_fit_predicts_problems_that_it_has_not_seen() {
        let (arch, trans) = (Arch::SM_90, Trans::LAYOUTS[2]);
        let solution =
            Solution::new(arch, Family::new(DType::Bf16, trans), &Parameters::tile([128, 128, 64]))
                .unwrap();
        let (prior, mut random) = (Costs::modelled(&solution), fastrand::Rng::with_seed(3));
        let truth = Costs(prior.0.map(|cost| cost * (0.4 + 2.0 * random.f32())));
        let sample = |_| {
            let problem = Problem::new(
                DType::Bf16,
                trans,
                [(); 3].map(|()| (5.0 + 8.0 * random.f64()).exp2() as u64),
            );
            let work = Work::new(
                &solution,
                &problem,
                &solution.fit(&problem, &arch.limits(), u64::MAX).unwrap(),
                &arch.limits(),
            );
            Sample { work, us: truth.predict_us(&work), best_us: truth.predict_us(&work) }
        };
        let samples: Vec<_> = (0..150).map(sample).collect();
        let worst = |costs: Costs| {
            samples[120..]
                .iter()
                .map(|sample| (costs.predict_us(&sample.work) / sample.us).ln().abs())
                .fold(0.0, f32::max)
        };
        assert!(worst(prior) > 0.2 && worst(fit(prior, &samples[..120])) < 0.04);
    }
}
