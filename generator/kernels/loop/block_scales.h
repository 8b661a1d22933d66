// Block scales in the portable loop. An iteration lies within one block of k, so its products are
// summed from zero, and then scaled and added to the totals in f32.
//
// The threads pass each iteration's scales through LDS: one for each of A's rows, then any gate's,
// then one for each of B's columns. Two iterations' take turns there, so the loop's own barrier
// keeps writes and reads apart.

#include "groups.h"
#include "multiply/atom.h"

constexpr u32 block_shift = 7;

// `Rows` and `Columns` are what the waves cover, of each of `Matrices` on A's side and of B.
template <u32 Matrices, u32 Rows, u32 Columns> class BlockScales {
    static constexpr u32 lines = Matrices * Rows + Columns;
    static constexpr u32 rounds = (lines + Config::threads - 1) / Config::threads;

    // For each of the thread's lines: its first scale, and the bytes from one block's to the next.
    u64 addresses[rounds];
    u32 strides[rounds];
    f32 held[rounds];

    // A spare thread repeats the last line.
    MT_DEVICE static u32 line_of(u32 round) {
        return least(round * Config::threads + thread_index(), lines - 1);
    }

    MT_DEVICE static u32 offset_of(u32 turn, u32 line) {
        return Config::scales_offset + (turn % 2 * lines + line) * sizeof(f32);
    }

  public:
    // Lines past the matrix's end repeat its last.
    MT_DEVICE BlockScales(const GemmArgs& args, const Tile& tile) {
        const LoopArgs& loop = args.factors;
        const auto address = [&](const BlockScaleArgs& scales, u32 flags, u32 pitch, u32 line) {
            const u32 index = flags & LINES_SHARE_SCALES ? line >> block_shift : line;
            return scales.address + u64(tile.group()) * pitch +
                   u64(index) * scales.line_stride * sizeof(f32);
        };
        MT_UNROLLED_FOR (u32 round = 0; round < rounds; ++round) {
            const u32 line = reread(line_of(round));
            const u32 row = least(tile.row + line % Rows, tile.m - 1),
                      column = least(tile.column + line - Matrices * Rows, tile.n - 1);
            const u32 pitch_a = args.epilogue.scale_a_pitch, pitch_b = args.epilogue.scale_b_pitch;
            const u64 of_a = address(loop.scales_a, loop.a.flags, pitch_a, row),
                      of_gate = address(loop.gate_scales, loop.a.flags, pitch_a, row),
                      of_b = address(loop.scales_b, loop.b.flags, pitch_b, column);
            const bool is_b = line >= Matrices * Rows;
            addresses[round] = is_b ? of_b : line < Rows ? of_a : of_gate;
            strides[round] = is_b * loop.scales_b.block_stride + !is_b * loop.scales_a.block_stride;
        }
    }

    // Starts loading the scales of an iteration, as numbered along the whole of k.
    MT_DEVICE void fetch(u32 iteration) {
        const u64 block = iteration * Config::depth >> block_shift;
        MT_UNROLLED_FOR (u32 round = 0; round < rounds; ++round)
            held[round] = load<f32>(addresses[round] + block * strides[round] * sizeof(f32));
    }

    MT_DEVICE void write(u8* lds, u32 turn) const {
        MT_UNROLLED_FOR (u32 round = 0; round < rounds; ++round)
            store_lds(lds + offset_of(turn, line_of(round)), held[round]);
    }

    // Moves an iteration's sums to the totals, for a wave whose corner is at `row` and `column`.
    template <class WaveSums>
    MT_DEVICE static void promote(const u8* lds, u32 turn, u32 row, u32 column, WaveSums& sums,
                                  WaveSums& totals) {
        constexpr u32 atoms = Config::atoms_m / Matrices;
        const u32 lane = thread_index() % Config::wave_size;
        const auto scale = [&](u32 line) { return load_lds<f32>(lds + offset_of(turn, line)); };
        MT_UNROLLED_FOR (u32 i = 0; i < Config::atoms_m; ++i) {
            const u32 first_row = i / atoms * Rows + row + i % atoms * Config::atom_m;
            MT_UNROLLED_FOR (u32 j = 0; j < Config::atoms_n; ++j) {
                const u32 first_column = Matrices * Rows + column + j * Config::atom_n;
                auto &total = totals[j][i].part[0], &sum = sums[j][i].part[0];
                MT_UNROLLED_FOR (u32 e = 0; e < Config::atom_sums; ++e) {
                    const f32 both = scale(first_row + sum_row(lane, e)) *
                                     scale(first_column + sum_column(lane, e));
                    total[e] = multiply_add(sum[e], both, total[e]), sum[e] = 0;
                }
            }
            keep_order();
        }
    }
};
