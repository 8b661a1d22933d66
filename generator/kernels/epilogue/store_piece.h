// Takes sums from a wave's piece of LDS to their destination. Passing through LDS gives coalesced
// stores whatever the lane map, and one copy of the epilogue instead of one for each register.

#include "epilogue/store_bare.h"
#include "epilogue/store_runs.h"

// `Piece` gives the `rows` and `columns` of D in a column-major piece, and the `pitch` of its
// columns. A gate's sums either lie `gate_offset` elements further on, or `alternate` with A's.
// `masked` says whether some of the piece may lie outside the tile or D. One that `pairs_runs`
// has a lane take two runs at a time, which hides more latency and doubles the code. One that
// `stores_bare` has code for that path too.
template <class Piece>
MT_DEVICE Products<Sum, run_rows> read_run(const EpilogueArgs& args, const u8* piece, u32 row,
                                           u32 column) {
    Products<Sum, run_rows> sums;
    if constexpr (Piece::alternate) {
        const auto pairs = load_lds<Array<Sum, 2 * run_rows>>(
            piece + (column * Piece::pitch + 2 * row) * sizeof(Sum));
        const bool gate_first = args.flags & GATE_FIRST;
        MT_UNROLLED_FOR (u32 i = 0; i < run_rows; ++i) {
            sums[0][i] = gate_first ? pairs[2 * i + 1] : pairs[2 * i];
            sums[activated_product][i] = gate_first ? pairs[2 * i] : pairs[2 * i + 1];
        }
    } else {
        MT_UNROLLED_FOR (u32 product = 0; product < products; ++product) {
            const u32 index = product * Piece::gate_offset + column * Piece::pitch + row;
            sums[product] = load_lds<Run<Sum>>(piece + index * sizeof(Sum));
        }
    }
    return sums;
}

// Neighbouring lanes take neighbouring runs, so that even single elements fill whole sectors. The
// lanes form a grid that steps over the piece, which leaves one addition for each column's address.
template <class Piece, u32 Rows, u32 Alignment>
MT_DEVICE void store_bare_piece(u64 ld, const Destination& to, const u8* piece, u32 row,
                                u32 column) {
    constexpr u32 runs_down = Piece::rows / Rows,
                  lanes_down = least(runs_down & -runs_down, Config::wave_size),
                  lanes_across = Config::wave_size / lanes_down;
    const u32 lane = reread(thread_index()) % Config::wave_size;
    const u32 own_row = lane % lanes_down * Rows, own_column = lane / lanes_down;
    const auto left = [](u32 first, u32 end) { return most(first, end) - first; };
    const u32 rows_left = Piece::masked ? left(row + own_row, to.row_end) : Piece::rows;
    const u32 columns_left =
        left(column + own_column, Piece::masked ? least(column + Piece::columns, to.column_end)
                                                : column + Piece::columns);
    const u8* const own = piece + (own_column * Piece::pitch + own_row) * sizeof(Sum);
    u64 address = element_address(to.d, ld, row + own_row, column + own_column);
    // As many runs are in flight as a few registers hold.
    constexpr u32 together = most(32 * lanes_down / (Piece::rows * sizeof(Sum)), 1u);
    MT_UNROLL_BY(together)
    for (u32 j = 0; j < Piece::columns; j += lanes_across) {
        MT_UNROLLED_FOR (u32 i = 0; i < Piece::rows; i += lanes_down * Rows) {
            if (i >= rows_left || j >= columns_left) continue;
            store_bare_run<Rows, Alignment>(
                address + i * sizeof(Output),
                load_lds<Array<Sum, Rows>>(own + (j * Piece::pitch + i) * sizeof(Sum)));
        }
        address += lanes_across * ld * sizeof(Output);
    }
}

// The piece's corner is at `row` and `column` of D.
template <class Piece>
MT_DEVICE void store_piece(const GemmArgs& args, const Destination& to, const u8* piece, u32 row,
                           u32 column) {
    if (Piece::stores_bare && has_no_epilogue(args.epilogue, to)) {
        constexpr u32 rows = is_complex<Output> ? 1 : least(run_rows, u32(16 / sizeof(Output)));
        const u64 ld = args.epilogue.d.ld;
        if (has_whole_runs(args.epilogue, to, row, rows))
            return store_bare_piece<Piece, rows, rows * sizeof(Output)>(ld, to, piece, row, column);
        if constexpr (rows > 1)
            return store_bare_piece<Piece, 1, sizeof(Output)>(ld, to, piece, row, column);
    }
    constexpr u32 runs_down = Piece::rows / run_rows, total = runs_down * Piece::columns;
    constexpr u32 per_lane = (total + Config::wave_size - 1) / Config::wave_size;
    constexpr u32 batch = per_lane % 2 == 0 && Piece::pairs_runs ? 2 : 1;
    MT_ROLLED_FOR (u32 done = 0; done < per_lane; done += batch) {
        Array<RunPlace, batch> places;
        Products<Sum, batch * run_rows> sums;
        MT_UNROLLED_FOR (u32 r = 0; r < batch; ++r) {
            const u32 index =
                (done + r) * Config::wave_size + reread(thread_index()) % Config::wave_size;
            const bool exists = total % Config::wave_size == 0 || index < total;
            const u32 i = index % runs_down * run_rows, j = exists ? index / runs_down : 0;
            const auto run = read_run<Piece>(args.epilogue, piece, i, j);
            MT_UNROLLED_FOR (u32 product = 0; product < products; ++product)
                MT_UNROLLED_FOR (u32 e = 0; e < run_rows; ++e)
                    sums[product][r * run_rows + e] = run[product][e];
            const u32 live = Piece::masked ? live_rows(to, row + i, column + j) : run_rows;
            places[r] = {row + i, column + j, exists ? live : 0};
        }
        if (!to.partial) finish_runs(args.epilogue, to, places, sums);
        else store_partial_runs(args.scheduler, to, places, sums);
    }
}
