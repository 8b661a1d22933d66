//! A factor on the device: a view of plain elements, or of packed weights.

use std::marker::PhantomData;

use macrotile_runtime::{Error, PackedLines, Packing, Result};

use crate::{
    call::matrix::{Order, RawMatrix},
    typed::{
        element::Element,
        queue::{DeviceVec, Memory, Queue},
        view::{Shape, View},
    },
};

/// A factor or a gate whose values have the type `T`. A [`View`] of a [`DeviceVec`] converts to one.
pub struct Input<'a, T> {
    pub(super) view: View<&'a Memory>,
    pub(super) matrix: RawMatrix,
    element: PhantomData<T>,
}

impl<'a, T: Element> From<View<&'a DeviceVec<T>>> for Input<'a, T> {
    fn from(view: View<&'a DeviceVec<T>>) -> Self {
        let matrix = view.raw::<T>(view.storage.address());
        Self { view: view.map(|vec| &vec.memory), matrix, element: PhantomData }
    }
}

impl<'a, T> Input<'a, T> {
    /// The same matrix where a `U` is expected. The lowering checks its real type.
    pub(super) fn cast<U>(self) -> Input<'a, U> {
        Input { view: self.view, matrix: self.matrix, element: PhantomData }
    }
}

/// Packed weights on the device, which are multiplied as `T`: `f16` or `bf16`. They stand for lines
/// of k values, one after another.
pub struct PackedWeights<T> {
    bytes: DeviceVec<i8>,
    packing: Packing,
    k: usize,
    element: PhantomData<T>,
}

impl<T: Element> PackedWeights<T> {
    /// Copies whole lines, as [`PackedLines`] makes them for `T`, to new device memory.
    pub fn upload(queue: &Queue, packing: Packing, k: usize, lines: &[u8]) -> Result<Self> {
        let line_bytes = PackedLines::new(packing, T::DTYPE, k as u64)?.line_bytes();
        if k == 0 || !lines.len().is_multiple_of(line_bytes) {
            let rule = format!("{} bytes are not whole lines of {line_bytes}", lines.len());
            return Err(Error::argument("lines", rule));
        }
        let bytes = queue.upload(bytemuck::cast_slice(lines))?;
        Ok(Self { bytes, packing, k, element: PhantomData })
    }

    /// Rounds lines of k values to their nearest codes, and uploads them.
    pub fn quantize(queue: &Queue, packing: Packing, k: usize, values: &[f32]) -> Result<Self> {
        let lines = PackedLines::new(packing, T::DTYPE, k as u64)?.quantize(values)?;
        Self::upload(queue, packing, k, &lines)
    }

    /// A matrix among the values that they stand for. Each of its rows, or each of its columns if it
    /// is column-major, must be a whole line.
    pub fn view(&self, shape: Shape) -> Result<Input<'_, T>> {
        let (k, line_bytes) = (self.k as u64, self.packing.line_bytes(self.k as u64));
        let view =
            View::new(&self.bytes.memory, self.bytes.len() / line_bytes as usize * self.k, shape)?;
        let values = view.raw::<i8>(0);
        let Some(along_k) = shape.axis_of_lines(self.k) else {
            return Err(Error::argument("view", format!("it must be made of whole lines of {k}")));
        };
        let in_bytes = |count: u64| (count / k).saturating_mul(line_bytes);
        let mut strides = values.strides.map(in_bytes);
        strides[along_k] = 1;
        let matrix = RawMatrix {
            address: self.bytes.address() + in_bytes(values.address),
            dtype: T::DTYPE,
            strides,
            batch_stride: in_bytes(values.batch_stride),
            order: Some(if along_k == 1 { Order::RowMajor } else { Order::ColumnMajor }),
            packing: Some(self.packing),
            ..values
        };
        Ok(Input { view, matrix, element: PhantomData })
    }
}
