// Block scales in the portable loop. An iteration lies within one block of k, so its products are
// summed from zero, and then scaled and added to the totals in f32.
//
// The threads pass each iteration's scales through LDS, one for each line of the tile. Two
// iterations' take turns there, so the loop's own barrier keeps writes and reads apart.

#include "groups.h"
#include "multiply/atom.h"
#include "scale_lines.h"

// `Rows` and `Columns` are what the waves cover, of each of `Matrices` on A's side and of B.
template <u32 Matrices, u32 Rows, u32 Columns> class BlockScales {
    using Lines = ScaleLines<Matrices, Rows, Columns>;
    static constexpr u32 lines = Lines::count;
    static constexpr u32 rounds = (lines + Config::threads - 1) / Config::threads;

    ScaleLine own[rounds];
    f32 held[rounds];

    // A spare thread repeats the last line.
    MT_DEVICE static u32 line_of(u32 round) {
        return least(round * Config::threads + thread_index(), lines - 1);
    }

    MT_DEVICE static u32 offset_of(u32 turn, u32 line) {
        return Config::scales_offset + (turn % 2 * lines + line) * sizeof(f32);
    }

  public:
    MT_DEVICE BlockScales(const GemmArgs& args, const Tile& tile) {
        MT_UNROLLED_FOR (u32 round = 0; round < rounds; ++round)
            own[round] = Lines::find(args, tile, reread(line_of(round)));
    }

    // Starts loading the scales of an iteration, as numbered along the whole of k.
    MT_DEVICE void fetch(u32 iteration) {
        const u32 block = iteration * Config::depth >> block_shift;
        MT_UNROLLED_FOR (u32 round = 0; round < rounds; ++round)
            held[round] = load<f32>(own[round].address(block));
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
