//! What a solutions file can say about one candidate.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result, serde_as_text};

/// The kernel that a solution instantiates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MainLoop {
    /// The portable loop: global memory, registers, LDS, matrix instruction.
    Staged,
    /// Hopper's warp-specialised loop on TMA and wgmma.
    Tma,
    /// The loop for problems that cannot fill a tile. Its `macro_tile` is one thread's.
    Thin,
}

/// The staged loop's instruction, written `fma`, `dot`, or as a shape such as `16x16x16`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum InstructionChoice {
    /// Fused multiply-adds.
    Fma,
    /// Packed dot products.
    Dot,
    /// The matrix instruction with this m, n and k.
    Matrix([u32; 3]),
}

/// A candidate's parameters. [`Solution::new`](crate::Solution::new) derives those left out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Parameters {
    /// The m, n and k that a block covers in one trip of its main loop.
    pub macro_tile: [u32; 3],
    /// The kernel.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub main_loop: Option<MainLoop>,
    /// The staged loop's instruction.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instruction: Option<InstructionChoice>,
    /// The multiplying waves along m and along n.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waves: Option<[u32; 2]>,
    /// Elements in one global load of A and of B (staged loop).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vector_width: Option<[u32; 2]>,
    /// Tiles that LDS holds at once.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stages: Option<u32>,
    /// Whether LDS addresses are permuted to avoid bank conflicts (staged loop).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub swizzle: Option<bool>,
    /// Whether the kernel has guards (staged loop). When left out, both twins are candidates.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub guarded: Option<bool>,
    /// Blocks that must fit on a compute unit together, which caps registers and LDS.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub occupancy: Option<u32>,
    /// Blocks along m and along n that share operands by multicast (TMA loop).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<[u32; 2]>,
    /// Blocks that take turns along a tile's k, and add their sums in shared memory (TMA loop).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_k: Option<u32>,
    /// Whether wgmma's 64-row side is m and not n, which suits a small n (TMA loop).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub swap_operands: Option<bool>,
    /// Whether the operand on wgmma's 64-row side is transposed in registers, and not by a repack
    /// (TMA loop, tf32).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub register_transpose: Option<bool>,
    /// Whether f32 or c32 is multiplied as three bf16 slices.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slices: Option<bool>,
    /// The first tiles along k to fetch into the cache while the previous kernel still runs (TMA loop).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prefetch: Option<u32>,
    /// Blocks walk bands this many tiles wide along n; along m if negative.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tile_order: Option<i32>,
    /// Slices into which every tile's k range is cut.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub split_k: Option<u32>,
    /// Whether the tiles of the last, partial wave are shared evenly among all blocks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stream_k: Option<bool>,
    /// The solution takes only an m, n and k that are multiples of these.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub multiples: Option<[u32; 3]>,
    /// The smallest m, n and k that the solution takes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_size: Option<[u32; 3]>,
    /// The largest m, n and k that the solution takes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_size: Option<[u32; 3]>,
    /// Whether a whole library has it only on request, and gates and groups do without it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub optional: Option<bool>,
}

impl Parameters {
    /// A tile, with everything else left to be derived.
    pub fn tile(macro_tile: [u32; 3]) -> Self {
        Self { macro_tile, ..Self::default() }
    }

    /// Whether a whole library has this kind of kernel only on request.
    pub fn is_optional(&self) -> bool {
        [self.optional, self.slices].contains(&Some(true)) || self.main_loop == Some(MainLoop::Thin)
    }

    /// Those that decide a kernel's costs. The cost model prices a split itself.
    pub fn for_costs(self) -> Self {
        Self { split_k: None, stream_k: None, optional: None, ..self }
    }
}

/// Why parameters make no kernel.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{key}: {rule}")]
pub struct Refusal {
    /// The parameter to change.
    pub key: &'static str,
    /// The rule, the value and the limit.
    pub rule: String,
}

/// Returns a [`Refusal`] of `key` unless the condition holds.
macro_rules! require {
    ($condition:expr, $key:literal, $($rule:tt)+) => {
        if !$condition {
            return Err(Refusal { key: $key, rule: format!($($rule)+) });
        }
    };
}
pub(super) use require;

impl fmt::Display for InstructionChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fma => f.write_str("fma"),
            Self::Dot => f.write_str("dot"),
            Self::Matrix([m, n, k]) => write!(f, "{m}x{n}x{k}"),
        }
    }
}

impl FromStr for InstructionChoice {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.eq_ignore_ascii_case("fma") {
            return Ok(Self::Fma);
        }
        if text.eq_ignore_ascii_case("dot") {
            return Ok(Self::Dot);
        }
        let sides: Option<Vec<u32>> =
            text.split(['x', 'X']).map(|side| side.parse().ok()).collect();
        sides.and_then(|sides| sides.try_into().ok()).map(Self::Matrix).ok_or_else(|| {
            Error::argument(
                "instruction",
                format!("{text:?} is not fma, dot or a shape such as 16x16x16"),
            )
        })
    }
}

serde_as_text!(InstructionChoice);
