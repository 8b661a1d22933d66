// Copies A and B into workspace, where columns are aligned and padded with zeros, so that the
// fast kernels serve any stride.

MT_DEVICE u64 source_entry(const RepackJob& job, u32 entry) {
    return job.pointers ? load<u64>(job.source + 8ull * entry) : job.source + entry * job.source_entry_pitch;
}

MT_DEVICE void copy_chunks(const RepackJob& job, u32 piece) {
    constexpr u32 rounds = Config::chunks / Config::threads;
    const u32 per_column = job.copy_column_pitch / 16, total = per_column * job.columns * job.entries;
    const u32 first = piece * Config::chunks + thread_index();
    const u64 entry_bytes = (job.columns - 1) * job.source_column_pitch + job.column_bytes;
    struct {
        u64 from;
        u32 bytes;
        // Whether the aligned chunks around `from` lie between the entry's first and last bytes.
        bool inside;
        Words<16> low, high;
    } chunks[rounds] = {};

    MT_UNROLL for (u32 i = 0; i < rounds; ++i) {
        auto& chunk = chunks[i];
        const u32 index = least(first + i * Config::threads, total - 1), line = index / per_column;
        const u32 entry = job.entries > 1 ? line / job.columns : 0;
        const u64 start = source_entry(job, entry), within = 16ull * (index - line * per_column);
        chunk.from = start + (line - entry * job.columns) * job.source_column_pitch + within;
        chunk.bytes = within < job.column_bytes ? least(job.column_bytes - within, 16ull) : 0;
        const u64 aligned = chunk.from & ~15ull;
        chunk.inside = start <= aligned && aligned + 32 <= start + entry_bytes;
        if (chunk.inside && chunk.bytes > 0) chunk.low = read_global_once(aligned);
        if (chunk.inside && chunk.from % 16 + chunk.bytes > 16) chunk.high = read_global_once(aligned + 16);
    }
    MT_UNROLL for (u32 i = 0; i < rounds; ++i) {
        const auto& chunk = chunks[i];
        Words<16> words = realign(chunk.low, chunk.high, chunk.from % 16);
        MT_ROLLED for (u32 byte = 0; !chunk.inside && byte < chunk.bytes; ++byte) {
            const u32 placed = u32(read_global<1>(chunk.from + byte)) << byte % 4 * 8;
            MT_UNROLL for (u32 w = 0; w < 4; ++w) words[w] |= byte / 4 == w ? placed : 0;
        }
        if (chunk.bytes < 16)
            MT_UNROLL for (u32 w = 0; w < 4; ++w) words[w] &= u32((1ull << 8 * least(most(chunk.bytes, 4 * w) - 4 * w, 4u)) - 1);
        const u32 index = first + i * Config::threads;
        if (index < total) write_global<16>(job.copy + 16ull * index, words);
    }
}

// Only TMA reads a transposed copy, and it never looks at the padding.
template <u32 Bytes> MT_DEVICE void transpose_square(const RepackJob& job, u32 piece, u8* lds) {
    constexpr u32 side = Config::transpose_side, step = Config::threads / side;
    const u32 rows = job.column_bytes / Bytes, down = (rows + side - 1) / side, across = (job.columns + side - 1) / side;
    const u32 row = piece % down * side, column = piece / down % across * side, entry = piece / down / across;
    const u32 x = thread_index() % side, y = thread_index() / side;
    const auto cell = [&](u32 i, u32 j) { return lds + (j * (side + 1) + i) * 4; };

    const u64 from = source_entry(job, entry) + u64(row + x) * Bytes + (column + y) * job.source_column_pitch;
    Words<Bytes> held[side / step] = {};
    MT_UNROLL for (u32 j = 0; j < side; j += step)
        if (row + x < rows && column + y + j < job.columns)
            held[j / step] = to_words<Bytes>(read_global<Bytes>(from + j * job.source_column_pitch));
    MT_UNROLL for (u32 j = 0; j < side; j += step) store_lds(cell(x, y + j), held[j / step]);
    block_barrier();
    const u64 to = job.copy + (u64(entry) * rows + row + y) * job.copy_column_pitch + u64(column + x) * Bytes;
    MT_UNROLL for (u32 i = 0; i < side; i += step)
        if (row + y + i < rows && column + x < job.columns)
            write_global<Bytes>(to + i * job.copy_column_pitch, to_unit<Bytes>(load_lds<Words<Bytes>>(cell(y + i, x))));
    block_barrier();
}

MT_DEVICE void copy_piece(const RepackJob& job, u32 piece, u8* lds) {
    if (job.transpose_bytes == 0) copy_chunks(job, piece);
    else if (job.transpose_bytes == 1) transpose_square<1>(job, piece, lds);
    else transpose_square<4>(job, piece, lds);
}

MT_DEVICE void run(const RepackArgs& args, u8* lds) {
    await_earlier_kernels();
    for (u32 piece = block_index(); piece < args.a.pieces + args.b.pieces; piece += block_count()) {
        if (piece < args.a.pieces) copy_piece(args.a, piece, lds);
        else copy_piece(args.b, piece - args.a.pieces, lds);
    }
}
