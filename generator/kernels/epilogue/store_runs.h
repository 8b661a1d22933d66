// The store path that takes anything. A thread finishes runs of a few consecutive rows.

#include "epilogue/apply.h"
#include "epilogue/destination.h"

constexpr u32 run_rows = Config::run_rows;
template <class T> using Run = Array<T, run_rows>;

// Where a run lies in D. Only its first `live` rows exist.
struct RunPlace {
    u32 row, column, live;
};

MT_DEVICE u32 live_rows(const Destination& to, u32 row, u32 column) {
    const bool exists = row < to.row_end && column < to.column_end && column >= to.column_begin;
    return exists ? least(to.row_end - row, run_rows) : 0;
}

// Whether alignment can spare a run any instructions.
template <class T> constexpr bool is_wide = sizeof(Run<T>) > alignof(T);

template <class T> MT_DEVICE Run<T> load_run(u64 address, u32 live) {
    constexpr u32 wide = widest_access<Run<T>>;
    if (is_wide<T> && live == run_rows && address % wide == 0) return load<Run<T>, wide>(address);
    Run<T> run{};
    MT_UNROLLED_FOR (u32 i = 0; i < run_rows; ++i)
        if (i < live) run[i] = load<T>(address + i * sizeof(T));
    return run;
}

// The first `skipped` rows are another group's.
template <class T> MT_DEVICE void store_run(u64 address, u32 skipped, u32 live, const Run<T>& run) {
    constexpr u32 wide = widest_access<Run<T>>;
    if (is_wide<T> && skipped == 0 && live == run_rows && address % wide == 0)
        return store<Run<T>, wide>(address, run);
    MT_UNROLLED_FOR (u32 i = 0; i < run_rows; ++i)
        if (i >= skipped && i < live) store<T>(address + i * sizeof(T), run[i]);
}

// The epilogue's terms for some runs. Each is loaded for all of them at once, so that the loads
// are in flight together.
template <u32 Runs> struct RunTerms {
    static constexpr u32 count = Runs * run_rows;
    static constexpr bool has_scales = !is_complex<Scalar>, has_c = !Config::gated;
    using Values = Array<Scalar, count>;

    const EpilogueArgs& args;
    const Destination& to;
    const Array<RunPlace, Runs>& places;

    // Rows that do not exist read the vector's first element.
    template <class Stored> MT_DEVICE Values gather(u64 vector, bool by_column) const {
        Values values;
        MT_UNROLLED_FOR (u32 i = 0; i < count; ++i) {
            const RunPlace& place = places[i / run_rows];
            // A plain choice between two fields would become an index, and put the places in
            // scratch.
            const u32 row = place.row + i % run_rows;
            const u32 own = run_rows > 1 ? (by_column ? place.column : row)
                                         : by_column * place.column + !by_column * row;
            const u64 index = i % run_rows < place.live ? own : 0;
            values[i] = convert<Scalar>(load<Stored>(vector + index * sizeof(Stored)));
        }
        return values;
    }

    MT_DEVICE Values scales(u32 product) const {
        Values both;
        MT_UNROLLED_FOR (auto& scale : both.at) scale = 1;
        MT_ROLLED_FOR (u32 of_b = 0; of_b < 2; ++of_b) {
            if (!(args.flags & (of_b ? SCALE_B_VECTOR : SCALE_A_VECTOR))) continue;
            const u64 vector =
                of_b ? scale_b_of(args, to.group) : scale_a_of(args, product, to.group);
            const Values own = gather<f32>(vector, of_b);
            MT_UNROLLED_FOR (u32 i = 0; i < count; ++i) both[i] *= own[i];
        }
        return both;
    }

    MT_DEVICE Values bias(u32 product) const {
        const u64 vector = bias_of(args, product, to.group);
        const bool by_column = args.flags & BIAS_PER_COLUMN;
        if (!vector) return {};
        if constexpr (sizeof(Output) < sizeof(f32)) {
            if (args.flags & BIAS_IS_F32) return gather<f32>(vector, by_column);
        }
        return gather<Output>(vector, by_column);
    }

    MT_DEVICE Array<Output, count> c() const {
        Array<Output, count> values;
        MT_UNROLLED_FOR (u32 r = 0; r < Runs; ++r) {
            const u32 column = stored_column(args, places[r].column);
            const u64 address = element_address(to.c, args.c.ld, places[r].row, column);
            const auto run = load_run<Output>(address, places[r].live);
            MT_UNROLLED_FOR (u32 i = 0; i < run_rows; ++i) values[r * run_rows + i] = run[i];
        }
        return values;
    }
};

// Notes the largest magnitude among some results, and scales them for a D of 8-bit floats.
template <u32 Runs, class Results>
MT_DEVICE void scale_results(const EpilogueArgs& args, const Destination& to,
                             const Array<RunPlace, Runs>& places, Results& x) {
    if (args.amax) {
        // Magnitudes are in the order of their bits, with a NaN last.
        u32 largest = 0;
        MT_UNROLLED_FOR (u32 i = 0; i < Runs * run_rows; ++i) {
            const RunPlace& place = places[i / run_rows];
            if (i % run_rows < place.live && place.row + i % run_rows >= to.row_begin)
                largest = most(largest, bit_cast<u32>(magnitude(x[i])));
        }
        // It only rises, so a stale value costs no more than a needless atomic.
        if (largest > load<u32>(args.amax)) raise_atomically(args.amax, largest);
    }
    if (!args.scale_d || to.blank) return;
    const f32 scale = load<f32>(args.scale_d);
    MT_UNROLLED_FOR (u32 i = 0; i < Runs * run_rows; ++i) x[i] *= scale;
}

// Applies the epilogue to some runs' complete sums, and stores the results.
template <u32 Runs, class T>
MT_DEVICE void finish_runs(const EpilogueArgs& args, const Destination& to,
                           const Array<RunPlace, Runs>& places,
                           const Products<T, Runs * run_rows>& sums) {
    Products<Scalar, Runs * run_rows> x;
    MT_UNROLLED_FOR (u32 product = 0; product < products; ++product)
        MT_UNROLLED_FOR (u32 i = 0; i < Runs * run_rows; ++i)
            x[product][i] = convert<Scalar>(sums[product][i]);
    if (!to.blank) add_terms(x, Weights<Scalar>(args, to.group), RunTerms<Runs>{args, to, places});

    const auto store_product = [&](u32 product, u64 matrix, u64 ld) {
        MT_UNROLLED_FOR (u32 r = 0; r < Runs; ++r) {
            Run<Output> run;
            MT_UNROLLED_FOR (u32 i = 0; i < run_rows; ++i)
                run[i] = convert<Output>(x[product][r * run_rows + i]);
            const u32 row = places[r].row, column = stored_column(args, places[r].column);
            store_run(element_address(matrix, ld, row, column), most(to.row_begin, row) - row,
                      places[r].live, run);
        }
    };
    if (to.aux) store_product(activated_product, to.aux, args.aux.ld);
    finish_all(x, args.activation);
    if constexpr (is_float8<Output>) scale_results(args, to, places, x[0]);
    store_product(0, to.d, args.d.ld);
}

// Stores some runs' partial sums in their slot.
template <u32 Runs>
MT_DEVICE void store_partial_runs(const SchedulerArgs& args, const Destination& to,
                                  const Array<RunPlace, Runs>& places,
                                  const Products<Sum, Runs * run_rows>& sums) {
    MT_UNROLLED_FOR (u32 r = 0; r < Runs; ++r) {
        if (!places[r].live) continue;
        const u32 index =
            slot_index(args.slot_rows, places[r].row - to.row, places[r].column - to.column);
        MT_UNROLLED_FOR (u32 product = 0; product < products; ++product) {
            Run<Sum> part;
            MT_UNROLLED_FOR (u32 e = 0; e < run_rows; ++e)
                part[e] = sums[product][r * run_rows + e];
            store<Run<Sum>, widest_access<Run<Sum>>>(
                to.partial + product_offset(args, product) + index * sizeof(Sum), part);
        }
    }
}
