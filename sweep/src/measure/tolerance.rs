//! How far two right results of a timed problem may differ.

use macrotile_formats::Workload;
use macrotile_runtime::{Activation, Complex64, DType, Matrix, Scaling};

use super::data::deviation;

/// No activation is steeper.
const STEEPEST_ACTIVATION: f64 = 1.13;
/// A sum of normal terms stays within this many standard deviations.
const MOST_DEVIATIONS: f64 = 6.0;

/// Whose result is checked.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Contender {
    /// It keeps partial sums in the compute type.
    Macrotile,
    /// It may keep partial sums in the output type, and use the hardware's rough tanh.
    Vendor,
}

/// A bound that one dropped iteration of a main loop is well outside.
#[derive(Clone, Copy)]
pub(super) struct Tolerance {
    /// From the sums' rounding.
    pub absolute: f64,
    /// From the output's.
    pub relative: f64,
    /// Larger values count as this, since of two right results only one may overflow.
    pub largest: f64,
}

fn epsilon(dtype: DType) -> f64 {
    match dtype.real() {
        DType::F64 => f64::EPSILON,
        DType::F16 => 2f64.powi(-10),
        DType::Bf16 => 2f64.powi(-7),
        DType::F8E4M3 | DType::F8E4M3Fnuz => 2f64.powi(-3),
        DType::F8E5M2 | DType::F8E5M2Fnuz => 2f64.powi(-2),
        DType::I8 | DType::I32 => 0.0,
        _ => f32::EPSILON.into(),
    }
}

impl Tolerance {
    /// The bound for D or for `aux`.
    pub(super) fn new(workload: &Workload, result: Matrix, contender: Contender) -> Self {
        let Workload { problem, alpha, beta, .. } = *workload;
        let (k, input, epilogue) = (problem.k as f64, problem.input(), problem.epilogue);
        let has_activation = epilogue.activation != Activation::None;
        let is_bare = epilogue.bias.is_none()
            && !has_activation
            && epilogue.gate.is_none()
            && [problem.a.scaling, problem.b.scaling] == [Scaling::None; 2];

        // Matrix units truncate their sums, so the error grows with k and not with its root.
        let mut share = epsilon(input.compute()) * (64.0 + k / 2.0);
        if input == DType::Tf32 || input.is_fp8() {
            share += 2f64.powi(-7);
        }
        if input == DType::I8 && !is_bare {
            share += 64.0 * epsilon(DType::F32);
        }
        if contender == Contender::Vendor {
            let tanh = if epilogue.activation == Activation::Gelu { 2f64.powi(-9) } else { 0.0 };
            share += 16.0 * epsilon(problem.output) + tanh;
        }
        let bias = epilogue.bias.map_or(0.0, |bias| deviation(bias.dtype));
        let typical = alpha.norm() * k.sqrt() * deviation(input).powi(2) + beta.norm() + bias;
        let mut absolute = typical * share;
        if input == DType::Tf32 {
            // Some kernels round the factors and some do not, and one product can dwarf a short sum.
            absolute += alpha.norm() * MOST_DEVIATIONS.powi(2) * 2f64.powi(-10);
        }
        if result == Matrix::D && has_activation {
            absolute *= STEEPEST_ACTIVATION;
        }
        if result == Matrix::D && epilogue.gate.is_some() {
            // Each product's error is multiplied by the other product.
            absolute *= 2.0 * MOST_DEVIATIONS * typical;
        }
        let is_whole = is_bare && alpha.re.fract() == 0.0 && beta.re.fract() == 0.0;
        if epsilon(problem.output) == 0.0 && !is_whole {
            absolute += 1.0;
        }
        let largest = match problem.output {
            DType::F16 => half::f16::MAX.into(),
            fp8 if fp8.is_fp8() => {
                // Below the normal numbers, the step is the smallest of all values.
                absolute += fp8.decode(&[1]).re;
                fp8.nearest(f64::INFINITY)
            }
            _ => f64::INFINITY,
        };
        Self { absolute, relative: 2.0 * epsilon(problem.output), largest }
    }

    /// The host's form of `kernels/compare.hip`.
    pub(super) fn admits(&self, found: Complex64, expected: Complex64) -> bool {
        [(found.re, expected.re), (found.im, expected.im)].into_iter().all(|parts| {
            let [x, y] = [parts.0, parts.1].map(|part| part.clamp(-self.largest, self.largest));
            x == y || (x - y).abs() <= self.absolute + self.relative * y.abs()
        })
    }
}

#[cfg(test)]
mod tests {
    use macrotile_runtime::Problem;

    use super::*;

    #[test]
    fn a_large_tf32_product_may_have_rounded_factors_or_whole_ones() {
        let workload = Workload::new(Problem::new(DType::Tf32, Default::default(), [1; 3]));
        let tolerance = Tolerance::new(&workload, Matrix::D, Contender::Macrotile);
        let factor = 4.0 * (1.0 + 2f64.powi(-11));
        assert!(tolerance.admits((factor * factor).into(), 16.0.into()));
        assert!(!tolerance.admits(16.1.into(), 16.0.into()));
    }
}
