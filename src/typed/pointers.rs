//! Batches whose entries lie at offsets, as the pointer arrays that kernels read.

use macrotile_runtime::{
    Error, Layout, Matrix, Operands, Problem, Region, Result, Scratch, Stream,
};

use crate::call::{gemm::RawGemm, matrix::RawMatrix, terms::RawGate};

/// The address of every entry of each [`Matrix`] in turn. One that is absent has D's.
pub(super) struct PointerTable {
    addresses: Vec<u64>,
    entries: usize,
}

impl PointerTable {
    /// A matrix without offsets is a strided batch.
    pub fn new(gemm: &RawGemm, offsets: [Option<&[usize]>; 6]) -> Self {
        let (gate, aux) =
            (gemm.gate.map_or(gemm.d, |gate| gate.matrix), gemm.aux.unwrap_or(gemm.d));
        let matrices = [gemm.a, gemm.b, gemm.c, gemm.d, gate, aux].into_iter().zip(offsets);
        let addresses = matrices.flat_map(|(matrix, offsets)| {
            (0..gemm.batch).map(move |entry| {
                let strided = entry.wrapping_mul(matrix.batch_stride);
                let offset = offsets.map_or(strided, |offsets| offsets[entry as usize] as u64);
                let unit = if matrix.packing.is_some() { 1 } else { matrix.dtype.bytes() as u64 };
                // This wraps only for an empty input, which is never read.
                matrix.address.wrapping_add(offset.wrapping_mul(unit))
            })
        });
        Self { addresses: addresses.collect(), entries: gemm.batch as usize }
    }

    /// Copies the table to `scratch`, and lowers `gemm` again with the arrays there for addresses.
    /// `problem` is what it lowered to before.
    pub fn upload(
        &self,
        gemm: &RawGemm,
        problem: &Problem,
        scratch: &mut Scratch,
        stream: &Stream,
    ) -> Result<(Problem, Operands)> {
        for result in problem.matrices().filter(|matrix| matrix.is_result()) {
            let entries = self.entries_from(result as usize * self.entries);
            if !are_apart(problem.region(result, 0), entries) {
                return Err(Error::argument(result.name(), "two of its entries overlap"));
            }
        }
        let buffer = scratch.reserve(stream.device(), size_of_val(&*self.addresses))?;
        stream.write(buffer, 0, bytemuck::cast_slice(&self.addresses))?;
        let start = buffer.address();
        let array = |matrix: Matrix| start + 8 * (matrix as usize * self.entries) as u64;
        let moved = |raw, matrix| RawMatrix { address: array(matrix), ..raw };
        let indirect = RawGemm {
            a: moved(gemm.a, Matrix::A),
            b: moved(gemm.b, Matrix::B),
            c: moved(gemm.c, if gemm.c == gemm.d { Matrix::D } else { Matrix::C }),
            d: moved(gemm.d, Matrix::D),
            gate: gemm.gate.map(|it| RawGate { matrix: moved(it.matrix, Matrix::Gate), ..it }),
            aux: gemm.aux.map(|aux| moved(aux, Matrix::Aux)),
            ..*gemm
        };
        let (mut problem, operands) = indirect.lower()?;
        // The lowering may have swapped A and B, so each array is found by its address.
        for matrix in Vec::from_iter(problem.matrices()) {
            let first = (operands.address(&problem, matrix) - start) as usize / 8;
            let bits = self.entries_from(first).iter().fold(0, |bits, address| bits | address);
            problem.layout_mut(matrix).alignment = Layout::alignment_of(bits);
        }
        Ok((problem, operands))
    }

    fn entries_from(&self, first: usize) -> &[u64] {
        &self.addresses[first..][..self.entries]
    }
}

/// Whether results, each shaped like `entry`, share no byte.
fn are_apart(entry: Region, addresses: &[u64]) -> bool {
    let apart = |mut starts: Vec<u64>, bytes| {
        starts.sort_unstable();
        starts.windows(2).all(|pair| pair[1] - pair[0] >= bytes)
    };
    let columns =
        |&address: &u64| (0..entry.columns).map(move |j| address + j * entry.column_pitch);
    // Entries may interleave, as the blocks of one matrix do.
    apart(addresses.to_vec(), entry.span_bytes())
        || apart(addresses.iter().flat_map(columns).collect(), entry.column_bytes)
}
