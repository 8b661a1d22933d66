//! The safe interface: typed memory, views that check their bounds, and a builder for the GEMM.

pub(crate) mod element;
mod gemm;
mod groups;
mod input;
mod pointers;
pub(crate) mod queue;
mod terms;
pub(crate) mod view;

pub use element::{BlasElement, Element, F8E4M3, F8E4M3Fnuz, F8E5M2, F8E5M2Fnuz, Scalar};
pub use gemm::Gemm;
pub use groups::Indices;
pub use input::{Input, PackedWeights};
pub use queue::{DeviceVec, Queue};
pub use view::{Shape, View};
