//! Macrotile's checker, timer, tuner and reports.

pub mod check;
pub mod measure;
pub mod report;
pub mod tune;
