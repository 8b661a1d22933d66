//! Real files of Tensile, rocBLAS and hipBLASLt, against what other parsers read from them.

use std::{
    collections::{HashMap, HashSet},
    fs,
    path::{Path, PathBuf},
};

use macrotile_formats::{Source, read_problems, read_solutions};
use macrotile_runtime::{Arch, Problem, Reason};
use serde_json::{Value, json};

use crate::tensile_logic::selector;

fn tensile() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/tensile")
}

/// The files two levels below a directory.
fn files(directory: &str) -> Vec<PathBuf> {
    let list = |path: PathBuf| fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path());
    list(tensile().join(directory)).flat_map(list).collect()
}

#[test]
#[ignore = "reads ../shared"]
fn shared_configs_have_the_sizes_and_tiles_that_tensile_finds() {
    let text = fs::read(tensile().join("expected.json")).unwrap();
    let mut all: HashMap<PathBuf, Value> = serde_json::from_slice(&text).unwrap();
    for path in files("configs") {
        let expected = all.remove(path.strip_prefix(tensile()).unwrap()).unwrap_or_default();
        let arch = expected["arch"].as_str().map_or(Arch::GFX942, |name| name.parse().unwrap());
        if expected["gemm"] == false {
            let refusal = read_solutions(&path, arch).unwrap_err().to_string();
            assert!(refusal.contains("no general tensor contraction"), "{refusal}");
            continue;
        }
        let read = read_solutions(&path, arch).unwrap();
        let size = |Problem { m, n, k, batch, .. }| [m, n, k, batch];
        let sizes: HashSet<_> = read.problems.iter().map(|one| size(one.problem)).collect();
        if !expected["distinct_sizes"].is_null() {
            let sums = [0, 1, 2, 3].map(|axis| sizes.iter().map(|size| size[axis]).sum::<u64>());
            assert_eq!(json!(sizes.len()), expected["distinct_sizes"], "{path:?}");
            assert_eq!(json!(sums), expected["sum_m_n_k_batch"], "{path:?}");
        }
        let tiles: Vec<_> =
            read.recipes.iter().map(|one| json!(one.parameters.macro_tile[..2])).collect();
        for tile in expected["macro_tiles"].as_array().into_iter().flatten() {
            assert!(tiles.contains(tile), "{path:?} lacks {tile}");
        }
    }
    assert!(all.is_empty(), "{all:?}");
}

#[test]
#[ignore = "reads ../shared"]
fn shared_logic_selects_the_tile_that_each_row_names() {
    let mut rows_checked = 0;
    for path in files("logic") {
        let contents = Source::read(&path).unwrap().contents(None).unwrap();
        let plain: Value = serde_saphyr::from_str(&fs::read_to_string(&path).unwrap()).unwrap();
        let Some(rows) = plain[7].as_array().filter(|rows| !rows.is_empty()) else {
            let found = contents.solutions;
            assert!(
                found.recipes.len() + found.rejected.len() >= plain[5].as_array().unwrap().len()
            );
            continue;
        };
        let (selector, problems) = (selector(contents.logic.unwrap()), contents.solutions.problems);
        for row in rows {
            let size = |row: &Value| [0, 1, 2, 3].map(|index| row[0][index].as_u64().unwrap());
            let speed = |row: &Value| row[1][1].as_f64().unwrap();
            if rows.iter().any(|other| size(other) == size(row) && speed(other) > speed(row)) {
                continue;
            }
            let mut problems = problems.iter().map(|one| one.problem);
            let problem = problems.find(|it| [it.m, it.n, it.batch, it.k] == size(row)).unwrap();
            let (choice, reason) = selector.select(&problem, u64::MAX).unwrap();
            let named = &plain[5][row[1][0].as_u64().unwrap() as usize];
            let tile = json!([named["MacroTile0"], named["MacroTile1"], named["DepthU"]]);
            let picked = json!(choice.candidate.solution.tile);
            assert_eq!((picked, reason), (tile, Reason::Entry), "{path:?}: {problem}");
            rows_checked += 1;
        }
    }
    assert!(rows_checked > 300, "{rows_checked}");
}

#[test]
#[ignore = "reads ../shared"]
fn shared_problem_lists_keep_every_row() {
    for name in ["cases.csv", "speed.csv"] {
        let path = tensile().join("../workloads").join(name);
        let rows = fs::read_to_string(&path).unwrap().lines().count() - 1;
        assert_eq!(read_problems(&path).unwrap().len(), rows);
    }
}
