// The store paths of Hopper's loop for sums that have not had the epilogue.

#include "epilogue/store_piece.h"
#include "epilogue/warp_tile.h"

// A slot has room for the whole tile, so partial sums need no guards.
MT_DEVICE void store_partial(const GemmArgs& args, const WarpTile& warp, u64 slot,
                             const Products<Sum, lane_results>& sums) {
    constexpr u32 together = Config::swapped ? 1 : 2;
    const auto index = [](u32 tall, u32 wide) {
        return Config::swapped ? slot_index(Config::slot_rows, tall, wide)
                               : slot_index(Config::slot_rows, wide, tall);
    };
    const u32 tall =
        warp.tall_start - (Config::swapped ? warp.tile.row : warp.tile.column) + warp.lane_tall();
    const u32 wide =
        warp.wide_start - (Config::swapped ? warp.tile.column : warp.tile.row) + warp.lane_wide();
    MT_UNROLLED_FOR (u32 product = 0; product < products; ++product) {
        const u64 start =
            slot + product_offset(args.scheduler, product) + index(tall, wide) * sizeof(Sum);
        MT_UNROLLED_FOR (u32 i = 0; i < lane_results; i += together) {
            Array<Sum, together> run;
            MT_UNROLLED_FOR (u32 e = 0; e < together; ++e) run[e] = sums[product][i + e];
            store<decltype(run), (is_complex<Sum> ? 8 : sizeof(run))>(
                start + index(tall_step(i), wide_step(i)) * sizeof(Sum), run);
        }
    }
}

// C is read piece by piece, and each piece would wait on memory.
MT_DEVICE void prefetch_c(const WarpTile& warp, u64 c, u64 ld) {
    constexpr u32 line_rows = Config::swapped ? warp_lines : 128 / sizeof(Output);
    constexpr u32 slab_cache_lines =
        Config::swapped ? result_width : warp_lines * ((result_width + line_rows - 1) / line_rows);
    MT_ROLLED_FOR (u32 index = warp.lane; index < result_slabs * slab_cache_lines; index += 32) {
        const u32 tall = warp.tall_start + index / slab_cache_lines * slab_lines,
                  within = index % slab_cache_lines;
        const u32 row = Config::swapped ? tall : warp.wide_start + within / warp_lines * line_rows;
        const u32 column = Config::swapped ? warp.wide_start + within : tall + within % warp_lines;
        if (row < warp.tile.m && column < warp.tile.n)
            prefetch_line(element_address(c, ld, row, column));
    }
}

// The warp's 16 lines of a slab, by `length` along the wide side.
struct WarpPiece {
    static constexpr u32 length =
        least(result_width & -result_width, 128 / u32(sizeof(Sum)) / products);
    static constexpr u32 rows = Config::swapped ? warp_lines : length,
                         columns = Config::swapped ? length : warp_lines;
    // Padded against bank conflicts.
    static constexpr u32 pitch = rows + (Config::swapped || sizeof(Sum) == 16 ? 4 : 8);
    static constexpr u32 gate_offset = columns * pitch;
    static constexpr bool alternate = false, masked = true, pairs_runs = sizeof(Output) == 1;
    static constexpr bool stores_bare = !Config::stores_from_accumulators || Config::swapped;
};

// Any epilogue, type and alignment, through the staging space.
MT_DEVICE void store_in_pieces(const GemmArgs& args, const WarpTile& warp,
                               const Products<Sum, lane_results>& sums) {
    constexpr u32 piece_results = WarpPiece::length / 2;
    const Destination to = destination_of(args, warp.tile, Segments::whole);
    if (to.c && !(Config::cuts_n && args.epilogue.scatter))
        prefetch_c(warp, to.c, args.epilogue.c.ld);
    MT_ROLLED_FOR (u32 first = 0; first < lane_results; first += piece_results) {
        wave_barrier();
        // Registers cannot be indexed, so each piece has code of its own.
        MT_UNROLLED_FOR (u32 known = 0; known < lane_results; known += piece_results) {
            if (known != first) continue;
            MT_UNROLLED_FOR (u32 product = 0; product < products; ++product)
                MT_UNROLLED_FOR (u32 i = 0; i < piece_results; ++i) {
                    const u32 tall = warp.lane_tall() + tall_step(i),
                              wide = warp.lane_wide() + wide_step(i);
                    const u32 index = Config::swapped ? wide * WarpPiece::pitch + tall
                                                      : tall * WarpPiece::pitch + wide;
                    store_lds(
                        warp.staging + (product * WarpPiece::gate_offset + index) * sizeof(Sum),
                        sums[product][known + i]);
                }
        }
        wave_barrier();
        const u32 tall = warp.tall_start + tall_step(first),
                  wide = warp.wide_start + wide_step(first);
        store_piece<WarpPiece>(args, to, warp.staging, Config::swapped ? tall : wide,
                               Config::swapped ? wide : tall);
    }
}
