// Multiplies a stage with wgmma, which reads both operands from shared memory itself.

#include "loop/tma_queue.h"
#include "multiply/stage_scales.h"
#include "multiply/wgmma.h"

// wgmma's own sums may be left running when a stage's products have been started.
constexpr bool wgmma_stays_in_flight = !Config::promote;

constexpr u32 stage_steps = Config::depth * sizeof(Input) / 32;

// Starts one step of a slab, over the first `Width` of the wide side.
template <u32 Width>
MT_DEVICE void start_step(SlabSums& into, const u8* stage, u32 warp, u32 slab, u32 step,
                          bool keep) {
    const u32 tiles = shared_address(stage);
    wgmma<1, Width>(into, descriptor<Tall>(tiles, slab_start(warp, slab), step),
                    descriptor<Wide>(tiles, 0, step), keep);
}

template <class Scales>
MT_DEVICE void multiply_and_promote(const LoopArgs& args, WarpSums& sums, const u8* stage,
                                    u32 warp) {
    MT_UNROLLED_FOR (u32 block = 0; block < stage_steps / 4; ++block)
        MT_UNROLLED_FOR (u32 slab = 0; slab < Config::slabs; ++slab) {
            SlabSums coarse;
            wgmma_fence();
            MT_UNROLLED_FOR (u32 step = 0; step < 4; ++step)
                start_step<Config::width>(coarse, stage, warp, slab, 4 * block + step, step > 0);
            wgmma_commit();
            const Scales scales(args, stage, block, warp, slab);
            wgmma_await<0>();
            pin(coarse);
            scales.promote(coarse, sums[slab]);
        }
}

template <u32 Width>
MT_DEVICE void multiply_width(const LoopArgs& args, WarpSums& sums, const u8* stage, u32 warp) {
    if constexpr (Config::block_scaled) {
        // A branch around each promotion would keep it from overlapping the next wgmmas.
        if (scale_run<Wide>(args) > 1)
            multiply_and_promote<SlabScales<true>>(args, sums, stage, warp);
        else multiply_and_promote<SlabScales<false>>(args, sums, stage, warp);
    } else if constexpr (Config::promote) {
        multiply_and_promote<NoScales>(args, sums, stage, warp);
    } else {
        wgmma_fence();
        MT_UNROLLED_FOR (u32 step = 0; step < stage_steps; ++step)
            MT_UNROLLED_FOR (u32 slab = 0; slab < Config::slabs; ++slab)
                start_step<Width>(sums[slab], stage, warp, slab, step, true);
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
        multiply_width<Most>(args.factors, sums, stage, warp);
    } else {
        constexpr u32 middle = (Least + Most) / 2 / width_step * width_step;
        if (iteration.columns <= middle)
            multiply_stage<Least, middle>(args, sums, stage, warp, iteration);
        else multiply_stage<middle + width_step, Most>(args, sums, stage, warp, iteration);
    }
}
