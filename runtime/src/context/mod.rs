//! A device with its selector, loaded kernels and cached plans.

mod known_answer;
mod loader;
mod neighbours;
pub(crate) mod planner;
mod plans;
mod probation;
