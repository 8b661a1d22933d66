//! `macrotile select`, and where logic comes from.

use macrotile::{Arch, DType, DeviceId, Problem, Reason, Trans};
use serde_json::json;

use crate::{child, directory, is_child, json, macrotile, text};

const TILE: (&str, &str) =
    ("tile.yaml", "type: f16\nsolutions: [{macro_tile: [96, 48, 32], multiples: [1, 1, 8]}]");

/// A table that names a tile of this m for f32 NN 100x100x100.
fn logic(tile_m: u32) -> String {
    format!(
        "format: 3\narch: gfx942\nentries: [{{size: [100, 100, 100, 1], solution: mine}}]\n\
         solutions: [{{name: mine, family: {{type: f32, trans: NN}}, \
         parameters: {{macro_tile: [{tile_m}, 16, 8]}}}}]"
    )
}

#[test]
fn a_files_tile_fits_exactly_then_guarded_then_yields_to_the_edge_kernel() {
    let directory = directory(&[TILE]);
    let select = |sizes: &str| {
        let arguments =
            format!("select {sizes} --type f16 --arch gfx942:xnack- --solutions tile.yaml");
        let answer = json(&mut macrotile(&directory, &arguments));
        let grade = answer["solution"].as_str().unwrap().split('_').nth(9).map(str::to_owned);
        json!([answer["macro_tile"], answer["fit"], grade])
    };
    assert_eq!(select("-m 192 -n 96 -k 64"), json!([[96, 48, 32], "exact", "exact"]));
    assert_eq!(select("-m 192 -n 97 -k 64"), json!([[96, 48, 32], "edge", "guarded"]));
    assert_eq!(select("-m 192 -n 96 -k 63"), json!([[64, 64, 32], "edge", "any"]));
}

#[test]
fn explain_lists_every_candidate_with_its_time_or_its_refusal() {
    let directory = directory(&[TILE]);
    let arguments =
        "select -m 200 -n 96 -k 64 --type f16 --arch gfx942 --solutions tile.yaml --explain";
    let answer = json(&mut macrotile(&directory, arguments));
    let [first, _, _, last] = &answer["candidates"].as_array().unwrap()[..] else {
        panic!("{answer}")
    };
    assert_eq!(first["solution"], answer["solution"]);
    assert!(first["predicted_us"].as_f64().unwrap() > 0.0);
    assert_eq!(last["refused"], "m = 200 is not a multiple of 96");
    let table = text(&mut macrotile(&directory, arguments), 0);
    assert!(
        table.contains("\n* f16_f16_NN_96x48x32") && table.contains("refused: m = 200"),
        "{table}"
    );
}

#[test]
fn later_logic_overrides_earlier_logic() {
    let files = [("more/a.yaml", logic(16)), ("more/b.yaml", logic(24)), ("c.yaml", logic(40))];
    let directory = directory(&files.each_ref().map(|(name, text)| (*name, &**text)));
    let tile_m = |variable: &str, flags: &str| {
        let mut select =
            macrotile(&directory, &format!("select -m 100 -n 100 -k 100 --arch gfx942 {flags}"));
        json(select.env("MACROTILE_LOGIC", variable))["macro_tile"][0].clone()
    };
    assert_eq!(tile_m("more", ""), 24);
    assert_eq!(tile_m("more:c.yaml", ""), 40);
    assert_eq!(tile_m("c.yaml", "--logic more/a.yaml"), 16);
}

#[test]
fn open_takes_the_users_logic() {
    if !is_child() {
        let directory = directory(&[("mine.yaml", &logic(24))]);
        let mut child = child("select::open_takes_the_users_logic");
        let report = text(child.env("MACROTILE_LOGIC", directory.path().join("mine.yaml")), 0);
        return assert!(report.contains("1 passed"), "{report}");
    }
    let context = macrotile::open(DeviceId::Emulator(Arch::GFX942)).unwrap();
    let problem = Problem::new(DType::F32, Trans::default(), [100; 3]);
    let (choice, reason) = context.selector().select(&problem, 0).unwrap();
    assert_eq!((choice.candidate.solution.tile, reason), ([24, 16, 8], Reason::Entry));
}

#[test]
fn tensiles_table_gives_its_tile_or_the_reason_why_not() {
    let directory = directory(&[]);
    let select = |sizes: &str| {
        let flags = "--type f16 --output f32 --arch gfx942 --logic tensile.yaml";
        json(&mut macrotile(&directory, &format!("select {sizes} {flags}")))
    };
    assert_eq!(select("-m 960 -n 640 -k 320")["macro_tile"], json!([96, 64, 32]));
    let reason = select("-m 8192 -n 8192 -k 8192")["reason"].to_string();
    let why = "names a 512x512x128 tile that cannot be built (macro_tile: with 16 waves";
    assert!(reason.contains(why), "{reason}");
}

#[test]
fn bad_input_exits_with_2() {
    let directory =
        directory(&[("bad.yaml", "solutions:\n- macro_tile: [64, 64, 32]\n  splitk: 2")]);
    for (flags, words) in [
        (
            "--arch gfx942 --solutions bad.yaml",
            "bad.yaml:3: unknown key \"splitk\"; did you mean split_k?",
        ),
        ("--arch gfx942 --solutions trace.log", "it is a trace with no solutions in it"),
        ("--arch gfx942 --logic absent.yaml", "absent.yaml"),
        ("--arch gfx942 --lda 1", "bad lda"),
        ("--arch mi300", "is not a name such as gfx942"),
    ] {
        let message =
            text(&mut macrotile(&directory, &format!("select -m 4 -n 4 -k 4 {flags}")), 2);
        assert!(message.contains(words), "{message}");
    }
}

#[test]
fn flags_give_the_problem_its_epilogue() {
    let directory = directory(&[TILE]);
    let select = |flags: &str| {
        let start = "select -m 96 -n 48 -k 32 --type f16 --arch gfx942 --solutions tile.yaml";
        macrotile(&directory, &format!("{start} {flags}"))
    };
    let flags = "--bias-axis row --activation silu --gating separate --with-aux --scaling-b tensor";
    let answer = text(&mut select(flags), 0);
    assert!(answer.contains("f16 NN gated 96x48x32 + scales + bias + silu + aux"), "{answer}");
    assert!(text(&mut select("--gating separate --beta 1"), 2).contains("takes no C"));
    assert!(text(&mut select("--bias-axis row --bias-type f64"), 2).contains("bad bias"));
}

#[test]
fn batch_invariant_mode_refuses_a_split_and_says_so() {
    let directory = directory(&[]);
    let select = |flags: &str| {
        let problem = "-m 256 -n 8 -k 65536 --type bf16 --trans TN --arch sm_90";
        macrotile(&directory, &format!("select {problem} {flags}"))
    };
    const VARIABLE: &str = "MACROTILE_BATCH_INVARIANT";
    assert_ne!(json(select("").env(VARIABLE, "0"))["workspace_bytes"], json!(0));
    assert_eq!(json(select("").env(VARIABLE, "1"))["workspace_bytes"], json!(0));
    assert_eq!(json(&mut select("--batch-invariant"))["workspace_bytes"], json!(0));
    assert!(text(&mut select("--batch-invariant --explain"), 0).contains("in another order"));
    assert!(text(select("").env(VARIABLE, "yes"), 2).contains("is not 0 or 1"));
}
