//! Matrices within a slice or a device vector.

use macrotile_runtime::{Error, Result};

use crate::{
    call::matrix::RawMatrix,
    typed::{element::Element, queue::DeviceVec},
};

/// Where a matrix's elements lie, counted in elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    sides: [usize; 2],
    row_major: bool,
    ld: usize,
    step: usize,
    offset: usize,
    /// The count and the stride.
    batch: Option<(usize, usize)>,
    conjugate: bool,
}

impl Shape {
    /// Each column is contiguous, as in BLAS.
    pub fn column_major(rows: usize, columns: usize) -> Self {
        let sides = [rows, columns];
        Self {
            sides,
            row_major: false,
            ld: rows,
            step: 1,
            offset: 0,
            batch: None,
            conjugate: false,
        }
    }

    /// Each row is contiguous, as in C and NumPy.
    pub fn row_major(rows: usize, columns: usize) -> Self {
        Self::column_major(columns, rows).transposed()
    }

    /// Sets the distance between columns, or between rows if it is row-major. Only the inputs of a
    /// batch may overlap themselves.
    pub fn ld(self, ld: usize) -> Self {
        Self { ld, ..self }
    }

    /// Makes it every other element of each row, or of each column if it is column-major, and
    /// doubles the distance between those. That is how a factor and its interleaved gate lie, with
    /// offsets one apart.
    pub fn interleaved(self) -> Self {
        Self { ld: self.ld.saturating_mul(2), step: 2, ..self }
    }

    /// Sets the index of the first element.
    pub fn offset(self, offset: usize) -> Self {
        Self { offset, ..self }
    }

    /// Makes it `count` matrices, `stride` apart. A stride of 0 repeats an input.
    pub fn batch(self, count: usize, stride: usize) -> Self {
        Self { batch: Some((count, stride)), ..self }
    }

    /// The transpose, on the same elements.
    pub fn transposed(mut self) -> Self {
        self.sides.reverse();
        Self { row_major: !self.row_major, ..self }
    }

    /// The conjugate transpose of an input that is stored in the same order as the result.
    pub fn adjoint(self) -> Self {
        Self { conjugate: !self.conjugate, ..self.transposed() }
    }

    /// The axis along which it is contiguous, if it is made of whole lines of this length.
    pub(super) fn axis_of_lines(&self, length: usize) -> Option<usize> {
        let axis = usize::from(self.row_major);
        let distances = [self.ld, self.offset, self.batch.map_or(0, |batch| batch.1)];
        let is_whole = distances.iter().all(|distance| distance.is_multiple_of(length));
        (is_whole && self.step == 1 && self.sides[axis] == length).then_some(axis)
    }

    fn strides(&self) -> [usize; 2] {
        if self.row_major { [self.ld, self.step] } else { [self.step, self.ld] }
    }

    /// Checks that the matrix, moved by `shift`, lies within `len` elements.
    fn check_bounds(&self, shift: usize, len: usize) -> Result<()> {
        let (count, stride) = self.batch.unwrap_or((1, 0));
        let ([rows, columns], [down, across]) = (self.sides, self.strides());
        let axes = [(rows, down), (columns, across), (count, stride)];
        if axes.iter().any(|axis| axis.0 == 0) {
            return Ok(());
        }
        let reach = axes.map(|(side, stride)| (side - 1).saturating_mul(stride));
        let needed = reach.into_iter().chain([self.offset, shift]).fold(1, usize::saturating_add);
        match needed <= len {
            true => Ok(()),
            false => Err(Error::argument(
                "view",
                format!("it needs {needed} elements, and the buffer has {len}"),
            )),
        }
    }
}

/// A matrix or a batch that is known to lie within `S`: a borrowed slice or [`DeviceVec`].
#[derive(Clone, Debug)]
pub struct View<S> {
    pub(crate) storage: S,
    len: usize,
    shape: Shape,
    offsets: Option<Vec<usize>>,
}

impl<S> View<S> {
    pub(super) fn new(storage: S, len: usize, shape: Shape) -> Result<Self> {
        shape.check_bounds(0, len).map(|()| Self { storage, len, shape, offsets: None })
    }

    /// Makes it a batch with one entry at each of these offsets from where it is now.
    pub fn at_offsets(self, offsets: &[usize]) -> Result<Self> {
        if self.entries().is_some() {
            return Err(Error::argument("view", "it is a batch already"));
        }
        self.shape.check_bounds(offsets.iter().copied().max().unwrap_or(0), self.len)?;
        Ok(Self { offsets: Some(offsets.to_vec()), ..self })
    }

    /// The same view, with its storage known by another name.
    pub(super) fn map<Other>(self, rename: impl FnOnce(S) -> Other) -> View<Other> {
        let Self { storage, len, shape, offsets } = self;
        View { storage: rename(storage), len, shape, offsets }
    }

    /// The number of entries, if it is a batch.
    pub(crate) fn entries(&self) -> Option<usize> {
        self.offsets.as_ref().map(Vec::len).or(self.shape.batch.map(|batch| batch.0))
    }

    pub(super) fn offsets(&self) -> Option<&[usize]> {
        self.offsets.as_deref()
    }

    /// The view without its offsets, given the address of its storage.
    pub(crate) fn raw<T: Element>(&self, storage: u64) -> RawMatrix {
        let wide = |pair: [usize; 2]| pair.map(|value| value as u64);
        // Only an empty view can start past the end.
        let address = storage + (self.shape.offset.min(self.len) * size_of::<T>()) as u64;
        RawMatrix {
            batch_stride: self
                .shape
                .batch
                .filter(|batch| batch.0 > 1)
                .map_or(0, |batch| batch.1 as u64),
            conjugate: self.shape.conjugate,
            ..RawMatrix::new(address, T::DTYPE, wide(self.shape.sides), wide(self.shape.strides()))
        }
    }
}

impl<'a, T: Element> View<&'a [T]> {
    /// A matrix in host memory, to read.
    pub fn host(values: &'a [T], shape: Shape) -> Result<Self> {
        Self::new(values, values.len(), shape)
    }
}

impl<'a, T: Element> View<&'a mut [T]> {
    /// A matrix in host memory, to write.
    pub fn host_mut(values: &'a mut [T], shape: Shape) -> Result<Self> {
        let len = values.len();
        Self::new(values, len, shape)
    }
}

impl<T: Element> DeviceVec<T> {
    /// A matrix in this vector, to read.
    pub fn view(&self, shape: Shape) -> Result<View<&Self>> {
        View::new(self, self.len(), shape)
    }

    /// A matrix in this vector, to write.
    pub fn view_mut(&mut self, shape: Shape) -> Result<View<&mut Self>> {
        let len = self.len();
        View::new(self, len, shape)
    }
}
