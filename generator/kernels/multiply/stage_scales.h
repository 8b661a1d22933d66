// Adds wgmma's coarse sums over one block of k to the totals, times any block scales.

#include "memory.h"
#include "multiply/warp_sums.h"
#include "scale_lines.h"

struct NoScales {
    MT_DEVICE NoScales(const LoopArgs&, const u8*, u32, u32, u32) {}

    template <class Sums> MT_DEVICE void promote(const Sums& coarse, Sums& totals) const {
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

// Those of one slab. Weights usually share their scales, and if they are the wide operand, a sum
// then takes one instruction.
template <bool WideShares> class SlabScales {
    static constexpr u32 run = WideShares ? shared_run<Wide> : Config::width,
                         runs = Config::width / run;

    const u8* wide;
    // For each of the lane's two lines of the tall operand, times any shared ones of the wide.
    f32 scales[runs][2];

  public:
    // This runs while wgmma does.
    MT_DEVICE SlabScales(const LoopArgs& args, const u8* stage, u32 block, u32 warp, u32 slab) {
        const u8* const of_a =
            stage + Config::scales_offset + block * StageLines::count * sizeof(f32);
        const u8* const of_b = of_a + (StageLines::count - Config::B::rows) * sizeof(f32);
        const u8* const tall = Config::swapped ? of_a : of_b;
        wide = Config::swapped ? of_b : of_a;
        const u32 first = warp_start(warp) + slab_start(0, slab) + thread_index() % 32 / 4;
        MT_UNROLLED_FOR (u32 half = 0; half < 2; ++half) {
            const u32 line = first + 8 * half & -scale_run<Tall>(args);
            const f32 own = load_lds<f32>(tall + line * sizeof(f32));
            MT_UNROLLED_FOR (u32 i = 0; i < runs; ++i)
                scales[i][half] =
                    WideShares ? own * load_lds<f32>(wide + i * run * sizeof(f32)) : own;
        }
    }

    template <class Sums> MT_DEVICE void promote(const Sums& coarse, Sums& totals) const {
        MT_UNROLLED_FOR (u32 first = 0; first < Config::width / 2; first += 4) {
            Array<f32, 2> of_wide{1, 1};
            if constexpr (!WideShares)
                of_wide = load_lds<Array<f32, 2>>(wide + (2 * first + thread_index() % 4 * 2) *
                                                             sizeof(f32));
            MT_UNROLLED_FOR (u32 i = 0; i < 4; ++i) {
                const f32 both = scales[2 * first / run][i / 2] * of_wide[i % 2];
                totals[first + i] = multiply_add(coarse[first + i], both, totals[first + i]);
            }
        }
    }
};
