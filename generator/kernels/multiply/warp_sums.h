// Where wgmma leaves a warp's sums.
//
// One operand is cut into slabs of 64 lines, of which a warp holds 16. That is the tall operand:
// B, or A if the operands are swapped. The other is the wide one. Lane l holds tall positions l / 4
// and l / 4 + 8. Of each 8-element group j along the wide side it holds the pair at 2 (l % 4), in
// registers 4 j to 4 j + 3.

#include "arguments.h"
#include "target/hopper.h"

using Tall = Either<Config::swapped, Config::A, Config::B>;
using Wide = Either<Config::swapped, Config::B, Config::A>;

constexpr u32 slab_lines = 64, warp_lines = 16, group_warps = 4;
// f32 and c32 are widened for the f64 tensor cores, and rounded again as they leave the loop.
using LoopSum = Either<same<Input, f32>, f64, Either<same<Input, c32>, c64, Sum>>;
using SlabSums = Array<LoopSum, Config::width / 2>;
using WarpSums = Array<SlabSums, Config::slabs>;

MT_DEVICE void add_sums(WarpSums& sums, const WarpSums& others) {
    MT_UNROLLED_FOR (u32 slab = 0; slab < Config::slabs; ++slab)
        MT_UNROLLED_FOR (u32 i = 0; i < Config::width / 2; ++i)
            sums[slab][i] = sums[slab][i] + others[slab][i];
}

// What is left of the slabs and of their width once a gate has taken half of A's side.
constexpr u32 result_slabs = Config::gated && Config::swapped ? Config::slabs / 2 : Config::slabs;
constexpr u32 result_width = Config::gated && !Config::swapped ? Config::width / 2 : Config::width;

// The first line of one of a warpgroup's slabs, in the tall operand's tile. The gate's follow all
// of A's.
MT_DEVICE u32 slab_start(u32 warp, u32 slab) {
    const u32 own = (warp / group_warps * result_slabs + slab % result_slabs) * slab_lines;
    return own + slab / result_slabs * Tall::rows;
}

// The first of a warp's lines.
MT_DEVICE u32 warp_start(u32 warp) { return slab_start(warp, 0) + warp % group_warps * warp_lines; }
