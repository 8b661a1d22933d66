//! Grouped problems, in lists and in Tensile's configs.

use macrotile_formats::{Workload, write_problems};
use macrotile_runtime::{Cut, Grouping, Groups, Result};

use crate::{assert_refused, listed, source, tensile_config::config};

fn read(text: &str) -> Result<Vec<Workload>> {
    source(text).problems()
}

#[test]
fn a_list_gives_groups_and_reads_back() {
    let text = "m,n,k,batching,batch,group_sizes,gather,scatter,bias,scale_a,stride_a
8,20,4,grouped_n,,5 0 14,7,yes,row,tensor,40
8,20,4,grouped_k,128,,,,,,
";
    let list = read(text).unwrap();
    let gathered = "f32 NN gathered 8x20x4 in 3 groups from 7 columns scattered + scales + bias";
    assert_eq!(listed(&list), [gathered, "f32 NN grouped by k 8x20x4 in 128 groups"]);
    let (first, own) =
        (&list[0], Groups { bias_stride: 8, scale_strides: [1, 0], ..Groups::new(Cut::N) });
    assert_eq!(
        first.problem.groups(),
        Some(&Groups { gather_from: Some(7), scatter: true, ..own })
    );
    assert_eq!((first.problem.a.layout.stride, &first.group_sizes[..]), (40, &[5, 0, 14][..]));
    assert_eq!(read(&write_problems(&list)).unwrap(), list);
}

#[test]
fn groups_that_do_not_fit_are_refused() {
    let cases = [
        ("grouped_m,2,5 4,", "bad group_sizes: they add up to 9, and m is 8"),
        ("grouped_m,3,1 1,", "bad group_sizes: there are 2, and the batch is 3"),
        ("grouped_m,2,1 -1,", "group_sizes: "),
        ("strided,2,1 1,", "bad group_sizes: the problem has no groups"),
        ("strided,2,,5", "gather is given, but batching names no groups"),
        ("grouped_k,2,,5", "bad gather: "),
    ];
    for (cells, message) in cases {
        let text = format!("m,n,k,batching,batch,group_sizes,gather\n8,8,8,{cells}");
        assert_refused(read(&text), &format!("file:2: {message}"));
    }
}

#[test]
fn tensiles_grouped_gemm_gives_groups_of_n() {
    let text = config("GroupedGemm: true", "GlobalSplitU: [1, 2]", "Exact: [64, 32, 4, 16]");
    let found = source(&text).contents(None).unwrap().solutions;
    assert!(found.rejected.is_empty(), "{:?}", found.rejected);
    assert_eq!(listed(&found.problems), ["f16 NN grouped by n 64x128x16 in 4 groups"]);
    let groupings = found.recipes.iter().flat_map(|recipe| &recipe.families).map(|it| it.grouping);
    assert_eq!(Vec::from_iter(groupings), [Grouping::N]);
}
