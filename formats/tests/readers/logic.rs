use macrotile_formats::write_logic;
use macrotile_runtime::{
    Arch, Batching, Bundle, Catalog, Costs, DType, Family, Logic, LogicEntry, LogicSolution,
    Matrix, NamedCosts, Parameters, Problem, Reason, Regime, RegimeCosts, Selector, Solution,
    Target, Trans, Work,
};
use serde_json::json;

use crate::{assert_refused, source};

const FITTED_FORMAT_2: &str = include_str!("../files/format-2/fitted-logic.yaml");
const EMULATOR_FORMAT_2: &str = include_str!("../files/format-2/emulator-logic.yaml");

pub fn sample() -> Logic {
    let mut logic = Logic { device: "null".into(), ..Logic::new(Arch::SM_90) };
    for (input, tile) in [(DType::Bf16, [128, 128, 64]), (DType::F32, [64, 64, 16])] {
        let problem = Problem::new(input, Trans::default(), [1, 2, 3]).with_batch(4);
        let solution =
            Solution::new(Arch::SM_90, problem.family(), &Parameters::tile(tile)).unwrap();
        let entry = LogicEntry::for_problem(&problem, solution.name.clone());
        logic.entries.push(LogicEntry { us: Some(0.1), ..entry });
        let scaled = |scale: f32| Costs(Costs::modelled(&solution).0.map(|cost| scale * cost));
        let (own, passes) =
            (RegimeCosts([1.0, 2.0, 3.0, 4.0, 5.0, 6.0].map(scaled)), scaled(2.0).into());
        let own = NamedCosts::new(&own, Work::KERNEL_TERMS);
        logic.solutions.push(LogicSolution::new(&solution, Some(own)));
        logic.passes.insert(input, NamedCosts::new(&passes, Work::PASS_TERMS));
    }
    logic
}

fn read(text: &str) -> Logic {
    source(text).logic(Arch::SM_90).unwrap()
}

fn selector(target: impl Into<Target>, logic: &[&Logic]) -> Selector {
    let (target, logic) = (target.into(), logic.iter().copied().cloned().collect());
    Selector::new(target, target.limits(), Catalog { recipes: Vec::new(), logic })
}

/// A term's cost in each usual regime. These tables have no others, so the odd ones must repeat them.
fn cost(costs: &RegimeCosts, name: &str) -> [f32; 3] {
    let term = Work::NAMES.iter().position(|&term| term == name).unwrap();
    let [usual @ .., short, memory, arithmetic] = Regime::ALL.map(|it| costs.of(it).0[term]);
    assert_eq!(usual, [short, memory, arithmetic]);
    usual
}

/// A table of one f16 solution, on line 4.
fn with_costs(costs: &str, passes: &str) -> String {
    format!(
        "format: 3\narch: sm_90\nsolutions:\n- {{name: mine, family: {{type: f16, trans: NN}}, \
         parameters: {{macro_tile: [64, 64, 64]}}, costs: {costs}}}\npasses: {passes}"
    )
}

#[test]
fn logic_survives_a_round_trip_at_one_line_a_row() {
    let text = write_logic(&sample());
    assert_eq!(text.lines().count(), 7 + 6, "{text}");
    assert_eq!(read(&text), sample());
    assert_eq!(serde_json::from_str::<Logic>(&json!(sample()).to_string()).unwrap(), sample());
    let empty = Logic { emulated: true, ..Logic::new(Arch::SM_90) };
    assert_eq!(read(&write_logic(&empty)), empty);
}

#[test]
fn a_missing_cost_is_modelled_and_an_unknown_one_is_skipped() {
    let own = "{launch: 7, tiles: [1, 2, 3.5], novelty: 1}";
    let earlier = read(&with_costs("{crowding: 9}", "{bf16: {repack: 4, reduction: 5}}"));
    let later = read(&with_costs(own, "{f16: {reduction: 6}, f32: {slices: 8}}"));
    let selector = selector(Arch::SM_90, &[&earlier, &later]);
    let candidate = &selector.candidates(Family::new(DType::F16, Trans::default()))[0];
    let given = [
        ("launch", [7.0; 3]),
        ("tiles", [1.0, 2.0, 3.5]),
        ("repack", [4.0; 3]),
        ("reduction", [6.0; 3]),
    ];
    let modelled = Costs::modelled(&candidate.solution).into();
    for name in Work::NAMES {
        let stored = given.iter().find(|(given, _)| given == name);
        let expected = stored.map_or(cost(&modelled, name), |&(_, cost)| cost);
        assert_eq!(cost(&candidate.costs, name), expected, "{name}");
    }
}

#[test]
fn a_refusal_names_the_line_the_key_and_the_rule() {
    let good = with_costs("{launch: 1}", "{f16: {repack: 1}}");
    let cases = [
        ("launch: 1", "launch: -1", "4: solutions: costs: launch: expected a cost of 0 or more"),
        ("launch: 1", "launch: nan", "4: solutions: costs: launch: expected a cost of 0 or more"),
        ("launch: 1", "launch: [1, 2]", "4: solutions: costs: launch: expected a number, or one"),
        ("{launch: 1}", "cheap", "4: solutions: costs: expected a mapping of costs by name"),
        ("{f16: {", "{f17: {", "5: passes: \"f17\""),
        ("name: mine, ", "", "4: solutions: name is missing"),
        ("macro_tile", "macro_tle", "4: solutions: parameters: unknown key \"macro_tle\"; did you"),
        ("64, 64]", "64]", "4: solutions: parameters: macro_tile: expected a list of 3 numbers"),
        (
            "64]",
            "64], main_loop: x",
            "4: solutions: parameters: main_loop: expected staged, tma or thin",
        ),
        ("format: 3", "format: 1", "1: it has format 1; this Macrotile reads 2 to 3"),
        ("format: 3", "new: 1\nformat: 4", "2: it has format 4; this Macrotile reads up to 3, so"),
    ];
    for (right, wrong, message) in cases {
        let text = good.replace(right, wrong);
        assert_refused(source(&text).logic(Arch::SM_90), &format!("file:{message}"));
    }
}

#[test]
fn format_2_keeps_each_kernels_own_costs_and_pools_those_of_the_passes() {
    let logic = read(FITTED_FORMAT_2);
    assert_eq!((logic.format, logic.emulated), (Logic::FORMAT, false));
    assert_eq!(read(&write_logic(&logic)), logic);
    // The c32 kernel never ran after a repack.
    assert!(json!(logic.passes[&DType::C32]).get("repack").is_none());
    let selector = selector(Arch::SM_90, &[&logic]);
    let costs = |input| selector.candidates(Family::new(input, Trans::default()))[0].costs;
    assert_eq!(cost(&costs(DType::C32), "launch"), [1.35, 1.37, 1.89]);
    assert_eq!(cost(&costs(DType::C32), "partial_megabytes"), [0.139, 0.131, 0.13]);
    assert_eq!(cost(&costs(DType::C32), "straddle"), [0.416, 0.417, 0.422]);
    let pooled = cost(&costs(DType::F16), "repack")[0];
    assert!((pooled - f32::sqrt(2.05 * 1.94)).abs() < 1e-4, "{pooled}");
}

#[test]
fn format_2_migrates_within_a_bundles_manifest() {
    let lists =
        [0.0, 100.0, 200.0].map(|first| Vec::from_iter((0..26).map(|at| first + at as f32)));
    let solution = json!({
        "name": "mine", "family": {"type": "f16", "output": "f16", "trans": "NN"},
        "parameters": {"macro_tile": [64, 64, 64]}, "costs": lists,
    });
    let logic = json!({
        "format": 2, "arch": "sm_90", "device": "", "compiler": "", "solutions": [solution],
        "entries": [{"size": [64, 64, 64, 1], "solution": "mine", "us": 1.5}],
    });
    let targets = json!([{"target": "sm_90", "kernels": [], "logic": logic}]);
    let manifest: &str = json!({"format": 3, "targets": targets}).to_string().leak();
    let bundle = Bundle::embedded(move |_| Some(manifest.as_bytes())).unwrap();
    let selector = selector(Arch::SM_90, &[&bundle.manifest().targets[0].logic]);
    let problem = Problem::new(DType::F16, Trans::default(), [64; 3]).with_ld(Matrix::A, 65);
    let (choice, reason) = selector.select(&problem, u64::MAX).unwrap();
    assert_eq!(reason, Reason::Entry);
    assert_eq!(cost(&choice.candidate.costs, "filling"), [23.0, 123.0, 223.0]);
    assert_eq!(cost(&choice.candidate.costs, "slices").map(f32::round), [22.0, 122.0, 222.0]);
}

#[test]
fn logic_timed_on_the_emulator_serves_only_the_emulator() {
    let problem = Problem::new(DType::F32, Trans::default(), [32, 32, 16]).with_batch(3);
    let reasons = |logic: Logic| {
        let on = |emulated| selector(Target { arch: Arch::GFX942, emulated }, &[&logic]);
        [false, true].map(|emulated| on(emulated).select(&problem, 0).unwrap().1)
    };
    let timed_on = |device| read(&EMULATOR_FORMAT_2.replace("gfx942 emulator", device));
    for device in ["gfx942 emulator", "gfx942 emulator, AMD Instinct MI300X"] {
        assert_eq!(reasons(timed_on(device)), [Reason::Fallback, Reason::Entry]);
        assert!(read(&write_logic(&timed_on(device))).emulated);
    }
    assert_eq!(reasons(timed_on("AMD Instinct MI300X")), [Reason::Entry; 2]);
}

/// Problems of one size that differ in one thing each.
fn same_size_problems() -> Vec<Problem> {
    let new = |trans: &str| Problem::new(DType::C32, trans.parse().unwrap(), [64; 3]).with_batch(2);
    let [mut broadcast, mut offset] = [new("TN"); 2];
    broadcast.layout_mut(Matrix::B).stride = 0;
    offset.layout_mut(Matrix::A).alignment = 8;
    let mut problems = vec![new("TN"), new("CN"), broadcast, offset];
    let mut with_c = new("TN");
    with_c.epilogue.reads_c = true;
    problems.push(with_c);
    problems.extend(Matrix::ALL.map(|matrix| with_c.with_ld(matrix, 128)));
    problems.push(with_c.with_ld(Matrix::D, 65));
    problems.push(Problem { batching: Batching::Pointers, ..new("TN") });
    problems
}

/// A table whose winners are told apart by their `tile_order`, counted from `first`.
fn winners(problems: &[Problem], first: i32) -> Logic {
    let mut logic = Logic::new(Arch::GFX942);
    for (order, problem) in (first..).zip(problems) {
        let parameters = Parameters { tile_order: Some(order), ..Parameters::tile([32, 32, 8]) };
        let solution = Solution::new(Arch::GFX942, problem.family(), &parameters).unwrap();
        logic.entries.push(LogicEntry::for_problem(problem, solution.name.clone()));
        logic.solutions.push(LogicSolution::new(&solution, None));
    }
    logic
}

fn winner(tables: &[&Logic], problem: &Problem) -> Option<i32> {
    let selector = selector(Arch::GFX942, tables);
    let (choice, reason) = selector.select(problem, u64::MAX).unwrap();
    (reason == Reason::Entry).then_some(choice.candidate.solution.tile_order)
}

#[test]
fn problems_of_one_size_each_have_their_own_winner() {
    let problems = same_size_problems();
    let text = write_logic(&winners(&problems, 1));
    for (order, problem) in (1..).zip(&problems) {
        assert_eq!(winner(&[&read(&text)], problem), Some(order), "{problem:?}");
    }
    let listed = source(&text).problems().unwrap();
    assert_eq!(Vec::from_iter(listed.iter().map(|workload| workload.problem)), problems);
}

#[test]
fn an_entry_serves_other_layouts_only_if_they_are_alike_or_it_names_none() {
    let tight = same_size_problems()[0];
    let [padded, odd] = [96, 65].map(|ld| tight.with_ld(Matrix::A, ld));
    let own = winners(&[tight], 1);
    assert_eq!([padded, odd].map(|problem| winner(&[&own], &problem)), [Some(1), None]);
    assert_eq!(winner(&[&winners(&[padded], 2), &own], &padded), Some(2));

    let mut mixed = winners(&[tight, odd], 3);
    mixed.entries[0].when = Default::default();
    let mixed = read(&write_logic(&mixed));
    let picks = [tight, padded, odd].map(|problem| winner(&[&own, &mixed], &problem));
    assert_eq!(picks, [3, 3, 4].map(Some));
}

#[test]
fn each_epilogue_has_its_own_winner() {
    let list = "m,n,k,beta,bias,activation,gate,aux,scale_a\n\
                64,64,64,,,,,,\n64,64,64,1,,,,,\n64,64,64,,row,,,,\n64,64,64,,column,,,,\n\
                64,64,64,,row,gelu,,,\n64,64,64,,row,gelu,,true,\n64,64,64,,,,,,vector\n\
                64,64,64,,,silu,separate,,\n64,64,64,,,silu,interleaved,,\n";
    let problems =
        |text| Vec::from_iter(source(text).problems().unwrap().iter().map(|one| one.problem));
    let all = problems(list);
    let text = write_logic(&winners(&all, 1));
    for (order, problem) in (1..).zip(&all) {
        assert_eq!(winner(&[&read(&text)], problem), Some(order), "{problem:?}");
    }
    assert_eq!(problems(&text), all);

    // The plain winner serves only what runs in the same code.
    let mut plain = winners(&all[..1], 1);
    let served = all.iter().map(|problem| winner(&[&plain], problem).is_some());
    assert_eq!(Vec::from_iter(served), Vec::from_iter((0..all.len()).map(|place| place < 3)));
    plain.entries[0].when = Default::default();
    assert_eq!(winner(&[&plain], &all[4]), Some(1));
}

#[test]
fn the_layout_of_c_counts_only_where_c_is_read() {
    let tight = same_size_problems()[0];
    let mut odd_c = tight.with_ld(Matrix::C, 65);
    assert_eq!(winner(&[&winners(&[tight], 1)], &odd_c), Some(1));
    assert_eq!(winner(&[&winners(&[odd_c], 1)], &tight), Some(1));
    odd_c.epilogue.reads_c = true;
    assert_eq!(winner(&[&winners(&[tight], 1)], &odd_c), None);
    assert_eq!(winner(&[&winners(&[odd_c], 1)], &tight), Some(1));
}

#[test]
fn names_stay_text() {
    for name in ["a: b, {c} #d", "two\nlines", "*star", " 'quotes\" ", &"long words ".repeat(30)] {
        let mut logic = Logic { device: name.into(), ..sample() };
        (logic.solutions[0].name, logic.entries[0].solution) = (name.into(), name.into());
        assert_eq!(source(&write_logic(&logic)).logic(Arch::SM_90).unwrap(), logic);
    }
}

#[test]
fn an_entry_without_its_solution_is_skipped() {
    let mut logic = sample();
    logic.solutions.remove(0);
    let read = source(&write_logic(&logic)).logic(Arch::SM_90).unwrap();
    assert_eq!(read.entries, logic.entries[1..]);
}
