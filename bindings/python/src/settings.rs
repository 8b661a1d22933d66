//! What applies to all of a process's devices, and the opening of one under it.

use std::{
    path::PathBuf,
    sync::{Arc, Weak},
};

use macrotile::{Bundle, Context, DeviceId, environment};
use parking_lot::Mutex;
use pyo3::{exceptions::PyRuntimeError, prelude::*};

use crate::outcome::{detached, to_python};

struct Settings {
    /// Until this is set, the environment decides.
    batch_invariant: Option<bool>,
    bundle: Option<PathBuf>,
    opened: Vec<Weak<Context>>,
}

/// Only locked by a thread that is attached to Python, so `os.fork` never finds it held.
static SETTINGS: Mutex<Settings> =
    Mutex::new(Settings { batch_invariant: None, bundle: None, opened: Vec::new() });

/// Opens a device, with any bundle. `explain` rewords a failure.
pub fn open(
    py: Python,
    id: DeviceId,
    explain: impl FnOnce(macrotile::Error) -> PyErr + Send,
) -> PyResult<Arc<Context>> {
    let bundle = SETTINGS.lock().bundle.clone();
    let open = || match bundle {
        Some(directory) => macrotile::open_bundle(id, Bundle::open(directory)?),
        None => macrotile::open(id),
    };
    let context = Arc::new(detached(py, || open().map_err(explain))?);
    let mut settings = SETTINGS.lock();
    if let Some(on) = settings.batch_invariant {
        context.set_batch_invariant(on);
    }
    settings.opened.push(Arc::downgrade(&context));
    Ok(context)
}

#[pyfunction]
pub fn set_batch_invariant(on: bool) {
    let mut settings = SETTINGS.lock();
    settings.batch_invariant = Some(on);
    settings.opened.iter().filter_map(Weak::upgrade).for_each(|it| it.set_batch_invariant(on));
}

#[pyfunction]
pub fn is_batch_invariant() -> PyResult<bool> {
    let chosen = SETTINGS.lock().batch_invariant;
    chosen.map_or_else(environment::batch_invariant, Ok).map_err(to_python)
}

#[pyfunction]
pub fn use_bundle(directory: PathBuf) -> PyResult<()> {
    // The program may change its directory before it opens a device.
    let directory = std::path::absolute(directory)?;
    Bundle::open(&directory).map_err(to_python)?;
    let mut settings = SETTINGS.lock();
    if !settings.opened.is_empty() && settings.bundle.as_ref() != Some(&directory) {
        return Err(PyRuntimeError::new_err("use_bundle must come before a device's first use"));
    }
    settings.bundle = Some(directory);
    Ok(())
}
