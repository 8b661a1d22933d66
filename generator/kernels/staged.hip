// The portable loop. While the waves multiply one tile from LDS, the next waits in registers and
// the one after is on its way from memory.

constexpr u32 wave_rows = Config::atoms_m * Config::atom_m, wave_columns = Config::atoms_n * Config::atom_n;
constexpr u32 stage_bytes = Config::stage_elements * sizeof(Staged);

using WaveSums = Array<Array<AtomSums, Config::atoms_m>, Config::atoms_n>;

MT_DEVICE u32 wave_index() { return thread_index() / Config::wave_size; }
MT_DEVICE u32 wave_row() { return wave_index() % Config::waves_m * wave_rows; }
MT_DEVICE u32 wave_column() { return wave_index() / Config::waves_m * wave_columns; }

// A wave's operands for one step along k.
struct Step {
    static constexpr u32 turns = Config::lane_depth * Config::k_groups / Config::atom_k;
    static constexpr u32 instructions = turns * parts * parts * Config::atoms_n * Config::atoms_m;

    Fragment<Config::A> a[Config::atoms_m];
    Fragment<Config::B> b[Config::atoms_n];

    MT_DEVICE void read(const u8* stage, u32 step) {
        MT_UNROLL for (u32 i = 0; i < Config::atoms_m; ++i) a[i].read(stage, wave_row() + i * Config::atom_m, step);
        MT_UNROLL for (u32 j = 0; j < Config::atoms_n; ++j) b[j].read(stage, wave_column() + j * Config::atom_n, step);
    }

    template <u32 First, u32 End> MT_DEVICE void multiply(WaveSums& sums) const {
        MT_UNROLL for (u32 index = First; index < End; ++index) {
            const u32 i = index % Config::atoms_m, j = index / Config::atoms_m % Config::atoms_n;
            const u32 pass = index / (Config::atoms_m * Config::atoms_n);
            sums[j][i].add(a[i], b[j], pass / (parts * parts), pass % (parts * parts));
        }
    }
};

MT_DEVICE void multiply_segment(const GemmArgs& args, Place place, u32 first, u32 count, u8* lds, WaveSums& sums) {
    const u32 k = first * Config::depth;
    Loader<Config::A> a(entry_address<Input>(args.a, args.stride_a, place.entry, args.flags & A_POINTERS),
                        args.lda, place.row, args.m, k, args.flags & CONJUGATE_A);
    Loader<Config::B> b(entry_address<Input>(args.b, args.stride_b, place.entry, args.flags & B_POINTERS),
                        args.ldb, place.column, args.n, k, args.flags & CONJUGATE_B);

    // The last tile, the only one that can be ragged, goes first, so the loop has no guards.
    const u32 tail_depth = args.k - k - (count - 1) * Config::depth;
    a.fetch_tail(count - 1, tail_depth), b.fetch_tail(count - 1, tail_depth);
    a.write(lds), b.write(lds);
    a.fetch(count > 1), b.fetch(count > 1);
    block_barrier();

    u32 stage = 0;
    Step next;
    next.read(lds, 0);
    MT_ROLLED for (u32 left = count; left > 0; --left) {
        MT_UNROLL for (u32 step = 1; step < Config::steps; ++step) {
            const Step now = next;
            next.read(lds + stage, step);
            now.multiply<0, Step::instructions>(sums);
        }
        // The last step's operands are in registers, so its arithmetic covers the refill.
        const Step now = next;
        if constexpr (Config::stages == 1) block_barrier();
        else stage = stage_bytes - stage;
        a.write(lds + stage), b.write(lds + stage);
        a.fetch(left > 2), b.fetch(left > 2);
        now.multiply<0, Step::instructions / 2>(sums);
        block_barrier();
        next.read(lds + stage, 0);
        now.multiply<Step::instructions / 2, Step::instructions>(sums);
    }
    block_barrier();
}

MT_DEVICE void send_sums(const GemmArgs& args, const Destination& to, u8* lds, const WaveSums& sums) {
    constexpr u32 piece_rows = Config::piece_atoms * Config::atom_m, down = Config::atoms_m / Config::piece_atoms;
    constexpr bool padded = Config::waves_m * wave_rows != Config::A::rows || Config::waves_n * wave_columns != Config::B::rows;
    const u32 lane = thread_index() % Config::wave_size;
    u8* piece = lds + wave_index() * Config::atom_n * Config::piece_pitch * sizeof(Sum);
    MT_ROLLED for (u32 turn = 0; turn < down * Config::atoms_n; ++turn) {
        // Registers cannot be indexed, so each piece has code of its own.
        MT_UNROLL for (u32 which = 0; which < down * Config::atoms_n; ++which) {
            if (which != turn) continue;
            MT_UNROLL for (u32 atom = 0; atom < Config::piece_atoms; ++atom)
                MT_UNROLL for (u32 i = 0; i < Config::atom_sums; i += sum_run) {
                    Array<Sum, sum_run> run;
                    MT_UNROLL for (u32 r = 0; r < sum_run; ++r) run[r] = sums[which / down][which % down * Config::piece_atoms + atom].value(i + r);
                    store_lds(piece + (sum_column(lane, i) * Config::piece_pitch + atom * Config::atom_m + sum_row(lane, i)) * sizeof(Sum), run);
                }
        }
        wave_barrier();
        send_piece<piece_rows, Config::atom_n, Config::piece_pitch, Config::guarded || padded>(
            args, to, piece, to.row + wave_row() + turn % down * piece_rows, to.column + wave_column() + turn / down * Config::atom_n);
        wave_barrier();
    }
    block_barrier();
}

// Blocks are dealt to chiplets in turn. This gives each chiplet, and so each L2 cache, a run of
// neighbouring tiles.
MT_DEVICE u32 worker_index() {
    const u32 chiplet = block_index() % Config::chiplets;
    return chiplet * (block_count() / Config::chiplets) + least(chiplet, block_count() % Config::chiplets) + block_index() / Config::chiplets;
}

MT_DEVICE void run(const GemmArgs& args, u8* lds) {
    await_earlier_kernels();
    for (Segments segment(args, worker_index(), block_count()); segment.next();) {
        const Place place = place_of(args, segment.tile);
        WaveSums sums{};
        if (segment.count > 0) multiply_segment(args, place, segment.first, segment.count, lds, sums);
        send_sums(args, destination_of(args, place, segment.slot), lds, sums);
    }
}
