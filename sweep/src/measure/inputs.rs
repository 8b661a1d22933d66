//! Everything that a timed problem reads, and what the host computes from it.

use macrotile_formats::Workload;
use macrotile_runtime::{
    Axis, Buffer, Complex64, DType, Gating, Groups, Matrix, Op, Operands, Problem, Result, Scaling,
    Stream,
};

use super::data::RandomData;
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
    ((earlier + problem.m.max(problem.n).max(1)) * dtype.bytes() as u64).next_multiple_of(ALIGNMENT)
}

pub(super) fn factor_bytes(problem: &Problem) -> u64 {
    Matrix::FACTORS.iter().map(|&matrix| slot_bytes(problem, matrix)).sum()
}

/// Random data that is kept from one problem to the next. Sets share the vectors, which are small.
#[derive(Default)]
pub(super) struct Inputs {
    /// Each set's A, B and gate.
    factors: Option<RandomData>,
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
        provide(&mut self.factors, normal, problem.input(), sets * factor_bytes(problem))?;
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

    /// One set's operands, with D at `results` and any `aux` behind it.
    pub(super) fn operands(&self, workload: &Workload, set: u64, results: u64) -> Operands {
        let problem = &workload.problem;
        let start = |data: &Option<RandomData>| data.as_ref().map_or(0, RandomData::address);
        let a = start(&self.factors) + set * factor_bytes(problem);
        let b = a + slot_bytes(problem, Matrix::A);
        let mut operands = Operands::new(a, b, results);
        (operands.alpha, operands.beta) = (workload.alpha.into(), workload.beta.into());
        [operands.ends, operands.gather, operands.scatter] =
            self.indices.each_ref().map(|buffer| buffer.as_ref().map_or(0, Buffer::address));
        operands.gate = match problem.epilogue.gating() {
            Gating::None => 0,
            Gating::Separate => b + slot_bytes(problem, Matrix::B),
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
        let element = |data, matrix, address, op, row: u64, column: u64| {
            let layout = problem.layout(matrix);
            let entry = if problem.entries(matrix) > 1 { span.entry as u64 } else { 0 };
            let (row, column) = if op == Op::N { (row, column) } else { (column, row) };
            let value = read(data, address, entry * layout.stride + column * layout.ld + row);
            if op == Op::C { value.conj() } else { value }
        };
        let scale = |scaling, address, start: u64, index| match scaling {
            Scaling::None => Complex64::ONE,
            Scaling::Tensor => read(&self.scales, address, start),
            Scaling::Vector => read(&self.scales, address, start + index),
        };
        let row = if problem.epilogue.gating() == Gating::Interleaved { 2 * i } else { i };
        let product = |matrix, address, scales, bias| {
            let term = |k| {
                element(&self.factors, matrix, address, problem.a.op, row, k)
                    * element(&self.factors, Matrix::B, operands.b, problem.b.op, k, source)
            };
            let weight = workload.alpha
                * scale(problem.a.scaling, scales, scale_a_start, i)
                * scale(problem.b.scaling, operands.scale_b, scale_b_start, j);
            let bias = problem.epilogue.bias.map_or(Complex64::ZERO, |vector| {
                read(&self.biases, bias, bias_start + if vector.axis == Axis::Row { i } else { j })
            });
            weight * span.ranges[2].clone().map(|k| term(k as u64)).sum::<Complex64>() + bias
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
