//! One GEMM on device views.

use macrotile_runtime::{Activation, Axis, Batching, Cut, DType, Error, Matrix, Result, fork};

use crate::{
    call::{
        gemm::RawGemm,
        launch::gemm_with_allocator,
        matrix::RawMatrix,
        terms::{RawGate, RawGroups, Side},
    },
    typed::{
        element::{Element, Scalar},
        groups::{GroupIndices, Indices},
        input::Input,
        pointers::PointerTable,
        queue::{DeviceVec, Queue},
        terms::{Terms, Vector, Weight},
        view::View,
    },
};

/// D = activation(alpha A B + beta C + bias), with inputs of type `I` and a result of type `O`.
///
/// If D is a batch, each input is a batch of the same count, or one matrix that all entries share.
#[must_use = "nothing happens until `run`"]
pub struct Gemm<'a, I, O> {
    a: Input<'a, I>,
    b: Input<'a, I>,
    c: Option<View<&'a DeviceVec<O>>>,
    d: View<&'a mut DeviceVec<O>>,
    gate: Option<(Side, Input<'a, I>)>,
    aux: Option<View<&'a mut DeviceVec<O>>>,
    amax: Option<&'a mut DeviceVec<f32>>,
    terms: Terms<'a>,
    groups: GroupIndices<'a>,
    tf32: bool,
}

impl<'a, I: Element, O: Element> Gemm<'a, I, O> {
    /// D = A B. Packed weights may be A if D is column-major, and B if it is row-major.
    pub fn new(
        a: impl Into<Input<'a, I>>,
        b: impl Into<Input<'a, I>>,
        d: View<&'a mut DeviceVec<O>>,
    ) -> Self {
        let (c, gate, aux, amax, terms, groups, tf32) = Default::default();
        Self { a: a.into(), b: b.into(), c, d, gate, aux, amax, terms, groups, tf32 }
    }

    /// The same for an A of e4m3 and a B of e5m2, or the reverse.
    pub fn mixed<J: Element>(
        a: View<&'a DeviceVec<I>>,
        b: View<&'a DeviceVec<J>>,
        d: View<&'a mut DeviceVec<O>>,
    ) -> Self {
        Self::new(a, Input::from(b).cast(), d)
    }

    /// Scales the product. With 0, A and B are not read.
    pub fn alpha(mut self, alpha: impl Scalar) -> Self {
        self.terms.alpha = Some(Weight::Host(alpha.widen()));
        self
    }

    /// Takes alpha from one element on the device: an `f32`, or an `I` if that is wider.
    pub fn alpha_on_device(mut self, alpha: &'a DeviceVec<impl Element>) -> Self {
        self.terms.alpha = Some(Weight::Device(Vector::of(alpha)));
        self
    }

    /// Adds this multiple of what D holds now.
    pub fn beta(mut self, beta: impl Scalar) -> Self {
        (self.terms.beta, self.c) = (Some(Weight::Host(beta.widen())), None);
        self
    }

    /// The same for beta. C is D, unless an earlier [`plus`](Self::plus) named it.
    pub fn beta_on_device(mut self, beta: &'a DeviceVec<impl Element>) -> Self {
        self.terms.beta = Some(Weight::Device(Vector::of(beta)));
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

    /// For 8-bit floats, scales each block of 128 k. A's scales are `ceil(k / 128)` wide, and B's
    /// that tall. Their other side has a scale for each row of A or column of B, or for each 128 of
    /// them. With groups, either may be a batch.
    pub fn block_scales(
        mut self,
        of_a: View<&'a DeviceVec<f32>>,
        of_b: View<&'a DeviceVec<f32>>,
    ) -> Self {
        [self.terms.scale_a, self.terms.scale_b] =
            [of_a, of_b].map(|view| Some(Vector::of_blocks(&view)));
        self
    }

    /// The gate's block scales, which lie as its factor's do.
    pub fn gate_block_scales(mut self, scales: View<&'a DeviceVec<f32>>) -> Self {
        self.terms.gate_scale = Some(Vector::of_blocks(&scales));
        self
    }

    /// For a D of 8-bit floats, multiplies each result by one element before it is rounded.
    pub fn scale_d(mut self, scale: &'a DeviceVec<f32>) -> Self {
        self.terms.scale_d = Some(Vector::of(scale));
        self
    }

    /// Likewise, writes the largest magnitude of any result before that scale to one element.
    pub fn amax(self, amax: &'a mut DeviceVec<f32>) -> Self {
        Self { amax: Some(amax), ..self }
    }

    /// Makes a column-major D activation(gate B) times A B, element by element. The gate has A's
    /// sides and order.
    pub fn gate_a(self, gate: impl Into<Input<'a, I>>) -> Self {
        Self { gate: Some((Side::A, gate.into())), ..self }
    }

    /// Makes a row-major D activation(A gate) times A B, element by element. The gate has B's sides
    /// and order.
    pub fn gate_b<J>(self, gate: impl Into<Input<'a, J>>) -> Self {
        Self { gate: Some((Side::B, gate.into().cast())), ..self }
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
            .map(|input| input.view.storage)
            .chain(self.c.iter().map(|c| &c.storage.memory))
            .chain(self.terms.vectors().map(|vector| vector.memory))
            .try_for_each(|memory| memory.before_read(stream))?;
        for result in [&mut self.d].into_iter().chain(&mut self.aux) {
            result.storage.memory.before_write(stream)?;
        }
        self.amax.iter_mut().try_for_each(|amax| amax.memory.before_write(stream))?;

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
        let factor = |&Input { matrix, .. }: &Input<I>| match matrix.dtype {
            DType::F32 if self.tf32 => RawMatrix { dtype: DType::Tf32, ..matrix },
            _ => matrix,
        };
        let amax = self.amax.as_ref().map(|amax| Vector::of(amax).address("amax", 1, DType::F32));
        let result = |view: &View<&mut DeviceVec<O>>| view.raw::<O>(view.storage.address());
        let (d, (batch, batching)) = (result(&self.d), self.batch()?);
        self.terms.complete(RawGemm {
            c: self.c.as_ref().map_or(d, |c| c.raw::<O>(c.storage.address())),
            amax: amax.transpose()?.unwrap_or(0),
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
            (Matrix::A, self.a.view.entries()),
            (Matrix::B, self.b.view.entries()),
            (Matrix::C, self.c.as_ref().and_then(View::entries)),
            (Matrix::Gate, self.gate.as_ref().and_then(|gate| gate.1.view.entries())),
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
            (Matrix::A, Matrix::A, self.a.view.entries()),
            (Matrix::B, Matrix::B, self.b.view.entries()),
            (Matrix::C, Matrix::D, self.c.as_ref().and_then(View::entries)),
            (Matrix::D, Matrix::D, self.d.entries()),
            (Matrix::Gate, gated, gate.and_then(|gate| gate.1.view.entries())),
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
        let gate = self.gate.as_ref().and_then(|gate| gate.1.view.offsets());
        let aux = self.aux.as_ref().and_then(View::offsets);
        [self.a.view.offsets(), self.b.view.offsets(), c, self.d.offsets(), gate, aux]
    }
}

impl Gemm<'_, f32, f32> {
    /// Allows rounding A and B to tf32.
    pub fn tf32(self) -> Self {
        Self { tf32: true, ..self }
    }
}
