//! Fits each kernel's costs to its timings, and the passes' costs to those of every kernel.

use macrotile_runtime::{Costs, Regime, RegimeCosts, Work};
use rayon::prelude::*;

const TERMS: usize = Work::TERMS;
/// Fewer timings than this cannot pin the terms down.
pub(super) const MIN_SAMPLES: usize = TERMS;
/// All of a kernel's timings, from its modelled costs.
const OVERALL: Stage = Stage { steps: &[20, 6, 6, 6], prior_weight: 0.03 };
/// Those of one regime, from the overall fit, which stands where they are few.
const BY_REGIME: Stage = Stage { steps: &[5, 4], prior_weight: 0.5 };
const DAMPING: f32 = 0.3;
/// Errors beyond this share of the time count only linearly, so that noise cannot steer the fit.
const OUTLIER: f32 = 0.1;
/// A change in a prediction of this share is far below the noise in a timing.
const NEGLIGIBLE: f32 = 0.004;

struct Stage {
    /// The steps of the first fit, and of each that follows a new estimate of the problems' errors.
    steps: &'static [usize],
    /// How hard a cost that the timings say nothing about is held to its prior.
    prior_weight: f32,
}

/// One timing.
#[derive(Clone, Copy)]
pub(super) struct Sample {
    /// The problem's number.
    pub problem: usize,
    pub regime: Regime,
    pub work: Work,
    pub us: f32,
    /// The fastest candidate's time on the same problem.
    pub best_us: f32,
}

impl Sample {
    /// An error matters where the kernel wins, or is wrongly thought to.
    fn weight(&self, error: f32) -> f32 {
        (self.best_us / self.us / error.min(0.0).exp()).min(1.0).powi(3)
    }
}

/// Fits each kernel's costs, from a prior, to its samples. The priors agree on the passes' costs,
/// and so do the results.
pub(super) fn fit(kernels: &[(Costs, Vec<Sample>)], problems: usize) -> Vec<RegimeCosts> {
    let overall = fit_stage(kernels, problems, &OVERALL);
    let by_regime = Regime::ALL.map(|regime| {
        let own = |(&prior, (_, samples)): (_, &(_, Vec<Sample>))| {
            (prior, samples.iter().copied().filter(|sample| sample.regime == regime).collect())
        };
        fit_stage(&overall.iter().zip(kernels).map(own).collect::<Vec<_>>(), problems, &BY_REGIME)
    });
    let of_kernel = |(kernel, (_, samples)): (usize, &(_, Vec<Sample>))| {
        let costs = RegimeCosts(by_regime.each_ref().map(|fits| fits[kernel]));
        rounded(tie_regimes(costs, samples))
    };
    kernels.iter().enumerate().map(of_kernel).collect()
}

/// Fits to a kernel's `others` the terms that only they have, such as an epilogue's. What was
/// fitted to its `samples` stays as it is.
pub(super) fn fit_other_terms(
    mut costs: RegimeCosts,
    samples: &[Sample],
    others: &[Sample],
    problems: usize,
) -> RegimeCosts {
    let occurs = |term, samples: &[Sample]| samples.iter().any(|sample| sample.work.has(term));
    let terms: Vec<_> =
        Work::KERNEL_TERMS.filter(|&term| occurs(term, others) && !occurs(term, samples)).collect();
    let (prior, no_errors) = (costs.0[0], vec![0.0; problems]);
    for _ in 0..OVERALL.steps.iter().sum() {
        let mut step = Step::new(terms.iter().copied(), &costs.0[0], &prior, OVERALL.prior_weight);
        for sample in others {
            step.observe(costs.of(sample.regime), std::slice::from_ref(sample), &no_errors);
        }
        let factors = step.factors();
        costs.0.iter_mut().for_each(|costs| scale(costs, &factors));
    }
    rounded(costs)
}

/// Three digits are more than the timings tell.
fn rounded(costs: RegimeCosts) -> RegimeCosts {
    let rounded = |cost: f32| format!("{cost:.2e}").parse().unwrap_or(cost);
    RegimeCosts(costs.0.map(|costs| Costs(costs.0.map(rounded))))
}

/// Gives a term of the kernel's one cost for all regimes where that hardly changes a prediction.
/// It is then stored as one number, and the shipped table is parsed at every start.
fn tie_regimes(mut costs: RegimeCosts, samples: &[Sample]) -> RegimeCosts {
    for term in Work::KERNEL_TERMS {
        // The weighted mean square of the change in the predictions, if every regime took `cost`.
        let change = |cost: f32| {
            let (mut squares, mut weights) = (0.0, 0.0);
            for sample in samples.iter().filter(|sample| sample.work.has(term)) {
                let own = costs.of(sample.regime);
                let mut tied = *own;
                tied.0[term] = cost;
                let ratio = tied.predict_us(&sample.work) / own.predict_us(&sample.work);
                squares += sample.weight(0.0) * (ratio - 1.0).powi(2);
                weights += sample.weight(0.0);
            }
            squares / f32::max(weights, f32::MIN_POSITIVE)
        };
        let choices = costs.0.map(|costs| (change(costs.0[term]), costs.0[term]));
        let harmless = choices.into_iter().filter(|choice| choice.0 < NEGLIGIBLE.powi(2));
        if let Some((_, cost)) = harmless.min_by(|x, y| x.0.total_cmp(&y.0)) {
            costs.0.iter_mut().for_each(|costs| costs.0[term] = cost);
        }
    }
    costs
}

/// An error that all of a problem's candidates share, as a faster card's memory gives, changes no
/// pick. So it is estimated in turn with the costs, which are left to explain the differences.
fn fit_stage(kernels: &[(Costs, Vec<Sample>)], problems: usize, stage: &Stage) -> Vec<Costs> {
    let mut fitted: Vec<_> = kernels.iter().map(|kernel| kernel.0).collect();
    let mut shared_errors = vec![0.0; problems];
    for &steps in stage.steps {
        for _ in 0..steps {
            step_kernels(&mut fitted, kernels, stage, &shared_errors);
            step_passes(&mut fitted, kernels, stage, &shared_errors);
        }
        // Starting from a weight of 1 keeps a lone candidate from explaining its own error away.
        let mut sums = vec![(0.0, 1.0); problems];
        for (costs, (_, samples)) in fitted.iter().zip(kernels) {
            for sample in samples {
                let (sum, weight) = (&mut sums[sample.problem], sample.weight(0.0));
                sum.0 += weight * (costs.predict_us(&sample.work) / sample.us).ln();
                sum.1 += weight;
            }
        }
        shared_errors = sums.into_iter().map(|(errors, weights)| errors / weights).collect();
    }
    fitted
}

/// Improves each kernel's own costs, with the passes' held still.
fn step_kernels(
    fitted: &mut [Costs],
    kernels: &[(Costs, Vec<Sample>)],
    stage: &Stage,
    shared_errors: &[f32],
) {
    fitted.par_iter_mut().zip(kernels).for_each(|(costs, (prior, samples))| {
        let mut step = Step::new(Work::KERNEL_TERMS, costs, prior, stage.prior_weight);
        step.observe(costs, samples, shared_errors);
        scale(costs, &step.factors());
    });
}

/// Improves the passes' costs, with the kernels' held still.
fn step_passes(
    fitted: &mut [Costs],
    kernels: &[(Costs, Vec<Sample>)],
    stage: &Stage,
    shared_errors: &[f32],
) {
    let Some((costs, (prior, _))) = fitted.first().zip(kernels.first()) else { return };
    let mut step = Step::new(Work::PASS_TERMS, costs, prior, stage.prior_weight);
    for (costs, (_, samples)) in fitted.iter().zip(kernels) {
        step.observe(costs, samples, shared_errors);
    }
    let factors = step.factors();
    fitted.iter_mut().for_each(|costs| scale(costs, &factors));
}

fn scale(costs: &mut Costs, factors: &[f32; TERMS]) {
    costs.0.iter_mut().zip(factors).for_each(|(cost, factor)| *cost *= factor);
}

/// One Gauss-Newton step against the relative error. It works on the costs' logarithms, which
/// keeps them positive.
struct Step {
    /// Those that may change.
    terms: Vec<usize>,
    /// The normal equations, with the right-hand side as a last column.
    system: [[f32; TERMS + 1]; TERMS],
}

impl Step {
    fn new(
        terms: impl Iterator<Item = usize>,
        costs: &Costs,
        prior: &Costs,
        prior_weight: f32,
    ) -> Self {
        let terms = Vec::from_iter(terms);
        let mut system = [[0.0; TERMS + 1]; TERMS];
        for (term, row) in system.iter_mut().enumerate() {
            row[term] = prior_weight + DAMPING;
            if terms.contains(&term) {
                row[TERMS] = prior_weight * (costs.0[term] / prior.0[term]).ln();
            }
        }
        Self { terms, system }
    }

    /// Adds one kernel's samples.
    fn observe(&mut self, costs: &Costs, samples: &[Sample], shared_errors: &[f32]) {
        for sample in samples {
            let predicted = costs.predict_us(&sample.work);
            let error = (predicted / sample.us).ln() - shared_errors[sample.problem];
            // Optimism gets a slow kernel picked; pessimism only passes over a slightly faster one.
            let lean = if error < 0.0 { 2.0 } else { 1.0 };
            let weight = lean * sample.weight(error) / error.hypot(OUTLIER);
            let present = self.terms.iter().copied().filter(|&term| sample.work.has(term));
            let mut slopes = [0.0; TERMS + 1];
            slopes[TERMS] = error;
            for term in present.clone() {
                let mut nudged = *costs;
                nudged.0[term] *= 1.02;
                slopes[term] = (nudged.predict_us(&sample.work) / predicted - 1.0) / 0.02;
            }
            for term in present {
                let cells = self.system[term].iter_mut().zip(&slopes);
                cells.for_each(|(cell, other)| *cell += weight * slopes[term] * other);
            }
        }
    }

    /// What to multiply each cost by. The matrix is positive definite, so Gauss-Jordan elimination
    /// needs no pivoting.
    fn factors(self) -> [f32; TERMS] {
        let mut system = self.system;
        for pivot in self.terms {
            let unit = system[pivot].map(|cell| cell / system[pivot][pivot]);
            system = system
                .map(|row| std::array::from_fn(|column| row[column] - row[pivot] * unit[column]));
            system[pivot] = unit;
        }
        system.map(|row| (-row[TERMS].clamp(-0.7, 0.7)).exp())
    }
}

#[cfg(test)]
mod tests {
    use macrotile_runtime::{Arch, DType, Family, Parameters, Problem, Solution, Trans};

    use super::*;

    /// A kernel's modelled costs, and timings of 150 problems by other costs, each `scaled`.
    fn timings(tile: [u32; 3], scaled: impl Fn(usize, Regime) -> f32) -> (Costs, Vec<Sample>) {
        let (arch, trans) = (Arch::SM_90, Trans::LAYOUTS[2]);
        let solution =
            Solution::new(arch, Family::new(DType::Bf16, trans), &Parameters::tile(tile)).unwrap();
        let (prior, mut random) = (Costs::modelled(&solution), fastrand::Rng::with_seed(3));
        let truth = Costs(prior.0.map(|cost| cost * (0.4 + 2.0 * random.f32())));
        let sample = |index| {
            let sizes = [(); 3].map(|()| (7.1 + 5.9 * random.f64()).exp2() as u64);
            let problem = Problem::new(DType::Bf16, trans, sizes);
            let fit = solution.fit(&problem, &arch.limits(), u64::MAX).unwrap();
            let work = Work::new(&solution, &problem, &fit, &arch.limits());
            let regime = Regime::of(&problem);
            let us = truth.predict_us(&work) * scaled(index, regime);
            Sample { problem: index, regime, work, us, best_us: us }
        };
        (prior, (0..150).map(sample).collect())
    }

    fn errors(costs: RegimeCosts, samples: &[Sample]) -> impl Iterator<Item = f32> {
        let predicted = move |sample: &Sample| costs.of(sample.regime).predict_us(&sample.work);
        samples.iter().map(move |sample| (predicted(sample) / sample.us).ln())
    }

    #[test]
    fn a_fit_predicts_problems_that_it_has_not_seen() {
        let (prior, mut seen) = timings([128, 128, 64], |_, _| 1.0);
        let unseen = seen.split_off(120);
        let worst = |costs| errors(costs, &unseen).map(f32::abs).fold(0.0, f32::max);
        assert!(worst(prior.into()) > 0.2 && worst(fit(&[(prior, seen)], 120)[0]) < 0.04);
    }

    #[test]
    fn a_kernel_that_is_slow_in_one_regime_is_priced_so_only_there() {
        let slowed = |_, regime| if regime == Regime::Memory { 1.3 } else { 1.0 };
        let kernels = [timings([128, 128, 64], |_, _| 1.0), timings([128, 128, 64], slowed)];
        let fitted = fit(&kernels, 150);
        for regime in [Regime::Short, Regime::Memory, Regime::Arithmetic] {
            let own = kernels[0].1.iter().filter(|sample| sample.regime == regime);
            let us = |costs: RegimeCosts, work| costs.of(regime).predict_us(work);
            let ratios: Vec<_> = own
                .map(|sample| us(fitted[1], &sample.work) / us(fitted[0], &sample.work))
                .collect();
            let mean = ratios.iter().sum::<f32>() / ratios.len() as f32;
            assert!((mean - slowed(0, regime)).abs() < 0.05, "{regime:?}: {mean}");
        }
        let is_tied =
            |&term: &usize| fitted[1].0.iter().all(|costs| costs.0[term] == fitted[1].0[0].0[term]);
        let timed = |&term: &usize| kernels[1].1.iter().any(|sample| sample.work.has(term));
        assert!(Work::KERNEL_TERMS.filter(timed).filter(is_tied).count() >= 3);
    }

    #[test]
    fn other_timings_price_only_the_terms_that_they_alone_have() {
        let term = Work::NAMES.iter().position(|&name| name == "misaligned_tiles").unwrap();
        let (prior, mut all) = timings([128, 128, 64], |_, _| 1.0);
        let mut truth = prior;
        truth.0[term] *= 8.0;
        for sample in &mut all {
            sample.us = truth.predict_us(&sample.work);
            sample.best_us = sample.us;
        }
        let (others, samples): (Vec<_>, Vec<_>) = all.iter().partition(|one| one.work.has(term));
        let fitted = fit_other_terms(prior.into(), &samples, &others, 150);
        assert!((fitted.0[0].0[term] / truth.0[term] - 1.0).abs() < 0.1);
        let before = Vec::from_iter(errors(rounded(prior.into()), &samples));
        assert_eq!(Vec::from_iter(errors(fitted, &samples)), before);
    }

    #[test]
    fn the_passes_are_fitted_once_for_all_kernels() {
        let mut kernels = [[128, 128, 64], [64, 64, 64]].map(|tile| timings(tile, |_, _| 1.0));
        let all = kernels[1].1.clone();
        let repack = Work::NAMES.iter().position(|&name| name == "repack").unwrap();
        // The second kernel never ran after a repack, yet is priced for one.
        kernels[1].1.retain(|sample| !sample.work.has(repack));
        let fitted = fit(&kernels, 150);
        for regime in Regime::ALL {
            let passes = |kernel: usize| &fitted[kernel].of(regime).0[Work::PASS_TERMS];
            assert_eq!(passes(0), passes(1));
            assert_ne!(passes(0), &kernels[0].0.0[Work::PASS_TERMS]);
        }
        let mean = |costs| errors(costs, &all).map(f32::abs).sum::<f32>() / all.len() as f32;
        assert!(mean(fitted[1]) < 0.5 * mean(kernels[1].0.into()));
    }

    #[test]
    fn an_error_that_candidates_share_leaves_their_ratios_right() {
        // Half of the problems ran on a slower card, where the first kernel was not timed.
        let slowed = |problem, _| if problem % 2 == 0 { 1.0 } else { 1.4 };
        let mut kernels = [[128, 128, 64], [128, 64, 64], [64, 64, 64], [192, 128, 64]]
            .map(|tile| timings(tile, slowed));
        let all = timings([128, 128, 64], slowed).1;
        kernels[0].1.retain(|sample| sample.problem % 2 == 0);
        let fitted = fit(&kernels, 150);
        let gaps = errors(fitted[0], &all).zip(errors(fitted[3], &kernels[3].1));
        let mean_gap = gaps.map(|(x, y)| (x - y).abs()).sum::<f32>() / 150.0;
        assert!(mean_gap < 0.12, "{mean_gap}");
    }
}
