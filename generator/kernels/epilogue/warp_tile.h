// A warp's part of a tile of Hopper's loop, as its store paths see it.
//
// A lane's results are numbered as wgmma's sums are, slab after slab. Results 2 p and 2 p + 1 are
// neighbours along the wide side, and make pair p.

#include "epilogue/apply.h"
#include "epilogue/destination.h"
#include "multiply/warp_sums.h"

constexpr u32 slab_results = result_width / 2, lane_results = result_slabs * slab_results;
constexpr u32 slab_pairs = slab_results / 2;

// From a lane's first result to its ith, along each side.
MT_DEVICE constexpr u32 tall_step(u32 i) { return i / slab_results * slab_lines + i / 2 % 2 * 8; }
MT_DEVICE constexpr u32 wide_step(u32 i) { return i % slab_results / 4 * 8 + i % 2; }

struct WarpTile {
    // The warp's share of the staging buffers.
    u8* staging;
    u32 thread, lane;
    Tile tile;
    // The warp's corner in D. The tall side is n unless the operands are swapped.
    u32 tall_start, wide_start;

    // From that corner to the lane's first result.
    MT_DEVICE u32 lane_tall() const { return lane / 4; }
    MT_DEVICE u32 lane_wide() const { return lane % 4 * 2; }
};

// Each lane has a gate and a value for rows q and q + 4 of every eight, where q is its place among
// four lanes. This gives it rows 2 q and 2 q + 1 instead, as a separate gate would.
template <class T> MT_DEVICE Array<T, 2> regroup_rows(T upper, T lower, u32 lane) {
    const bool is_odd = lane % 2, wants_lower = lane & 2;
    const u32 source = (lane & ~3u) + 2 * is_odd + wants_lower;
    const T first = bit_cast<T>(from_lane(bit_cast<u32>(is_odd ? lower : upper), source));
    const T second = bit_cast<T>(from_lane(bit_cast<u32>(is_odd ? upper : lower), source ^ 1));
    return {wants_lower ? second : first, wants_lower ? first : second};
}

// The sums behind each of a lane's results.
template <class T>
MT_DEVICE Products<Sum, lane_results> sort_sums(
    const Array<Array<T, Config::width / 2>, Config::slabs>& sums, const EpilogueArgs& args,
    u32 lane) {
    Products<Sum, lane_results> sorted;
    MT_UNROLLED_FOR (u32 product = 0; product < products; ++product)
        MT_UNROLLED_FOR (u32 i = 0; i < lane_results; i += 2) {
            const u32 slab = i / slab_results, within = i % slab_results;
            Array<T, 2> pair;
            if constexpr (Config::interleaved_gate) {
                // Eight rows of D come from two groups of eight sums.
                const T* upper = &sums[slab][within / 4 * 8 + within % 4];
                const bool is_second = (product == 0) == bool(args.flags & GATE_FIRST);
                pair = regroup_rows(is_second ? upper[1] : upper[0],
                                    is_second ? upper[5] : upper[4], lane);
            } else {
                const T* first = Config::swapped ? &sums[product * result_slabs + slab][within]
                                                 : &sums[slab][product * slab_results + within];
                pair = {first[0], first[1]};
            }
            MT_UNROLLED_FOR (u32 e = 0; e < 2; ++e) sorted[product][i + e] = convert<Sum>(pair[e]);
        }
    return sorted;
}
