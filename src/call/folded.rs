//! Folds a product's batch axes into as few GEMMs as its strides allow.

use macrotile_runtime::{
    Axis, Batching, Coefficient, Complex64, DType, Error, Matrix, Operands, Problem, Scaling,
};

use crate::call::{
    array::offsets,
    array_gemm::{ArrayGemm, Broadcast},
    array_groups::ArrayGroups,
    gemm::RawGemm,
    matrix::RawMatrix,
    operand::{Operand, PerOperand, Rejection},
    terms::{Bias, RawGate, Scale, Side},
};

/// A length, with each array's stride.
type BatchAxis = (u64, PerOperand<i64>);

/// An [`ArrayGemm`] as one GEMM for each index of the batch axes that did not fold. It serves any
/// arrays of the same types, shapes and strides.
#[derive(Debug)]
pub struct Folded {
    arrays: Broadcast,
    /// Every GEMM but for its addresses and scalars.
    gemm: RawGemm,
    /// The axes that remain, with strides in bytes.
    outer: Vec<BatchAxis>,
    /// Each array's [span](crate::RawArray::span_bytes).
    spans: PerOperand<u64>,
}

impl Folded {
    /// Checks the shapes and strides. An error names the array at fault.
    pub fn new(product: &ArrayGemm) -> Result<Self, Rejection> {
        let arrays = product.broadcast()?;
        check_strides(&arrays)?;
        let mut gemm = one_entry(product, &arrays)?;
        if let Some(groups) = &arrays.groups {
            gemm.batch = groups.count;
            gemm.a.sides[0] = groups.given(Operand::A).map_or(0, |a| a.matrix_axes().0[0]);
            for (operand, matrix) in matrices_mut(&mut gemm) {
                matrix.batch_stride = groups.stride(operand) as u64;
            }
        }
        let mut outer = batch_axes(&arrays);
        if let Some(axis) = outer.iter().position(|axis| continues_rows(&gemm, axis)) {
            let (entries, strides) = outer.remove(axis);
            for (operand, matrix) in matrices_mut(&mut gemm) {
                if !matches!(operand, Operand::B | Operand::Gate) {
                    matrix.strides[0] = strides[operand as usize] as u64 / matrix.sides[0];
                    matrix.sides[0] *= entries;
                }
            }
            if let Some([line_stride, _]) = &mut gemm.block_strides[0] {
                let rows = gemm.d.sides[0] / entries;
                *line_stride = (strides[Operand::ScaleA as usize] as u64 / rows) as u32;
            }
        }
        // The entries of a strided batch share their biases and scales.
        let shares_vectors = |&axis: &usize| {
            Operand::ALL.iter().all(|it| it.is_matrix() || outer[axis].1[*it as usize] == 0)
        };
        if let Some(axis) = (0..outer.len()).filter(shares_vectors).max_by_key(|&at| outer[at].0) {
            let (entries, strides) = outer.remove(axis);
            (gemm.batch, gemm.batching) = (entries, Batching::Strided);
            for (operand, matrix) in matrices_mut(&mut gemm) {
                matrix.batch_stride = strides[operand as usize] as u64;
            }
        }
        for (_, strides) in &mut outer {
            for (stride, operand) in strides.iter_mut().zip(Operand::ALL) {
                *stride *=
                    arrays.get(operand).map_or(0, |array| array.storage().dtype.bytes() as i64);
            }
        }
        let spans = Operand::ALL.map(|it| arrays.whole(it).map_or(0, |array| array.span_bytes()));
        Ok(Self { arrays, gemm, outer, spans })
    }

    /// The first GEMM of arrays at these addresses, unless the product is refused. Beta may be 0
    /// only if it was in the product that was folded, and the reverse.
    pub fn first(
        &self,
        addresses: &PerOperand<u64>,
        scalars: [Complex64; 2],
    ) -> Result<(Problem, Operands), Rejection> {
        let first = self.lower(|operand| addresses[operand as usize], scalars)?;
        self.check_memory(addresses, &first)?;
        Ok(first)
    }

    /// Calls `run` for the [first](Self::first) GEMM and each of the others. An empty D needs none,
    /// unless there is an amax to clear.
    pub fn for_each(
        &self,
        addresses: &PerOperand<u64>,
        scalars: [Complex64; 2],
        mut run: impl FnMut(&Problem, &Operands) -> Result<(), Error>,
    ) -> Result<(), Rejection> {
        let (problem, operands) = self.first(addresses, scalars)?;
        if self.spans[Operand::Out as usize] == 0 {
            if operands.amax != 0 {
                run(&Problem { m: 0, n: 0, ..problem }, &operands)?;
            }
            return Ok(());
        }
        run(&problem, &operands)?;
        if self.outer.is_empty() {
            return Ok(());
        }
        offsets(&self.outer).skip(1).try_for_each(|offsets| {
            let address = |it: Operand| addresses[it as usize] + offsets[it as usize] as u64;
            let (problem, operands) = self.lower(address, scalars)?;
            Ok(run(&problem, &Operands { raises_amax: true, ..operands })?)
        })
    }

    /// Whether there is one GEMM, of one entry.
    pub(crate) fn is_single(&self) -> bool {
        self.outer.is_empty() && self.gemm.batch == 1
    }

    /// The groups, if there are any.
    pub(crate) fn groups(&self) -> Option<&ArrayGroups> {
        self.arrays.groups.as_deref()
    }

    fn lower(
        &self,
        address: impl Fn(Operand) -> u64,
        [alpha, beta]: [Complex64; 2],
    ) -> Result<(Problem, Operands), Rejection> {
        let has = |operand| self.arrays.get(operand).is_some();
        let scalar = |operand, value| match has(operand) {
            true => Coefficient::Device(address(operand)),
            false => Coefficient::Host(value),
        };
        let bias = |bias: Bias, operand| Bias::new(bias.split().0, address(operand));
        let scale = |scale: Scale, operand| Scale::new(scale.split().0, address(operand));
        let mut gemm = RawGemm {
            alpha: scalar(Operand::Alpha, alpha),
            beta: scalar(Operand::Beta, beta),
            bias: bias(self.gemm.bias, Operand::Bias),
            gate_bias: bias(self.gemm.gate_bias, Operand::GateBias),
            scale_a: scale(self.gemm.scale_a, Operand::ScaleA),
            scale_b: scale(self.gemm.scale_b, Operand::ScaleB),
            gate_scale: scale(self.gemm.gate_scale, Operand::GateScale),
            scale_d: address(Operand::ScaleOut),
            amax: address(Operand::Amax),
            groups: self.groups().map(|groups| groups.at(&address)),
            ..self.gemm
        };
        for (operand, matrix) in matrices_mut(&mut gemm) {
            matrix.address = address(operand);
        }
        if !has(Operand::C) {
            gemm.c = gemm.d;
        }
        gemm.lower().map_err(|error| self.blame(error))
    }

    /// Each GEMM sees only its own entries, so overlap is judged here, on whole arrays.
    fn check_memory(
        &self,
        addresses: &PerOperand<u64>,
        (problem, operands): &(Problem, Operands),
    ) -> Result<(), Rejection> {
        let span = |it: Operand| {
            let start = addresses[it as usize];
            start..start + self.spans[it as usize]
        };
        for operand in Operand::ALL {
            let Some(array) = self.arrays.whole(operand) else { continue };
            if addresses[operand as usize] & (array.dtype.real().bytes() as u64 - 1) != 0 {
                return Err(self.arrays.needs_copy(operand, None));
            }
            for result in
                [Operand::Aux, Operand::Out, Operand::Amax].into_iter().filter(|&it| it != operand)
            {
                let (own, written) = (span(operand), span(result));
                if own.start.max(written.start) >= own.end.min(written.end) {
                    continue;
                }
                if result == Operand::Amax || operand == Operand::Amax {
                    let other = if result == Operand::Amax { operand } else { result };
                    return Err(Error::argument("amax", format!("it overlaps {other}")).into());
                }
                let has_same_start = own.start == written.start;
                let region = |matrix| problem.region(matrix, operands.address(problem, matrix));
                if operand.is_result()
                    && (has_same_start || region(Matrix::D).overlaps(&region(Matrix::Aux)))
                {
                    return Err(Error::argument("aux", "it overlaps out").into());
                }
                let is_in_place = (operand, result) == (Operand::C, Operand::Out)
                    && has_same_start
                    && self.arrays.get(result).map(|it| &it.strides)
                        == self.arrays.get(operand).map(|it| &it.strides)
                    && self.arrays.group_stride(result) == self.arrays.group_stride(operand);
                // Slices of one array may interleave without sharing an element.
                let is_apart = || self.outer.is_empty() && operands.validate(problem).is_ok();
                if !is_in_place && !is_apart() {
                    return Err(self.arrays.needs_copy(result, None));
                }
            }
        }
        Ok(())
    }

    /// Shapes are right by now, so a complaint about a matrix that a copy can cure asks for one.
    fn blame(&self, error: Error) -> Rejection {
        let Error::Argument { argument, .. } = &error else { return error.into() };
        let (input, is_gated) = (self.gemm.a.dtype, self.gemm.gate.is_some());
        let is_packed = |it| self.arrays.get(it).is_some_and(|array| array.packing.is_some());
        let operand = match *argument {
            // No copy could be packed.
            "b" | "ldb" | "gate" | "ld_gate"
                if is_packed(Operand::B) || is_packed(Operand::Gate) =>
            {
                return error.into();
            }
            "a" | "lda" => Operand::A,
            "b" | "ldb" => Operand::B,
            "c" | "ldc" if !is_gated => Operand::C,
            "d" | "ldd" | "stride_d" => Operand::Out,
            "gate" | "ld_gate" if !input.is_complex() => Operand::Gate,
            "aux" | "ld_aux" | "stride_aux" => Operand::Aux,
            _ => return error.into(),
        };
        self.arrays.needs_copy(operand, None)
    }
}

fn check_strides(arrays: &Broadcast) -> Result<(), Rejection> {
    for operand in Operand::ALL {
        let Some(array) = arrays.get(operand) else { continue };
        if (array.conjugate && !matches!(operand, Operand::A | Operand::B))
            || array.strides.iter().any(|&stride| stride < 0)
            || (operand.is_result() && !operand.is_scalar() && !array.is_distinct())
        {
            return Err(arrays.needs_copy(operand, None));
        }
    }
    Ok(())
}

/// The GEMM of the last two axes, without addresses.
fn one_entry(product: &ArrayGemm, arrays: &Broadcast) -> Result<RawGemm, Rejection> {
    let is_empty = arrays.get(Operand::Out).is_some_and(|out| out.count() == 0);
    let matrix = |operand| {
        let array = arrays.get(operand)?;
        let (sides, strides) = array.matrix_axes();
        let is_factor = matches!(operand, Operand::A | Operand::B | Operand::Gate);
        let rounds = product.tf32 && is_factor && array.dtype == DType::F32;
        let dtype = if rounds { DType::Tf32 } else { array.dtype };
        if is_empty {
            return Some(RawMatrix::new(0, dtype, sides, [sides[1], 1]));
        }
        let plain = RawMatrix::new(0, dtype, sides, strides.map(|stride| stride as u64));
        Some(RawMatrix { conjugate: array.conjugate, packing: array.packing, ..plain })
    };
    let [a, b, d] = [Operand::A, Operand::B, Operand::Out]
        .map(|operand| matrix(operand).expect("a broadcast product has its factors and result"));
    let [m, n] = d.sides;
    let has = |operand| arrays.get(operand).is_some();
    if has(Operand::Gate) && product.reads_c() {
        return Err(Error::argument("c", "a product with a gate takes no c or beta").into());
    }

    let biases = [Operand::Bias, Operand::GateBias];
    let bias_axis = match (arrays.vector_axis(&biases)?, biases.into_iter().find(|&it| has(it))) {
        (Some(axis), _) => axis,
        (None, Some(single)) if m > 1 && n > 1 && !is_empty => {
            return Err(arrays.needs_copy(single, Some(Axis::Column)));
        }
        _ if n > 1 => Axis::Row,
        _ => Axis::Column,
    };
    let bias = |operand| Bias::new(has(operand).then_some(bias_axis), 0);

    let (scalings, block_strides) = match arrays.block_scalings {
        Some(scalings) => (scalings, block_strides(arrays)?),
        None => (vector_scalings(arrays, m)?, [None; 2]),
    };
    let scale = |operand, side: usize| match has(operand) {
        true => Scale::new(scalings[side], 0),
        false => Scale::None,
    };
    Ok(RawGemm {
        c: matrix(Operand::C).unwrap_or(d),
        bias: bias(Operand::Bias),
        bias_dtype: arrays.get(Operand::Bias).map_or(d.dtype, |bias| bias.dtype),
        activation: product.activation,
        scale_a: scale(Operand::ScaleA, 0),
        scale_b: scale(Operand::ScaleB, 1),
        block_strides,
        gate: matrix(Operand::Gate).map(|matrix| RawGate { side: Side::B, matrix }),
        gate_bias: bias(Operand::GateBias),
        gate_scale: scale(Operand::GateScale, 1),
        aux: matrix(Operand::Aux),
        ..RawGemm::new(a, b, d)
    })
}

/// Whether the scales of A, and of B, are vectors or single values, in a product of m rows.
fn vector_scalings(arrays: &Broadcast, m: u64) -> Result<[Scaling; 2], Rejection> {
    // With one row in each entry, the entries' scales can be those of a taller product's rows.
    let varies = |operand| arrays.get(operand).is_some_and(|it| it.strides.iter().any(|&s| s != 0));
    let a_has_vector =
        arrays.vector_axis(&[Operand::ScaleA])?.is_some() || (m == 1 && varies(Operand::ScaleA));
    let b_has_vector = arrays.vector_axis(&[Operand::ScaleB, Operand::GateScale])?.is_some();
    Ok([a_has_vector, b_has_vector].map(|is| if is { Scaling::Vector } else { Scaling::Tensor }))
}

/// The strides of block scales, across lines and along k. The gate's must be those of B's.
fn block_strides(arrays: &Broadcast) -> Result<[Option<[u32; 2]>; 2], Rejection> {
    let strides = |operand| {
        let Some(array) = arrays.get(operand) else { return Ok(None) };
        match array.matrix_axes().1.map(u32::try_from) {
            [Ok(lines), Ok(along_k)] if operand == Operand::ScaleA => Ok(Some([lines, along_k])),
            [Ok(along_k), Ok(lines)] => Ok(Some([lines, along_k])),
            _ => Err(arrays.needs_copy(operand, None)),
        }
    };
    let (of_a, of_b) = (strides(Operand::ScaleA)?, strides(Operand::ScaleB)?);
    if let (Some(own), Some(gates)) = (of_b, strides(Operand::GateScale)?)
        && own != gates
    {
        return Err(arrays.needs_like_copies([Operand::ScaleB, Operand::GateScale]));
    }
    Ok([of_a, of_b])
}

/// The batch axes, with neighbours merged where every array allows. An absent C follows D.
fn batch_axes(arrays: &Broadcast) -> Vec<BatchAxis> {
    let Some(out) = arrays.get(Operand::Out).filter(|out| out.count() > 0) else {
        return Vec::new();
    };
    let mut axes: Vec<BatchAxis> = Vec::new();
    for axis in (0..out.shape.len() - 2).rev().filter(|&axis| out.shape[axis] != 1) {
        let strides = Operand::ALL.map(|operand| {
            let array = arrays.get(operand).or((operand == Operand::C).then_some(out));
            array.map_or(0, |array| array.strides[axis])
        });
        match axes.last_mut() {
            Some((side, inner)) if inner.map(|stride| stride * *side as i64) == strides => {
                *side *= out.shape[axis]
            }
            _ => axes.push((out.shape[axis], strides)),
        }
    }
    axes
}

/// Whether the entries along an axis share B and continue each other's rows, which makes them one
/// taller product.
fn continues_rows(gemm: &RawGemm, (_, strides): &BatchAxis) -> bool {
    let rows = gemm.d.sides[0];
    let continues = |matrix: &RawMatrix, stride: u64| {
        let (columns, [down, across]) = (matrix.sides[1], matrix.strides);
        let ld = if rows == 1 { stride } else { down };
        across == 1 && ld >= columns && stride == rows * ld
    };
    let vector_stride = |is_per_row| if is_per_row { rows } else { 0 };
    Operand::ALL.into_iter().zip(strides.map(|stride| stride as u64)).all(|(operand, stride)| {
        match operand {
            Operand::A => continues(&gemm.a, stride),
            Operand::C => continues(&gemm.c, stride),
            Operand::Out => continues(&gemm.d, stride),
            Operand::Aux => gemm.aux.is_none_or(|aux| continues(&aux, stride)),
            Operand::Bias => stride == vector_stride(gemm.bias.split().0 == Some(Axis::Row)),
            Operand::GateBias => {
                stride == vector_stride(gemm.gate_bias.split().0 == Some(Axis::Row))
            }
            Operand::ScaleA => match (gemm.scale_a.split().0, gemm.block_strides[0]) {
                (Scaling::Block128x128, _) => false,
                (_, Some(_)) if rows == 1 => u32::try_from(stride).is_ok(),
                (_, Some([line_stride, _])) => stride == rows * u64::from(line_stride),
                (scaling, None) => stride == vector_stride(scaling == Scaling::Vector),
            },
            _ => stride == 0,
        }
    })
}

fn matrices_mut(gemm: &mut RawGemm) -> impl Iterator<Item = (Operand, &mut RawMatrix)> {
    let RawGemm { a, b, c, d, gate, aux, .. } = gemm;
    [(Operand::A, a), (Operand::B, b), (Operand::C, c), (Operand::Out, d)]
        .into_iter()
        .chain(gate.as_mut().map(|gate| (Operand::Gate, &mut gate.matrix)))
        .chain(aux.as_mut().map(|aux| (Operand::Aux, aux)))
}
