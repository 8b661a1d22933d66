// The store path for swapped operands, and columns that are whole aligned chunks of 16 bytes.
//
// A warp has only 16 rows of each column. So a warpgroup pools its staging space, and writes 64
// rows of each. Columns go in groups of 8.

#include "epilogue/warp_tile.h"

// `pair` gives a pair's bytes by its number.
template <class T, class Pairs>
MT_DEVICE void store_swapped(const EpilogueArgs& args, const WarpTile& warp, u64 matrix, u64 ld,
                             Pairs pair) {
    constexpr u32 column_bytes = slab_lines * sizeof(T), group_bytes = 8 * column_bytes;
    constexpr u32 column_chunks = column_bytes / 16, chunk_rows = 16 / sizeof(T);
    // Groups in all, in the pool, and in what the warpgroup writes with one instruction.
    constexpr u32 groups = result_width / 8,
                  pooled = group_warps * Config::warp_staging_bytes / group_bytes;
    constexpr u32 written = 128 / column_chunks / 8;

    const u32 lane = warp.lane, place = warp.thread / 32 % group_warps,
              barrier = 1 + warp.thread / 128;
    u8* const pool = warp.staging - place * Config::warp_staging_bytes;
    const auto chunk_at = [&](u32 column, u32 chunk) {
        return pool + column * column_bytes + (chunk ^ column % 8) * 16;
    };
    // What this thread writes, within the groups of one instruction.
    const u32 own_column = warp.thread % 128 / column_chunks, own_chunk = lane % column_chunks;

    MT_UNROLLED_FOR (u32 slab = 0; slab < result_slabs; ++slab)
        MT_UNROLLED_FOR (u32 first = 0; first < groups; first += pooled) {
            const u32 count = least(groups - first, pooled);
            if (Config::cuts_n && warp.wide_start + 8 * first >= warp.tile.n) continue;
            // Any indices are loaded early, to arrive while the results are staged.
            u32 stored[pooled];
            MT_UNROLLED_FOR (u32 group = 0; group < count; group += written)
                stored[group] =
                    stored_column(args, warp.wide_start + 8 * (first + group) + own_column);
            meet_threads<128>(barrier);
            MT_UNROLLED_FOR (u32 group = 0; group < count; group += written) {
                const u32 first_pair = slab * slab_pairs + 2 * (first + group);
                if constexpr (sizeof(T) == 2) {
                    // An odd last group is staged twice, and written once.
                    u32 words[4];
                    MT_UNROLLED_FOR (u32 i = 0; i < 4; ++i)
                        words[i] = pair(first_pair + (group + 1 < count ? i : i % 2))[0];
                    const u8* at = chunk_at(lane / 16 * 8 + lane % 8, 2 * place + lane / 8 % 2);
                    store_matrices<true>(shared_address(at) + group * group_bytes, words);
                } else {
                    MT_UNROLLED_FOR (u32 i = 0; i < 4; ++i) {
                        const u32 row = place * warp_lines + i / 2 * 8 + warp.lane_tall();
                        u8* const at = chunk_at(warp.lane_wide() + i % 2, row / chunk_rows) +
                                       row % chunk_rows * sizeof(T);
                        store_lds(at + group * group_bytes, pair(first_pair + i / 2)[i % 2]);
                    }
                }
            }
            meet_threads<128>(barrier);
            const u32 row =
                warp.tall_start - place * warp_lines + slab * slab_lines + own_chunk * chunk_rows;
            MT_UNROLLED_FOR (u32 group = 0; group < count; group += written) {
                const auto chunk =
                    load_lds<Words<16>>(chunk_at(own_column, own_chunk) + group * group_bytes);
                const u32 within = 8 * (first + group) + own_column,
                          column = warp.wide_start + within;
                if (within < result_width && row < warp.tile.m && column < warp.tile.n)
                    write_global<16>(element_address(matrix, ld, row, stored[group]), chunk);
            }
        }
}
