//! Everything that a timed problem reads, and what the host computes from it.

use fastrand::Rng;
use macrotile_formats::Workload;
use macrotile_runtime::{
    Axis, Buffer, Complex64, DType, Gating, Groups, Matrix, Op, Operands, PackedLines, Packing,
    Problem, Result, Scaling, Stream,
};

use super::data::{RandomData, draw_normal};
use crate::check::{Routing, activate};

/// Every operand starts at a multiple of this many bytes.
const ALIGNMENT: u64 = 1024;

/// The bytes set aside for one matrix of one set; none if the problem lacks it.
pub(super) fn slot_bytes(problem: &Problem, matrix: Matrix) -> u64 {
    let bytes = problem.region(matrix, 0).span_bytes().max(1).next_multiple_of(ALIGNMENT);
    if problem.has(matrix) { bytes } else { 0 }
}

/// Elements from one group's bias to the next, and the same for the scales of A and of B.
fn vector_strides(problem: &Problem) -> [u64; 3] {
    problem.groups().map_or([0; 3], Groups::vector_strides).map(u64::from)
}

/// The bytes set aside for every group's vector along either axis.
fn vector_bytes(problem: &Problem, dtype: DType) -> u64 {
    let earlier = vector_strides(problem).into_iter().fold(0, u64::max) * problem.batch;
    let own = problem.m.max(problem.n).max(1) * problem.scale_counts(0)[1].max(1);
    ((earlier + own) * dtype.bytes() as u64).next_multiple_of(ALIGNMENT)
}

pub(super) fn factor_bytes(problem: &Problem) -> u64 {
    Matrix::FACTORS.iter().map(|&matrix| slot_bytes(problem, matrix)).sum()
}

/// One set's factors with only its packed A and gate filled in. Their lines repeat after a prime.
fn packed_set(problem: &Problem, packing: Packing) -> Result<Vec<u8>> {
    const DISTINCT_LINES: u64 = 251;
    let (lines, random) =
        (PackedLines::new(packing, problem.input(), problem.k)?, &mut Rng::with_seed(0));
    let values =
        (0..DISTINCT_LINES * problem.k).map(|_| draw_normal(problem.input(), random).re as f32);
    let packed = lines.quantize(&Vec::from_iter(values))?;
    let mut in_turn = packed.chunks(lines.line_bytes().max(1)).cycle();
    let mut set = vec![0; factor_bytes(problem) as usize];
    let gate_start = slot_bytes(problem, Matrix::A) + slot_bytes(problem, Matrix::B);
    for (matrix, start) in [(Matrix::A, 0), (Matrix::Gate, gate_start)] {
        let layout = problem.layout(matrix);
        let count = if problem.has(matrix) { problem.entries(matrix) * problem.m } else { 0 };
        for (index, line) in (0..count).zip(&mut in_turn) {
            let offset = index / problem.m * layout.stride + index % problem.m * layout.ld;
            set[(start + offset) as usize..][..line.len()].copy_from_slice(line);
        }
    }
    Ok(set)
}

/// Random data that is kept from one problem to the next. Sets share the vectors, which are small.
#[derive(Default)]
pub(super) struct Inputs {
    /// Each set's A, B and gate.
    factors: Option<RandomData>,
    /// The same again for A and the gate, if they are packed or of another type than B.
    own_a: Option<RandomData>,
    /// Each set's C.
    addends: Option<RandomData>,
    /// A's bias, then the gate's.
    biases: Option<RandomData>,
    /// A's scales, B's, then the gate's.
    scales: Option<RandomData>,
    pub routing: Routing,
    /// Its ends, and its indices to gather and to scatter by.
    indices: [Option<Buffer>; 3],
}

impl Inputs {
    /// Makes whatever is missing for this many sets of operands.
    pub(super) fn prepare(
        &mut self,
        stream: &Stream,
        workload: &Workload,
        sets: u64,
    ) -> Result<()> {
        let problem = &workload.problem;
        self.routing =
            Routing::of_sizes(workload.group_sizes.iter().copied()).completed(problem, 0);
        let Routing { ends, gather, scatter } = &self.routing;
        for (slot, values) in self.indices.iter_mut().zip([ends, gather, scatter]) {
            *slot = None;
            if !values.is_empty() {
                let bytes = bytemuck::cast_slice(values);
                stream.write(slot.insert(stream.device().alloc(bytes.len())?), 0, bytes)?;
            }
        }
        type Make = fn(&Stream, DType, usize) -> Result<RandomData>;
        let provide =
            |data: &mut Option<RandomData>, make: Make, dtype, bytes: u64| -> Result<()> {
                if !data.as_ref().is_some_and(|data| data.holds(dtype, bytes as usize)) {
                    *data = None;
                    *data = Some(make(stream, dtype, bytes as usize)?);
                }
                Ok(())
            };
        let normal = RandomData::normal;
        let bytes = sets * factor_bytes(problem);
        provide(&mut self.factors, normal, problem.b.dtype, bytes)?;
        self.own_a = None;
        if let Some(packing) = problem.a.packing {
            let set = packed_set(problem, packing)?;
            self.own_a = Some(RandomData::repeating(stream, DType::I8, set, bytes as usize)?);
        } else if problem.family().mixed {
            provide(&mut self.own_a, normal, problem.input(), bytes)?;
        }
        if problem.epilogue.reads_c {
            let bytes = sets * slot_bytes(problem, Matrix::C);
            provide(&mut self.addends, normal, problem.output, bytes)?;
        }
        if let Some(bias) = problem.epilogue.bias {
            provide(&mut self.biases, normal, bias.dtype, 2 * vector_bytes(problem, bias.dtype))?;
        }
        if [problem.a.scaling, problem.b.scaling] != [Scaling::None; 2] {
            let bytes = 3 * vector_bytes(problem, DType::F32);
            provide(&mut self.scales, RandomData::scales, DType::F32, bytes)?;
        }
        Ok(())
    }

    fn data_of_a(&self) -> &Option<RandomData> {
        if self.own_a.is_some() { &self.own_a } else { &self.factors }
    }

    /// The values of the packed line that is `offset` bytes past `address`, if A is packed.
    fn packed_line(&self, problem: &Problem, address: u64, offset: u64) -> Option<Vec<f32>> {
        let lines = PackedLines::new(problem.a.packing?, problem.input(), problem.k).ok()?;
        lines
            .dequantize(&self.own_a.as_ref()?.bytes_from(address, offset)[..lines.line_bytes()])
            .ok()
    }

    /// One set's operands, with D at `results` and any `aux` behind it.
    pub(super) fn operands(&self, workload: &Workload, set: u64, results: u64) -> Operands {
        let problem = &workload.problem;
        let start = |data: &Option<RandomData>| data.as_ref().map_or(0, RandomData::address);
        let a = start(self.data_of_a()) + set * factor_bytes(problem);
        let b = start(&self.factors) + set * factor_bytes(problem) + slot_bytes(problem, Matrix::A);
        let mut operands = Operands::new(a, b, results);
        (operands.alpha, operands.beta) = (workload.alpha.into(), workload.beta.into());
        [operands.ends, operands.gather, operands.scatter] =
            self.indices.each_ref().map(|buffer| buffer.as_ref().map_or(0, Buffer::address));
        operands.gate = match problem.epilogue.gating() {
            Gating::None => 0,
            Gating::Separate => a + slot_bytes(problem, Matrix::A) + slot_bytes(problem, Matrix::B),
            Gating::Interleaved => a + problem.input().bytes() as u64,
        };
        if problem.epilogue.reads_c {
            operands.c = start(&self.addends) + set * slot_bytes(problem, Matrix::C);
        }
        if problem.has(Matrix::Aux) {
            operands.aux = results + slot_bytes(problem, Matrix::D);
        }
        let if_gated = |address| if problem.epilogue.gate.is_some() { address } else { 0 };
        if let Some(bias) = problem.epilogue.bias {
            operands.bias = start(&self.biases);
            operands.gate_bias = if_gated(operands.bias + vector_bytes(problem, bias.dtype));
        }
        let scales = |place| start(&self.scales) + place * vector_bytes(problem, DType::F32);
        if problem.a.scaling != Scaling::None {
            (operands.scale_a, operands.gate_scale) = (scales(0), if_gated(scales(2)));
        }
        // Frameworks keep the scales of one block of k together, unless lines share them.
        operands.block_strides = [(0, problem.m), (1, problem.n)].map(|(side, lines)| {
            (problem.scaling(side) == Scaling::Block1x128).then_some([1, lines as u32])
        });
        if problem.b.scaling != Scaling::None {
            operands.scale_b = scales(1);
        }
        operands
    }

    /// One element of D and the same of `aux`, before they are rounded or scattered.
    pub(super) fn exact(
        &self,
        workload: &Workload,
        operands: &Operands,
        [entry, i, j]: [u64; 3],
    ) -> [Complex64; 2] {
        let problem = &workload.problem;
        let mut spans = self.routing.spans(problem, entry as usize);
        let Some(span) = spans.find(|span| {
            span.ranges[0].contains(&(i as usize)) && span.ranges[1].contains(&(j as usize))
        }) else {
            return [Complex64::ZERO; 2];
        };
        let [bias_start, scale_a_start, scale_b_start] =
            vector_strides(problem).map(|stride| stride * span.entry as u64);
        let source = self.routing.source_column(j as usize) as u64;
        let read = |data: &Option<RandomData>, address, index| {
            data.as_ref().map_or(Complex64::ZERO, |data| data.element(address, index))
        };
        let column_start = |matrix, column: u64| {
            let entry = if problem.entries(matrix) > 1 { span.entry as u64 } else { 0 };
            entry * problem.layout(matrix).stride + column * problem.layout(matrix).ld
        };
        let element = |data, matrix, address, op, row: u64, column: u64| {
            let (row, column) = if op == Op::N { (row, column) } else { (column, row) };
            let value = read(data, address, column_start(matrix, column) + row);
            if op == Op::C { value.conj() } else { value }
        };
        let scale = |side, address, start: u64, line, k| {
            let strides = operands.scale_strides(problem, side);
            let index = problem.scaling(side).index(line, k, strides);
            index.map_or(Complex64::ONE, |index| read(&self.scales, address, start + index))
        };
        let row = if problem.epilogue.gating() == Gating::Interleaved { 2 * i } else { i };
        let product = |matrix, address, scales, bias| {
            let packed = self.packed_line(problem, address, column_start(matrix, row));
            let term = |k| {
                let a = match &packed {
                    Some(line) => f64::from(line[k as usize]).into(),
                    None => element(self.data_of_a(), matrix, address, problem.a.op, row, k),
                };
                a * element(&self.factors, Matrix::B, operands.b, problem.b.op, k, source)
            };
            // No scale changes within a block of k.
            let depth = &span.ranges[2];
            let block = |first: usize| {
                let ks = first as u64..(first as u64 + Scaling::BLOCK).min(depth.end as u64);
                scale(0, scales, scale_a_start, i, ks.start)
                    * scale(1, operands.scale_b, scale_b_start, j, ks.start)
                    * ks.map(term).sum::<Complex64>()
            };
            let blocks = depth.clone().step_by(Scaling::BLOCK as usize).map(block);
            let bias = problem.epilogue.bias.map_or(Complex64::ZERO, |vector| {
                read(&self.biases, bias, bias_start + if vector.axis == Axis::Row { i } else { j })
            });
            workload.alpha * blocks.sum::<Complex64>() + bias
        };
        let activated = |x: Complex64| {
            Complex64::new(activate(problem.epilogue.activation, x.re, 0.0, 0.0).0, x.im)
        };
        let mut x = product(Matrix::A, operands.a, operands.scale_a, operands.bias);
        if problem.epilogue.gate.is_some() {
            let gate =
                product(Matrix::Gate, operands.gate, operands.gate_scale, operands.gate_bias);
            return [activated(gate) * x, gate];
        }
        if problem.epilogue.reads_c {
            let stored = self.routing.stored_column(j as usize) as u64;
            x += workload.beta * element(&self.addends, Matrix::C, operands.c, Op::N, i, stored);
        }
        [activated(x), x]
    }
}
