// Finds the tiles of a grouped product, whose groups' ends only the device knows.
//
// Groups of m or n are cut into strips of one tile's side. A group that begins at b has at most as
// many strips as lie between its place, b / strip + group, and the next group's. So a binary search
// of the ends finds a job's group, with no prefix sum and no workspace, and some jobs are empty.
// One more group covers what lies past the last end.
//
// The ends are the caller's data. Each is clamped, so that no tile lies outside its operands.

#include "scheduler.h"

MT_DEVICE u32 round_up(u32 x, u32 step) { return (x + step - 1) / step * step; }

// Where a group begins, which is where the one before it ends.
MT_DEVICE u32 group_begin(const GemmArgs& args, u32 group) {
    const SchedulerArgs& schedule = args.scheduler;
    const u32 length = Config::cuts_m ? schedule.m : Config::cuts_n ? schedule.n : args.factors.k;
    if (group == 0) return 0;
    if (group > schedule.groups) return length;
    const i32 end = load<i32>(schedule.ends + u64(group - 1) * sizeof(i32));
    return uniform(least(u32(most(end, 0)), length));
}

// Where a group's first tile starts, so that its loads and stores are aligned.
MT_DEVICE u32 aligned_begin(u32 begin) { return begin - begin % Config::granule; }

// What a job turns out to be.
struct GroupJob {
    bool is_empty;
    // For an empty one, the next that may not be.
    u32 next;
    Tile tile;
};

MT_DEVICE GroupJob find_in_groups_of_k(const GemmArgs& args, u32 job) {
    Tile tile = locate_tile(args.scheduler, job);
    tile.begin = group_begin(args, tile.entry);
    tile.k_end = group_begin(args, tile.entry + 1);
    return {false, 0, tile};
}

MT_DEVICE GroupJob find_in_strips(const GemmArgs& args, u32 job) {
    const SchedulerArgs& schedule = args.scheduler;
    const u32 strip_tiles = Config::cuts_m ? schedule.tiles_n : schedule.tiles_m;
    const auto first_job = [&](u32 group, u32 begin) {
        return (begin / Config::strip + group) * strip_tiles;
    };
    u32 group = 0, begin = 0, after = schedule.groups + 1, end = group_begin(args, after);
    MT_ROLLED_FOR (; group + 1 < after;) {
        const u32 middle = (group + after) / 2, middle_begin = group_begin(args, middle);
        if (first_job(middle, middle_begin) <= job) group = middle, begin = middle_begin;
        else after = middle, end = middle_begin;
    }
    const u32 start = aligned_begin(begin), in_group = job - first_job(group, begin);
    const u32 strips = begin < end ? (end - start + Config::strip - 1) / Config::strip : 0;
    if (in_group >= strips * strip_tiles) return {true, first_job(after, end), {}};

    // A band's strips take turns, so that workers read the group's own factor together.
    const u32 full_width = least(strips, 8u), band = in_group / (full_width * strip_tiles);
    const u32 in_band = in_group - band * full_width * strip_tiles;
    const u32 width = least(strips - band * full_width, full_width);
    const u32 across = uniform(in_band / width);
    const u32 strip = uniform(band * full_width + in_band - across * width);
    // A loop that can narrow its tile gets strips of one size, since a sliver would wait on memory.
    const u32 pitch = Config::strip_step == Config::strip
                          ? Config::strip
                          : round_up((end - start + strips - 1) / strips, Config::strip_step);
    const u32 own_start = start + strip * pitch, own_end = least(own_start + pitch, end);

    const bool blank = group == schedule.groups;
    Tile tile{blank ? 0 : group, 0, 0, schedule.m, schedule.n, begin, 0, blank};
    if constexpr (Config::cuts_m)
        tile.row = own_start, tile.m = own_end, tile.column = across * schedule.tile_n;
    else tile.column = own_start, tile.n = own_end, tile.row = across * schedule.tile_m;
    return {false, 0, tile};
}

MT_DEVICE GroupJob find_in_groups(const GemmArgs& args, u32 job) {
    return Config::cuts_k ? find_in_groups_of_k(args, job) : find_in_strips(args, job);
}

// The main-loop iterations of a group's tile.
MT_DEVICE u32 group_iterations(const SchedulerArgs& args, const Tile& tile) {
    if constexpr (!Config::cuts_k) return tile.blank ? 0 : args.iterations;
    const u32 length = tile.begin < tile.k_end ? tile.k_end - aligned_begin(tile.begin) : 0;
    return (length + Config::depth - 1) / Config::depth;
}

// The column of B that a gathering kernel multiplies for one of D's.
MT_DEVICE u32 gathered_column(const LoopArgs& args, u32 column) {
    return least(load<u32>(args.gather + u64(column) * sizeof(u32)), args.source_columns - 1);
}
