//! The numbers behind `kernels/pass/repack.hip`.

use crate::{
    arch::Footprint,
    kernel::args::RepackJob,
    problem::{
        layout::{Batching, Matrix},
        product::Problem,
    },
};

/// An aligned copy of a factor in the workspace, zero-padded to whole vectors, or else its slices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Repack {
    /// Whether the copy is the transpose of what is stored.
    pub transpose: bool,
    /// Bytes from one of the copy's columns to the next.
    pub column_pitch: u64,
    /// The copy's columns.
    pub columns: u32,
    /// The copy's entries: one for a broadcast input.
    pub entries: u32,
}

impl Repack {
    /// The side of the square that a block transposes through LDS.
    pub(crate) const TRANSPOSE_SIDE: u32 = 32;
    /// Any device allows this block. Each row of the square is padded by one word.
    pub(crate) const FOOTPRINT: Footprint = Footprint {
        threads: 64,
        lds_bytes: Self::TRANSPOSE_SIDE * (Self::TRANSPOSE_SIDE + 1) * 4,
        cluster_blocks: 1,
    };
    /// The 16-byte chunks that a block copies at a time.
    pub(crate) const CHUNKS: u32 = 4 * Self::FOOTPRINT.threads;

    pub(crate) fn new(problem: &Problem, matrix: Matrix, transpose: bool) -> Self {
        let [rows, columns] = problem.extent(matrix);
        let (rows, columns) = if transpose { (columns, rows) } else { (rows, columns) };
        let bytes = rows * problem.dtype(matrix).bytes() as u64;
        Self { transpose, ..Self::with_columns(problem, matrix, bytes, columns) }
    }

    /// Columns start on cache lines unless they are so short that this would waste most of each.
    pub(crate) fn with_columns(
        problem: &Problem,
        matrix: Matrix,
        bytes: u64,
        columns: u64,
    ) -> Self {
        let broadcast =
            problem.batching != Batching::Pointers && problem.layout(matrix).stride == 0;
        Self {
            transpose: false,
            column_pitch: bytes.next_multiple_of(if bytes > 256 { 128 } else { 16 }),
            columns: columns as u32,
            entries: if broadcast { 1 } else { problem.entries(matrix) as u32 },
        }
    }

    /// The copy's size.
    pub fn bytes(&self) -> u64 {
        self.column_pitch.saturating_mul(u64::from(self.columns) * u64::from(self.entries))
    }

    /// The job that makes the copy, without its addresses, and how many blocks' worth of work it is.
    pub(crate) fn job(&self, problem: &Problem, matrix: Matrix) -> (RepackJob, u32) {
        let source = problem.region(matrix, 0);
        let squares = |side: u64| side.div_ceil(Self::TRANSPOSE_SIDE.into());
        let pieces = match self.transpose {
            true => {
                squares(source.columns) * squares(self.columns.into()) * u64::from(self.entries)
            }
            false => (self.bytes() / 16).div_ceil(Self::CHUNKS.into()),
        };
        let job = RepackJob {
            source_column_pitch: source.column_pitch,
            source_entry_pitch: source.entry_pitch,
            column_bytes: source.column_bytes,
            copy_column_pitch: self.column_pitch,
            columns: source.columns as u32,
            entries: self.entries,
            pointers: (problem.batching == Batching::Pointers).into(),
            transpose_bytes: if self.transpose { problem.dtype(matrix).bytes() as u32 } else { 0 },
            ..RepackJob::default()
        };
        (job, pieces as u32)
    }
}
