//! An array of any rank, as Python describes it.

use macrotile::{DType, Packing, RawArray};
use pyo3::{
    exceptions::{PyTypeError, PyValueError},
    prelude::*,
    pybacked::PyBackedStr,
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
    pub fn named(name: &str) -> PyResult<Self> {
        NAMES.iter().find(|entry| entry.1 == name).map(|entry| Self(entry.0)).ok_or_else(|| {
            let known = NAMES.map(|entry| entry.1).join(", ");
            PyTypeError::new_err(format!("{name} is not one of {known}"))
        })
    }

    /// Reads a name that may end in a colon and a packing.
    pub fn with_packing(name: &str) -> PyResult<(Self, Option<Packing>)> {
        match name.split_once(':') {
            None => Ok((Self::named(name)?, None)),
            Some((name, packing)) => {
                let packing =
                    packing.parse().map_err(|error| PyValueError::new_err(format!("{error}")));
                Ok((Self::named(name)?, Some(packing?)))
            }
        }
    }

    pub fn name(self) -> &'static str {
        NAMES.iter().find(|entry| entry.0 == self.0).map_or(self.0.name(), |entry| entry.1)
    }
}

impl FromPyObject<'_, '_> for Type {
    type Error = PyErr;

    fn extract(object: Borrowed<PyAny>) -> PyResult<Self> {
        Self::named(object.extract()?)
    }
}

/// An address, a type, a shape, strides in elements, and whether it is read conjugated. A packed
/// weight has a type such as `bfloat16:int4_g128`, and strides in bytes.
pub struct Array(pub RawArray);

impl FromPyObject<'_, '_> for Array {
    type Error = PyErr;

    fn extract(object: Borrowed<PyAny>) -> PyResult<Self> {
        let (address, name, shape, strides, conjugate): (_, PyBackedStr, _, _, _) =
            object.extract()?;
        let (Type(dtype), packing) = Type::with_packing(&name)?;
        let array = RawArray { address, dtype, shape, strides, conjugate, packing };
        match array.shape.len() == array.strides.len() {
            true => Ok(Self(array)),
            false => Err(PyValueError::new_err("an array needs one stride for each axis")),
        }
    }
}
