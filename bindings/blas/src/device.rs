//! Which calls go to the device, and what happens when it fails.

use std::{
    ffi::c_int,
    sync::{
        OnceLock,
        atomic::{AtomicBool, Ordering},
    },
};

use macrotile::{
    Block, DeviceId, Error, HostGemm, Operands, Problem, Residence, Result, Tiling,
    environment::memory_limit, fork, warnings,
};
use macrotile_interpose::HeldExceptions;
use parking_lot::Mutex;

use crate::call::{Call, Number};

/// Below this much arithmetic, a call's fixed cost on the device is more than a CPU needs.
const LEAST_FLOPS: f64 = 1e9;
/// Below this much arithmetic for each byte moved, the bus is slower than a CPU.
const LEAST_FLOPS_PER_BYTE: f64 = 32.0;
/// `FE_TONEAREST`.
const TO_NEAREST: c_int = 0;

unsafe extern "C" {
    safe fn fegetround() -> c_int;
}

/// Tries the device. Returns the parts of the call that are still to do, or nothing if C is
/// untouched. `has_blas` says whether the CPU's alternative is a BLAS, and not plain loops.
///
/// # Safety
/// The call must be checked, and its matrices as it says.
pub unsafe fn gemm<T: Number>(call: &Call<T>, has_blas: bool) -> Option<Vec<Call<T>>> {
    static ASKED: OnceLock<bool> = OnceLock::new();
    if call.changes_nothing() {
        return Some(Vec::new());
    }
    let asked = *ASKED.get_or_init(|| DeviceId::from_env().map_or(true, |id| id.is_some()));
    // Interval arithmetic sets a rounding direction, which the device would not follow.
    if !(asked || repays_transfer(call, has_blas)) || fegetround() != TO_NEAREST {
        return None;
    }
    let _held = HeldExceptions::hold();
    // A BLAS may allow what kernels do not, such as a C that overlaps A.
    let (problem, operands) = call.lower().ok()?;
    operands.validate(&problem).ok()?;

    // SAFETY: passed on to the caller.
    let left = warnings::deferred(|| unsafe { run(&problem, &operands, asked) })?;
    let untouched = left == [[0..problem.m, 0..problem.n]];
    (!untouched).then(|| left.into_iter().map(|block| call.block(block)).collect())
}

/// The blocks of C that the device did not write, or nothing if there is no device.
unsafe fn run(problem: &Problem, operands: &Operands, asked: bool) -> Option<Vec<Block>> {
    static HOST: OnceLock<Option<Mutex<HostGemm>>> = OnceLock::new();
    let _call = fork::enter().inspect_err(warn).ok()?;
    let host = HOST.get_or_init(|| match open() {
        // A machine without a GPU is no news, unless one was asked for.
        Err(Error::Missing { .. }) if !asked => None,
        opened => opened.inspect_err(warn).ok().map(Mutex::new),
    });
    // SAFETY: passed on to the caller.
    match unsafe { host.as_ref()?.lock().run_raw(problem, operands, Residence::Host) } {
        Ok(()) => Some(Vec::new()),
        Err(failure) => {
            warn(&failure.cause);
            Some(failure.blocks)
        }
    }
}

fn repays_transfer<T: Number>(call: &Call<T>, has_blas: bool) -> bool {
    let [m, n, k] = [call.m, call.n, call.k].map(|size| size as f64);
    let flops = m * n * k * if T::DTYPE.is_complex() { 8.0 } else { 2.0 };
    let bytes = (m * k + k * n + m * n) * size_of::<T>() as f64;
    // Plain loops are far slower than a BLAS.
    let ease = if has_blas { 1.0 } else { 32.0 };
    call.alpha != T::zero() && flops * ease >= LEAST_FLOPS.max(bytes * LEAST_FLOPS_PER_BYTE)
}

fn open() -> Result<HostGemm> {
    let tiling = Tiling { memory_limit: memory_limit()?, ..Tiling::default() };
    HostGemm::new(macrotile::open(DeviceId::from_env()?.unwrap_or_default())?, tiling)
}

fn warn(error: &Error) {
    static WARNED: AtomicBool = AtomicBool::new(false);
    if !WARNED.swap(true, Ordering::Relaxed) {
        macrotile::warn!("using the CPU instead: {error}");
    }
}
