// Multiplies a stage with wgmma, which reads both operands from shared memory itself.

#include "loop/tma_queue.h"
#include "multiply/stage_scales.h"
#include "multiply/wgmma.h"

// wgmma's own sums may be left running when a stage's products have been started.
constexpr bool wgmma_stays_in_flight = !Config::promote;

// Multiplies the first `Width` of the wide side.
template <u32 Width>
MT_DEVICE void multiply_width(const GemmArgs& args, WarpSums& sums, const u8* stage, u32 warp) {
    constexpr u32 steps = Config::depth * sizeof(Input) / 32;
    const u32 tiles = shared_address(stage);
    const auto start = [&](SlabSums& into, u32 slab, u32 step, bool keep) {
        wgmma<1, Width>(into, descriptor<Tall>(tiles, slab_start(warp, slab), step),
                        descriptor<Wide>(tiles, 0, step), keep);
    };
    if constexpr (Config::promote) {
        MT_UNROLLED_FOR (u32 first = 0; first < steps; first += 4) {
            const Either<Config::block_scaled, StageScales, NoScales> scales(args.factors, stage,
                                                                             first / 4, warp);
            MT_UNROLLED_FOR (u32 slab = 0; slab < Config::slabs; ++slab) {
                SlabSums coarse;
                wgmma_fence();
                MT_UNROLLED_FOR (u32 step = 0; step < 4; ++step)
                    start(coarse, slab, first + step, step > 0);
                wgmma_commit();
                wgmma_await<0>();
                pin(coarse);
                scales.promote(slab, coarse, sums[slab]);
            }
        }
    } else {
        wgmma_fence();
        MT_UNROLLED_FOR (u32 step = 0; step < steps; ++step)
            MT_UNROLLED_FOR (u32 slab = 0; slab < Config::slabs; ++slab)
                start(sums[slab], slab, step, true);
        wgmma_commit();
        wgmma_await<1>();
    }
}

// On return, every earlier stage is finished with. A tile that narrows takes the least width that
// covers its columns, which is found by halving.
template <u32 Least = narrows ? width_step : Config::width, u32 Most = Config::width>
MT_DEVICE void multiply_stage(const GemmArgs& args, WarpSums& sums, const u8* stage, u32 warp,
                              Iteration iteration) {
    if constexpr (Least == Most) {
        multiply_width<Most>(args, sums, stage, warp);
    } else {
        constexpr u32 middle = (Least + Most) / 2 / width_step * width_step;
        if (iteration.columns <= middle)
            multiply_stage<Least, middle>(args, sums, stage, warp, iteration);
        else multiply_stage<middle + width_step, Most>(args, sums, stage, warp, iteration);
    }
}
