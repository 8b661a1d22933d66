//! The ends and indices of a grouped GEMM.

use macrotile_runtime::{Cut, Error, Groups, Result};

use crate::{
    call::{gemm::RawGemm, terms::RawGroups},
    typed::queue::{DeviceVec, Queue},
};

/// The ends of groups, or indices.
#[derive(Clone, Copy)]
pub enum Indices<'a> {
    /// They are read when the kernel runs. If one is out of order or range, the results may hold
    /// anything, but no other memory is touched.
    Device(&'a DeviceVec<i32>),
    /// They are checked and then uploaded, and the call waits for the product.
    Host(&'a [i32]),
}

impl<'a> From<&'a DeviceVec<i32>> for Indices<'a> {
    fn from(values: &'a DeviceVec<i32>) -> Self {
        Self::Device(values)
    }
}

impl<'a, T: AsRef<[i32]> + ?Sized> From<&'a T> for Indices<'a> {
    fn from(values: &'a T) -> Self {
        Self::Host(values.as_ref())
    }
}

impl Indices<'_> {
    fn len(self) -> usize {
        match self {
            Self::Device(values) => values.len(),
            Self::Host(values) => values.len(),
        }
    }

    /// Their address, for a product on `queue`. Any copy that this makes goes into `uploads`.
    fn place(
        self,
        queue: &Queue,
        uploads: &mut Vec<DeviceVec<i32>>,
        check: impl FnOnce(&[i32]) -> Result<()>,
    ) -> Result<u64> {
        match self {
            Self::Device(values) => {
                values.memory.before_read(&queue.stream).map(|()| values.address())
            }
            Self::Host(values) => {
                check(values)?;
                uploads.push(queue.upload(values)?);
                Ok(uploads[uploads.len() - 1].address())
            }
        }
    }
}

/// What a builder has been told about groups.
#[derive(Clone, Copy, Default)]
pub(super) struct GroupIndices<'a> {
    pub ends: Option<(Cut, Indices<'a>)>,
    pub gather: Option<Indices<'a>>,
    pub scatter: Option<Indices<'a>>,
}

impl GroupIndices<'_> {
    /// What is cut, and into how many groups.
    pub fn count(&self) -> Option<(Cut, usize)> {
        self.ends.map(|(cut, ends)| (cut, ends.len()))
    }

    /// Gives a GEMM's groups their addresses, and returns the copies that must outlive its launch.
    pub fn place(&self, gemm: &mut RawGemm, queue: &Queue) -> Result<Vec<DeviceVec<i32>>> {
        let ([m, n], k) = (gemm.d.sides, gemm.a.sides[1]);
        let (mut uploads, sources) = (Vec::new(), [gemm.a.sides[0], gemm.b.sides[1]]);
        let mut index = |name, indices: Option<Indices>, is_result: bool| {
            let Some(indices) = indices else { return Ok(None) };
            let Some((cut @ (Cut::M | Cut::N), _)) = self.ends else {
                return Err(Error::argument(name, "it needs groups of m or n"));
            };
            let (given, needed) = (indices.len() as u64, [m, n][cut as usize]);
            if given != needed {
                let rule = format!("it has {given} values, and needs {needed}");
                return Err(Error::argument(name, rule));
            }
            let length = if is_result { needed } else { sources[cut as usize] };
            let check = |values: &[i32]| Groups::check_indices(name, values, length, is_result);
            indices.place(queue, &mut uploads, check).map(Some)
        };
        let gather = index("gather", self.gather, false)?;
        let scatter = index("scatter", self.scatter, true)?;
        if let (Some(groups), Some((cut, ends))) = (&mut gemm.groups, self.ends) {
            let check = |ends: &[i32]| Groups::check_ends("ends", ends, [m, n, k][cut as usize]);
            let ends = ends.place(queue, &mut uploads, check)?;
            *groups = RawGroups { ends, gather, scatter, ..*groups };
        }
        Ok(uploads)
    }
}
