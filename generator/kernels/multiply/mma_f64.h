// Multiplies a stage of f32, f64, c32 or c64, which have no wgmma. mma.sync leaves its sums in the
// same places, so the rest of the loop is shared.

#include "memory.h"
#include "loop/tma_ring.h"
#include "multiply/warp_sums.h"

constexpr bool wgmma_stays_in_flight = false;
// Along k: a line, one instruction's step, and a lane's share of that.
constexpr u32 line_depth = line_bytes / sizeof(Input), step_depth = line_bytes / sizeof(LoopSum),
              lane_depth = step_depth / 4;
constexpr u32 line_steps = line_depth / step_depth;

// Where an element lies in a box, after TMA's swizzle.
template <class Side> MT_DEVICE u32 box_offset(u32 row, u32 k) {
    const u32 offset = Side::k_major ? row * line_bytes + k * sizeof(Input)
                                     : k * line_bytes + row % line_depth * sizeof(Input);
    return offset ^ offset / line_bytes % 8 * 16;
}

// A lane's share of k is chosen so that neither layout of an operand has bank conflicts. Its place
// in a line is the XOR of a part for the lane, and one for which of the lane's elements it is.
MT_DEVICE u32 k_of_lane(u32 lane) {
    if (sizeof(Input) == 4) return lane % 4 * 2 + lane / 2 % 2 * 16;
    return sizeof(Input) == 8 ? lane % 2 * 3 + lane / 2 % 2 * 12 : lane % 4 * 2;
}
MT_DEVICE constexpr u32 k_of_element(u32 i) {
    return sizeof(Input) == 4 ? i % 2 + i / 2 * 4 : sizeof(Input) == 8 ? 2 * i : i;
}

// A lane's elements of row `first_row + row + lane / 4`, for one step along k.
template <class Side>
MT_DEVICE Array<LoopSum, lane_depth> read_fragment(const u8* stage, u32 first_row, u32 row,
                                                   u32 step) {
    constexpr u32 box_bytes = Side::lines * line_bytes,
                  row_bytes = Side::k_major ? line_bytes : box_bytes / line_depth;
    constexpr u32 together = Side::k_major && same<Input, f32> ? 2 : 1;
    const u32 lane = thread_index() % 32, line = step / line_steps;
    // A box of f32 that does not run along k has the rows of two warps.
    const u32 first_within = Side::k_major || line_depth <= warp_lines ? 0 : first_row % line_depth;
    const u32 within = Side::k_major ? 0 : row % line_depth;
    const u32 fixed = Side::offset_bytes +
                      line * (Side::k_major ? box_bytes : line_depth * line_bytes) +
                      (row - within) * row_bytes;
    Array<LoopSum, lane_depth> elements;
    MT_UNROLLED_FOR (u32 i = 0; i < lane_depth; i += together) {
        const u32 swizzled =
            box_offset<Side>(first_within + lane / 4, k_of_lane(lane)) ^
            box_offset<Side>(within, k_of_element(step % line_steps * lane_depth + i));
        const auto read = load_lds<Array<Input, together>>(
            stage + ((first_row - first_within) * row_bytes + swizzled) + fixed);
        MT_UNROLLED_FOR (u32 e = 0; e < together; ++e) elements[i + e] = convert<LoopSum>(read[e]);
    }
    return elements;
}

// d += a b over 16 x 8 x 16. `upper` and `lower` are the lane's two rows of a.
MT_DEVICE void mma(f64& d0, f64& d1, f64& d2, f64& d3, Array<f64, 4> upper, Array<f64, 4> lower,
                   Array<f64, 4> b) {
    asm("mma.sync.aligned.m16n8k16.row.col.f64.f64.f64.f64 {%0, %1, %2, %3},"
        " {%4, %5, %6, %7, %8, %9, %10, %11}, {%12, %13, %14, %15}, {%0, %1, %2, %3};"
        : "+d"(d0), "+d"(d1), "+d"(d2), "+d"(d3)
        : "d"(upper[0]), "d"(lower[0]), "d"(upper[1]), "d"(lower[1]), "d"(upper[2]), "d"(lower[2]),
          "d"(upper[3]), "d"(lower[3]), "d"(b[0]), "d"(b[1]), "d"(b[2]), "d"(b[3]));
}

MT_DEVICE void multiply_atom(f64* d, const Array<f64, 4> (&a)[2], const Array<f64, 4>& b, u64) {
    mma(d[0], d[1], d[2], d[3], a[0], a[1], b);
}

// Flips a bit, which spares the f64 pipe an addition.
MT_DEVICE f64 negate_if(bool negate, f64 x) {
    return bit_cast<f64>(bit_cast<u64>(x) ^ u64(negate) << 63);
}

// A complex product is a real one of twice the depth, which takes `b` just as it was loaded.
MT_DEVICE void multiply_atom(c64* d, const Array<c64, 2> (&a)[2], const Array<c64, 2>& b,
                             u64 zero) {
    const auto for_re = [](const Array<c64, 2>& x) {
        return Array<f64, 4>{x[0].re, negate_if(true, x[0].im), x[1].re, negate_if(true, x[1].im)};
    };
    // XOR with an unknown zero gives these their own registers; the compiler would otherwise copy
    // them for each use.
    const auto copy = [=](f64 x) { return bit_cast<f64>(bit_cast<u64>(x) ^ zero); };
    const auto for_im = [=](const Array<c64, 2>& x) {
        return Array<f64, 4>{copy(x[0].im), copy(x[0].re), copy(x[1].im), copy(x[1].re)};
    };
    const Array<f64, 4> parts{b[0].re, b[0].im, b[1].re, b[1].im};
    mma(d[0].re, d[1].re, d[2].re, d[3].re, for_re(a[0]), for_re(a[1]), parts);
    mma(d[0].im, d[1].im, d[2].im, d[3].im, for_im(a[0]), for_im(a[1]), parts);
}

template <class T> MT_DEVICE void conjugate_if(bool conjugated, T& x) {
    if constexpr (is_complex<T>) x.im = negate_if(conjugated, x.im);
}

MT_DEVICE void begin_sums(WarpSums&) {}

// x conj(y) is conj(conj(x) y), so the loop conjugates only the operand that it reads less of.
MT_DEVICE void multiply_stage(const GemmArgs& args, WarpSums& sums, const u8* stage, u32 warp,
                              Iteration) {
    const bool conjugated = (args.factors.a.flags ^ args.factors.b.flags) & CONJUGATED;
    const u64 zero = u64(args.factors.a.zero) << 32 | args.factors.b.zero;
    const u32 first_line = warp_start(warp);
    MT_UNROLLED_FOR (u32 step = 0; step < Config::depth / step_depth; ++step) {
        Array<LoopSum, lane_depth> tall[Config::slabs][2];
        MT_UNROLLED_FOR (u32 half = 0; half < 2 * Config::slabs; ++half) {
            tall[half / 2][half % 2] =
                read_fragment<Tall>(stage, first_line, half / 2 * 64 + half % 2 * 8, step);
            MT_UNROLLED_FOR (u32 i = 0; i < lane_depth; ++i)
                conjugate_if(conjugated, tall[half / 2][half % 2][i]);
        }
        MT_UNROLLED_FOR (u32 atom = 0; atom < Config::width / 8; ++atom) {
            const auto wide = read_fragment<Wide>(stage, 0, 8 * atom, step);
            MT_UNROLLED_FOR (u32 slab = 0; slab < Config::slabs; ++slab)
                multiply_atom(&sums[slab][4 * atom], tall[slab], wide, zero);
        }
    }
    // Without the fence, TMA can overwrite a released stage before these reads are done.
    fence_for_tma();
    wave_barrier();
}

// Arithmetic moves the parts side by side, as the epilogue stores them, once and not for each store
// path.
template <class T> MT_DEVICE void finish_parts(bool conjugated, T& x) {
    if constexpr (is_complex<T>) x = {x.re + 0.0, x.im * (conjugated ? -1.0 : 1.0)};
}

MT_DEVICE void end_sums(const GemmArgs& args, WarpSums& sums) {
    MT_UNROLLED_FOR (u32 slab = 0; slab < Config::slabs; ++slab)
        MT_UNROLLED_FOR (u32 i = 0; i < Config::width / 2; ++i)
            finish_parts((Config::swapped ? args.factors.b : args.factors.a).flags & CONJUGATED,
                         sums[slab][i]);
}
