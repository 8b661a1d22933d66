// What both ways of feeding wgmma share.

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

MT_DEVICE void end_sums(const GemmArgs&, WarpSums& sums) {
    wgmma_await<0>();
    begin_sums(sums);
}
