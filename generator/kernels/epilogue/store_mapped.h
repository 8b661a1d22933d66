// The store path for a matrix that TMA can describe, with operands that are not swapped.
//
// A store step is one TMA store: `store_rows` rows of the warp's 16 columns. Two staging buffers
// alternate, so that one fills while TMA drains the other. A step is staged in chunks of 32 bytes
// of each column.

#include "epilogue/warp_tile.h"
#include "loop/tma_ring.h"

template <class T> class MappedStores {
    static constexpr u32 step_rows = Config::store_rows ? Config::store_rows : 32;
    static constexpr u32 column_bytes = step_rows * sizeof(T),
                         buffer_bytes = Config::warp_staging_bytes / 2;

    // From the warp's staging space to the buffer that was filled last.
    u32 buffer = 0;

    MT_DEVICE static u32 row_of(const WarpTile& warp, u32 step) {
        return warp.wide_start + step * step_rows % result_width;
    }
    MT_DEVICE static u32 column_of(const WarpTile& warp, u32 step) {
        return warp.tall_start + step * step_rows / result_width * slab_lines;
    }

  public:
    static constexpr u32 steps = result_slabs * result_width / step_rows;
    static constexpr u32 step_chunks = column_bytes / 32, chunk_pairs = 8 / sizeof(T);

    // Whether any of a step lies within D.
    MT_DEVICE static bool exists(const WarpTile& warp, u32 step) {
        return row_of(warp, step) < warp.tile.m && column_of(warp, step) < warp.tile.n;
    }

    MT_DEVICE void begin_step() {
        buffer ^= buffer_bytes;
        tma_await_stores<1>();
        wave_barrier();
    }

    // Stages one of the step's chunks from the pairs that begin at `first`. `pair` gives a pair's
    // bytes by its number.
    template <class Pairs>
    MT_DEVICE void stage_chunk(const WarpTile& warp, u32 chunk, u32 first, Pairs pair) const {
        u8* const at = warp.staging + buffer;
        const u32 byte = chunk * 32;
        if constexpr (sizeof(T) == 2) {
            // stmatrix takes the addresses of 16 bytes: two for each column.
            const u32 address = shared_address(at) +
                                swizzled<column_bytes>(warp.lane % 16, byte + warp.lane / 16 * 16);
            store_matrices<false>(address, {pair(first)[0], pair(first + 1)[0], pair(first + 2)[0],
                                            pair(first + 3)[0]});
        } else {
            MT_UNROLLED_FOR (u32 half = 0; half < 2; ++half)
                store_lds(at + swizzled<column_bytes>(warp.lane_tall() + 8 * half,
                                                      byte + warp.lane_wide() * sizeof(T)),
                          pair(first + half));
        }
    }

    MT_DEVICE void end_step(const WarpTile& warp, u32 step, const TensorMap& map) const {
        fence_for_tma();
        wave_barrier();
        const u32 entry = Config::cuts_m || Config::cuts_n ? 0 : warp.tile.entry;
        if (warp.lane == 0)
            tma_store(map, row_of(warp, step), column_of(warp, step), entry,
                      shared_address(warp.staging + buffer));
        tma_commit_stores();
    }

    // Stores the steps before `end`.
    template <class Pairs>
    MT_DEVICE void store(const WarpTile& warp, const TensorMap& map, u32 end, Pairs pair) {
        MT_UNROLLED_FOR (u32 step = 0; step < steps; ++step) {
            if (step >= end || !exists(warp, step)) continue;
            begin_step();
            MT_UNROLLED_FOR (u32 chunk = 0; chunk < step_chunks; ++chunk)
                stage_chunk(warp, chunk, (step * step_chunks + chunk) * chunk_pairs, pair);
            end_step(warp, step, map);
        }
    }
};
