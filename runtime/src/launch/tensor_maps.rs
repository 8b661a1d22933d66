//! Describes A, B and D to Hopper's copy engine.

use std::sync::OnceLock;

use super::args::{GemmArgs, TmaArgs, flag};
use crate::{
    DType, Error, Matrix, Problem, Result, Tma,
    backend::{Backend, TensorShape},
};

/// Columns of D that one warp stores at once.
const STORE_COLUMNS: u32 = 16;

/// The descriptions from a plan's first product. Giving them new addresses costs less than making
/// them again.
#[derive(Default)]
pub(super) struct TensorMaps(OnceLock<TmaArgs>);

impl TensorMaps {
    pub(super) fn arguments(
        &self,
        backend: &dyn Backend,
        problem: &Problem,
        tma: &Tma,
        gemm: &GemmArgs,
    ) -> Result<TmaArgs> {
        let Some(mut args) = self.0.get().filter(|_| gemm.k > 0).copied() else {
            let args = describe(backend, problem, tma, *gemm)?;
            if gemm.k > 0 {
                self.0.get_or_init(|| args);
            }
            return Ok(args);
        };
        let d_mapped = args.gemm.flags & flag::D_MAPPED;
        args.gemm = GemmArgs { flags: gemm.flags | d_mapped, ..*gemm };
        let mut moves = [
            (&mut args.map_a, gemm.a),
            (&mut args.map_a_rest, gemm.a),
            (&mut args.map_b, gemm.b),
            (&mut args.map_b_rest, gemm.b),
            (&mut args.map_d, gemm.d),
        ];
        backend.move_tensor_maps(&mut moves[..if d_mapped == 0 { 4 } else { 5 }])?;
        Ok(args)
    }
}

fn describe(
    backend: &dyn Backend,
    problem: &Problem,
    tma: &Tma,
    gemm: GemmArgs,
) -> Result<TmaArgs> {
    let encode =
        |dtype: DType, address, [rows, columns]: [u32; 2], ld: u64, stride: u64, window| {
            let bytes = dtype.bytes() as u64;
            // The driver wants a valid pitch even along a side of one.
            let column_pitch = if columns > 1 {
                ld * bytes
            } else {
                (u64::from(rows) * bytes).next_multiple_of(16)
            };
            let (entries, entry_pitch) =
                if stride > 0 { (problem.batch, stride * bytes) } else { (1, column_pitch) };
            // The copy engine has no 16-byte elements.
            let parts = if dtype.is_complex() { 2 } else { 1 };
            backend.tensor_map(&TensorShape {
                dtype: dtype.real(),
                address,
                sides: [parts * u64::from(rows), columns.into(), entries],
                pitches: [column_pitch, entry_pitch],
                window,
            })
        };
    let input = |side: usize, address, rows: u32, ld, stride| {
        let operand = &tma.operands[side];
        let extent = if operand.k_major { [gemm.k, rows] } else { [rows, gemm.k] };
        let (line, lines) =
            (128 / problem.input.real().bytes() as u32, operand.lines / operand.sharers);
        let map = |lines| encode(problem.input, address, extent, ld, stride, [line, lines]);
        let whole = map(lines)?;
        Ok::<_, Error>((
            whole,
            if operand.k_major && !rows.is_multiple_of(lines) { map(rows % lines)? } else { whole },
        ))
    };
    let mut args = TmaArgs { gemm, ..TmaArgs::default() };
    if gemm.k > 0 {
        (args.map_a, args.map_a_rest) = input(0, gemm.a, gemm.m, gemm.lda, gemm.stride_a)?;
        (args.map_b, args.map_b_rest) = input(1, gemm.b, gemm.n, gemm.ldb, gemm.stride_b)?;
    }
    let (d, alignment) = (problem.region(Matrix::D, 0), problem.column_alignment(Matrix::D));
    if tma.store_rows > 0 && problem.suits_tma(&d, alignment) {
        let window = [tma.store_rows, STORE_COLUMNS];
        args.map_d =
            encode(problem.output, gemm.d, [gemm.m, gemm.n], gemm.ldd, gemm.stride_d, window)?;
        args.gemm.flags |= flag::D_MAPPED;
    }
    Ok(args)
}
