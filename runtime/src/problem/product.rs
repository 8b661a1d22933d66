//! What to compute: sizes, types, layouts and the epilogue, without addresses or scalars.

use std::fmt;

use crate::{
    error::{Error, Result},
    problem::{
        dtype::DType,
        epilogue::{Activation, Axis, Epilogue, Gate, Gating},
        factor::{Factor, Op, Scaling, Trans},
        family::{Family, Quantisation},
        groups::{Cut, Grouping, Groups},
        layout::{Batching, Layout, Matrix},
        packing::Packing,
        region::Region,
    },
};

/// D = epilogue(op(A) op(B)), column-major, with D of m rows and n columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Problem {
    /// Rows of D.
    pub m: u64,
    /// Columns of D.
    pub n: u64,
    /// The length of each sum.
    pub k: u64,
    /// The number of products, or of groups.
    pub batch: u64,
    /// How batch entries are found.
    pub batching: Batching,
    /// The left factor.
    pub a: Factor,
    /// The right factor.
    pub b: Factor,
    /// The type of C, D and `aux`.
    pub output: DType,
    /// The layout of C.
    pub c: Layout,
    /// The layout of D.
    pub d: Layout,
    /// What turns the sums into D.
    pub epilogue: Epilogue,
}

impl Problem {
    /// The largest m, n, k or batch.
    pub const MAX_SIZE: u64 = i32::MAX as u64;

    /// A plain GEMM on tight, aligned matrices with the default output type.
    pub fn new(input: DType, trans: Trans, [m, n, k]: [u64; 3]) -> Self {
        let layout = Layout { ld: 1, stride: 0, alignment: 16 };
        let factor =
            |op| Factor { dtype: input, op, layout, scaling: Scaling::None, packing: None };
        let blank = Self {
            m,
            n,
            k,
            batch: 1,
            batching: Batching::Single,
            a: factor(trans.0),
            b: factor(trans.1),
            output: input.default_output(),
            c: layout,
            d: layout,
            epilogue: Epilogue::default(),
        };
        Matrix::ALL.into_iter().fold(blank, Self::with_tight)
    }

    /// The same for any family. Packed weights have the default size of group, and block scales
    /// are those of a layer, with the weights in A.
    pub fn of_family(family: Family, sizes: [u64; 3]) -> Self {
        let mut dense =
            Self { output: family.output, ..Self::new(family.input, family.trans, sizes) };
        dense.b.dtype = family.input_b();
        match family.quantisation {
            Quantisation::None => {}
            Quantisation::Blocks => {
                (dense.a.scaling, dense.b.scaling) = (Scaling::Block128x128, Scaling::Block1x128);
            }
            Quantisation::Packed(format) => dense = dense.with_packing(format.into()),
        }
        let gather_from = (family.grouping == Grouping::Gathered).then_some(dense.n as u32);
        let groups = family.grouping.cut().map(|cut| Groups { gather_from, ..Groups::new(cut) });
        let batching = groups.map_or(dense.batching, Batching::Grouped);
        Self { batching, ..dense }.with_gating(family.gating)
    }

    /// The same with a packed A, whose lines are tight, as are those of any separate gate.
    pub fn with_packing(mut self, packing: Packing) -> Self {
        self.a.packing = Some(packing);
        self.with_tight(Matrix::A).with_tight(Matrix::Gate)
    }

    /// The same with `batch` entries, strided unless there is at most one or they are groups.
    pub fn with_batch(self, batch: u64) -> Self {
        let is_strided = batch > 1 && self.groups().is_none();
        Self { batch, batching: if is_strided { Batching::Strided } else { self.batching }, ..self }
    }

    /// The same with one of its sizes cut into `count` groups.
    pub fn with_groups(self, groups: Groups, count: u64) -> Self {
        Self { batch: count, batching: Batching::Grouped(groups), ..self }
    }

    /// The same with a bias and scales for each of any groups, one after another. A vector along
    /// the cut has a part for each already.
    pub fn with_vectors_per_group(mut self) -> Self {
        let Some(&groups) = self.groups() else { return self };
        let stride = |side: usize, count: u64| match side == groups.cut as usize {
            true => 0,
            false => count.try_into().unwrap_or(u32::MAX),
        };
        let bias_stride = (self.epilogue.bias)
            .map_or(0, |bias| stride(bias.axis as usize, self.axis_length(bias.axis)));
        let scale_strides = [0, 1].map(|side| match self.scaling(side) {
            Scaling::Tensor => 1,
            _ => stride(side, self.scale_counts(side).into_iter().fold(1, u64::saturating_mul)),
        });
        self.batching = Batching::Grouped(Groups { bias_stride, scale_strides, ..groups });
        self
    }

    /// How it is grouped, if it is.
    pub fn groups(&self) -> Option<&Groups> {
        if let Batching::Grouped(groups) = &self.batching { Some(groups) } else { None }
    }

    /// The size that is cut into groups, if one is.
    pub fn cut(&self) -> Option<Cut> {
        self.groups().map(|groups| groups.cut)
    }

    /// The strided batch that a grouped problem comes to if the groups that are likely to have
    /// anything are of one size. Any other problem stays as it is.
    pub fn evenly_grouped(&self) -> Self {
        let Some(cut) = self.cut() else { return *self };
        let (mut sizes, groups) = (self.sizes(), self.batch.max(1));
        let length = sizes[cut as usize];
        // Sizes are taken to be geometric. An empty group of k still has a D to write.
        let likely = (groups.saturating_mul(length)).div_ceil(groups.saturating_add(length)).max(1);
        let batch = if cut == Cut::K { groups } else { likely };
        sizes[cut as usize] = length.div_ceil(batch);
        let [m, n, k] = sizes;
        Self { m, n, k, batch, batching: Batching::Strided, ..*self }
    }

    /// Whether a matrix's entries are found by its stride.
    pub fn is_strided(&self, matrix: Matrix) -> bool {
        self.batching == Batching::Strided || self.cut().is_some_and(|cut| matrix.repeats_for(cut))
    }

    /// The batch entries that a matrix has.
    pub fn entries(&self, matrix: Matrix) -> u64 {
        if self.cut().is_some_and(|cut| !matrix.repeats_for(cut)) { 1 } else { self.batch }
    }

    /// The same with another leading dimension, and the batch stride that goes with it.
    pub fn with_ld(mut self, matrix: Matrix, ld: u64) -> Self {
        let stride = ld.saturating_mul(self.extent(matrix)[1]);
        *self.layout_mut(matrix) = Layout { ld, stride, ..self.layout(matrix) };
        self
    }

    /// The same with another kind of gate. A separate one is laid out as A. With an interleaved
    /// one, A's leading dimension and batch stride double to make room.
    pub fn with_gating(mut self, gating: Gating) -> Self {
        self.epilogue.gate = match gating {
            Gating::None => None,
            Gating::Separate => Some(Gate::Separate(self.a.layout)),
            Gating::Interleaved => Some(Gate::Interleaved),
        };
        if gating == Gating::Interleaved {
            self.a.layout.ld = self.a.layout.ld.saturating_mul(2);
            self.a.layout.stride = self.a.layout.stride.saturating_mul(2);
        }
        self
    }

    fn with_tight(self, matrix: Matrix) -> Self {
        self.with_ld(matrix, self.extent(matrix)[0].max(1))
    }

    /// The scales of A, on side 0, or of B.
    pub fn scaling(&self, side: usize) -> Scaling {
        [self.a.scaling, self.b.scaling][side]
    }

    /// Their [counts](Scaling::counts).
    pub fn scale_counts(&self, side: usize) -> [u64; 2] {
        self.scaling(side).counts(self.sizes()[side], self.k)
    }

    /// How a matrix is packed, if it is. A gate is packed as A is.
    pub fn packing(&self, matrix: Matrix) -> Option<Packing> {
        self.a.packing.filter(|_| matches!(matrix, Matrix::A | Matrix::Gate))
    }

    /// The type of A. In a valid problem, B's is one of its [partners](DType::partners).
    pub fn input(&self) -> DType {
        self.a.dtype
    }

    /// The operations on A and B.
    pub fn trans(&self) -> Trans {
        Trans(self.a.op, self.b.op)
    }

    /// The types, transposes, gating, grouping and quantisation.
    pub fn family(&self) -> Family {
        let (trans, gating) = (self.trans().layout(), self.epilogue.gating());
        let grouping = self.groups().map_or(Grouping::None, Groups::grouping);
        let quantisation = match self.a.packing {
            Some(packing) => Quantisation::Packed(packing.format()),
            None if self.a.scaling.is_by_blocks() => Quantisation::Blocks,
            None => Quantisation::None,
        };
        let (input, output, mixed) = (self.input(), self.output, self.b.dtype != self.a.dtype);
        Family { input, output, trans, gating, grouping, mixed, quantisation }
    }

    /// m, n and k.
    pub fn sizes(&self) -> [u64; 3] {
        [self.m, self.n, self.k]
    }

    /// The m, n and k of the plain product that has the same arithmetic. A gate doubles m.
    pub fn product_sizes(&self) -> [u64; 3] {
        [self.m.saturating_mul(self.epilogue.gating().products().into()), self.n, self.k]
    }

    /// Whether D has no elements.
    pub fn is_empty(&self) -> bool {
        self.m == 0 || self.n == 0 || self.batch == 0
    }

    /// Real arithmetic operations in the product.
    pub fn flops(&self) -> f64 {
        let per_product = if self.input().is_complex() { 8.0 } else { 2.0 };
        let [m, n, k] = self.product_sizes().map(|size| size as f64);
        per_product * m * n * k * if self.groups().is_some() { 1.0 } else { self.batch as f64 }
    }

    /// How many matrices of D's size are read or written: D, and any C and `aux`.
    pub fn output_passes(&self) -> u32 {
        1 + u32::from(self.epilogue.reads_c) + u32::from(self.epilogue.aux.is_some())
    }

    /// The bytes of all the matrices: the least that must cross the memory bus.
    pub fn traffic_bytes(&self) -> f64 {
        if self.groups().is_some() {
            return self.evenly_grouped().traffic_bytes();
        }
        let [rows, n, k] = self.product_sizes().map(|size| size as f64);
        let line = k * self.input().bytes() as f64;
        let inputs =
            rows * self.a.packing.map_or(line, |it| it.line_bytes(self.k) as f64) + n * line;
        let output = self.m as f64 * n * self.output.bytes() as f64;
        (inputs + output * f64::from(self.output_passes())) * self.batch as f64
    }

    /// The type of an alpha or beta that lies on the device: f32, or the inputs' if that is wider.
    pub fn scalar_dtype(&self) -> DType {
        self.input().compute().scalar()
    }

    /// The length of a vector along an axis.
    pub fn axis_length(&self, axis: Axis) -> u64 {
        if axis == Axis::Row { self.m } else { self.n }
    }

    /// Whether a matrix has a layout of its own here. An interleaved gate is a part of A.
    pub fn has(&self, matrix: Matrix) -> bool {
        match matrix {
            Matrix::Gate => self.epilogue.gating() == Gating::Separate,
            Matrix::Aux => self.epilogue.aux.is_some(),
            _ => true,
        }
    }

    /// The matrices that the problem [has](Self::has).
    pub fn matrices(&self) -> impl DoubleEndedIterator<Item = Matrix> + Clone + '_ {
        let all = [Matrix::A, Matrix::B, Matrix::C, Matrix::D, Matrix::Gate, Matrix::Aux];
        all.into_iter().filter(|&matrix| self.has(matrix))
    }

    /// A matrix's layout. An absent gate has A's, and an absent `aux` D's.
    pub fn layout(&self, matrix: Matrix) -> Layout {
        match (matrix, &self.epilogue) {
            (Matrix::Gate, Epilogue { gate: Some(Gate::Separate(layout)), .. })
            | (Matrix::Aux, Epilogue { aux: Some(layout), .. }) => *layout,
            (Matrix::A | Matrix::Gate, _) => self.a.layout,
            (Matrix::B, _) => self.b.layout,
            (Matrix::C, _) => self.c,
            (Matrix::D | Matrix::Aux, _) => self.d,
        }
    }

    /// The same layout, to change.
    pub fn layout_mut(&mut self, matrix: Matrix) -> &mut Layout {
        match (matrix, &mut self.epilogue) {
            (Matrix::Gate, Epilogue { gate: Some(Gate::Separate(layout)), .. })
            | (Matrix::Aux, Epilogue { aux: Some(layout), .. }) => layout,
            (Matrix::A | Matrix::Gate, _) => &mut self.a.layout,
            (Matrix::B, _) => &mut self.b.layout,
            (Matrix::C, _) => &mut self.c,
            (Matrix::D | Matrix::Aux, _) => &mut self.d,
        }
    }

    /// The type of a matrix's elements as stored. Those of a packed one are bytes.
    pub fn dtype(&self, matrix: Matrix) -> DType {
        match matrix {
            _ if self.packing(matrix).is_some() => DType::I8,
            Matrix::A | Matrix::Gate => self.a.dtype,
            Matrix::B => self.b.dtype,
            _ => self.output,
        }
    }

    /// A matrix's rows and columns as stored, before its operation. A's include those of an
    /// interleaved gate, and B's are all those that can be gathered.
    pub fn extent(&self, matrix: Matrix) -> [u64; 2] {
        if let Some(packing) = self.packing(matrix) {
            return [packing.line_bytes(self.k), self.m];
        }
        match matrix {
            Matrix::A if self.epilogue.gate == Some(Gate::Interleaved) => {
                [self.m.saturating_mul(2), self.k]
            }
            Matrix::A | Matrix::Gate if self.a.op == Op::N => [self.m, self.k],
            Matrix::A | Matrix::Gate => [self.k, self.m],
            Matrix::B if self.b.op == Op::N => {
                [self.k, self.groups().and_then(|it| it.gather_from).map_or(self.n, u64::from)]
            }
            Matrix::B => [self.n, self.k],
            _ => [self.m, self.n],
        }
    }

    /// The bytes that a matrix at `address` occupies; one entry's, for pointer arrays.
    #[inline(always)]
    pub fn region(&self, matrix: Matrix, address: u64) -> Region {
        let (layout, [rows, columns]) = (self.layout(matrix), self.extent(matrix));
        let bytes = |elements: u64| elements.saturating_mul(self.dtype(matrix).bytes() as u64);
        let pointers = self.batching == Batching::Pointers;
        Region {
            address,
            column_bytes: bytes(rows),
            columns,
            column_pitch: bytes(layout.ld),
            entries: if pointers { self.batch.min(1) } else { self.entries(matrix) },
            entry_pitch: bytes(layout.stride),
        }
    }

    /// The largest power of two, up to 16, that divides the address of every column of a matrix.
    pub fn column_alignment(&self, matrix: Matrix) -> u32 {
        let region = self.region(matrix, self.layout(matrix).alignment.into());
        let columns = if region.columns > 1 { region.column_pitch } else { 0 };
        let entries = if region.entries > 1 { region.entry_pitch } else { 0 };
        Layout::alignment_of(region.address | columns | entries)
    }

    /// Whether TMA can address a matrix where it lies.
    pub(crate) fn suits_tma(&self, matrix: Matrix) -> bool {
        let region = self.region(matrix, 0);
        self.column_alignment(matrix) == 16
            && self.batching != Batching::Pointers
            && region.column_pitch >= region.column_bytes
            && region.span_bytes() < 1 << 40
    }

    /// Checks every rule that does not depend on addresses, in BLAS's order.
    pub fn validate(&self) -> Result<()> {
        self.validate_factors()?;
        self.family().validate()?;
        let most_rows = Self::MAX_SIZE / u64::from(self.epilogue.gating().products());
        let sizes = [("m", self.m), ("n", self.n), ("k", self.k), ("batch", self.batch)];
        for (name, size) in sizes {
            let limit = if name == "m" { most_rows } else { Self::MAX_SIZE };
            if size > limit {
                return Err(Error::argument(name, format!("{size} is over {limit}")));
            }
        }
        if self.batching == Batching::Single && self.batch > 1 {
            return Err(Error::argument("batch", "more than one entry needs strides or pointers"));
        }
        if let Some(groups) = self.groups() {
            groups.validate(self.batch, self.n)?;
        }
        self.matrices().try_for_each(|matrix| self.validate_layout(matrix))?;
        self.validate_epilogue()
    }

    fn validate_factors(&self) -> Result<()> {
        let Self { a, b, .. } = self;
        if !a.dtype.pairs_with(b.dtype) {
            let names = Vec::from_iter(a.dtype.partners().map(DType::name)).join(" or ");
            let rule = format!("it is {}, and the other factor needs it to be {names}", b.dtype);
            return Err(Error::argument("b", rule));
        }
        if b.packing.is_some() {
            return Err(Error::argument("b", "with a column-major D, only A can be packed"));
        }
        let name = match [a.scaling.is_by_blocks(), b.scaling.is_by_blocks()] {
            [true, true] if a.packing.is_some() => {
                return Err(Error::argument("scale_a", "packed weights take no block scales"));
            }
            [true, false] => "scale_b",
            [false, true] => "scale_a",
            _ => return Ok(()),
        };
        Err(Error::argument(name, "the other factor has block scales, so this one needs them too"))
    }

    fn validate_layout(&self, matrix: Matrix) -> Result<()> {
        let (layout, region) = (self.layout(matrix), self.region(matrix, 0));
        let may_overlap = self.batching != Batching::Single && matrix.is_factor();
        let least = if may_overlap { 1 } else { self.extent(matrix)[0].max(1) };
        if layout.ld < least {
            let rule = format!("it is {}, and must be at least {least}", layout.ld);
            return Err(Error::argument(matrix.ld_name(), rule));
        }
        if region.span_bytes() >= 1 << 56 {
            return Err(Error::argument(matrix.name(), "it spans 2^56 bytes or more"));
        }
        let element = self.dtype(matrix).real().bytes();
        if !layout.alignment.is_power_of_two() {
            let rule = format!("its alignment is {}, and must be a power of two", layout.alignment);
            return Err(Error::argument(matrix.name(), rule));
        }
        if (layout.alignment as usize) < element {
            let rule = format!("its address must be a multiple of {element} bytes");
            return Err(Error::argument(matrix.name(), rule));
        }
        if self.packing(matrix).is_some()
            && region.span_bytes() > 0
            && self.column_alignment(matrix) < Packing::ALIGNMENT
        {
            let rule = "each line of a packed weight must start on a multiple of 16 bytes";
            return Err(Error::argument(matrix.name(), rule));
        }
        if matrix.is_result() && region.entries_overlap() {
            let rule = format!("with {}, the batch's outputs overlap", layout.stride);
            return Err(Error::argument(matrix.stride_name(), rule));
        }
        Ok(())
    }

    fn validate_epilogue(&self) -> Result<()> {
        let (epilogue, input, output) = (&self.epilogue, self.input(), self.output);
        if input.is_complex() {
            let real_only = [
                ("activation", epilogue.activation != Activation::None, "activation"),
                ("scale_a", self.a.scaling != Scaling::None, "scales"),
                ("scale_b", self.b.scaling != Scaling::None, "scales"),
            ];
            if let Some((name, _, what)) = real_only.into_iter().find(|rule| rule.1) {
                return Err(Error::argument(name, format!("{input} takes no {what}")));
            }
        }
        let takes_f32 = output.bytes() < 4;
        if let Some(bias) = epilogue.bias
            && bias.dtype != output
            && !(takes_f32 && bias.dtype == DType::F32)
        {
            let other = if takes_f32 { " or f32" } else { "" };
            let rule = format!("it is {}, and must be {output}{other}", bias.dtype);
            return Err(Error::argument("bias", rule));
        }
        if epilogue.gate.is_some() && epilogue.reads_c {
            return Err(Error::argument(
                "c",
                "a product with a gate takes no C, so beta must be 0",
            ));
        }
        if epilogue.gate == Some(Gate::Interleaved) && self.batching == Batching::Pointers {
            return Err(Error::argument("gate", "in pointer arrays it cannot be interleaved"));
        }
        Ok(())
    }
}

/// Every call looks its plan up, so only what usually tells problems apart is hashed.
impl std::hash::Hash for Problem {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        let [a, b, d] = [self.a.layout, self.b.layout, self.d]
            .map(|layout| layout.ld ^ layout.stride.rotate_left(32));
        let kind = (self.epilogue.activation as u64) << 4 | self.input() as u64;
        state.write_u128(
            u128::from(self.m << 32 ^ self.n) << 64 | u128::from(self.k << 32 ^ self.batch),
        );
        state.write_u128(u128::from(a ^ b.rotate_left(16)) << 64 | u128::from(d << 8 | kind));
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let family = Family { trans: self.trans(), ..self.family() };
        write!(f, "{family} {}x{}x{}", self.m, self.n, self.k)?;
        self.a.packing.map_or(Ok(()), |it| write!(f, " g{}", it.group_size()))?;
        if let Some(groups) = self.groups() {
            write!(f, " in {} groups", self.batch)?;
            groups.gather_from.map_or(Ok(()), |from| write!(f, " from {from} columns"))?;
            f.write_str(if groups.scatter { " scattered" } else { "" })?;
        } else if self.batch != 1 {
            write!(f, " batch {}", self.batch)?;
        }
        for matrix in self.matrices() {
            if self.layout(matrix).ld != self.extent(matrix)[0].max(1) {
                write!(f, " {} {}", matrix.ld_name(), self.layout(matrix).ld)?;
            }
        }
        let Epilogue { bias, activation, aux, .. } = self.epilogue;
        let scaled = [self.a.scaling, self.b.scaling] != [Scaling::None; 2];
        let parts = [
            scaled.then_some("scales"),
            bias.map(|_| "bias"),
            (activation != Activation::None).then_some(activation.name()),
            aux.map(|_| "aux"),
        ];
        parts.into_iter().flatten().try_for_each(|part| write!(f, " + {part}"))
    }
}
