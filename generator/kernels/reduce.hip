// Adds each shared tile's partial sums, always in the order of k, and finishes D.

template <class T> MT_DEVICE T add(T x, T y) {
    if constexpr (same<T, i32>) return multiply_add(x, 1, y);
    else return x + y;
}

// Each thread takes `Rows` consecutive rows.
template <u32 Rows> MT_DEVICE void reduce(const GemmArgs& args) {
    using Part = Array<Sum, Rows>;
    // This many loads are in flight before the first is needed.
    constexpr u32 batch = 128 / sizeof(Part);
    const u32 threads_per_column = slot_pitch(args) / Rows;
    const u32 blocks_per_tile = (threads_per_column * args.tile_n + Config::threads - 1) / Config::threads;
    const u32 tiles_at_once = block_count() / blocks_per_tile;
    const u32 index = block_index() % blocks_per_tile * Config::threads + thread_index();

    for (u32 shared = block_index() / blocks_per_tile; shared < args.shared_tiles; shared += tiles_at_once) {
        const Place place = place_of(args, args.whole_tiles + shared);
        const u32 first = shared + shared * args.tile_pitch / args.share_iterations;
        const u32 last = shared + ((shared + 1) * args.tile_pitch - 1) / args.share_iterations;
        Array<Sums, 1> runs{};
        Sums& sums = runs[0];
        sums.row = place.row + index % threads_per_column * Rows;
        sums.column = place.column + index / threads_per_column;
        await_earlier_kernels();
        const Destination to = destination_of(args, place, Segments::whole);
        sums.live = least(live_rows(to, sums.row, sums.column), Rows);
        if (!sums.live) continue;

        for (u32 slot = first; slot <= last; slot += batch) {
            Array<Part, batch> parts{};
            MT_UNROLL for (u32 i = 0; i < batch; ++i)
                if (slot + i <= last) parts[i] = load<Part, widest_access<Part>>(slot_address(args, slot + i) + index * sizeof(Part));
            MT_UNROLL for (u32 i = 0; i < batch; ++i)
                MT_UNROLL for (u32 row = 0; row < Rows; ++row) sums.values[row] = add(sums.values[row], parts[i][row]);
        }
        finish(args, to, runs);
    }
}

MT_DEVICE void run(const GemmArgs& args, u8*) {
    if (args.flags & REDUCE_BY_ELEMENT) reduce<1>(args);
    else reduce<run_rows>(args);
}
