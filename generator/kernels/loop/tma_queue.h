// How the blocks of Hopper's loop get a grouped product's tiles. Those differ in size, so a cluster
// claims its next one from a counter when it is ready for it. Its first block's producer does that,
// and posts the tile in each block's shared memory.

#include "groups.h"
#include "loop/tma_ring.h"

// Whether wgmma's width follows the columns that a tile has.
constexpr bool narrows = Config::strip_step < Config::strip;
constexpr u32 width_step = Config::strip_step / Config::cluster_n;

// Where a block's part of a tile starts. The queue has already seen to that in a tile that narrows.
MT_DEVICE u32 block_column(const Tile& tile) {
    return tile.column + (narrows ? 0 : rank_n() * Config::B::rows);
}

// The columns of that part that are to be multiplied.
MT_DEVICE u32 block_columns(const Tile& tile) {
    return least(most(tile.n, block_column(tile)) - block_column(tile), Config::B::rows);
}

// Whether a group's tile has results that only the general store path can leave out or zero.
MT_DEVICE bool needs_element_masks(const Tile& tile) {
    if constexpr (!Config::cuts_m && !Config::cuts_n) return false;
    const bool starts_early = (Config::cuts_m ? tile.row : tile.column) < tile.begin;
    const bool ends_in_chunk = Config::cuts_m && Config::swapped && tile.m % Config::granule != 0;
    return tile.blank || starts_early || ends_in_chunk;
}

// Stands in for `Segments`. Every tile takes at least one stage of the ring, so the producer is
// never more tiles ahead than there are stages, and a place is free when its turn comes again.
template <bool Claims> class TileQueue {
    const GemmArgs& args;
    u8* const lds;
    u32 place = Config::queue_places - 1, parity = 1;

    MT_DEVICE u8* posted() const { return lds + Config::queue_offset + place * sizeof(Tile); }
    MT_DEVICE u32 barrier() const { return queue_barrier(shared_address(lds), place); }

    // When the jobs run out, this is a tile of no rows.
    MT_DEVICE Tile claim() const {
        const SchedulerArgs& schedule = args.scheduler;
        for (;;) {
            const u32 job = count_up(schedule.counter);
            if (job >= schedule.jobs) return {};
            const GroupJob found = find_in_groups(args, job);
            if (!found.is_empty) return found.tile;
            raise_to(schedule.counter, found.next);
        }
    }

    MT_DEVICE void post(const Tile& tile) const {
        if constexpr (cluster_blocks == 1) {
            store_lds(posted(), tile);
            barrier_arrive(barrier());
        } else {
            MT_UNROLLED_FOR (u32 rank = 0; rank < cluster_blocks; ++rank)
                send_to_block(rank, shared_address(posted()), bit_cast<Words<32>>(tile), barrier());
        }
    }

  public:
    static constexpr u32 first = 0, slot = Segments::whole;
    u32 count;

    MT_DEVICE TileQueue(const GemmArgs& args, u8* lds) : args(args), lds(lds) {}

    MT_DEVICE Tile locate() const {
        auto words = load_lds<Array<u32, 8>>(posted());
        // This shows the compiler that a warp stays together, so that it uses uniform registers.
        if constexpr (!Claims)
            MT_UNROLLED_FOR (u32& word : words.at) word = from_lane(word, 0);
        Tile tile = bit_cast<Tile>(words);
        if constexpr (narrows && Config::cluster_n > 1) {
            const u32 width =
                round_up(tile.n - tile.column, Config::strip_step) / Config::cluster_n;
            tile.column += rank_n() * width;
            tile.n = least(tile.n, tile.column + width);
        }
        return tile;
    }

    // That is not known until another tile is claimed.
    MT_DEVICE bool is_last() const { return false; }

    MT_DEVICE bool next() {
        if (++place == Config::queue_places) place = 0, parity ^= 1;
        if (Claims && block_index() % cluster_blocks == 0) post(claim());
        barrier_wait(barrier(), parity);
        const Tile tile = locate();
        count = group_iterations(args.scheduler, tile);
        return tile.m > 0;
    }
};

// A worker's segments, as its producer or as any other warp sees them.
template <bool IsProducer> MT_DEVICE auto own_segments(const GemmArgs& args, u8* lds) {
    if constexpr (Config::grouped) return TileQueue<IsProducer>(args, lds);
    else return Segments(args.scheduler, block_index() / cluster_blocks);
}
