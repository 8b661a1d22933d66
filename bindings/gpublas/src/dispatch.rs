//! Who computes a call: Macrotile or the vendor.

use std::{
    ffi::CStr,
    mem,
    panic::{AssertUnwindSafe, catch_unwind},
    slice,
};

use macrotile::{Coefficient, DType, Error, RawGemm, fork, warnings};
use macrotile_interpose::HeldExceptions;

use crate::{
    arguments::Arguments,
    device::{DECLINED, Failure, Gpu},
    library::Library,
    lowering::{self, Types},
    vendor::{FP16_ALTERNATIVES, Status, Vendor},
};

/// Runs one call, or else gives `forward` the address of the vendor's own `symbol`.
///
/// # Safety
/// As for the vendor's function.
pub unsafe fn serve(
    vendor: &Vendor,
    symbol: &'static CStr,
    call: &Arguments,
    forward: impl FnOnce(usize) -> Status,
) -> Status {
    let library = Library::of_caller(vendor);
    // SAFETY: passed on to the caller.
    match guard(vendor, || unsafe { run(vendor, &library.ok_or(DECLINED)?, call) }) {
        Ok(()) => 0,
        Err(Failure::Broken(_)) => vendor.execution_failed,
        Err(Failure::Declined(_)) => {
            Library::original(library, symbol).map_or(vendor.not_supported, forward)
        }
    }
}

/// Opens the current device, or else calls the vendor's `symbol`, a `void (void)`.
pub fn initialize(vendor: &Vendor, symbol: &'static CStr) {
    if guard(vendor, || Gpu::current(vendor.platform).map(drop)).is_err()
        && let Some(original) = Library::original(Library::of_caller(vendor), symbol)
    {
        // SAFETY: that is its signature.
        unsafe { mem::transmute::<usize, extern "C" fn()>(original)() }
    }
}

/// Runs `work` without disturbing the program, and warns of what went wrong.
fn guard(vendor: &Vendor, work: impl FnOnce() -> Result<(), Failure>) -> Result<(), Failure> {
    let guarded = || {
        let (_held, _call) = (HeldExceptions::hold(), fork::enter()?);
        work()
    };
    let bug = |_| Err(Failure::Broken(Error::Device("a bug in Macrotile; see stderr".into())));
    let outcome =
        catch_unwind(AssertUnwindSafe(|| warnings::deferred(guarded))).unwrap_or_else(bug);
    match &outcome {
        Err(Failure::Declined(Some(why))) => {
            macrotile::warn!("using {} instead: {why}", vendor.name)
        }
        Err(Failure::Broken(why)) => macrotile::warn!("a call of {} failed: {why}", vendor.name),
        _ => {}
    }
    outcome
}

unsafe fn run(vendor: &Vendor, library: &Library, call: &Arguments) -> Result<(), Failure> {
    // SAFETY: the caller vouches for its handle.
    let handle = unsafe { library.state(vendor, call.handle) }.ok_or(DECLINED)?;
    let types = Types::of(vendor, call, handle.math).ok_or(DECLINED)?;
    let gemm = lowering::product(vendor, call, types).ok_or(DECLINED)?;
    if !(vendor.allows_any_kernel)(call) || (types.input == DType::I8 && library.may_pack_i8) {
        return Err(DECLINED);
    }
    let gpu = Gpu::current(vendor.platform)?;
    if call.flags & FP16_ALTERNATIVES != 0 && types.input == DType::F16 && gpu.flushes_f16() {
        return Err(DECLINED);
    }

    // Kernels read no f16 or i32 scalar, and need every matrix that a scalar on the device multiplies.
    let kernels_read_scalars =
        !matches!(types.scalar, DType::F16 | DType::I32) && ![call.a, call.b, call.c].contains(&0);
    // SAFETY: the caller vouches that each scalar is of this type, and where its handle says.
    let scalar = |address: u64| unsafe {
        match handle.scalars_on_device {
            _ if address == 0 => Err(DECLINED),
            false => {
                let bytes = slice::from_raw_parts(address as *const u8, types.scalar.bytes());
                Ok(Coefficient::Host(types.scalar.decode(bytes)))
            }
            true if kernels_read_scalars => Ok(Coefficient::Device(address)),
            true if vendor.platform.vendor_is_safe() => Err(DECLINED),
            // rocBLAS also waits, to read its scalars.
            true => gpu.fetch(address, types.scalar, handle.stream).map(Coefficient::Host),
        }
    };
    let gemm = RawGemm { alpha: scalar(call.alpha)?, beta: scalar(call.beta)?, ..gemm };
    let (problem, operands) = gemm.lower().map_err(|_| DECLINED)?;
    // SAFETY: passed on to the caller.
    unsafe { gpu.gemm(&problem, &operands, handle.stream) }
}
