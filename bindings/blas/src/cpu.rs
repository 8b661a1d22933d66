//! The result without a GPU: the next BLAS in the process, or else plain loops.

use std::{
    ffi::{c_int, c_void},
    mem,
    sync::OnceLock,
};

use macrotile::{Op, backend::open_library};

use crate::{Number, call::Call};

/// Fortran's GEMM, with the hidden lengths of its two strings.
#[rustfmt::skip]
type Routine<T> = unsafe extern "C" fn(
    &u8, &u8, &c_int, &c_int, &c_int, &T, *const T, &c_int, *const T, &c_int, &T, *mut T, &c_int,
    usize, usize,
);

/// The address of the next BLAS's routine. It is the Fortran one, since CBLAS would call us back.
fn next_routine<T: Number>() -> Option<usize> {
    static ROUTINES: [OnceLock<Option<usize>>; 4] = [const { OnceLock::new() }; 4];
    *ROUTINES[T::INDEX].get_or_init(|| {
        // SAFETY: the name is a C string, and only addresses are taken.
        let next = unsafe { libc::dlsym(libc::RTLD_NEXT, T::FORTRAN_SYMBOL.as_ptr()) } as usize;
        // A BLAS that came with a plug-in, as in Python, is outside the search order.
        let installed = || {
            let library = open_library(&["libblas.so.3".into(), "libopenblas.so.0".into()]).ok()?;
            // SAFETY: as above.
            unsafe { library.get::<*mut c_void>(T::FORTRAN_SYMBOL) }
                .ok()
                .map(|symbol| *symbol as usize)
        };
        Some(next).filter(|&next| next != 0).or_else(installed).filter(|&found| !is_ours(found))
    })
}

/// This library may itself be installed under a BLAS's name.
fn is_ours(address: usize) -> bool {
    let base = |address: *const c_void| {
        // SAFETY: zeros are a valid `Dl_info`, and `dladdr` only fills it in.
        unsafe {
            let mut info: libc::Dl_info = mem::zeroed();
            libc::dladdr(address, &raw mut info);
            info.dli_fbase
        }
    };
    base(address as *const c_void) == base(is_ours as *const c_void)
}

pub fn has_blas<T: Number>() -> bool {
    next_routine::<T>().is_some()
}

/// # Safety
/// As for [`Call::run`].
pub unsafe fn gemm<T: Number>(call: &Call<T>) {
    let Call { op_a, op_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc } = *call;
    let [trans_a, trans_b] = [op_a, op_b].map(|op| b"NTC"[op as usize]);
    // SAFETY: the symbol has BLAS's signature, and the caller vouches for the matrices.
    unsafe {
        match next_routine::<T>().map(|address| mem::transmute::<usize, Routine<T>>(address)) {
            Some(routine) => routine(
                &trans_a, &trans_b, &m, &n, &k, &alpha, a, &lda, b, &ldb, &beta, c, &ldc, 1, 1,
            ),
            None => loops(call),
        }
    }
}

unsafe fn loops<T: Number>(call: &Call<T>) {
    let [m, n, k, lda, ldb, ldc] =
        [call.m, call.n, call.k, call.lda, call.ldb, call.ldc].map(|size| size as usize);
    let k = if call.alpha == T::zero() { 0 } else { k };
    // SAFETY: the indices are within the sizes, for which the caller vouches.
    let read = |matrix: *const T, op, ld: usize, row: usize, column: usize| unsafe {
        match op {
            Op::N => *matrix.add(row + column * ld),
            Op::T => *matrix.add(column + row * ld),
            Op::C => (*matrix.add(column + row * ld)).conj(),
        }
    };
    for j in 0..n {
        // SAFETY: as above.
        let column = unsafe { std::slice::from_raw_parts_mut(call.c.add(j * ldc), m) };
        for value in column.iter_mut().filter(|_| call.beta != T::one()) {
            *value = if call.beta == T::zero() { T::zero() } else { call.beta * *value };
        }
        for p in 0..k {
            let factor = call.alpha * read(call.b, call.op_b, ldb, p, j);
            for (i, value) in column.iter_mut().enumerate() {
                *value = *value + factor * read(call.a, call.op_a, lda, i, p);
            }
        }
    }
}
