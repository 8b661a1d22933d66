//! A host array without its gaps, so that an upload costs the elements used and not their span.

use std::slice;

use crate::call::array::{RawArray, offsets};

/// Where an array's elements are, and where they go. Elements that several indices share, through
/// a broadcast or overlapping windows, stay shared.
pub struct Compaction {
    /// The array's strides once it is compact.
    pub strides: Vec<i64>,
    /// The length and host stride of each level of the compact order. The first is contiguous.
    levels: Vec<(u64, [i64; 1])>,
    address: u64,
    element_bytes: usize,
}

impl Compaction {
    /// No stride may be negative.
    pub fn of(array: &RawArray) -> Self {
        let mut axes: Vec<_> = (0..array.shape.len())
            .filter(|&axis| array.shape[axis] > 1 && array.strides[axis] > 0)
            .collect();
        axes.sort_by_key(|&axis| array.strides[axis]);

        let mut strides = array.strides.clone();
        let mut levels = Vec::new();
        // The outermost level so far.
        let (mut length, mut host_stride, mut compact_stride) = (1, 1, 1);
        for axis in axes {
            let (side, stride) = (array.shape[axis] as i64, array.strides[axis]);
            let steps = stride / host_stride;
            if stride % host_stride == 0 && steps <= length {
                // The axis continues that level without a gap.
                length += (side - 1) * steps;
                strides[axis] = compact_stride * steps;
            } else {
                levels.push((length as u64, [host_stride]));
                (length, host_stride, compact_stride) = (side, stride, compact_stride * length);
                strides[axis] = compact_stride;
            }
        }
        levels.push((length as u64, [host_stride]));
        if array.shape.contains(&0) {
            levels = vec![(0, [1])];
        }
        Self { strides, levels, address: array.address, element_bytes: array.dtype.bytes() }
    }

    /// The compact size.
    pub fn bytes(&self) -> usize {
        self.levels.iter().map(|level| level.0 as usize).product::<usize>() * self.element_bytes
    }

    /// The contiguous runs of host memory that make up the compact array, in order.
    ///
    /// # Safety
    /// The array must be in host memory, and outlive the runs.
    pub unsafe fn runs(&self) -> impl Iterator<Item = &[u8]> {
        let run_bytes = self.levels[0].0 as usize * self.element_bytes;
        offsets(&self.levels[1..]).filter(move |_| run_bytes > 0).map(move |[offset]| {
            let start = self.address as usize + offset as usize * self.element_bytes;
            // SAFETY: every element of a run is one of the array's.
            unsafe { slice::from_raw_parts(start as *const u8, run_bytes) }
        })
    }

    /// Whether the array is one run already.
    pub fn is_contiguous(&self) -> bool {
        self.levels.len() == 1
    }
}
