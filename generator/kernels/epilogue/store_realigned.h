// The store path for a matrix that TMA cannot describe, and for ragged rows: a TMA store runs on
// to the next 16 bytes, into padding that belongs to the caller. Operands are not swapped.
//
// Eight columns of 512 bytes are staged at a time, and leave as aligned chunks wherever they start.

#include "epilogue/warp_tile.h"

constexpr u32 realigned_column_bytes = 512;

// Where a byte of a staged column lies, clear of bank conflicts.
template <class T> MT_DEVICE u8* staged_byte(const WarpTile& warp, u32 column, u32 byte) {
    return warp.staging + column * realigned_column_bytes + (byte ^ column * 8 * sizeof(T));
}

// Writes a staged column as aligned chunks, and its two ends by the element.
template <class T>
MT_DEVICE void copy_column(const WarpTile& warp, u32 column, u64 start, u32 bytes) {
    const u32 lane = warp.lane;
    // The aligned chunks lie between these two offsets.
    const u32 head = -u32(start) % 16, tail = bytes < head ? bytes : bytes - (bytes - head) % 16;
    const auto low = load_lds<Words<16>>(staged_byte<T>(warp, column, 16 * lane));
    const auto high =
        load_lds<Words<16>>(staged_byte<T>(warp, column, 16 * (lane + 1) % realigned_column_bytes));
    if (head + 16 * lane < tail)
        write_global<16>(start + head + 16 * lane, realign(low, high, head));

    // Half of the lanes take each end.
    const bool takes_head = lane < 16;
    const u32 byte = (takes_head ? 0 : tail) + lane % 16 * sizeof(T);
    if (byte < (takes_head ? least(head, bytes) : bytes))
        store(start + byte, load_lds<T>(staged_byte<T>(warp, column, byte)));
}

// `pair` gives a pair's bytes by its number.
template <class T, class Pairs>
MT_DEVICE void store_realigned(const EpilogueArgs& args, const WarpTile& warp, u64 matrix, u64 ld,
                               Pairs pair) {
    constexpr u32 staged_rows = realigned_column_bytes / sizeof(T);
    constexpr u32 steps_down = (result_width + staged_rows - 1) / staged_rows,
                  steps = 2 * result_slabs * steps_down;
    tma_await_stores<0>();
    MT_ROLLED_FOR (u32 step = 0; step < steps; ++step) {
        wave_barrier();
        // Registers cannot be indexed, so each step has code of its own.
        MT_UNROLLED_FOR (u32 known = 0; known < steps; ++known) {
            if (known != step) continue;
            const u32 first_row = known % steps_down * staged_rows;
            const u32 slab = known / steps_down / 2, half = known / steps_down % 2;
            MT_UNROLLED_FOR (u32 row = 0; row < least(staged_rows, result_width - first_row);
                             row += 8) {
                u8* const at =
                    staged_byte<T>(warp, warp.lane_tall(), (row + warp.lane_wide()) * sizeof(T));
                store_lds(at, pair(slab * slab_pairs + (first_row + row) / 4 + half));
            }
        }
        wave_barrier();
        const u32 first_row = step % steps_down * staged_rows, row = warp.wide_start + first_row;
        const u32 column =
            warp.tall_start + step / steps_down / 2 * slab_lines + step / steps_down % 2 * 8;
        const u32 rows = row < warp.tile.m ? least(least(staged_rows, result_width - first_row),
                                                   warp.tile.m - row)
                                           : 0;
        MT_UNROLL_BY(4)
        for (u32 i = 0; i < 8; ++i)
            copy_column<T>(warp, i,
                           element_address(matrix, ld, row, stored_column(args, column + i)),
                           column + i < warp.tile.n ? rows * sizeof(T) : 0);
    }
}
