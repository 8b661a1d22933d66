//! Macrotile's checker, timer, tuner and reports.

pub mod check;
