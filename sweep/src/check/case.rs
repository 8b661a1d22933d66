//! One call to check: everything in a problem and its operands except the addresses.

use std::{fmt, sync::Arc};

use macrotile_formats::Workload;
use macrotile_runtime::{
    Activation, Axis, Batching, BiasVector, Coefficient, Complex64, Cut, DType, Family, Gate,
    Groups, Matrix, Operands, Packing, Problem, Scaling,
};

use crate::check::routing::Routing;

/// Writes one element of op(A), op(B), op(gate) or C, given its row, column and type.
type Writer = dyn Fn(Matrix, [u64; 2], DType, &mut [u8]) + Send + Sync;

/// What the operands hold.
#[derive(Clone)]
pub enum Data {
    /// Integers from -4 to 4, whose sums must be exact wherever the hardware's are.
    Integers,
    /// Values that use every bit of their type, held to an error bound.
    Reals,
    /// The caller's values, chosen so that every partial sum is exact in the compute type.
    Given(Arc<Writer>),
}

impl Data {
    /// [`Data::Given`] from the value at each row and column of op(A), op(B), op(gate) and C.
    pub fn given<T: Into<Complex64>>(
        value: impl Fn(Matrix, [u64; 2]) -> T + Send + Sync + 'static,
    ) -> Self {
        Self::Given(Arc::new(move |matrix, at, dtype, bytes| {
            dtype.encode(value(matrix, at).into(), bytes)
        }))
    }
}

/// How a factor's block scales lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BlockOrder {
    /// Each line's follow one another.
    AlongK,
    /// Each block's do.
    AcrossLines,
    /// Every block of a line has the same one.
    Broadcast,
}

/// One call. Each matrix is placed with the alignment that the problem states and, below 16
/// bytes, no better. An operand that the call must not read is null, and one that it
/// may read but must keep out of D is full of NaN.
#[derive(Clone)]
pub struct Case {
    /// Sizes, types, layouts and the epilogue. A bias is aligned as C is, and a gate's as the gate.
    pub problem: Problem,
    /// The product's factor.
    pub alpha: Complex64,
    /// C's factor.
    pub beta: Complex64,
    /// Whether alpha, and whether beta, lies on the device.
    pub on_device: [bool; 2],
    /// Whether an interleaved gate has the even rows.
    pub gate_first: bool,
    /// Whether C is D itself, in which case the problem must give them one layout.
    pub in_place: bool,
    /// What the operands hold.
    pub data: Data,
    /// The ends and indices of any groups. What is left empty is drawn from the seed. If one is out
    /// of order or range, the results may hold anything, but no other memory may be touched.
    pub routing: Routing,
    /// The [strides](Operands::block_strides) of any block scales, as a kind for A and one for B.
    pub block_orders: [BlockOrder; 2],
    /// Whether a D of 8-bit floats has a scale, and whether it has an `amax`.
    pub result_terms: [bool; 2],
    /// Decides the values, and the places of a pointer array's entries.
    pub seed: u64,
}

impl Case {
    /// D = op(A) op(B) on small integers.
    pub fn new(problem: Problem) -> Self {
        Self {
            problem,
            alpha: Complex64::ONE,
            beta: Complex64::ZERO,
            on_device: [false; 2],
            gate_first: false,
            in_place: problem.c == problem.d,
            data: Data::Integers,
            routing: Routing::default(),
            block_orders: [BlockOrder::AlongK, BlockOrder::AcrossLines],
            result_terms: [true; 2],
            seed: problem.m ^ problem.n << 20 ^ problem.k << 40,
        }
    }

    /// A row of a problem list, on small integers.
    pub fn of_workload(workload: &Workload) -> Self {
        let routing = Routing::of_sizes(workload.group_sizes.iter().copied());
        Self { routing, ..Self::new(workload.problem) }.with_scalars(workload.alpha, workload.beta)
    }

    /// The plain product on tight matrices of a family.
    pub fn tight(family: Family, sizes: [u64; 3]) -> Self {
        Self::new(Problem::of_family(family, sizes))
    }

    /// The same with other scalars.
    pub fn with_scalars(self, alpha: impl Into<Complex64>, beta: impl Into<Complex64>) -> Self {
        Self { alpha: alpha.into(), beta: beta.into(), ..self }.noting_c()
    }

    /// The same with its scalars on the device: alpha, and beta too unless a gate rules out C.
    pub fn with_device_scalars(self) -> Self {
        Self { on_device: [true, self.problem.epilogue.gate.is_none()], ..self }.noting_c()
    }

    /// The same with a problem that says whether C is read, as a caller's would.
    pub(super) fn noting_c(mut self) -> Self {
        self.problem.epilogue.reads_c = !self.blank_operands().beta.is_zero(self.problem.output);
        self
    }

    /// The same with other data.
    pub fn with_data(self, data: Data) -> Self {
        Self { data, ..self }
    }

    /// The same with a changed problem. C stays D only while their layouts are equal.
    pub fn with_problem(mut self, change: impl FnOnce(&mut Problem)) -> Self {
        change(&mut self.problem);
        self.in_place &= self.problem.c == self.problem.d;
        self
    }

    /// The same with `batch` entries.
    pub fn with_batch(self, batch: u64, batching: Batching) -> Self {
        self.with_problem(|problem| (problem.batch, problem.batching) = (batch, batching))
    }

    /// The same with its cut in `count` groups of random lengths.
    pub fn with_group_count(self, count: u64) -> Self {
        Self { routing: Routing::default(), ..self.with_problem(|problem| problem.batch = count) }
    }

    /// The same with groups that end at these places.
    pub fn with_ends(self, ends: impl IntoIterator<Item = i32>) -> Self {
        let routing = Routing { ends: ends.into_iter().collect(), ..Routing::default() };
        let counted = self.with_group_count(routing.ends.len() as u64);
        Self { routing, ..counted }
    }

    /// The same with any groups changed.
    fn with_groups(self, change: impl FnOnce(&mut Groups)) -> Self {
        self.with_problem(|problem| {
            if let Batching::Grouped(groups) = &mut problem.batching {
                change(groups);
            }
        })
    }

    /// The same with its results placed by index, if it has groups of n.
    pub fn scattered(self) -> Self {
        self.with_groups(|groups| groups.scatter = groups.cut == Cut::N)
    }

    /// The same with a B of this many columns, if it is gathered.
    pub fn gathering_from(self, columns: u64) -> Self {
        self.with_groups(|groups| groups.gather_from = groups.gather_from.and(Some(columns as u32)))
    }

    /// The same with a bias and scales for each of any groups, and `gap` more elements between them.
    pub fn with_vectors_per_group(self, gap: u32) -> Self {
        let own = self.with_problem(|problem| *problem = problem.with_vectors_per_group());
        own.with_groups(|groups| {
            groups.bias_stride += gap;
            groups.scale_strides = groups.scale_strides.map(|stride| stride + gap);
        })
    }

    /// Every end and index, given or drawn.
    pub(super) fn whole_routing(&self) -> Routing {
        self.routing.completed(&self.problem, self.seed)
    }

    /// The same with each leading dimension raised to the next multiple of `multiple`, so that
    /// there is a gap after every column.
    pub fn padded(self, multiple: u64) -> Self {
        self.with_problem(|problem| {
            for matrix in Vec::from_iter(problem.matrices()) {
                let multiple = multiple.next_multiple_of(least_step(problem, matrix));
                let ld = (problem.extent(matrix)[0] + 1).next_multiple_of(multiple);
                *problem = problem.with_ld(matrix, ld);
            }
        })
    }

    /// The same with a matrix one element past an aligned address, unless it is packed.
    pub fn misaligned(self, matrix: Matrix) -> Self {
        if self.problem.packing(matrix).is_some() {
            return self;
        }
        self.with_problem(|problem| {
            problem.layout_mut(matrix).alignment = problem.dtype(matrix).real().bytes() as u32;
        })
    }

    /// The same with a bias of D's type.
    pub fn with_bias(self, axis: Axis) -> Self {
        self.with_problem(|it| it.epilogue.bias = Some(BiasVector { axis, dtype: it.output }))
    }

    /// The same with any bias in f32, if D is narrower than that.
    pub fn with_wide_bias(self) -> Self {
        self.with_problem(|problem| match &mut problem.epilogue.bias {
            Some(bias) if problem.output.bytes() < 4 => bias.dtype = DType::F32,
            _ => {}
        })
    }

    /// The same with `aux`, whose columns are 16 bytes farther apart than D's.
    pub fn with_aux(self) -> Self {
        self.with_problem(|problem| problem.epilogue.aux = Some(problem.d)).spread(Matrix::Aux)
    }

    /// The same with 16 more bytes between the columns of a matrix, if the problem has it.
    pub fn spread(self, matrix: Matrix) -> Self {
        self.with_problem(|problem| {
            if problem.has(matrix) {
                let gap = 16 / problem.dtype(matrix).bytes() as u64;
                *problem = problem.with_ld(matrix, problem.layout(matrix).ld + gap);
            }
        })
    }

    /// The same with an activation.
    pub fn with_activation(self, activation: Activation) -> Self {
        self.with_problem(|problem| problem.epilogue.activation = activation)
    }

    /// The same with scales for A and for B, if the type is real. Block scales stay such, and take
    /// the finer kind for a vector.
    pub fn with_scales(self, scales: [Scaling; 2]) -> Self {
        self.with_problem(|problem| {
            let kind = |scaling| match scaling {
                _ if !problem.a.scaling.is_by_blocks() => scaling,
                Scaling::Vector | Scaling::Block1x128 => Scaling::Block1x128,
                _ => Scaling::Block128x128,
            };
            if !problem.input().is_complex() {
                [problem.a.scaling, problem.b.scaling] = scales.map(kind);
            }
        })
    }

    /// The same with one of the sizes of group that its format has, if A is packed.
    pub fn with_group_size(self, choice: u64) -> Self {
        let Some(format) = self.problem.family().quantisation.format() else { return self };
        let size = format.group_sizes()[choice as usize % format.group_sizes().len()];
        let packing = Packing::new(format, Some(size)).expect("the format has this size");
        self.with_problem(|problem| *problem = problem.with_packing(packing))
    }

    /// The same with C apart from D, a bias, and as much more of an epilogue as the type takes.
    pub fn fused(self, bias: Axis, activation: Activation) -> Self {
        let (input, biased) =
            (self.problem.input(), Self { in_place: false, ..self }.with_bias(bias));
        let scales = match bias {
            Axis::Row => [Scaling::Vector, Scaling::Tensor],
            Axis::Column => [Scaling::Tensor, Scaling::Vector],
        };
        biased
            .with_activation(if input.is_complex() { Activation::None } else { activation })
            .with_scales(scales)
    }

    /// Alpha and beta as kernels get them. The device's are rounded to the type that they have.
    pub(super) fn scalars(&self) -> [Complex64; 2] {
        let dtype = self.problem.scalar_dtype();
        [0, 1].map(|index| {
            let (value, mut bytes) = ([self.alpha, self.beta][index], [0; 16]);
            dtype.encode(value, &mut bytes);
            if self.on_device[index] { dtype.decode(&bytes) } else { value }
        })
    }

    /// The scalars, with null addresses.
    pub(super) fn blank_operands(&self) -> Operands {
        let [alpha, beta] = [0, 1].map(|index| match self.on_device[index] {
            true => Coefficient::Device(0),
            false => Coefficient::Host([self.alpha, self.beta][index]),
        });
        let block_strides = [0, 1].map(|side| match self.block_orders[side] {
            _ if !self.problem.scaling(side).is_by_blocks() => None,
            BlockOrder::AlongK => None,
            BlockOrder::AcrossLines => Some([1, self.problem.scale_counts(side)[0] as u32]),
            BlockOrder::Broadcast => Some([1, 0]),
        });
        Operands { alpha, beta, block_strides, ..Operands::new(0, 0, 0) }
    }

    /// Whether a matrix's values reach D. A scalar of 0 keeps them out, wherever it lies.
    pub(super) fn depends_on(&self, matrix: Matrix) -> bool {
        let [alpha, beta] = self.scalars().map(Coefficient::Host);
        Operands { alpha, beta, ..Operands::new(0, 0, 0) }.uses(&self.problem, matrix)
    }

    /// If A and the gate are interleaved, which of each pair of rows belongs to one of them.
    pub(super) fn row_parity(&self, factor: Matrix) -> Option<u64> {
        let interleaved = self.problem.epilogue.gate == Some(Gate::Interleaved);
        (interleaved && factor != Matrix::B)
            .then_some(u64::from((factor == Matrix::Gate) != self.gate_first))
    }

    /// Whether the call touches a matrix at all.
    pub(super) fn uses(&self, matrix: Matrix) -> bool {
        self.blank_operands().uses(&self.problem, matrix)
    }
}

/// What a matrix's leading dimension and batch stride must be multiples of.
fn least_step(problem: &Problem, matrix: Matrix) -> u64 {
    problem.packing(matrix).map_or(1, |_| Packing::ALIGNMENT.into())
}

/// Everything that differs from the defaults, on one line.
impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let problem = &self.problem;
        write!(f, "{problem}")?;
        for matrix in problem.matrices() {
            let layout = problem.layout(matrix);
            let tight = layout.stride == layout.ld * problem.extent(matrix)[1];
            if problem.is_strided(matrix) && !tight {
                write!(f, " {} {}", matrix.stride_name(), layout.stride)?;
            }
            if layout.alignment < 16 {
                write!(f, " {} aligned to {}", matrix.name(), layout.alignment)?;
            }
        }
        for (name, value, default) in [("alpha", self.alpha, 1.0), ("beta", self.beta, 0.0)] {
            if value.im != 0.0 {
                write!(f, " {name} {value}")?;
            } else if value.re != default {
                write!(f, " {name} {}", value.re)?;
            }
        }
        let scaled = |name, scaling| {
            (scaling != Scaling::None).then(|| format!("{name} scaled by {scaling:?}"))
        };
        let apart = |groups: &Groups| {
            let strides = groups.vector_strides();
            (strides != [0; 3]).then(|| format!("the groups' bias and scales {strides:?} apart"))
        };
        let notes = [
            problem.groups().map(|_| self.whole_routing().to_string()),
            problem.groups().and_then(apart),
            (problem.batching == Batching::Pointers).then(|| "pointer arrays".into()),
            self.on_device[0].then(|| "alpha on the device".into()),
            self.on_device[1].then(|| "beta on the device".into()),
            (self.row_parity(Matrix::Gate) == Some(0)).then(|| "the gate first".into()),
            (!self.in_place && self.uses(Matrix::C)).then(|| "C apart from D".into()),
            problem.epilogue.bias.map(|bias| format!("{} bias by {:?}", bias.dtype, bias.axis)),
            scaled("A", problem.a.scaling),
            scaled("B", problem.b.scaling),
            problem.a.scaling.is_by_blocks().then(|| format!("{:?}", self.block_orders)),
            problem.output.is_fp8().then(|| format!("D's scale and amax {:?}", self.result_terms)),
        ];
        notes.into_iter().flatten().try_for_each(|note: String| write!(f, ", {note}"))?;
        f.write_str(match self.data {
            Data::Integers => ", small integers",
            Data::Reals => ", real values",
            Data::Given(_) => ", given values",
        })
    }
}
