//! The caller's scratch memory, and how a plan divides it.

use crate::{
    error::{Error, Result},
    plan::fit::Fit,
    problem::{operands::Operands, product::Problem, region::Region},
};

/// Scratch memory that one launch may use until it completes. Its contents do not matter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Workspace {
    /// A device address.
    pub address: u64,
    /// The size.
    pub bytes: u64,
}

/// The addresses of a workspace's parts.
#[derive(Clone, Copy, Default)]
pub(crate) struct Parts {
    /// For the copy of each of [`Matrix::FACTORS`](crate::Matrix::FACTORS).
    pub copies: [u64; 3],
    pub partials: u64,
    /// For the verdict on any slices, and otherwise 0.
    pub verdict: u64,
    /// For any counter of jobs, and otherwise 0.
    pub counter: u64,
}

impl Workspace {
    /// No workspace.
    pub const NONE: Self = Self { address: 0, bytes: 0 };

    /// Checks that this is enough for `fit` and apart from the operands, and divides it.
    pub(crate) fn divide(self, fit: &Fit, problem: &Problem, operands: &Operands) -> Result<Parts> {
        let (needed, Self { address, bytes }) = (fit.workspace_bytes(), self);
        if needed == 0 {
            return Ok(Parts::default());
        }
        if bytes < needed || !(1..1 << 63).contains(&address) {
            let rule =
                format!("the plan needs {needed} bytes, and {bytes} are offered at {address:#x}");
            return Err(Error::argument("workspace", rule));
        }
        let scratch = Region::contiguous(address, needed);
        if let Some(name) = operands.first_overlap(problem, &scratch, |_| false) {
            return Err(Error::argument("workspace", format!("it overlaps {name}")));
        }
        let mut next = address.next_multiple_of(Fit::PART_ALIGNMENT);
        let [a, b, gate, partials, last] = fit.part_bytes().map(|bytes| {
            next += bytes;
            next - bytes
        });
        let [verdict, counter] =
            [fit.sliced, fit.counts_jobs].map(|has| if has { last } else { 0 });
        Ok(Parts { copies: [a, b, gate], partials, verdict, counter })
    }
}
