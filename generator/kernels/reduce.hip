// Adds each shared tile's partial sums, always in the order of k, and finishes D.

template <class T> MT_DEVICE T add(T x, T y) {
    if constexpr (same<T, i32>) return multiply_add(x, 1, y);
    else return x + y;
}

// Each thread takes `Count` runs of `Rows` consecutive rows.
template <u32 Rows, u32 Count> MT_DEVICE void reduce(const GemmArgs& args) {
    using Part = Array<Sum, Rows>;
    // The loads of this many slots are in flight before the first is needed.
    constexpr u32 batch = 128 / sizeof(Part) / Count, step = Config::threads * Rows;
    const u32 squares_down = slot_side(args.tile_m) / 8;
    const u32 blocks_per_tile = (slot_side(args.tile_m) * slot_side(args.tile_n) + Count * step - 1) / (Count * step);
    const u32 tiles_at_once = divide(block_count(), args.by.blocks_per_tile), first_shared = divide(block_index(), args.by.blocks_per_tile);
    const u32 start = (block_index() - first_shared * blocks_per_tile) * Count * step + thread_index() * Rows;

    for (u32 shared = first_shared; shared < args.shared_tiles; shared += tiles_at_once) {
        const Place place = place_of(reread(args), args.whole_tiles + shared);
        const u32 first = shared + divide(shared * args.tile_pitch, args.by.share_iterations);
        const u32 last = shared + divide((shared + 1) * args.tile_pitch - 1, args.by.share_iterations);
        Array<Sums, Count> runs{};
        MT_UNROLL for (u32 r = 0; r < Count; ++r) {
            const u32 index = start + r * step, square = index / 64, across = divide(square, args.by.squares_down);
            runs[r].row = place.row + (square - across * squares_down) * 8 + index % 8;
            runs[r].column = place.column + across * 8 + index / 8 % 8;
        }
        await_earlier_kernels();
        const Destination to = destination_of(args, place, Segments::whole);
        MT_UNROLL for (u32 r = 0; r < Count; ++r) runs[r].live = least(live_rows(to, runs[r].row, runs[r].column), Rows);
        if (!runs[0].live && !runs[Count - 1].live) continue;

        for (u32 slot = first; slot <= last; slot += batch) {
            Array<Array<Part, Count>, batch> parts{};
            MT_UNROLL for (u32 i = 0; i < batch; ++i)
                MT_UNROLL for (u32 r = 0; r < Count; ++r)
                    if (slot + i <= last && runs[r].live)
                        parts[i][r] = load<Part, widest_access<Part>>(slot_address(args, slot + i) + (start + r * step) * sizeof(Sum));
            MT_UNROLL for (u32 i = 0; i < batch; ++i)
                MT_UNROLL for (u32 r = 0; r < Count; ++r)
                    MT_UNROLL for (u32 row = 0; row < Rows; ++row) runs[r].values[row] = add(runs[r].values[row], parts[i][r][row]);
        }
        finish(reread(args), to, runs);
    }
}

MT_DEVICE void run(const GemmArgs& args, u8*) {
    if (args.flags & REDUCE_BY_ELEMENT) reduce<1, 1>(args);
    else if (Config::takes_pairs && args.flags & REDUCE_BY_PAIRS) reduce<run_rows, 2>(args);
    else reduce<run_rows, 1>(args);
}
