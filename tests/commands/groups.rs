//! Grouped problems, through every command that takes a problem.

use crate::{
    expect, macrotile,
    support::{read, scratch, write},
};

const LIST: &str = "m,n,k,batching,batch,group_sizes,gather,scatter,bias,scale_a,beta
24,40,20,grouped_n,,9 0 27,11,true,row,tensor,2
24,16,50,grouped_k,4,,,,column,,
";

#[test]
fn a_grouped_list_is_verified_timed_and_tuned() {
    let directory = scratch();
    write(&directory, "groups.csv", LIST);
    let tiles = "type: f32\ntrans: NN\nsolutions:\n  - macro_tile: [32, 16, 8]\n";
    write(&directory, "tile.yaml", tiles);
    let run =
        |arguments: &str, words| expect(macrotile(arguments).current_dir(&directory), 0, words);
    let list = "--problems groups.csv";
    run("inspect groups.csv", "of sizes [9, 0, 27]");
    run(&format!("verify {list} --solutions tile.yaml"), "on 4 cases: 0 failed");
    run(&format!("bench {list} --solutions tile.yaml --csv times.csv"), "_groupsk");
    assert!(read(&directory, "times.csv").contains(",9 0 27,11,true,"));
    run(&format!("sweep tile.yaml {list} --out out"), "2 entries");
    assert!(read(&directory, "out/candidates.csv").contains(",9 0 27,"));
    let picks = run(&format!("select {list} --arch emulator:gfx942 --logic out/logic.yaml"), "");
    assert_eq!(picks.stdout.matches(" entry ").count(), 2, "{}", picks.stdout);
}

#[test]
fn a_grouped_problem_is_run_from_flags() {
    let run = |flags: &str, status, words| {
        expect(&mut macrotile(&format!("run -m 20 -n 30 -k 9 {flags}")), status, words)
    };
    run("--grouping gathered --batch 3 --gather 7 --scatter --bias-axis row", 0, "passed");
    run("--grouping k --batch 2 --group-sizes 2,6", 0, "ends 2 8");
    run("--grouping k --batch 2 --group-sizes 4,6", 2, "they add up to 10, and k is 9");
    run("--grouping m --scatter", 2, "bad scatter");
}
