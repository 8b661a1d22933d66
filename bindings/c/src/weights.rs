//! The C interface's functions for packed weights. They work in host memory, and need no device.

use std::{ffi::c_void, mem::MaybeUninit, slice};

use macrotile::{Error, PackedLines, Result};

use crate::{
    arguments::{dtype, size},
    boundary::{guard, required},
    types::{macrotile_packing, macrotile_status, macrotile_type},
};

/// Some rows of op(A) as packed weights. Each is one line.
#[repr(C)]
pub struct macrotile_lines {
    pub packing: macrotile_packing,
    /// MACROTILE_F16 or MACROTILE_BF16: what the codes decode to, and so the type of B.
    pub r#type: macrotile_type,
    pub count: i64,
    pub k: i64,
}

/// Gives the size of one line, which is a packed matrix's least `ld`.
#[unsafe(no_mangle)]
pub extern "C" fn macrotile_line_bytes(
    lines: Option<&macrotile_lines>,
    bytes: Option<&mut MaybeUninit<usize>>,
) -> macrotile_status {
    guard(|| {
        required("bytes", bytes)?.write(required("lines", lines)?.read()?.line_bytes());
        Ok(())
    })
}

/// Rounds each line's k finite values to their nearest codes, and writes the lines to `packed`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn macrotile_quantize(
    lines: Option<&macrotile_lines>,
    values: *const f32,
    packed: *mut c_void,
) -> macrotile_status {
    guard(|| {
        let lines = required("lines", lines)?;
        // SAFETY: the caller vouches for both arrays.
        unsafe {
            let values = lines.input("values", values, lines.k as u64)?;
            output("packed", packed.cast(), &lines.read()?.quantize(values)?)
        }
    })
}

/// Packs what is quantised already, and changes no value. Each line has a byte for each of its k
/// codes, and a scale for each of its groups. Only MACROTILE_PACKED_INT4_ZEROS has `zero_points`,
/// as many as scales. A scale that the format cannot hold is an error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn macrotile_pack(
    lines: Option<&macrotile_lines>,
    codes: *const u8,
    scales: *const f32,
    zero_points: *const u8,
    packed: *mut c_void,
) -> macrotile_status {
    guard(|| {
        let lines = required("lines", lines)?;
        let (packing, k) = (lines.packing.read()?, lines.k as u64);
        let has_zeros = packing.format().has_zero_points();
        if !has_zeros && !zero_points.is_null() {
            return Err(Error::argument("zero_points", format!("{} has none", packing.format())));
        }
        let groups = packing.groups(k);
        // SAFETY: the caller vouches for every array.
        unsafe {
            let codes = lines.input("codes", codes, k)?;
            let scales = lines.input("scales", scales, groups)?;
            let zeros = lines.input("zero_points", zero_points, u64::from(has_zeros) * groups)?;
            output("packed", packed.cast(), &lines.read()?.pack(codes, scales, zeros)?)
        }
    })
}

/// Writes the k values that kernels multiply for each line.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn macrotile_dequantize(
    lines: Option<&macrotile_lines>,
    packed: *const c_void,
    values: *mut f32,
) -> macrotile_status {
    guard(|| {
        let lines = required("lines", lines)?;
        let reader = lines.read()?;
        // SAFETY: the caller vouches for both arrays.
        unsafe {
            let packed = lines.input("packed", packed.cast(), reader.line_bytes() as u64)?;
            output("values", values, &reader.dequantize(packed)?)
        }
    })
}

impl macrotile_lines {
    fn read(&self) -> Result<PackedLines> {
        PackedLines::new(self.packing.read()?, dtype("type", self.r#type)?, size("k", self.k)?)
    }

    /// # Safety
    /// Unless `data` is null, it must have `per_line` elements for each line.
    unsafe fn input<'a, T>(
        &self,
        name: &'static str,
        data: *const T,
        per_line: u64,
    ) -> Result<&'a [T]> {
        size("k", self.k)?;
        match size("count", self.count)?.saturating_mul(per_line) {
            0 => Ok(&[]),
            0x100_0000_0000_0000.. => Err(Error::argument(name, "it has 2^56 elements or more")),
            _ if data.is_null() || !data.is_aligned() => {
                Err(Error::argument(name, "it is null or misaligned"))
            }
            // SAFETY: passed on to the caller.
            length => Ok(unsafe { slice::from_raw_parts(data, length as usize) }),
        }
    }
}

/// # Safety
/// Unless `to` is null, it must have room for `values`.
unsafe fn output<T: Copy>(name: &'static str, to: *mut T, values: &[T]) -> Result<()> {
    if values.is_empty() {
        return Ok(());
    }
    required(name, (!to.is_null()).then_some(()))?;
    // SAFETY: passed on to the caller. As bytes, the copy needs no alignment.
    unsafe {
        to.cast::<u8>().copy_from_nonoverlapping(values.as_ptr().cast(), size_of_val(values))
    };
    Ok(())
}
