// The one thread of Hopper's loop that fills the ring.

#include "epilogue/apply.h"
#include "loop/tma_queue.h"
#include "packed.h"

constexpr u32 line_elements = line_bytes / sizeof(Input);

template <class Side>
MT_DEVICE void load_box(u32 to, const TensorMap& map, u32 x, u32 y, u32 z, u32 full, u16 sharers,
                        u64 policy) {
    if constexpr (Side::sharers == 1) tma_load(to, map, x, y, z, full, policy);
    else tma_multicast(to, map, x, y, z, full, sharers, policy);
}

// This block's slice of one operand's tiles. Rows past the matrix's end are not loaded: they
// reach only sums that are dropped, and TMA is several times slower at filling them.
template <class Side> class Feed {
    static constexpr u32 slice_lines = Side::lines / Side::sharers;
    static constexpr bool is_grouped = same<Side, Config::A> ? Config::cuts_m : Config::cuts_n;
    // No map has the height of a group's last box, or of a packed weight's.
    static constexpr bool loads_whole_boxes = is_grouped || is_packed<Side>;

    const FactorMaps& maps;
    u32 row, entry, slice;
    // The blocks of the cluster that get this slice, as a mask.
    u16 sharers;
    // Whether the matrix ends within the slice's lines.
    bool is_cut = false;
    u32 boxes;
    u64 policy;

    MT_DEVICE const TensorMap& map() const { return is_cut ? maps.rest : maps.whole; }

    // A packed weight's map counts bytes.
    MT_DEVICE u32 line_start(u32 k, u32 box) const {
        if constexpr (is_packed<Side>)
            return (Packed::bits == 4 ? k / 2 : k) + box * Side::line_bytes;
        // TMA sees a c64 as two elements.
        else return ((Side::k_major ? k : row) + box * line_elements) * (is_complex<Input> ? 2 : 1);
    }

    // Where the aligned bytes begin that hold a stage's headers.
    MT_DEVICE static u32 header_start(const LoopArgs& args, u32 k) {
        return u32(code_bytes(args)) + header_offset(k, args.group_shift) / 16 * 16;
    }

    // Gives `move` each box's offset in a stage and its coordinates.
    template <u32 Unrolled, class Move> MT_DEVICE void each_box(u32 k, Move move) const {
        MT_UNROLL_BY(Unrolled)
        for (u32 box = 0; box < Side::boxes; ++box) {
            const u32 first_line = slice * slice_lines;
            const u32 offset =
                Side::offset_bytes + box * Side::box_bytes + first_line * Side::line_bytes;
            const u32 line = (Side::k_major ? row : k) + first_line;
            if (box < boxes) move(offset, line_start(k, box), line);
        }
    }

  public:
    // What a stage gets of this operand, from all the sharers.
    u32 bytes;

    // Where k is cut, a map's third coordinate moves the origin of k to the group's beginning.
    MT_DEVICE Feed(const FactorMaps& maps, const MatrixArgs& matrix, const Tile& tile, u32 row,
                   u32 rows, u32 slice, u16 sharers)
        : maps(maps),
          row(row),
          entry(Config::cuts_k  ? tile.begin
                : matrix.stride ? tile.entry
                                : 0),
          slice(slice),
          sharers(sharers),
          policy(cache_policy(matrix.flags & EVICT_FIRST)) {
        u32 live = least(most(rows, row) - row, Side::rows);
        if constexpr (Side::k_major) {
            if constexpr (loads_whole_boxes) live = round_up(live, slice_lines);
            is_cut = !loads_whole_boxes && live < (slice + 1) * slice_lines;
            boxes = live > slice * slice_lines ? Side::boxes : 0;
            bytes = live * (Side::boxes * Side::line_bytes +
                            (is_packed<Side> ? Config::header_line_bytes : 0));
        } else {
            boxes = (live + line_elements - 1) / line_elements;
            bytes = boxes * Side::lines * line_bytes;
        }
    }

    // Fetches the map, and the first `count` tiles into L2. The `readers` workers that read these
    // rows take turns, so that no line is asked for twice.
    MT_DEVICE void prefetch(u32 first, u32 count, u32 reader, u32 readers) const {
        prefetch_map(map());
        MT_ROLLED_FOR (u32 tile = reader; tile < count; tile += readers)
            each_box<1>(own_iteration(first + tile) * Config::depth,
                        [&](u32, u32 x, u32 y) { tma_prefetch(map(), x, y, entry, policy); });
    }

    MT_DEVICE void load(u32 k, u32 tiles, u32 full) const {
        each_box<4>(k, [&](u32 offset, u32 x, u32 y) {
            load_box<Side>(tiles + offset, map(), x, y, entry, full, sharers, policy);
        });
    }

    // The same two for a packed weight's headers. A gate's are the second `matrix`.
    MT_DEVICE void prefetch_headers(const LoopArgs& args, u32 k) const {
        if (boxes > 0)
            tma_prefetch(maps.rest, header_start(args, k), row + slice * slice_lines, entry,
                         policy);
    }

    MT_DEVICE void load_headers(const LoopArgs& args, u32 k, u32 matrix, u32 tiles,
                                u32 full) const {
        const u32 line = matrix * Side::lines + slice * slice_lines;
        if (boxes > 0)
            load_box<Side>(tiles + Config::headers_offset + line * Config::header_line_bytes,
                           maps.rest, header_start(args, k), row + slice * slice_lines, entry, full,
                           sharers, policy);
    }
};

// B's part of a tile that narrows. It comes in short boxes, which the sharers load in turn.
class NarrowFeed {
    using Side = Config::B;

    const TensorMap& map;
    u32 column, lines, slice;
    u16 sharers;

  public:
    u32 bytes;

    MT_DEVICE NarrowFeed(const FactorMaps& maps, const MatrixArgs&, const Tile& tile, u32 column,
                         u32, u32 slice, u16 sharers)
        : map(maps.whole),
          column(column),
          lines(round_up(block_columns(tile), Side::load_lines)),
          slice(slice),
          sharers(sharers),
          bytes(Side::boxes * lines * line_bytes) {}

    MT_DEVICE void prefetch(u32, u32, u32, u32) const {}

    MT_DEVICE void load(u32 k, u32 tiles, u32 full) const {
        MT_ROLLED_FOR (u32 line = slice * Side::load_lines; line < lines;
                       line += Side::sharers * Side::load_lines)
            MT_UNROLLED_FOR (u32 box = 0; box < Side::boxes; ++box) {
                const u32 to =
                    tiles + Side::offset_bytes + box * Side::box_bytes + line * line_bytes;
                load_box<Side>(to, map, k + box * line_elements, column + line, 0, full, sharers,
                               cache_policy(false));
            }
    }
};

// The block's tile of C. Fetching it into L2 earlier only holds up the factors' loads.
class FeedC {
    static constexpr u32 box_rows = line_bytes / sizeof(Output);

    const TensorMap& map;
    u32 row, column, entry, boxes;

  public:
    MT_DEVICE FeedC(const TmaArgs& args, const Tile& tile)
        : map(args.map_c),
          row(tile.row + rank_m() * Config::block_rows),
          column(block_column(tile)),
          entry(args.gemm.epilogue.c.stride ? tile.entry : 0) {
        const u32 live =
            row < tile.m && column < tile.n ? least(tile.m - row, Config::block_rows) : 0;
        boxes = (live + box_rows - 1) / box_rows;
    }

    MT_DEVICE void load(Ring& ring) const {
        MT_ROLLED_FOR (u32 first = 0; first < Config::c_boxes;
                       first += Config::c_boxes_per_stage, ring.advance()) {
            const u32 count = least(most(boxes, first) - first, Config::c_boxes_per_stage);
            ring.await_empty();
            barrier_expect(ring.full(), count * c_box_bytes);
            MT_ROLLED_FOR (u32 box = 0; box < count; ++box)
                tma_load(ring.tiles() + box * c_box_bytes, map, row + (first + box) * box_rows,
                         column, entry, ring.full(), cache_policy(false));
        }
    }
};

// Whether a segment's C comes through the ring.
template <class Segment> MT_DEVICE bool streams_c(const GemmArgs& args, const Segment& segment) {
    return c_stages > 0 && args.epilogue.c.flags & MAPPED && segment.slot == Segments::whole &&
           rank_k() == 0 && !(Config::grouped && needs_element_masks(segment.locate()));
}

MT_DEVICE void produce(const TmaArgs& args, Ring ring, u8* lds) {
    const GemmArgs& gemm = args.gemm;
    const LoopArgs& factors = gemm.factors;
    // The blocks with rank_n 0, and those with rank_m 0.
    constexpr u32 first_column = (1 << Config::cluster_m) - 1;
    constexpr u32 first_row = ((1 << sharing_blocks) - 1) / first_column;
    constexpr u32 rows_per_result = Config::interleaved_gate ? 2 : 1;
    constexpr u32 k_step = Config::cluster_k * Config::depth;
    // The groups' ends may be an earlier kernel's results.
    bool started = Config::grouped;
    if (started) cluster_wait(), await_earlier_kernels();
    for (auto segment = own_segments<true>(gemm, lds); segment.next();) {
        const Tile tile = segment.locate();
        const auto left_feed = [&](const FactorMaps& maps, const MatrixArgs& matrix) {
            const u32 row = tile.row * rows_per_result + rank_m() * Config::A::rows;
            return Feed<Config::A>(maps, matrix, tile, row, tile.m * rows_per_result, rank_n(),
                                   first_row << rank_m());
        };
        const auto a = left_feed(args.maps_a, factors.a),
                   gate = left_feed(args.maps_gate, factors.gate);
        const Either<narrows, NarrowFeed, Feed<Config::B>> b(
            args.maps_b, factors.b, tile, block_column(tile), tile.n, rank_m(),
            first_column << rank_n() * Config::cluster_m);
        if (!started) {
            // A prefetch only warms the cache, which stays coherent, so it need not wait.
            if (segment.count > 0) {
                const u32 early = least(segment.count, factors.prefetch);
                const u32 tile_row = tile.row / (Config::cluster_m * Config::block_rows);
                const u32 tile_column = tile.column / (Config::cluster_n * Config::B::rows);
                a.prefetch(segment.first, early, tile_column, gemm.scheduler.tiles_n);
                if constexpr (is_packed<Config::A>)
                    a.prefetch_headers(factors, own_iteration(segment.first) * Config::depth);
                if constexpr (Config::separate_gate)
                    gate.prefetch(segment.first, early, tile_column, gemm.scheduler.tiles_n);
                b.prefetch(segment.first, early, tile_row, gemm.scheduler.tiles_m);
            }
            cluster_wait();
            await_earlier_kernels();
            started = true;
        }
        const u32 count = is_alpha_zero_on_device(gemm.epilogue) ? 0 : segment.count;
        // A group of k ends with its last iteration. So its first may start at a negative k, where
        // TMA gives zeros, and no neighbour's values are loaded.
        const u32 first = Config::cuts_k ? tile.k_end - tile.begin - count * Config::depth
                                         : own_iteration(segment.first) * Config::depth;
        const u32 end = first + count * k_step;
        const u32 bytes =
            (Config::separate_gate ? 2 : 1) * a.bytes + (Config::gathers ? 0 : b.bytes);
        MT_ROLLED_FOR (u32 k = first; k != end; k += k_step, ring.advance()) {
            ring.await_empty();
            barrier_expect(ring.full(), bytes);
            a.load(k, ring.tiles(), ring.full());
            if constexpr (Config::separate_gate)
                gate.load(k, ring.tiles() + Config::gate_offset_bytes, ring.full());
            if constexpr (is_packed<Config::A>) {
                a.load_headers(factors, k, 0, ring.tiles(), ring.full());
                if constexpr (Config::separate_gate)
                    gate.load_headers(factors, k, 1, ring.tiles(), ring.full());
            }
            if constexpr (!Config::gathers) b.load(k, ring.tiles(), ring.full());
        }
        if (Config::grouped && count == 0) {
            ring.await_empty();
            barrier_arrive(ring.full());
            ring.advance();
        }
        if (streams_c(gemm, segment)) FeedC(args, tile).load(ring);
    }
    // A block must outlive every signal that its peers send it.
    if constexpr (sharing_blocks > 1)
        MT_ROLLED_FOR (u32 stage = 0; stage < Config::stages; ++stage, ring.advance())
            ring.await_empty();
}
