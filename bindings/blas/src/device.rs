//! Which calls go to the device, and what happens when it fails.

use std::{
    env,
    ffi::c_int,
    io::{Write, stderr},
    process,
    sync::{Once, OnceLock},
};

use macrotile::{Block, DeviceId, Error, HostGemm, Residence, Result, Tiling};
use parking_lot::Mutex;

use crate::{Number, call::Call, cpu};

/// Below this much arithmetic, a call's fixed cost on the device is more than a CPU needs.
const LEAST_FLOPS: f64 = 1e9;
/// Below this much arithmetic for each byte moved, the bus is slower than a CPU.
const LEAST_FLOPS_PER_BYTE: f64 = 32.0;

struct Shared {
    host: Mutex<HostGemm>,
    /// A GPU's context does not survive `fork`.
    process: u32,
}

/// While it lives, our own arithmetic neither traps nor leaves flags. Fortran programs often trap
/// on division by zero, and report any flag that is set when they stop.
#[repr(C, align(16))]
struct HeldExceptions([u8; 128]);

unsafe extern "C" {
    fn feholdexcept(saved: *mut [u8; 128]) -> c_int;
    fn fesetenv(saved: *const [u8; 128]) -> c_int;
}

impl HeldExceptions {
    fn new() -> Self {
        let mut held = Self([0; 128]);
        // SAFETY: the buffer is larger than any `fenv_t`.
        unsafe { feholdexcept(&raw mut held.0) };
        held
    }
}

impl Drop for HeldExceptions {
    fn drop(&mut self) {
        // SAFETY: `new` saved an environment here.
        unsafe { fesetenv(&raw const self.0) };
    }
}

/// Tries the device. Returns the blocks of C that are still to do, or nothing if it was not tried.
///
/// # Safety
/// As for [`Call::run`].
pub unsafe fn gemm<T: Number>(call: &Call<T>) -> Option<Vec<Block>> {
    static ASKED: OnceLock<bool> = OnceLock::new();
    static SHARED: OnceLock<Option<Shared>> = OnceLock::new();
    let asked = *ASKED.get_or_init(|| DeviceId::from_env().map_or(true, |id| id.is_some()));
    if !asked && !repays_transfer(call) {
        return None;
    }
    let _held = HeldExceptions::new();
    let shared = SHARED.get_or_init(|| match open() {
        Ok(host) => Some(Shared { host: Mutex::new(host), process: process::id() }),
        // A machine without a GPU is no news, unless one was asked for.
        Err(Error::Missing { .. }) if !asked => None,
        Err(error) => {
            warn(&error);
            None
        }
    });
    let shared = shared.as_ref().filter(|shared| shared.process == process::id())?;
    let (problem, operands) = call.describe();
    // SAFETY: passed on to the caller.
    match unsafe { shared.host.lock().run_raw(&problem, &operands, Residence::Host) } {
        Ok(()) => Some(Vec::new()),
        Err(failure) => {
            warn(&failure.cause);
            Some(failure.blocks)
        }
    }
}

fn repays_transfer<T: Number>(call: &Call<T>) -> bool {
    let [m, n, k] = [call.m, call.n, call.k].map(f64::from);
    let flops = m * n * k * if T::DTYPE.is_complex() { 8.0 } else { 2.0 };
    let bytes = (m * k + k * n + m * n) * size_of::<T>() as f64;
    // Plain loops are the only other way when there is no BLAS, and far slower.
    let ease = if cpu::has_blas::<T>() { 1.0 } else { 32.0 };
    call.alpha != T::zero() && flops * ease >= LEAST_FLOPS.max(bytes * LEAST_FLOPS_PER_BYTE)
}

fn open() -> Result<HostGemm> {
    let limit = env::var("MACROTILE_MEMORY_LIMIT").ok().filter(|text| !text.is_empty());
    let parse = |text: String| {
        let rule = format!("{text:?} is not a number of bytes");
        text.trim().parse().map_err(|_| Error::argument("MACROTILE_MEMORY_LIMIT", rule))
    };
    let tiling = Tiling { memory_limit: limit.map(parse).transpose()?, ..Tiling::default() };
    HostGemm::new(macrotile::open(DeviceId::from_env()?.unwrap_or_default())?, tiling)
}

fn warn(error: &Error) {
    static WARNED: Once = Once::new();
    WARNED.call_once(|| drop(writeln!(stderr(), "macrotile: using the CPU instead: {error}")));
}
