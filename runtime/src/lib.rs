//! Macrotile's runtime: it validates a GEMM, picks a kernel, and launches it on HIP, CUDA or the
//! emulator. Kernels come from a [`KernelSource`]; this crate compiles nothing.

#![warn(clippy::disallowed_macros)]

mod arch;
mod arithmetic;
pub mod background;
mod context;
mod device;
mod digest;
pub mod environment;
mod error;
pub mod fork;
mod instruction;
mod kernel;
mod plan;
mod problem;
mod select;
mod solution;
mod store;
pub mod warnings;
mod weights;

pub use arch::{Arch, Footprint, Isa, Limits, Target};
pub use arithmetic::Arithmetic;
pub use context::planner::Context;
pub use device::backend::{DeviceInfo, RawStream};
pub use device::handles::{Buffer, Device, DeviceId, Event, Stream};
pub use device::scratch::{Scratch, StreamScratch};
pub use digest::digest;
pub use error::{Error, Result};
pub use instruction::{Instruction, LaneMap};
pub use kernel::{
    args,
    config::{Contract, Declarations, Struct},
    entry::Kernel,
    fusion::Fusion,
    reduce::Reduction,
    repack::Repack,
    source::{Code, KernelSource},
};
pub use num_complex::Complex64;
pub use plan::{
    fit::{Fit, Mismatch},
    launch::Plan,
    route::route,
    schedule::Schedule,
    spread::Spread,
    standalone::{FactorRange, NeedsRuntime, SizeRange, Standalone},
    step::Step,
    workspace::Workspace,
};
pub use problem::{
    dtype::DType,
    epilogue::{Activation, Axis, BiasVector, Epilogue, Gate, Gating},
    factor::{Factor, Op, Scaling, Trans},
    family::{Family, Quantisation},
    groups::{Cut, Grouping, Groups},
    layout::{Batching, Layout, Matrix},
    operands::{Coefficient, Operands},
    packing::{Packing, WeightFormat},
    product::Problem,
    region::Region,
};
pub use select::{
    Candidate, Catalog, Choice, Conditions, Costs, EpilogueKey, Logic, LogicEntry, LogicSolution,
    NamedCosts, Reason, Recipe, Regime, RegimeCosts, Selector, Work,
};
pub use solution::{
    derive::{Design, Properties, Solution, Split},
    parameters::{InstructionChoice, MainLoop, Parameters, Refusal},
    staged::{Staged, StagedOperand},
    thin::{Thin, ThinOperand},
    tma::Tma,
    tma_memory::{TmaMemory, TmaOperand},
    tma_registers::TmaRegisters,
    tma_tiling::TmaTiling,
};
pub use store::{
    bundle::Bundle,
    files::{Store, write_atomically},
    manifest::{BundleTarget, Manifest},
};
pub use weights::PackedLines;

/// The raw layer under [`Device`], for tools and for test doubles.
pub mod backend {
    pub use crate::device::{
        backend::*, driver::open_library, emulator, gpu::cuda_releases, hip::open_rocm_library,
    };
}
