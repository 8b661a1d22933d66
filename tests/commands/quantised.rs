//! Quantised problems, through every command that takes a problem.

use crate::{
    expect, macrotile,
    support::{read, scratch, write},
};

const LIST: &str = "m,n,k,trans,type,type_b,output,packing,gate,batch,scale_a,scale_b
40,9,200,TN,bf16,,,int4_zeros_g32,true,2,,vector
40,9,200,TN,bf16,,,int4_zeros_g128,true,2,,vector
140,9,300,TN,f8e4m3,f8e5m2,f8e4m3,,,,block_128x128,block_1x128
";
const TILES: &str = "output: default
trans: TN
solutions:
  - {type: bf16, quantisation: int4_zeros, macro_tile: [32, 16, 32], guarded: true}
  - {type: f8e4m3, quantisation: blocks, macro_tile: [32, 16, 32], guarded: true}
";

#[test]
fn a_quantised_list_is_verified_timed_tuned_and_bundled() {
    let directory = scratch();
    write(&directory, "layers.csv", LIST);
    write(&directory, "tiles.yaml", TILES);
    let run =
        |arguments: &str, words| expect(macrotile(arguments).current_dir(&directory), 0, words);
    let list = "--problems layers.csv";
    run(&format!("verify {list} --solutions tiles.yaml"), "on 6 cases: 0 failed");
    run(&format!("bench {list} --solutions tiles.yaml --csv times.csv"), "_mixed_blocks");
    assert!(read(&directory, "times.csv").contains(",int4_zeros_g32,"));
    run(&format!("sweep tiles.yaml {list} --out out"), "3 entries");
    let picks = run(&format!("select {list} --arch emulator:gfx942 --logic out/logic.yaml"), "");
    assert_eq!(picks.stdout.matches(" entry ").count(), 3, "{}", picks.stdout);
    run("generate tiles.yaml --arch emulator:gfx942 --out bundle --source-only", "kernels");
    assert!(read(&directory, "bundle/manifest.json").contains("int4_zeros"));
}

#[test]
fn a_quantised_problem_is_run_from_flags() {
    let run = |flags: &str, status, words| {
        expect(&mut macrotile(&format!("run -m 20 -n 3 -k 150 {flags}")), status, words)
    };
    run("--type f16 --trans TN --packing mxfp4 --bias-axis row", 0, "passed");
    run(
        "--type f8e5m2 --type-b f8e4m3 --scaling-a block_1x128 --scaling-b block_1x128",
        0,
        "passed",
    );
    run("--type f16 --packing int4", 2, "A must be transposed");
}
