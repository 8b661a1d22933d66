use macrotile_formats::write_logic;
use macrotile_runtime::{
    Arch, Costs, DType, Family, Logic, LogicEntry, LogicSolution, Parameters, RegimeCosts,
    Solution, Trans,
};

use crate::{assert_refused, source};

pub fn sample() -> Logic {
    let mut logic = Logic { device: "null".into(), ..Logic::new(Arch::SM_90) };
    for (input, tile) in [(DType::Bf16, [128, 128, 64]), (DType::F32, [64, 64, 16])] {
        let family = Family::new(input, Trans::default());
        let solution = Solution::new(Arch::SM_90, family, &Parameters::tile(tile)).unwrap();
        let entry =
            LogicEntry { size: [1, 2, 3, 4], solution: solution.name.clone(), us: Some(0.1) };
        logic.entries.push(entry);
        let scaled = |scale: f32| Costs(Costs::modelled(&solution).0.map(|cost| scale * cost));
        let costs = RegimeCosts([1.0, 2.0, 3.0].map(scaled));
        logic.solutions.push(LogicSolution::new(&solution, Some(costs)));
    }
    logic
}

#[test]
fn logic_survives_a_round_trip_at_one_line_a_row() {
    let text = write_logic(&sample());
    assert_eq!(text.lines().count(), 6 + 4, "{text}");
    assert_eq!(source(&text).logic(Arch::SM_90).unwrap(), sample());
    let empty = Logic::new(Arch::SM_90);
    assert_eq!(source(&write_logic(&empty)).logic(Arch::SM_90).unwrap(), empty);
}

#[test]
fn format_1_has_one_list_of_costs_for_every_regime() {
    let read = |costs: String| {
        let text = format!(
            "format: 1\narch: sm_90\nsolutions:\n- {{name: mine, family: {{type: f16, trans: NN}}, \
             parameters: {{macro_tile: [64, 64, 64]}}, costs: {costs}}}"
        );
        source(&text).logic(Arch::SM_90).map(|logic| logic.solutions[0].costs)
    };
    let costs = std::array::from_fn::<_, 26, _>(|term| term as f32);
    assert_eq!(read(format!("{costs:?}")).unwrap(), Some(RegimeCosts([Costs(costs); 3])));
    assert_eq!(read(format!("{:?}", &costs[1..])).unwrap(), None);
    assert_refused(read(format!("{:?}", [costs; 2])), "file:4: costs: ");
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

#[test]
fn a_newer_format_is_named_before_its_keys_are() {
    let text = format!("novelty: 1\n{}", write_logic(&Logic { format: 3, ..sample() }));
    let message = "file:2: it has format 3; this Macrotile reads up to 2, so upgrade it";
    assert_refused(source(&text).logic(Arch::SM_90), message);
}
