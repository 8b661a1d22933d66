// The loop for problems that have too few rows, columns or k to fill a tile. Each thread multiplies
// a small tile of its own in registers, and the cache serves what neighbours share. The host
// spreads a block's threads over rows, columns, k and batch entries to suit the problem.

#include "epilogue/store_bare.h"
#include "epilogue/store_runs.h"
#include "loop/thin_factor.h"

constexpr u32 thread_rows = Config::block_rows, thread_columns = Config::B::lines;
constexpr u32 rows_per_result = Config::interleaved_gate ? 2 : 1;
constexpr u32 a_matrices = Config::separate_gate ? 2 : 1;

// A gate's rows follow A's, or alternate with them.
using ColumnSums = Array<Sum, a_matrices * Config::A::lines>;
using ThreadSums = Array<ColumnSums, thread_columns>;

// A thread's place along each axis of its block.
struct Lane {
    u32 row, column, k, entry;
};

MT_DEVICE Lane lane_of(const ThinArgs& args) {
    u32 rest = thread_index();
    const auto take = [&](const Divisor& lanes) {
        const u32 all = rest;
        rest = divide(all, lanes);
        return all - rest * lanes.value;
    };
    const u32 inner_k = take(args.inner_k_lanes), row = take(args.row_lanes);
    const u32 column = take(args.column_lanes), outer_k = take(args.outer_k_lanes);
    return {row, column, inner_k + outer_k, rest};
}

MT_DEVICE u32 k_lanes(const ThinArgs& args) {
    return args.inner_k_lanes.value * args.outer_k_lanes.value;
}

// `own` is the thread's tile.
MT_DEVICE void multiply_segment(const ThinArgs& args, const Tile& own, u32 k_lane, u32 first,
                                u32 count, ThreadSums& sums) {
    const LoopArgs& factors = args.gemm.factors;
    const u32 lanes = k_lanes(args);
    u32 k = first * Config::depth * lanes + k_lane * Config::k_run;
    const auto a_side = [&](const MatrixArgs& matrix, bool whole_vectors) {
        return ThinFactor<Config::A>(matrix, whole_vectors, entry_address<Input>(matrix, own),
                                     own.row * rows_per_result, own.m * rows_per_result,
                                     args.row_lanes.value, k, lanes);
    };
    auto a = a_side(factors.a, args.a_vectors);
    auto gate = Config::separate_gate ? a_side(factors.gate, args.gate_vectors) : a;
    ThinFactor<Config::B> b(factors.b, args.b_vectors, entry_address<Input>(factors.b, own),
                            own.column, own.n, args.column_lanes.value, k, lanes);

    const u32 end = least((first + count) * Config::depth * lanes, factors.k);
    MT_ROLLED_FOR (; k < end; k += Config::depth * lanes) {
        a.fetch(end - k), b.fetch(end - k);
        if constexpr (Config::separate_gate) gate.fetch(end - k);
        Sum x[a_matrices][Config::A::lines][Config::depth], y[thread_columns][Config::depth];
        a.widen(x[0]), b.widen(y);
        if constexpr (Config::separate_gate) gate.widen(x[a_matrices - 1]);
        MT_UNROLLED_FOR (u32 step = 0; step < Config::depth; ++step)
            MT_UNROLLED_FOR (u32 j = 0; j < thread_columns; ++j)
                MT_UNROLLED_FOR (u32 i = 0; i < a_matrices * Config::A::lines; ++i)
                    sums[j][i] = multiply_add(x[i / Config::A::lines][i % Config::A::lines][step],
                                              y[j][step], sums[j][i]);
    }
}

// Adds the sums of the lanes along k in a tree, which leaves the totals with the first.
MT_DEVICE void add_across_k(const ThinArgs& args, u32 k_lane, u8* lds, ThreadSums& sums) {
    constexpr u32 batch = Config::summed_columns;
    const u32 lane_step =
        args.inner_k_lanes.value > 1 ? 1 : args.row_lanes.value * args.column_lanes.value;
    const auto place = [&](u32 lanes_on, u32 column) {
        const u32 thread = thread_index() + lanes_on * lane_step;
        return lds + (column % batch * Config::threads + thread) * sizeof(ColumnSums);
    };
    MT_UNROLLED_FOR (u32 first = 0; first < thread_columns; first += batch) {
        MT_ROLLED_FOR (u32 lanes = k_lanes(args); lanes > 1;) {
            const u32 kept = (lanes + 1) / 2;
            if (k_lane >= kept && k_lane < lanes)
                MT_UNROLLED_FOR (u32 j = first; j < first + batch; ++j)
                    store_lds(place(0, j), sums[j]);
            block_barrier();
            if (k_lane + kept < lanes)
                MT_UNROLLED_FOR (u32 j = first; j < first + batch; ++j) {
                    const auto others = load_lds<ColumnSums>(place(kept, j));
                    MT_UNROLLED_FOR (u32 i = 0; i < a_matrices * Config::A::lines; ++i)
                        sums[j][i] = sums[j][i] + others[i];
                }
            lanes = kept;
        }
        block_barrier();
    }
}

MT_DEVICE Sum sum_of(const ColumnSums& sums, u32 product, u32 row, bool gate_first) {
    if constexpr (Config::interleaved_gate) {
        // A plain choice between two elements would become an index, and put the sums in scratch.
        const Sum if_first = reread_alone(sums[2 * row + 1 - product]),
                  if_second = reread_alone(sums[2 * row + product]);
        return gate_first ? if_first : if_second;
    } else {
        return sums[product * thread_rows + row];
    }
}

// `Rows` of a run at a time.
template <u32 Rows, u32 Alignment>
MT_DEVICE void store_bare_sums(const ThinArgs& args, const Destination& to, const Tile& own,
                               const ThreadSums& sums) {
    const u32 row_lanes = args.row_lanes.value, column_lanes = args.column_lanes.value;
    const u32 rows_left = to.row_end - own.row, columns_left = to.column_end - own.column;
    const u64 ld = args.gemm.epilogue.d.ld, ld_bytes = ld * sizeof(Output);
    u64 start = element_address(to.d, ld, own.row, own.column);
    MT_UNROLLED_FOR (u32 j = 0; j < thread_columns; ++j) {
        if (lane_offset(j, Config::B::run, column_lanes) >= columns_left) return;
        MT_UNROLLED_FOR (u32 first = 0; first < thread_rows; first += Rows) {
            const u32 row = lane_offset(first, run_rows, row_lanes);
            Array<Sum, Rows> run;
            MT_UNROLLED_FOR (u32 i = 0; i < Rows; ++i) run[i] = sums[j][first + i];
            if (row < rows_left)
                store_bare_run<Rows, Alignment>(start + u64(row) * sizeof(Output), run);
        }
        start = reread_alone(start + step_after(j, Config::B::run, column_lanes, ld_bytes));
    }
}

// A thread's columns rotate through one copy of the epilogue, a few at a time.
MT_DEVICE void store_sums(const ThinArgs& args, const Destination& to, const Tile& own,
                          ThreadSums& sums) {
    // With a scalar branch here, GCN would spill.
    if (reread_alone(u32(has_no_epilogue(args.gemm.epilogue, to)))) {
        if (has_whole_runs(args.gemm.epilogue, to, to.row, run_rows))
            return store_bare_sums<run_rows, widest_access<Run<Output>>>(args, to, own, sums);
        if constexpr (run_rows > 1) return store_bare_sums<1, alignof(Output)>(args, to, own, sums);
    }
    constexpr u32 batch = Config::finished_columns, runs_down = thread_rows / run_rows;
    const bool gate_first = args.gemm.epilogue.flags & GATE_FIRST;
    MT_ROLLED_FOR (u32 done = 0; done < thread_columns; done += batch) {
        Array<RunPlace, batch * runs_down> places;
        Products<Sum, batch * thread_rows> runs;
        MT_UNROLLED_FOR (u32 j = 0; j < batch; ++j) {
            const u32 column =
                own.column + lane_offset(done + j, Config::B::run, reread(args).column_lanes.value);
            MT_UNROLLED_FOR (u32 r = 0; r < runs_down; ++r) {
                const u32 row = own.row + r * run_rows * args.row_lanes.value;
                places[j * runs_down + r] = {row, column, live_rows(to, row, column)};
            }
            MT_UNROLLED_FOR (u32 product = 0; product < products; ++product)
                MT_UNROLLED_FOR (u32 i = 0; i < thread_rows; ++i)
                    runs[product][j * thread_rows + i] = sum_of(sums[j], product, i, gate_first);
        }
        if (!places[0].live) return;
        MT_UNROLLED_FOR (u32 j = batch; j < thread_columns; ++j) sums[j - batch] = sums[j];
        if (to.partial) store_partial_runs(reread(args).gemm.scheduler, to, places, runs);
        else finish_runs(reread(args).gemm.epilogue, to, places, runs);
    }
}

MT_DEVICE void run(const ThinArgs& args, u8* lds) {
    prefetch_arguments(args);
    for (Segments segment(args.gemm.scheduler, block_index()); segment.next();) {
        const ThinArgs& now = reread(args);
        const Lane lane = lane_of(now);
        // To the scheduler, the entries that a block takes together are one.
        Tile tile = locate_tile(now.gemm.scheduler, segment.tile);
        tile.entry = tile.entry * now.entry_lanes + lane.entry;
        Tile own = tile;
        own.row += lane.row * run_rows;
        own.column += lane.column * Config::B::run;
        const bool in_block = lane.entry < now.entry_lanes;
        const bool exists =
            in_block && own.entry < now.batch && own.row < own.m && own.column < own.n;

        await_earlier_kernels();
        ThreadSums sums{};
        if (exists && segment.count > 0 && !is_alpha_zero_on_device(reread(args).gemm.epilogue))
            multiply_segment(reread(args), own, lane.k, segment.first, segment.count, sums);
        if (k_lanes(reread(args)) > 1)
            add_across_k(reread(args), in_block ? lane.k : Config::threads, lds, sums);
        if (exists && lane.k == 0)
            store_sums(reread(args), destination_of(reread(args).gemm, tile, segment.slot), own,
                       sums);
        // The lanes meet here, which lets the walk over tiles stay in scalar registers.
        keep_order();
    }
}
