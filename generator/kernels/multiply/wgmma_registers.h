// Multiplies a stage of tf32 whose tall operand runs along m or n. wgmma cannot read that from
// shared memory, so it comes through registers.

#include "memory.h"
#include "multiply/wgmma.h"

// wgmma needs those registers until it ends. Another warpgroup fills the wait.
constexpr bool wgmma_stays_in_flight = false;

// A lane's part of 8 along k: rows lane / 4 and 8 further, at k = lane % 4 and 4 further.
// Odd lanes read the further k first, which avoids bank conflicts.
MT_DEVICE Words<16> read_fragment(const u8* stage, u32 warp_line, u32 slab, u32 step) {
    const u32 lane = thread_index() % 32, row = warp_line + lane / 4, odd = lane % 2;
    const u8* lines =
        stage + Tall::offset_bytes + ((row / 32 + 2 * slab) * Tall::lines + 8 * step) * line_bytes;
    Words<16> read, fragment;
    MT_UNROLLED_FOR (u32 i = 0; i < 4; ++i) {
        const u32 k = lane % 4 + (i / 2 ^ odd) * 4;
        read[i] = load_lds<u32>(lines + k * line_bytes + ((row % 32 + i % 2 * 8) * 4 ^ k * 16));
    }
    MT_UNROLLED_FOR (u32 i = 0; i < 4; ++i)
        fragment[i] = odd ? read[i ^ 2] : read[i], pin(fragment[i]);
    return fragment;
}

MT_DEVICE void multiply_stage(const GemmArgs&, WarpSums& sums, const u8* stage, u32 warp,
                              Iteration iteration) {
    const u32 warp_line = warp_start(warp);
    MT_UNROLLED_FOR (u32 first = 0; first < Config::depth / 8; first += 4) {
        Words<16> tall[4][Config::slabs];
        MT_UNROLLED_FOR (u32 step = 0; step < 4; ++step)
            MT_UNROLLED_FOR (u32 slab = 0; slab < Config::slabs; ++slab)
                tall[step][slab] = read_fragment(stage, warp_line, slab, first + step);
        wgmma_fence();
        MT_UNROLLED_FOR (u32 step = 0; step < 4; ++step)
            MT_UNROLLED_FOR (u32 slab = 0; slab < Config::slabs; ++slab)
                wgmma(sums[slab], tall[step][slab],
                      descriptor<Wide>(iteration.ring, 0, first + step), true);
        wgmma_commit();
        wgmma_await<0>();
    }
}
