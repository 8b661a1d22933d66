//! One GEMM on device views.

use macrotile_runtime::{
    Activation, Axis, Batching, Coefficient, Complex64, Cut, DType, Error, Matrix, Result, fork,
};

use crate::{
    call::{
        gemm::RawGemm,
        launch::gemm_with_allocator,
        matrix::RawMatrix,
        terms::{Bias, RawGate, RawGroups, Scale, Side},
    },
    typed::{
        element::{Element, Scalar},
        groups::{GroupIndices, Indices},
        pointers::PointerTable,
        queue::{DeviceVec, Memory, Queue},
        view::View,
    },
};

/// D = activation(alpha A B + beta C + bias), with inputs of type `I` and a result of type `O`.
///
/// If D is a batch, each input is a batch of the same count, or one matrix that all entries share.
#[must_use = "nothing happens until `run`"]
pub struct Gemm<'a, I, O> {
    a: View<&'a DeviceVec<I>>,
    b: View<&'a DeviceVec<I>>,
    c: Option<View<&'a DeviceVec<O>>>,
    d: View<&'a mut DeviceVec<O>>,
    gate: Option<(Side, View<&'a DeviceVec<I>>)>,
    aux: Option<View<&'a mut DeviceVec<O>>>,
    terms: Terms<'a>,
    groups: GroupIndices<'a>,
    tf32: bool,
}

/// All of the epilogue that is not a matrix.
struct Terms<'a> {
    alpha: Weight<'a>,
    beta: Weight<'a>,
    bias: Option<(Axis, Vector<'a>)>,
    gate_bias: Option<Vector<'a>>,
    activation: Activation,
    scale_a: Option<Vector<'a>>,
    scale_b: Option<Vector<'a>>,
    gate_scale: Option<Vector<'a>>,
    /// For A's scales and for B's, whether each group has its own.
    scales_per_group: [bool; 2],
}

/// Alpha or beta.
#[derive(Clone, Copy)]
enum Weight<'a> {
    Host(Complex64),
    Device(Vector<'a>),
}

/// A [`DeviceVec`] of any type.
#[derive(Clone, Copy)]
struct Vector<'a> {
    memory: &'a Memory,
    address: u64,
    len: u64,
    dtype: DType,
}

impl<'a, I: Element, O: Element> Gemm<'a, I, O> {
    /// D = A B.
    pub fn new(
        a: View<&'a DeviceVec<I>>,
        b: View<&'a DeviceVec<I>>,
        d: View<&'a mut DeviceVec<O>>,
    ) -> Self {
        let terms = Terms {
            alpha: Weight::Host(1.0.into()),
            beta: Weight::Host(0.0.into()),
            bias: None,
            gate_bias: None,
            activation: Activation::None,
            scale_a: None,
            scale_b: None,
            gate_scale: None,
            scales_per_group: [false; 2],
        };
        Self {
            a,
            b,
            c: None,
            d,
            gate: None,
            aux: None,
            terms,
            groups: GroupIndices::default(),
            tf32: false,
        }
    }

    /// Scales the product. With 0, A and B are not read.
    pub fn alpha(mut self, alpha: impl Scalar) -> Self {
        self.terms.alpha = Weight::Host(alpha.widen());
        self
    }

    /// Takes alpha from one element on the device: an `f32`, or an `I` if that is wider.
    pub fn alpha_on_device(mut self, alpha: &'a DeviceVec<impl Element>) -> Self {
        self.terms.alpha = Weight::Device(Vector::of(alpha));
        self
    }

    /// Adds this multiple of what D holds now.
    pub fn beta(mut self, beta: impl Scalar) -> Self {
        (self.terms.beta, self.c) = (Weight::Host(beta.widen()), None);
        self
    }

    /// The same for beta. C is D, unless an earlier [`plus`](Self::plus) named it.
    pub fn beta_on_device(mut self, beta: &'a DeviceVec<impl Element>) -> Self {
        self.terms.beta = Weight::Device(Vector::of(beta));
        self
    }

    /// Adds `beta` times another matrix, which lies in the same order as D.
    pub fn plus(self, beta: impl Scalar, c: View<&'a DeviceVec<O>>) -> Self {
        Self { c: Some(c), ..self.beta(beta) }
    }

    /// Adds `bias[i]` to all of row i. It has D's type, or is `f32` with a narrower D.
    pub fn row_bias(mut self, bias: &'a DeviceVec<impl Element>) -> Self {
        self.terms.bias = Some((Axis::Row, Vector::of(bias)));
        self
    }

    /// Adds `bias[j]` to all of column j, as a linear layer does.
    pub fn column_bias(mut self, bias: &'a DeviceVec<impl Element>) -> Self {
        self.terms.bias = Some((Axis::Column, Vector::of(bias)));
        self
    }

    /// Applies a function to each finished element.
    pub fn activation(mut self, activation: Activation) -> Self {
        self.terms.activation = activation;
        self
    }

    /// Scales A by one factor, or by one for each of its rows.
    pub fn scale_a(mut self, scale: &'a DeviceVec<f32>) -> Self {
        (self.terms.scale_a, self.terms.scales_per_group[0]) = (Some(Vector::of(scale)), false);
        self
    }

    /// Scales B by one factor, or by one for each of its columns.
    pub fn scale_b(mut self, scale: &'a DeviceVec<f32>) -> Self {
        (self.terms.scale_b, self.terms.scales_per_group[1]) = (Some(Vector::of(scale)), false);
        self
    }

    /// Makes a column-major D activation(gate B) times A B, element by element. The gate has A's
    /// sides and order.
    pub fn gate_a(self, gate: View<&'a DeviceVec<I>>) -> Self {
        Self { gate: Some((Side::A, gate)), ..self }
    }

    /// Makes a row-major D activation(A gate) times A B, element by element. The gate has B's sides
    /// and order.
    pub fn gate_b(self, gate: View<&'a DeviceVec<I>>) -> Self {
        Self { gate: Some((Side::B, gate)), ..self }
    }

    /// The bias of the gate's product, which has the other bias's type and axis.
    pub fn gate_bias(mut self, bias: &'a DeviceVec<impl Element>) -> Self {
        self.terms.gate_bias = Some(Vector::of(bias));
        self
    }

    /// The gate's scales, as many as its factor has. Without them, a single scale serves both.
    pub fn gate_scale(mut self, scale: &'a DeviceVec<f32>) -> Self {
        self.terms.gate_scale = Some(Vector::of(scale));
        self
    }

    /// Also writes the activation's argument, to a matrix of D's sides and order.
    pub fn aux(self, aux: View<&'a mut DeviceVec<O>>) -> Self {
        Self { aux: Some(aux), ..self }
    }

    /// Cuts D's rows, D's columns or the sum into groups, each of which ends where the next begins.
    /// B, A or D is then a batch with an entry for each, and a bias may hold each one's in turn.
    /// Past the last end of the rows or columns, D becomes zero.
    pub fn groups(mut self, cut: Cut, ends: impl Into<Indices<'a>>) -> Self {
        self.groups.ends = Some((cut, ends.into()));
        self
    }

    /// With groups of rows, makes row i of the product that of A's row `indices[i]`. A and D must be
    /// row-major. With groups of columns, likewise for the columns of a column-major B.
    pub fn gather(mut self, indices: impl Into<Indices<'a>>) -> Self {
        self.groups.gather = Some(indices.into());
        self
    }

    /// Puts each of the product's rows or columns at its index in C, D and `aux`. Each must occur once.
    pub fn scatter(mut self, indices: impl Into<Indices<'a>>) -> Self {
        self.groups.scatter = Some(indices.into());
        self
    }

    /// [`scale_a`](Self::scale_a), with each group's scales in turn.
    pub fn group_scale_a(mut self, scales: &'a DeviceVec<f32>) -> Self {
        (self.terms.scale_a, self.terms.scales_per_group[0]) = (Some(Vector::of(scales)), true);
        self
    }

    /// [`scale_b`](Self::scale_b), with each group's scales in turn.
    pub fn group_scale_b(mut self, scales: &'a DeviceVec<f32>) -> Self {
        (self.terms.scale_b, self.terms.scales_per_group[1]) = (Some(Vector::of(scales)), true);
        self
    }

    /// Enqueues the GEMM. It returns without waiting, unless it has offsets or indices to upload.
    pub fn run(mut self, queue: &Queue) -> Result<()> {
        let _call = fork::enter()?;
        let mut gemm = self.describe()?;
        let _uploads = self.groups.place(&mut gemm, queue)?;
        let (context, stream) = (queue.context(), &queue.stream);
        let factors = [&self.a, &self.b].into_iter().chain(self.gate.iter().map(|gate| &gate.1));
        factors
            .map(|view| &view.storage.memory)
            .chain(self.c.iter().map(|c| &c.storage.memory))
            .chain(self.terms.vectors().map(|vector| vector.memory))
            .try_for_each(|memory| memory.before_read(stream))?;
        for result in [&mut self.d].into_iter().chain(&mut self.aux) {
            result.storage.memory.before_write(stream)?;
        }

        let scratch = &mut *queue.scratch.lock();
        let (mut problem, mut operands) = gemm.lower()?;
        if gemm.batching == Batching::Pointers && !problem.is_empty() {
            let table = PointerTable::new(&gemm, self.offsets());
            (problem, operands) = table.upload(&gemm, &problem, &mut scratch.pointers, stream)?;
        }
        let allocate = |bytes| Ok(scratch.workspace.reserve(context.device(), bytes)?.address());
        // SAFETY: every view and vector is in bounds on this device, and ordered before this stream.
        // The results are borrowed apart from the inputs, and freeing any waits for the device.
        unsafe { gemm_with_allocator(context, &problem, &operands, stream.raw(), allocate) }
    }

    fn describe(&self) -> Result<RawGemm> {
        let factor = |view: &View<&DeviceVec<I>>| RawMatrix {
            dtype: if self.tf32 { DType::Tf32 } else { I::DTYPE },
            ..view.raw::<I>(view.storage.address())
        };
        let result = |view: &View<&mut DeviceVec<O>>| view.raw::<O>(view.storage.address());
        let (d, (batch, batching)) = (result(&self.d), self.batch()?);
        self.terms.complete(RawGemm {
            c: self.c.as_ref().map_or(d, |c| c.raw::<O>(c.storage.address())),
            batch: batch as u64,
            batching,
            gate: self
                .gate
                .as_ref()
                .map(|(side, gate)| RawGate { side: *side, matrix: factor(gate) }),
            aux: self.aux.as_ref().map(result),
            groups: self.groups.count().map(|(cut, _)| RawGroups::new(cut, 0)),
            ..RawGemm::new(factor(&self.a), factor(&self.b), d)
        })
    }

    fn batch(&self) -> Result<(usize, Batching)> {
        if let Some((cut, count)) = self.groups.count() {
            return self.check_group_entries(cut, count).map(|()| (count, Batching::Strided));
        }
        let batch = self.d.entries().unwrap_or(1);
        let counts = [
            (Matrix::A, self.a.entries()),
            (Matrix::B, self.b.entries()),
            (Matrix::C, self.c.as_ref().and_then(View::entries)),
            (Matrix::Gate, self.gate.as_ref().and_then(|gate| gate.1.entries())),
            (Matrix::Aux, self.aux.as_ref().map(|aux| aux.entries().unwrap_or(1))),
        ];
        for (matrix, count) in counts {
            if let Some(count) = count.filter(|&count| count != batch) {
                let rule = format!("it has {count} entries, and d has {batch}");
                return Err(Error::argument(matrix.name(), rule));
            }
        }
        let batching = if self.offsets().iter().any(Option::is_some) {
            Batching::Pointers
        } else if self.d.entries().is_some() {
            Batching::Strided
        } else {
            Batching::Single
        };
        Ok((batch, batching))
    }

    /// A matrix is a batch only if each group has one to itself.
    fn check_group_entries(&self, cut: Cut, groups: usize) -> Result<()> {
        let gate = self.gate.as_ref();
        let gated = if gate.is_some_and(|gate| gate.0 == Side::B) { Matrix::B } else { Matrix::A };
        let counts = [
            (Matrix::A, Matrix::A, self.a.entries()),
            (Matrix::B, Matrix::B, self.b.entries()),
            (Matrix::C, Matrix::D, self.c.as_ref().and_then(View::entries)),
            (Matrix::D, Matrix::D, self.d.entries()),
            (Matrix::Gate, gated, gate.and_then(|gate| gate.1.entries())),
            (Matrix::Aux, Matrix::D, self.aux.as_ref().and_then(View::entries)),
        ];
        for ((matrix, like, count), offsets) in counts.into_iter().zip(self.offsets()) {
            let rule = match count {
                _ if offsets.is_some() => "groups take no offsets".into(),
                Some(_) if !like.repeats_for(cut) => {
                    format!("groups of {cut} share it, so it cannot be a batch")
                }
                Some(count) if count != groups => {
                    format!("it has {count} entries, for {groups} groups")
                }
                _ => continue,
            };
            return Err(Error::argument(matrix.name(), rule));
        }
        Ok(())
    }

    /// The offsets of each [`Matrix`], if its view has any.
    fn offsets(&self) -> [Option<&[usize]>; 6] {
        let c = self.c.as_ref().map_or(self.d.offsets(), View::offsets);
        let gate = self.gate.as_ref().and_then(|gate| gate.1.offsets());
        let aux = self.aux.as_ref().and_then(View::offsets);
        [self.a.offsets(), self.b.offsets(), c, self.d.offsets(), gate, aux]
    }
}

impl Gemm<'_, f32, f32> {
    /// Allows rounding A and B to tf32.
    pub fn tf32(self) -> Self {
        Self { tf32: true, ..self }
    }
}

impl<'a> Terms<'a> {
    fn vectors(&self) -> impl Iterator<Item = Vector<'a>> {
        let [alpha, beta] = [self.alpha, self.beta].map(|weight| match weight {
            Weight::Host(_) => None,
            Weight::Device(vector) => Some(vector),
        });
        let bias = self.bias.map(|bias| bias.1);
        [alpha, beta, bias, self.gate_bias, self.scale_a, self.scale_b, self.gate_scale]
            .into_iter()
            .flatten()
    }

    /// Adds these terms to a GEMM of matrices, once each has the length and type that it must.
    fn complete(&self, gemm: RawGemm) -> Result<RawGemm> {
        let weight = |name, weight| match weight {
            Weight::Host(value) => Ok(Coefficient::Host(value)),
            Weight::Device(vector) => {
                vector.address(name, 1, gemm.a.dtype.compute().scalar()).map(Coefficient::Device)
            }
        };
        let (axis, bias_dtype) =
            self.bias.map_or((Axis::Row, gemm.bias_dtype), |(axis, bias)| (axis, bias.dtype));
        let groups = if gemm.groups.is_some() { gemm.batch } else { 1 };
        let side = gemm.d.sides[axis as usize];
        let is_shared = self.bias.is_none_or(|(_, bias)| bias.len == side);
        let (bias_len, bias_stride) =
            if is_shared { (side, 0) } else { (side.saturating_mul(groups), side) };
        let bias = |name, bias: Option<Vector>| match bias {
            None => Ok(Bias::None),
            Some(vector) => vector
                .address(name, bias_len, bias_dtype)
                .map(|address| Bias::new(Some(axis), address)),
        };
        let sets = self.scales_per_group.map(|has_own| if has_own { groups } else { 1 });
        let scale = |name, scale: Option<Vector>, side: usize| match scale {
            None => Ok(Scale::None),
            Some(vector) if vector.len == sets[side] => Ok(Scale::PerTensor(vector.address)),
            Some(vector) => vector
                .address(name, gemm.d.sides[side].saturating_mul(sets[side]), DType::F32)
                .map(Scale::PerRow),
        };
        let scale_strides = [0, 1].map(|side| match [self.scale_a, self.scale_b][side] {
            Some(vector) if sets[side] > 1 => vector.len / sets[side],
            _ => 0,
        });
        if self.gate_bias.is_some() && self.bias.is_none() {
            return Err(Error::argument("bias", "with a gate_bias, it is needed too"));
        }
        let gates_b = gemm.gate.is_some_and(|gate| gate.side == Side::B);
        Ok(RawGemm {
            alpha: weight("alpha", self.alpha)?,
            beta: weight("beta", self.beta)?,
            bias: bias("bias", self.bias.map(|bias| bias.1))?,
            gate_bias: bias("gate_bias", self.gate_bias)?,
            bias_dtype,
            activation: self.activation,
            scale_a: scale("scale_a", self.scale_a, 0)?,
            scale_b: scale("scale_b", self.scale_b, 1)?,
            gate_scale: scale("gate_scale", self.gate_scale, usize::from(gates_b))?,
            groups: gemm.groups.map(|groups| RawGroups { bias_stride, scale_strides, ..groups }),
            ..gemm
        })
    }
}

impl<'a> Vector<'a> {
    fn of<T: Element>(vec: &'a DeviceVec<T>) -> Self {
        Self { memory: &vec.memory, address: vec.address(), len: vec.len() as u64, dtype: T::DTYPE }
    }

    /// Its address, if it has this length and type.
    fn address(&self, name: &'static str, len: u64, dtype: DType) -> Result<u64> {
        if self.len != len {
            return Err(Error::argument(
                name,
                format!("it has {} values, and needs {len}", self.len),
            ));
        }
        if self.dtype != dtype {
            return Err(Error::argument(
                name,
                format!("it is {}, and must be {dtype}", self.dtype),
            ));
        }
        Ok(self.address)
    }
}
