use macrotile_formats::Solutions;
use macrotile_runtime::{Arch, Batching, InstructionChoice, Parameters, Result};

use crate::{assert_refused, listed, source};

pub const CONFIG: &str = include_str!("../files/tensile-config.yaml");

/// A config of one problem type and one group.
pub fn config(problem_type: &str, forks: &str, sizes: &str) -> String {
    format!(
        "BenchmarkProblems:\n- - {{DataType: h, TransposeB: 0, Batched: 1, {problem_type}}}\n  \
         - ForkParameters: [{forks}]\n    BenchmarkFinalParameters: [ProblemSizes: [{sizes}]]\n"
    )
}

fn read(text: &str) -> Result<Solutions> {
    Ok(source(text).contents(None)?.solutions)
}

fn candidates(forks: &str) -> Vec<Parameters> {
    read(&config("", forks, "")).unwrap().recipes.iter().map(|one| one.parameters).collect()
}

fn sizes(problem_type: &str, sizes: &str) -> Vec<String> {
    listed(&read(&config(problem_type, "", sizes)).unwrap().problems)
}

#[test]
fn a_config_gives_candidates_problems_and_ignored_names() {
    let Solutions { recipes, problems, rejected, ignored, .. } = read(CONFIG).unwrap();
    assert_eq!((recipes.len(), rejected.len()), (8, 0));
    assert_eq!(ignored, ["KernelLanguage", "NumElementsToValidate", "PrefetchGlobalRead"]);
    let expected = [
        "bf16 TN 512x512x1024",
        "bf16 TN 1024x1024x1024",
        "bf16 TN 256x128x4096",
        "bf16 TN 200x136x72 batch 3",
        "bf16 TN 127x129x65 lda 72 ldb 80 ldc 128 ldd 128",
    ];
    assert_eq!(listed(&problems), expected);
    assert_eq!((problems[0].alpha.re, problems[0].beta.re), (1.0, 0.0));
    assert_eq!(source(CONFIG).problems().unwrap(), problems);
}

#[test]
fn every_form_of_geometry_gives_its_tile() {
    let cases = [
        ("", [64, 64, 32]),
        ("WorkGroup: [[8, 4, 2]], ThreadTile: [[3, 5]], DepthU: [6]", [24, 20, 6]),
        ("MatrixInstruction: [[16, 16, 16, 1, 1, 4, 2, 2, 2]], DepthU: [-1]", [128, 64, 32]),
        ("MatrixInstruction: [[16, 16, 4, 4, 2, 3, 1, 1, 4]]", [96, 128, 32]),
        (
            "MatrixInstruction: [[32, 32, 8, 1]], WorkGroup: [[64, 4, 1]], ThreadTile: [[2, 64]]",
            [128, 128, 32],
        ),
        ("MatrixInstruction: [[32, 32, 4, 2]], ThreadTile: [[1, 32]]", [32, 256, 32]),
        (
            "MatrixInstruction: [[16, 16, 16, 1]], ThreadTile: [[2, 16]], WavefrontSize: [32]",
            [32, 128, 32],
        ),
        ("MatrixInstruction: [[]], ThreadTile: [[2, 2]]", [32, 32, 32]),
        ("ThreadTile: [[2, 2], [8, 2]], MacroTile: [[128, 32]]", [128, 32, 32]),
    ];
    for (forks, tile) in cases {
        let tiles: Vec<_> = candidates(forks).iter().map(|one| one.macro_tile).collect();
        assert_eq!(tiles, [tile], "{forks}");
    }
}

#[test]
fn tensiles_choices_are_kept_where_they_make_a_kernel() {
    let forks = "MatrixInstruction: [[32, 32, 8, 1, 1, 1, 2, 4, 1]], DepthU: [64], \
        GlobalSplitU: [5], WorkGroupMapping: [-3], AssertFree0ElementMultiple: [4], \
        AssertFree1ElementMultiple: [2], AssertSummationElementMultiple: [8], \
        AssertSizeMultiple: [{0: 6}], AssertSizeGreaterThan: [{3: 256}], \
        AssertSizeLessThan: [{0: 1000}], AssertSizeEqual: [{1: 64, 2: 1}]";
    let everywhere = Parameters {
        split_k: Some(5),
        tile_order: Some(-3),
        multiples: Some([12, 2, 8]),
        min_size: Some([0, 64, 257]),
        max_size: Some([999, 64, i32::MAX as u32]),
        ..Parameters::tile([128, 64, 64])
    };
    let instruction = Some(InstructionChoice::Matrix([32, 32, 8]));
    assert_eq!(candidates(forks), [Parameters { instruction, waves: Some([4, 1]), ..everywhere }]);
    let hopper = source(&config("", forks, "")).solutions(Arch::SM_90).unwrap();
    assert_eq!(hopper.recipes[0].parameters, everywhere);
    let streams: Vec<_> = candidates("StreamK: [0, 1, 3]").iter().map(|one| one.stream_k).collect();
    assert_eq!(streams, [None, Some(true)]);
}

#[test]
fn groups_vary_together_and_later_entries_win() {
    let forks = "DepthU: [4], DepthU: [16, 32], \
        Groups: [[{ThreadTile: [2, 2], GlobalSplitU: 2}, {ThreadTile: [4, 2], StaggerU: 0}]]";
    let found: Vec<_> = candidates(forks).iter().map(|one| (one.macro_tile, one.split_k)).collect();
    let split = [([32, 32, 16], Some(2)), ([32, 32, 32], Some(2))];
    assert_eq!(found, [split, [([64, 32, 16], None), ([64, 32, 32], None)]].concat());
}

#[test]
fn retired_steps_the_flat_layout_and_loose_yaml_are_read() {
    let text = "ProblemType: {DataType: d, DataType: S}\n\
        InitialSolutionParameters: [DepthU: [2], ThreadTile: [[2, 2]]]\n\
        BenchmarkCommonParameters:\n- ProblemSizes: [Exact: [1, 2, 3]]\n- 1LDSBuffer:\n\
        JoinParameters: [MacroTile]\n\
        BenchmarkJoinParameters:\n- DepthU: [8, 16]#[4]\n\
        GroupForkParameters: [[{WorkGroup: [8, 8, 1]}]]\nCustomKernels: [mine]\n";
    let Solutions { recipes, problems, rejected, .. } = read(text).unwrap();
    let tiles: Vec<_> = recipes.iter().map(|one| one.parameters.macro_tile).collect();
    assert_eq!(tiles, [[16, 16, 8], [16, 16, 16]]);
    assert_eq!((&*listed(&problems)[0], &*rejected[0].name), ("f32 NT 1x2x3", "mine"));
}

#[test]
fn every_form_of_range_gives_its_sizes() {
    let ms = |range: &str| {
        let text = config("", "", &format!("Range: [{range}, [1], [1], [1]]"));
        read(&text).unwrap().problems.iter().map(|one| one.problem.m).collect::<Vec<_>>()
    };
    assert_eq!(ms("[64, 256]"), [64, 128, 192, 256]);
    assert_eq!(ms("[127, 1, 129]"), [127, 128, 129]);
    assert_eq!(ms("[16, 16, 16, 200]"), [16, 32, 64, 112, 176]);
    assert_eq!(ms("[9, 4]"), [9]);
    assert_eq!(sizes("", "Range: [[2, 4], [5]]"), ["f16 NN 2x5x2 batch 2", "f16 NN 4x5x4 batch 4"]);
    assert_eq!(sizes("Batched: 0", "Range: [[2], [3], 1, [9]]"), ["f16 NN 2x3x3 ldd 9"]);
}

#[test]
fn exact_sizes_keep_their_layouts() {
    assert_eq!(sizes("", "Exact: [8, 9, 1, 7, 1, 12, 13, -1]"), ["f16 NN 8x9x7 lda 13 ldc 12"]);
    let exact = "Exact: {sizes: [8, 9, 2, 7], stridesA: [-1, 4, 100], count: 5}";
    let problems = read(&config("SetConstStrideB: [[2, 0]]", "", exact)).unwrap().problems;
    assert_eq!(listed(&problems), ["f16 NN 8x9x7 batch 2 lda 4 x5"]);
    assert_eq!(
        (problems[0].problem.a.layout.stride, problems[0].problem.b.layout.stride),
        (100, 0)
    );
    let pointers = read(&config("StridedBatched: 0, UseBeta: 0", "", "Exact: [1, 1, 2, 1]"));
    let first = &pointers.unwrap().problems[0];
    assert_eq!((first.problem.batching, first.beta.re), (Batching::Pointers, 0.0));
}

#[test]
fn types_are_read_by_letter_or_name() {
    let cases = [
        ("DataType: bfloat16, DestDataType: S", Arch::GFX942, "bf16 to f32 NN"),
        ("DataType: s, F32XdlMathOp: X", Arch::GFX942, "tf32 NN"),
        ("DataType: Z, TransposeA: 1, ComplexConjugateA: 1", Arch::GFX942, "c64 CN"),
        ("DataType: I8, DestDataType: I", Arch::GFX942, "i8 NN"),
        ("DataType: F8, DestDataType: B", Arch::GFX942, "f8e4m3fnuz NN"),
        ("DataType: F8, DestDataType: B", Arch::GFX1201, "f8e4m3 NN"),
        ("DataType: B8N, DestDataType: h", Arch::GFX950, "f8e5m2fnuz to f16 NN"),
        ("DataType: F8, UseScaleCD: 1, OutputAmaxD: 1", Arch::GFX950, "f8e4m3 to f8e4m3 NN"),
        ("DataType: F8B8, DestDataType: B8", Arch::GFX950, "f8e4m3 by f8e5m2 to f8e5m2 NN"),
        (
            "DataType: B8F8N, DataTypeB: F8N, DestDataType: B",
            Arch::GFX942,
            "f8e5m2fnuz by f8e4m3fnuz NN",
        ),
    ];
    for (problem_type, arch, family) in cases {
        let read =
            source(&config(problem_type, "", "Exact: [1, 1, 1, 1]")).solutions(arch).unwrap();
        assert_eq!(
            (listed(&read.problems), read.rejected),
            (vec![format!("{family} 1x1x1")], vec![])
        );
    }
}

#[test]
fn what_would_change_the_result_is_refused_by_name() {
    let cases = [
        ("UseScaleCD: true", "UseScaleCD", true),
        ("SomethingNew: 2", "SomethingNew", true),
        ("DestDataType: F8", "DestDataType", true),
        ("DataType: 4xi8, DestDataType: I", "4xi8", true),
        ("ActivationType: sigmoid", "sigmoid", true),
        ("DataType: F8B8, DataTypeB: F8", "DataTypeB", false),
        ("DataTypeB: F8", "DataTypeB", false),
        ("Sparse: 1", "Sparse", false),
        ("MirrorDimsA: [0]", "MirrorDimsA", false),
        ("DataType: c, ComplexConjugateB: 1", "ComplexConjugateB", false),
    ];
    for (problem_type, name, keeps_tiles) in cases {
        let text = config(problem_type, "", "");
        let Solutions { rejected, .. } = read(&text).unwrap();
        assert!(matches!(&rejected[..], [one] if one.reason.contains(name)), "{rejected:?}");
        assert_eq!(source(&text).solutions(Arch::GFX942).is_ok(), keeps_tiles, "{name}");
    }
    let strided = read(&config("", "", "Exact: {sizes: [4, 4, 1, 4], stridesA: [2, 8, -1]}"));
    assert!(strided.unwrap().rejected[0].reason.starts_with("a first stride of 2 is refused"));
}

#[test]
fn a_candidate_that_makes_no_kernel_is_listed_with_its_reason() {
    let forks = "ThreadTile: [[4, 4], [32, 32]], DepthU: [32]";
    let Solutions { recipes, rejected, .. } = read(&config("", forks, "")).unwrap();
    assert_eq!((recipes.len(), rejected[0].macro_tile), (1, Some([512, 512, 32])));
    assert!(rejected[0].reason.contains("a lane's sums need"), "{}", rejected[0].reason);
}

#[test]
fn a_tile_that_is_too_deep_for_lds_keeps_its_m_and_n() {
    let forks = "MatrixInstruction: [[16, 16, 16, 1, 1, 8, 8, 4, 1]], DepthU: [64]";
    let text = config("", forks, "");
    let (read, warnings) =
        macrotile_runtime::warnings::collect(|| source(&text).solutions(Arch::GFX942));
    let Solutions { recipes, rejected, changed, .. } = read.unwrap();
    assert_eq!((recipes[0].parameters.macro_tile, rejected.len()), ([512, 128, 32], 0));
    let why = "f16 NN 512x128x64: k is 32, because the tile needs 80 KiB of LDS; gfx942 has 64";
    assert_eq!((changed, warnings), (vec![why.to_owned()], vec![format!("file: {why}")]));
    assert_eq!(candidates("DepthU: [384]")[0].macro_tile, [64, 64, 256]);
}

#[test]
fn a_bad_config_gets_its_line_and_cause() {
    let cases = [
        (config("OperationType: TensorContraction", "", ""), "file:2: OperationType \"TensorC"),
        (config("", "DepthU: [deep]", ""), "file:3: DepthU: expected a whole number"),
        (config("", "MatrixInstruction: [[16, 0, 4, 1]]", ""), "file:3: MatrixInstruction: "),
        (config("", "", "Exact: [1, 2, 3]"), "file:4: ProblemSizes: expected M, N, batch and K"),
        (config("", "", "Range: [[1, 0, 9]]"), "file:4: ProblemSizes: the range's steps never"),
        (config("", "", "Range: [[4], 64]"), "file:4: ProblemSizes: a bare number copies"),
        (config("", "", "").replace("ForkP", "Forkk"), "file:3: unknown key \"Forkkarameters\""),
    ];
    for (text, message) in cases {
        assert_refused(read(&text), message);
    }
    assert_refused(
        source(CONFIG).logic(Arch::GFX942),
        "file: it is a Tensile config with no logic",
    );
}
