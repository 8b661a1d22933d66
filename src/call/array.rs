//! An array of any rank, by its shape and strides.

use std::borrow::Cow;

use macrotile_runtime::{DType, Packing};

/// An array at an address that nothing checks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RawArray {
    /// The element whose indices are all 0.
    pub address: u64,
    /// The element type.
    pub dtype: DType,
    /// The length of each axis.
    pub shape: Vec<u64>,
    /// For each axis, the elements from one index to the next.
    pub strides: Vec<i64>,
    /// Whether each element is conjugated as it is read.
    pub conjugate: bool,
    /// If it is a packed weight, how. Its shape then ends in k and n, and its strides count bytes.
    /// The one along k is 1.
    pub packing: Option<Packing>,
}

impl RawArray {
    /// An array without gaps, whose last axis is contiguous.
    pub fn row_major(address: u64, dtype: DType, shape: &[u64]) -> Self {
        let stride = |axis: usize| {
            shape[axis + 1..].iter().fold(1, |count: i64, &side| count.saturating_mul(side as i64))
        };
        let strides = (0..shape.len()).map(stride).collect();
        Self { address, dtype, shape: shape.into(), strides, conjugate: false, packing: None }
    }

    /// What lies in memory: for a packed weight, an array of bytes, and for any other, itself.
    pub(crate) fn storage(&self) -> Cow<'_, Self> {
        let Some(packing) = self.packing else { return Cow::Borrowed(self) };
        let mut bytes = Self { dtype: DType::I8, packing: None, ..self.clone() };
        if let Some(k) = self.shape.len().checked_sub(2) {
            (bytes.shape[k], bytes.strides[k]) = (packing.line_bytes(self.shape[k]), 1);
        }
        Cow::Owned(bytes)
    }

    /// The same elements repeated to `shape`, if NumPy's rule allows it. Axes of length 1 get a
    /// stride of 0.
    pub fn broadcast(mut self, shape: &[u64]) -> Option<Self> {
        let mut pairs = self.shape.iter().rev().zip(shape.iter().rev());
        if self.shape.len() > shape.len() || pairs.any(|(&own, &side)| own != 1 && own != side) {
            return None;
        }
        for (stride, _) in self.strides.iter_mut().zip(&self.shape).filter(|axis| *axis.1 <= 1) {
            *stride = 0;
        }
        self.strides.splice(..0, std::iter::repeat_n(0, shape.len() - self.shape.len()));
        shape.clone_into(&mut self.shape);
        Some(self)
    }

    /// Adds an axis of length 1 that has `after` axes after it.
    pub(super) fn insert_axis(&mut self, after: usize) {
        self.shape.insert(self.shape.len() - after, 1);
        self.strides.insert(self.strides.len() - after, 0);
    }

    /// Drops leading axes of length 1 until there are at most `rank`.
    pub(super) fn squeeze_to(&mut self, rank: usize) {
        while self.shape.len() > rank && self.shape[0] == 1 {
            self.shape.remove(0);
            self.strides.remove(0);
        }
    }

    /// The lengths and the strides of its last two axes.
    pub(super) fn matrix_axes(&self) -> ([u64; 2], [i64; 2]) {
        let last = [self.shape.len() - 2, self.shape.len() - 1];
        (last.map(|axis| self.shape[axis]), last.map(|axis| self.strides[axis]))
    }

    /// The number of elements.
    pub fn count(&self) -> u64 {
        self.shape.iter().product()
    }

    /// The bytes from the first element to just past the last. No stride may be negative.
    pub(crate) fn span_bytes(&self) -> u64 {
        if self.packing.is_some() {
            return self.storage().span_bytes();
        }
        if self.shape.contains(&0) {
            return 0;
        }
        let reach =
            self.shape.iter().zip(&self.strides).map(|(side, &stride)| (side - 1) * stride as u64);
        (1 + reach.sum::<u64>()) * self.dtype.bytes() as u64
    }

    /// Whether the strides nest, which proves that no two elements share an address.
    pub(super) fn is_distinct(&self) -> bool {
        let axes = self.strides.iter().zip(&self.shape).filter(|axis| *axis.1 > 1);
        let mut axes: Vec<_> = axes.map(|(&stride, &side)| (stride as u64, side)).collect();
        axes.sort_unstable();
        let nest = |reach, (stride, side)| (stride > reach).then(|| reach + stride * (side - 1));
        self.shape.contains(&0) || axes.into_iter().try_fold(0, nest).is_some()
    }
}

/// For every index within `axes`, each a length with some strides, the offsets that it has.
pub fn offsets<const N: usize>(axes: &[(u64, [i64; N])]) -> impl Iterator<Item = [i64; N]> {
    (0..axes.iter().map(|axis| axis.0).product()).map(|mut index: u64| {
        axes.iter().fold([0; N], |sums, (side, strides)| {
            let position = (index % side) as i64;
            index /= side;
            std::array::from_fn(|which| sums[which] + position * strides[which])
        })
    })
}
