// What both ways of feeding wgmma share.

#include "instruction.h"
#include "loop/tma_ring.h"
#include "multiply/warp_sums.h"

// Describes 32 bytes of k, `step` such pieces into a stage, from row `row` of an operand.
template <class Side> MT_DEVICE u64 descriptor(const Ring& ring, u32 row, u32 step) {
    // The descriptor's fields count 16 bytes: the start at bit 0, the distance to the next box at
    // bit 16, and that to the next eight lines at bit 32. The top two say how long a swizzled line
    // is.
    constexpr u64 swizzle = u64(Side::line_bytes == 128 ? 1 : 2) << 62,
                  eight_lines = u64(8 * Side::line_bytes / 16) << 32;
    constexpr u32 next_box = (Side::k_major ? 1 : Side::box_bytes / 16) << 16;
    // Along k a line holds up to four steps. Across it, a box holds 64 rows and a step is 16 lines.
    const u32 start =
        ring.lds + (Side::k_major ? row * Side::line_bytes : row / 64 * Side::box_bytes);
    const u32 offset =
        Side::offset_bytes +
        (Side::k_major ? step / 4 * Side::box_bytes + step % 4 * 32 : step * 16 * line_bytes);
    // The stage comes in last, so that little is left to work out once it is full.
    const u32 in_stage = (start & 0x3ffff) / 16 + ring.stage * (Config::stage_bytes / 16);
    return swizzle | eight_lines | (in_stage + (offset / 16 + next_box));
}

MT_DEVICE void pin(c32& x) { pin(x.re), pin(x.im); }

template <class T, u32 Count> MT_DEVICE void pin(Array<T, Count>& sums) {
    MT_UNROLLED_FOR (T& sum : sums.at) pin(sum);
}

MT_DEVICE void begin_sums(WarpSums& sums) {
    MT_UNROLLED_FOR (u32 slab = 0; slab < Config::slabs; ++slab) pin(sums[slab]);
}

MT_DEVICE void end_sums(const GemmArgs&, WarpSums& sums) {
    wgmma_await<0>();
    begin_sums(sums);
}
