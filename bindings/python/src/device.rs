//! A device, and the three ways in which the package uses it.

use std::{path::PathBuf, sync::Arc};

use macrotile::{
    Arithmetic, Buffer, Context, DType, DeviceId, Error, HostArrays, RawStream,
    backend::{Command, Transfer},
    formats::Source,
    offsets,
};
use parking_lot::Mutex;
use pyo3::{exceptions::PyValueError, prelude::*};

use crate::{
    array::Array,
    dlpack,
    launches::Launches,
    outcome::{detached, rejected, to_python},
    product::Product,
    settings,
};

/// Python has no argument for the device, and its package has no `macrotile` command.
fn failure_to_open(id: DeviceId, error: Error) -> PyErr {
    to_python(match error {
        Error::Missing { what, remedy }
            if (id == DeviceId::Auto || remedy.contains("`macrotile "))
                && !remedy.contains("`macrotile generate") =>
        {
            let remedy = "set MACROTILE_DEVICE to a GPU, such as hip:0 or cuda:0, or to \
                          emulator:gfx942 to run on the CPU";
            Error::Missing { what, remedy: remedy.into() }
        }
        other => other,
    })
}

/// An open device.
#[pyclass(frozen, module = "macrotile._native")]
pub struct Device {
    context: Arc<Context>,
    host: Mutex<Option<HostArrays>>,
}

/// Device memory for a result or a copy.
#[pyclass(frozen, module = "macrotile._native")]
pub struct Memory(Arc<Buffer>);

#[pymethods]
impl Memory {
    #[getter]
    fn address(&self) -> u64 {
        self.0.address()
    }

    /// A DLPack capsule for an array in this memory.
    fn export<'py>(
        &self,
        py: Python<'py>,
        array: Array,
        device: (i32, i32),
    ) -> PyResult<Bound<'py, PyAny>> {
        dlpack::export(py, self.0.clone(), array.0, device)
    }
}

#[pymethods]
impl Device {
    /// With no name, takes `MACROTILE_DEVICE`, or else the first GPU.
    #[new]
    fn new(py: Python, name: Option<&str>) -> PyResult<Self> {
        let id =
            name.map_or_else(|| DeviceId::from_env().map(Option::unwrap_or_default), str::parse);
        let id = id.map_err(to_python)?;
        let context = settings::open(py, id, |error| failure_to_open(id, error))?;
        Ok(Self { context, host: Mutex::default() })
    }

    /// Whether its matrix units take float16 subnormals as zero.
    #[getter]
    fn flushes_float16(&self) -> bool {
        let arch = self.context.device().info().target.arch;
        Arithmetic::of(arch, DType::F16).flushes(DType::F16)
    }

    /// Readies the kernels of a problem list or trace.
    fn warm_up(&self, py: Python, list: PathBuf) -> PyResult<()> {
        let warm_up = || {
            let workloads = Source::read(&list)?.problems_for(self.context.selector().arch())?;
            self.context.warm_up(&Vec::from_iter(workloads.iter().map(|row| row.problem)))
        };
        detached(py, || warm_up().map_err(to_python))
    }

    /// Enqueues a product of device arrays, and returns it for repeating.
    fn multiply(
        &self,
        product: Product,
        tf32: bool,
        stream: usize,
        allocate: &Bound<PyAny>,
    ) -> PyResult<Launches> {
        let Product { mut gemm, order } = product;
        gemm.tf32 = tf32;
        Launches::first(self.context.clone(), &gemm, order, stream, allocate)
    }

    /// Multiplies host arrays, and waits.
    fn multiply_host(&self, py: Python, product: Product) -> PyResult<()> {
        detached(py, || {
            let mut slot = self.host.lock();
            let host = slot.take().map_or_else(|| HostArrays::new(self.context.clone()), Ok);
            // SAFETY: the package passes live host arrays.
            unsafe { slot.insert(host.map_err(to_python)?).run(&product.gemm) }.map_err(rejected)
        })
    }

    fn allocate(&self, bytes: usize) -> PyResult<Memory> {
        Ok(Memory(Arc::new(self.context.device().alloc(bytes).map_err(to_python)?)))
    }

    /// Enqueues `to[...] = source` on the null stream, for arrays whose framework cannot do it.
    fn assign(&self, py: Python, to: Array, source: Array) -> PyResult<()> {
        let (Array(to), Array(source)) = (to, source);
        let source = source.broadcast(&to.shape);
        let source = source.ok_or_else(|| PyValueError::new_err("the shapes do not broadcast"))?;
        let element = to.dtype.bytes() as i64;
        let strides =
            source.strides.iter().zip(&to.strides).map(|(from, to)| [from * element, to * element]);
        let mut axes: Vec<_> = to.shape.iter().copied().zip(strides).collect();
        // One copy can walk one axis, and only forwards.
        let forwards = (0..axes.len()).filter(|&axis| axes[axis].1.iter().all(|&pitch| pitch > 0));
        let longest = forwards.max_by_key(|&axis| axes[axis].0);
        let (count, pitches) = longest.map_or((1, [element; 2]), |axis| axes.remove(axis));
        let copy = |[from_offset, to_offset]: [i64; 2]| {
            let line = Transfer {
                from: source.address.wrapping_add_signed(from_offset),
                from_pitch: pitches[0] as usize,
                to: to.address.wrapping_add_signed(to_offset),
                to_pitch: pitches[1] as usize,
                column_bytes: element as usize,
                columns: count as usize,
            };
            // SAFETY: the package passes live arrays of this device and of one type.
            unsafe {
                self.context.device().backend().enqueue(Command::Copy(line), RawStream::default())
            }
        };
        detached(py, || offsets(&axes).try_for_each(copy).map_err(to_python))
    }

    /// Waits for the null stream.
    fn synchronize(&self, py: Python) -> PyResult<()> {
        let backend = self.context.device().backend();
        // SAFETY: the null stream is always live.
        detached(py, || unsafe { backend.synchronize(RawStream::default()) }.map_err(to_python))
    }
}
