// Hopper's loop. One thread feeds a ring of stages by TMA, warpgroups multiply them, and
// each block stays on its SM for tile after tile. Blocks of a cluster share loads by multicast,
// or else share k.

#include "loop/tma_producer.h"
#include "loop/tma_cluster_sums.h"
#include "loop/tma_copiers.h"
#include "multiply.h"
#include "epilogue/warp_epilogue.h"

// No later tile hides the stores of a block's last one. So the first warpgroup takes the last
// stages alone, and stores while the second catches up. That also
// hides a part of a costly activation, on every tile. Narrow tiles gain nothing by it.
constexpr bool staggers =
    wgmma_stays_in_flight && Config::groups == 2 && Config::slabs * Config::width >= 192;
// The second still holds the stage before these, so they must leave room for it.
constexpr u32 staggered_stages = least(Config::stages - 1, 3u);
// Barrier 0 is the block's, and each warpgroup has one of the next.
constexpr u32 stagger_barrier = 1 + Config::groups;

MT_DEVICE void consume(const TmaArgs& args, Ring ring, u8* lds, u32 warp) {
    const GemmArgs& gemm = args.gemm;
    const bool leads = warp < group_warps;
    cluster_wait();
    await_earlier_kernels();
    const bool skips_product = is_alpha_zero_on_device(gemm.epilogue);
    WarpEpilogue<Output> epilogue(args, lds, warp);
    ClusterSums cluster_sums;
    const bool shares_scales = Config::block_scaled && scale_run<Wide>(gemm.factors) > 1;
    for (auto segment = own_segments<false>(gemm, lds); segment.next();) {
        WarpSums sums{};
        begin_sums(sums);
        const bool with_c = streams_c(gemm, segment);
        // The `empty` barrier of the stage that wgmma may still be reading, if any.
        u32 in_flight = 0;
        u32 left = skips_product ? 0 : segment.count;
        // A group's tile takes a stage even if it multiplies nothing: see `TileQueue`.
        if (Config::grouped && left == 0)
            ring.await_full(), in_flight = ring.empty(), ring.advance();
        const u32 columns = narrows ? block_columns(segment.locate()) : 0;
        // Over shorter tiles the leader could signal twice before the other has met it once. And it
        // would only wait for C, which needs the stages that the other still holds.
        const bool takes_lead = Config::holds_sums ? left >= Config::stages : segment.is_last();
        const u32 lead = staggers && takes_lead && !with_c ? least(staggered_stages, left) : 0;
        const auto multiply_next = [&](bool wide_shares_scales) {
            if (staggers && left == (leads ? 0 : lead)) meet_threads<256>(stagger_barrier);
            ring.await_full();
            if constexpr (Config::gathers) fence_for_tma();
            multiply_stage(gemm, sums, lds + ring.stage * Config::stage_bytes, warp,
                           {ring, own_iteration(segment.first + segment.count - left), columns,
                            wide_shares_scales});
            if constexpr (wgmma_stays_in_flight) {
                if (in_flight) release(in_flight);
                in_flight = ring.empty();
            } else if constexpr (!Config::block_scaled) {
                release(ring.empty());
            }
            --left, ring.advance();
        };
        const auto prepare = [&] { epilogue.prepare(segment.locate(), segment.slot); };

        if constexpr (Config::held_steps > 0) {
            // The last tile's held stores go out under the first wgmmas. That frees their
            // registers for this tile's vectors, which then have the rest of the loop to arrive.
            MT_UNROLL_BY(1)
            do {
                if (left > 0) multiply_next(shares_scales);
                if (epilogue.holds_stores()) epilogue.store_held();
            } while (epilogue.holds_stores());
            prepare();
        }
        if (shares_scales) {
            // Unrolled, the wait for a stage can begin while the last one's sums are promoted.
            MT_UNROLL_BY(4)
            while (left > 0) multiply_next(true);
        } else {
            MT_UNROLL_BY(1)
            while (left > 0) multiply_next(false);
        }
        if (lead > 0 && leads) signal_threads<256>(stagger_barrier);
        if constexpr (Config::held_steps == 0) prepare();
        end_sums(gemm, sums);
        if (in_flight) release(in_flight);
        if (!cluster_sums.add(sums, lds, segment.is_last())) continue;

        const bool may_hold =
            !segment.is_last() && gemm.scheduler.iterations >= epilogue.least_holding_iterations;
        const auto values = epilogue.store(sums, ring, with_c, may_hold);
        if (segment.is_last()) break;
        epilogue.hold(values);
    }
    if constexpr (Config::grouped && Config::held_steps > 0)
        MT_ROLLED_FOR (; epilogue.holds_stores();) epilogue.store_held();
    tma_await_stores<0>();
}

MT_DEVICE void run(const TmaArgs& args, u8* lds) {
    if constexpr (Config::sliced) {
        await_earlier_kernels();
        if (args.gemm.scheduler.jobs == 0 || !has_work(args.gemm.scheduler, true)) return;
    }
    const u32 warp = from_lane(thread_index() / 32, 0);
    const Ring ring{shared_address(lds)};
    if (warp == 0) {
        if (elected()) init_barriers(ring);
    } else if (thread_index() == 32) {
        if (args.gemm.factors.k > 0) prefetch_map(args.maps_a.whole);
        if (args.gemm.factors.k > 0 && !Config::gathers) prefetch_map(args.maps_b.whole);
        if (args.gemm.epilogue.d.flags & MAPPED) prefetch_map(args.map_d);
    }
    wave_barrier();
    // Each role waits only when it needs the barriers, so the producer finds its first tile
    // meanwhile.
    cluster_arrive();

    if (warp >= multiplying_warps) {
        if constexpr (Config::consumer_registers > 0)
            shrink_registers<Config::producer_registers>();
        if (warp > multiplying_warps) {
            cluster_wait();
            if constexpr (copying_threads > 0) copy(args.gemm, lds);
            return;
        }
        if (!elected()) exit_thread();
        produce(args, ring, lds);
    } else {
        if constexpr (Config::consumer_registers > 0) grow_registers<Config::consumer_registers>();
        consume(args, ring, lds, warp);
    }
}
