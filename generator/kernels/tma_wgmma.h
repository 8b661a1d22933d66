// Multiplies a stage with wgmma, which reads shared memory itself.

// wgmma's own sums may be left running when a stage's products have been started.
constexpr bool products_linger = !Config::promote;

// Describes 32 bytes of k, `step` such pieces into a stage, from row `row` of an operand.
template <class Side> MT_DEVICE u64 descriptor(u32 tiles, u32 row, u32 step) {
    constexpr u32 box_bytes = Side::lines * 128;
    constexpr u64 swizzle_128 = 1ull << 62, eight_lines = u64(1024 / 16) << 32;
    constexpr u32 next_box = (Side::k_major ? 1 : box_bytes / 16) << 16;
    const u32 start = tiles + (Side::k_major ? row * 128 : row / 64 * box_bytes);
    const u32 offset = Side::offset_bytes + (Side::k_major ? step / 4 * box_bytes + step % 4 * 32 : step * 16 * 128);
    return swizzle_128 | eight_lines | ((start & 0x3ffff) / 16 + (offset / 16 + next_box));
}

MT_DEVICE void pin(SlabSums& sums) {
    MT_UNROLL for (u32 i = 0; i < Config::width / 2; ++i) pin(sums[i]);
}

MT_DEVICE void begin_sums(WarpSums& sums) {
    MT_UNROLL for (u32 slab = 0; slab < Config::slabs; ++slab) pin(sums[slab]);
}

// On return, every earlier stage is finished with.
MT_DEVICE void multiply_stage(const GemmArgs&, WarpSums& sums, const u8* stage, u32 warp) {
    constexpr u32 steps = Config::depth * sizeof(Input) / 32;
    const u32 tiles = shared_address(stage), first_line = warp / 4 * Config::slabs * 64;
    const auto start = [&](SlabSums& into, u32 slab, u32 step, bool keep) {
        wgmma(into, descriptor<Tall>(tiles, first_line + 64 * slab, step), descriptor<Wide>(tiles, 0, step), keep);
    };
    if constexpr (Config::promote) {
        MT_UNROLL for (u32 first = 0; first < steps; first += 4)
            MT_UNROLL for (u32 slab = 0; slab < Config::slabs; ++slab) {
                SlabSums coarse;
                wgmma_fence();
                MT_UNROLL for (u32 step = 0; step < 4; ++step) start(coarse, slab, first + step, step > 0);
                wgmma_commit();
                wgmma_await<0>();
                pin(coarse);
                MT_UNROLL for (u32 i = 0; i < Config::width / 2; ++i) sums[slab][i] += coarse[i];
            }
    } else {
        wgmma_fence();
        MT_UNROLL for (u32 step = 0; step < steps; ++step)
            MT_UNROLL for (u32 slab = 0; slab < Config::slabs; ++slab) start(sums[slab], slab, step, true);
        wgmma_commit();
        wgmma_await<1>();
    }
}

MT_DEVICE void end_sums(const GemmArgs&, WarpSums& sums) {
    wgmma_await<0>();
    begin_sums(sums);
}
