//! Every reader, through the crate's public interface.

mod aiter;
mod benches;
mod epilogues;
mod groups;
mod limits;
mod logic;
mod mutation;
mod problems;
mod quantised;
mod ranges;
mod saved;
mod shared;
mod solutions;
mod tensile_config;
mod tensile_logic;
mod traces;

use macrotile_formats::{Solutions, Source, Workload};

fn source(text: &str) -> Source<'_> {
    Source::new("file", text.as_bytes())
}

/// What a log with these lines holds.
fn read_log(lines: &str) -> Solutions {
    source(&format!("{lines}\n")).contents(None).unwrap().solutions
}

/// Asserts that a reader failed with a message that starts this way.
#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: macrotile_runtime::Result<T>, start: &str) {
    let error = outcome.expect_err(start);
    assert!(error.is_bad_input() && error.to_string().starts_with(start), "{error}");
}

/// Each problem as messages write it, with its count where that is not 1.
fn listed(problems: &[Workload]) -> Vec<String> {
    let describe = |Workload { problem, count, .. }: &Workload| match count {
        1 => problem.to_string(),
        _ => format!("{problem} x{count}"),
    };
    problems.iter().map(describe).collect()
}
