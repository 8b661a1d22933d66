// The ring of stages in shared memory, which the producer fills and the multiplying warps drain.

#include "config.h"
#include "target/hopper.h"

// A cluster's blocks either share loads, or take turns along k.
constexpr u32 sharing_blocks = Config::cluster_m * Config::cluster_n;
constexpr u32 cluster_blocks = sharing_blocks * Config::cluster_k;
constexpr u32 multiplying_warps = 4 * Config::groups;
// TMA writes boxes of lines this long, and permutes each line's 16-byte chunks by XOR with the
// line's number.
constexpr u32 line_bytes = 128;

// Where a byte of a line lies in its box. With shorter lines, the XOR is with the number of each
// 128 bytes, and stays within the line.
template <u32 LineBytes> MT_DEVICE u32 swizzled(u32 line, u32 byte) {
    const u32 start = line * LineBytes;
    return start + (byte ^ start / 128 * 16 % LineBytes);
}

// These join the producer in filling each stage, with what TMA cannot load.
constexpr u32 copying_threads = Config::gathers || Config::block_scaled ? 96 : 0;

// The block's place in its cluster.
MT_DEVICE u32 rank_m() { return block_index() % Config::cluster_m; }
MT_DEVICE u32 rank_n() { return block_index() / Config::cluster_m % Config::cluster_n; }
MT_DEVICE u32 rank_k() { return block_index() % Config::cluster_k; }

// The place along k of the block's part of one of its worker's iterations.
MT_DEVICE u32 own_iteration(u32 iteration) { return iteration * Config::cluster_k + rank_k(); }

// A position in the ring.
struct Ring {
    u32 lds, stage = 0, parity = 0;

    MT_DEVICE u32 tiles() const { return lds + stage * Config::stage_bytes; }
    // Completes when the stage's bytes have landed.
    MT_DEVICE u32 full() const { return lds + Config::barrier_offset + 2 * sizeof(u64) * stage; }
    // Completes when every warp that shares it has finished with the stage.
    MT_DEVICE u32 empty() const { return full() + sizeof(u64); }

    MT_DEVICE void await_full() const { barrier_wait(full(), parity); }
    MT_DEVICE void await_empty() const { barrier_wait(empty(), parity ^ 1); }

    MT_DEVICE void advance() {
        if (++stage == Config::stages) stage = 0, parity ^= 1;
    }
};

// Tells every block that shares a stage that this warp has finished with it.
MT_DEVICE void release(u32 empty) {
    const u32 lane = thread_index() % 32;
    if (lane >= sharing_blocks) return;
    if constexpr (sharing_blocks == 1) barrier_arrive(empty);
    else barrier_arrive_in_block(empty, lane);
}

// What multiplying a stage needs to know of it.
struct Iteration {
    Ring ring;
    // Its place along the whole of k.
    u32 number;
    // The columns that a tile which narrows has.
    u32 columns;
    // Whether lines of the wide operand share their block scales.
    bool wide_shares_scales;
};

// Completes when a grouped product's tile has been posted in this place of the queue.
MT_DEVICE u32 queue_barrier(u32 lds, u32 place) {
    return lds + Config::queue_barrier_offset + sizeof(u64) * place;
}

// Where blocks take turns along k: these complete when the others' sums have reached the first, and
// in each of those, when the first has read them.
MT_DEVICE u32 sums_sent(u32 lds) { return lds + Config::inbox_barrier_offset; }
MT_DEVICE u32 sums_taken(u32 lds) { return sums_sent(lds) + sizeof(u64); }

// Unrolled in one thread, these take one fence; a lane for each stage would take one for each
// barrier.
MT_DEVICE void init_barriers(Ring ring) {
    MT_UNROLLED_FOR (; ring.stage < Config::stages; ++ring.stage) {
        barrier_init(ring.full(), 1 + copying_threads);
        barrier_init(ring.empty(), multiplying_warps * sharing_blocks);
    }
    if constexpr (Config::grouped)
        MT_UNROLLED_FOR (u32 place = 0; place < Config::queue_places; ++place)
            barrier_init(queue_barrier(ring.lds, place), 1);
    if constexpr (Config::cluster_k > 1)
        barrier_init(sums_sent(ring.lds), 1), barrier_init(sums_taken(ring.lds), multiplying_warps);
    publish_barriers();
}

// A tile's C follows its last iteration through the ring, so it lands while that is multiplied.
// A box has one line's rows of all the block's columns.
constexpr u32 c_stages =
    (Config::c_boxes + Config::c_boxes_per_stage - 1) / Config::c_boxes_per_stage;
constexpr u32 c_box_bytes = Config::B::rows * line_bytes;
