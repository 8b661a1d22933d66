// The arguments that every main loop takes, as Macrotile's runtime sets them when k is not split.
// What is not set here is 0.

#include "launcher/check.h"

static inline u32 smaller(u32 x, u32 y) { return x < y ? x : y; }

static inline Divisor divisor(u32 value) {
    const u32 by = value ? value : 1;
    u32 bits = 0;
    while (u64(1) << bits < by) ++bits;
    Divisor made{};
    made.value = value;
    made.shift = 31 + bits;
    made.multiplier = u32(((u64(1) << made.shift) + by - 1) / by);
    return made;
}

static inline MatrixArgs matrix_args(const CallMatrix& matrix) {
    MatrixArgs args{};
    args.address = matrix.is_used ? matrix.address : 0;
    args.ld = matrix.ld;
    args.stride = matrix.entries > 1 ? matrix.stride : 0;
    return args;
}

static inline SchedulerArgs scheduler_args(const Call& call, u32 k, u32 most_workers) {
    SchedulerArgs args{};
    args.m = u32(call.m), args.n = u32(call.n);
    args.tile_m = Launch::tile_m, args.tile_n = Launch::tile_n;
    args.tiles_m = u32(pieces(call.m, Launch::tile_m));
    args.tiles_n = u32(pieces(call.n, Launch::tile_n));
    args.iterations = u32(pieces(k, Config::depth));
    args.jobs = args.whole_tiles = args.tiles_m * args.tiles_n * u32(call.batch);
    args.workers = smaller(args.jobs, most_workers);

    const u32 across = Launch::bands_across_n ? args.tiles_n : args.tiles_m;
    const u32 along = Launch::bands_across_n ? args.tiles_m : args.tiles_n;
    const u32 width = smaller(Launch::band_width, across);
    args.bands_across_n = Launch::bands_across_n;
    args.band_length = along;
    args.full_bands = across / width;
    args.entry_tiles = divisor(across * along);
    args.band_tiles = divisor(width * along);
    args.band_width = divisor(width);
    args.last_band_width = divisor(across % width);

    args.tile_pitch = args.share_iterations = divisor(1);
    args.slot_rows = Launch::slot_rows, args.slot_bytes = Launch::slot_bytes;
    return args;
}

// A factor is loaded with the L2 evict-first policy if it is read once and dwarfs the rest.
// `own` is its side of D, and `readers` counts the tiles that read each part of it.
static inline MatrixArgs factor_args(const CallMatrix& factor, u64 own, u64 other, u64 k,
                                     u32 readers) {
    MatrixArgs args = matrix_args(factor);
    const bool is_read_once = readers == 1 && (factor.entries == 1 || factor.stride > 0);
    args.flags = is_read_once && own * k / 8 >= other * (k + own) ? u32(EVICT_FIRST) : 0;
    return args;
}

static inline EpilogueArgs epilogue_args(const Call& call, const CallMatrices& matrices) {
    EpilogueArgs args{};
    args.c = matrix_args(matrices.c);
    args.d = matrix_args(matrices.d);
    args.activation = u32(call.activation);
    if (matrices.a.is_used) args.alpha_re = call.alpha, args.alpha_im = call.alpha_imaginary;
    if (matrices.c.is_used) args.beta_re = call.beta, args.beta_im = call.beta_imaginary;
    if (call.bias) {
        args.bias = u64(call.bias);
        if (call.bias_per_column) args.flags |= BIAS_PER_COLUMN;
        if (call.bias_is_f32 || same<Output, f32>) args.flags |= BIAS_IS_F32;
    }
    const bool is_unscaled = args.alpha_re == 1 && args.alpha_im == 0;
    if (is_unscaled && !matrices.c.is_used && !call.bias && args.activation == NONE)
        args.flags |= BARE;
    // An absent aux has D's layout.
    args.aux = args.d, args.aux.address = 0;
    return args;
}

static inline GemmArgs gemm_args(const Call& call, u32 most_workers) {
    const CallMatrices matrices(call);
    GemmArgs args{};
    LoopArgs& factors = args.factors;
    factors.k = matrices.a.is_used ? u32(call.k) : 0;
    factors.prefetch = Launch::prefetch;
    args.scheduler = scheduler_args(call, factors.k, most_workers);
    factors.a = factor_args(matrices.a, call.m, call.n, call.k, args.scheduler.tiles_n);
    factors.b = factor_args(matrices.b, call.n, call.m, call.k, args.scheduler.tiles_m);
    // An absent gate has A's layout.
    factors.gate = factors.a, factors.gate.address = 0;
    args.epilogue = epilogue_args(call, matrices);
    return args;
}
