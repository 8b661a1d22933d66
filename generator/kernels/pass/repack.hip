// Copies factors into workspace, where columns are aligned and padded with zeros, so that the
// fast kernels serve any stride.

#include "arguments.h"
#include "memory.h"

MT_DEVICE u64 source_entry(const RepackJob& job, u32 entry) {
    return job.pointers ? load<u64>(job.source + 8ull * entry)
                        : job.source + entry * job.source_entry_pitch;
}

// The source of 16 bytes of the copy.
struct Chunk {
    u64 from;
    // The rest is padding.
    u32 bytes;
    // Whether the aligned chunks around `from` lie between the entry's first and last bytes.
    bool inside;
};

template <bool Batched> MT_DEVICE Chunk locate(const RepackJob& job, u32 index) {
    const u32 per_column = job.copy_column_pitch / 16, whole = job.column_bytes / 16,
              rest = job.column_bytes % 16;
    const u64 entry_bytes = (job.columns - 1) * job.source_column_pitch + job.column_bytes;
    const u32 line = index / per_column, within = index - line * per_column,
              entry = Batched ? line / job.columns : 0;
    const u64 start = Batched ? source_entry(job, entry) : job.source;
    const u64 from =
        start + (line - entry * job.columns) * job.source_column_pitch + 16ull * within;
    return {from,
            within < whole    ? 16
            : within == whole ? rest
                              : 0,
            (from & ~15ull) - start < most(entry_bytes, 31ull) - 31};
}

// Batches and an entry's ends stay off the main path, which saves a few percent on small copies.
template <bool Batched> MT_DEVICE void copy_chunks(const RepackJob& job, u32 piece) {
    constexpr u32 rounds = Config::chunks / Config::threads;
    const u32 total = u32(job.copy_column_pitch / 16) * job.columns * job.entries,
              first = piece * Config::chunks + thread_index();
    Words<16> low[rounds] = {}, high[rounds] = {};
    u32 shifts[rounds], bytes[rounds];
    bool outside = false;
    MT_UNROLLED_FOR (u32 i = 0; i < rounds; ++i) {
        const Chunk chunk = locate<Batched>(job, least(first + i * Config::threads, total - 1));
        shifts[i] = chunk.from % 16, bytes[i] = chunk.inside ? chunk.bytes : 0,
        outside |= !chunk.inside;
        if (bytes[i] > 0)
            low[i] = read_global_once(chunk.from & ~15ull),
            high[i] = read_global_once((chunk.from & ~15ull) + 16);
    }
    Words<16> last_mask;
    MT_UNROLLED_FOR (u32 w = 0; w < 4; ++w)
        last_mask[w] =
            u32((1ull << 8 * least(most(u32(job.column_bytes % 16), 4 * w) - 4 * w, 4u)) - 1);
    MT_UNROLLED_FOR (u32 i = 0; i < rounds; ++i) {
        Words<16> words = realign(low[i], high[i], shifts[i]);
        if (bytes[i] < 16)
            MT_UNROLLED_FOR (u32 w = 0; w < 4; ++w) words[w] &= last_mask[w];
        if (first + i * Config::threads < total)
            write_global<16>(job.copy + 16ull * first + 16 * i * Config::threads, words);
    }
    // An entry's ends were written as zeros, and now get their bytes one by one.
    MT_ROLLED_FOR (u32 index = first; outside && index < least(first + Config::chunks, total);
                   index += Config::threads) {
        const Chunk chunk = locate<Batched>(job, index);
        if (chunk.inside) continue;
        Words<16> words{};
        MT_UNROLLED_FOR (u32 byte = 0; byte < 16; ++byte)
            if (byte < chunk.bytes)
                words[byte / 4] |= u32(read_global<1>(chunk.from + byte)) << byte % 4 * 8;
        write_global<16>(job.copy + 16ull * index, words);
    }
}

// Only TMA reads a transposed copy, and it never looks at the padding.
template <u32 Bytes> MT_DEVICE void transpose_square(const RepackJob& job, u32 piece, u8* lds) {
    constexpr u32 side = Config::transpose_side, step = Config::threads / side;
    const u32 rows = job.column_bytes / Bytes, down = (rows + side - 1) / side,
              across = (job.columns + side - 1) / side;
    const u32 row = piece % down * side, column = piece / down % across * side,
              entry = piece / down / across;
    const u32 x = thread_index() % side, y = thread_index() / side;
    const auto cell = [&](u32 i, u32 j) { return lds + (j * (side + 1) + i) * 4; };

    const u64 from =
        source_entry(job, entry) + u64(row + x) * Bytes + (column + y) * job.source_column_pitch;
    Words<Bytes> held[side / step] = {};
    MT_UNROLLED_FOR (u32 j = 0; j < side; j += step)
        if (row + x < rows && column + y + j < job.columns)
            held[j / step] =
                to_words<Bytes>(read_global<Bytes>(from + j * job.source_column_pitch));
    MT_UNROLLED_FOR (u32 j = 0; j < side; j += step) store_lds(cell(x, y + j), held[j / step]);
    block_barrier();
    const u64 to =
        job.copy + (u64(entry) * rows + row + y) * job.copy_column_pitch + u64(column + x) * Bytes;
    MT_UNROLLED_FOR (u32 i = 0; i < side; i += step)
        if (row + y + i < rows && column + x < job.columns)
            write_global<Bytes>(to + i * job.copy_column_pitch,
                                to_unit<Bytes>(load_lds<Words<Bytes>>(cell(y + i, x))));
    block_barrier();
}

MT_DEVICE void copy_piece(const RepackJob& job, u32 piece, u8* lds) {
    if (Config::transposes && job.transpose_bytes == 1) transpose_square<1>(job, piece, lds);
    else if (Config::transposes && job.transpose_bytes == 2) transpose_square<2>(job, piece, lds);
    else if (Config::transposes && job.transpose_bytes == 4) transpose_square<4>(job, piece, lds);
    else if (job.entries > 1 || job.pointers) copy_chunks<true>(job, piece);
    else copy_chunks<false>(job, piece);
}

MT_DEVICE void run(const RepackArgs& args, u8* lds) {
    await_earlier_kernels();
    for (u32 piece = block_index(); piece < args.pieces; piece += args.blocks) {
        // With one call, the compiler cannot set up for every kind of copy of every factor first.
        const RepackArgs& jobs = reread(args);
        const RepackJob& job = piece < args.b.first_piece      ? jobs.a
                               : piece < args.gate.first_piece ? jobs.b
                                                               : jobs.gate;
        copy_piece(job, piece - job.first_piece, lds);
    }
}
