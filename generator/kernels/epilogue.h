// Turns sums into D. Every kernel finishes here, in runs of four consecutive rows.

// f64 holds every i32 exactly.
using Scalar = Either<same<Output, i32>, f64, Either<same<Sum, i32>, f32, Sum>>;

constexpr u32 run_rows = 4;
template <class T> using Run = Array<T, run_rows>;

// Where a block's sums go.
struct Destination {
    u64 c, d;
    // The slot for partial sums, or 0 when the sums are complete.
    u64 partial;
    // The worker tile's corner, and the end of what this block may write.
    u32 row, column, row_end, column_end;
};

// A slot is column-major squares of 8 x 8, each column-major, so that the lanes of a matrix
// instruction write whole cache lines.
MT_DEVICE constexpr u32 slot_side(u32 tile_side) { return (tile_side + 7) / 8 * 8; }

MT_DEVICE constexpr u32 slot_index(u32 tile_m, u32 row, u32 column) {
    return (column / 8 * slot_side(tile_m) + row / 8 * 8 + column % 8) * 8 + row % 8;
}

MT_DEVICE u64 slot_address(const GemmArgs& args, u32 slot) {
    return args.partials + u64(slot) * (slot_side(args.tile_m) * slot_side(args.tile_n) * u32(sizeof(Sum)));
}

MT_DEVICE Destination destination_of(const GemmArgs& args, Place place, u32 slot) {
    const bool pointers = args.flags & OUTPUT_POINTERS;
    return {
        args.flags & READ_C ? entry_address<Output>(args.c, args.stride_c, place.entry, pointers) : 0,
        entry_address<Output>(args.d, args.stride_d, place.entry, pointers),
        slot == Segments::whole ? 0 : slot_address(args, slot),
        place.row,
        place.column,
        least(place.row + args.tile_m, args.m),
        least(place.column + args.tile_n, args.n),
    };
}

// One run of sums. Only its first `live` rows exist.
struct Sums {
    Run<Sum> values;
    u32 row, column, live;
};

MT_DEVICE u32 live_rows(const Destination& to, u32 row, u32 column) {
    return row < to.row_end && column < to.column_end ? least(to.row_end - row, run_rows) : 0;
}

template <class T> MT_DEVICE Run<T> load_run(u64 address, u32 live) {
    constexpr u32 wide = widest_access<Run<T>>;
    if (live == run_rows && address % wide == 0) return load<Run<T>, wide>(address);
    Run<T> run{};
    MT_UNROLL for (u32 i = 0; i < run_rows; ++i) if (i < live) run[i] = load<T>(address + i * sizeof(T));
    return run;
}

template <class T> MT_DEVICE void store_run(u64 address, u32 live, const Run<T>& run) {
    constexpr u32 wide = widest_access<Run<T>>;
    if (live == run_rows && address % wide == 0) return store<Run<T>, wide>(address, run);
    MT_UNROLL for (u32 i = 0; i < run_rows; ++i) if (i < live) store<T>(address + i * sizeof(T), run[i]);
}

// Element `first + i * step` of a vector for each live row i, and some other element for the rest.
template <class T> MT_DEVICE Run<Scalar> load_vector(u64 vector, u32 first, u32 step, u32 live) {
    Run<Scalar> run;
    MT_UNROLL for (u32 i = 0; i < run_rows; ++i)
        run[i] = convert<Scalar>(load<T>(vector + u64((first + i * step) * (i < live)) * sizeof(T)));
    return run;
}

template <class T> MT_DEVICE T make_scalar(f64 re, f64 im) {
    if constexpr (is_complex<T>) return convert<T>(c64{re, im});
    else return T(re);
}

template <class T> MT_DEVICE T activate(T x, u32 activation) {
    if constexpr (is_complex<T>) {
        return x;
    } else {
        // GELU's tanh form is x times a logistic function, as SiLU is.
        const T gate = activation == GELU ? x * (T(1.5957691216057308) + T(0.07135481627260025) * x * x) : x;
        return activation == RELU ? (x < 0 ? 0 : x) : x / (1 + exponential(-gate));
    }
}

// Each step covers all the runs, so that their loads are in flight together.
template <u32 Count, class T = Scalar>
MT_DEVICE void finish(const GemmArgs& args, const Destination& to, const Array<Sums, Count>& runs) {
#define MT_EACH_RUN MT_UNROLL for (u32 r = 0; r < Count; ++r)
#define MT_EACH_ROW MT_UNROLL for (u32 i = 0; i < run_rows; ++i)
    const T alpha = make_scalar<T>(args.alpha_re, args.alpha_im);
    Array<Run<T>, Count> x;
    MT_EACH_RUN MT_EACH_ROW x[r][i] = alpha * convert<T>(runs[r].values[i]);
    if constexpr (Config::scaled) {
        if (args.scale_a) MT_EACH_RUN {
            const u32 step = args.flags & SCALE_A_VECTOR ? 1 : 0;
            const auto scale = load_vector<f32>(args.scale_a, runs[r].row * step, step, runs[r].live);
            MT_EACH_ROW x[r][i] = x[r][i] * scale[i];
        }
        if (args.scale_b) MT_EACH_RUN {
            const u32 first = args.flags & SCALE_B_VECTOR ? runs[r].column : 0;
            const auto scale = load_vector<f32>(args.scale_b, first, 0, least(runs[r].live, 1u));
            MT_EACH_ROW x[r][i] = x[r][i] * scale[0];
        }
    }
    if (args.flags & READ_C) {
        const T beta = make_scalar<T>(args.beta_re, args.beta_im);
        Array<Run<Output>, Count> c;
        MT_EACH_RUN c[r] = load_run<Output>(to.c + (runs[r].column * args.ldc + runs[r].row) * sizeof(Output), runs[r].live);
        MT_EACH_RUN MT_EACH_ROW x[r][i] = x[r][i] + beta * convert<T>(c[r][i]);
    }
    if (args.bias) MT_EACH_RUN {
        const bool by_column = args.flags & BIAS_PER_COLUMN;
        const auto bias = load_vector<Output>(args.bias, by_column ? runs[r].column : runs[r].row, !by_column, runs[r].live);
        MT_EACH_ROW x[r][i] = x[r][i] + bias[i];
    }
    if (args.activation) MT_EACH_RUN MT_EACH_ROW x[r][i] = activate(x[r][i], args.activation);
    MT_EACH_RUN {
        Run<Output> d;
        MT_EACH_ROW d[i] = convert<Output>(x[r][i]);
        store_run(to.d + (runs[r].column * args.ldd + runs[r].row) * sizeof(Output), runs[r].live, d);
    }
#undef MT_EACH_RUN
#undef MT_EACH_ROW
}

// A wave sends on a column-major piece of sums that it has put in LDS. Passing through LDS
// gives coalesced stores whatever the lane map, and one copy of this code instead of one a register.
template <u32 Rows, u32 Columns, u32 Pitch, bool Masked>
MT_DEVICE void send_piece(const GemmArgs& args, const Destination& to, const u8* piece, u32 row, u32 column) {
    constexpr u32 total = Rows / run_rows * Columns, per_lane = (total + Config::wave_size - 1) / Config::wave_size;
    constexpr u32 batch = per_lane % 2 == 0 && sizeof(Scalar) == 4 ? 2 : 1;
    MT_ROLLED for (u32 done = 0; done < per_lane; done += batch) {
        Array<Sums, batch> runs;
        MT_UNROLL for (u32 r = 0; r < batch; ++r) {
            const u32 index = (done + r) * Config::wave_size + reread(thread_index()) % Config::wave_size;
            const u32 i = index % (Rows / run_rows) * run_rows, j = index / (Rows / run_rows);
            const bool exists = total % Config::wave_size == 0 || index < total;
            runs[r].values = load_lds<Run<Sum>>(piece + (exists ? j * Pitch + i : 0) * sizeof(Sum));
            runs[r].row = row + i, runs[r].column = column + j;
            runs[r].live = !exists ? 0 : Masked ? live_rows(to, row + i, column + j) : run_rows;
        }
        if (!to.partial) {
            finish(args, to, runs);
        } else MT_UNROLL for (u32 r = 0; r < batch; ++r) {
            const u32 index = slot_index(args.tile_m, runs[r].row - to.row, runs[r].column - to.column);
            if (runs[r].live) store<Run<Sum>, 16>(to.partial + index * sizeof(Sum), runs[r].values);
        }
    }
}
