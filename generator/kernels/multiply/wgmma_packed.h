// Multiplies a stage whose A is a packed weight. Each lane decodes its part of that into wgmma's
// register operand: rows lane / 4 and 8 further, and of every 8 along k, the pair lane % 4.

#include "memory.h"
#include "multiply/wgmma.h"
#include "packed.h"

// One batch of steps is decoded while the last one is multiplied.
constexpr bool wgmma_stays_in_flight = true;

// The smallest group, and so the most k that are sure to share a header. It takes two steps.
constexpr u32 least_group = 32, group_bytes = least_group * Packed::bits / 8;
// Batches take turns in two sets of registers, so a stage must have an even number.
constexpr u32 batch_groups = Config::slabs == 1 && Config::depth >= 128 ? 2 : 1;
constexpr u32 batches = Config::depth / least_group / batch_groups;

// 32 codes of one row, which the four lanes that share it all read.
struct RowCodes {
    Array<u32, group_bytes / 4> words;
    u32 header;

    // The lane's pair of the `eighth`th 8 codes.
    MT_DEVICE u32 decode(u32 eighth) const {
        const GroupHeader<Input> group(header);
        const u32 pair = thread_index() % 4;
        if constexpr (Packed::bits == 4) return bit_cast<u32>(group.decode(words[eighth], pair));
        const u32 own =
            pick_bytes(words[2 * eighth], words[2 * eighth + 1], 0x0100 + 0x0202 * pair);
        return bit_cast<u32>(group.decode(own, 0));
    }
};

using BatchCodes = Array<Array<Array<RowCodes, 2>, Config::slabs>, batch_groups>;

MT_DEVICE BatchCodes read_batch(const LoopArgs& args, const u8* stage, u32 warp, u32 stage_k,
                                u32 batch) {
    constexpr u32 code_line = Tall::line_bytes, header_line = Config::header_line_bytes;
    const u32 first_row = warp_start(warp) + thread_index() % 32 / 4;
    // TMA has brought the aligned bytes around the stage's headers.
    const u32 first_header = header_offset(stage_k, args.group_shift) % 16;
    BatchCodes codes;
    MT_UNROLLED_FOR (u32 group = 0; group < batch_groups; ++group) {
        const u32 k = (batch * batch_groups + group) * least_group, byte = k * Packed::bits / 8;
        const u32 header_byte = first_header + header_offset(k, args.group_shift);
        const u8* const box = stage + Tall::offset_bytes + byte / code_line * Tall::box_bytes;
        MT_UNROLLED_FOR (u32 slab = 0; slab < Config::slabs; ++slab)
            MT_UNROLLED_FOR (u32 half = 0; half < 2; ++half) {
                // Rows that are a multiple of 8 apart are swizzled alike.
                const u32 further = slab_start(0, slab) + 8 * half;
                Array<Words<16>, group_bytes / 16> chunks;
                MT_UNROLLED_FOR (u32 chunk = 0; chunk < group_bytes / 16; ++chunk)
                    chunks[chunk] = load_lds<Words<16>>(
                        box + swizzled<code_line>(first_row, byte % code_line + 16 * chunk) +
                        further * code_line);
                codes[group][slab][half] = {
                    bit_cast<decltype(RowCodes::words)>(chunks),
                    load_lds<Either<Packed::header_bytes == 4, u32, Unit<Packed::header_bytes>>>(
                        stage + Config::headers_offset +
                        swizzled<header_line>(first_row, header_byte) + further * header_line)};
            }
    }
    return codes;
}

// On return, every earlier stage is finished with.
MT_DEVICE void multiply_stage(const GemmArgs& args, WarpSums& sums, const u8* stage, u32 warp,
                              Iteration iteration) {
    constexpr u32 batch_steps = 2 * batch_groups;
    const u32 tiles = shared_address(stage), k = iteration.number * Config::depth;
    BatchCodes next = read_batch(args.factors, stage, warp, k, 0);
    MT_UNROLLED_FOR (u32 batch = 0; batch < batches; ++batch) {
        const BatchCodes codes = next;
        if (batch + 1 < batches) next = read_batch(args.factors, stage, warp, k, batch + 1);
        Words<16> tall[batch_steps][Config::slabs];
        MT_UNROLLED_FOR (u32 step = 0; step < batch_steps; ++step)
            MT_UNROLLED_FOR (u32 slab = 0; slab < Config::slabs; ++slab)
                MT_UNROLLED_FOR (u32 i = 0; i < 4; ++i) {
                    tall[step][slab][i] = codes[step / 2][slab][i % 2].decode(step % 2 * 2 + i / 2);
                    pin(tall[step][slab][i]);
                }
        wgmma_fence();
        MT_UNROLLED_FOR (u32 step = 0; step < batch_steps; ++step)
            MT_UNROLLED_FOR (u32 slab = 0; slab < Config::slabs; ++slab)
                wgmma(sums[slab], tall[step][slab],
                      descriptor<Wide>(tiles, 0, batch * batch_steps + step), true);
        wgmma_commit();
        wgmma_await<1>();
    }
}
