//! The ways in which a check can fail.

use macrotile_runtime::Error;

/// What a kernel did wrong.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message is its variant's documentation")]
pub enum Fault {
    #[error(
        "{count} wrong values in {name}; at row, column and entry {place:?} is {found}, not {expected} ± {limit:.1e}"
    )]
    Wrong { name: &'static str, count: u64, place: [u64; 3], found: f64, expected: f64, limit: f64 },
    #[error("it wrote outside {name}, {offset} bytes from its start")]
    Stray { name: &'static str, offset: i64 },
    #[error("it changed {name}, {offset} bytes from its start")]
    Changed { name: &'static str, offset: i64 },
    #[error("it wrote past the end of its workspace")]
    Workspace,
    #[error("two runs gave different bits")]
    Drift,
    #[error("its bits differ from those of {0}, though batch-invariant mode may pick either")]
    Disagrees(String),
    #[error(transparent)]
    Failed(#[from] Error),
}
