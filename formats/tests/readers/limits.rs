//! Input past a limit. Each case would exhaust memory if it were multiplied out first.

use macrotile_formats::{Source, limits, read_problems};

use crate::{assert_refused, tensile_config::config};

#[track_caller]
fn assert_over_limit(text: &str, ending: &str) {
    let error = Source::new("file.yaml", text.as_bytes()).contents(None).unwrap_err();
    assert!(error.is_bad_input() && error.to_string().ends_with(ending), "{error}");
}

#[test]
fn a_huge_file_is_not_read() {
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(limits::FILE_BYTES << 8).unwrap();
    let message = format!("{}: it is over the limit of 256 MiB", file.path().display());
    assert_refused(read_problems(file.path()), &message);
}

#[test]
fn a_huge_line_is_not_split() {
    for (start, cell) in [("m,n,k\n", ","), ("hipblaslt-bench --grouped_gemm", " -m 1")] {
        assert_over_limit(&format!("{start}{}", cell.repeat((2 << 20) / cell.len())), "1 MiB");
    }
}

#[test]
fn aliases_count_as_what_they_stand_for() {
    let nest = |levels: usize, copies: usize| {
        let level = |i| format!("a{i}: &a{i} [{}]\n", format!("*a{},", i - 1).repeat(copies));
        format!("a0: &a0 x\n{}", (1..levels).map(level).collect::<String>())
    };
    assert_over_limit(&nest(20, 9), "the limit of 16000000 values");
    assert_over_limit(&nest(5000, 1), "the limit of 32 levels");
    assert_over_limit(
        &format!("a: {}{}", "[".repeat(40), "]".repeat(40)),
        "the limit of 32 levels",
    );
    assert_over_limit("a: &a [*a]", "an alias stands inside its anchor");
}

#[test]
fn forks_and_ranges_are_counted_before_they_are_made() {
    let many = format!("{:?}", (1..=1000).collect::<Vec<_>>());
    let fork = format!("macro_tile: [8, 8, 8], stages: {many}, split_k: {many}, occupancy: {many}");
    assert_over_limit(&format!("solutions: [{{{fork}}}]"), "the limit of 1000000 candidates");
    let fork = format!("DepthU: {many}, GlobalSplitU: {many}, WorkGroupMapping: {many}");
    assert_over_limit(&config("", &fork, ""), "the limit of 1000000 candidates");
    for range in ["[1, 1, 9000000000000000000]", "[1, 1, 9000], [1, 1, 9000], [1], [1, 1, 9000]"] {
        let text = config("", "", &format!("Range: [{range}]"));
        assert_over_limit(&text, "the limit of 1000000 problems");
    }
}
