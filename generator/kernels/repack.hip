// Copies A and B into workspace, where columns are aligned and padded with zeros, so that the
// fast kernels serve any stride.

MT_DEVICE u64 source_entry(const RepackJob& job, u32 entry) {
    return job.pointers ? load<u64>(job.source + 8ull * entry) : job.source + entry * job.source_entry_pitch;
}

// The 16 bytes that start `shift` bytes into two aligned chunks.
MT_DEVICE Words<16> realign(Words<16> low, Words<16> high, u32 shift) {
    Words<32> words{low[0], low[1], low[2], low[3], high[0], high[1], high[2], high[3]};
    MT_UNROLL for (u32 i = 0; i < 6; ++i) words[i] = shift & 8 ? words[i + 2] : words[i];
    MT_UNROLL for (u32 i = 0; i < 5; ++i) words[i] = shift & 4 ? words[i + 1] : words[i];
    Words<16> chunk;
    MT_UNROLL for (u32 i = 0; i < 4; ++i) chunk[i] = u32((u64(words[i + 1]) << 32 | words[i]) >> shift % 4 * 8);
    return chunk;
}

// The aligned chunk at `address`, with zeros for whatever lies outside the column.
MT_DEVICE Words<16> read_within(u64 address, u64 start, u64 end) {
    if (start <= address && address + 16 <= end) return read_global<16>(address);
    Words<16> chunk{};
    if (address < end)
        MT_UNROLL for (u32 i = 0; i < 16; ++i)
            if (start <= address + i && address + i < end) chunk[i / 4] |= u32(read_global<1>(address + i)) << i % 4 * 8;
    return chunk;
}

MT_DEVICE void copy_chunks(const RepackJob& job, u32 piece) {
    constexpr u32 rounds = Config::chunks / Config::threads;
    const u32 per_column = job.copy_column_pitch / 16, total = per_column * job.columns * job.entries;
    const u32 first = piece * Config::chunks + thread_index();
    Words<16> low[rounds], high[rounds];
    u32 shift[rounds];
    MT_UNROLL for (u32 i = 0; i < rounds; ++i) {
        const u32 chunk = least(first + i * Config::threads, total - 1), line = chunk / per_column;
        const u32 entry = job.entries > 1 ? line / job.columns : 0;
        const u64 start = source_entry(job, entry) + (line - entry * job.columns) * job.source_column_pitch;
        shift[i] = start % 16;
        const u64 address = start - shift[i] + 16ull * (chunk - line * per_column);
        low[i] = read_within(address, start, start + job.column_bytes);
        high[i] = read_within(address + 16, start, start + job.column_bytes);
    }
    MT_UNROLL for (u32 i = 0; i < rounds; ++i) {
        const u32 chunk = first + i * Config::threads;
        if (chunk < total) write_global<16>(job.copy + 16ull * chunk, realign(low[i], high[i], shift[i]));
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
