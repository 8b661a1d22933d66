//! A call of `matmul` as the package spells it, and its types in Python's names.

use macrotile::{Activation, ArrayGemm, Complex64, DType, Operand};
use pyo3::{
    exceptions::{PyTypeError, PyValueError},
    prelude::*,
    types::{PyDict, PyFloat, PyInt},
};

use crate::{
    array::{Array, Type},
    outcome::{rejected, to_python},
};

/// The shape and the element type of `a @ b`, or of its groups. The type is `dtype`, or else the
/// default.
#[pyfunction(signature = (a, b, dtype, offsets=None, rows=None))]
pub fn result_of(
    a: Array,
    b: Array,
    dtype: Option<Type>,
    offsets: Option<Array>,
    rows: Option<Array>,
) -> PyResult<(Vec<u64>, &'static str)> {
    let (Array(a), Array(b)) = (a, b);
    let rows = rows.as_ref().map(|rows| &rows.0.shape[..]);
    let shape = match &offsets {
        Some(Array(ends)) => ArrayGemm::grouped_shape([&a.shape, &b.shape, &ends.shape], rows),
        None => ArrayGemm::result_shape(&a.shape, &b.shape),
    };
    Ok((shape.map_err(rejected)?, dtype.unwrap_or(Type(a.dtype.default_output())).name()))
}

/// Alpha or beta.
pub struct Number(pub Complex64);

impl FromPyObject<'_, '_> for Number {
    type Error = PyErr;

    fn extract(object: Borrowed<PyAny>) -> PyResult<Self> {
        // The general conversion looks for `__complex__` first, which is slow.
        match object.is_exact_instance_of::<PyInt>() || object.is_exact_instance_of::<PyFloat>() {
            true => Ok(Self(object.extract::<f64>()?.into())),
            false => object.extract().map(Self),
        }
    }
}

/// The arrays by their arguments' names, then alpha, beta and the activation.
pub struct Product {
    pub gemm: ArrayGemm,
    /// The arrays, as the package listed them.
    pub order: Vec<Operand>,
}

impl FromPyObject<'_, '_> for Product {
    type Error = PyErr;

    fn extract(object: Borrowed<PyAny>) -> PyResult<Self> {
        let (arrays, Number(alpha), Number(beta), activation): (
            Bound<PyDict>,
            _,
            _,
            Option<String>,
        ) = object.extract()?;
        let (mut gemm, mut order) = (ArrayGemm::default(), Vec::new());
        (gemm.alpha, gemm.beta) = (alpha, beta);
        gemm.activation =
            activation.map_or(Ok(Activation::None), |name| name.parse()).map_err(to_python)?;
        for (name, array) in arrays {
            let name: &str = name.extract()?;
            let operand = Operand::ALL.into_iter().find(|operand| operand.name() == name);
            let operand =
                operand.ok_or_else(|| PyValueError::new_err(format!("{name} is no operand")))?;
            let Array(array) = array.extract().map_err(|error: PyErr| {
                PyTypeError::new_err(format!("{name}: {}", error.value(object.py())))
            })?;
            gemm.set(operand, array);
            order.push(operand);
        }
        check_types(&gemm)?;
        Ok(Self { gemm, order })
    }
}

fn check_types(gemm: &ArrayGemm) -> PyResult<()> {
    let dtype = |operand| gemm.get(operand).map(|array| array.dtype);
    let (Some(input), Some(output)) = (dtype(Operand::A), dtype(Operand::Out)) else {
        return Err(PyValueError::new_err("a product needs a and out"));
    };
    let name = |dtype| Type(dtype).name();
    for (operand, array) in gemm.arrays() {
        let (needed, reason) = match operand {
            Operand::B if input.pairs_with(array.dtype) => continue,
            Operand::A | Operand::B => (input, "a is"),
            Operand::Gate => (dtype(Operand::B).unwrap_or(input), "b is"),
            Operand::Bias if array.dtype == DType::F32 && output.bytes() < 4 => continue,
            Operand::C | Operand::Out | Operand::Aux | Operand::Bias => (output, "the result is"),
            Operand::GateBias => (dtype(Operand::Bias).unwrap_or(array.dtype), "bias is"),
            Operand::ScaleA
            | Operand::ScaleB
            | Operand::GateScale
            | Operand::ScaleOut
            | Operand::Amax => (DType::F32, "must be"),
            Operand::Offsets | Operand::Rows | Operand::OutRows => (DType::I32, "must be"),
            Operand::Alpha | Operand::Beta => (input.compute().scalar(), "must be"),
        };
        if array.dtype != needed {
            let (given, needed) = (name(array.dtype), name(needed));
            return Err(PyTypeError::new_err(format!(
                "{operand} is {given}, and {reason} {needed}"
            )));
        }
    }
    if !input.can_give(output) {
        let message = format!("{} inputs cannot give {}", name(input), name(output));
        return Err(PyTypeError::new_err(message));
    }
    Ok(())
}
