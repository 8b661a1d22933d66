// Packed weights, which the portable loop decodes in registers on their way into LDS. A row of A is
// its codes, and then a header for each group of k. The runtime's `PackedLines` writes that layout.

#include "loop/stage_layout.h"
#include "memory.h"

using Packed = Config::Packed;
template <class Side> constexpr bool is_packed = same<Side, Config::A> && Packed::bits > 0;

// What the codes of a group share, and how they become values of the type `Weight`.
template <class Weight> class GroupHeader {
    static constexpr u32 both_halves = 0x00010001;
    u32 bits;

    // The low and the high half of the result have the codes of a word's `pair`th two k.
    MT_DEVICE static u32 nibbles(u32 word, u32 pair, u32 mask) {
        return word >> 4 * pair & mask * both_halves;
    }

    MT_DEVICE f32 zero_point() const {
        return Packed::zero_points ? value_of(Weight{u16(bits >> 16)}) : Packed::bits == 4 ? 8 : 0;
    }

    MT_DEVICE f32 scale() const {
        if constexpr (!Packed::floats) return value_of(Weight{u16(bits)});
        // An f32's exponent. One more bit makes 0 mean 2^-127, and 255 a NaN.
        if constexpr (Packed::bits == 4)
            return bit_cast<f32>(bits << 23 | (bits == 0 || bits == 255 ? 1 << 22 : 0));
        return bit_cast<f32>(bits << 1 > 0xff000000 ? 0x7fc00000 : bits);
    }

    // What the first or the `second` code of a pair stands for, before the scale.
    MT_DEVICE f32 number(u32 word, u32 pair, u32 second) const {
        const u8 byte = word >> 8 * (2 * pair + second);
        if constexpr (Packed::bits == 8)
            return Packed::floats ? staged_value(f8e4m3{byte}) : i8(byte);
        if constexpr (!Packed::floats)
            return u16(nibbles(word, pair, 15) >> 16 * second) - zero_point();
        // e2m1's bits go to the bottom of f16's range, subnormals included.
        const u32 halves = nibbles(word, pair, 8) << 12 | nibbles(word, pair, 7) << 9;
        return half_to_single(halves >> 16 * second) * 0x1p14f;
    }

  public:
    MT_DEVICE explicit GroupHeader(u32 bits) : bits(bits) {}

    // The values of a word's `pair`th two codes along k.
    MT_DEVICE Array<Weight, 2> decode(u32 word, u32 pair) const {
        using Pair = Array<Weight, 2>;
        if constexpr (same<Weight, f16> && !Packed::floats) {
            // In the fraction of 1024, an unsigned code adds its own value. So no code is
            // converted.
            constexpr u32 base = 0x6400, first_bytes = 0x05010500;
            const u32 raised = Packed::bits == 4 ? nibbles(word, pair, 15) | base * both_halves
                                                 : pick_bytes(word ^ 0x80808080, base,
                                                              first_bytes + 2 * pair * both_halves);
            const u32 zero = base + (Packed::bits == 4 ? u32(zero_point()) : 128);
            return bit_cast<Pair>(
                scaled_differences(raised, zero * both_halves, u16(bits) * both_halves));
        }
        const f32 low = number(word, pair, 0) * scale(), high = number(word, pair, 1) * scale();
        if constexpr (same<Weight, f16>) return {convert<f16>(low), convert<f16>(high)};
        // bf16 holds every value of MXFP4, so those need no rounding.
        else if constexpr (Packed::floats && Packed::bits == 4)
            return bit_cast<Pair>(pick_bytes(bit_cast<u32>(low), bit_cast<u32>(high), 0x07060302));
        else return bit_cast<Pair>(pair_to_bfloats(low, high));
    }
};

// The headers that go with a loader's codes: one for each of its loads.
template <class Side, class Offset> struct HeaderLoader {
    // The first header of the tile's first row, and the next tile's k.
    u64 first;
    u32 k, group_shift;
    // From a tile's first header to each load's. Depths and groups are powers of two, so one holds
    // a whole number of the other, and these are the same in every tile.
    Offset offsets[Side::rounds];
    Landing<Packed::header_bytes> held[Side::rounds];

    MT_DEVICE void start(const LoopArgs& args, u64 first_row, u32 first_k) {
        const u32 groups = (args.k + (1 << args.group_shift) - 1) >> args.group_shift;
        first = first_row + (u64(groups) << args.group_shift) * Packed::bits / 8;
        k = first_k, group_shift = args.group_shift;
    }

    // Bytes from a row's first header to that of some k.
    MT_DEVICE u32 offset_of(u32 at_k) const { return (at_k >> group_shift) * Packed::header_bytes; }

    MT_DEVICE u64 tile(u32 ahead) const { return first + offset_of(k + ahead * Config::depth); }

    MT_DEVICE void read(u32 round, u64 address) {
        held[round] = Landing<Packed::header_bytes>{read_global<Packed::header_bytes>(address)};
    }
};
