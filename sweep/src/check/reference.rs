//! What D and `aux` should be, and how far each element may be from that. The products come from
//! the `matrixmultiply` crate, in f64.

use std::{convert::identity, ops::Range};

use macrotile_runtime::{Activation, Arithmetic, Axis, Complex64, DType, Isa, Matrix, Op, Target};
use rayon::prelude::*;

use crate::check::{
    case::{Case, Data},
    fault::Fault,
    image::{Image, Images},
    numbers,
    routing::Span,
};

/// Operands are widened to f64 in squares of this side, to bound memory.
const BLOCK: usize = 512;
/// Below this, a case is not worth dividing among threads.
const PARALLEL_FLOPS: f64 = 2e9;
/// Below this many elements, neither is an activation.
const PARALLEL_ELEMENTS: usize = 1 << 20;

/// An expected matrix of D's size, tight and column-major.
#[derive(Clone)]
pub(super) struct Reference {
    /// Each part before it is rounded to the output type.
    values: Vec<f64>,
    /// For each element, the largest error allowed in a part before that rounding.
    limits: Vec<f64>,
}

/// The error allowed in a sum of products, as a fraction of the sum of their magnitudes.
fn sum_tolerance(case: &Case, target: Target) -> f64 {
    let (input, k) = (case.problem.input(), case.problem.k);
    let exact = match case.data {
        Data::Integers => k <= 1 << 18,
        Data::Reals => false,
        Data::Given(_) => true,
    };
    if exact || input == DType::I8 {
        return Arithmetic::of(target.arch, input).exact_sum_tolerance();
    }
    let epsilon = if input.real() == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() };
    // Reference BLAS's 16, until matrix units that truncate their sums would outgrow it.
    let summing = epsilon * (k as f64).sqrt().max(16.0);
    let coarse_fp8 = input.is_fp8() && target.arch.isa() == Isa::Hopper && !target.emulated;
    match input {
        // Truncating each factor to 10 fraction bits loses up to 2^-10 of it.
        DType::Tf32 => summing + 2f64.powi(-9),
        // wgmma keeps about 14 bits while it sums 128 products.
        _ if coarse_fp8 => summing + 2f64.powi(-10),
        _ => summing,
    }
}

/// The precision of the epilogue's arithmetic.
fn epilogue_epsilon(case: &Case) -> f64 {
    let double = matches!(case.problem.output.real(), DType::F64 | DType::I32);
    if double { f64::EPSILON } else { f32::EPSILON.into() }
}

impl Reference {
    /// One for each of [`Images::results`].
    pub fn of_results(case: &Case, images: &Images, target: Target) -> Vec<Self> {
        let (epilogue, epsilon) = (&case.problem.epilogue, epilogue_epsilon(case));
        let product = |factor| Self::of_product(case, images, target, factor);
        let mut d = product(if epilogue.gate.is_some() { Matrix::Gate } else { Matrix::A });
        let aux = epilogue.aux.map(|_| d.clone());
        if epilogue.activation != Activation::None {
            d.update(|_, x, error| activate(epilogue.activation, x, error, epsilon));
        }
        if epilogue.gate.is_some() {
            let other = product(Matrix::A);
            d.update(|index, weight, weight_error| {
                let (x, error) = (other.values[index], other.limits[index]);
                let inherited = (weight.abs() + weight_error) * error + weight_error * x.abs();
                (weight * x, inherited + epsilon * (weight * x).abs())
            });
        }
        let amax = images.results.iter().any(|image| image.name == "amax").then(|| d.largest());
        if let Some(image) = &images.scale_d {
            let scale = image.dtype.decode(&image.bytes[image.column(0, 0)]).re;
            let rounding = if scale.log2().fract() == 0.0 { 0.0 } else { epsilon };
            d.update(|_, x, error| (scale * x, scale * (error + rounding * x.abs())));
        }
        [d].into_iter().chain(aux).chain(amax).collect()
    }

    /// The largest magnitude, or NaN if there is one.
    fn largest(&self) -> Self {
        let largest = |all: &[f64]| all.iter().map(|x| x.abs()).max_by(f64::total_cmp);
        let [values, limits] = [&self.values, &self.limits].map(|all| Vec::from_iter(largest(all)));
        Self { values, limits }
    }

    /// Replaces each real element and its limit, given its index and both of those.
    fn update(&mut self, change: impl Fn(usize, f64, f64) -> (f64, f64) + Sync) {
        let elements = self.values.par_iter_mut().zip(&mut self.limits).enumerate();
        elements.with_min_len(PARALLEL_ELEMENTS).for_each(|(index, (value, limit))| {
            (*value, *limit) = change(index, *value, *limit);
        });
    }

    /// alpha op(factor) op(B) + beta C + bias, with its scales, where the factor is A or the gate.
    fn of_product(case: &Case, images: &Images, target: Target, factor: Matrix) -> Self {
        let problem = &case.problem;
        let (m, n) = (problem.m as usize, problem.n as usize);
        let parts = if problem.input().is_complex() { 2 } else { 1 };
        let elements = m * n * problem.entries(Matrix::D) as usize;
        let (mut values, mut limits) = (vec![0.0; parts * elements], vec![0.0; elements]);
        let vector = |image: &Option<Image>| {
            let mut values = Vec::new();
            image.iter().for_each(|image| image.decode(0, 0, &mut values));
            values
        };
        let is_gate = factor == Matrix::Gate;
        let [scale_a, scale_b, gate_scale] = &images.scales;
        let model = Model {
            case,
            images,
            factor,
            parts,
            tolerance: sum_tolerance(case, target),
            arithmetic: Arithmetic::of(target.arch, problem.input()),
            bias: vector(&images.biases[usize::from(is_gate)]),
            scales: [if is_gate { gate_scale } else { scale_a }, scale_b].map(vector),
            scale_strides: [0, 1].map(|side| case.blank_operands().scale_strides(problem, side)),
        };
        let entries = values.chunks_mut(parts * m * n).zip(limits.chunks_mut(m * n)).enumerate();
        let strips = entries.flat_map(|(entry, (values, limits))| {
            let strips = values.chunks_mut(parts * m * BLOCK).zip(limits.chunks_mut(m * BLOCK));
            strips.enumerate().map(move |(index, strip)| (entry, index * BLOCK, strip))
        });
        let compute =
            |(entry, first, (values, limits)): (usize, usize, (&mut [f64], &mut [f64]))| {
                for Span { entry, ranges: [rows, own, depth] } in
                    images.routing.spans(problem, entry)
                {
                    let columns = own.start.max(first)..own.end.min(first + BLOCK);
                    if !columns.is_empty() && !rows.is_empty() {
                        let start = (columns.start - first) * m;
                        let (values, limits) = (&mut values[parts * start..], &mut limits[start..]);
                        let mut strip = Strip { entry, rows, columns, depth, values, limits };
                        model.multiply(&mut strip);
                        model.finish(&mut strip);
                    }
                }
            };
        match problem.flops() < PARALLEL_FLOPS {
            true => strips.for_each(compute),
            false => strips.par_bridge().for_each(compute),
        }
        let placed = |mut all: Vec<f64>| {
            let in_order = if images.routing.scatter.is_empty() { Vec::new() } else { all.clone() };
            for (j, column) in in_order.chunks(m).enumerate() {
                all[images.routing.stored_column(j) * m..][..m].copy_from_slice(column);
            }
            all
        };
        Self { values: placed(values), limits: placed(limits) }
    }

    /// Checks every element of `copy`, a copy of a result's image. Returns the largest error.
    pub fn compare(&self, d: &Image, copy: &[u8]) -> Result<f64, Fault> {
        let shift = usize::from(d.dtype.is_complex());
        let (mut found, mut start) = (Vec::new(), 0);
        let (mut largest, mut count, mut first) = (0.0, 0, None);
        for (entry, column) in d.columns() {
            found.clear();
            numbers::decode(d.dtype, &copy[d.column(entry, column)], &mut found);
            for (index, (&found, &expected)) in found.iter().zip(&self.values[start..]).enumerate()
            {
                let (error, limit) = (found - expected, self.limits[(start + index) >> shift]);
                // An infinity or a NaN has no neighbours that would do.
                let limit = if limit.is_finite() { limit } else { 0.0 };
                // Rounding is monotonic, so the rounded bound is the farthest right answer.
                let right = error.abs() <= limit || {
                    let bound = numbers::round(d.dtype, expected + limit.copysign(error));
                    found == bound
                        || (error * (bound - found) > 0.0 && expected.is_finite())
                        || (found.is_nan() && expected.is_nan())
                };
                if !right {
                    count += 1;
                    let place = [(index >> shift) as u64, column, entry as u64];
                    first.get_or_insert((place, found, expected, limit));
                } else if error.abs() > largest {
                    largest = error.abs();
                }
            }
            start += found.len();
        }
        match first {
            None => Ok(largest),
            Some((place, found, expected, limit)) => {
                Err(Fault::Wrong { name: d.name, count, place, found, expected, limit })
            }
        }
    }
}

/// Some columns of one batch entry or group of the reference. What no strip covers stays zero.
struct Strip<'a> {
    entry: usize,
    rows: Range<usize>,
    columns: Range<usize>,
    /// Its part of k.
    depth: Range<usize>,
    /// These start with the first row of its first column.
    values: &'a mut [f64],
    limits: &'a mut [f64],
}

/// What every strip is computed from.
struct Model<'a> {
    case: &'a Case,
    images: &'a Images,
    /// A or the gate.
    factor: Matrix,
    parts: usize,
    tolerance: f64,
    arithmetic: Arithmetic,
    bias: Vec<f64>,
    scales: [Vec<f64>; 2],
    scale_strides: [[u32; 2]; 2],
}

/// Some rows of op(A) or columns of op(B), over a range of k, with its parts interleaved.
struct Panel {
    values: Vec<f64>,
    parts: usize,
    lines: usize,
    depth: usize,
    k_major: bool,
}

impl Panel {
    /// `stored` gives the place of each column that is asked for.
    fn new(
        image: &Image,
        entry: usize,
        k_major: bool,
        lines: Range<usize>,
        k: Range<usize>,
        stored: impl Fn(usize) -> usize,
    ) -> Self {
        let (size, parts) = (image.dtype.bytes(), 1 + usize::from(image.dtype.is_complex()));
        let values = Vec::with_capacity(parts * lines.len() * k.len());
        let mut panel = Self { values, parts, lines: lines.len(), depth: k.len(), k_major };
        let (rows, columns) = if k_major { (k, lines) } else { (lines, k) };
        for column in columns {
            let column = &image.bytes[image.column(entry, stored(column) as u64)];
            if let Some(lines) = &image.lines {
                let mut values = vec![0.0; rows.len()];
                lines.dequantize_from(column, rows.start, &mut values);
                panel.values.extend(values.into_iter().map(f64::from));
                continue;
            }
            let wanted = &column[rows.start * size..rows.end * size];
            numbers::decode(image.dtype, wanted, &mut panel.values);
        }
        panel
    }

    /// The same with each element times what `scale` gives for its line and its k in the panel.
    fn scaled(mut self, scale: impl Fn(usize, usize) -> f64) -> Self {
        let (lines, depth, k_major) = (self.lines, self.depth, self.k_major);
        for (at, value) in self.values.iter_mut().enumerate() {
            *value *=
                if k_major { scale(at / depth, at % depth) } else { scale(at % lines, at / lines) };
        }
        self
    }

    /// The even or the odd lines of a real panel that is not k-major.
    fn alternate_lines(&self, parity: usize) -> Self {
        let values = self.values[parity..].iter().step_by(2).copied().collect();
        Self { values, lines: self.lines / 2, ..*self }
    }

    /// |re| + |im| of each element, as reference BLAS measures it.
    fn magnitudes(&self) -> Self {
        let magnitude = |parts: &[f64]| parts.iter().map(|part| part.abs()).sum();
        Self { values: self.values.chunks(self.parts).map(magnitude).collect(), parts: 1, ..*self }
    }

    fn map(&self, change: impl Fn(f64) -> f64) -> Self {
        Self { values: self.values.iter().copied().map(change).collect(), ..*self }
    }

    /// The distances between lines and along k.
    fn strides(&self) -> [isize; 2] {
        let strides = if self.k_major { [self.depth, 1] } else { [1, self.lines] };
        strides.map(|stride| (stride * self.parts) as isize)
    }
}

/// Adds `factor` times the product of one part of `a` and one of `b` to `sums`, which has as many
/// parts as they do and columns of `m` elements.
fn add_product(factor: f64, a: (&Panel, usize), b: (&Panel, usize), sums: &mut [f64], m: usize) {
    let ((a, a_part), (b, b_part)) = (a, b);
    let ([a_line, a_k], [b_line, b_k]) = (a.strides(), b.strides());
    assert!(((b.lines - 1) * m + a.lines - 1) * a.parts < sums.len() && a.depth == b.depth);
    let (a_first, b_first) = (a.values[a_part..].as_ptr(), b.values[b_part..].as_ptr());
    let (down, across) = (a.parts as isize, (m * a.parts) as isize);
    // SAFETY: each panel holds its lines by its depth at its strides, and `sums` was just checked.
    #[rustfmt::skip]
    unsafe {
        matrixmultiply::dgemm(
            a.lines, a.depth, b.lines,
            factor, a_first, a_line, a_k, b_first, b_k, b_line,
            1.0, sums.as_mut_ptr(), down, across,
        )
    };
}

impl Model<'_> {
    /// A strip's entry of a matrix, which groups may share.
    fn entry_of(&self, matrix: Matrix, strip: &Strip) -> usize {
        if self.case.problem.entries(matrix) > 1 { strip.entry } else { 0 }
    }

    /// The scale of an element of A, on side 0, or of B, in a batch entry or group.
    fn scale(&self, side: usize, entry: usize, line: usize, k: usize) -> f64 {
        let problem = &self.case.problem;
        let start = problem.groups().map_or(0, |it| entry * it.scale_strides[side] as usize);
        let index = problem.scaling(side).index(line as u64, k as u64, self.scale_strides[side]);
        index.map_or(1.0, |index| self.scales[side][start + index as usize])
    }

    /// Leaves op(A) op(B), with any block scales, in the strip's values, and the error allowed in
    /// that in its limits.
    fn multiply(&self, strip: &mut Strip) {
        let [Some(a), Some(b), gate] = &self.images.factors else { return };
        if !self.case.depends_on(Matrix::A) {
            return;
        }
        let a = gate.as_ref().filter(|_| self.factor == Matrix::Gate).unwrap_or(a);
        let problem = &self.case.problem;
        let (m, k_major) = (problem.m as usize, problem.trans().k_major());
        let [a_entry, b_entry] = [Matrix::A, Matrix::B].map(|matrix| self.entry_of(matrix, strip));
        let source = |column| self.images.routing.source_column(column);
        let blocks = |all: &Range<usize>| {
            let end = all.end;
            all.clone().step_by(BLOCK).map(move |at| at..end.min(at + BLOCK))
        };
        let [a_sign, b_sign] =
            [problem.trans().0, problem.trans().1].map(|op| if op == Op::C { -1.0 } else { 1.0 });
        // The sign, and the parts of A, of B and of the sum.
        let terms =
            [(1.0, 0, 0, 0), (-a_sign * b_sign, 1, 1, 0), (a_sign, 1, 0, 1), (b_sign, 0, 1, 1)];
        for depth in blocks(&strip.depth) {
            let entry = strip.entry;
            let with_block_scales =
                |panel: Panel, side, first: usize| match problem.a.scaling.is_by_blocks() {
                    true => panel
                        .scaled(|line, k| self.scale(side, entry, first + line, depth.start + k)),
                    false => panel,
                };
            let b =
                Panel::new(b, b_entry, k_major[1], strip.columns.clone(), depth.clone(), source);
            let b = with_block_scales(b, 1, strip.columns.start);
            let b_magnitudes = (self.tolerance > 0.0).then(|| b.magnitudes());
            for rows in blocks(&strip.rows) {
                let first = rows.start;
                let panel =
                    |rows| Panel::new(a, a_entry, k_major[0], rows, depth.clone(), identity);
                let a = match self.case.row_parity(self.factor) {
                    Some(parity) => panel(2 * first..2 * rows.end).alternate_lines(parity as usize),
                    None => with_block_scales(panel(rows), 0, first),
                };
                for &(sign, a_part, b_part, part) in &terms[..self.parts * self.parts] {
                    let sums = &mut strip.values[first * self.parts + part..];
                    add_product(sign, (&a, a_part), (&b, b_part), sums, m);
                }
                let limits = &mut strip.limits[first..];
                if let Some(b) = &b_magnitudes {
                    add_product(self.tolerance, (&a.magnitudes(), 0), (b, 0), limits, m);
                }
                self.allow_for_subnormals([&a, &b], limits);
            }
        }
    }

    /// Adds to `limits` what the matrix unit may lose of each product that has a subnormal factor.
    fn allow_for_subnormals(&self, factors: [&Panel; 2], limits: &mut [f64]) {
        if self.arithmetic == Arithmetic::Ieee {
            return;
        }
        let (input, m) = (self.case.problem.input(), self.case.problem.m as usize);
        let (normal, flushes) =
            (Arithmetic::smallest_normal(input), self.arithmetic.flushes(input));
        let is_subnormal = |x: f64| x != 0.0 && x.abs() < normal;
        // A unit that keeps a subnormal aligns its products as if it were the smallest normal.
        let size = |x: f64| if is_subnormal(x) && !flushes { normal } else { x.abs() };
        let lost_share = if flushes { 1.0 } else { self.tolerance };
        for side in [0, 1] {
            if factors[side].values.iter().any(|&x| is_subnormal(x)) {
                let mut sizes = factors.map(|panel| panel.map(size));
                sizes[side] = factors[side].map(|x| if is_subnormal(x) { size(x) } else { 0.0 });
                add_product(lost_share, (&sizes[0], 0), (&sizes[1], 0), limits, m);
            }
        }
    }

    /// Applies the scalars, scales, C and bias, to the values and to their limits.
    fn finish(&self, strip: &mut Strip) {
        let (case, parts, m) = (self.case, self.parts, self.case.problem.m as usize);
        let (epsilon, [alpha, beta]) = (epilogue_epsilon(case), case.scalars());
        // Integer sums, scales of at least 1/4 each and scalars in quarters make 64ths.
        let quarters =
            [alpha.re, alpha.im, beta.re, beta.im].iter().all(|part| (4.0 * part).fract() == 0.0);
        let whole = self.tolerance == 0.0 && !matches!(case.data, Data::Reals);
        let exact_below = if whole && quarters { 1.0 / 64.0 / epsilon } else { 0.0 };
        let alpha = if case.depends_on(Matrix::A) { alpha } else { Complex64::ZERO };
        let c_image = self.images.c.as_ref().unwrap_or(&self.images.results[0]);
        let adds_c = case.depends_on(Matrix::C);
        let bias_by_row = case.problem.epilogue.bias.is_some_and(|bias| bias.axis == Axis::Row);
        let element = |values: &[f64], index: usize| match values.get(index * parts..) {
            Some(&[re, im, ..]) if parts == 2 => Complex64::new(re, im),
            Some(&[re, ..]) => re.into(),
            _ => Complex64::ZERO,
        };
        let (problem, c_entry) = (&case.problem, self.entry_of(Matrix::C, strip));
        let (entry, in_loop) = (strip.entry, problem.a.scaling.is_by_blocks());
        let bias_start = problem.groups().map_or(0, |groups| entry * groups.bias_stride as usize);
        let scale = |side, line| if in_loop { 1.0 } else { self.scale(side, entry, line, 0) };
        let mut c = Vec::new();
        let columns = strip.values.chunks_mut(parts * m).zip(strip.limits.chunks_mut(m));
        for (j, (values, limits)) in strip.columns.clone().zip(columns) {
            c.clear();
            if adds_c {
                c_image.decode(c_entry, self.images.routing.stored_column(j) as u64, &mut c);
            }
            for (i, limit) in strip.rows.clone().zip(&mut limits[strip.rows.start..]) {
                let (factor, sum) = (alpha * scale(0, i) * scale(1, j), element(values, i));
                let bias = element(&self.bias, bias_start + if bias_by_row { i } else { j });
                let c = element(&c, i);
                let value = weighted(factor, sum) + weighted(beta, c) + bias;
                let terms = factor.l1_norm() * sum.l1_norm()
                    + beta.l1_norm() * c.l1_norm()
                    + bias.l1_norm();
                let rounding = if terms < exact_below { 0.0 } else { 8.0 * epsilon * terms };
                *limit = factor.l1_norm() * *limit + rounding;
                values[i * parts..][..parts].copy_from_slice(&[value.re, value.im][..parts]);
            }
        }
    }
}

/// A real weight leaves the parts apart, so an infinity in one makes no NaN in the other.
fn weighted(weight: Complex64, x: Complex64) -> Complex64 {
    if weight.im == 0.0 { weight.re * x } else { weight * x }
}

/// The activation of `x`, and its error when `x` is wrong by `error`.
pub(crate) fn activate(activation: Activation, x: f64, error: f64, epsilon: f64) -> (f64, f64) {
    // No smooth one is steeper than 1.13.
    let weighted = |weight: f64| (x * weight, 1.13 * error + 16.0 * epsilon * x.abs());
    let smooth = |gate: f64| weighted(1.0 / (1.0 + (-gate).exp()));
    match activation {
        Activation::None => (x, error),
        Activation::Relu => (if x < 0.0 { 0.0 } else { x }, error),
        // 0.5 (1 + tanh(u)) is the logistic function of 2u.
        Activation::Gelu => {
            smooth((8.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x * x * x))
        }
        Activation::Silu => smooth(x),
        Activation::GeluErf => weighted(libm::erfc(-x / std::f64::consts::SQRT_2) / 2.0),
    }
}
