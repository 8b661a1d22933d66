// Reads a packed weight from a stage of Hopper's loop. A lane has rows lane / 4 and 8 further, of
// the warp's 16 in each slab.

#include "loop/tma_ring.h"
#include "memory.h"
#include "multiply/warp_sums.h"
#include "packed.h"

// The smallest group, and so the most k that are sure to share a header.
constexpr u32 least_group = 32;

// `Count` consecutive codes of one row, with their header.
template <u32 Count> struct RowCodes {
    Array<u32, Count * Packed::bits / 32> words;
    u32 header;

    // The values of the `pair`th two codes in a word.
    MT_DEVICE u32 decode(u32 word, u32 pair) const {
        return bit_cast<u32>(GroupHeader<Input>(header).decode(word, pair));
    }
};

template <u32 Count> using LaneCodes = Array<Array<RowCodes<Count>, 2>, Config::slabs>;

class StageCodes {
    static constexpr u32 code_line = Tall::line_bytes, header_line = Config::header_line_bytes;

    const u8* stage;
    u32 first_row, group_shift, first_header;

  public:
    // TMA has brought the aligned bytes around the stage's headers.
    MT_DEVICE StageCodes(const LoopArgs& args, const u8* stage, u32 warp, Iteration iteration)
        : stage(stage),
          first_row(warp_start(warp) + thread_index() % 32 / 4),
          group_shift(args.group_shift),
          first_header(header_offset(iteration.number * Config::depth, group_shift) % 16) {}

    // From the stage's `k` on. `group_k` is any k of the same 32.
    template <u32 Count> MT_DEVICE LaneCodes<Count> read(u32 k, u32 group_k) const {
        constexpr u32 bytes = Count * Packed::bits / 8, load_bytes = least(bytes, 16u);
        using Header = Either<Packed::header_bytes == 4, u32, Unit<Packed::header_bytes>>;
        const u32 byte = k * Packed::bits / 8,
                  header_byte = first_header + header_offset(group_k, group_shift);
        const u8* const box = stage + Tall::offset_bytes + byte / code_line * Tall::box_bytes;
        const u8* const headers =
            stage + Config::headers_offset + swizzled<header_line>(first_row, header_byte);
        LaneCodes<Count> codes;
        MT_UNROLLED_FOR (u32 slab = 0; slab < Config::slabs; ++slab)
            MT_UNROLLED_FOR (u32 half = 0; half < 2; ++half) {
                // Rows that are a multiple of 8 apart are swizzled alike.
                const u32 further = slab_start(0, slab) + 8 * half;
                Array<Words<load_bytes>, bytes / load_bytes> loads;
                MT_UNROLLED_FOR (u32 i = 0; i < bytes / load_bytes; ++i)
                    loads[i] = load_lds<Words<load_bytes>>(
                        box + swizzled<code_line>(first_row, byte % code_line + 16 * i) +
                        further * code_line);
                codes[slab][half] = {bit_cast<decltype(RowCodes<Count>::words)>(loads),
                                     load_lds<Header>(headers + further * header_line)};
            }
        return codes;
    }
};
