// The portable loop. While the waves multiply one tile from LDS, the next waits in registers and
// the one after is on its way from memory.

#include "loop/block_scales.h"
#include "loop/loader.h"
#include "multiply/atom.h"
#include "multiply/atom_slices.h"
#include "epilogue/store_piece.h"

// The atoms along m that are A's own. The rest are a separate gate's.
constexpr u32 a_atoms = Config::separate_gate ? Config::atoms_m / 2 : Config::atoms_m;
constexpr u32 wave_rows = a_atoms * Config::atom_m, wave_columns = Config::atoms_n * Config::atom_n;
constexpr u32 stage_bytes = Config::stage_elements * sizeof(Staged);

using WaveSums = Array<Array<AtomSums, Config::atoms_m>, Config::atoms_n>;

// Where a wave's part starts in the tile. The waves form a column-major grid.
MT_DEVICE u32 wave_row(u32 thread = thread_index()) {
    return thread / Config::wave_size % Config::waves_m * wave_rows;
}
MT_DEVICE u32 wave_column(u32 thread = thread_index()) {
    return thread / Config::wave_size / Config::waves_m * wave_columns;
}

// A wave's operands for one step along k.
struct Step {
    // The instructions along k that one read from LDS feeds.
    static constexpr u32 turns = Config::lane_depth * Config::k_groups / Config::atom_k;
    static constexpr u32 instructions = turns * parts * parts * Config::atoms_n * Config::atoms_m;

    Fragment<Config::A> a[Config::atoms_m];
    Fragment<Config::B> b[Config::atoms_n];

    MT_DEVICE void read_a(const u8* stage, u32 i, u32 step) {
        const u32 matrix = i / a_atoms, row = i % a_atoms * Config::atom_m;
        a[i].read(stage + matrix * gate_offset_bytes, wave_row(), row, step);
    }
    MT_DEVICE void read_b(const u8* stage, u32 j, u32 step) {
        b[j].read(stage, wave_column(), j * Config::atom_n, step);
    }

    MT_DEVICE void read(const u8* stage, u32 step) {
        MT_UNROLLED_FOR (u32 i = 0; i < Config::atoms_m; ++i) read_a(stage, i, step);
        MT_UNROLLED_FOR (u32 j = 0; j < Config::atoms_n; ++j) read_b(stage, j, step);
    }

    template <u32 First, u32 End> MT_DEVICE void multiply(WaveSums& sums) const {
        // Left to itself, AMD's compiler would read many steps' operands before their first FMA.
        constexpr bool fenced = lane_map == LaneMap::Fma && !Config::skewed;
        if constexpr (fenced) keep_order();
        MT_UNROLLED_FOR (u32 index = First; index < End; ++index) {
            // Atoms go down the columns, once for each turn and each pair of complex parts.
            const u32 i = index % Config::atoms_m, j = index / Config::atoms_m % Config::atoms_n;
            const u32 pass = index / (Config::atoms_m * Config::atoms_n);
            sums[j][i].add(a[i], b[j], pass / (parts * parts), pass % (parts * parts));
        }
        if constexpr (fenced) {
            MT_UNROLLED_FOR (auto& column : sums.at)
                MT_UNROLLED_FOR (AtomSums& atom : column.at) atom.finish_adding();
            keep_order();
        }
    }
};

// An iteration of the loop for tiles whose sums leave room for only one set of operands.
// A slot is one atom's products for one step. Each fragment is read again as soon as its last
// slot has used it, and the refill is dealt out among the slots of the last step:
//
//   multiply | write A | write B, load A | barrier | last column: read, load B
struct InterleavedIteration {
    static constexpr u32 passes = Step::turns * parts * parts,
                         slots = Config::atoms_m * Config::atoms_n;
    static constexpr u32 last_column = slots - Config::atoms_m;
    // The slots in which the writes begin. A single stage can be overwritten only when every wave
    // has its last operands.
    static constexpr u32 write_a =
        Config::stages == 1 ? least(Config::atoms_m / 2, last_column) : 0;
    static constexpr u32 write_b = (write_a + last_column) / 2;
    // How many slots each is spread over. In a small tile, several share one slot.
    static constexpr u32 a_slots = most(write_b - write_a, 1u),
                         b_slots = most(last_column - write_b, 1u);

    LoaderA& a;
    Loader<Config::B>& b;
    Step& operands;
    WaveSums& sums;
    // The stage being multiplied, and the one that gets the next tile.
    u8 *now, *next;
    bool more;

    template <u32 Slot> MT_DEVICE void refill() {
        if constexpr (Slot >= write_a && Slot < write_a + a_slots) {
            if constexpr (Slot == write_a && Config::stages == 1) block_barrier();
            a.write<Slot - write_a, a_slots>(next);
        }
        if constexpr (Slot >= write_b && Slot < write_b + b_slots) {
            b.write<Slot - write_b, b_slots>(next);
            a.fetch<Slot - write_b, b_slots>(more);
        }
        if constexpr (Slot >= last_column) {
            if constexpr (Slot == last_column) {
                block_barrier();
                MT_UNROLLED_FOR (u32 j = 0; j + 1 < Config::atoms_n; ++j)
                    operands.read_b(next, j, 0);
            }
            b.fetch<Slot - last_column, Config::atoms_m>(more);
        }
    }

    template <u32 Index> MT_DEVICE void run_slot() {
        constexpr u32 step = Index / slots, slot = Index % slots, i = slot % Config::atoms_m,
                      j = slot / Config::atoms_m;
        constexpr bool last_step = step + 1 == Config::steps;
        MT_UNROLLED_FOR (u32 pass = 0; pass < passes; ++pass)
            sums[j][i].add(operands.a[i], operands.b[j], pass / (parts * parts),
                           pass % (parts * parts));
        sums[j][i].finish_adding();
        keep_order();
        if constexpr (last_step) refill<slot>();
        // A's fragments fall free in the last column, and each of B's at the foot of its own.
        const u8* stage = last_step ? next : now;
        if constexpr (slot >= last_column) operands.read_a(stage, i, (step + 1) % Config::steps);
        if constexpr (i + 1 == Config::atoms_m && (slot >= last_column || !last_step))
            operands.read_b(stage, j, (step + 1) % Config::steps);
        keep_order();
    }

    // Halving keeps the templates shallow.
    template <u32 First = 0, u32 End = Config::steps * slots> MT_DEVICE void run() {
        if constexpr (First + 1 == End) run_slot<First>();
        else run<First, (First + End) / 2>(), run<(First + End) / 2, End>();
    }
};

using TileScales = BlockScales<Config::atoms_m / a_atoms, Config::waves_m * wave_rows,
                               Config::waves_n * wave_columns>;

// Where a segment's instructions add. Without block scales, that is simply its totals.
struct Summing {
    WaveSums& sums;

    MT_DEVICE Summing(const GemmArgs&, const Tile&, u32, WaveSums& totals) : sums(totals) {}
    MT_DEVICE void begin_iteration(u8*, u32, u32) {}
    MT_DEVICE void end_iteration(const u8*, u32) {}
};

template <class Scales> struct ScaledSumming {
    WaveSums sums{};
    WaveSums& totals;
    Scales scales;

    MT_DEVICE ScaledSumming(const GemmArgs& args, const Tile& tile, u32 iteration, WaveSums& totals)
        : totals(totals), scales(args, tile) {
        scales.fetch(iteration);
    }
    MT_DEVICE void begin_iteration(u8* lds, u32 turn, u32 next) {
        scales.write(lds, turn), scales.fetch(next);
    }
    MT_DEVICE void end_iteration(const u8* lds, u32 turn) {
        Scales::promote(lds, turn, wave_row(), wave_column(), sums, totals);
    }
};

MT_DEVICE void multiply_segment(const GemmArgs& all, const Tile& tile, u32 first, u32 count,
                                u8* lds, WaveSums& totals) {
    const LoopArgs& args = all.factors;
    const u32 k = Config::cuts_k ? aligned_begin(tile.begin) : first * Config::depth;
    LoaderA a = loader_of_a(args, tile, k);
    Loader<Config::B> b(args, args.b, tile, tile.column, tile.n, k);

    // The last tile, the only one that can be ragged, goes first, so the loop has no guards.
    const u32 tail_depth = (Config::cuts_k ? tile.k_end : args.k) - k - (count - 1) * Config::depth;
    // A group of k may begin and end within a load.
    const auto keep_between = [&](u32 begin, u32 end) {
        if constexpr (Config::cuts_k && Config::granule > 1)
            a.keep_between(begin, end), b.keep_between(begin, end);
    };
    a.fetch_tail(count - 1, tail_depth), b.fetch_tail(count - 1, tail_depth);
    keep_between(count == 1 ? tile.begin - k : 0, tail_depth);
    a.write(lds), b.write(lds);
    a.fetch(count > 1), b.fetch(count > 1);
    keep_between(tile.begin - k, Config::depth);
    block_barrier();

    Either<Config::block_scaled, ScaledSumming<TileScales>, Summing> summing(
        all, tile, first + count - 1, totals);
    WaveSums& sums = summing.sums;
    u32 stage = 0;
    Step next;
    if constexpr (!Config::sliced) next.read(lds, 0);
    if constexpr (Config::sliced) {
        MT_ROLLED_FOR (u32 left = count; left > 0; --left) {
            multiply_slices(lds + stage, wave_row(), wave_column(), sums);
            if constexpr (Config::stages == 1) block_barrier();
            else stage = stage_bytes - stage;
            a.write(lds + stage), b.write(lds + stage);
            a.fetch(left > 2), b.fetch(left > 2);
            block_barrier();
        }
    } else if constexpr (Config::interleaved) {
        MT_ROLLED_FOR (u32 left = count; left > 0; --left) {
            const u32 other = Config::stages == 1 ? 0 : stage_bytes - stage;
            summing.begin_iteration(lds, left, first + count - left);
            InterleavedIteration{a, b, next, sums, lds + stage, lds + other, left > 2}.run();
            summing.end_iteration(lds, left);
            stage = other;
        }
    } else {
        MT_ROLLED_FOR (u32 left = count; left > 0; --left) {
            summing.begin_iteration(lds, left, first + count - left);
            MT_UNROLLED_FOR (u32 step = 1; step < Config::steps; ++step) {
                const Step now = next;
                next.read(lds + stage, step);
                now.multiply<0, Step::instructions>(sums);
            }
            // The last step's operands are in registers, so its arithmetic covers the refill.
            const Step now = next;
            if constexpr (Config::stages == 1) block_barrier();
            else stage = stage_bytes - stage;
            // NVIDIA's compiler would hoist the refill's conversions up to their loads, but for the
            // branch.
            if (!Config::skewed || left > 1) {
                a.write(lds + stage), b.write(lds + stage);
                keep_order();
                a.fetch(left > 2), b.fetch(left > 2);
            }
            keep_order();
            now.multiply<0, Step::instructions / 2>(sums);
            block_barrier();
            next.read(lds + stage, 0);
            now.multiply<Step::instructions / 2, Step::instructions>(sums);
            summing.end_iteration(lds, left);
        }
    }
    block_barrier();
}

// What a wave puts in LDS at a time: `piece_atoms` atoms down, and one across.
struct WavePiece {
    static constexpr u32 rows_per_result = Config::interleaved_gate ? 2 : 1;
    static constexpr u32 rows = Config::piece_atoms * Config::atom_m / rows_per_result,
                         columns = Config::atom_n;
    static constexpr u32 pitch = Config::piece_pitch, gate_offset = Config::piece_elements;
    static constexpr bool alternate = Config::interleaved_gate;
    static constexpr bool pairs_runs =
        sizeof(Scalar) == 4 && !Config::gated && !Config::wide_offsets && !Config::few_registers;
    static constexpr bool stores_bare = !Config::wide_offsets;
    // The waves may cover more than the tile.
    static constexpr bool masked = Config::guarded ||
                                   Config::waves_m * wave_rows != Config::A::rows ||
                                   Config::waves_n * wave_columns != Config::B::rows;
};

MT_DEVICE void store_sums(const GemmArgs& args, const Destination& to, u8* lds,
                          const WaveSums& sums) {
    constexpr u32 pieces_down = a_atoms / Config::piece_atoms,
                  pieces = pieces_down * Config::atoms_n;
    constexpr u32 matrices = Config::atoms_m / a_atoms;
    const u32 thread = reread(thread_index()), lane = thread % Config::wave_size;
    u8* const piece =
        lds + thread / Config::wave_size * matrices * Config::piece_elements * sizeof(Sum);
    const auto put_atom = [&](const AtomSums& atom, u32 corner) {
        MT_UNROLLED_FOR (u32 i = 0; i < Config::atom_sums; i += sum_run) {
            Array<Sum, sum_run> run;
            MT_UNROLLED_FOR (u32 r = 0; r < sum_run; ++r) run[r] = atom.value(i + r);
            store_lds(piece + (corner + sum_column(lane, i) * WavePiece::pitch + sum_row(lane, i)) *
                                  sizeof(Sum),
                      run);
        }
    };
    MT_ROLLED_FOR (u32 index = 0; index < pieces; ++index) {
        // Registers cannot be indexed, so each piece has code of its own.
        MT_UNROLLED_FOR (u32 known = 0; known < pieces; ++known) {
            if (known != index) continue;
            MT_UNROLLED_FOR (u32 matrix = 0; matrix < matrices; ++matrix)
                MT_UNROLLED_FOR (u32 atom = 0; atom < Config::piece_atoms; ++atom) {
                    const u32 i =
                        matrix * a_atoms + known % pieces_down * Config::piece_atoms + atom;
                    put_atom(sums[known / pieces_down][i],
                             matrix * WavePiece::gate_offset + atom * Config::atom_m);
                }
        }
        wave_barrier();
        const u32 row = to.row + wave_row(thread) / WavePiece::rows_per_result +
                        index % pieces_down * WavePiece::rows;
        const u32 column =
            to.column + wave_column(thread) + index / pieces_down * WavePiece::columns;
        store_piece<WavePiece>(reread(args), to, piece, row, column);
        wave_barrier();
    }
    block_barrier();
}

// Blocks are dealt to chiplets in turn. This gives each chiplet, and so each L2 cache, a run of
// neighbouring tiles.
MT_DEVICE u32 worker_index(u32 workers, const Divisor& chiplets) {
    if constexpr (!Config::has_chiplets) return block_index();
    const u32 place_in_run = divide(block_index(), chiplets);
    const u32 chiplet = block_index() - place_in_run * chiplets.value;
    // The first chiplets' runs are one longer.
    const u32 run_length = divide(workers, chiplets);
    const u32 longer_runs = workers - run_length * chiplets.value;
    return chiplet * run_length + least(chiplet, longer_runs) + place_in_run;
}

MT_DEVICE void run(const StagedArgs& all, u8* lds) {
    // This comes first among the arguments, as `reread` needs.
    const GemmArgs& args = all.gemm;
    prefetch_arguments(all);
    await_earlier_kernels();
    constexpr bool shares_plans = Config::sliced || same<Input, f32> || same<Input, c32>;
    if (shares_plans && !Config::wide_offsets && !has_work(args.scheduler, Config::sliced)) return;
    const u32 worker = worker_index(args.scheduler.workers, all.chiplets);
    for (Segments segment(args.scheduler, worker); segment.next();) {
        Tile tile;
        if constexpr (Config::grouped) {
            const GroupJob job = find_in_groups(reread(args), segment.tile);
            if (job.is_empty) continue;
            tile = job.tile, segment.count = group_iterations(reread(args).scheduler, tile);
        } else {
            tile = locate_tile(reread(args).scheduler, segment.tile);
        }
        WaveSums sums{};
        if (segment.count > 0 && !is_alpha_zero_on_device(reread(args).epilogue))
            multiply_segment(reread(args), tile, segment.first, segment.count, lds, sums);
        store_sums(args, destination_of(reread(args), tile, segment.slot), lds, sums);
    }
}
