// Sends a warp's wgmma sums to D. Of a slab of 64 lines, a warp holds 16. Lane l has lines l / 4
// and l / 4 + 8, and along them the pairs at 2 (l % 4) + 8 j, in registers 4 j to 4 j + 3.
// Lines are columns of D unless the operands are swapped.

using WarpSums = Array<SlabSums, Config::slabs>;

class WarpOutput {
    static constexpr u32 store_rows = Config::store_rows ? Config::store_rows : 8;
    static constexpr u32 line_bytes = store_rows * sizeof(Output), buffer_bytes = Config::warp_output_bytes / 2;
    static constexpr u32 bias_registers = (Config::width + 63) / 64;

    const TmaArgs& args;
    u8* const room;
    // With any per-tensor scales.
    f32 alpha;
    const u32 lane = thread_index() % 32;
    u32 buffer = 0;

    Destination to;
    u32 entry, first_line, first_along;
    bool plain;
    // Lane l holds the bias for rows 2 l + 64 i and the next.
    f32 bias[bias_registers][2];

    // The copy engine's swizzle.
    MT_DEVICE static u32 swizzled(u32 line, u32 byte) {
        const u32 offset = line * line_bytes + byte;
        return offset ^ (offset / 128 * 16 & (line_bytes - 1));
    }

    // Converts `store_rows` rows, from `first` on, into a buffer.
    template <bool Biased, class T = Output> MT_DEVICE void stage(const SlabSums& sums, u32 first, u8* at) const {
        MT_UNROLL for (u32 row = 0; row < store_rows; row += 32 / sizeof(T)) {
            u32 packed[4];
            MT_UNROLL for (u32 j = 0; j < 4 / sizeof(T); ++j) {
                const u32 group = (first + row) / 8 + j;
                f32 x[4];
                MT_UNROLL for (u32 i = 0; i < 4; ++i) x[i] = alpha * f32(sums[4 * group + i]);
                MT_UNROLL for (u32 i = 0; i < (Biased ? 2 : 0); ++i) {
                    const f32 term = bit_cast<f32>(from_lane(bit_cast<u32>(bias[group / 8][i]), group % 8 * 4 + lane % 4));
                    x[i] += term, x[i + 2] += term;
                }
                MT_UNROLL for (u32 half = 0; half < 2; ++half) {
                    u8* pair = at + swizzled(lane / 4 + 8 * half, 4 * row + lane % 4 * 8);
                    if constexpr (sizeof(T) == 2) packed[2 * j + half] = pack_halves<same<T, bf16>>(x[2 * half], x[2 * half + 1]);
                    else if constexpr (same<T, f32>) store_lds(pair, Array<f32, 2>{x[2 * half], x[2 * half + 1]});
                    else store_lds(pair, Array<Sum, 2>{sums[4 * group + 2 * half], sums[4 * group + 2 * half + 1]});
                }
            }
            if constexpr (sizeof(T) == 2) store_matrices(shared_address(at) + swizzled(lane % 16, 2 * row + lane / 16 * 16), packed);
        }
    }

    // For a D that TMA cannot describe, and for ragged rows: a TMA store runs on to the next 16
    // bytes, into padding that belongs to the caller.
    MT_DEVICE void copy_out(const u8* at, u32 row, u32 column) const {
        constexpr u32 lanes = least(store_rows, 32u), each = store_rows / lanes, step = 32 / lanes;
        const u32 i = lane % lanes, j = lane / lanes;
        Output held[16 / step][each];
        MT_UNROLL for (u32 line = 0; line < 16; line += step)
            MT_UNROLL for (u32 e = 0; e < each; ++e) held[line / step][e] = load_lds<Output>(at + swizzled(line + j, (i + e * lanes) * sizeof(Output)));
        u64 address = to.d + ((column + j) * args.gemm.ldd + row + i) * sizeof(Output);
        MT_UNROLL for (u32 line = 0; line < 16; line += step, address += step * args.gemm.ldd * sizeof(Output))
            MT_UNROLL for (u32 e = 0; e < each; ++e)
                if (column + line + j < args.gemm.n && row + i + e * lanes < args.gemm.m)
                    store<Output>(address + e * lanes * sizeof(Output), held[line / step][e]);
    }

    // Two buffers alternate, so that one fills while the copy engine drains the other.
    MT_DEVICE void send_plain(const WarpSums& sums) {
        const GemmArgs& gemm = args.gemm;
        MT_UNROLL for (u32 slab = 0; slab < Config::slabs; ++slab)
            MT_UNROLL for (u32 first = 0; first < Config::width; first += store_rows) {
                const u32 row = first_along + first, column = first_line + 64 * slab;
                if (row >= gemm.m || column >= gemm.n) continue;
                u8* at = room + (buffer ^= buffer_bytes);
                tma_await_stores<1>();
                wave_barrier();
                if (gemm.bias) stage<true>(sums[slab], first, at);
                else stage<false>(sums[slab], first, at);
                fence_for_tma();
                wave_barrier();
                const bool whole_chunks = row + store_rows <= gemm.m || gemm.m * sizeof(Output) % 16 == 0;
                if (!(gemm.flags & D_MAPPED) || !whole_chunks) copy_out(at, row, column);
                else if (lane == 0) tma_store(args.map_d, row, column, entry, shared_address(at));
                tma_commit_stores();
            }
    }

    MT_DEVICE void send_general(const WarpSums& sums) {
        constexpr u32 length = Config::width % 32 == 0 ? 32 : Config::width % 16 == 0 ? 16 : 8, pieces = Config::width / length;
        constexpr u32 rows = Config::swapped ? 16 : length, columns = Config::swapped ? length : 16;
        constexpr u32 pitch = Config::swapped ? 20 : 40;
        tma_await_stores<0>();
        MT_ROLLED for (u32 turn = 0; turn < Config::slabs * pieces; ++turn) {
            wave_barrier();
            // Registers cannot be indexed, so each piece has code of its own.
            MT_UNROLL for (u32 which = 0; which < Config::slabs * pieces; ++which) {
                if (which != turn) continue;
                MT_UNROLL for (u32 i = 0; i < length / 2; ++i) {
                    const u32 line = lane / 4 + i / 2 % 2 * 8, along = i / 4 * 8 + lane % 4 * 2 + i % 2;
                    const u32 index = Config::swapped ? along * pitch + line : line * pitch + along;
                    store_lds(room + index * sizeof(Sum), sums[which / pieces][which % pieces * length / 2 + i]);
                }
            }
            wave_barrier();
            const u32 line = first_line + turn / pieces * 64, along = first_along + turn % pieces * length;
            send_piece<rows, columns, pitch, true>(args.gemm, to, room, Config::swapped ? line : along, Config::swapped ? along : line);
        }
    }

  public:
    MT_DEVICE WarpOutput(const TmaArgs& args, u8* room) : args(args), room(room), alpha(f32(args.gemm.alpha_re)) {
        if (Config::scaled && args.gemm.scale_a) alpha *= load<f32>(args.gemm.scale_a);
        if (Config::scaled && args.gemm.scale_b) alpha *= load<f32>(args.gemm.scale_b);
    }

    // Everything that needs no sums, so that it can run under the last wgmmas. The warp's part
    // starts `row` and `column` into the worker's tile.
    template <class T = Output> MT_DEVICE void prepare(Place place, u32 slot, u32 row, u32 column) {
        const GemmArgs& gemm = args.gemm;
        to = destination_of(gemm, place, slot);
        entry = place.entry;
        first_line = Config::swapped ? place.row + row : place.column + column;
        first_along = Config::swapped ? place.column + column : place.row + row;
        plain = Config::store_rows > 0 && !to.partial && !gemm.activation
             && !(gemm.flags & (READ_C | BIAS_PER_COLUMN | SCALE_A_VECTOR | SCALE_B_VECTOR))
             && (!same<T, i32> || (gemm.alpha_re == 1 && !gemm.bias && !gemm.scale_a && !gemm.scale_b));
        MT_UNROLL for (u32 i = 0; i < 2 * bias_registers; ++i) {
            const u32 index = least(first_along + i / 2 * 64 + 2 * lane + i % 2, gemm.m - 1);
            bias[i / 2][i % 2] = plain && gemm.bias ? convert<f32>(load<T>(gemm.bias + u64(index) * sizeof(T))) : 0;
        }
    }

    template <u32 StoreRows = Config::store_rows> MT_DEVICE void send(const WarpSums& sums) {
        if constexpr (StoreRows > 0)
            if (plain) return send_plain(sums);
        send_general(sums);
    }
};
