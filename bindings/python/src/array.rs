//! An array of any rank, as Python describes it.

use std::ops::Range;

use macrotile::DType;
use pyo3::{
    exceptions::{PyTypeError, PyValueError},
    prelude::*,
};

/// An element type, by the name that NumPy and PyTorch share.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Type(pub DType);

const NAMES: [(DType, &str); 12] = [
    (DType::Bf16, "bfloat16"),
    (DType::F16, "float16"),
    (DType::F32, "float32"),
    (DType::F64, "float64"),
    (DType::C32, "complex64"),
    (DType::C64, "complex128"),
    (DType::I8, "int8"),
    (DType::I32, "int32"),
    (DType::F8E4M3, "float8_e4m3fn"),
    (DType::F8E5M2, "float8_e5m2"),
    (DType::F8E4M3Fnuz, "float8_e4m3fnuz"),
    (DType::F8E5M2Fnuz, "float8_e5m2fnuz"),
];

impl Type {
    pub fn name(self) -> &'static str {
        NAMES.iter().find(|entry| entry.0 == self.0).map_or(self.0.name(), |entry| entry.1)
    }
}

impl FromPyObject<'_, '_> for Type {
    type Error = PyErr;

    fn extract(object: Borrowed<PyAny>) -> PyResult<Self> {
        let name: &str = object.extract()?;
        NAMES.iter().find(|entry| entry.1 == name).map(|entry| Self(entry.0)).ok_or_else(|| {
            let known = NAMES.map(|entry| entry.1).join(", ");
            PyTypeError::new_err(format!("{name} is not one of {known}"))
        })
    }
}

/// Strides are in elements.
#[derive(Clone, PartialEq, Eq)]
pub struct Array {
    pub address: u64,
    pub dtype: DType,
    pub shape: Vec<u64>,
    pub strides: Vec<i64>,
    pub conjugate: bool,
}

impl FromPyObject<'_, '_> for Array {
    type Error = PyErr;

    fn extract(object: Borrowed<PyAny>) -> PyResult<Self> {
        let (address, Type(dtype), shape, strides, conjugate) = object.extract()?;
        let array = Self { address, dtype, shape, strides, conjugate };
        match array.shape.len() == array.strides.len() {
            true => Ok(array),
            false => Err(PyValueError::new_err("an array needs one stride for each axis")),
        }
    }
}

impl Array {
    /// The same elements repeated to `shape`, by NumPy's rule. Axes of length 1 get a stride of 0.
    pub fn broadcast(mut self, name: &str, shape: &[u64]) -> PyResult<Self> {
        let mut pairs = self.shape.iter().rev().zip(shape.iter().rev());
        if self.shape.len() > shape.len() || pairs.any(|(&own, &side)| own != 1 && own != side) {
            let message =
                format!("{name} has shape {:?}, which does not broadcast to {shape:?}", self.shape);
            return Err(PyValueError::new_err(message));
        }
        for (stride, _) in self.strides.iter_mut().zip(&self.shape).filter(|axis| *axis.1 <= 1) {
            *stride = 0;
        }
        self.strides.splice(..0, std::iter::repeat_n(0, shape.len() - self.shape.len()));
        shape.clone_into(&mut self.shape);
        Ok(self)
    }

    /// Adds an axis of length 1 that has `after` axes after it.
    pub fn insert_axis(&mut self, after: usize) {
        self.shape.insert(self.shape.len() - after, 1);
        self.strides.insert(self.strides.len() - after, 0);
    }

    /// The bytes from the first element to the last. No stride may be negative.
    pub fn span(&self) -> Range<u64> {
        if self.shape.contains(&0) {
            return self.address..self.address;
        }
        let reach =
            self.shape.iter().zip(&self.strides).map(|(side, &stride)| (side - 1) * stride as u64);
        self.address..self.address + (1 + reach.sum::<u64>()) * self.dtype.bytes() as u64
    }

    /// Whether the strides nest, which proves that no two elements share an address.
    pub fn is_distinct(&self) -> bool {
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
