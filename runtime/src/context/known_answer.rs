//! The data of the first-use check, and the judgement of its result.

use num_complex::Complex64;

use crate::{
    arch::Arch,
    arithmetic::Arithmetic,
    error::Result,
    problem::{
        dtype::DType, epilogue::Gating, factor::Scaling, groups::Grouping, layout::Matrix,
        operands::Operands, packing::Packing, product::Problem,
    },
    weights::PackedLines,
};

/// Part of each verdict's key. Raise it with any change that could alter a verdict, so that those
/// on disk are not trusted.
pub(crate) const REVISION: u32 = 3;
const ALPHA: f64 = 2.0;
const BETA: f64 = -1.0;

/// Small integers with no short period. Every type holds them, and f32 holds their sums.
fn element(problem: &Problem, matrix: Matrix, row: u64, column: u64) -> Complex64 {
    let mixed = (row << 24 | column << 3 | matrix as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let mixed = (mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let part = |shift: u32| ((mixed >> shift) % 3) as f64 - 1.0;
    Complex64::new(part(48), if problem.input().is_complex() { part(32) } else { 0.0 })
}

/// 1 or 2, for the group or block at these places across a factor's lines and along k.
fn scale_at(problem: &Problem, line: u64, block: u64) -> f32 {
    1.0 + element(problem, Matrix::D, line, block).re.abs() as f32
}

/// What a main loop multiplies an element by: its group's scale, or its block's.
fn loop_scale(problem: &Problem, matrix: Matrix, line: u64, k: u64) -> f32 {
    match (problem.packing(matrix), problem.scaling(matrix.side())) {
        (Some(packing), _) => scale_at(problem, line, k / u64::from(packing.group_size())),
        (_, Scaling::Block1x128) => scale_at(problem, line, k / Scaling::BLOCK),
        (_, Scaling::Block128x128) => scale_at(problem, line / Scaling::BLOCK, k / Scaling::BLOCK),
        _ => 1.0,
    }
}

/// The scales of some lines, each of which has this many along k.
fn scales(problem: &Problem, lines: u64, blocks: u64) -> Vec<f32> {
    (0..lines * blocks).map(|at| scale_at(problem, at / blocks, at % blocks)).collect()
}

fn packed(problem: &Problem, matrix: Matrix, packing: Packing) -> Result<Vec<u8>> {
    let (lines, k) = (PackedLines::new(packing, problem.input(), problem.k)?, problem.k);
    let code = |at| lines.code_for(element(problem, matrix, at % k, at / k).re as f32);
    let scales = scales(problem, problem.m, packing.groups(k));
    let zeros = vec![8; if packing.format().has_zero_points() { scales.len() } else { 0 }];
    lines.pack(&Vec::from_iter((0..problem.m * k).map(code)), &scales, &zeros)
}

/// The operands of a trial, one after another. C is D, and only `aux` comes after it.
pub(crate) struct Data {
    pub bytes: Vec<u8>,
    /// Where each starts. One vector serves as every bias, and one as all the scales.
    starts: [usize; 7],
}

impl Data {
    pub(crate) fn new(problem: &Problem) -> Result<Self> {
        // The numbers up to the length of any cut come first. They index B's columns in order, and
        // the last is the end of one group of everything.
        let counted = problem.cut().map_or(0, |cut| problem.sizes()[cut as usize] as i32 + 1);
        let mut bytes = Vec::from_iter((0..counted).flat_map(i32::to_ne_bytes));
        bytes.resize(bytes.len().next_multiple_of(256), 0);
        let encoded = |matrix, dtype: DType, [ld, columns]: [u64; 2]| {
            let mut bytes = vec![0; (ld * columns) as usize * dtype.bytes()];
            for (index, bytes) in (0..).zip(bytes.chunks_mut(dtype.bytes())) {
                dtype.encode(element(problem, matrix, index % ld, index / ld), bytes);
            }
            bytes
        };
        let matrix = |matrix| match problem.packing(matrix) {
            _ if !problem.has(matrix) => Ok(Vec::new()),
            Some(packing) => packed(problem, matrix, packing),
            None => {
                let sides = [problem.layout(matrix).ld, problem.extent(matrix)[1]];
                Ok(encoded(matrix, problem.dtype(matrix), sides))
            }
        };
        let lines = problem.m.max(problem.n);
        let parts = [
            encoded(Matrix::D, problem.output, [lines, 1]),
            bytemuck::cast_slice(&scales(problem, lines, problem.scale_counts(0)[1])).into(),
            matrix(Matrix::A)?,
            matrix(Matrix::B)?,
            matrix(Matrix::Gate)?,
            matrix(Matrix::C)?,
            matrix(Matrix::Aux)?,
        ];
        let starts = parts.map(|part| {
            let start = bytes.len();
            bytes.extend(part);
            bytes.resize(bytes.len().next_multiple_of(256), 0);
            start
        });
        Ok(Self { bytes, starts })
    }

    /// For a copy of the bytes at `address`.
    pub(crate) fn operands(&self, problem: &Problem, address: u64) -> Operands {
        let [bias, scales, a, b, gate, c, aux] = self.starts.map(|start| address + start as u64);
        let when = |condition: bool, address| if condition { address } else { 0 };
        let (gating, biased) = (problem.epilogue.gating(), problem.epilogue.bias.is_some());
        let (gated, scaled) = (gating != Gating::None, problem.a.scaling != Scaling::None);
        let next_row = a + problem.input().bytes() as u64;
        Operands {
            gate: when(gated, if gating == Gating::Interleaved { next_row } else { gate }),
            aux: when(problem.has(Matrix::Aux), aux),
            alpha: ALPHA.into(),
            beta: if gated { 0.0 } else { BETA }.into(),
            bias: when(biased, bias),
            gate_bias: when(biased && gated, bias),
            scale_a: when(scaled, scales),
            scale_b: when(scaled, scales),
            gate_scale: when(scaled && gated, scales),
            ends: problem.cut().map_or(0, |cut| address + 4 * problem.sizes()[cut as usize]),
            gather: when(problem.family().grouping == Grouping::Gathered, address),
            ..Operands::new(a, b, c)
        }
    }

    /// Whether `d` is ALPHA op(A) op(B) + BETA C, or with a gate the product of two such products,
    /// as nearly as the matrix units of `arch` compute it.
    pub(crate) fn is_right(problem: &Problem, arch: Arch, d: &[u8]) -> bool {
        let lines = |matrix: Matrix, lines: &mut dyn Iterator<Item = u64>| -> Vec<Vec<Complex64>> {
            let k_first = problem.trans().k_major()[matrix.side()];
            let at = |line, k| match k_first {
                true => element(problem, matrix, k, line),
                false => element(problem, matrix, line, k),
            };
            let scaled = |line, k| at(line, k) * f64::from(loop_scale(problem, matrix, line, k));
            lines.map(|line| (0..problem.k).map(|k| scaled(line, k)).collect()).collect()
        };
        let (m, gating) = (problem.m, problem.epilogue.gating());
        let [rows, gate_rows] = match gating {
            Gating::None => [lines(Matrix::A, &mut (0..m)), Vec::new()],
            Gating::Separate => [Matrix::A, Matrix::Gate].map(|matrix| lines(matrix, &mut (0..m))),
            Gating::Interleaved => {
                [0, 1].map(|first| lines(Matrix::A, &mut (first..2 * m).step_by(2)))
            }
        };
        let (columns, output) = (lines(Matrix::B, &mut (0..problem.n)), problem.output);
        let stored = |value: Complex64| {
            let mut bytes = [0; 16];
            output.encode(value, &mut bytes);
            output.decode(&bytes)
        };
        // The limit is 0 on most hardware, and far below 1 on the rest.
        let largest_product = if problem.family().quantisation.is_none() { 1.0 } else { 4.0 };
        let tolerance = Arithmetic::of(arch, problem.input()).exact_sum_tolerance();
        let limit = ALPHA * tolerance * largest_product * problem.k as f64;
        (0..m * problem.n).zip(d.chunks(output.bytes())).all(|(index, found)| {
            let (i, j) = (index % m, index / m);
            let product = |row: &Vec<Complex64>| -> Complex64 {
                row.iter().zip(&columns[j as usize]).map(|(a, b)| ALPHA * a * b).sum()
            };
            let x = product(&rows[i as usize]);
            let (expected, limit) = match gate_rows.get(i as usize).map(product) {
                Some(gate) => (gate * x, limit * (gate.norm() + x.norm() + limit)),
                None => (x + BETA * element(problem, Matrix::C, i, j), limit),
            };
            let (least, most) = (stored(expected - limit), stored(expected + limit));
            let found = output.decode(found);
            (least.re..=most.re).contains(&found.re) && found.im == least.im
        })
    }
}

/// Whether two runs of elements are the same but for a rounding of the narrowest output type.
pub(crate) fn agree(dtype: DType, first: &[u8], second: &[u8]) -> bool {
    let values = |bytes| <[u8]>::chunks(bytes, dtype.bytes()).map(|it| dtype.decode(it).re);
    values(first)
        .zip(values(second))
        .all(|(x, y)| x == y || (x - y).abs() <= y.abs().max(1.0) / 64.0)
}
