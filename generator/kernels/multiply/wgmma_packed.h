// Multiplies a stage whose A is a packed weight, which each lane decodes into wgmma's register
// operand. The four lanes of a row all read its codes, and of every 8 take the pair lane % 4.

#include "multiply/stage_codes.h"
#include "multiply/wgmma.h"

// One batch of steps is decoded while the last one is multiplied.
constexpr bool wgmma_stays_in_flight = true;

// Batches take turns in two sets of registers, so a stage must have an even number.
constexpr u32 batch_groups = Config::slabs == 1 && Config::depth >= 128 ? 2 : 1;
constexpr u32 batches = Config::depth / least_group / batch_groups;
constexpr u32 batch_steps = batch_groups * least_group / 16;

// The lane's pair of the `eighth`th 8 codes.
MT_DEVICE u32 decode_own(const RowCodes<least_group>& codes, u32 eighth) {
    const u32 pair = thread_index() % 4;
    if constexpr (Packed::bits == 4) return codes.decode(codes.words[eighth], pair);
    const u32 choice = 0x0100 + 0x0202 * pair;
    return codes.decode(pick_bytes(codes.words[2 * eighth], codes.words[2 * eighth + 1], choice),
                        0);
}

// On return, every earlier stage is finished with.
MT_DEVICE void multiply_stage(const GemmArgs& args, WarpSums& sums, const u8* stage, u32 warp,
                              Iteration iteration) {
    const StageCodes source(args.factors, stage, warp, iteration);
    const auto read = [&](u32 batch) {
        Array<LaneCodes<least_group>, batch_groups> codes;
        MT_UNROLLED_FOR (u32 group = 0; group < batch_groups; ++group) {
            const u32 k = (batch * batch_groups + group) * least_group;
            codes[group] = source.read<least_group>(k, k);
        }
        return codes;
    };
    auto next = read(0);
    MT_UNROLLED_FOR (u32 batch = 0; batch < batches; ++batch) {
        const auto codes = next;
        if (batch + 1 < batches) next = read(batch + 1);
        Words<16> tall[batch_steps][Config::slabs];
        MT_UNROLLED_FOR (u32 step = 0; step < batch_steps; ++step)
            MT_UNROLLED_FOR (u32 slab = 0; slab < Config::slabs; ++slab)
                MT_UNROLLED_FOR (u32 i = 0; i < 4; ++i) {
                    tall[step][slab][i] =
                        decode_own(codes[step / 2][slab][i % 2], step % 2 * 2 + i / 2);
                    pin(tall[step][slab][i]);
                }
        wgmma_fence();
        MT_UNROLLED_FOR (u32 step = 0; step < batch_steps; ++step)
            MT_UNROLLED_FOR (u32 slab = 0; slab < Config::slabs; ++slab)
                wgmma(sums[slab], tall[step][slab],
                      descriptor<Wide>(iteration.ring, 0, batch * batch_steps + step), true);
        wgmma_commit();
        wgmma_await<1>();
    }
}
