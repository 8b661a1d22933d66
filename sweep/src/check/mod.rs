//! The checker: runs kernels on generated operands and holds every element to a CPU reference.
//!
//! A [`Case`] describes one call. A [`Rig`] puts it on a device as a [`Trial`], which any number
//! of kernels then share. [`run_suite`] does that for many [`Task`]s on all cores.

mod agreement;
mod case;
mod edges;
mod fault;
mod fusions;
mod image;
mod numbers;
mod packed;
mod random;
mod reference;
mod rig;
mod routing;
mod sample;
mod suite;

pub use case::{BlockOrder, Case, Data};
pub use edges::{edge_tasks, quick_tasks};
pub use fault::Fault;
pub use fusions::own_fusion;
pub use random::{random_case, random_tasks};
pub(crate) use reference::activate;
pub use rig::{Allocation, Rig, Trial};
pub use routing::Routing;
pub use sample::{gated_sample, grouped_sample, quantised_sample, representatives};
pub use suite::{Failure, Summary, Task, kernels_needed, run_suite, solutions_of};
