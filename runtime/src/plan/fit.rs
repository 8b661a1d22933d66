//! The predicates: whether a solution can run a problem, and with what help.

use crate::{
    arch::Limits,
    kernel::{reduce::Reduction, repack::Repack, slicing},
    plan::schedule::Schedule,
    problem::{groups::Grouping, layout::Matrix, product::Problem, region::Region},
    solution::derive::{Design, Solution},
};

/// The staged loop's offsets within a tile are 32-bit.
pub(super) const MAX_TILE_SPAN_BYTES: u32 = 1 << 30;

/// Why a solution declines a problem.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each message is its variant's documentation")]
pub enum Mismatch {
    #[error("it is for other types, transposes, gating, grouping or quantisation")]
    Family,
    #[error("{axis} = {size} is not a multiple of {multiple}")]
    Multiple { axis: char, size: u64, multiple: u32 },
    #[error("{axis} = {size} is outside {least} to {most}")]
    Range { axis: char, size: u64, least: u32, most: u32 },
    #[error("the columns of {} are not aligned to {bytes} bytes", matrix.name())]
    Alignment { matrix: Matrix, bytes: u32 },
    #[error("{} is too large for 32-bit offsets within a tile", .0.ld_name())]
    Offsets(Matrix),
    #[error("it has more tiles or chunks than a kernel can count")]
    Count,
    #[error("its i32 sums could overflow, and groups take no split of k")]
    Overflow,
    #[error("it needs {needed} threads; the device has {limit}")]
    Threads { needed: u32, limit: u32 },
    #[error("it needs {needed} bytes of LDS; the device has {limit}")]
    Lds { needed: u32, limit: u32 },
    #[error("the device does not run TMA kernels")]
    Tma,
    #[error("it needs {needed} bytes of workspace; {limit} are offered")]
    Workspace { needed: u64, limit: u64 },
    #[error("it was set aside on this device")]
    SetAside,
    #[error("it adds along k in another order than batch-invariant mode does")]
    SumOrder,
}

/// How a solution runs a problem.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fit {
    /// Whether the problem is inside the tile's exact-fit range, so that no guard acts.
    pub exact: bool,
    /// The copies of [`Matrix::FACTORS`] that are made first.
    pub repacks: [Option<Repack>; 3],
    /// The division of work.
    pub schedule: Schedule,
    /// The size of the partial sums.
    pub partial_bytes: u64,
    /// Whether the copies are bf16 slices.
    pub sliced: bool,
    /// Whether workers claim their jobs from a counter.
    pub counts_jobs: bool,
}

impl Fit {
    /// The alignment of each part of the workspace.
    pub(crate) const PART_ALIGNMENT: u64 = 256;

    /// The sizes of the workspace's parts: the factors' copies, the partial sums, and the slices'
    /// verdict or the counter of jobs.
    pub(crate) fn part_bytes(&self) -> [u64; 5] {
        let [a, b, gate] = self.repacks.map(|repack| repack.map_or(0, |repack| repack.bytes()));
        let verdict = if self.sliced { slicing::VERDICT_BYTES } else { 0 };
        let counter = if self.counts_jobs { size_of::<u32>() as u64 } else { 0 };
        [a, b, gate, self.partial_bytes, verdict + counter]
            .map(|bytes| bytes.next_multiple_of(Self::PART_ALIGNMENT))
    }

    /// Whether any factor is copied first.
    pub fn repacks_any(&self) -> bool {
        self.repacks.iter().any(Option::is_some)
    }

    /// The workspace that a launch needs, at any address.
    pub fn workspace_bytes(&self) -> u64 {
        match self.part_bytes().iter().sum() {
            0 => 0,
            bytes => bytes + Self::PART_ALIGNMENT,
        }
    }
}

/// What the predicates ask of a factor, worked out once for all candidates.
#[derive(Clone, Copy)]
pub(crate) struct Input {
    matrix: Matrix,
    region: Region,
    alignment: u32,
    /// Whether TMA can read it in place.
    describable: bool,
    /// The copy as it is, and transposed.
    repacks: [Repack; 2],
}

impl Input {
    /// For each of [`Matrix::FACTORS`] that the problem has.
    pub(crate) fn all(problem: &Problem) -> [Option<Self>; 3] {
        Matrix::FACTORS.map(|matrix| {
            problem.has(matrix).then(|| Self {
                matrix,
                region: problem.region(matrix, 0),
                alignment: problem.column_alignment(matrix),
                describable: problem.suits_tma(matrix),
                repacks: [false, true].map(|transpose| Repack::new(problem, matrix, transpose)),
            })
        })
    }

    /// The fewest bytes that any TMA kernel has copied before it reads this.
    pub(crate) fn least_tma_copy(&self) -> u64 {
        if self.describable { 0 } else { self.repacks[0].bytes().min(self.repacks[1].bytes()) }
    }
}

impl Solution {
    /// Applies every predicate to a valid problem.
    pub fn fit(
        &self,
        problem: &Problem,
        limits: &Limits,
        workspace_limit: u64,
    ) -> Result<Fit, Mismatch> {
        if problem.family() != self.family {
            return Err(Mismatch::Family);
        }
        self.fit_inputs(problem, &Input::all(problem), limits, workspace_limit)
    }

    #[inline(always)]
    pub(crate) fn fit_inputs(
        &self,
        problem: &Problem,
        inputs: &[Option<Input>; 3],
        limits: &Limits,
        workspace_limit: u64,
    ) -> Result<Fit, Mismatch> {
        self.check_device(limits)?;
        let whole_tiles = self.check_sizes(problem)?;
        if let Some(native) = &self.native {
            native.fits_in_place(problem, inputs, limits)?;
        }
        let repack = |index: usize| match &inputs[index] {
            Some(input) => self.repack(problem, input),
            None => Ok(None),
        };
        let fit =
            self.fit_with(problem, [repack(0)?, repack(1)?, repack(2)?], self.workers(limits))?;
        let reduction = Reduction::FOOTPRINT.threads;
        if fit.schedule.shares > 0 && reduction > limits.threads {
            return Err(Mismatch::Threads { needed: reduction, limit: limits.threads });
        }
        let exact = whole_tiles
            && problem.groups().is_none()
            && !fit.repacks_any()
            && !self.is_edge_kernel();
        match fit.workspace_bytes() {
            needed if needed > workspace_limit => {
                Err(Mismatch::Workspace { needed, limit: workspace_limit })
            }
            _ => Ok(Fit { exact, ..fit }),
        }
    }

    #[inline(always)]
    pub(crate) fn fit_with(
        &self,
        problem: &Problem,
        repacks: [Option<Repack>; 3],
        workers: u32,
    ) -> Result<Fit, Mismatch> {
        if repacks.iter().flatten().any(|repack| repack.bytes() >= 1 << 34) {
            return Err(Mismatch::Count);
        }
        let schedule = Schedule::new(self, problem, workers).ok_or(Mismatch::Count)?;
        let is_grouped = problem.groups().is_some();
        if is_grouped && schedule.shares > 0 {
            return Err(Mismatch::Overflow);
        }
        let slot_bytes = u64::from(schedule.slot_bytes(self));
        Ok(Fit {
            exact: false,
            sliced: self.is_sliced() && repacks[0].is_some(),
            counts_jobs: is_grouped && matches!(self.design, Design::Tma(_)),
            repacks,
            schedule,
            partial_bytes: u64::from(schedule.slots()) * slot_bytes,
        })
    }

    /// Whether this can stand by for a kernel on slices, with no workspace of its own.
    #[inline(never)]
    fn fits_in_place(
        &self,
        problem: &Problem,
        inputs: &[Option<Input>; 3],
        limits: &Limits,
    ) -> Result<Fit, Mismatch> {
        self.fit_inputs(problem, inputs, limits, 0)
    }

    fn check_device(&self, limits: &Limits) -> Result<(), Mismatch> {
        let footprint = self.footprint;
        if footprint.threads > limits.threads {
            Err(Mismatch::Threads { needed: footprint.threads, limit: limits.threads })
        } else if footprint.lds_bytes > limits.lds_bytes {
            Err(Mismatch::Lds { needed: footprint.lds_bytes, limit: limits.lds_bytes })
        } else if matches!(self.design, Design::Tma(_)) && !limits.tma {
            Err(Mismatch::Tma)
        } else {
            Ok(())
        }
    }

    /// Returns whether the sizes are whole tiles.
    fn check_sizes(&self, problem: &Problem) -> Result<bool, Mismatch> {
        let (mut whole_tiles, tile) = (true, self.result_tile());
        for (i, (axis, size)) in ['m', 'n', 'k'].into_iter().zip(problem.sizes()).enumerate() {
            let (least, most, multiple) = (self.min_size[i], self.max_size[i], self.multiples[i]);
            if !(least..=most).contains(&(size as u32)) {
                return Err(Mismatch::Range { axis, size, least, most });
            }
            if multiple > 1 && !(size as u32).is_multiple_of(multiple) {
                return Err(Mismatch::Multiple { axis, size, multiple });
            }
            whole_tiles = whole_tiles && (size as u32).is_multiple_of(tile[i]);
            if !whole_tiles && !self.is_guarded() {
                return Err(Mismatch::Multiple { axis, size, multiple: tile[i] });
            }
        }
        Ok(whole_tiles)
    }

    /// The copy that the kernel needs in order to read a factor, if any.
    #[inline(always)]
    fn repack(&self, problem: &Problem, input: &Input) -> Result<Option<Repack>, Mismatch> {
        if problem.k == 0 || problem.is_empty() || self.is_edge_kernel() {
            return Ok(None);
        }
        let &Input { matrix, ref region, alignment, describable, ref repacks } = input;
        if self.is_sliced() {
            let copy = slicing::copy(problem, matrix, self.tile[2]).ok_or(Mismatch::Count)?;
            // The staged loop has 32-bit offsets within a tile.
            let fits = copy.column_pitch.saturating_mul(self.loop_depth().into()) < 1 << 30;
            return if fits { Ok(Some(copy)) } else { Err(Mismatch::Offsets(matrix)) };
        }
        let is_gathered = matrix == Matrix::B && self.family.grouping == Grouping::Gathered;
        match &self.design {
            Design::Thin(_) => Ok(None),
            Design::Tma(_)
                if is_gathered && region.column_pitch.max(region.column_bytes) >= 1 << 31 =>
            {
                Err(Mismatch::Offsets(matrix))
            }
            // Coordinates are 31-bit, and count each part of a complex element, or packed bytes.
            Design::Tma(_) if region.column_bytes >= 1 << 33 => Err(Mismatch::Count),
            Design::Tma(_)
                if region.column_bytes >= 1 << 31 && problem.packing(matrix).is_some() =>
            {
                Err(Mismatch::Count)
            }
            Design::Tma(tma) => {
                let transpose =
                    tma.operands[matrix.side()].k_major != problem.trans().k_major()[matrix.side()];
                Ok((transpose || !describable).then_some(repacks[usize::from(transpose)]))
            }
            Design::Staged(staged) => {
                let operand = &staged.operands[matrix.side()];
                let bytes = operand.vector * self.family.element_bits(matrix.side()) / 8;
                // A vector that straddled the end of a column would read what is not ours.
                let whole_vectors =
                    alignment >= bytes && region.column_bytes & u64::from(bytes - 1) == 0;
                if !whole_vectors && !staged.guarded {
                    return Err(Mismatch::Alignment { matrix, bytes });
                }
                let columns = if operand.k_major { operand.rows } else { self.tile[2] };
                let columns = if is_gathered { region.columns } else { columns.into() };
                let in_reach =
                    |pitch: u64| pitch.saturating_mul(columns) < MAX_TILE_SPAN_BYTES.into();
                if whole_vectors && in_reach(region.column_pitch) {
                    Ok(None)
                } else if staged.guarded && in_reach(repacks[0].column_pitch) {
                    Ok(Some(repacks[0]))
                } else {
                    Err(Mismatch::Offsets(matrix))
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Arch, DType, Family, Parameters};

    #[test]
    fn a_register_transpose_spares_the_repack_of_the_operand_on_the_64_row_side() {
        let run = |input, trans: &str, swapped, in_registers| {
            let problem = Problem::new(input, trans.parse().unwrap(), [512; 3]);
            let given = Parameters {
                swap_operands: Some(swapped),
                register_transpose: Some(in_registers),
                ..Parameters::tile([128, 128, 128 / input.bytes() as u32])
            };
            let solution = Solution::new(Arch::SM_90, problem.family(), &given).ok()?;
            let fit = solution.fit(&problem, &Arch::SM_90.limits(), u64::MAX).unwrap();
            Some([0, 1].map(|side| fit.repacks[side].is_some()))
        };
        assert_eq!(run(DType::Tf32, "NT", true, false), Some([true, true]));
        assert_eq!(run(DType::Tf32, "NT", true, true), Some([false, true]));
        assert_eq!(run(DType::Tf32, "NT", false, true), Some([true, false]));
        assert_eq!(run(DType::Tf32, "NN", true, true), Some([false, false]));
        assert_eq!(run(DType::Tf32, "TT", false, true), Some([false, false]));
        assert_eq!(run(DType::Tf32, "NN", false, true), None);
        assert_eq!(run(DType::I8, "NN", true, true), None);
    }

    #[test]
    fn the_default_prefetch_makes_no_second_solution() {
        let solution = |prefetch| {
            let given = Parameters { stages: Some(6), prefetch, ..Parameters::tile([64; 3]) };
            Solution::new(Arch::SM_90, Family::new(DType::F16, Default::default()), &given).unwrap()
        };
        assert_eq!(solution(Some(3)), solution(None));
        assert_ne!(solution(Some(0)).name, solution(None).name);
    }
}
