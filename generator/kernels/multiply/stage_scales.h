// Adds wgmma's coarse sums over one block of k to a slab's totals, times any block scales.

#include "memory.h"
#include "multiply/warp_sums.h"
#include "scale_lines.h"

struct NoScales {
    MT_DEVICE NoScales(const u8*, u32, u32, u32) {}

    template <class Sums>
    MT_DEVICE void promote(const LoopArgs&, const Sums& coarse, Sums& totals) const {
        MT_UNROLLED_FOR (u32 i = 0; i < Config::width / 2; ++i) totals[i] += coarse[i];
    }
};

// For each block of k, a stage has the scale of each of A's rows, any gate's, and B's columns.
using StageLines = ScaleLines<Config::separate_gate ? 2 : 1, Config::A::rows, Config::B::rows>;

class StageScales {
    // A tile starts on a multiple of its side, unless groups cut that. So if 128 lines share a
    // scale, no run of this many straddles two.
    static constexpr u32 run = least(Wide::rows & -Wide::rows, 128u), runs = Config::width / run;
    static constexpr bool has_runs = !(Config::swapped ? Config::cuts_n : Config::cuts_m);

    const u8* wide;
    f32 of_tall[2], of_runs[runs];

  public:
    // The loads that are made here arrive while wgmma runs.
    MT_DEVICE StageScales(const u8* stage, u32 block, u32 warp, u32 slab) {
        constexpr u32 first_column = StageLines::count - Config::B::rows;
        const u8* const all =
            stage + Config::scales_offset + block * StageLines::count * sizeof(f32);
        const u32 tall = (Config::swapped ? 0 : first_column) + warp_start(warp) +
                         slab_start(0, slab) + thread_index() % 32 / 4;
        wide = all + (Config::swapped ? first_column : 0) * sizeof(f32);
        MT_UNROLLED_FOR (u32 half = 0; half < 2; ++half)
            of_tall[half] = load_lds<f32>(all + (tall + 8 * half) * sizeof(f32));
        MT_UNROLLED_FOR (u32 i = 0; i < runs; ++i)
            of_runs[i] = load_lds<f32>(wide + i * run * sizeof(f32));
    }

    template <class Sums>
    MT_DEVICE void promote(const LoopArgs& args, const Sums& coarse, Sums& totals) const {
        const auto add = [&](u32 i, f32 of_wide) {
            totals[i] = multiply_add(coarse[i], of_tall[i / 2 % 2] * of_wide, totals[i]);
        };
        // Weights usually share their scales, and then a sum takes one instruction.
        if (has_runs && (Config::swapped ? args.b : args.a).flags & LINES_SHARE_SCALES) {
            MT_UNROLLED_FOR (u32 i = 0; i < Config::width / 2; ++i) add(i, of_runs[2 * i / run]);
        } else {
            MT_UNROLLED_FOR (u32 first = 0; first < Config::width / 2; first += 4) {
                const u32 line = 2 * first + thread_index() % 4 * 2;
                const auto pair = load_lds<Array<f32, 2>>(wide + line * sizeof(f32));
                MT_UNROLLED_FOR (u32 i = 0; i < 4; ++i) add(first + i, pair[i % 2]);
            }
        }
    }
};
