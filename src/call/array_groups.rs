//! Arrays cut into groups, as in `torch._grouped_mm`. The factors' ranks say what is cut:
//!
//! | a | b | Cut | Result |
//! |---|---|---|---|
//! | (M, K) | (G, K, N) | rows | (M, N) |
//! | (M, K) | (K, N) | k | (G, M, N) |
//! | (G, M, K) | (K, N) | columns | (M, N) |

use macrotile_runtime::{Cut, DType, Error, Groups, Scaling};

use crate::call::{
    array::RawArray,
    operand::{Operand, PerOperand, Rejection},
    terms::RawGroups,
};

/// What is left of a product's arrays once the axis of groups and the indices are taken from them.
#[derive(Clone, Debug)]
pub(crate) struct ArrayGroups {
    cut: Cut,
    pub count: u64,
    /// The arrays as the caller gave them.
    given: PerOperand<Option<RawArray>>,
    /// For those whose first axis is that of the groups, its stride.
    strides: PerOperand<Option<i64>>,
}

/// What is cut, and the result's shape, given the shapes of the arrays that decide them.
pub(super) fn grouped_result(
    [a, b, offsets]: [&[u64]; 3],
    rows: Option<&[u64]>,
) -> Result<(Cut, Vec<u64>), Rejection> {
    let wrong = |rule: String| Err(Rejection::Shape(rule));
    let &[groups @ 1..=u64::MAX] = offsets else {
        return wrong(format!(
            "offsets has shape {offsets:?}, and must be a vector of one end or more"
        ));
    };
    let (cut, mut shape) = match (a, b) {
        (&[m, k], &[count, depth, n]) if (count, depth) == (groups, k) => (Cut::M, vec![m, n]),
        (&[count, m, k], &[depth, n]) if (count, depth) == (groups, k) => (Cut::N, vec![m, n]),
        (&[m, k], &[depth, n]) if depth == k => (Cut::K, vec![groups, m, n]),
        _ => {
            return wrong(format!(
                "shapes {a:?} and {b:?} cannot be multiplied in {groups} groups"
            ));
        }
    };
    match rows {
        Some(&[count]) if cut == Cut::M => shape[0] = count,
        Some(_) => {
            return wrong("rows must be a vector, for an (M, K) by (G, K, N) product".into());
        }
        None => {}
    }
    Ok((cut, shape))
}

/// Beside A's block scales, B's of (G, N) could as well be block scales, if k has G blocks.
fn check_scales_are_unambiguous(
    arrays: &PerOperand<Option<RawArray>>,
    [count, n]: [u64; 2],
) -> Result<(), Rejection> {
    let shape = |it: Operand| arrays[it as usize].as_ref().map_or(&[][..], |array| &array.shape);
    let blocks = shape(Operand::A).last().map(|&k| Scaling::Block1x128.counts(n, k)[1]);
    let has_blocks =
        count > 1 && blocks == Some(count) && shape(Operand::ScaleA).last() == Some(&count);
    match [Operand::ScaleB, Operand::GateScale].into_iter().find(|&it| shape(it) == [count, n]) {
        Some(operand) if has_blocks => Err(Rejection::Shape(format!(
            "{operand} has shape [{count}, {n}], which is ambiguous: give [{count}, 1, {n}] for a \
             row in each group, or [1, {count}, {n}] for blocks along k"
        ))),
        _ => Ok(()),
    }
}

impl ArrayGroups {
    /// Leaves in `arrays` those of a plain product, of the whole size along the cut.
    pub(super) fn take_from(arrays: &mut PerOperand<Option<RawArray>>) -> Result<Self, Rejection> {
        let given = arrays.clone();
        let shape = |it: Operand| given[it as usize].as_ref().map(|array| &array.shape[..]);
        let needed = |it| shape(it).ok_or_else(|| Rejection::Shape(format!("{it} is missing")));
        let (b, offsets) = (needed(Operand::B)?, needed(Operand::Offsets)?);
        let (cut, result) =
            grouped_result([needed(Operand::A)?, b, offsets], shape(Operand::Rows))?;
        let (count, n) = (offsets[0], result[result.len() - 1]);
        if cut != Cut::M && shape(Operand::OutRows).is_some() {
            return Err(Rejection::Shape("out_rows is for an (M, K) by (G, K, N) product".into()));
        }
        let exact = [
            (Operand::Out, &result[..]),
            (Operand::Aux, &result),
            (Operand::Gate, b),
            (Operand::OutRows, &result[..1]),
        ];
        for (operand, exact) in exact {
            if let Some(own) = shape(operand).filter(|&own| own != exact) {
                let rule = format!("{operand} has shape {own:?}, and must have {exact:?}");
                return Err(Rejection::Shape(rule));
            }
        }

        check_scales_are_unambiguous(&given, [count, n])?;

        let mut strides = PerOperand::default();
        for operand in Operand::ALL {
            let Some(array) = &mut arrays[operand as usize] else { continue };
            let has_groups = match operand {
                Operand::Offsets | Operand::Rows | Operand::OutRows => {
                    if array.dtype != DType::I32 {
                        return Err(Error::argument(operand.name(), "it must be i32").into());
                    }
                    if array.strides[0] != 1 && array.shape[0] > 1 {
                        return Err(Rejection::Layout(operand, array.shape.clone()));
                    }
                    arrays[operand as usize] = None;
                    continue;
                }
                _ if operand.is_scalar() => false,
                Operand::C if cut != Cut::K => false,
                Operand::Bias | Operand::GateBias | Operand::ScaleB | Operand::GateScale
                    if array.shape == [count, n] =>
                {
                    true
                }
                _ => array.shape.len() == 3 && array.shape[0] == count,
            };
            if has_groups {
                array.shape.remove(0);
                let stride = array.strides.remove(0);
                strides[operand as usize] = Some(if count > 1 { stride } else { 0 });
            }
        }
        if let Some(a) = arrays[Operand::A as usize].as_mut().filter(|_| cut == Cut::M) {
            a.shape[0] = result[0];
        }
        let groups = Self { cut, count, given, strides };
        groups.check_strides()?;
        Ok(groups)
    }

    /// The gate's vectors share one stride between groups with those of its side.
    fn check_strides(&self) -> Result<(), Rejection> {
        let copy = |it| Err(Rejection::Layout(it, self.shape(it).into()));
        if let Some(backwards) = Operand::ALL.into_iter().find(|&it| self.stride(it) < 0) {
            return copy(backwards);
        }
        for (own, gates) in
            [(Operand::Bias, Operand::GateBias), (Operand::ScaleB, Operand::GateScale)]
        {
            if self.given(gates).is_none() || self.stride(own) == self.stride(gates) {
                continue;
            }
            if self.shape(own) != self.shape(gates) {
                let rule = format!("with groups, {gates} must have the shape of {own}");
                return Err(Rejection::Shape(rule));
            }
            let is_tight = self.stride(own) == self.shape(own)[1..].iter().product::<u64>() as i64;
            return copy(if is_tight { gates } else { own });
        }
        Ok(())
    }

    /// An array as the caller gave it.
    pub fn given(&self, operand: Operand) -> Option<&RawArray> {
        self.given[operand as usize].as_ref()
    }

    fn shape(&self, operand: Operand) -> &[u64] {
        self.given(operand).map_or(&[], |array| &array.shape)
    }

    /// Elements from one group's part of an array to the next.
    pub fn stride(&self, operand: Operand) -> i64 {
        self.strides[operand as usize].unwrap_or(0)
    }

    /// The shape of a copy of a whole array, given that of a copy of one group's part.
    pub(super) fn copy_shape(&self, operand: Operand, part: Vec<u64>) -> Vec<u64> {
        let given = self.shape(operand);
        match self.strides[operand as usize] {
            _ if matches!(operand, Operand::A | Operand::B | Operand::Gate) => given.into(),
            None => part,
            Some(_) => [&[self.count], &part[3 - given.len()..]].concat(),
        }
    }

    /// The groups of arrays at these addresses.
    pub(super) fn at(&self, address: impl Fn(Operand) -> u64) -> RawGroups {
        let index = |operand| self.given(operand).map(|_| address(operand));
        RawGroups {
            gather: index(Operand::Rows),
            scatter: index(Operand::OutRows),
            bias_stride: self.stride(Operand::Bias) as u64,
            scale_strides: [Operand::ScaleA, Operand::ScaleB].map(|it| self.stride(it) as u64),
            ..RawGroups::new(self.cut, address(Operand::Offsets))
        }
    }

    /// Checks the values of the offsets and the indices.
    ///
    /// # Safety
    /// The arrays must be in host memory, and aligned.
    pub unsafe fn check_on_host(&self) -> Result<(), Error> {
        let values = |operand| match self.given(operand) {
            // SAFETY: the caller vouches for the array, which `take_from` found to be contiguous.
            Some(array) if array.count() > 0 => unsafe {
                std::slice::from_raw_parts(array.address as *const i32, array.count() as usize)
            },
            _ => &[],
        };
        let (a, out) = (self.shape(Operand::A), self.shape(Operand::Out));
        let length = if self.cut == Cut::K { a[1] } else { out[self.cut as usize] };
        Groups::check_ends("offsets", values(Operand::Offsets), length)?;
        Groups::check_indices("rows", values(Operand::Rows), a[0], false)?;
        let places = values(Operand::OutRows);
        Groups::check_indices("out_rows", places, places.len() as u64, true)
    }
}
