//! The lines of a packed weight, to and from bytes in host memory.

use macrotile::{PackedLines, Packing};
use pyo3::{exceptions::PyValueError, prelude::*, types::PyBytes};

use crate::{
    array::Type,
    outcome::{detached, to_python},
};

/// Every method takes whole lines, one after another. Values and scales are the bytes of float32s.
#[pyclass(frozen, module = "macrotile._native")]
pub struct Lines {
    packing: Packing,
    lines: PackedLines,
}

#[pymethods]
impl Lines {
    #[new]
    fn new(dtype: Type, format: &str, group_size: Option<u32>, k: u64) -> PyResult<Self> {
        let packing = format.parse().and_then(|format| Packing::new(format, group_size));
        let packing = packing.map_err(to_python)?;
        Ok(Self { packing, lines: PackedLines::new(packing, dtype.0, k).map_err(to_python)? })
    }

    /// The format with its size of group, as an array's description has it.
    #[getter]
    fn packing(&self) -> String {
        self.packing.to_string()
    }

    #[getter]
    fn format(&self) -> String {
        self.packing.format().to_string()
    }

    #[getter]
    fn group_size(&self) -> u32 {
        self.packing.group_size()
    }

    #[getter]
    fn line_bytes(&self) -> usize {
        self.lines.line_bytes()
    }

    fn quantize(&self, py: Python, values: &[u8]) -> PyResult<Vec<u8>> {
        detached(py, || self.lines.quantize(&floats(values)?).map_err(to_python))
    }

    fn pack(&self, py: Python, codes: &[u8], scales: &[u8], zeros: &[u8]) -> PyResult<Vec<u8>> {
        detached(py, || self.lines.pack(codes, &floats(scales)?, zeros).map_err(to_python))
    }

    fn dequantize<'py>(&self, py: Python<'py>, packed: &[u8]) -> PyResult<Bound<'py, PyBytes>> {
        let values = detached(py, || self.lines.dequantize(packed).map_err(to_python))?;
        Ok(PyBytes::new(py, &Vec::from_iter(values.into_iter().flat_map(f32::to_ne_bytes))))
    }
}

fn floats(bytes: &[u8]) -> PyResult<Vec<f32>> {
    match bytes.as_chunks() {
        (words, []) => Ok(words.iter().copied().map(f32::from_ne_bytes).collect()),
        _ => Err(PyValueError::new_err("the bytes are not whole float32 values")),
    }
}
