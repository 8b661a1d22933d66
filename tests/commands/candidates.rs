//! Listing, extending, choosing among and reporting on the candidates.

use std::fs;

use macrotile::{Arch, formats};
use serde_json::Value;

use crate::{expect, macrotile};

/// Runs commands in a directory that has these files, and gives what each prints.
fn with_files(files: &[(&str, &str)]) -> (tempfile::TempDir, impl Fn(&str, i32, &str) -> String) {
    let directory = tempfile::tempdir().unwrap();
    for (name, text) in files {
        fs::write(directory.path().join(name), text).unwrap();
    }
    let path = directory.path().to_owned();
    (directory, move |arguments: &str, status, words: &str| {
        expect(macrotile(arguments).current_dir(&path), status, words).stdout
    })
}

#[test]
fn the_printed_solutions_are_the_built_in_ones_and_a_file_can_extend_them() {
    let printed = expect(&mut macrotile("solutions --arch gfx942"), 0, "macro_tile").stdout;
    let mine = "{type: f16, trans: NN, solutions: [{macro_tile: [48, 16, 16], guarded: true}]}";
    let [more, bad] = ["builtin", "gfx942"].map(|it| format!("{{extends: {it}, {}", &mine[1..]));
    let files = [("all.yaml", &*printed), ("mine.yaml", mine), ("more.yaml", &more), ("bad", &bad)];
    let (_directory, run) = with_files(&files);
    let select = "select -m 64 -n 64 -k 64 --type f16 --arch gfx942 --explain --json";
    let count = |flags| {
        let answer: Value =
            serde_json::from_str(&run(&format!("{select} {flags}"), 0, "")).unwrap();
        answer["candidates"].as_array().unwrap().len()
    };
    assert_eq!(count("--solutions all.yaml"), count(""));
    assert_eq!(count("--solutions more.yaml"), count("") + 1);
    assert_eq!(count("--solutions mine.yaml"), 3);
    run(&format!("{select} --solutions bad"), 2, "extends: expected builtin");
}

#[test]
fn the_printed_solutions_serve_other_outputs_as_the_built_in_ones_do() {
    let printed = expect(&mut macrotile("solutions --arch sm_90"), 0, "macro_tile").stdout;
    let files = [("all.yaml", &*printed)];
    let (_directory, run) = with_files(&files);
    let select = "select -m 3 -n 3 -k 64 --type f16 --output f32 --trans TN --arch sm_90 --explain";
    run(&format!("{select} --solutions all.yaml"), 0, "_thin_");
    run(&format!("{select} --solutions all.yaml --packing int4"), 0, "_64x32x64_");
}

#[test]
fn select_answers_for_each_row_as_it_does_for_one_problem() {
    let (_directory, run) =
        with_files(&[("list.csv", "type,m,n,k\nbf16,4096,1..4096+2048,4096\n")]);
    let json = |flags: &str| -> Value {
        serde_json::from_str(&run(&format!("select --arch sm_90 --json {flags}"), 0, "")).unwrap()
    };
    let singly = [1, 2049, 4096].map(|n| json(&format!("--type bf16 -m 4096 -n {n} -k 4096")));
    assert_eq!(json("--problems list.csv"), Value::from_iter(singly.clone()));
    let table = run("select --arch sm_90 --problems list.csv", 0, "");
    let names = table.lines().skip(1).map(|line| line.rsplit(' ').next());
    assert!(names.eq(singly.iter().map(|answer| answer["solution"].as_str())), "{table}");
    run("select --arch sm_90 --problems list.csv -m 4", 2, "cannot be used with");
}

#[test]
fn the_shipped_entries_serve_only_their_own_sizes() {
    let tables = macrotile::builtin_catalog(Arch::SM_90).unwrap().logic;
    assert!(tables.iter().flat_map(|table| &table.entries).all(|entry| !entry.nearby));
}

#[test]
fn a_name_is_explained_part_by_part() {
    let name = "out/macrotile_bf16_f32_TN_256x128x64_tma_w1x8_c1x2_s4_o1_gelu_erf.sm_90.cubin";
    let text = expect(&mut macrotile(&format!("explain {name}")), 0, "1 by 2 blocks").stdout;
    assert!(text.contains("256 rows and 128 columns") && text.contains("gelu_erf is"), "{text}");
    expect(&mut macrotile("explain f32_f32_NN_8x8x8_q7"), 2, "the part \"q7\"");
    expect(&mut macrotile("explain ampere_sgemm_128x64_nn"), 2, "no kernel's name");
}

#[test]
fn a_sweep_reports_every_candidate_and_its_winner_serves_the_next_size() {
    let tiles = "{type: f32, trans: NN, solutions: [{macro_tile: [32, 32, 16]}, \
                 {macro_tile: [32, 32, 16], multiples: [1, 7, 1], guarded: true}]}";
    let more = format!("{{extends: builtin, {}", &tiles[1..]);
    let files = [("tiles.yaml", &*more), ("list.csv", "m,n,k\n64,64,32\n")];
    let (directory, run) = with_files(&files);
    run("sweep tiles.yaml --problems list.csv --keep 1 --out out", 0, "1 entries");
    let page = fs::read_to_string(directory.path().join("out/report.html")).unwrap();
    let own_row = page.lines().rfind(|it| it.contains("_32x32x16_") && it.contains("exact"));
    assert!(own_row.is_some_and(|row| !row.contains("untimed")), "{page}");
    for words in ["refused: n = 64 is not a multiple of 7", "pruned: the model ranks", "LDS KiB"] {
        assert!(page.contains(words), "{words}: {page}");
    }
    assert!(!page.to_lowercase().contains("peer"));

    let logic = formats::read_logic(directory.path().join("out/logic.yaml"), Arch::GFX942).unwrap();
    let twin = logic.entries[0].solution.replace("_exact", "_guarded");
    let select = "select -m 64 -n 62 -k 32 --arch emulator:gfx942 --logic out/logic.yaml";
    assert!(run(select, 0, "won at a nearby size").contains(&twin));
}
