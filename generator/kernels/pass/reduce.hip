// Adds each shared tile's partial sums, always in the same order, and finishes D.

#include "epilogue/store_runs.h"

// No partial sum of i8 products overflows an i32, but their total may.
using Total = Either<same<Sum, i32>, i64, Sum>;

// Adds the totals of the `Lanes` threads that share an element, for the first of them.
template <u32 Lanes, class Totals> MT_DEVICE void add_lanes(Totals& totals, u8* lds) {
    const auto place = [&](u32 lanes_on, u32 product) {
        const u32 thread = thread_index() + lanes_on * (Config::threads / Lanes);
        return lds + (product * Config::threads + thread) * sizeof(Total);
    };
    MT_UNROLLED_FOR (u32 product = 0; product < products; ++product)
        store_lds(place(0, product), totals[product][0]);
    block_barrier();
    if (thread_index() < Config::threads / Lanes)
        MT_UNROLLED_FOR (u32 product = 0; product < products; ++product)
            MT_UNROLLED_FOR (u32 lane = 1; lane < Lanes; ++lane)
                totals[product][0] = totals[product][0] + load_lds<Total>(place(lane, product));
    block_barrier();
}

// Each thread takes `Runs` runs of `Rows` consecutive rows, from one slot in `Lanes`.
template <u32 Rows, u32 Runs, u32 Lanes = 1>
MT_DEVICE void reduce(const ReduceArgs& args, u8* lds) {
    using Part = Array<Sum, Rows>;
    // The loads of this many slots are in flight before the first is needed.
    constexpr u32 batch = (same<Sum, i32> ? 64 : 128) / sizeof(Part) / Runs / products;
    constexpr u32 lane_threads = Config::threads / Lanes, run_step = lane_threads * Rows;
    const u32 lane = thread_index() / lane_threads;
    const SchedulerArgs& schedule = args.scheduler;
    const u32 first_shared = divide(block_index(), args.blocks_per_tile);
    const u32 block_in_tile = block_index() - first_shared * args.blocks_per_tile.value;
    // The thread's first element, as numbered within a slot.
    const u32 start = block_in_tile * Runs * run_step + thread_index() % lane_threads * Rows;

    for (u32 shared = first_shared; shared < schedule.shared_tiles; shared += args.tiles_at_once) {
        const Tile tile = locate_tile(reread(args).scheduler, schedule.whole_tiles + shared);
        const u32 pitch = schedule.tile_pitch.value;
        const u32 first_slot = shared + divide(shared * pitch, schedule.share_iterations);
        const u32 last_slot = shared + divide((shared + 1) * pitch - 1, schedule.share_iterations);
        Array<RunPlace, Runs> places;
        MT_UNROLLED_FOR (u32 r = 0; r < Runs; ++r) {
            const u32 index = start + r * run_step, square = index / (square_side * square_side);
            const u32 across = divide(square, args.squares_down),
                      down = square - across * args.squares_down.value;
            places[r].row = tile.row + down * square_side + index % square_side;
            places[r].column =
                tile.column + across * square_side + index / square_side % square_side;
        }
        await_earlier_kernels();
        if (!has_work(schedule, true)) return;
        const Destination to = destination_of(reread(args), tile, Segments::whole);
        MT_UNROLLED_FOR (RunPlace& place : places.at)
            place.live = least(live_rows(to, place.row, place.column), Rows);
        if (Lanes == 1 && !places[0].live && !places[Runs - 1].live) continue;

        Products<Total, Runs * run_rows> totals{};
        for (u32 slot = first_slot + lane; slot <= last_slot; slot += batch * Lanes) {
            Part parts[batch][products * Runs] = {};
            MT_UNROLLED_FOR (u32 i = 0; i < batch; ++i)
                MT_UNROLLED_FOR (u32 part = 0; part < products * Runs; ++part) {
                    const u32 product = part / Runs, r = part % Runs;
                    const u32 offset =
                        product_offset(schedule, product) + (start + r * run_step) * sizeof(Sum);
                    if (slot + i * Lanes <= last_slot && places[r].live)
                        parts[i][part] = load<Part, widest_access<Part>>(
                            slot_address(schedule, slot + i * Lanes) + offset);
                }
            MT_UNROLLED_FOR (u32 i = 0; i < batch; ++i)
                MT_UNROLLED_FOR (u32 part = 0; part < products * Runs; ++part)
                    MT_UNROLLED_FOR (u32 row = 0; row < Rows; ++row) {
                        Total& total = totals[part / Runs][part % Runs * run_rows + row];
                        total = total + parts[i][part][row];
                    }
        }
        if constexpr (Lanes > 1) add_lanes<Lanes>(totals, lds);
        if (lane == 0) finish_runs(reread(args).epilogue, to, places, totals);
    }
}

MT_DEVICE void run(const ReduceArgs& args, u8* lds) {
    prefetch_arguments(args);
    constexpr u32 most_runs = Config::most_thread_elements / run_rows;
    if (args.thread_elements == 1) reduce<1, 1, Config::slot_lanes>(args, lds);
    else if (most_runs > 1 && args.thread_elements > run_rows)
        reduce<run_rows, most_runs>(args, lds);
    else reduce<run_rows, 1>(args, lds);
}
