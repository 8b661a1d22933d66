//! Keeps a caller's floating-point environment as it was.

use std::ffi::c_int;

/// While it lives, our own arithmetic neither traps nor leaves flags. Fortran programs often trap
/// on division by zero, and report any flag that is set when they stop.
#[repr(C, align(16))]
pub struct HeldExceptions([u8; 128]);

unsafe extern "C" {
    fn feholdexcept(saved: *mut [u8; 128]) -> c_int;
    fn fesetenv(saved: *const [u8; 128]) -> c_int;
}

impl HeldExceptions {
    /// Saves the environment, and masks every trap.
    pub fn hold() -> Self {
        let mut held = Self([0; 128]);
        // SAFETY: the buffer is larger than any `fenv_t`.
        unsafe { feholdexcept(&raw mut held.0) };
        held
    }
}

impl Drop for HeldExceptions {
    fn drop(&mut self) {
        // SAFETY: `hold` saved an environment here.
        unsafe { fesetenv(&raw const self.0) };
    }
}
