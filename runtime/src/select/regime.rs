//! No one set of costs suits every problem, so a kernel has a set for each of six kinds.

use crate::{
    problem::{dtype::DType, product::Problem},
    select::model::Costs,
};

/// What decides a problem's time. Stored costs rest on these bounds, so they belong to the format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Regime {
    /// Starting and finishing.
    Short,
    /// Moving the matrices.
    Memory,
    /// Multiplying.
    Arithmetic,
    /// The same three for a problem that has a short side, and is not shaped as a layer is.
    OddShort,
    /// See [`Self::OddShort`].
    OddMemory,
    /// See [`Self::OddShort`].
    OddArithmetic,
}

impl Regime {
    /// Every one, in the order of their costs.
    pub const ALL: [Self; 6] = [
        Self::Short,
        Self::Memory,
        Self::Arithmetic,
        Self::OddShort,
        Self::OddMemory,
        Self::OddArithmetic,
    ];

    /// Judges a problem by round figures for a large GPU.
    pub fn of(problem: &Problem) -> Self {
        const BYTES_PER_US: f64 = 3.5e6;
        const SHORT_US: f64 = 6.0;
        let flops_per_us = match problem.input() {
            DType::F32 | DType::F64 | DType::C32 | DType::C64 => 6e7,
            narrow => 1.5e9 / narrow.bytes() as f64,
        };
        let arithmetic_us = problem.flops() / flops_per_us;
        let memory_us = problem.traffic_bytes() / BYTES_PER_US;
        let [usual, odd] = if arithmetic_us.max(memory_us) <= SHORT_US {
            [Self::Short, Self::OddShort]
        } else if arithmetic_us <= memory_us {
            [Self::Memory, Self::OddMemory]
        } else {
            [Self::Arithmetic, Self::OddArithmetic]
        };
        if is_odd(problem) { odd } else { usual }
    }
}

/// Tiles serve a layer well even when it has few tokens. Other short sides waste most of a tile, or
/// need a repack, and other kernels then compete.
fn is_odd(problem: &Problem) -> bool {
    let (long, k) = (problem.m.max(problem.n), problem.k);
    let longest = if k < 256 { 1 << 12 } else { 1 << 18 };
    let is_like_a_layer = (long | k).is_multiple_of(8) && long >= 64 && long.max(k) <= longest;
    problem.m.min(problem.n).min(k) <= 128 && !is_like_a_layer
}

/// A solution's costs in each [`Regime`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RegimeCosts(pub [Costs; Regime::ALL.len()]);

impl RegimeCosts {
    /// Those of one regime.
    pub fn of(&self, regime: Regime) -> &Costs {
        &self.0[regime as usize]
    }
}

impl From<Costs> for RegimeCosts {
    fn from(costs: Costs) -> Self {
        Self([costs; _])
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Trans;

    #[test]
    fn the_type_and_the_shape_decide_the_regime() {
        let cases = [
            (DType::Bf16, [1024, 1024, 1024], Regime::Short),
            (DType::F64, [1024, 1024, 1024], Regime::Arithmetic),
            (DType::Bf16, [4096, 16, 4096], Regime::Memory),
            (DType::C64, [4096, 64, 4096], Regime::Arithmetic),
            (DType::Bf16, [4096, 4096, 64], Regime::Memory),
            (DType::I8, [4096, 4096, 4096], Regime::Arithmetic),
            (DType::Bf16, [5427, 217, 2170], Regime::Memory),
            (DType::Bf16, [4099, 1, 4097], Regime::OddMemory),
            (DType::F16, [32, 2_000_000, 32], Regime::OddMemory),
            (DType::C64, [4099, 64, 4096], Regime::OddArithmetic),
            (DType::F32, [0, 4, 4], Regime::OddShort),
        ];
        for (input, sizes, regime) in cases {
            let problem = Problem::new(input, Trans::default(), sizes);
            assert_eq!(Regime::of(&problem), regime, "{problem}");
        }
    }
}
