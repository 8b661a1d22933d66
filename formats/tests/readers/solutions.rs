use macrotile_formats::Solutions;
use macrotile_runtime::{
    Arch, DType, Family, InstructionChoice, MainLoop, Parameters, Recipe, Result, Trans,
};

use crate::{assert_refused, source};

pub const FORKED: &str = "\
type: [f16, bf16]
trans: [NN, TN]
solutions:
  - macro_tile: [64, 64, 32]
  - macro_tile: [[256, 128, 64], [256, 256, 32]]
    split_k: [1, 4]
";

fn read(text: &str) -> Result<Solutions> {
    source(text).solutions(Arch::GFX942)
}

#[test]
fn lists_fork() {
    let recipes = read(FORKED).unwrap().recipes;
    let forks: Vec<_> =
        recipes.iter().map(|one| (one.parameters.macro_tile, one.parameters.split_k)).collect();
    let (wide, square) = ([256, 128, 64], [256, 256, 32]);
    let split = [(wide, Some(1)), (wide, Some(4)), (square, Some(1)), (square, Some(4))];
    assert_eq!((forks[0], &forks[1..]), (([64, 64, 32], None), &split[..]));
    // Two types, each with two outputs, and two layouts.
    assert!(recipes.iter().all(|recipe| recipe.families.len() == 8));
    assert_eq!(source(FORKED).unchecked_recipes().unwrap(), recipes);
}

#[test]
fn a_solution_can_take_every_output_where_its_file_takes_the_default() {
    let text = "{format: 1, type: f16, trans: NN, output: default,
        solutions: [{macro_tile: [8, 8, 8]}, {macro_tile: [8, 8, 8], output: all}]}";
    let outputs = |recipe: Recipe| Vec::from_iter(recipe.families.iter().map(|it| it.output));
    let found = Vec::from_iter(source(text).unchecked_recipes().unwrap().into_iter().map(outputs));
    assert_eq!(found, [vec![DType::F16], vec![DType::F16, DType::F32]]);
}

#[test]
fn every_key_reaches_its_parameter() {
    let text = "{format: 1, type: f32, solutions: [{type: bf16, output: f32, trans: CN,
        macro_tile: [1, 2, 3], main_loop: tma, instruction: 16x8x4, waves: [4, 5], stages: 6,
        vector_width: [7, 8], swizzle: false, guarded: true, occupancy: 9, cluster: [10, 11],
        cluster_k: 23, optional: true,
        swap_operands: true, register_transpose: false, tile_order: -12, split_k: 13, stream_k: false,
        multiples: [14, 15, 16], min_size: [17, 18, 19], max_size: [20, 21, 22]}]}";
    let recipe = source(text).unchecked_recipes().unwrap().remove(0);
    let family = Family { output: DType::F32, ..Family::new(DType::Bf16, Trans::LAYOUTS[2]) };
    assert_eq!(recipe.families, [family]);
    let expected = Parameters {
        main_loop: Some(MainLoop::Tma),
        instruction: Some(InstructionChoice::Matrix([16, 8, 4])),
        waves: Some([4, 5]),
        stages: Some(6),
        vector_width: Some([7, 8]),
        swizzle: Some(false),
        guarded: Some(true),
        occupancy: Some(9),
        cluster: Some([10, 11]),
        cluster_k: Some(23),
        optional: Some(true),
        swap_operands: Some(true),
        register_transpose: Some(false),
        tile_order: Some(-12),
        split_k: Some(13),
        stream_k: Some(false),
        multiples: Some([14, 15, 16]),
        min_size: Some([17, 18, 19]),
        max_size: Some([20, 21, 22]),
        ..Parameters::tile([1, 2, 3])
    };
    assert_eq!(recipe.parameters, expected);
}

#[test]
fn a_tile_alone_serves_every_family() {
    let recipes = read("solutions: [{macro_tile: [32, 32, 16]}]").unwrap().recipes;
    assert_eq!(recipes[0].families, Family::all().collect::<Vec<_>>());
}

#[test]
fn merged_keys_yield_to_a_solutions_own() {
    let text = "solutions:\n- &base {macro_tile: [64, 64, 32], stages: 1, type: f16}\n\
                - {stages: 2, <<: *base}";
    let recipes = read(text).unwrap().recipes;
    assert_eq!(recipes[1].parameters, Parameters { stages: Some(2), ..recipes[0].parameters });
}

#[test]
fn part_of_a_fork_may_fail() {
    let text = "type: f32\ntrans: NN\nsolutions:\n- macro_tile: [64, 64, 16]\n  stages: [2, 3]";
    let Solutions { recipes, rejected, .. } = read(text).unwrap();
    assert_eq!((recipes.len(), rejected.len(), rejected[0].line), (1, 1, 5));
    assert!(rejected[0].reason.starts_with("stages: the staged loop has 1 or 2"));
}

#[test]
fn a_bad_value_gets_its_line_and_rule() {
    let cases = [
        ("macro_tile: [160, 128, 128]", "file:4: macro_tile: the tile needs 72 KiB of LDS; gfx942"),
        ("macro_tile: [64, 64]", "file:4: macro_tile: expected a list of 3 numbers"),
        ("macro_tile: [64, -64, 32]", "file:4: macro_tile: expected a whole number"),
        (
            "macro_tlie: [64, 64, 32]",
            "file:4: unknown key \"macro_tlie\"; did you mean macro_tile?",
        ),
        ("stages: 2", "file:4: macro_tile is missing"),
        ("macro_tile: [64, 64, 32]\n  split_k: 0", "file:5: split_k: 0 is not between 1 and"),
        ("macro_tile: [64, 64, 32]\n  split_k: []", "file:5: split_k: the list is empty"),
        ("macro_tile: [64, 64, 32]\n  type: f17", "file:5: type: \"f17\" is not one of"),
        ("macro_tile: [8, 8, 8]\n  macro_tile: [4, 4, 4]", "file:5: macro_tile is given twice"),
        ("macro_tile: [64, 64, 32]\n\tstages: 1", "file:5: not valid YAML: tabs"),
        ("macro_tile: [8, 8, 8]\n---\nsolutions: []", "file:6: a second YAML document"),
        ("{}\nformat: 2", "file:5: it has format 2; this Macrotile reads up to 1"),
    ];
    for (solution, message) in cases {
        assert_refused(
            read(&format!("type: f16\nsolutions:\n- macro_tile: [8, 8, 8]\n- {solution}")),
            message,
        );
    }
    assert_refused(read("# nothing\n"), "file: it is empty");
}

#[test]
fn a_file_as_windows_saves_it_reads_the_same() {
    let saved = format!("\u{feff}{}", FORKED.to_uppercase().replace('\n', " \r\n\r\n"));
    assert_eq!(read(&saved).unwrap(), read(FORKED).unwrap());
    let wide: Vec<_> = saved.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let from_utf16 = macrotile_formats::Source::new("file", &wide).solutions(Arch::GFX942);
    assert_eq!(from_utf16.unwrap(), read(FORKED).unwrap());
}
