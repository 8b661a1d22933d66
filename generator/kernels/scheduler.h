// Walks the jobs that the runtime's `Schedule` dealt out.

#include "arguments.h"
#include "memory.h"
#include "slices.h"

MT_DEVICE u32 divide(u32 x, const Divisor& by) { return u32(u64(x) * by.multiplier >> by.shift); }

// A plan on slices launches a native kernel too, and the data decides which of them has work.
MT_DEVICE bool has_work(const SchedulerArgs& args, bool on_slices) {
    return !args.verdict || slices_carry(args.verdict) == on_slices;
}

// Where a worker's tile lies.
struct Tile {
    // The batch entry or group, and the tile's corner in its D.
    u32 entry, row, column;
    // Where the rows and columns of that D end.
    u32 m, n;
    // Where a group begins along the side that is cut. To stay aligned, a tile may start earlier.
    u32 begin = 0;
    // Where a group of k ends.
    u32 k_end = 0;
    // 1 past the last group, where D is zero.
    u32 blank = 0;

    // For the epilogue's vectors, which the entries of a batch share.
    MT_DEVICE u32 group() const { return Config::grouped ? entry : 0; }
};

// Tiles go in bands, and every other band runs backwards, so that neighbours in time share
// operands in the cache.
MT_DEVICE Tile locate_tile(const SchedulerArgs& args, u32 index) {
    const u32 entry = divide(index, args.entry_tiles);
    const u32 in_entry = index - entry * args.entry_tiles.value;
    const u32 band = divide(in_entry, args.band_tiles);
    const u32 in_band = in_entry - band * args.band_tiles.value;

    const bool is_full = band < args.full_bands;
    const u32 width = is_full ? args.band_width.value : args.last_band_width.value;
    const u32 step =
        is_full ? divide(in_band, args.band_width) : divide(in_band, args.last_band_width);
    const u32 across = band * args.band_width.value + in_band - step * width;
    const u32 along = band % 2 ? args.band_length - 1 - step : step;

    const u32 row = (args.bands_across_n ? along : across) * args.tile_m;
    const u32 column = (args.bands_across_n ? across : along) * args.tile_n;
    return {uniform(entry), uniform(row), uniform(column), args.m, args.n};
}

// The address of a tile's batch entry of a matrix.
template <class T> MT_DEVICE u64 entry_address(const MatrixArgs& matrix, const Tile& tile) {
    // One sum serves both kinds. Where ptxas 13.0 spills a sum that is made only on a condition, it
    // can store half of it under the carry in place of the condition.
    const bool indirect = matrix.flags & POINTERS;
    const u64 address =
        matrix.address + tile.entry * (indirect ? sizeof(u64) : matrix.stride * sizeof(T));
    return indirect ? load<u64>(address) : address;
}

// A worker's segments: runs of iterations within one tile.
class Segments {
    const SchedulerArgs& args;
    u32 job;
    // What is left of the current share, in iterations of the shared tiles laid end to end.
    u32 position = 0, end = 0;

  public:
    static constexpr u32 whole = ~0u;
    // The tile's index, and the segment's iterations.
    u32 tile, first, count;
    // Where the partial sums go, or `whole`.
    u32 slot;

    MT_DEVICE Segments(const SchedulerArgs& args, u32 worker)
        : args(args), job(worker - args.workers) {}

    MT_DEVICE Tile locate() const { return locate_tile(args, tile); }

    MT_DEVICE bool is_last() const { return position == end && job + args.workers >= args.jobs; }

    MT_DEVICE bool next() {
        if (position == end) {
            job += args.workers;
            if (job >= args.jobs) return false;
            if (Config::grouped || job < args.whole_tiles) {
                tile = job, first = 0, count = args.iterations, slot = whole;
                return true;
            }
            position = (job - args.whole_tiles) * args.share_iterations.value;
            end = least(position + args.share_iterations.value,
                        args.shared_tiles * args.tile_pitch.value);
        }
        const u32 shared = uniform(divide(position, args.tile_pitch));
        tile = args.whole_tiles + shared;
        slot = job - args.whole_tiles + shared;
        first = position - shared * args.tile_pitch.value;
        const u32 length = least(end - position, args.tile_pitch.value - first);
        count = least(length, args.iterations - first);
        position += length;
        return true;
    }
};
