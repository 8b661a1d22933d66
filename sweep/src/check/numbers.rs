//! Making, reading and rounding elements in bulk. A complex element is two parts.

use std::sync::OnceLock;

use bytemuck::{AnyBitPattern, pod_read_unaligned};
use fastrand::Rng;
use half::{bf16, f16};
use macrotile_runtime::DType;

/// More than there are types.
const TYPES: usize = 16;
const PALETTE_LENGTH: usize = 1 << 12;

/// Encoded values to draw from, because encoding each element would cost more than the GEMM.
fn palette(dtype: DType, reals: bool) -> &'static [u8] {
    static PALETTES: [[OnceLock<Vec<u8>>; 2]; TYPES] =
        [const { [const { OnceLock::new() }; 2] }; TYPES];
    PALETTES[dtype as usize][usize::from(reals)].get_or_init(|| {
        let (mut rng, mut bytes) = (Rng::with_seed(1), vec![0; PALETTE_LENGTH * dtype.bytes()]);
        for element in bytes.chunks_mut(dtype.bytes()) {
            let value = match (reals, dtype) {
                (false, _) => rng.i8(-4..=4).into(),
                (true, DType::I8) => rng.i8(..).into(),
                (true, DType::I32) => rng.i32(-(1 << 26)..1 << 26).into(),
                (true, _) => rng.i64(..) as f64 / i64::MAX as f64,
            };
            dtype.encode(value.into(), element);
        }
        bytes
    })
}

/// Fills `bytes` with small integers, or with values that use every bit.
pub(super) fn fill(dtype: DType, reals: bool, rng: &mut Rng, bytes: &mut [u8]) {
    fn draw<const SIZE: usize>(palette: &[u8], rng: &mut Rng, bytes: &mut [u8]) {
        let palette = palette.as_chunks::<SIZE>().0;
        for part in bytes.as_chunks_mut().0 {
            *part = palette[rng.usize(..) % PALETTE_LENGTH];
        }
    }
    let palette = palette(dtype.real(), reals);
    match dtype.real().bytes() {
        1 => draw::<1>(palette, rng, bytes),
        2 => draw::<2>(palette, rng, bytes),
        4 => draw::<4>(palette, rng, bytes),
        _ => draw::<8>(palette, rng, bytes),
    }
}

/// Appends the value of every part in `bytes`.
pub(super) fn decode(dtype: DType, bytes: &[u8], values: &mut Vec<f64>) {
    fn each<T: AnyBitPattern>(bytes: &[u8], values: &mut Vec<f64>, widen: impl Fn(T) -> f64) {
        values.extend(bytes.chunks_exact(size_of::<T>()).map(pod_read_unaligned).map(widen));
    }
    static TABLES: [OnceLock<Vec<f64>>; TYPES] = [const { OnceLock::new() }; TYPES];
    let table = || {
        let value = |code: u32| dtype.decode(&code.to_le_bytes()).re;
        TABLES[dtype as usize].get_or_init(|| (0..1 << (8 * dtype.bytes())).map(value).collect())
    };
    match dtype.real() {
        DType::F64 => each::<f64>(bytes, values, f64::from),
        DType::F32 | DType::Tf32 => each::<f32>(bytes, values, f64::from),
        DType::I32 => each::<i32>(bytes, values, f64::from),
        DType::F16 | DType::Bf16 => {
            let table = table();
            each(bytes, values, |code: u16| table[usize::from(code)]);
        }
        _ => {
            let table = table();
            each(bytes, values, |code: u8| table[usize::from(code)]);
        }
    }
}

/// What a kernel stores for `value`: the narrow outputs are rounded from f32.
pub(super) fn round(output: DType, value: f64) -> f64 {
    match output.real() {
        DType::F64 => value,
        DType::I32 => (value.round_ties_even() as i32).into(),
        DType::I8 => ((value as f32).round_ties_even() as i8).into(),
        DType::F16 => f16::from_f32(value as f32).to_f32().into(),
        DType::Bf16 => bf16::from_f32(value as f32).to_f32().into(),
        fp8 if fp8.is_fp8() => fp8.nearest((value as f32).into()),
        _ => (value as f32).into(),
    }
}

/// A byte that makes a NaN, or an unlikely integer, when it is repeated.
pub(super) fn poison(dtype: DType) -> u8 {
    match dtype {
        DType::F8E4M3Fnuz | DType::F8E5M2Fnuz => 0x80,
        DType::I8 | DType::I32 => 0x93,
        _ => 0xff,
    }
}
