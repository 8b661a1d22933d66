// The warps of Hopper's loop that load B's columns by index, which TMA cannot do. They are the
// producer's neighbours in its warpgroup, and write what TMA would have.

#include "epilogue/apply.h"
#include "loop/tma_queue.h"

MT_DEVICE void gather(const GemmArgs& args, u8* lds) {
    constexpr u32 line_chunks = line_bytes / 16, pass_lines = gathering_threads / line_chunks;
    constexpr u32 passes = (Config::B::rows + pass_lines - 1) / pass_lines;
    const u32 thread = thread_index() - (Config::threads - gathering_threads);
    const u32 first_line = thread / line_chunks, chunk = thread % line_chunks;
    const u32 own_offset = first_line * line_bytes + (chunk ^ first_line % 8) * 16;
    const u32 pitch = args.factors.b.ld * sizeof(Input), k_bytes = args.factors.k * sizeof(Input);

    await_earlier_kernels();
    const bool skips_product = is_alpha_zero_on_device(args.epilogue);
    Ring ring{shared_address(lds)};
    for (auto segment = own_segments<false>(args, lds); segment.next();) {
        const Tile tile = segment.locate();
        const u32 count = skips_product ? 0 : segment.count;
        u32 lines_left = count > 0 ? most(block_columns(tile), first_line) - first_line : 0;
        u32 columns[passes];
        MT_UNROLLED_FOR (u32 pass = 0; pass < passes; ++pass) {
            const u32 column = block_column(tile) + pass * pass_lines + first_line;
            columns[pass] = gathered_column(args.factors, least(column, tile.n - 1));
        }
        MT_ROLLED_FOR (u32 done = 0; done < most(count, 1u); ++done, ring.advance()) {
            ring.await_empty();
            MT_ROLLED_FOR (u32 box = 0; box < Config::B::boxes; ++box) {
                const u32 byte = (done * Config::B::boxes + box) * line_bytes + chunk * 16;
                // What lies past k becomes zeros.
                const u32 live = least(most(k_bytes, byte) - byte, 16u);
                const u64 from = args.factors.b.address + (live > 0 ? byte : 0);
                const u32 to = ring.tiles() + Config::B::offset_bytes + box * Config::B::box_bytes;
                // Otherwise each pass's condition would take a register.
                pin(lines_left);
                MT_UNROLLED_FOR (u32 pass = 0; pass < passes; ++pass) {
                    // Passes are 12 lines apart, so every other one has the same swizzle.
                    const u32 at =
                        to + (own_offset ^ pass % 2 * 64) + pass * pass_lines * line_bytes;
                    copy_async_if(pass * pass_lines < lines_left, at, from, columns[pass], pitch,
                                  live);
                }
            }
            barrier_arrive_after_copies(ring.full());
        }
    }
    await_copies();
}
