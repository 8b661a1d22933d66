//! Describes matrices to TMA. Maps are made with the plan, since giving one another address costs
//! less than making it again.

use crate::{
    device::backend::{Backend, TensorShape},
    error::Result,
    kernel::args::{FactorMaps, GemmArgs, MatrixArgs, TensorMap, TmaArgs, flag},
    problem::{dtype::DType, groups::Cut, layout::Matrix, product::Problem},
    solution::{
        tma::Tma,
        tma_memory::{LINE_BYTES, STORE_COLUMNS},
    },
};

/// Stands in a map until a launch gives it an address.
const PLACEHOLDER: u64 = 1 << 20;

impl TmaArgs {
    /// `gemm` with the maps of the factors, which the loop reads as `input`,
    /// and of each of C, D and `aux` that can have one.
    pub(super) fn new(
        backend: &dyn Backend,
        problem: &Problem,
        input: DType,
        tma: &Tma,
        gemm: GemmArgs,
    ) -> Result<Self> {
        let describe = |dtype, matrix, extent, window| {
            backend.tensor_map(&shape(dtype, matrix, extent, problem.batch, window))
        };
        let factor = |matrix: Matrix, args: &MatrixArgs| -> Result<FactorMaps> {
            let is_gathered = matrix == Matrix::B && gemm.factors.source_columns > 0;
            if problem.k == 0 || !problem.has(matrix) || is_gathered {
                return Ok(FactorMaps::default());
            }
            let (operand, k) = (&tma.operands[matrix.side()], u64::from(gemm.factors.k));
            if let Some(packing) = problem.packing(matrix) {
                // Each map ends with its part of a line, so that what lies past k is zeros.
                let codes = packing.code_bytes(k);
                let headers = packing.groups(k) * u64::from(packing.format().header_bytes());
                let part = |end, line| {
                    describe(DType::I8, *args, [end, problem.m], [line, operand.load_lines])
                };
                let whole = part(codes, operand.line_bytes)?;
                return Ok(FactorMaps {
                    whole,
                    rest: part(codes + headers, tma.memory.header_line_bytes)?,
                });
            }
            let stored_k_major = problem.trans().k_major()[matrix.side()];
            let rows = problem.extent(matrix)[usize::from(stored_k_major)];
            let extent = if operand.k_major { [k, rows] } else { [rows, k] };
            let line = operand.line_bytes / input.real().bytes() as u32;
            let lines = operand.load_lines;
            if problem.cut() == Some(Cut::K) {
                // Each column is also the start of an entry, so a load can count k from any of them.
                let shifting = MatrixArgs { stride: if k > 1 { args.ld } else { 0 }, ..*args };
                let whole =
                    backend.tensor_map(&shape(input, shifting, extent, k, [line, lines]))?;
                return Ok(FactorMaps { whole, rest: whole });
            }
            let whole = describe(input, *args, extent, [line, lines])?;
            let rest = match rows as u32 % lines {
                rest @ 1.. if operand.k_major => describe(input, *args, extent, [line, rest])?,
                _ => whole,
            };
            Ok(FactorMaps { whole, rest })
        };
        let mut args = Self {
            maps_a: factor(Matrix::A, &gemm.factors.a)?,
            maps_b: factor(Matrix::B, &gemm.factors.b)?,
            maps_gate: factor(Matrix::Gate, &gemm.factors.gate)?,
            gemm,
            ..Self::default()
        };
        let stored = (tma.tiling.store_rows > 0).then_some([tma.tiling.store_rows, STORE_COLUMNS]);
        let line = LINE_BYTES / problem.output.bytes() as u32;
        let loaded = (tma.memory.c_boxes > 0).then_some([line, tma.operands[1].rows]);
        let epilogue = &mut args.gemm.epilogue;
        let scatters = problem.groups().is_some_and(|groups| groups.scatter);
        for (matrix, window, matrix_args, map) in [
            (Matrix::C, loaded, &mut epilogue.c, &mut args.map_c),
            (Matrix::D, stored, &mut epilogue.d, &mut args.map_d),
            (Matrix::Aux, stored, &mut epilogue.aux, &mut args.map_aux),
        ] {
            if let Some(window) =
                window.filter(|_| problem.has(matrix) && problem.suits_tma(matrix) && !scatters)
            {
                *map = describe(problem.output, *matrix_args, [problem.m, problem.n], window)?;
                matrix_args.flags |= flag::MAPPED;
            }
        }
        Ok(args)
    }

    /// Points the maps of the matrices that this call uses at their addresses.
    pub(super) fn move_maps(&mut self, backend: &dyn Backend) -> Result<()> {
        let GemmArgs { factors, epilogue, .. } = &self.gemm;
        let mapped =
            |matrix: &MatrixArgs| if matrix.flags & flag::MAPPED != 0 { matrix.address } else { 0 };
        let b = if factors.gather == 0 { factors.b.address } else { 0 };
        // Each move is a call of the driver, and most factors have no ragged box of their own.
        let [a, b, gate] = [
            (&self.maps_a, factors.a.address),
            (&self.maps_b, b),
            (&self.maps_gate, factors.gate.address),
        ]
        .map(|(maps, address)| {
            [address, if address == 0 || maps.rest == maps.whole { 0 } else { address }]
        });
        let mut moves: [(&mut TensorMap, u64); 9] = [
            (&mut self.maps_a.whole, a[0]),
            (&mut self.maps_b.whole, b[0]),
            (&mut self.map_d, mapped(&epilogue.d)),
            (&mut self.map_c, mapped(&epilogue.c)),
            (&mut self.maps_a.rest, a[1]),
            (&mut self.maps_b.rest, b[1]),
            (&mut self.map_aux, mapped(&epilogue.aux)),
            (&mut self.maps_gate.whole, gate[0]),
            (&mut self.maps_gate.rest, gate[1]),
        ];
        moves.sort_unstable_by_key(|&(_, address)| address == 0);
        let used = moves.partition_point(|&(_, address)| address != 0);
        backend.move_tensor_maps(&mut moves[..used])?;
        for (maps, addresses) in
            [(&mut self.maps_a, a), (&mut self.maps_b, b), (&mut self.maps_gate, gate)]
        {
            if addresses[0] != addresses[1] {
                maps.rest = maps.whole;
            }
        }
        Ok(())
    }
}

fn shape(
    dtype: DType,
    matrix: MatrixArgs,
    [rows, columns]: [u64; 2],
    batch: u64,
    window: [u32; 2],
) -> TensorShape {
    let bytes = dtype.bytes() as u64;
    // The driver wants a valid pitch even along a side of one.
    let column_pitch =
        if columns > 1 { matrix.ld * bytes } else { (rows * bytes).next_multiple_of(16) };
    let (entries, entry_pitch) =
        if matrix.stride > 0 { (batch, matrix.stride * bytes) } else { (1, column_pitch) };
    // TMA has no 16-byte elements, so it sees a complex one as two.
    let parts = if dtype.is_complex() { 2 } else { 1 };
    TensorShape {
        dtype: dtype.real(),
        address: PLACEHOLDER,
        sides: [parts * rows, columns, entries],
        pitches: [column_pitch, entry_pitch],
        window,
    }
}
