//! `sweep` and `bench`: resuming, shards, kernels that misbehave, and what they write.

use crate::{
    expect, macrotile,
    support::{JOURNAL, read, scratch, sweep, use_compiler, write},
};

#[test]
fn a_sweep_that_was_cut_short_resumes_and_its_logic_is_used() {
    let directory = scratch();
    expect(&mut sweep(&directory, "--out out"), 0, "3 entries");
    let whole = read(&directory, JOURNAL);
    write(&directory, JOURNAL, &format!("{}\0\0", &whole[..whole.rfind("\"us\"").unwrap()]));
    assert!(
        expect(&mut sweep(&directory, "--out out"), 0, "3 entries").stderr.contains("Timing: 1\n")
    );
    assert!(!expect(&mut sweep(&directory, "--out out"), 0, "3 entries").stderr.contains("Timing"));
    let mut select =
        macrotile("select -m 40 -n 24 -k 20 --arch emulator:gfx942 --logic out/logic.yaml");
    expect(select.current_dir(&directory), 0, "the logic table names it");
}

#[test]
fn timings_of_a_solution_that_no_record_describes_are_skipped_with_a_warning() {
    let directory = scratch();
    expect(&mut sweep(&directory, "--out out"), 0, "3 entries");
    write(
        &directory,
        JOURNAL,
        &read(&directory, JOURNAL).replacen("\"name\":\"", "\"name\":\"x", 1),
    );
    let merged = expect(&mut sweep(&directory, "--out out --merge"), 0, "3 entries");
    assert!(merged.stderr.contains("no record describes that solution"), "{merged:#?}");
}

#[test]
fn shards_merge_into_one_table() {
    let directory = scratch();
    expect(&mut sweep(&directory, "--out first --shard 1/2"), 0, "1 entries");
    expect(&mut sweep(&directory, "--out part --merge first"), 1, "1 shards have not started");
    expect(&mut sweep(&directory, "--out second --shard 2/2"), 0, "2 entries");
    expect(&mut sweep(&directory, "--out all --merge first second"), 0, "3 entries");
    expect(&mut sweep(&directory, "--out all --shard 3/2"), 2, "bad shard");
    expect(&mut sweep(&directory, "--out first --device emulator:gfx90a"), 2, "not for gfx90a");
    expect(&mut sweep(&directory, "--out none --budget 0"), 1, "no problem was timed");
}

#[test]
fn a_shard_with_no_problems_has_started() {
    let directory = scratch();
    for index in 0..4 {
        expect(&mut sweep(&directory, &format!("--out out --shard {index}/4")), 0, "");
    }
    expect(&mut sweep(&directory, "--out out --merge"), 0, "3 entries");
}

/// A compiler that plants one fault in each of three tiles' kernels.
const SABOTEUR: &str = r#"
plant() { head -1 kernel.hip | grep -q "_$1_" && sed -i "s/host = caller;/host = caller; $2/" kernel.hip; }
plant 32x16x8 'return;'
plant 16x32x8 '__builtin_trap();'
plant 32x32x8 'for (;;) asm volatile("");'
exec c++ "$@"
"#;

#[test]
fn a_kernel_that_is_wrong_or_crashes_or_hangs_costs_only_itself() {
    let directory = scratch();
    let mut command = sweep(&directory, "--out out --timeout 3");
    use_compiler(&mut command, &directory, SABOTEUR);
    let outcome = expect(&mut command, 0, "3 entries");
    assert!(!expect(&mut command, 0, "3 entries").stderr.contains("Timing"));
    let logic = read(&directory, "out/logic.yaml");
    for (tile, reason) in
        [("32x16x8", "it is wrong"), ("16x32x8", "signal"), ("32x32x8", "ran for over 3 s")]
    {
        assert!(
            outcome.stdout.lines().any(|line| line.contains(tile) && line.contains(reason)),
            "{outcome:#?}"
        );
        assert!(!logic.contains(tile), "{logic}");
    }
    let mut bench = macrotile(
        "bench --problems problems.csv --solutions solutions.yaml --logic out/logic.yaml",
    );
    expect(bench.current_dir(&directory), 0, "f32 NN 64x64x64");

    // Only the kernel that hung gets another chance, and only with more time.
    let healed = expect(&mut sweep(&directory, "--out out --timeout 60"), 0, "3 entries").stdout;
    assert_eq!(healed.matches("left out").count(), 2, "{healed}");
    assert!(!expect(&mut sweep(&directory, "--out out --merge"), 0, "").stdout.contains("32x32x8"));
}

#[test]
fn bench_keeps_the_lists_columns_and_its_text_stays_text() {
    let directory = scratch();
    let bench = |more: &str| {
        let mut command =
            macrotile(&format!("bench --problems problems.csv --solutions solutions.yaml {more}"));
        command.current_dir(&directory);
        command
    };
    expect(&mut bench("--csv out.csv"), 0, "f32 NN 64x64x64");
    let (csv, page) = (read(&directory, "out.csv"), read(&directory, "out.html"));
    assert!(csv.starts_with("group,m,n,k,beta,us,peer_us,ratio\n'=1+1<b>,40,24,20,0.0,"), "{csv}");
    assert_eq!(csv.lines().count(), 4);
    assert!(page.contains("=1+1&lt;b&gt;") && !page.contains("<b>") && page.contains("Roofline"));
    expect(&mut bench("--csv both --html ./both"), 2, "a file each");
}

const FUSED: &str = "m,n,k,batch,beta,bias,activation,gate,aux,scale_a,scale_b
40,24,20,1,,,,,,,
40,24,20,1,1,row,relu,,,tensor,
40,24,20,1,,column,gelu,,true,vector,vector
40,24,20,2,,row,silu,separate,true,vector,tensor
40,24,20,1,,row,gelu_erf,interleaved,,,
";
const ONE_TILE: &str =
    "{type: f32, trans: NN, solutions: [{macro_tile: [16, 16, 8], guarded: true}]}";

#[test]
fn each_epilogue_is_timed_and_gets_its_own_entry() {
    let directory = scratch();
    write(&directory, "problems.csv", FUSED);
    write(&directory, "solutions.yaml", ONE_TILE);
    let mut command = sweep(&directory, "--out out");
    assert!(!expect(&mut command, 0, "5 entries").stdout.contains("left out"));
    let candidates = read(&directory, "out/candidates.csv");
    let row = "\nf32 NN 40x24x20 + scales + bias + gelu + aux,f32_f32_NN_16x16x8";
    assert!(candidates.contains(row), "{candidates}");
    for (flags, reason) in [
        ("--activation gelu_erf --bias-axis row --gating interleaved", "the logic table names it"),
        ("--activation silu", "the cost model ranks it"),
    ] {
        let select = "select -m 40 -n 24 -k 20 --arch emulator:gfx942 --logic out/logic.yaml";
        expect(macrotile(&format!("{select} {flags}")).current_dir(&directory), 0, reason);
    }
    let mut bench =
        macrotile("bench --problems problems.csv --solutions solutions.yaml --csv o.csv");
    expect(bench.current_dir(&directory), 0, "gated 40x24x20 batch 2 + scales + bias + silu + aux");
    assert!(
        read(&directory, "o.csv").contains("\n40,24,20,1,0.0,column,gelu,none,true,vector,vector,")
    );

    write(&directory, "out/candidates.csv", "my own\n");
    expect(&mut command, 2, "candidates.csv");
}

#[test]
fn the_worker_is_as_verbose_as_its_sweep() {
    let directory = scratch();
    write(&directory, "problems.csv", "m,n,k\n8,8,8\n");
    write(&directory, "solutions.yaml", ONE_TILE);
    let stderr = expect(&mut sweep(&directory, "--out out -v"), 0, "1 entries").stderr;
    assert!(stderr.contains("racing on f32 NN 8x8x8"), "{stderr}");
}
