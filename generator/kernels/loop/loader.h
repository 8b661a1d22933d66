// Moves one operand's tiles from global memory, through registers, into LDS. A "line" is one load.
// A "stack" is a thread's lines at consecutive k, and in each "round" every thread moves one stack.

#include "loop/header_loader.h"
#include "loop/stage_layout.h"
#include "groups.h"

template <class Side> class Loader {
    static constexpr bool packed = is_packed<Side>;
    // What addresses count, and what one element of the factor takes.
    using Stored = Either<packed, u8, Either<same<Side, Config::A>, Input, InputB>>;
    static constexpr u32 bits = packed ? Packed::bits : 8 * sizeof(Stored);
    static constexpr u32 load_bytes = Side::vector * bits / 8;
    static constexpr u32 stacks = Side::rows * Config::depth / (Side::vector * Side::stack);
    using Offset = Either<Config::wide_offsets, u64, u32>;
    using Line = Words<Side::vector * sizeof(Staged)>;

    // The next tile's first element, and the distance to the one after it.
    u64 tile, tile_step;
    // An element that is always there. Reading it in place of a tile that is not saves a branch.
    u64 first_element;
    // Where each stack starts within a tile, and how much further on each of its loads is.
    Offset offsets[Side::rounds], stacked[Side::stack];
    Landing<load_bytes> held[Side::rounds][Side::stack];
    HeaderLoader<Side, Offset> headers;
    bool conjugated;

    // A stack's first element within the tile.
    struct Corner {
        u32 row, k;
        // Whether the thread writes it to LDS.
        bool written;
    };

    // Whether every thread has a stack of its own in a round.
    MT_DEVICE static constexpr bool is_full(u32 round) {
        return (round + 1) * Config::threads <= stacks;
    }

    // Neighbouring threads take neighbouring addresses, once they have filled an LDS cell. In the
    // interleaved loop a spare thread repeats another's stack, since a branch would let the
    // compiler reorder the loop and spill.
    MT_DEVICE static Corner corner_of(u32 round, u32 thread = thread_index()) {
        const u32 own = round * Config::threads + thread;
        const bool exists = is_full(round) || own < stacks;
        const u32 index = exists ? own : Config::interleaved ? own % stacks : 0;
        const bool written = exists || Config::interleaved;
        // The stacks along k and along the rows that come before the next cell's depth.
        constexpr u32 along_k =
            Side::k_major ? Config::depth / Side::vector : Config::cell_depth / Side::stack;
        constexpr u32 along_rows = Side::k_major ? Side::rows : Side::rows / Side::vector;
        if constexpr (Side::k_major)
            return {index / along_k, index % along_k * Side::vector, written};
        const u32 cell_k = index / (along_k * along_rows) * Config::cell_depth;
        const u32 k = cell_k + index % along_k * Side::stack;
        return {index / along_k % along_rows * Side::vector, k, written};
    }

    // Only the edge kernels take complex elements that are aligned to half their size.
    MT_DEVICE static Landing<load_bytes> read(u64 address) {
        constexpr u32 alignment = Config::wide_offsets && !packed ? alignof(Input) : load_bytes;
        return Landing<load_bytes>{load<Unit<load_bytes>, alignment>(address)};
    }

    // Widening takes many registers, so AMD's compiler must finish one line at a time.
    MT_DEVICE static Line finished(Line line) {
        if constexpr (bits <= 8 && !Config::skewed) {
            MT_UNROLLED_FOR (u32 w = 0; w < sizeof(Line) / 4; ++w) line[w] = reread(u32(line[w]));
            keep_order();
        }
        return line;
    }

    MT_DEVICE Line decode(Words<load_bytes> codes, u32 round) const {
        constexpr u32 word_pairs = 16 / bits;
        const GroupHeader<Input> header(Words<4>{headers.held[round]}[0]);
        Array<Staged, Side::vector> staged;
        MT_UNROLLED_FOR (u32 pair = 0; pair < Side::vector / 2; ++pair) {
            const auto values = header.decode(codes[pair / word_pairs], pair % word_pairs);
            MT_UNROLLED_FOR (u32 i = 0; i < 2; ++i)
                staged[2 * pair + i] = convert<Staged>(values[i]);
        }
        return finished(bit_cast<Line>(staged));
    }

    // bf16 holds every 8-bit float, so those need no rounding.
    MT_DEVICE Line stage(Words<load_bytes> loaded, u32 round) const {
        if constexpr (packed) {
            return decode(loaded, round);
        } else if constexpr (same<Input, Staged> && !is_complex<Input> && !same<Input, tf32>) {
            return loaded;
        } else {
            const auto inputs = bit_cast<Array<Stored, Side::vector>>(to_unit<load_bytes>(loaded));
            Array<Staged, Side::vector> staged;
            MT_UNROLLED_FOR (u32 i = 0; i < Side::vector; ++i) {
                if constexpr (is_complex<Input>)
                    staged[i] = convert<Staged>(conjugated ? conjugate(inputs[i]) : inputs[i]);
                else if constexpr (sizeof(Input) == 1 && same<Staged, bf16>)
                    staged[i] = {u16(bit_cast<u32>(staged_value(inputs[i])) >> 16)};
                else staged[i] = convert<Staged>(staged_value(inputs[i]));
            }
            return finished(to_words<sizeof(staged)>(bit_cast<Unit<sizeof(staged)>>(staged)));
        }
    }

    // `Count` elements for one LDS write. They go down the stack's lines at element `first` of
    // each, then down them at the next.
    template <u32 Count>
    MT_DEVICE static Unit<Count * sizeof(Staged)> gather(const Line* lines, u32 first) {
        constexpr u32 size = sizeof(Staged), bytes = Count * size;
        // Choices for `pick_bytes`. Adding `each_byte` moves one along both words by a byte.
        constexpr u32 low_halves = 0x05040100, low_bytes_in_turn = 0x05010400,
                      each_byte = 0x01010101;
        Words<bytes> piece;
        MT_UNROLLED_FOR (u32 w = 0; w < (bytes + 3) / 4; ++w) {
            // The element in which word `w` starts, and where that start lies in its line.
            const u32 element = 4 * w / size, line = element % Side::stack;
            const u32 byte = (first + element / Side::stack) * size + 4 * w % size, at = byte % 4;
            const auto word = [&](u32 further) { return lines[line + further][byte / 4]; };
            if constexpr (size >= 4 || Side::stack == 1) {
                piece[w] = word(0) >> 8 * at;
            } else if constexpr (size == 2) {
                piece[w] = pick_bytes(word(0), word(1), low_halves + at * each_byte);
            } else {
                // Each pair of lines is interleaved once for two neighbouring rows.
                const u32 interleave = low_bytes_in_turn + at / 2 * 2 * each_byte;
                const u32 low = pick_bytes(word(0), word(1), interleave);
                const u32 high = Count > 2 ? pick_bytes(word(2), word(3), interleave) : 0;
                piece[w] = pick_bytes(low, high, low_halves + at % 2 * 2 * each_byte);
            }
        }
        return to_unit<bytes>(piece);
    }

  public:
    // Rows past the matrix's end repeat its last ones, which needs no guard in the loop.
    MT_DEVICE Loader(const LoopArgs& all, const MatrixArgs& args, const Tile& place, u32 row,
                     u32 rows, u32 k)
        : conjugated(args.flags & CONJUGATED) {
        constexpr bool gathers = Config::gathers && same<Side, Config::B>;
        const u64 matrix = entry_address<Stored>(args, place), ld = args.ld;
        const u64 row_step = (Side::k_major ? ld : 1) * sizeof(Stored),
                  k_step = (Side::k_major ? 1 : ld) * sizeof(Stored);
        constexpr u32 k_per_step = bits == 4 ? 2 : 1;
        const auto in_scalar_registers = [](u64 x) {
            return u64(uniform(u32(x >> 32))) << 32 | uniform(u32(x));
        };
        tile =
            in_scalar_registers(matrix + (gathers ? 0 : row) * row_step + k / k_per_step * k_step);
        tile_step = in_scalar_registers(Config::depth / k_per_step * k_step);
        if constexpr (packed) headers.start(all, in_scalar_registers(matrix + row * row_step), k);
        MT_UNROLLED_FOR (u32 s = 0; s < Side::stack; ++s)
            stacked[s] = in_scalar_registers(s * k_step);
        first_element = tile;
        // Only these loops are short enough of registers to need it, and have few enough offsets.
        constexpr bool keeps_offsets = same<Operand, f64> && Side::vector > 1;
        const u32 index = reread(thread_index()),
                  thread = keeps_offsets ? derive_once(index) : index;
        // The last row of the tile at which a whole load can start.
        const u32 last_row = (rows - row - 1) & ~(Side::k_major ? 0 : Side::vector - 1);
        MT_UNROLLED_FOR (u32 round = 0; round < Side::rounds; ++round) {
            const Corner corner = corner_of(round, thread);
            const u32 clamped = Config::guarded ? least(corner.row, last_row) : corner.row;
            const u32 source = gathers ? gathered_column(all, row + clamped) : clamped;
            offsets[round] = source * Offset(row_step) + corner.k / k_per_step * Offset(k_step);
            if constexpr (packed)
                headers.offsets[round] = source * Offset(row_step) + headers.offset_of(corner.k);
        }
    }

    // Loads the tile `ahead` tiles on, with zeros from `depth` on.
    MT_DEVICE void fetch_tail(u32 ahead, u32 depth) {
        const u32 thread = reread(thread_index());
        MT_UNROLLED_FOR (u32 round = 0; round < Side::rounds; ++round)
            MT_UNROLLED_FOR (u32 s = 0; s < Side::stack; ++s) {
                held[round][s] = Landing<load_bytes>{};
                if constexpr (packed) headers.held[round] = {};
                if (Config::guarded && corner_of(round, thread).k + s >= depth) continue;
                held[round][s] = read(tile + ahead * tile_step + (offsets[round] + stacked[s]));
                if constexpr (packed)
                    headers.read(round, headers.tile(ahead) + headers.offsets[round]);
            }
    }

    // Zeroes what was loaded outside a range of the tile's k, where another group's values lie.
    MT_DEVICE void keep_between(u32 first, u32 end) {
        constexpr u32 word_bytes = least(load_bytes, 4u);
        const u32 thread = reread(thread_index());
        MT_UNROLLED_FOR (u32 round = 0; round < Side::rounds; ++round)
            MT_UNROLLED_FOR (u32 s = 0; s < Side::stack; ++s) {
                const u32 k = corner_of(round, thread).k + s;
                // The line's bytes that come before some k.
                const auto bytes_before = [&](u32 bound) {
                    if constexpr (Side::k_major) return u32((most(bound, k) - k) * sizeof(Input));
                    else return k < bound ? load_bytes : 0;
                };
                Words<load_bytes> words{held[round][s]};
                MT_UNROLLED_FOR (u32 w = 0; w < load_bytes / word_bytes; ++w) {
                    const auto low_bytes = [&](u32 bytes) {
                        const u32 own = most(bytes, 4 * w) - 4 * w;
                        return own < 4 ? (1u << 8 * own) - 1 : ~0u;
                    };
                    words[w] &= low_bytes(bytes_before(end)) & ~low_bytes(bytes_before(first));
                }
                held[round][s] = Landing<load_bytes>{to_unit<load_bytes>(words)};
            }
    }

    // Starts loading the next tile, if there is one: all of it, or one of several parts in order.
    template <u32 Part = 0, u32 Parts = 1> MT_DEVICE void fetch(bool exists) {
        constexpr u32 loads = Side::rounds * Side::stack;
        MT_UNROLLED_FOR (u32 index = Part * loads / Parts; index < (Part + 1) * loads / Parts;
                         ++index) {
            const u32 round = index / Side::stack, s = index % Side::stack;
            if constexpr (!Config::wide_offsets)
                read_global_if<load_bytes>(exists, tile, offsets[round], stacked[s],
                                           held[round][s]);
            else held[round][s] = read(exists ? tile + stacked[s] + offsets[round] : first_element);
            if constexpr (packed && !Config::wide_offsets)
                read_global_if<Packed::header_bytes>(
                    exists, headers.tile(0), headers.offsets[round], 0, headers.held[round]);
            else if constexpr (packed)
                headers.read(round,
                             exists ? headers.tile(0) + headers.offsets[round] : first_element);
        }
        if constexpr (Part + 1 == Parts) tile += tile_step;
        if constexpr (Part + 1 == Parts && packed) headers.k += Config::depth;
    }

    // Writes the fetched tile, or a part, into a stage, transposing each stack if cells run along
    // k.
    template <u32 Part = 0, u32 Parts = 1> MT_DEVICE void write(u8* lds) const {
        // One write takes `along` elements of each line of a stack, and a round has `each` writes.
        constexpr u32 along =
            least(Side::vector, Side::k_major ? Config::cell_depth : Config::cell_rows);
        constexpr u32 count = along * Side::stack, each = Side::vector / along;
        constexpr u32 first = Part * Side::rounds * each / Parts,
                      end = (Part + 1) * Side::rounds * each / Parts;
        // Where a round covers whole rows, the next is the same further down.
        constexpr bool whole_rows =
            Side::k_major && Config::threads * Side::vector % Config::depth == 0;
        if constexpr (first < end)
            MT_UNROLLED_FOR (u32 round = first / each; round * each < end; ++round) {
                const bool regular = whole_rows && (is_full(round) || !Config::interleaved);
                const Corner corner = corner_of(regular ? 0 : round);
                const u32 further =
                    regular ? round * Config::threads * Side::vector / Config::depth : 0;
                Line lines[Side::stack];
                MT_UNROLLED_FOR (u32 s = 0; s < Side::stack; ++s)
                    lines[s] = stage(Words<load_bytes>{held[round][s]}, round);
                if (corner_of(round).written)
                    MT_UNROLLED_FOR (u32 piece = most(first, round * each);
                                     piece < least(end, (round + 1) * each); ++piece) {
                        const u32 i = piece % each * along;
                        u8* at =
                            Side::k_major ? lds_address<Side>(lds, corner.row, further, corner.k, i)
                            : Config::skewed ? lds_address<Side>(lds, corner.row, 0, corner.k, 0) +
                                                   swizzled_offset<Side>(i, 0)
                                             : lds_address<Side>(lds, corner.row, i, corner.k, 0);
                        write_lds<count * sizeof(Staged), Phase::loop>(at, gather<count>(lines, i));
                    }
            }
    }
};

// Moves A and a separate gate together.
struct GatedLoader {
    Loader<Config::A> a, gate;

    MT_DEVICE void fetch_tail(u32 ahead, u32 depth) {
        a.fetch_tail(ahead, depth), gate.fetch_tail(ahead, depth);
    }

    MT_DEVICE void keep_between(u32 first, u32 end) {
        a.keep_between(first, end), gate.keep_between(first, end);
    }

    template <u32 Part = 0, u32 Parts = 1> MT_DEVICE void fetch(bool exists) {
        a.fetch<Part, Parts>(exists), gate.fetch<Part, Parts>(exists);
    }

    template <u32 Part = 0, u32 Parts = 1> MT_DEVICE void write(u8* lds) const {
        a.write<Part, Parts>(lds), gate.write<Part, Parts>(lds + gate_offset_bytes);
    }
};

using LoaderA = Either<Config::separate_gate, GatedLoader, Loader<Config::A>>;

// The loader of everything on A's side. An interleaved gate is simply every other row of A.
template <class Made = LoaderA>
MT_DEVICE Made loader_of_a(const LoopArgs& args, const Tile& tile, u32 k) {
    constexpr u32 rows_per_result = Config::interleaved_gate ? 2 : 1;
    const auto loader = [&](const MatrixArgs& matrix) {
        return Loader<Config::A>(args, matrix, tile, tile.row * rows_per_result,
                                 tile.m * rows_per_result, k);
    };
    if constexpr (same<Made, GatedLoader>) return {loader(args.a), loader(args.gate)};
    else return loader(args.a);
}
