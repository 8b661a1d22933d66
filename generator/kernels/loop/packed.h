// Packed weights, which the portable loop decodes in registers on their way into LDS. A row of A is
// its codes, and then a header for each group of k. The runtime's `PackedLines` writes that layout.

#include "loop/stage_layout.h"
#include "memory.h"

using Packed = Config::Packed;
template <class Side> constexpr bool is_packed = same<Side, Config::A> && Packed::bits > 0;

// What the codes of a group share.
template <class Weight> struct GroupHeader {
    f32 scale, zero_point = Packed::bits == 4 ? 8 : 0;

    MT_DEVICE explicit GroupHeader(u32 bits) {
        if constexpr (!Packed::floats) {
            scale = value_of(Weight{u16(bits)});
            if constexpr (Packed::zero_points) zero_point = value_of(Weight{u16(bits >> 16)});
        } else if constexpr (Packed::bits == 8) {
            scale = bit_cast<f32>(bits);
        } else {
            // An f32's exponent. One more bit makes 0 mean 2^-127, and 255 a NaN.
            scale = bit_cast<f32>(bits << 23 | (bits == 0 || bits == 255 ? 1 << 22 : 0));
        }
    }

    // The value of a word's `i`th code along k.
    MT_DEVICE Weight decode(u32 word, u32 i) const {
        const u32 nibble = word >> (i % 2 * 16 + i / 2 * 4) & 15;
        const u8 byte = word >> i % 4 * 8;
        f32 number;
        if constexpr (!Packed::floats) number = Packed::bits == 4 ? nibble - zero_point : i8(byte);
        else if constexpr (Packed::bits == 8) number = staged_value(f8e4m3{byte});
        // e2m1's bits go to the bottom of f16's range, subnormals included.
        else number = half_to_single((nibble & 8) << 12 | (nibble & 7) << 9) * 0x1p14f;
        return convert<Weight>(number * scale);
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
