//! `macrotile inspect`.

use serde_json::json;

use crate::{directory, json, macrotile, text};

#[test]
fn every_kind_of_file_is_told_and_counted() {
    let solutions =
        "type: f32\ntrans: TN\nsolutions: [{macro_tile: [[32, 32, 8], [512, 512, 64]]}]";
    let directory = directory(&[("own.yaml", solutions), ("list.csv", "m,n,k,us\n1,2,3,4.5")]);
    for (file, kind, counts) in [
        ("own.yaml", "solutions", [0, 1, 1, 0]),
        ("list.csv", "problems", [1, 0, 0, 1]),
        ("trace.log", "trace", [3, 0, 0, 4]),
        ("config.yaml", "tensile_config", [5, 8, 0, 3]),
        ("tensile.yaml", "tensile_logic", [4, 2, 1, 2]),
    ] {
        let report = json(&mut macrotile(&directory, &format!("inspect {file}")));
        let count = |part: &str| report[part].as_array().unwrap().len();
        assert_eq!(report["kind"], kind);
        assert_eq!(["problems", "solutions", "rejected", "ignored"].map(count), counts, "{file}");
    }
}

#[test]
fn json_has_the_lists_column_names_and_each_solutions_tile() {
    let report = json(&mut macrotile(&directory(&[]), "inspect config.yaml --arch sm_90"));
    let columns = ["group", "type", "trans_a", "trans_b", "m", "n", "k", "batch", "lda", "alpha"];
    let row = columns.map(|column| &report["problems"][3][column]);
    assert_eq!(json!(row), json!(["", "bf16", "T", "N", 200, 136, 72, 3, 72, 1.0]));
    let first = &report["solutions"][0];
    assert_eq!(first["macro_tile"], json!([64, 64, 64]));
    assert!(first["name"].as_str().unwrap().starts_with("bf16_bf16_TN_64x64x64_tma"), "{first}");
}

#[test]
fn names_reach_the_terminal_without_control_codes() {
    let directory = directory(&[("list.csv", "group,m,n,k,count\n\u{1b}[2J\u{7}red,1,2,3,7")]);
    let shown = text(&mut macrotile(&directory, "inspect list.csv"), 0);
    assert!(
        shown.ends_with(" red: f32 NN 1x2x3, 7 calls\n") && !shown.contains(['\u{1b}', '\u{7}']),
        "{shown}"
    );
}
