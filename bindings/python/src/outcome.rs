//! The library's errors and warnings, as Python's.

use std::ffi::CString;

use macrotile::{DType, Error, Rejection, fork, warnings};
use pyo3::{
    create_exception,
    exceptions::{PyMemoryError, PyRuntimeError, PyRuntimeWarning, PyValueError},
    prelude::*,
};

use crate::array::Type;

create_exception!(
    _native,
    LayoutError,
    PyValueError,
    "The named operand must first be copied to this shape."
);

pub fn to_python(error: Error) -> PyErr {
    match error {
        // One format shares its name with a type, and keeps it in Python.
        Error::Argument { argument: "format" | "group_size", .. } => {
            PyValueError::new_err(error.to_string())
        }
        Error::Argument { argument, rule } => {
            PyValueError::new_err(format!("bad {}: {}", keyword(argument), with_numpy_types(&rule)))
        }
        Error::OutOfMemory(_) => PyMemoryError::new_err(error.to_string()),
        _ => PyRuntimeError::new_err(error.to_string()),
    }
}

/// What a caller in Python sets, for an argument that the library names as BLAS does.
fn keyword(argument: &str) -> &str {
    match argument {
        "device" => "MACROTILE_DEVICE",
        "type" | "lda" | "stride_a" => "a",
        "ldb" | "stride_b" => "b",
        "ldc" | "stride_c" => "c",
        "d" | "ldd" | "stride_d" => "out",
        "batching" => "offsets",
        "scale_d" => "scale_out",
        "values" => "b",
        "output" => "out_dtype",
        "m" | "n" | "k" | "batch" => "shape",
        other => other,
    }
}

/// A rule with each of the library's names for a type replaced, such as `c32` by `complex64`.
fn with_numpy_types(rule: &str) -> String {
    let translate = |piece: &str| {
        let word = piece.trim_end_matches([' ', ',']);
        let dtype = word.parse::<DType>().ok().filter(|dtype| dtype.name() == word);
        dtype.map_or(piece.into(), |dtype| piece.replace(word, Type(dtype).name()))
    };
    rule.split_inclusive(' ').map(translate).collect()
}

pub fn rejected(rejection: Rejection) -> PyErr {
    match rejection {
        Rejection::Shape(message) => PyValueError::new_err(message),
        Rejection::Layout(operand, shape) => LayoutError::new_err((operand.name(), shape)),
        Rejection::Failure(error) => to_python(error),
    }
}

/// Calls the library while other Python threads run, and then issues its warnings.
pub fn detached<T: Send>(py: Python, work: impl FnOnce() -> PyResult<T> + Send) -> PyResult<T> {
    let (outcome, messages) = py.detach(|| {
        warnings::collect(|| {
            let _call = fork::enter().map_err(to_python)?;
            work()
        })
    });
    for message in messages {
        let text = CString::new(message.replace('\0', " "))?;
        PyErr::warn(py, &py.get_type::<PyRuntimeWarning>(), &text, 1)?;
    }
    outcome
}
