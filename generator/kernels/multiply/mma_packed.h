// Multiplies a stage of a packed weight by a few columns. There, issuing a wgmma takes half as long
// as decoding its operand. mma.sync leaves its sums in the same places, and takes B from registers
// too, so that a lane can have any k.
//
// Of every 256 k, lane l takes the 64 in B's box l % 4, in four runs of 16. Each of a row's lanes
// takes its runs in another order, which avoids bank conflicts in both operands.

#include "multiply/stage_codes.h"

constexpr bool wgmma_stays_in_flight = false;
constexpr u32 run_depth = 16, box_depth = 64, atoms = Config::width / 8;
// Instructions on the same sums wait for each other, so with few atoms the steps take turns in
// several sets.
constexpr u32 turns = most(4 / (Config::slabs * atoms), 1u);

// d += a b over 16 x 8 x 16.
MT_DEVICE void mma(f32* d, const u32 (&a)[4], u32 b0, u32 b1) {
#define MT_MMA(type)                                           \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type \
        ".f32 {%0, %1, %2, %3},"                               \
        " {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"       \
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])       \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
    if constexpr (same<Input, bf16>) MT_MMA("bf16");
    else MT_MMA("f16");
}

// The lane's run of column `8 atom + lane / 4`.
MT_DEVICE Array<u32, 8> read_columns(const u8* stage, u32 atom, u32 k) {
    const u8* const box = stage + Wide::offset_bytes + k / box_depth * Wide::box_bytes;
    Array<Words<16>, 2> halves;
    MT_UNROLLED_FOR (u32 i = 0; i < 2; ++i) {
        const u32 byte = k % box_depth * sizeof(Input) + 16 * i;
        halves[i] = load_lds<Words<16>>(box + swizzled<line_bytes>(thread_index() % 32 / 4, byte) +
                                        8 * atom * line_bytes);
    }
    return bit_cast<Array<u32, 8>>(halves);
}

// Decodes any format, with any header.
struct PlainDecoder {
    MT_DEVICE u32 decode(const RowCodes<run_depth>& row, u32 pair) {
        constexpr u32 word_pairs = 16 / Packed::bits;
        return row.decode(row.words[pair / word_pairs], pair % word_pairs);
    }
};

// Decodes int4 in bf16 with two thirds of the instructions, to 2^-6 of the same values. Either
// nibble of a low byte is already a bf16: its code times 2^-133, or times 2^-129. So one
// multiply-add takes it to (code - 8) scale, rounded once.
class LoweredDecoder {
    // The top three bits of the exponent of a scale from 2^-31 up to 2, for which that is exact.
    static constexpr u32 usual_exponent = 0x3000, exponent_top = 0x7000;

    u32 differences = 0;

  public:
    static constexpr bool suits_format =
        same<Input, bf16> && Packed::bits == 4 && !Packed::floats && !Packed::zero_points;
    static constexpr f32 lowered_by = 0x1p6f;

    MT_DEVICE u32 decode(const RowCodes<run_depth>& row, u32 pair) {
        constexpr u32 two_to_127 = 0x7f007f00, two_to_123 = 0x7d007d00,
                      minus_an_eighth = 0xbe00be00;
        differences |= row.header ^ usual_exponent;
        const u32 bytes = row.words[pair / 4] >> pair % 4 / 2 * 8;
        return multiply_add_bfloat_pairs(
            bytes & 0x000f000f << pair % 2 * 4,
            scale_bfloat_pair(pair % 2 ? two_to_123 : two_to_127, row.header),
            scale_bfloat_pair(minus_an_eighth, row.header));
    }

    MT_DEVICE bool was_exact() const { return !in_any_lane(differences & exponent_top); }
};

template <class Decoder>
MT_DEVICE void multiply_decoded(WarpSums& sums, const StageCodes& source, const u8* stage,
                                Decoder& decoder) {
    const u32 place = thread_index() % 4;
    Array<WarpSums, turns> sets{sums};
    MT_UNROLLED_FOR (u32 run = 0; run < Config::depth / box_depth; ++run) {
        const auto k_of = [&](u32 run) {
            return (run / 4 * 4 + place) * box_depth + (run % 4 ^ place) * run_depth;
        };
        const auto codes = source.read<run_depth>(k_of(run), k_of(run / 2 * 2));
        Array<u32, 8> columns[atoms];
        MT_UNROLLED_FOR (u32 atom = 0; atom < atoms; ++atom)
            columns[atom] = read_columns(stage, atom, k_of(run));
        MT_UNROLLED_FOR (u32 step = 0; step < 4; ++step)
            MT_UNROLLED_FOR (u32 slab = 0; slab < Config::slabs; ++slab) {
                u32 weights[4];
                MT_UNROLLED_FOR (u32 i = 0; i < 4; ++i)
                    weights[i] = decoder.decode(codes[slab][i % 2], 2 * step + i / 2);
                MT_UNROLLED_FOR (u32 atom = 0; atom < atoms; ++atom)
                    mma(&sets[step % turns][slab][4 * atom], weights, columns[atom][2 * step],
                        columns[atom][2 * step + 1]);
            }
    }
    sums = sets[0];
    MT_UNROLLED_FOR (u32 turn = 1; turn < turns; ++turn) add_sums(sums, sets[turn]);
}

// Returns whether the warp's scales allowed it. If not, nothing was added.
MT_DEVICE bool multiply_lowered(WarpSums& sums, const StageCodes& source, const u8* stage) {
    LoweredDecoder decoder;
    WarpSums lowered{};
    multiply_decoded(lowered, source, stage, decoder);
    const bool was_exact = decoder.was_exact();
    MT_UNROLLED_FOR (u32 slab = 0; slab < Config::slabs; ++slab)
        MT_UNROLLED_FOR (u32 i = 0; i < Config::width / 2; ++i)
            if (was_exact)
                sums[slab][i] = multiply_add(lowered[slab][i], decoder.lowered_by, sums[slab][i]);
    return was_exact;
}

MT_DEVICE void begin_sums(WarpSums&) {}
MT_DEVICE void end_sums(const GemmArgs&, WarpSums&) {}

MT_DEVICE void multiply_stage(const GemmArgs& args, WarpSums& sums, const u8* stage, u32 warp,
                              Iteration iteration) {
    const StageCodes source(args.factors, stage, warp, iteration);
    if (!LoweredDecoder::suits_format || !multiply_lowered(sums, source, stage)) {
        // This keeps the compiler from holding every code in registers, in case they are needed
        // here.
        wave_barrier();
        PlainDecoder decoder;
        multiply_decoded(sums, source, stage, decoder);
    }
    // Without the fence, TMA can overwrite a released stage before these reads are done.
    fence_for_tma();
    wave_barrier();
}
