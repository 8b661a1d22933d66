// Walks the jobs that the runtime's `Schedule` dealt out.

MT_DEVICE u32 divide(u32 x, const Reciprocal& by) { return u32(u64(x) * by[0] >> by[1]); }

// Where a worker's tile lies in D.
struct Place {
    u32 entry, row, column;
};

// Tiles go in bands, and every other band runs backwards, so that neighbours in time share
// operands in the cache.
MT_DEVICE Place place_of(const GemmArgs& args, u32 tile) {
    const bool along_n = args.tile_order > 0;
    const u32 across = along_n ? args.tiles_n : args.tiles_m, along = along_n ? args.tiles_m : args.tiles_n;
    const u32 full_width = least(u32(along_n ? args.tile_order : -args.tile_order), across);
    const u32 entry = divide(tile, args.by.entry_tiles), in_entry = tile - entry * across * along;
    const u32 band = divide(in_entry, args.by.band_tiles), in_band = in_entry - band * full_width * along;
    const u32 width = least(full_width, across - band * full_width);
    const u32 step = width == full_width ? divide(in_band, args.by.full_width) : divide(in_band, args.by.last_width);
    const u32 x = band * full_width + in_band - step * width, y = band % 2 ? along - 1 - step : step;
    return {uniform(entry), uniform((along_n ? y : x) * args.tile_m), uniform((along_n ? x : y) * args.tile_n)};
}

// The address of one batch entry of a matrix.
template <class T> MT_DEVICE u64 entry_address(u64 matrix, u64 stride, u32 entry, bool pointers) {
    return pointers ? load<u64>(matrix + 8ull * entry) : matrix + entry * stride * sizeof(T);
}

// A worker's segments: runs of iterations within one tile.
class Segments {
    const GemmArgs& args;
    u32 job, workers;
    // What is left of the current share, in iterations of the shared tiles laid end to end.
    u32 position = 0, end = 0;

  public:
    static constexpr u32 whole = ~0u;
    u32 tile, first, count;
    // Where the partial sums go, or `whole`.
    u32 slot;

    MT_DEVICE Segments(const GemmArgs& args, u32 worker, u32 workers) : args(args), job(worker - workers), workers(workers) {}

    MT_DEVICE bool is_last() const { return position == end && job + workers >= args.whole_tiles + args.shares; }

    MT_DEVICE bool next() {
        if (position == end) {
            job += workers;
            if (job >= args.whole_tiles + args.shares) return false;
            if (job < args.whole_tiles) {
                tile = job, first = 0, count = args.iterations, slot = whole;
                return true;
            }
            position = (job - args.whole_tiles) * args.share_iterations;
            end = least(position + args.share_iterations, args.shared_tiles * args.tile_pitch);
        }
        const u32 shared = uniform(divide(position, args.by.tile_pitch));
        tile = args.whole_tiles + shared;
        slot = job - args.whole_tiles + shared;
        first = position - shared * args.tile_pitch;
        const u32 length = least(end - position, args.tile_pitch - first);
        count = least(length, args.iterations - first);
        position += length;
        return true;
    }
};
