//! The CPU's result for a caller that has no BLAS under the name that it called.

use std::{ffi::c_void, sync::OnceLock};

use macrotile::backend::open_library;
use macrotile_interpose::loader;

use crate::{
    call::{Call, Number},
    dispatch::StandIn,
    fortran, loops,
    routine::Routine,
};

/// The process's `?gemm_`, or else the system's, or else plain loops.
pub struct AnyBlas {
    plain_fortran: &'static Routine,
    address: OnceLock<Option<usize>>,
}

impl AnyBlas {
    /// Stands in for every name of the type that `plain_fortran`, a `?gemm_`, has.
    pub const fn new(plain_fortran: &'static Routine) -> Self {
        Self { plain_fortran, address: OnceLock::new() }
    }

    fn address(&self) -> Option<usize> {
        let installed = || {
            let library = open_library(&["libblas.so.3".into(), "libopenblas.so.0".into()]).ok()?;
            // SAFETY: only an address is taken, from a library that is never closed.
            let symbol = unsafe { library.get::<*mut c_void>(self.plain_fortran.symbol) }.ok()?;
            // This library may itself be installed under a BLAS's name.
            Some(*symbol as usize).filter(|&address| !loader::is_ours(address))
        };
        *self.address.get_or_init(|| {
            self.plain_fortran.initial().map(|original| original.address).or_else(installed)
        })
    }
}

impl<T: Number> StandIn<T> for AnyBlas {
    fn is_blas(&self) -> bool {
        self.address().is_some()
    }

    unsafe fn gemm(&self, call: &Call<T>) {
        let fits_any_width = call.integers().into_iter().all(|value| i32::try_from(value).is_ok());
        // SAFETY: the routine is the Fortran GEMM for `T`, and the caller vouches for the matrices.
        unsafe {
            match self.address().filter(|_| fits_any_width) {
                Some(routine) => fortran::gemm(routine, call),
                None => loops::gemm(call),
            }
        }
    }
}
