//! A product of arrays with NumPy's rules for shapes: vectors, broadcasting and batch axes.

use macrotile_runtime::{Activation, Axis, Complex64, Error, Scaling};

use crate::call::{
    array::RawArray,
    array_groups::{ArrayGroups, grouped_result},
    array_scales::ArrayScales,
    operand::{Operand, PerOperand, Rejection},
};

/// A [`RawGemm`](crate::RawGemm) of arrays of any rank, as in `numpy.matmul`.
///
/// C and the biases broadcast to the result, and a gate has B's shape. A's scales broadcast to
/// `(..., m, 1)`, and those of B and the gate to `(..., 1, n)`. For 8-bit floats, they may instead
/// be block scales, with `ceil(k / 128)` in place of that 1, and m or n perhaps divided likewise.
/// B and a gate may be packed weights.
///
/// With [`Operand::Offsets`] it is grouped, as in `torch._grouped_mm`. A bias or a scale may then
/// have a first axis for the groups.
#[derive(Clone, Debug)]
pub struct ArrayGemm {
    arrays: PerOperand<Option<RawArray>>,
    /// Alpha, unless it is an array.
    pub alpha: Complex64,
    /// Beta, unless it is an array.
    pub beta: Complex64,
    /// The activation.
    pub activation: Activation,
    /// Whether f32 factors may be rounded to tf32.
    pub tf32: bool,
}

impl Default for ArrayGemm {
    fn default() -> Self {
        let (arrays, activation, tf32) = Default::default();
        Self { arrays, alpha: Complex64::ONE, beta: Complex64::ZERO, activation, tf32 }
    }
}

impl ArrayGemm {
    /// The array in this part, if there is one.
    pub fn get(&self, operand: Operand) -> Option<&RawArray> {
        self.arrays[operand as usize].as_ref()
    }

    /// Gives an array its part.
    pub fn set(&mut self, operand: Operand, array: RawArray) {
        self.arrays[operand as usize] = Some(array);
    }

    /// Every array that there is.
    pub fn arrays(&self) -> impl Iterator<Item = (Operand, &RawArray)> {
        Operand::ALL.into_iter().filter_map(|operand| Some((operand, self.get(operand)?)))
    }

    /// Each array's address, or 0 where there is none.
    pub fn addresses(&self) -> PerOperand<u64> {
        Operand::ALL.map(|operand| self.get(operand).map_or(0, |array| array.address))
    }

    /// The shape of A B.
    pub fn result_shape(a: &[u64], b: &[u64]) -> Result<Vec<u64>, Rejection> {
        let mismatch = || Rejection::Shape(format!("shapes {a:?} and {b:?} cannot be multiplied"));
        let (batch_a, matrix_a) = a.split_at(a.len().saturating_sub(2));
        let (batch_b, matrix_b) = b.split_at(b.len().saturating_sub(2));
        if matrix_a.is_empty() || matrix_a.last() != matrix_b.first() {
            return Err(mismatch());
        }
        let (longer, shorter) =
            if batch_a.len() >= batch_b.len() { (batch_a, batch_b) } else { (batch_b, batch_a) };
        let mut shape = longer.to_vec();
        for (side, &other) in shape.iter_mut().rev().zip(shorter.iter().rev()) {
            match *side {
                1 => *side = other,
                own if own == other || other == 1 => {}
                _ => return Err(mismatch()),
            }
        }
        shape.extend(matrix_a.iter().rev().skip(1).chain(&matrix_b[1..]));
        Ok(shape)
    }

    /// The shape of a grouped product's result, from those of A, B, the offsets and any `rows`.
    pub fn grouped_shape(shapes: [&[u64]; 3], rows: Option<&[u64]>) -> Result<Vec<u64>, Rejection> {
        Ok(grouped_result(shapes, rows)?.1)
    }

    /// Whether the values of C count.
    pub(crate) fn reads_c(&self) -> bool {
        self.beta != Complex64::ZERO || self.get(Operand::Beta).is_some()
    }

    /// Checks the shapes, and gives every array the result's batch axes and then two more.
    pub(super) fn broadcast(&self) -> Result<Broadcast, Rejection> {
        if Operand::INDICES.iter().any(|&it| self.get(it).is_some()) {
            let mut plain = self.clone();
            let groups = ArrayGroups::take_from(&mut plain.arrays)?;
            return Ok(Broadcast { groups: Some(Box::new(groups)), ..plain.broadcast()? });
        }
        let needed = |operand| {
            self.get(operand).ok_or_else(|| Rejection::Shape(format!("{operand} is missing")))
        };
        let (a, b) = (&needed(Operand::A)?.shape, &needed(Operand::B)?.shape);
        needed(Operand::Out)?;
        let result = Self::result_shape(a, b)?;
        let is_vector = [a.len() == 1, b.len() == 1];
        let batch = &result[..result.len() - is_vector.iter().filter(|&&is| !is).count()];
        let m = if is_vector[0] { 1 } else { a[a.len() - 2] };
        let n = if is_vector[1] { 1 } else { b[b.len() - 1] };
        let k = a[a.len() - 1];

        let scales = ArrayScales::new(&self.arrays, [m, n, k]);
        let mut arrays = PerOperand::default();
        for (operand, given) in self.arrays() {
            let wrong = |rule: String| {
                Rejection::Shape(format!("{operand} has shape {:?}, {rule}", given.shape))
            };
            let may_be_packed =
                matches!(operand, Operand::B | Operand::Gate) && given.shape.len() > 1;
            if given.packing.is_some() && !may_be_packed {
                let rule = "only b and gate can be packed weights, with two axes or more";
                return Err(Error::argument(operand.name(), rule).into());
            }
            let exact = match operand {
                Operand::Out | Operand::Aux => &result,
                Operand::Gate => b,
                _ => &given.shape,
            };
            if given.shape != *exact {
                return Err(wrong(format!("and must have {exact:?}")));
            }
            let mut array = given.clone();
            if operand.follows_result() {
                array = array
                    .broadcast(&result)
                    .ok_or_else(|| wrong(format!("which does not broadcast to {result:?}")))?;
            }
            let (sides, lacks) = match operand {
                Operand::A => ([m, k], [is_vector[0], false]),
                Operand::B | Operand::Gate => ([k, n], [false, is_vector[1]]),
                Operand::ScaleA => (scales.sides(0), [false; 2]),
                Operand::ScaleB | Operand::GateScale => (scales.sides(1), [false; 2]),
                _ if operand.is_scalar() && given.count() != 1 => {
                    return Err(wrong("and must have one element".into()));
                }
                _ if operand.is_scalar() => ([1, 1], [false; 2]),
                _ => ([m, n], is_vector),
            };
            (0..2).filter(|after| lacks[1 - after]).for_each(|after| array.insert_axis(after));
            let shape = [batch, &sides].concat();
            array.squeeze_to(shape.len());
            // Only scales can still be wrong.
            arrays[operand as usize] =
                Some(array.broadcast(&shape).ok_or_else(|| {
                    wrong(scales.advice(usize::from(operand != Operand::ScaleA)))
                })?);
        }
        // A C that is not read had to be valid, but its place and layout do not matter.
        if !self.reads_c() {
            arrays[Operand::C as usize] = None;
        }
        // Nothing is read for an empty result, and an empty array's strides may be anything.
        if result.contains(&0) {
            arrays.iter_mut().flatten().for_each(|array: &mut RawArray| array.strides.fill(0));
        }
        Ok(Broadcast { arrays, is_vector, block_scalings: scales.blocks, groups: None })
    }
}

/// A product's arrays, each with the result's batch axes and then two more.
#[derive(Clone, Debug)]
pub(super) struct Broadcast {
    arrays: PerOperand<Option<RawArray>>,
    /// Whether A lacked the axis of rows, and B that of columns.
    is_vector: [bool; 2],
    /// The kinds of A's scales and of B's, if they are block scales.
    pub block_scalings: Option<[Scaling; 2]>,
    /// With these, the arrays have no batch axes.
    pub groups: Option<Box<ArrayGroups>>,
}

impl Broadcast {
    pub fn get(&self, operand: Operand) -> Option<&RawArray> {
        self.arrays[operand as usize].as_ref()
    }

    /// An array with all of its elements, those of every group too.
    pub fn whole(&self, operand: Operand) -> Option<&RawArray> {
        match &self.groups {
            Some(groups) if operand != Operand::C || self.get(operand).is_some() => {
                groups.given(operand)
            }
            _ => self.get(operand),
        }
    }

    /// Elements from one group's part of an array to the next.
    pub fn group_stride(&self, operand: Operand) -> i64 {
        self.groups.as_ref().map_or(0, |groups| groups.stride(operand))
    }

    /// Asks for a copy of an array. A vector's has a value for each index `along` an axis.
    pub fn needs_copy(&self, operand: Operand, along: Option<Axis>) -> Rejection {
        let expanded =
            [Axis::Row, Axis::Column].map(|axis| operand.is_matrix() || along == Some(axis));
        self.copy_expanded(operand, expanded)
    }

    /// The same, given whether the copy has a value for each row, and for each column.
    fn copy_expanded(&self, operand: Operand, expanded: [bool; 2]) -> Rejection {
        let Some(array) = self.get(operand) else {
            let index = self.whole(operand).map(|it| Rejection::Layout(operand, it.shape.clone()));
            return index.unwrap_or_else(|| self.needs_copy(Operand::Out, None));
        };
        let rows = array.shape.len() - 2;
        let mut shape = array.shape.clone();
        for (axis, side) in shape.iter_mut().enumerate() {
            let is_expanded = (operand.is_result() && !operand.is_scalar())
                || (axis >= rows && expanded[axis - rows]);
            if array.strides[axis] == 0 && !is_expanded {
                *side = 1.min(*side);
            }
        }
        let lacks = match operand {
            Operand::A => [self.is_vector[0], false],
            Operand::B | Operand::Gate => [false, self.is_vector[1]],
            _ => self.is_vector.map(|is| is && operand.follows_result()),
        };
        for axis in [1, 0].into_iter().filter(|&axis| lacks[axis]) {
            shape.remove(rows + axis);
        }
        match &self.groups {
            Some(groups) => Rejection::Layout(operand, groups.copy_shape(operand, shape)),
            None => Rejection::Layout(operand, shape),
        }
    }

    /// Asks for a whole copy of the first of two arrays that is not row-major, so that in the end
    /// they have the same strides.
    pub fn needs_like_copies(&self, [first, second]: [Operand; 2]) -> Rejection {
        let is_row_major = self.get(first).is_some_and(|array| {
            let ([rows, columns], [down, across]) = array.matrix_axes();
            (rows <= 1 || down == columns as i64) && (columns <= 1 || across == 1)
        });
        self.copy_expanded(if is_row_major { second } else { first }, [true; 2])
    }

    /// The axis along which these vectors vary, if any does. Each must be contiguous along it.
    pub fn vector_axis(&self, operands: &[Operand]) -> Result<Option<Axis>, Rejection> {
        let present = || operands.iter().filter_map(|&operand| Some((operand, self.get(operand)?)));
        let mut found = None;
        for (operand, array) in present() {
            for axis in [Axis::Row, Axis::Column] {
                let varies = array.matrix_axes().1[axis as usize] != 0;
                if varies && *found.get_or_insert(axis) != axis {
                    let with = if operand == operands[0] { "" } else { ", as bias does" };
                    return Err(Rejection::Shape(format!(
                        "{operand} must vary only along the result's rows or only along its columns{with}"
                    )));
                }
            }
        }
        let strays =
            |array: &RawArray| found.is_some_and(|it| array.matrix_axes().1[it as usize] != 1);
        match present().find(|(_, array)| strays(array)) {
            Some((operand, _)) => Err(self.needs_copy(operand, found)),
            None => Ok(found),
        }
    }
}
