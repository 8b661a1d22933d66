//! With no BLAS to judge them, bad arguments go to the program's handlers, as in the reference.

use std::{
    ffi::{CStr, c_char, c_int},
    mem,
};

use macrotile_interpose::loader::Scope;

fn warn(routine: &CStr, position: c_int) {
    macrotile::warn!("argument {position} of {} has an illegal value", routine.to_string_lossy());
}

pub fn fortran(symbol: &CStr, position: c_int) {
    type Xerbla = unsafe extern "C-unwind" fn(*const c_char, &i64, usize);
    let Some(handler) = Scope::GLOBAL.find(c"xerbla_") else { return warn(symbol, position) };
    // The letter before "gemm" is the type's. The NUL is for handlers written in C.
    let mut name = *b"?GEMM \0";
    let mut windows = symbol.to_bytes().windows(5);
    name[0] = windows.find(|five| five.ends_with(b"gemm")).map_or(b'?', |five| five[0]);
    name.make_ascii_uppercase();
    // SAFETY: this is XERBLA's signature.
    unsafe {
        let xerbla = mem::transmute::<usize, Xerbla>(handler);
        xerbla(name.as_ptr().cast(), &position.into(), name.len() - 1)
    }
}

/// For a row-major call, `position` is in the list with A and B, and m and n, exchanged.
pub fn cblas(symbol: &CStr, position: c_int, row_major: bool) {
    type Xerbla = unsafe extern "C-unwind" fn(i64, *const c_char, *const c_char, ...);
    // The reference's handler exchanges them back when this flag is set; others do not have it.
    let flag = Scope::GLOBAL.find(c"RowMajorStrg").map(|address| address as *mut c_int);
    let original = match position {
        4 | 5 if row_major => 9 - position,
        9 | 11 if row_major => 20 - position,
        _ => position,
    };
    let Some(handler) = Scope::GLOBAL.find(c"cblas_xerbla") else { return warn(symbol, original) };
    // SAFETY: the flag is an int, and this is the handler's signature.
    unsafe {
        flag.inspect(|flag| flag.write(row_major.into()));
        let position = if flag.is_some() { position } else { original };
        mem::transmute::<usize, Xerbla>(handler)(position.into(), symbol.as_ptr(), c"".as_ptr());
        flag.inspect(|flag| flag.write(0));
    }
}
