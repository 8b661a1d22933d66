// Packed weights, which every loop decodes in registers. A row of A is its codes, and then a header
// for each group of k. The runtime's `PackedLines` writes that layout.

#include "arguments.h"

using Packed = Config::Packed;
template <class Side> constexpr bool is_packed = same<Side, Config::A> && Packed::bits > 0;

// From a row's start to its first header.
MT_DEVICE u64 code_bytes(const LoopArgs& args) {
    const u32 groups = (args.k + (1 << args.group_shift) - 1) >> args.group_shift;
    return (u64(groups) << args.group_shift) * Packed::bits / 8;
}

// From there to the header of some k.
MT_DEVICE u32 header_offset(u32 k, u32 group_shift) {
    return (k >> group_shift) * Packed::header_bytes;
}

// What the codes of a group share, and how they become values of the type `Weight`.
template <class Weight> class GroupHeader {
    static constexpr u32 both_halves = 0x00010001;
    u32 bits;

    // The low and the high half of the result have the codes of a word's `pair`th two k.
    MT_DEVICE static u32 nibbles(u32 word, u32 pair, u32 mask) {
        return word >> 4 * pair & mask * both_halves;
    }

    // The same two codes, each in the low bits of `Base`.
    template <u32 Base> MT_DEVICE static u32 raised(u32 word, u32 pair) {
        if constexpr (Packed::bits == 4)
            return mask_and_set<15 * both_halves, Base * both_halves>(word >> 4 * pair);
        else return pick_bytes(word, Base, 0x05010500 + 2 * pair * both_halves);
    }

    MT_DEVICE f32 zero_point() const {
        return Packed::zero_points ? value_of(Weight{u16(bits >> 16)}) : Packed::bits == 4 ? 8 : 0;
    }

    // A sum with 2^23 has a small integer in its low bits.
    MT_DEVICE u32 zero_code() const { return u8(bit_cast<u32>(zero_point() + 0x1p23f)); }

    MT_DEVICE f32 scale() const {
        if constexpr (!Packed::floats) return value_of(Weight{u16(bits)});
        // An f32's exponent. One more bit makes 0 mean 2^-127, and 255 a NaN.
        if constexpr (Packed::bits == 4)
            return bit_cast<f32>(bits << 23 | (bits == 0 || bits == 255 ? 1 << 22 : 0));
        return bit_cast<f32>(bits << 1 > 0xff000000 ? 0x7fc00000 : bits);
    }

    // What the first or the `second` code of a pair stands for, before the scale.
    MT_DEVICE f32 number(u32 word, u32 pair, u32 second) const {
#ifdef MT_HAS_NARROW_FLOATS
        if constexpr (Packed::bits == 8 && Packed::floats)
            return half_to_single(e4m3_pair_to_halves(word >> 16 * pair) >> 16 * second);
#endif
        const u8 byte = word >> 8 * (2 * pair + second);
        if constexpr (Packed::bits == 8)
            return Packed::floats ? branchless_value_of(f8e4m3{byte}) : i8(byte);
        if constexpr (!Packed::floats)
            return u16(nibbles(word, pair, 15) >> 16 * second) - zero_point();
        // e2m1's bits go to the bottom of f16's range, subnormals included.
        const u32 halves = nibbles(word, pair, 8) << 12 | nibbles(word, pair, 7) << 9;
        return half_to_single(halves >> 16 * second) * 0x1p14f;
    }

    // In the fraction of 1024, an unsigned code adds its own value. So no code is converted.
    MT_DEVICE u32 decode_halves(u32 word, u32 pair) const {
        constexpr u32 base = 0x6400;
        const u32 codes = raised<base>(Packed::bits == 4 ? word : word ^ 0x80808080, pair);
        const u32 zero = base + (Packed::bits == 4 ? zero_code() : 128);
        return scaled_differences(codes, zero * both_halves, bits);
    }

#ifdef MT_HAS_NARROW_FLOATS
    // The same in the fraction of 128. That has room for seven bits, so a byte's sign goes into
    // what is subtracted.
    MT_DEVICE u32 decode_bfloats(u32 word, u32 pair) const {
        constexpr u32 base = 0x4300, byte_signs = 0x80 * both_halves;
        if constexpr (Packed::floats) {
            // e2m1's sign goes to the top, and the rest to the bottom of bf16's range.
            constexpr u16 two_to_126 = 0x7e80;
            const u32 tiny = nibbles(word, pair, 15) * (1 << 12 | 1 << 6) & 0x81c0 * both_halves;
            return scale_bfloat_pair(scale_bfloat_pair(tiny, two_to_126),
                                     bit_cast<u32>(scale()) >> 16);
        }
        const u32 codes = raised<base>(word, pair);
        const u32 numbers = Packed::bits == 4
                                ? subtract_bfloat_pairs(codes, (base + zero_code()) * both_halves)
                                : subtract_bfloat_pairs(codes & ~byte_signs,
                                                        codes & (base * both_halves | byte_signs));
        return scale_bfloat_pair(numbers, bits);
    }
#endif

  public:
    MT_DEVICE explicit GroupHeader(u32 bits) : bits(bits) {}

    // The values of a word's `pair`th two codes along k.
    MT_DEVICE Array<Weight, 2> decode(u32 word, u32 pair) const {
        using Pair = Array<Weight, 2>;
        if constexpr (same<Weight, f16> && !Packed::floats)
            return bit_cast<Pair>(decode_halves(word, pair));
#ifdef MT_HAS_NARROW_FLOATS
        if constexpr (same<Weight, bf16> && !(Packed::floats && Packed::bits == 8))
            return bit_cast<Pair>(decode_bfloats(word, pair));
#endif
        const f32 low = number(word, pair, 0) * scale(), high = number(word, pair, 1) * scale();
        if constexpr (same<Weight, f16>) return {convert<f16>(low), convert<f16>(high)};
        // bf16 holds every value of MXFP4, so those need no rounding.
        else if constexpr (Packed::floats && Packed::bits == 4)
            return bit_cast<Pair>(pick_bytes(bit_cast<u32>(low), bit_cast<u32>(high), 0x07060302));
        else return bit_cast<Pair>(pair_to_bfloats(low, high));
    }
};
