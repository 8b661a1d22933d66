//! Which factors are loaded with the L2 evict-first policy, to spare what will be needed again.

use crate::{
    plan::fit::Fit,
    problem::{layout::Matrix, product::Problem},
};

/// For A, whose gate goes with it, and for B.
pub(super) fn evicts_first(problem: &Problem, fit: &Fit, cache_bytes: usize) -> [bool; 2] {
    if problem.groups().is_some() {
        let (even, mut fit) = (problem.evenly_grouped(), *fit);
        fit.schedule = fit.schedule.for_even_groups(problem);
        return evicts_first(&even, &fit, cache_bytes);
    }
    let ([m, n, k], schedule) = (problem.product_sizes(), &fit.schedule);
    let (batch, input) = (problem.batch, problem.input());
    // Slices that all run at once read each line together, and their partial sums must outlast it.
    let in_step =
        schedule.whole_tiles == 0 && schedule.shares <= schedule.workers && !schedule.straddles();
    let bytes = ((m + n) * k).saturating_mul(batch * input.bytes() as u64);
    let crowds_out_partials = in_step && bytes >= cache_bytes as u64 / 2;
    // Over long slices a line's readers drift apart, and the late ones would fetch it again.
    let short_slices = fit.partial_bytes >= bytes / 8;
    let sides = [(Matrix::A, m, n, schedule.tiles_n), (Matrix::B, n, m, schedule.tiles_m)];
    sides.map(|(matrix, own, other, readers)| {
        let read_once = readers == 1 && (batch == 1 || problem.layout(matrix).stride > 0);
        let dwarfs_the_rest = own * k / 8 >= other * (k + own);
        (read_once && dwarfs_the_rest)
            || (crowds_out_partials && 8 * own >= other && (read_once || short_slices))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Arch, DType, Parameters, Solution, Trans};

    #[test]
    fn only_large_inputs_that_are_not_read_again_stream() {
        let cases = [
            ([28672, 16, 4096], false, [true, false]),
            ([16, 28672, 4096], false, [false, true]),
            ([4096, 4096, 4096], true, [false; 2]),
            ([256, 256, 32768], false, [false; 2]),
            ([256, 256, 32768], true, [true; 2]),
            ([256, 256, 8192], true, [false; 2]),
            ([256, 256, 262144], true, [false; 2]),
            ([256, 128, 262144], true, [true, false]),
            ([4096, 256, 4096], true, [true, false]),
            // 80 tiles cannot be cut evenly among 132 workers.
            ([1280, 1024, 8192], true, [false; 2]),
        ];
        for (sizes, stream_k, expected) in cases {
            let problem = Problem::new(DType::Bf16, Trans::default(), sizes);
            let given = Parameters { stream_k: Some(stream_k), ..Parameters::tile([128, 128, 64]) };
            let solution = Solution::new(Arch::SM_90, problem.family(), &given).unwrap();
            let fit = solution.fit(&problem, &Arch::SM_90.limits(), u64::MAX).unwrap();
            assert_eq!(evicts_first(&problem, &fit, 50 << 20), expected, "{problem} {stream_k}");
        }
    }
}
