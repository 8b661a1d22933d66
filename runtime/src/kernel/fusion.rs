//! Epilogues that are compiled into the TMA loop.
//!
//! That loop is fastest when it applies the epilogue to its accumulators, in code that is unrolled
//! for each of them. All epilogues together would make a kernel several times as large, so it has
//! only the commonest: C, a bias by rows and per-tensor scales. For the others it takes the sums
//! through shared memory, at a quarter of the speed on a short k, unless a twin is compiled.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{
    problem::{
        dtype::DType,
        epilogue::{Activation, Axis, BiasVector},
        factor::Scaling,
        layout::Matrix,
        product::Problem,
    },
    solution::derive::{Design, Solution},
};

/// What a kernel applies to its accumulators, beyond what every one does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Fusion {
    /// The activation.
    pub activation: Activation,
    /// Whether `aux` is written.
    pub aux: bool,
    /// Whether there may be a bias by columns, or scales by rows or columns.
    pub vectors: bool,
}

impl Fusion {
    /// What a problem's epilogue has that the usual kernel lacks.
    pub fn of(problem: &Problem) -> Self {
        let epilogue = &problem.epilogue;
        Self {
            activation: epilogue.activation,
            aux: epilogue.aux.is_some(),
            vectors: epilogue.bias.is_some_and(|bias| bias.axis == Axis::Column)
                || [problem.a.scaling, problem.b.scaling].contains(&Scaling::Vector),
        }
    }

    /// `problem` with an epilogue that has these parts.
    pub fn example(self, mut problem: Problem) -> Problem {
        problem.epilogue.activation = self.activation;
        problem.epilogue.aux = self.aux.then_some(problem.d);
        if self.vectors {
            problem.epilogue.bias = Some(BiasVector { axis: Axis::Column, dtype: problem.output });
            (problem.a.scaling, problem.b.scaling) = (Scaling::Vector, Scaling::Vector);
        }
        problem
    }

    /// What a problem has, if a twin of the solution's kernel would gain by it.
    pub(crate) fn for_problem(solution: &Solution, problem: &Problem) -> Option<Self> {
        let fusion = Self::of(problem);
        let gains = fusion != Self::default() && stores_from_accumulators(solution, problem);
        gains.then_some(fusion)
    }
}

/// Whether the solution has a store path that takes the problem's results straight from
/// wgmma's accumulators.
pub(crate) fn stores_from_accumulators(solution: &Solution, problem: &Problem) -> bool {
    let Design::Tma(tma) = &solution.design else { return false };
    // With swapped operands, results leave in whole chunks of 16 bytes.
    let in_chunks = |matrix| {
        problem.column_alignment(matrix) == 16
            && (problem.m * problem.output.bytes() as u64).is_multiple_of(16)
    };
    // An i32 is exact only in f64 arithmetic, so there it must be the bare sum.
    let bare_sums = Fusion::of(problem) == Fusion::default()
        && problem.epilogue.bias.is_none()
        && problem.epilogue.gate.is_none()
        && [problem.a.scaling, problem.b.scaling] == [Scaling::None; 2];
    tma.tiling.stores_from_accumulators
        && (!tma.tiling.swapped || (in_chunks(Matrix::D) && in_chunks(Matrix::Aux)))
        && (problem.output != DType::I32 || bare_sums)
}

/// The end of the kernel's name.
impl fmt::Display for Fusion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [
            self.vectors.then_some("vectors"),
            (self.activation != Activation::None).then_some(self.activation.name()),
            self.aux.then_some("aux"),
        ];
        f.write_str(&Vec::from_iter(parts.into_iter().flatten()).join("_"))
    }
}
