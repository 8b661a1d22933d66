//! Solutions: parameters that are known to make a kernel, with every derived number.

pub(crate) mod derive;
mod main_loop;
pub(crate) mod parameters;
pub(crate) mod slices;
pub(crate) mod staged;
mod staged_choices;
mod staged_registers;
pub(crate) mod thin;
pub(crate) mod tma;
pub(crate) mod tma_epilogue;
pub(crate) mod tma_memory;
pub(crate) mod tma_registers;
pub(crate) mod tma_tiling;
