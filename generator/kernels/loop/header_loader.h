// The portable loop's loads of a packed weight's headers.

#include "memory.h"
#include "packed.h"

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
        first = first_row + code_bytes(args);
        k = first_k, group_shift = args.group_shift;
    }

    // Bytes from a row's first header to that of some k.
    MT_DEVICE u32 offset_of(u32 at_k) const { return header_offset(at_k, group_shift); }

    MT_DEVICE u64 tile(u32 ahead) const { return first + offset_of(k + ahead * Config::depth); }

    MT_DEVICE void read(u32 round, u64 address) {
        held[round] = Landing<Packed::header_bytes>{read_global<Packed::header_bytes>(address)};
    }
};
