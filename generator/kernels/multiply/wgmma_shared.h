// Multiplies a stage with wgmma, which reads both operands from shared memory itself.

#include "loop/tma_queue.h"
#include "multiply/stage_scales.h"
#include "multiply/wgmma.h"

// wgmma's own sums may be left running when a stage's products have been started.
constexpr bool wgmma_stays_in_flight = !Config::promote;

constexpr u32 stage_steps = Config::depth * sizeof(Input) / 32;

// Starts one step of a slab, over the first `Width` of the wide side.
template <u32 Width>
MT_DEVICE void start_step(SlabSums& into, const Ring& ring, u32 warp, u32 slab, u32 step,
                          bool keep) {
    wgmma<1, Width>(into, descriptor<Tall>(ring, slab_start(warp, slab), step),
                    descriptor<Wide>(ring, 0, step), keep);
}

// With block scales this also releases the stage, as early as it can.
template <class Scales>
MT_DEVICE void multiply_and_promote(const LoopArgs& args, WarpSums& sums, const u8* stage, u32 warp,
                                    Iteration iteration) {
    MT_UNROLLED_FOR (u32 block = 0; block < stage_steps / 4; ++block)
        MT_UNROLLED_FOR (u32 slab = 0; slab < Config::slabs; ++slab) {
            SlabSums coarse;
            wgmma_fence();
            MT_UNROLLED_FOR (u32 step = 0; step < 4; ++step)
                start_step<Config::width>(coarse, iteration.ring, warp, slab, 4 * block + step,
                                          step > 0);
            wgmma_commit();
            const Scales scales(args, stage, block, warp, slab);
            const bool ends_stage =
                Config::block_scaled && block + 1 == stage_steps / 4 && slab + 1 == Config::slabs;
            wgmma_await<0>();
            pin(coarse);
            constexpr bool still_reads = same<Scales, SlabScales<false>>;
            if (ends_stage && !still_reads) release(iteration.ring.empty());
            scales.promote(coarse, sums[slab]);
            if (ends_stage && still_reads) release(iteration.ring.empty());
        }
}

template <u32 Width>
MT_DEVICE void multiply_width(const LoopArgs& args, WarpSums& sums, const u8* stage, u32 warp,
                              Iteration iteration) {
    if constexpr (Config::block_scaled) {
        // A branch around each promotion would keep it from overlapping the next wgmmas.
        if (iteration.wide_shares_scales)
            multiply_and_promote<SlabScales<true>>(args, sums, stage, warp, iteration);
        else multiply_and_promote<SlabScales<false>>(args, sums, stage, warp, iteration);
    } else if constexpr (Config::promote) {
        multiply_and_promote<NoScales>(args, sums, stage, warp, iteration);
    } else {
        wgmma_fence();
        MT_UNROLLED_FOR (u32 step = 0; step < stage_steps; ++step)
            MT_UNROLLED_FOR (u32 slab = 0; slab < Config::slabs; ++slab)
                start_step<Width>(sums[slab], iteration.ring, warp, slab, step, true);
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
        multiply_width<Most>(args.factors, sums, stage, warp, iteration);
    } else {
        constexpr u32 middle = (Least + Most) / 2 / width_step * width_step;
        if (iteration.columns <= middle)
            multiply_stage<Least, middle>(args, sums, stage, warp, iteration);
        else multiply_stage<middle + width_step, Most>(args, sums, stage, warp, iteration);
    }
}
