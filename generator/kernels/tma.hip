// Hopper's loop. One thread feeds a ring of stages by TMA, warpgroups multiply them, and
// each block stays on its SM for tile after tile. Blocks of a cluster share loads by multicast.

constexpr u32 cluster_blocks = Config::cluster_m * Config::cluster_n;
constexpr u32 multiplying_warps = 4 * Config::groups;
constexpr u32 line_elements = 128 / sizeof(Input);

// Shared memory holds the stages, then each warp's output room, then the barriers.
constexpr u32 output_offset = Config::stages * Config::stage_bytes;
constexpr u32 barrier_offset = output_offset + multiplying_warps * Config::warp_output_bytes;

// A position in the ring.
struct Ring {
    u32 lds, stage = 0, parity = 0;

    MT_DEVICE u32 tiles() const { return lds + stage * Config::stage_bytes; }
    // Completes when the stage's bytes have landed.
    MT_DEVICE u32 full() const { return lds + barrier_offset + 16 * stage; }
    // Completes when every warp of the cluster has finished with the stage.
    MT_DEVICE u32 empty() const { return full() + 8; }

    MT_DEVICE void advance() {
        if (++stage == Config::stages) stage = 0, parity ^= 1;
    }
};

MT_DEVICE u32 rank_m() { return block_index() % Config::cluster_m; }
MT_DEVICE u32 rank_n() { return block_index() / Config::cluster_m % Config::cluster_n; }

MT_DEVICE Segments own_segments(const GemmArgs& args) {
    return Segments(args, block_index() / cluster_blocks, block_count() / cluster_blocks);
}

// This block's slice of one operand's tiles. Rows past the matrix's end are not loaded: they
// reach only sums that are dropped, and the copy engine is several times slower at filling them.
template <class Side> struct Feed {
    static constexpr u32 slice_lines = Side::lines / Side::sharers;

    const TensorMap* map;
    u32 row, entry, slice;
    u16 sharers;
    // The boxes that this block loads, and the bytes that it gets from all the sharers.
    u32 boxes, bytes;
    u64 policy;

    MT_DEVICE Feed(const TensorMap& whole, const TensorMap& rest, u32 row, u32 rows, u32 entry, u32 slice, u16 sharers, bool streams)
        : map(&whole), row(row), entry(entry), slice(slice), sharers(sharers), policy(cache_policy(streams)) {
        const u32 live = least(most(rows, row) - row, Side::rows);
        if constexpr (Side::k_major) {
            if (live < (slice + 1) * slice_lines) map = &rest;
            boxes = live > slice * slice_lines ? Side::boxes : 0;
            bytes = Side::boxes * live * 128;
        } else {
            boxes = (live + line_elements - 1) / line_elements;
            bytes = boxes * Side::lines * 128;
        }
    }

    template <u32 Unrolled, class Move> MT_DEVICE void each_box(u32 k, Move move) const {
        _Pragma("unroll Unrolled") for (u32 box = 0; box < Side::boxes; ++box) {
            const u32 along = box * line_elements, line = slice * slice_lines;
            const u32 offset = Side::offset_bytes + (box * Side::lines + line) * 128;
            // The copy engine sees a c64 as two elements.
            if (box < boxes) move(offset, ((Side::k_major ? k : row) + along) * (is_complex<Input> ? 2 : 1), (Side::k_major ? row : k) + line);
        }
    }

    // The `readers` workers that read these rows take turns, so that no line is asked for twice.
    MT_DEVICE void prefetch(u32 first, u32 count, u32 reader, u32 readers) const {
        MT_ROLLED for (u32 tile = reader; tile < count; tile += readers)
            each_box<1>((first + tile) * Config::depth, [&](u32, u32 x, u32 y) { tma_prefetch(*map, x, y, entry, policy); });
    }

    MT_DEVICE void load(u32 k, const Ring& ring) const {
        each_box<4>(k, [&](u32 offset, u32 x, u32 y) {
            if constexpr (Side::sharers == 1) tma_load(ring.tiles() + offset, *map, x, y, entry, ring.full(), policy);
            else tma_multicast(ring.tiles() + offset, *map, x, y, entry, ring.full(), sharers, policy);
        });
    }
};

MT_DEVICE void produce(const TmaArgs& args, Ring ring) {
    const GemmArgs& gemm = args.gemm;
    constexpr u32 first_column = (1 << Config::cluster_m) - 1, first_row = ((1 << cluster_blocks) - 1) / first_column;
    bool started = false;
    for (Segments segment = own_segments(gemm); segment.next();) {
        const Place place = place_of(gemm, segment.tile);
        const Feed<Config::A> a(args.map_a, args.map_a_rest, place.row + rank_m() * Config::A::rows, gemm.m,
                                gemm.stride_a ? place.entry : 0, rank_n(), first_row << rank_m(), gemm.flags & A_STREAMS);
        const Feed<Config::B> b(args.map_b, args.map_b_rest, place.column + rank_n() * Config::B::rows, gemm.n,
                                gemm.stride_b ? place.entry : 0, rank_m(), first_column << rank_n() * Config::cluster_m, gemm.flags & B_STREAMS);
        const u32 first = segment.first * Config::depth, end = first + segment.count * Config::depth;
        if (!started) {
            if (segment.count > 0) prefetch_map(*a.map), prefetch_map(*b.map);
            // A prefetch only warms the cache, which stays coherent, so it need not wait.
            const u32 early = least(segment.count, gemm.prefetch);
            a.prefetch(segment.first, early, place.column / (Config::cluster_n * Config::B::rows), gemm.tiles_n);
            b.prefetch(segment.first, early, place.row / (Config::cluster_m * Config::A::rows), gemm.tiles_m);
            cluster_wait();
            await_earlier_kernels();
            started = true;
        }
        MT_ROLLED for (u32 k = first; k < end; k += Config::depth, ring.advance()) {
            barrier_wait(ring.empty(), ring.parity ^ 1);
            barrier_expect(ring.full(), a.bytes + b.bytes);
            a.load(k, ring), b.load(k, ring);
        }
    }
    // A block must outlive every signal that its peers send it.
    if constexpr (cluster_blocks > 1)
        MT_ROLLED for (u32 stage = 0; stage < Config::stages; ++stage, ring.advance()) barrier_wait(ring.empty(), ring.parity ^ 1);
}

MT_DEVICE void release(u32 empty) {
    const u32 lane = thread_index() % 32;
    if (lane >= cluster_blocks) return;
    if constexpr (cluster_blocks == 1) barrier_arrive(empty);
    else barrier_arrive_in_block(empty, lane);
}

// No later tile hides the stores of a block's last one. So the first warpgroup takes the last
// stages alone, and stores while the second catches up. Narrow tiles gain nothing by it.
constexpr bool staggers = products_linger && Config::groups == 2 && Config::slabs * Config::width >= 192;
// The second still holds the stage before these, so they must leave room for it.
constexpr u32 staggered_stages = least(Config::stages - 1, 3u);
constexpr u32 stagger_barrier = 1 + Config::groups;

MT_DEVICE void consume(const TmaArgs& args, Ring ring, u8* lds, u32 warp) {
    const u32 warp_line = warp / 4 * Config::slabs * 64 + warp % 4 * 16;
    cluster_wait();
    await_earlier_kernels();
    WarpOutput<Output, Sum> output(args, lds + output_offset + warp * Config::warp_output_bytes);
    for (Segments segment = own_segments(args.gemm); segment.next();) {
        WarpSums sums{};
        begin_sums(sums);
        u32 in_flight = 0, left = segment.count;
        const u32 lead = staggers && segment.is_last() ? least(staggered_stages, left) : 0;
        MT_ROLLED while (left > 0 || output.holds_stores()) {
            if (left > 0) {
                if (staggers && left == (warp >= 4 ? lead : 0)) meet_threads<256>(stagger_barrier);
                barrier_wait(ring.full(), ring.parity);
                multiply_stage(args.gemm, sums, lds + ring.stage * Config::stage_bytes, warp);
                if (!products_linger || in_flight) release(products_linger ? in_flight : ring.empty());
                if (products_linger) in_flight = ring.empty();
                --left, ring.advance();
            }
            if (output.holds_stores()) output.send_held();
        }
        if (lead > 0 && warp < 4) signal_threads<256>(stagger_barrier);
        output.prepare(place_of(args.gemm, segment.tile), segment.slot, rank_m() * Config::A::rows + (Config::swapped ? warp_line : 0),
                       rank_n() * Config::B::rows + (Config::swapped ? 0 : warp_line));
        end_sums(args.gemm, sums);
        if (in_flight) release(in_flight);
        // Short tiles wait on memory, and holding their stores back only slows them.
        output.send(sums, !segment.is_last() && args.gemm.iterations > 4);
    }
    tma_await_stores<0>();
}

// Unrolled in one thread, these take one fence; a lane for each stage would take one for each barrier.
MT_DEVICE void init_barriers(Ring ring) {
    MT_UNROLL for (; ring.stage < Config::stages; ++ring.stage) {
        barrier_init(ring.full(), 1);
        barrier_init(ring.empty(), multiplying_warps * cluster_blocks);
    }
    publish_barriers();
}

MT_DEVICE void run(const TmaArgs& args, u8* lds) {
    const u32 warp = from_lane(thread_index() / 32, 0);
    const Ring ring{shared_address(lds)};
    if (warp == 0) {
        if (elected()) init_barriers(ring);
    } else if (thread_index() == 32) {
        if (args.gemm.k > 0) prefetch_map(args.map_a), prefetch_map(args.map_b);
        if (args.gemm.flags & D_MAPPED) prefetch_map(args.map_d);
    }
    wave_barrier();
    // Each role waits only when it needs the barriers, so the producer finds its first tile meanwhile.
    cluster_arrive();

    if (warp >= multiplying_warps) {
        if constexpr (Config::consumer_registers > 0) shrink_registers<Config::producer_registers>();
        if (warp > multiplying_warps) return cluster_wait();
        if (!elected()) exit_thread();
        produce(args, ring);
    } else {
        if constexpr (Config::consumer_registers > 0) grow_registers<Config::consumer_registers>();
        consume(args, ring, lds, warp);
    }
}
