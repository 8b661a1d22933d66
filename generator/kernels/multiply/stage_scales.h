// Adds wgmma's coarse sums over one block of k to the totals, times any block scales.

#include "memory.h"
#include "multiply/warp_sums.h"
#include "scale_lines.h"

struct NoScales {
    MT_DEVICE NoScales(const LoopArgs&, const u8*, u32, u32) {}

    template <class Sums> MT_DEVICE void promote(u32, const Sums& coarse, Sums& totals) const {
        MT_UNROLLED_FOR (u32 i = 0; i < Config::width / 2; ++i) totals[i] += coarse[i];
    }
};

// For each block of k, a stage has a place for the scale of each of the tile's lines.
using StageLines = ScaleLines<Config::separate_gate ? 2 : 1, Config::A::rows, Config::B::rows>;

// A tile starts on a multiple of its side, unless groups cut that. So where 128 lines share a
// scale, so does each run of this many, and only its first place is filled.
template <class Side>
constexpr u32 shared_run = (same<Side, Config::A> ? Config::cuts_m : Config::cuts_n)
                               ? 1
                               : least(Side::rows & -Side::rows, 128u);

template <class Side> MT_DEVICE u32 scale_run(const LoopArgs& args) {
    u32 flags = (same<Side, Config::A> ? args.a : args.b).flags;
    // The compiler would load a single byte, which queues behind wgmma's reads of shared memory.
    pin(flags);
    return flags & LINES_SHARE_SCALES ? shared_run<Side> : 1;
}

class StageScales {
    static constexpr u32 run = shared_run<Wide>, runs = run > 1 ? Config::width / run : 1;

    const u8* wide;
    bool is_wide_shared;
    f32 of_tall[Config::slabs][2], of_runs[runs];

  public:
    // Loads from shared memory are slow while wgmma reads it, so these all come first.
    MT_DEVICE StageScales(const LoopArgs& args, const u8* stage, u32 block, u32 warp)
        : is_wide_shared(scale_run<Wide>(args) > 1) {
        const u8* const of_a =
            stage + Config::scales_offset + block * StageLines::count * sizeof(f32);
        const u8* const of_b = of_a + (StageLines::count - Config::B::rows) * sizeof(f32);
        const u8* const tall = Config::swapped ? of_a : of_b;
        wide = Config::swapped ? of_b : of_a;
        const u32 first = warp_start(warp) + thread_index() % 32 / 4, mask = -scale_run<Tall>(args);
        MT_UNROLLED_FOR (u32 slab = 0; slab < Config::slabs; ++slab)
            MT_UNROLLED_FOR (u32 half = 0; half < 2; ++half) {
                const u32 line = first + slab_start(0, slab) + 8 * half & mask;
                of_tall[slab][half] = load_lds<f32>(tall + line * sizeof(f32));
            }
        MT_UNROLLED_FOR (u32 i = 0; i < runs; ++i)
            of_runs[i] = load_lds<f32>(wide + i * run * sizeof(f32));
    }

    template <class Sums> MT_DEVICE void promote(u32 slab, const Sums& coarse, Sums& totals) const {
        const auto add = [&](u32 i, f32 of_wide) {
            totals[i] = multiply_add(coarse[i], of_tall[slab][i / 2 % 2] * of_wide, totals[i]);
        };
        // Weights usually share their scales, and then a sum takes one instruction.
        if (is_wide_shared) {
            MT_UNROLLED_FOR (u32 i = 0; i < Config::width / 2; ++i)
                add(i, of_runs[2 * i / run % runs]);
        } else {
            MT_UNROLLED_FOR (u32 first = 0; first < Config::width / 2; first += 4) {
                const u32 line = 2 * first + thread_index() % 4 * 2;
                const auto pair = load_lds<Array<f32, 2>>(wide + line * sizeof(f32));
                MT_UNROLLED_FOR (u32 i = 0; i < 4; ++i) add(first + i, pair[i % 2]);
            }
        }
    }
};
