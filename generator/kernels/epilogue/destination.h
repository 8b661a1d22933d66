// Where a tile's sums go: to D, or as partial sums to a slot of the workspace.

#include "scheduler.h"

struct Destination {
    // The tile's batch entry of each matrix.
    u64 c, d, aux;
    // The slot, or 0 when the sums are complete.
    u64 partial;
    // The worker tile's corner, and the end of what its blocks may write.
    u32 row, column, row_end, column_end;
    // In a grouped product: the first row and column that are the group's own, and the group.
    u32 row_begin, column_begin, group;
    bool blank;
};

// A slot is column-major squares of 8 x 8, each column-major, so that the lanes of a matrix
// instruction write whole cache lines. A gate's sums follow A's in the same form.
constexpr u32 square_side = 8;

MT_DEVICE constexpr u32 slot_index(u32 slot_rows, u32 row, u32 column) {
    const u32 square_start = column / square_side * slot_rows + row / square_side * square_side;
    return (square_start + column % square_side) * square_side + row % square_side;
}

MT_DEVICE u64 slot_address(const SchedulerArgs& args, u32 slot) {
    return args.partials + u64(slot) * args.slot_bytes;
}

// From a slot's start to one product's sums.
MT_DEVICE u32 product_offset(const SchedulerArgs& args, u32 product) {
    return product * (args.slot_bytes / 2);
}

template <class Args>
MT_DEVICE Destination destination_of(const Args& args, const Tile& tile, u32 slot) {
    const auto entry = [&](const MatrixArgs& matrix) {
        return matrix.address ? entry_address<Output>(matrix, tile) : 0;
    };
    return {
        entry(args.epilogue.c),
        entry_address<Output>(args.epilogue.d, tile),
        entry(args.epilogue.aux),
        slot == Segments::whole ? 0 : slot_address(args.scheduler, slot),
        tile.row,
        tile.column,
        least(tile.row + args.scheduler.tile_m, tile.m),
        least(tile.column + args.scheduler.tile_n, tile.n),
        Config::cuts_m ? tile.begin : 0,
        Config::cuts_n && Config::granule > 1 ? tile.begin : 0,
        tile.group(),
        Config::grouped && tile.blank,
    };
}

// Where a column of the product lies in C, D and aux.
MT_DEVICE u32 stored_column(const EpilogueArgs& args, u32 column) {
    if (!Config::cuts_n || !args.scatter) return column;
    const u32 last = args.columns - 1;
    return least(load<u32>(args.scatter + u64(least(column, last)) * sizeof(u32)), last);
}

// The address of an element of C, D or aux, given that of its batch entry.
MT_DEVICE u64 element_address(u64 entry, u64 ld, u32 row, u32 column) {
    return entry + (column * ld + row) * sizeof(Output);
}
