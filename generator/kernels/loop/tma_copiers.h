// The warps of Hopper's loop that load what TMA cannot: B's columns by index, and block scales,
// which may have any strides. They are the producer's neighbours in its warpgroup.

#include "loop/tma_producer.h"
#include "multiply/stage_scales.h"

// At least one, so that the classes compile in a kernel that has no such warps.
constexpr u32 copiers = most(copying_threads, 32u);

MT_DEVICE u32 copier_index() { return thread_index() - (Config::threads - copiers); }

// Writes what TMA would have, for a tile's columns.
class ColumnCopy {
    static constexpr u32 line_chunks = line_bytes / 16, pass_lines = copiers / line_chunks;
    static constexpr u32 passes = (Config::B::rows + pass_lines - 1) / pass_lines;

    u32 lines_left, columns[passes];

  public:
    MT_DEVICE ColumnCopy(const GemmArgs& args, const Tile& tile, u32) {
        const u32 first_line = copier_index() / line_chunks;
        lines_left = most(block_columns(tile), first_line) - first_line;
        MT_UNROLLED_FOR (u32 pass = 0; pass < passes; ++pass) {
            const u32 column = block_column(tile) + pass * pass_lines + first_line;
            columns[pass] = gathered_column(args.factors, least(column, tile.n - 1));
        }
    }

    MT_DEVICE void start(const LoopArgs& args, u32 iteration, u32 tiles) {
        const u32 chunk = copier_index() % line_chunks;
        const u32 own_offset = swizzled<line_bytes>(copier_index() / line_chunks, chunk * 16);
        const u32 pitch = args.b.ld * sizeof(Input), k_bytes = args.k * sizeof(Input);
        MT_ROLLED_FOR (u32 box = 0; box < Config::B::boxes; ++box) {
            const u32 byte = (iteration * Config::B::boxes + box) * line_bytes + chunk * 16;
            // What lies past k becomes zeros.
            const u32 live = least(most(k_bytes, byte) - byte, 16u);
            const u64 from = args.b.address + (live > 0 ? byte : 0);
            const u32 to = tiles + Config::B::offset_bytes + box * Config::B::box_bytes;
            // Otherwise each pass's condition would take a register.
            pin(lines_left);
            MT_UNROLLED_FOR (u32 pass = 0; pass < passes; ++pass) {
                // Passes are 12 lines apart, so every other one has the same swizzle.
                const u32 at = to + (own_offset ^ pass % 2 * 64) + pass * pass_lines * line_bytes;
                copy_async_if(pass * pass_lines < lines_left, at, from, columns[pass], pitch, live);
            }
        }
    }
};

// A copy takes shared memory a cycle for each word that does not follow its neighbour's, which
// wgmma then lacks. So a scale that lines share is copied once for each run of them. Each
// instruction here also delays a warp that promotes sums.
class ScaleCopy {
    static constexpr u32 lines = StageLines::count, rounds = (lines + copiers - 1) / copiers;
    static constexpr u32 stage_blocks = Config::depth >> block_shift;
    // Then no stage reaches a block past k, and the addresses simply step on.
    static constexpr bool takes_each_block = stage_blocks * Config::cluster_k == 1;

    ScaleLine own[rounds];
    bool is_needed[rounds];

  public:
    MT_DEVICE ScaleCopy(const GemmArgs& args, Tile tile, u32 first) {
        constexpr u32 first_column = lines - Config::B::rows;
        tile.row += rank_m() * Config::block_rows, tile.column = block_column(tile);
        MT_UNROLLED_FOR (u32 round = 0; round < rounds; ++round) {
            const u32 line = round * copiers + copier_index();
            const u32 in_run = line < first_column
                                   ? line & scale_run<Config::A>(args.factors) - 1
                                   : line - first_column & scale_run<Config::B>(args.factors) - 1;
            own[round] = StageLines::find(args, tile, line);
            is_needed[round] = line < lines && in_run == 0;
            if constexpr (takes_each_block) own[round].first = own[round].address(first);
        }
    }

    // A block past k has sums of zero, and gets scales of zero.
    MT_DEVICE void start(const LoopArgs& args, u32 iteration, u32 tiles) {
        const u32 first_place = tiles + Config::scales_offset + copier_index() * sizeof(f32);
        MT_UNROLL_BY(2)
        for (u32 within = 0; within < stage_blocks; ++within) {
            const u32 block = iteration * stage_blocks + within;
            const bool exists = takes_each_block || block << block_shift < args.k;
            MT_UNROLLED_FOR (u32 round = 0; round < rounds; ++round) {
                const u32 to = first_place + (within * lines + round * copiers) * sizeof(f32);
                const u64 from = own[round].address(exists && !takes_each_block ? block : 0);
                copy_word_async_if(is_needed[round], to, from, exists);
                if constexpr (takes_each_block) own[round].first = own[round].address(1);
            }
        }
    }
};

struct NoCopy {
    MT_DEVICE NoCopy(const GemmArgs&, const Tile&, u32) {}
    MT_DEVICE void start(const LoopArgs&, u32, u32) const {}
};

// These warps arrive at every stage that the producer fills.
MT_DEVICE void copy(const GemmArgs& args, u8* lds) {
    await_earlier_kernels();
    const bool skips_product = is_alpha_zero_on_device(args.epilogue);
    Ring ring{shared_address(lds)};
    for (auto segment = own_segments<false>(args, lds); segment.next();) {
        const Tile tile = segment.locate();
        const u32 count = skips_product ? 0 : segment.count;
        const u32 idle =
            (Config::grouped && count == 0) + (streams_c(args, segment) ? c_stages : 0);
        Either<Config::gathers, ColumnCopy, NoCopy> columns(args, tile, segment.first);
        Either<Config::block_scaled, ScaleCopy, NoCopy> scales(args, tile, segment.first);
        MT_ROLLED_FOR (u32 i = segment.first; i != segment.first + count; ++i, ring.advance()) {
            ring.await_empty();
            columns.start(args.factors, own_iteration(i), ring.tiles());
            scales.start(args.factors, own_iteration(i), ring.tiles());
            barrier_arrive_after_copies(ring.full());
        }
        MT_ROLLED_FOR (u32 done = 0; done < idle; ++done, ring.advance())
            ring.await_empty(), barrier_arrive(ring.full());
    }
    await_copies();
}
