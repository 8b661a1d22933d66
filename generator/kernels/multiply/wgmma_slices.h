// Multiplies a stage of bf16 slices of f32 or c32. wgmma's k of 16 is one plane of one block.

#include "multiply/wgmma.h"
#include "slices.h"

// Each stage's sums are awaited and added to the totals. Another warpgroup fills the wait.
constexpr bool wgmma_stays_in_flight = false;

constexpr u32 parts = is_complex<Sum> ? 2 : 1;
constexpr u32 stage_blocks = Config::depth / (16 * slices * parts);

MT_DEVICE void add_part(f32& total, u32, f32 x) { total += x; }
MT_DEVICE void add_part(c32& total, u32 part, f32 x) { (part ? total.im : total.re) += x; }

MT_DEVICE void multiply_stage(const GemmArgs&, WarpSums& sums, const u8*, u32 warp,
                              Iteration iteration) {
    MT_UNROLLED_FOR (u32 slab = 0; slab < Config::slabs; ++slab)
        MT_UNROLLED_FOR (u32 part = 0; part < parts; ++part) {
            Array<f32, Config::width / 2> coarse;
            wgmma_fence();
            // The real part is re re - im im, and the imaginary one re im + im re.
            MT_UNROLLED_FOR (u32 index = 0; index < slice_products * stage_blocks * parts;
                             ++index) {
                const auto factors = sliced_product(index / (stage_blocks * parts));
                const u32 block = index / parts % stage_blocks, tall_part = index % parts,
                          wide_part = tall_part ^ part;
                const u64 tall =
                    descriptor<Tall>(iteration.ring, slab_start(warp, slab),
                                     (block * parts + tall_part) * slices + factors[0]);
                const u64 wide = descriptor<Wide>(
                    iteration.ring, 0, (block * parts + wide_part) * slices + factors[1]);
                if (tall_part && wide_part) wgmma<-1>(coarse, tall, wide, index > 0);
                else wgmma(coarse, tall, wide, index > 0);
            }
            wgmma_commit();
            wgmma_await<0>();
            pin(coarse);
            MT_UNROLLED_FOR (u32 i = 0; i < Config::width / 2; ++i)
                add_part(sums[slab][i], part, coarse[i]);
        }
}
