//! The lines of a case's packed weights.

use fastrand::Rng;
use macrotile_runtime::{Matrix, PackedLines, WeightFormat};

use crate::check::case::{Case, Data};

/// One line of A or of the gate. On real data every finite code can occur, and each group has a
/// scale of its own. Otherwise scales are small powers of two, or 1 for given values.
pub(super) fn line(
    case: &Case,
    matrix: Matrix,
    row: u64,
    lines: &PackedLines,
    rng: &mut Rng,
) -> Vec<u8> {
    let (dtype, k) = (case.problem.input(), case.problem.k);
    let packing = case.problem.a.packing.expect("only a packed matrix has lines");
    let (format, size) = (packing.format(), u64::from(packing.group_size()));
    let zero = |_| if matches!(case.data, Data::Given(_)) { 8 } else { rng.u8(4..=11) };
    let zero_count = if format.has_zero_points() { packing.groups(k) } else { 0 };
    let mut zeros = Vec::from_iter((0..zero_count).map(zero));
    let integers = [-4, -3, -2, -1, 0, 1, 2, 3, 4].map(|value: i8| lines.code_for(value.into()));
    let code = |at: u64| match &case.data {
        Data::Integers => match zeros.get((at / size) as usize) {
            Some(zero) => zero - 4 + rng.u8(0..=8),
            None => integers[rng.usize(..integers.len())],
        },
        Data::Reals => match rng.u8(..) >> (8 - format.bits()) {
            nan @ (0x7f | 0xff) if format == WeightFormat::F8E4M3 => nan - 1,
            finite => finite,
        },
        Data::Given(write) => {
            let mut bytes = [0; 2];
            write(matrix, [row, at], dtype, &mut bytes);
            lines.code_for(dtype.decode(&bytes).re as f32)
        }
    };
    let codes = Vec::from_iter((0..k).map(code));
    let scale = |_| match (&case.data, format) {
        (Data::Given(_), _) => 1.0,
        (Data::Integers, _) => [1.0, 2.0, 4.0][rng.usize(..3)],
        (Data::Reals, WeightFormat::Mxfp4) => 2f32.powi(rng.i32(-8..0)),
        (Data::Reals, WeightFormat::F8E4M3) => (0.25 + rng.f32()) / 448.0,
        // A checkpoint's scales may be negative.
        (Data::Reals, _) => {
            let sign = if rng.bool() { 1.0 } else { -1.0 };
            dtype.nearest(sign * (0.5 + 2.0 * rng.f64()) / f64::from(1 << format.bits())) as f32
        }
    };
    let scales = Vec::from_iter((0..packing.groups(k)).map(scale));
    if matches!(case.data, Data::Reals) {
        zeros.fill_with(|| rng.u8(0..=16));
    }
    lines.pack(&codes, &scales, &zeros).expect("the codes and scales are the format's")
}
