//! The host's copy of each allocation of a case, guards included.

use std::ops::Range;

use fastrand::Rng;
use macrotile_runtime::{Batching, Complex64, DType, Matrix, Op, PackedLines, Region, Scaling};

use crate::check::{
    case::{Case, Data},
    numbers, packed,
    routing::Routing,
};

/// The length of a guard before or after a matrix, and around each column of a sparse one.
pub(super) const GUARD_BYTES: u64 = 4096;
/// Fills the guards of D and `aux`. It is not the inputs' NaN, which a stray store could copy unnoticed.
const OUTPUT_GUARD: u8 = 0xa5;

/// A stretch of an allocation that the host mirrors.
pub(super) struct Segment {
    /// Where it starts in the allocation.
    pub offset: u64,
    /// Where it is in [`Image::bytes`].
    pub mirror: Range<usize>,
}

/// One allocation. Wide gaps are not mirrored, so a leading dimension of 2^30 costs nothing.
pub(super) struct Image {
    pub name: &'static str,
    pub dtype: DType,
    /// The allocation's size.
    pub size: u64,
    /// Where each batch entry starts in the allocation.
    pub entries: Vec<u64>,
    pub segments: Vec<Segment>,
    pub bytes: Vec<u8>,
    shape: Region,
    /// For a packed weight, what reads its lines.
    pub lines: Option<PackedLines>,
}

impl Image {
    /// Lays out `shape`, whose `address` is its offset, with `guard` more bytes on each side.
    fn new(name: &'static str, dtype: DType, shape: Region, starts: Vec<u64>, guard: u64) -> Self {
        let entries: Vec<_> = starts.iter().map(|start| guard + shape.address + start).collect();
        let entry_bytes = Region { entries: 1, ..shape }.span_bytes();
        let size = entries.iter().max().unwrap_or(&0) + entry_bytes + guard;
        let held = shape.column_bytes * shape.columns * entries.len() as u64;
        let mut runs = Vec::new();
        if size <= 4 * held + (1 << 20) {
            runs.push(0..size);
        } else {
            for (entry, column) in
                entries.iter().flat_map(|&e| (0..shape.columns).map(move |j| (e, j)))
            {
                let start = entry + column * shape.column_pitch;
                let end = (start + shape.column_bytes + GUARD_BYTES).min(size);
                runs.push(start.saturating_sub(GUARD_BYTES)..end);
            }
            runs.sort_by_key(|run| (run.start, run.end));
            runs.dedup_by(|next, kept| {
                let joined = next.start <= kept.end;
                kept.end = if joined { next.end } else { kept.end };
                joined
            });
        }
        let mut length = 0;
        let segment = |run: Range<u64>| {
            let start = length;
            length += (run.end - run.start) as usize;
            Segment { offset: run.start, mirror: start..length }
        };
        let segments = runs.into_iter().map(segment).collect();
        let is_result = [Matrix::D.name(), Matrix::Aux.name(), "amax"].contains(&name);
        let filler = if is_result { OUTPUT_GUARD } else { numbers::poison(dtype) };
        Self {
            name,
            dtype,
            size,
            entries,
            segments,
            bytes: vec![filler; length],
            shape,
            lines: None,
        }
    }

    /// One of a case's matrices. D holds C if they are one. What does not reach D is poison.
    pub fn matrix(case: &Case, matrix: Matrix, guard: u64, rng: &mut Rng) -> Self {
        let problem = &case.problem;
        let alignment = u64::from(problem.layout(matrix).alignment);
        // Drivers align allocations far better than callers need to.
        let offset = if alignment < 16 { alignment } else { alignment * rng.u64(0..2) };
        let shape = problem.region(matrix, offset);
        let starts = match problem.batching {
            Batching::Pointers => {
                let slot_bytes = shape.span_bytes().next_multiple_of(alignment) + 4 * alignment;
                let start = |slot| slot * slot_bytes + alignment * rng.u64(0..4);
                let mut starts: Vec<_> = (0..problem.batch).map(start).collect();
                rng.shuffle(&mut starts);
                starts
            }
            _ => (0..shape.entries).map(|entry| entry * shape.entry_pitch).collect(),
        };
        let dtype = problem.dtype(matrix);
        let mut image = Self::new(matrix.name(), dtype, shape, starts, guard);
        let role = if matrix == Matrix::D && case.in_place { Matrix::C } else { matrix };
        let poisoned = role.is_result() || !case.depends_on(role);
        let transposed = match matrix {
            Matrix::A | Matrix::Gate => problem.a.op != Op::N,
            Matrix::B => problem.b.op != Op::N,
            _ => false,
        };
        let gate_parity = case.row_parity(Matrix::Gate).filter(|_| matrix == Matrix::A);
        let lines = |packing| PackedLines::new(packing, problem.input(), problem.k).ok();
        image.lines = problem.packing(matrix).and_then(lines);
        for (entry, j) in image.columns() {
            let column = image.column(entry, j);
            let bytes = &mut image.bytes[column];
            if let Some(lines) = &image.lines {
                // In every format, these bytes make a scale that is NaN.
                bytes.fill(0xff);
                if !poisoned {
                    bytes.copy_from_slice(&packed::line(case, matrix, j, lines, rng));
                }
                continue;
            }
            match &case.data {
                _ if poisoned => bytes.fill(numbers::poison(dtype)),
                Data::Given(write) => {
                    for (i, element) in (0..).zip(bytes.chunks_mut(dtype.bytes())) {
                        let (role, i) = match gate_parity {
                            Some(parity) if i % 2 == parity => (Matrix::Gate, i / 2),
                            Some(_) => (role, i / 2),
                            None => (role, i),
                        };
                        write(role, if transposed { [j, i] } else { [i, j] }, dtype, element);
                    }
                }
                data => numbers::fill(dtype, matches!(data, Data::Reals), rng, bytes),
            }
        }
        image
    }

    /// The bias of A's product or of the gate's, if it has one.
    fn bias(case: &Case, factor: Matrix, guard: u64, rng: &mut Rng) -> Option<Self> {
        let (problem, bias) = (&case.problem, case.problem.epilogue.bias?);
        let (name, aligned_as) = match factor {
            Matrix::Gate => problem.epilogue.gate.map(|_| ("gate_bias", Matrix::Gate))?,
            _ => ("bias", Matrix::C),
        };
        let earlier =
            problem.groups().map_or(0, |groups| groups.bias_stride.into()) * (problem.batch - 1);
        let mut bytes =
            vec![0; (earlier + problem.axis_length(bias.axis)) as usize * bias.dtype.bytes()];
        numbers::fill(bias.dtype, matches!(case.data, Data::Reals), rng, &mut bytes);
        let alignment = problem.layout(aligned_as).alignment.max(bias.dtype.real().bytes() as u32);
        Some(Self::vector(name, bias.dtype, &bytes, alignment % 16, guard))
    }

    /// A factor's scales, if it has any: powers of two, unless the data is real.
    fn scales(case: &Case, matrix: Matrix, guard: u64, rng: &mut Rng) -> Option<Self> {
        let (problem, side) = (&case.problem, usize::from(matrix == Matrix::B));
        let name = match matrix {
            Matrix::Gate => problem.epilogue.gate.map(|_| "gate_scale")?,
            _ => ["scale_a", "scale_b"][side],
        };
        if problem.scaling(side) == Scaling::None {
            return None;
        }
        let count = case.blank_operands().scale_span(problem, side).max(1);
        let earlier = problem.groups().map_or(0, |groups| groups.scale_strides[side].into())
            * (problem.batch - 1);
        let scale = |_| match case.data {
            Data::Reals => 0.25 + rng.f32(),
            // These multiply parts of a sum, which must stay exact.
            _ if problem.scaling(side).is_by_blocks() => [1.0, 2.0][rng.usize(..2)],
            _ => [0.25, 0.5, 2.0, 4.0][rng.usize(..4)],
        };
        let scales: Vec<f32> = (0..earlier + count).map(scale).collect();
        let offset = problem.layout(matrix).alignment.max(4) % 16;
        Some(Self::vector(name, DType::F32, bytemuck::cast_slice(&scales), offset, guard))
    }

    /// A scalar that lies on the device, aligned no better than its type demands.
    fn scalar(name: &'static str, dtype: DType, value: Complex64, guard: u64) -> Self {
        let mut bytes = vec![0; dtype.bytes()];
        dtype.encode(value, &mut bytes);
        Self::vector(name, dtype, &bytes, dtype.real().bytes() as u32, guard)
    }

    /// Ends or indices, if there are any, aligned no better than their type demands.
    fn indices(name: &'static str, values: &[i32], guard: u64) -> Option<Self> {
        let bytes = bytemuck::cast_slice(values);
        (!values.is_empty()).then(|| Self::vector(name, DType::I32, bytes, 4, guard))
    }

    /// The array of a matrix's entries, for when it is allocated at `base`.
    pub fn pointers(&self, base: u64) -> Self {
        let addresses: Vec<_> = self.entries.iter().map(|entry| base + entry).collect();
        Self::vector("a pointer array", DType::F64, bytemuck::cast_slice(&addresses), 0, 0)
    }

    fn vector(name: &'static str, dtype: DType, bytes: &[u8], offset: u32, guard: u64) -> Self {
        let shape = Region::contiguous(offset.into(), bytes.len() as u64);
        let mut image = Self::new(name, dtype, shape, vec![0], guard);
        let column = image.column(0, 0);
        image.bytes[column].copy_from_slice(bytes);
        image
    }

    /// Every entry and column.
    pub fn columns(&self) -> impl Iterator<Item = (usize, u64)> + use<> {
        let columns = self.shape.columns;
        (0..self.entries.len()).flat_map(move |entry| (0..columns).map(move |j| (entry, j)))
    }

    /// Where a stored column is in [`Self::bytes`].
    pub fn column(&self, entry: usize, column: u64) -> Range<usize> {
        let offset = self.entries[entry] + column * self.shape.column_pitch;
        let segment = &self.segments[self.segments.partition_point(|s| s.offset <= offset) - 1];
        let start = segment.mirror.start + (offset - segment.offset) as usize;
        start..start + self.shape.column_bytes as usize
    }

    /// Appends the values of a stored column.
    pub fn decode(&self, entry: usize, column: u64, values: &mut Vec<f64>) {
        numbers::decode(self.dtype, &self.bytes[self.column(entry, column)], values);
    }

    /// How far from the first entry's start the first byte that differs in `copy` is.
    pub fn first_change(&self, copy: &[u8]) -> Option<i64> {
        if copy == self.bytes {
            return None;
        }
        let index = copy.iter().zip(&self.bytes).position(|(x, y)| x != y)?;
        let segment = self.segments.iter().find(|segment| segment.mirror.contains(&index))?;
        Some(
            (segment.offset + (index - segment.mirror.start) as u64) as i64
                - self.entries[0] as i64,
        )
    }
}

/// The images of a case. An operand that the call must not read has none.
pub(super) struct Images {
    /// For each of [`Matrix::FACTORS`]. An interleaved gate is in A's.
    pub factors: [Option<Image>; 3],
    /// Absent too when C is D.
    pub c: Option<Image>,
    /// D, and then any `aux` and `amax`.
    pub results: Vec<Image>,
    /// A's product's, and the gate's.
    pub biases: [Option<Image>; 2],
    /// For each of [`Matrix::FACTORS`].
    pub scales: [Option<Image>; 3],
    /// Alpha and beta, if they lie on the device.
    pub scalars: [Option<Image>; 2],
    /// The scale of a D of 8-bit floats.
    pub scale_d: Option<Image>,
    /// The groups' ends, and the indices to gather and to scatter by.
    pub indices: [Option<Image>; 3],
    /// What those hold.
    pub routing: Routing,
}

impl Images {
    /// The images of a case that is not empty, with guards of these lengths for inputs and results.
    pub fn new(case: &Case, [guard, result_guard]: [u64; 2]) -> Self {
        let rng = &mut Rng::with_seed(case.seed);
        let mut matrix = |matrix: Matrix| {
            let guard = if matrix.is_result() { result_guard } else { guard };
            let own = case.uses(matrix) && !(matrix == Matrix::C && case.in_place);
            own.then(|| Image::matrix(case, matrix, guard, rng))
        };
        let scalar = |index: usize| {
            let (name, dtype) = (["alpha", "beta"][index], case.problem.scalar_dtype());
            case.on_device[index].then(|| Image::scalar(name, dtype, case.scalars()[index], guard))
        };
        let [scales_d, has_amax] = case.result_terms.map(|has| has && case.problem.output.is_fp8());
        let scale_d = if matches!(case.data, Data::Reals) { 1.3 } else { 0.125 };
        // An `amax` that was not cleared would stay this large.
        let amax = has_amax.then(|| Image::scalar("amax", DType::F32, 1e30.into(), result_guard));
        let routing = case.whole_routing();
        let lists =
            [("ends", &routing.ends), ("gather", &routing.gather), ("scatter", &routing.scatter)];
        Self {
            factors: Matrix::FACTORS.map(&mut matrix),
            c: matrix(Matrix::C),
            results: [Matrix::D, Matrix::Aux].into_iter().filter_map(matrix).chain(amax).collect(),
            biases: [Matrix::A, Matrix::Gate].map(|factor| Image::bias(case, factor, guard, rng)),
            scales: Matrix::FACTORS.map(|factor| Image::scales(case, factor, guard, rng)),
            scalars: [0, 1].map(scalar),
            scale_d: scales_d.then(|| Image::scalar("scale_d", DType::F32, scale_d.into(), guard)),
            indices: lists.map(|(name, values)| Image::indices(name, values, guard)),
            routing,
        }
    }
}
