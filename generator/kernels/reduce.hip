// Adds each shared tile's partial sums, always in the order of k, and finishes D.

template <class T> MT_DEVICE T add(T x, T y) {
    if constexpr (same<T, i32>) return multiply_add(x, 1, y);
    else return x + y;
}

MT_DEVICE void run(const GemmArgs& args, u8*) {
    // This many loads are in flight before the first is needed.
    constexpr u32 batch = 32 / sizeof(Sum);
    const u32 runs_per_column = slot_pitch(args) / run_rows;
    const u32 blocks_per_tile = (runs_per_column * args.tile_n + Config::threads - 1) / Config::threads;
    const u32 tiles_at_once = block_count() / blocks_per_tile;
    const u32 index = block_index() % blocks_per_tile * Config::threads + thread_index();

    for (u32 shared = block_index() / blocks_per_tile; shared < args.shared_tiles; shared += tiles_at_once) {
        const Place place = place_of(args, args.whole_tiles + shared);
        await_earlier_kernels();
        const Destination to = destination_of(args, place, Segments::whole);
        Array<Sums, 1> runs{};
        Sums& sums = runs[0];
        sums.row = to.row + index % runs_per_column * run_rows;
        sums.column = to.column + index / runs_per_column;
        sums.live = live_rows(to, sums.row, sums.column);
        if (!sums.live) continue;

        const u32 first = shared + shared * args.tile_pitch / args.share_iterations;
        const u32 last = shared + ((shared + 1) * args.tile_pitch - 1) / args.share_iterations;
        for (u32 slot = first; slot <= last; slot += batch) {
            Array<Run<Sum>, batch> parts{};
            MT_UNROLL for (u32 i = 0; i < batch; ++i)
                if (slot + i <= last) parts[i] = load<Run<Sum>, 16>(slot_address(args, slot + i) + index * sizeof(Run<Sum>));
            MT_UNROLL for (u32 i = 0; i < batch; ++i)
                MT_UNROLL for (u32 row = 0; row < run_rows; ++row) sums.values[row] = add(sums.values[row], parts[i][row]);
        }
        finish(args, to, runs);
    }
}
