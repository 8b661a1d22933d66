// Sends a warp's sums to D. Of a slab of 64 lines, a warp holds 16. Lane l has lines l / 4
// and l / 4 + 8, and along them the pairs at 2 (l % 4) + 8 j, in registers 4 j to 4 j + 3.
// Lines are columns of D unless the operands are swapped.

using SlabSums = Array<Sum, Config::width / 2>;
using WarpSums = Array<SlabSums, Config::slabs>;
// The operand that is cut into slabs, and the other.
using Tall = Either<Config::swapped, Config::A, Config::B>;
using Wide = Either<Config::swapped, Config::B, Config::A>;

// A plain result has one factor, at most a bias by rows and an aligned C, and takes a shorter way out.
// A template, so that the ways that a type does not take are never compiled.
template <class Output, class Sum> class WarpOutput {
    using WarpSums = Array<Array<Sum, Config::width / 2>, Config::slabs>;
    static constexpr bool has_plain = Config::swapped ? sizeof(Output) == 2 || sizeof(Output) == 4 : Config::store_rows > 0;
    static constexpr bool takes_c = has_plain && same<Sum, f32> && (!Config::swapped || same<Output, f32>);
    static constexpr u32 store_rows = Config::store_rows ? Config::store_rows : 8;
    static constexpr u32 line_bytes = store_rows * sizeof(Output), buffer_bytes = Config::warp_output_bytes / 2;
    static constexpr u32 bias_registers = Config::swapped ? Config::slabs : (Config::width + 63) / 64;
    // Columns that are staged whole are cut to 512 bytes.
    static constexpr u32 staged_rows = 512 / sizeof(Output);
    // Each turn is one TMA store. The last ones can wait in spare registers, and be taken under the next tile's wgmmas.
    static constexpr u32 mapped_turns = Config::slabs * Config::width / store_rows, held_turns = Config::held_stores;
    // Pairs of finished elements are numbered as their sums are, slab after slab.
    using Pair = Words<2 * sizeof(Output)>;
    static constexpr u32 slab_pairs = Config::width / 4, turn_pairs = store_rows / 4, first_held = (mapped_turns - held_turns) * turn_pairs;

    const TmaArgs& args;
    u8* const room;
    // With any per-tensor scales.
    f32 alpha;
    u32 thread, lane, buffer = 0;

    Destination to;
    u32 entry, first_line, first_along;
    bool plain;
    Pair held[most(held_turns * turn_pairs, 1u)];
    u32 turns_left = 0;
    // Lane l holds the bias for rows 2 l + 64 i and the next; if swapped, for its own rows.
    f32 bias[bias_registers][2];

    // The copy engine's swizzle.
    MT_DEVICE static u32 swizzled(u32 line, u32 byte) {
        const u32 offset = line * line_bytes + byte;
        return offset ^ (offset / 128 * 16 & (line_bytes - 1));
    }

    // In place, so that the ways out need only convert.
    MT_DEVICE void scale_and_add_bias(WarpSums& sums) const {
        MT_UNROLL for (u32 i = 0; i < Config::width / 2; ++i)
            MT_UNROLL for (u32 slab = 0; slab < Config::slabs; ++slab) {
                const f32 term = Config::swapped ? bias[slab % bias_registers][i / 2 % 2]
                               : bit_cast<f32>(from_lane(bit_cast<u32>(bias[i / 32 % bias_registers][i % 2]), i / 4 % 8 * 4 + lane % 4));
                sums[slab][i] = alpha * sums[slab][i] + term;
            }
    }

    MT_DEVICE Pair finished_pair(const WarpSums& sums, u32 number) const {
        const Sum* pair = &sums[number / slab_pairs][number % slab_pairs * 2];
        const auto value = [&](u32 i) { return same<Sum, f32> ? f32(pair[i]) : alpha * f32(pair[i]); };
        const f32 x[2] = {value(0), value(1)};
        if constexpr (sizeof(Output) == 2) return {pack_halves<same<Output, bf16>>(x[0], x[1])};
        else if constexpr (same<Output, f32>) return {bit_cast<u32>(x[0]), bit_cast<u32>(x[1])};
        else return {u32(pair[0]), u32(pair[1])};
    }

    // Puts a turn's `store_rows` rows into a buffer for the copy engine.
    template <class Pairs> MT_DEVICE void stage(Pairs pair, u32 turn, u8* at) const {
        MT_UNROLL for (u32 row = 0; row < store_rows; row += 32 / sizeof(Output)) {
            const u32 first = turn * turn_pairs + row / 4;
            if constexpr (sizeof(Output) == 2) {
                store_matrices<false>(shared_address(at) + swizzled(lane % 16, 2 * row + lane / 16 * 16), {pair(first)[0], pair(first + 1)[0], pair(first + 2)[0], pair(first + 3)[0]});
            } else {
                MT_UNROLL for (u32 half = 0; half < 2; ++half) store_lds(at + swizzled(lane / 4 + 8 * half, 4 * row + lane % 4 * 8), pair(first + half));
            }
        }
    }

    // Takes one of the turns from `First` to `End`. Two buffers alternate, so that one fills while
    // the copy engine drains the other.
    template <u32 First, u32 End, class Pairs> MT_DEVICE void take_turn(Pairs pair, u32 turn) {
        const u32 row = first_along + turn * store_rows % Config::width, column = first_line + turn * store_rows / Config::width * 64;
        if (row >= args.gemm.m || column >= args.gemm.n) return;
        u8* at = room + (buffer ^= buffer_bytes);
        tma_await_stores<1>();
        wave_barrier();
        // Registers cannot be indexed, so each turn has code of its own.
        MT_UNROLL for (u32 which = First; which < End; ++which)
            if (which == turn) stage(pair, which, at);
        fence_for_tma();
        wave_barrier();
        if (lane == 0) tma_store(args.map_d, row, column, entry, shared_address(at));
        tma_commit_stores();
    }

    MT_DEVICE void send_mapped(const WarpSums& sums, bool holds) {
        const auto pair = [&](u32 number) { return finished_pair(sums, number); };
        MT_UNROLL for (u32 turn = 0; turn < mapped_turns; ++turn)
            if (!holds || turn + held_turns < mapped_turns) take_turn<0, mapped_turns>(pair, turn);
        if (!holds) return forget_held();
        MT_UNROLL for (u32 i = 0; i < held_turns * turn_pairs; ++i) held[i] = pair(first_held + i);
        turns_left = held_turns;
    }

    // Where a byte of one of eight staged columns of 512 bytes lies, clear of bank conflicts.
    MT_DEVICE u8* staged(u32 line, u32 byte) const { return room + line * 512 + (byte ^ line * 8 * sizeof(Output)); }

    // C comes in by whole columns, and shared memory turns it into the sums' layout.
    MT_DEVICE void add_c(WarpSums& sums) const {
        const f32 beta = f32(args.gemm.beta_re);
        tma_await_stores<0>();
        MT_UNROLL for (u32 half = 0; half < 2 * Config::slabs; ++half)
            MT_UNROLL for (u32 first = 0; first < Config::width; first += staged_rows) {
                const u32 along = first + lane * 16 / sizeof(Output), column = first_line + half / 2 * 64 + half % 2 * 8;
                u64 address = to.c + (column * args.gemm.ldc + first_along + along) * sizeof(Output);
                wave_barrier();
                MT_ROLLED for (u32 line = 0; line < 8; ++line, address += args.gemm.ldc * sizeof(Output))
                    if (along < Config::width && first_along + along < args.gemm.m && column + line < args.gemm.n)
                        start_chunk_copy(shared_address(staged(line, 16 * lane)), address);
                await_chunk_copies();
                wave_barrier();
                MT_UNROLL for (u32 row = 0; row < least(staged_rows, Config::width - first); row += 8) {
                    const auto pair = load_lds<Array<Output, 2>>(staged(lane / 4, (row + lane % 4 * 2) * sizeof(Output)));
                    MT_UNROLL for (u32 i = 0; i < 2; ++i) sums[half / 2][(first + row) / 2 + half % 2 * 2 + i] += beta * convert<f32>(pair[i]);
                }
            }
    }

    // Writes a staged column as aligned chunks, and its two ends by the element.
    MT_DEVICE void copy_column(u32 line, u64 start, u32 bytes) const {
        const u32 head = -u32(start) % 16, tail = bytes < head ? bytes : bytes - (bytes - head) % 16;
        const auto low = load_lds<Words<16>>(staged(line, 16 * lane)), high = load_lds<Words<16>>(staged(line, 16 * (lane + 1) % 512));
        if (head + 16 * lane < tail) write_global<16>(start + head + 16 * lane, realign(low, high, head));
        const u32 end = (lane < 16 ? 0 : tail) + lane % 16 * sizeof(Output);
        if (end < (lane < 16 ? least(head, bytes) : bytes)) store(start + end, load_lds<Output>(staged(line, end)));
    }

    // For a D that TMA cannot describe, and for ragged rows: a TMA store runs on to the next 16
    // bytes, into padding that belongs to the caller.
    MT_DEVICE void send_realigned(const WarpSums& sums) const {
        constexpr u32 pieces = (Config::width + staged_rows - 1) / staged_rows;
        tma_await_stores<0>();
        MT_ROLLED for (u32 turn = 0; turn < Config::slabs * 2 * pieces; ++turn) {
            wave_barrier();
            MT_UNROLL for (u32 which = 0; which < Config::slabs * 2 * pieces; ++which) {
                if (which != turn) continue;
                const u32 first = which % pieces * staged_rows, half = which / pieces;
                MT_UNROLL for (u32 row = 0; row < least(staged_rows, Config::width - first); row += 8)
                    store_lds(staged(lane / 4, (row + lane % 4 * 2) * sizeof(Output)), finished_pair(sums, half / 2 * slab_pairs + (first + row) / 4 + half % 2));
            }
            wave_barrier();
            const u32 first = turn % pieces * staged_rows, row = first_along + first, column = first_line + turn / pieces / 2 * 64 + turn / pieces % 2 * 8;
            const u32 rows = row < args.gemm.m ? least(least(staged_rows, Config::width - first), args.gemm.m - row) : 0;
            _Pragma("unroll 4") for (u32 line = 0; line < 8; ++line)
                copy_column(line, to.d + ((column + line) * args.gemm.ldd + row) * sizeof(Output), column + line < args.gemm.n ? rows * sizeof(Output) : 0);
        }
    }

    // A slot has room for the whole tile, so partial sums need no guards.
    MT_DEVICE void send_partial(const WarpSums& sums) const {
        constexpr u32 tile_m = Config::cluster_m * Config::A::rows, together = Config::swapped ? 1 : 2;
        const auto index = [](u32 line, u32 along) { return Config::swapped ? slot_index(tile_m, line, along) : slot_index(tile_m, along, line); };
        const u32 line = first_line - (Config::swapped ? to.row : to.column) + lane / 4;
        const u32 along = first_along - (Config::swapped ? to.column : to.row) + lane % 4 * 2;
        const u64 start = to.partial + index(line, along) * sizeof(Sum);
        MT_UNROLL for (u32 slab = 0; slab < Config::slabs; ++slab)
            MT_UNROLL for (u32 i = 0; i < Config::width / 2; i += together) {
                Array<Sum, together> run;
                MT_UNROLL for (u32 e = 0; e < together; ++e) run[e] = sums[slab][i + e];
                const u32 further = index(slab * 64 + i / 2 % 2 * 8, i / 4 * 8 + i % 2);
                store<decltype(run), (is_complex<Sum> ? 8 : sizeof(run))>(start + further * sizeof(Sum), run);
            }
    }

    // With swapped operands a warp has only 16 rows of each column. So a warpgroup pools its rooms,
    // and writes 64 rows of each.
    MT_DEVICE void send_plain_swapped(const WarpSums& sums) {
        constexpr u32 column_bytes = 64 * sizeof(Output), chunks = column_bytes / 16;
        // Columns go in eights: all of them, those in the pool, and those in one write.
        constexpr u32 eights = Config::width / 8, pooled = 4 * Config::warp_output_bytes / (8 * column_bytes), written = 16 / chunks;
        const u32 warp = thread / 32 % 4, barrier = 1 + thread / 128;
        u8* const pool = room - warp * Config::warp_output_bytes;
        const auto chunk_at = [&](u32 column, u32 chunk) { return pool + column * column_bytes + (chunk ^ column % 8) * 16; };
        const GemmArgs& gemm = args.gemm;
        const bool adds_c = takes_c && gemm.flags & READ_C;
        if (adds_c) prefetch_c();
        MT_UNROLL for (u32 slab = 0; slab < Config::slabs; ++slab)
            MT_UNROLL for (u32 first = 0; first < eights; first += pooled) {
                // This thread writes one chunk of one column, from each eight that begins a write.
                const u32 count = least(eights - first, pooled), row = first_line - 16 * warp + 64 * slab + lane % chunks * (64 / chunks);
                const u32 along = 8 * first + thread % 128 / chunks, column = first_along + along;
                const auto live = [&](u32 eight) { return along + 8 * eight < Config::width && row < gemm.m && column + 8 * eight < gemm.n; };
                const auto address = [&](u64 matrix, u64 ld, u32 eight) { return matrix + ((column + 8 * eight) * ld + row) * sizeof(Output); };
                Array<Words<16>, pooled> c{};
                if (adds_c) MT_UNROLL for (u32 eight = 0; eight < count; ++eight) read_global_if<16>(live(eight), address(to.c, gemm.ldc, eight), 0, 0, c[eight]);
                meet_threads<128>(barrier);
                MT_UNROLL for (u32 eight = 0; eight < count; eight += written) {
                    const u32 pair = slab * slab_pairs + 2 * (first + eight), further = eight * 8 * column_bytes;
                    u32 words[4];
                    if constexpr (sizeof(Output) == 2) {
                        MT_UNROLL for (u32 i = 0; i < 4; ++i) words[i] = finished_pair(sums, pair + (eight + 1 < count ? i : i % 2))[0];
                        store_matrices<true>(shared_address(chunk_at(lane / 16 * 8 + lane % 8, 2 * warp + lane / 8 % 2)) + further, words);
                    } else MT_UNROLL for (u32 i = 0; i < 4; ++i) {
                        words[i] = finished_pair(sums, pair + i / 2)[i % 2];
                        store_lds(chunk_at(lane % 4 * 2 + i % 2, 4 * warp + i / 2 * 2 + lane / 16) + lane / 4 % 4 * 4 + further, words[i]);
                    }
                }
                meet_threads<128>(barrier);
                MT_UNROLL for (u32 eight = 0; eight < count; eight += written) {
                    auto chunk = load_lds<Words<16>>(chunk_at(thread % 128 / chunks, lane % chunks) + eight * 8 * column_bytes);
                    if (adds_c) MT_UNROLL for (u32 i = 0; i < 4; ++i) chunk[i] = bit_cast<u32>(bit_cast<f32>(chunk[i]) + f32(gemm.beta_re) * bit_cast<f32>(c[eight][i]));
                    if (live(eight)) write_global<16>(address(to.d, gemm.ldd, eight), chunk);
                }
            }
        // The next tile may take the general way, where a warp has its room to itself.
        meet_threads<128>(barrier);
    }

    // C is read piece by piece, and each piece would wait on memory.
    MT_DEVICE void prefetch_c() const {
        constexpr u32 run = Config::swapped ? 16 : 128 / sizeof(Output), runs = Config::swapped ? Config::width : 16 * ((Config::width + run - 1) / run);
        MT_ROLLED for (u32 index = lane; index < Config::slabs * runs; index += 32) {
            const u32 line = first_line + index / runs * 64, within = index % runs;
            const u32 row = Config::swapped ? line : first_along + within / 16 * run;
            const u32 column = Config::swapped ? first_along + within : line + within % 16;
            if (row < args.gemm.m && column < args.gemm.n) prefetch_line(to.c + (column * args.gemm.ldc + row) * sizeof(Output));
        }
    }

    MT_DEVICE void send_general(const WarpSums& sums) {
        constexpr u32 length = least(Config::width & -Config::width, 128 / u32(sizeof(Sum))), pieces = Config::width / length;
        constexpr u32 rows = Config::swapped ? 16 : length, columns = Config::swapped ? length : 16;
        constexpr u32 pitch = rows + (Config::swapped || sizeof(Sum) == 16 ? 4 : 8);
        if (args.gemm.flags & READ_C) prefetch_c();
        tma_await_stores<0>();
        MT_ROLLED for (u32 turn = 0; turn < Config::slabs * pieces; ++turn) {
            wave_barrier();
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

    // Otherwise the compiler would keep the last tile's pairs through the other ways out.
    MT_DEVICE void forget_held() {
        MT_UNROLL for (Pair& pair : held) pair = {};
    }

  public:
    MT_DEVICE WarpOutput(const TmaArgs& args, u8* room) : args(args), room(room), alpha(f32(args.gemm.alpha_re)) {
        if (Config::scaled && args.gemm.scale_a) alpha *= load<f32>(args.gemm.scale_a);
        if (Config::scaled && args.gemm.scale_b) alpha *= load<f32>(args.gemm.scale_b);
    }

    // Everything that needs no sums, so that it can run under the last wgmmas. The warp's part
    // starts `row` and `column` into the worker's tile.
    MT_DEVICE void prepare(Place place, u32 slot, u32 row, u32 column) {
        const GemmArgs& gemm = args.gemm;
        // Otherwise every address that follows from the lane would be kept from tile to tile.
        i32 index = thread_index();
        pin(index);
        thread = index, lane = thread % 32;
        to = destination_of(gemm, place, slot);
        entry = place.entry;
        first_line = Config::swapped ? place.row + row : place.column + column;
        first_along = Config::swapped ? place.column + column : place.row + row;
        if constexpr (has_plain) {
            const bool c_in_chunks = takes_c && (to.c | (gemm.ldc | gemm.m) * sizeof(Output)) % 16 == 0;
            plain = !gemm.activation && (c_in_chunks || !(gemm.flags & READ_C)) && !(gemm.flags & (BIAS_PER_COLUMN | SCALE_A_VECTOR | SCALE_B_VECTOR))
                 && (same<Sum, f32> || !gemm.bias) && (!same<Output, i32> || (gemm.alpha_re == 1 && !gemm.scale_a && !gemm.scale_b))
                 && (!Config::swapped || (to.d | (gemm.ldd | gemm.m) * sizeof(Output)) % 16 == 0);
            MT_UNROLL for (u32 i = 0; i < 2 * bias_registers; ++i) {
                const u32 own = Config::swapped ? first_line + lane / 4 + i % 2 * 8 : first_along + 2 * lane + i % 2;
                const u64 address = gemm.bias + u64(least(own + i / 2 * 64, gemm.m - 1)) * sizeof(Output);
                bias[i / 2][i % 2] = plain && gemm.bias ? convert<f32>(load<Output>(address)) : 0;
            }
        }
    }

    MT_DEVICE void send(WarpSums& sums, bool may_hold) {
        if (to.partial) return send_partial(sums), forget_held();
        if constexpr (same<Sum, f32> && has_plain)
            if (plain && (args.gemm.bias || alpha != 1)) scale_and_add_bias(sums);
        if constexpr (takes_c && !Config::swapped)
            if (plain && args.gemm.flags & READ_C) add_c(sums);
        if constexpr (has_plain && Config::swapped) {
            if (plain) return send_plain_swapped(sums);
        } else if constexpr (has_plain) {
            const bool whole_chunks = first_along + Config::width <= args.gemm.m || args.gemm.m * sizeof(Output) % 16 == 0;
            if (plain && args.gemm.flags & D_MAPPED && whole_chunks) return send_mapped(sums, held_turns > 0 && may_hold);
            if (plain) return send_realigned(sums), forget_held();
        }
        send_general(sums);
        forget_held();
    }

    MT_DEVICE bool holds_stores() const { return held_turns > 0 && turns_left > 0; }

    MT_DEVICE void send_held() {
        if constexpr (held_turns > 0) {
            const auto pair = [&](u32 number) { return held[number - first_held]; };
            take_turn<mapped_turns - held_turns, mapped_turns>(pair, mapped_turns - turns_left--);
        }
    }
};
