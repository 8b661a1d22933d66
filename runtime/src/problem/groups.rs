//! Grouped products, in which one of m, n and k is cut into groups whose ends lie on the device.

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

/// The size that is cut into groups.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cut {
    /// The rows of A and D. Each group has its own B.
    M,
    /// The columns of B and D. Each group has its own A.
    N,
    /// The sum. Each group has its own D.
    K,
}

/// How a product is grouped. Its `batch` counts the groups, and its m, n and k are the totals.
///
/// [`Operands::ends`](crate::Operands::ends) has an i32 for each group: where it ends along the cut,
/// which is where the next begins. Past the last end of m or n, D and `aux` become zero. Ends and
/// indices that are out of order or range leave D's values open, but reach no other memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Groups {
    /// What is cut.
    pub cut: Cut,
    /// If the product takes B's columns by index, the number that B has. This needs a cut of n,
    /// and a B that is not transposed.
    pub gather_from: Option<u32>,
    /// Whether each of the product's columns has its place in C, D and `aux` by index. This needs
    /// a cut of n.
    pub scatter: bool,
    /// Elements from one group's bias to the next, in the gate's too. With 0 they share one.
    pub bias_stride: u32,
    /// The same for the scales of A and its gate, and of B.
    pub scale_strides: [u32; 2],
}

impl Groups {
    /// Kernels hold the distance between two groups' vectors in 32 bits, in bytes.
    const MAX_VECTOR_STRIDE: u32 = 1 << 28;

    /// Groups that share any bias and scales, with no indices.
    pub const fn new(cut: Cut) -> Self {
        Self { cut, gather_from: None, scatter: false, bias_stride: 0, scale_strides: [0; 2] }
    }

    /// What a kernel's structure depends on.
    pub fn grouping(&self) -> Grouping {
        match self.cut {
            Cut::N if self.gather_from.is_some() => Grouping::Gathered,
            Cut::N => Grouping::N,
            Cut::M => Grouping::M,
            Cut::K => Grouping::K,
        }
    }

    /// Elements from one group's bias to the next, and the same for the scales of A and of B.
    pub fn vector_strides(&self) -> [u32; 3] {
        [self.bias_stride, self.scale_strides[0], self.scale_strides[1]]
    }

    /// Checks the ends, and the indices to gather and to scatter by, for a product of these sizes.
    /// Each list has the name that an error gives it.
    pub fn check_lists(&self, sizes: [u64; 3], lists: [(&'static str, &[i32]); 3]) -> Result<()> {
        let [ends, gather, scatter] = lists;
        Self::check_ends(ends.0, ends.1, sizes[self.cut as usize])?;
        Self::check_indices(gather.0, gather.1, self.gather_from.map_or(0, u64::from), false)?;
        Self::check_indices(scatter.0, scatter.1, sizes[1], true)
    }

    /// Checks ends that the host can see, for a cut of this length.
    pub fn check_ends(name: &'static str, ends: &[i32], length: u64) -> Result<()> {
        let begins = [0].iter().chain(ends);
        for (group, (&begin, &end)) in begins.zip(ends).enumerate() {
            if end < begin || end as u64 > length {
                let rule = format!("end {group} is {end}, and must be from {begin} to {length}");
                return Err(Error::argument(name, rule));
            }
        }
        Ok(())
    }

    /// Checks indices that the host can see, into `length` vectors. Those that place results must
    /// be `distinct`.
    pub fn check_indices(
        name: &'static str,
        indices: &[i32],
        length: u64,
        distinct: bool,
    ) -> Result<()> {
        let mut taken = vec![false; if distinct { length as usize } else { 0 }];
        for (place, &index) in indices.iter().enumerate() {
            let fault = if !u64::try_from(index).is_ok_and(|index| index < length) {
                format!("and must be at least 0 and under {length}")
            } else if distinct && std::mem::replace(&mut taken[index as usize], true) {
                "as an earlier one is".into()
            } else {
                continue;
            };
            return Err(Error::argument(name, format!("index {place} is {index}, {fault}")));
        }
        Ok(())
    }

    pub(super) fn validate(&self, count: u64, n: u64) -> Result<()> {
        if count == 0 {
            return Err(Error::argument("batch", "a grouped product needs at least one group"));
        }
        for (name, is_given) in [("gather", self.gather_from.is_some()), ("scatter", self.scatter)]
        {
            if is_given && self.cut != Cut::N {
                let rule = "it indexes the side that is cut, along which d must not be contiguous";
                return Err(Error::argument(name, rule));
            }
        }
        if self.gather_from.is_some_and(|from| from > i32::MAX as u32 || (from == 0 && n > 0)) {
            return Err(Error::argument("gather", "it must take from 1 to 2^31 - 1 vectors"));
        }
        for (name, stride) in ["bias", "scale_a", "scale_b"].into_iter().zip(self.vector_strides())
        {
            if stride > Self::MAX_VECTOR_STRIDE {
                return Err(Error::argument(name, "its groups are over 2^28 elements apart"));
            }
        }
        Ok(())
    }
}

/// The kind of [`Groups`], which is all that a kernel's structure depends on.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
#[serde(rename_all = "snake_case")]
pub enum Grouping {
    /// There are no groups.
    #[default]
    None,
    /// Groups of m.
    M,
    /// Groups of n.
    N,
    /// Groups of k.
    K,
    /// Groups of n, with B's columns taken by index.
    Gathered,
}

impl Grouping {
    /// Every kind.
    pub const ALL: [Self; 5] = [Self::None, Self::M, Self::N, Self::K, Self::Gathered];

    /// Whether there are no groups.
    pub fn is_none(&self) -> bool {
        *self == Self::None
    }

    /// What is cut, if anything.
    pub fn cut(self) -> Option<Cut> {
        match self {
            Self::None => None,
            Self::M => Some(Cut::M),
            Self::N | Self::Gathered => Some(Cut::N),
            Self::K => Some(Cut::K),
        }
    }
}
