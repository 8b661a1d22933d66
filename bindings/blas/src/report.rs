//! Bad arguments go to the program's own error handlers, as in the reference BLAS.

use std::{
    ffi::{CStr, c_char, c_int, c_void},
    io::{Write, stderr},
    mem,
};

use crate::Number;

fn find(symbol: &CStr) -> Option<*mut c_void> {
    // SAFETY: the name is a C string, and only an address is taken.
    Some(unsafe { libc::dlsym(libc::RTLD_DEFAULT, symbol.as_ptr()) })
        .filter(|found| !found.is_null())
}

fn print(routine: &CStr, position: c_int) {
    let routine = routine.to_string_lossy();
    drop(writeln!(stderr(), "macrotile: argument {position} of {routine} has an illegal value"));
}

pub fn fortran<T: Number>(position: c_int) {
    type Xerbla = unsafe extern "C" fn(*const c_char, &c_int, usize);
    let Some(handler) = find(c"xerbla_") else { return print(T::FORTRAN_SYMBOL, position) };
    // The NUL is for handlers written in C.
    let name = [c"SGEMM ", c"DGEMM ", c"CGEMM ", c"ZGEMM "][T::INDEX];
    // SAFETY: this is XERBLA's signature.
    unsafe {
        mem::transmute::<*mut c_void, Xerbla>(handler)(name.as_ptr(), &position, name.count_bytes())
    }
}

/// For a row-major call, `position` is in the list with A and B, and m and n, exchanged.
pub fn cblas<T: Number>(position: c_int, row_major: bool) {
    type Xerbla = unsafe extern "C" fn(c_int, *const c_char, *const c_char, ...);
    // The reference's handler exchanges them back when this flag is set; others do not have it.
    let flag = find(c"RowMajorStrg").map(<*mut c_void>::cast::<c_int>);
    let original = match position {
        4 | 5 if row_major => 9 - position,
        9 | 11 if row_major => 20 - position,
        _ => position,
    };
    let Some(handler) = find(c"cblas_xerbla") else { return print(T::CBLAS_SYMBOL, original) };
    // SAFETY: the flag is an int, and this is the handler's signature.
    unsafe {
        flag.inspect(|flag| flag.write(row_major.into()));
        let position = if flag.is_some() { position } else { original };
        mem::transmute::<*mut c_void, Xerbla>(handler)(
            position,
            T::CBLAS_SYMBOL.as_ptr(),
            c"".as_ptr(),
        );
        flag.inspect(|flag| flag.write(0));
    }
}
