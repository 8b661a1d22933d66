//! The kernels that a plan can need, and where their code comes from.

use std::{fmt, sync::Arc};

use crate::{Arch, DType, Fit, Footprint, Result, Solution};

/// One compiled entry point.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Kernel {
    /// A solution's main kernel.
    Gemm(Arc<Solution>),
    /// Copies A and B into aligned workspace.
    Repack,
    /// Adds partial sums in order and finishes D.
    Reduce {
        /// The partial sums' type.
        sum: DType,
        /// D's type.
        output: DType,
    },
}

impl Kernel {
    /// The repack kernel's block size, which any device allows.
    pub const REPACK_THREADS: u32 = 64;
    /// The reduction's. It is over in microseconds, so the time to start its blocks counts.
    pub const REDUCE_THREADS: u32 = 256;
    /// The side of the square that the repack kernel transposes through LDS.
    pub const TRANSPOSE_SIDE: u32 = 32;
    /// The 16-byte chunks that a block of the repack kernel copies at a time.
    pub const REPACK_CHUNKS: u32 = 4 * Self::REPACK_THREADS;

    /// The reduction that goes with a solution.
    pub fn reduce(solution: &Solution) -> Self {
        Self::Reduce { sum: solution.family.input.compute(), output: solution.family.output }
    }

    /// Whether this is a reduction whose threads have the registers for two runs of rows.
    pub fn takes_pairs(&self) -> bool {
        matches!(self, Self::Reduce { sum, .. } if sum.bytes() == 4)
    }

    /// What `solution` launches to run a problem that it fits in this way, in order.
    pub fn needed(solution: &Arc<Solution>, fit: &Fit) -> impl Iterator<Item = Self> + use<> {
        let repack = (fit.repacks != [None; 2]).then_some(Self::Repack);
        let reduce = (fit.schedule.shares > 0).then(|| Self::reduce(solution));
        repack.into_iter().chain([Self::Gemm(solution.clone())]).chain(reduce)
    }

    /// The entry point's symbol, which is also the stem of its files.
    pub fn name(&self) -> String {
        match self {
            Self::Gemm(solution) => format!("macrotile_{}", solution.kernel_name),
            Self::Repack => "macrotile_repack".into(),
            Self::Reduce { sum, output } => format!("macrotile_reduce_{sum}_{output}"),
        }
    }

    /// What a block needs.
    pub fn footprint(&self) -> Footprint {
        let (threads, lds_bytes) = match self {
            Self::Gemm(solution) => return solution.footprint,
            Self::Repack => {
                (Self::REPACK_THREADS, Self::TRANSPOSE_SIDE * (Self::TRANSPOSE_SIDE + 1) * 4)
            }
            Self::Reduce { .. } => (Self::REDUCE_THREADS, 0),
        };
        Footprint { threads, lds_bytes, cluster_blocks: 1 }
    }
}

/// What a kernel is compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    /// The architecture.
    pub arch: Arch,
    /// Whether the code is for the host, to run on the emulator.
    pub emulated: bool,
}

impl Target {
    /// The file extension of compiled code.
    pub fn extension(self) -> &'static str {
        match (self.emulated, self.arch.is_amd()) {
            (true, _) => "so",
            (false, true) => "hsaco",
            (false, false) => "cubin",
        }
    }
}

/// Written as for `--arch`: `gfx942`, or `emulator:gfx942`.
impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.emulated { "emulator:" } else { "" }, self.arch)
    }
}

impl std::str::FromStr for Target {
    type Err = crate::Error;

    fn from_str(text: &str) -> Result<Self> {
        let arch = text.strip_prefix("emulator:");
        Ok(Self { arch: arch.unwrap_or(text).parse()?, emulated: arch.is_some() })
    }
}

crate::error::serde_as_text!(Target);

/// A compiled kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Code {
    /// The code object, cubin or shared library.
    pub bytes: Vec<u8>,
    /// The compiler and its version, such as `nvrtc 13.0`.
    pub compiler: String,
}

/// Where a [`Context`](crate::Context) gets compiled kernels: a bundle, or the generator.
pub trait KernelSource: Send + Sync {
    /// The kernel's code. [`Error::NoKernel`](crate::Error::NoKernel) and
    /// [`Error::Compile`](crate::Error::Compile) make the caller try its next candidate.
    fn code(&self, kernel: &Kernel, target: Target) -> Result<Code>;
}
