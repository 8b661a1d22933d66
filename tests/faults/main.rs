//! The ways in which GEMM libraries fail, each run on every kernel that accepts the problem.
//!
//! They run on the emulator with a small catalog, or on the GPU that `MACROTILE_DEVICE` names
//! with the built-in catalog as well. The binary needs neither cargo nor the source tree.

mod arguments;
mod arithmetic;
mod cache;
mod concurrency;
mod devices;
mod gates;
mod groups;
mod layouts;
mod numbers;
mod planted;
mod properties;
mod quantised;
mod sampling;
mod scalars;
mod shapes;
mod slices;
mod split;
mod support;
mod targets;
mod thin;
mod warnings;
