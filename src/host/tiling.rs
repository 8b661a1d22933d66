//! How a product of host matrices is cut to fit the device.

use std::ops::Range;

use macrotile_runtime::{Error, Problem, Result};

/// Past this side, a tile's transfers already hide behind its arithmetic.
const LARGEST_SIDE: usize = 16384;
/// Each panel reads and writes its tile of C once, so a shallow one wastes device bandwidth.
const PANEL_DEPTH: usize = 2048;
/// Thin products get deeper panels, so that a step is worth its calls.
const PANEL_BYTES: usize = 32 << 20;
const MAX_STREAMS: usize = 64;
/// Every part of the device memory starts on a multiple of this.
pub(super) const PART_ALIGNMENT: usize = 256;

/// Rows and columns of a column-major matrix.
pub type Block = [Range<u64>; 2];

/// The settings of a [`HostGemm`](crate::HostGemm).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tiling {
    /// A tile's m, n and k, at most. By default, as large as is useful.
    pub tile: Option<[usize; 3]>,
    /// How many panels of A and B are in flight, each on a stream of its own: 1 to 64.
    pub streams: usize,
    /// The most device memory to use, in bytes. Never more than 90% of what is free.
    pub memory_limit: Option<usize>,
}

impl Default for Tiling {
    fn default() -> Self {
        Self { tile: None, streams: 3, memory_limit: None }
    }
}

impl Tiling {
    pub(super) fn validate(&self) -> Result<()> {
        if self.tile.is_some_and(|tile| tile.contains(&0)) {
            return Err(Error::argument("tile", "each side must be at least 1"));
        }
        if !(1..=MAX_STREAMS).contains(&self.streams) {
            return Err(Error::argument(
                "streams",
                format!("{} is outside 1 to {MAX_STREAMS}", self.streams),
            ));
        }
        Ok(())
    }
}

/// The bytes between the device's columns, padded so that the fastest kernels accept them.
pub(super) fn padded_pitch(column_bytes: usize) -> usize {
    column_bytes.max(1).next_multiple_of(if column_bytes > 256 { 128 } else { 16 })
}

/// One product's tiles, and the device memory that they take.
#[derive(Clone, Copy, Debug)]
pub(super) struct Cut {
    /// The m, n and k of a whole step.
    pub tile: [usize; 3],
    /// Panels of A and B in flight.
    pub lanes: usize,
    /// Tiles of C on the device: two if one can download while the next is computed.
    pub c_slots: usize,
    /// The sizes of a panel of A, a panel of B and a tile of C.
    pub part_bytes: [usize; 3],
}

impl Cut {
    /// The largest tiles within `budget` bytes. A crosses the bus once for each column of tiles and
    /// B once for each row, so tiles stay as wide and as square as they can. With
    /// `whole_k` there is one panel, since each further one rounds the sums once more.
    pub fn within(
        budget: usize,
        problem: &Problem,
        tiling: &Tiling,
        c_on_device: bool,
        whole_k: bool,
    ) -> Result<Self> {
        let sizes = problem.sizes().map(|size| size.max(1) as usize);
        let mut tile = match tiling.tile {
            Some(tile) => [0, 1, 2].map(|axis| tile[axis].min(sizes[axis])),
            None => {
                let [m, n] = [0, 1].map(|axis| even_part(sizes[axis], LARGEST_SIDE));
                let depth = PANEL_DEPTH.max(PANEL_BYTES / ((m + n) * problem.input().bytes()));
                [m, n, even_part(sizes[2], depth)]
            }
        };
        if whole_k {
            tile[2] = sizes[2];
        }
        loop {
            let cut = Self::new(tile, sizes, problem, tiling.streams, c_on_device);
            if cut.bytes() <= budget {
                return Ok(cut);
            }
            let wider = usize::from(tile[1] >= tile[0]);
            // Shallower panels move no more bytes, but below this they leave the device idle.
            let deep = tile[2] > (tile[wider] / 4).clamp(PANEL_DEPTH / 8, PANEL_DEPTH);
            let panels_dominate = 2 * cut.c_slots * cut.part_bytes[2] < cut.bytes();
            let cuts_k = !whole_k && panels_dominate && (deep || tile[2] > tile[wider]);
            let axis = if cuts_k { 2 } else { wider };
            if tile[axis] == 1 {
                return Err(Error::OutOfMemory(cut.bytes()));
            }
            tile[axis] = even_part(sizes[axis], tile[axis] - tile[axis].div_ceil(8));
        }
    }

    fn new(
        tile: [usize; 3],
        sizes: [usize; 3],
        problem: &Problem,
        streams: usize,
        c_on_device: bool,
    ) -> Self {
        let [m, n, k] = tile;
        let [down, across, panels] = [0, 1, 2].map(|axis| sizes[axis].div_ceil(tile[axis]));
        let [a_k_major, b_k_major] = problem.trans().k_major();
        let stored = [
            if a_k_major { [k, m] } else { [m, k] },
            if b_k_major { [k, n] } else { [n, k] },
            [m, n],
        ];
        let bytes = |[rows, columns]: [usize; 2]| {
            // The cap keeps sums of absurd sizes from overflowing.
            let bytes =
                padded_pitch(rows * problem.input().bytes()).saturating_mul(columns).min(1 << 56);
            bytes.next_multiple_of(PART_ALIGNMENT)
        };
        Self {
            tile,
            lanes: streams.min((down * across).saturating_mul(panels)),
            c_slots: if c_on_device { 0 } else { 2.min(down * across) },
            part_bytes: stored.map(bytes),
        }
    }

    /// The device memory needed, apart from workspace.
    pub fn bytes(&self) -> usize {
        let [a, b, c] = self.part_bytes;
        self.lanes * (a + b) + self.c_slots * c
    }
}

/// The size of the parts when `size` is cut evenly into parts of at most `most`, or 1.
fn even_part(size: usize, most: usize) -> usize {
    let most = most.max(1);
    let part = size.div_ceil(size.div_ceil(most));
    // Kernels are fastest on whole tiles of their own.
    Some(part.next_multiple_of(128)).filter(|&round| round <= most.min(size)).unwrap_or(part)
}

#[cfg(test)]
mod tests {
    use macrotile_runtime::{DType, Trans};

    use super::*;

    #[test]
    fn two_gigabytes_upload_each_input_of_a_16384_cube_twice() {
        let problem = Problem::new(DType::F64, Trans::default(), [16384; 3]);
        let cut = Cut::within(2_000_000_000, &problem, &Tiling::default(), false, false).unwrap();
        assert_eq!(cut.tile[..2], [8192, 8192]);
        assert!(cut.tile[2] >= 1024 && cut.bytes() <= 2_000_000_000, "{cut:?}");
    }
}
