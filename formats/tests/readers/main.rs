//! Every reader, through the crate's public interface.

mod logic;
mod problems;
mod solutions;

use macrotile_formats::Source;

fn source(text: &str) -> Source<'_> {
    Source::new("file", text.as_bytes())
}

/// Asserts that a reader failed with a message that starts this way.
#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: macrotile_runtime::Result<T>, start: &str) {
    let error = outcome.expect_err(start);
    assert!(error.is_bad_input() && error.to_string().starts_with(start), "{error}");
}
