// Takes a warp's sums from Hopper's loop to D. The host chooses, for a whole launch, between
// applying the epilogue in the accumulators and the slower path through shared memory.
//
// A tile's last store steps can wait in spare registers, and go out under the next tile's wgmmas.
// Where the activation is costly they wait as its arguments, so that it runs there too.

#include "epilogue/store_mapped.h"
#include "epilogue/store_realigned.h"
#include "epilogue/store_sums.h"
#include "epilogue/store_swapped.h"
#include "epilogue/warp_terms.h"
#include "loop/tma_queue.h"

// A template, so that the store paths that an output type cannot take are never compiled.
template <class T> class WarpEpilogue {
    // An i32 result takes these paths only as the bare sum.
    static constexpr bool is_bare = same<T, i32>;
    using Value = Either<is_bare, i32, f32>;
    using Values = Products<Value, lane_results>;
    using Pair = Words<2 * sizeof(T)>;
    using Stores = MappedStores<Either<Config::stores_from_accumulators, T, f32>>;

    static constexpr u32 first_held_step = Stores::steps - Config::held_steps;
    static constexpr u32 first_held_pair =
        first_held_step * Stores::step_chunks * Stores::chunk_pairs;
    static constexpr u32 held_chunks = Config::held_steps * Stores::step_chunks;
    static constexpr u32 held_pairs = held_chunks * Stores::chunk_pairs;
    // What goes out under one iteration. A whole step's activations would outlast its wgmmas.
    static constexpr u32 iteration_chunks = Config::holds_sums ? 1 : Stores::step_chunks;
    using Held = Array<Either<Config::holds_sums, Products<Value, 2>, Pair>, most(held_pairs, 1u)>;
    using Sums = Products<Sum, lane_results>;

    const TmaArgs& args;
    const u8* const lds;
    const u32 warp_index;

    Weights<Either<is_complex<Scalar>, Scalar, f32>> weights;

    WarpTile warp;
    u32 slot;
    WarpVectors<T> vectors;
    Stores stores;
    Held held{};
    // The next of the held chunks to go out.
    u32 next_chunk = held_chunks;

    MT_DEVICE static Pair pack(Value first, Value second) {
        if constexpr (sizeof(T) == 2) return {pack_halves<same<T, bf16>>(first, second)};
        else return {bit_cast<u32>(first), bit_cast<u32>(second)};
    }

    template <u32 Count>
    MT_DEVICE static Pair finished_pair(const Products<Value, Count>& x, u32 pair) {
        const auto result = [&](u32 i) {
            Value value = x[0][i], activated = x[activated_product][i];
            if constexpr (is_bare) {
                return value;
            } else {
                // The compiler would start every activation before the loop that stores them.
                if constexpr (Config::activation != NONE || Config::gated) pin(activated);
                return finish(value, activated, Config::activation);
            }
        };
        return pack(result(2 * pair), result(2 * pair + 1));
    }

    // A TMA store writes whole chunks of 16 bytes, and stops at D's end but not at a group's.
    MT_DEVICE bool can_map(const MatrixArgs& matrix) const {
        constexpr u32 columns = (result_slabs - 1) * slab_lines + warp_lines;
        const bool crosses_group = Config::cuts_n && warp.tall_start < warp.tile.n &&
                                   warp.tall_start + columns > warp.tile.n;
        const bool ends_on_chunk = !Config::cuts_m && warp.tile.m * sizeof(T) % 16 == 0;
        return matrix.flags & MAPPED && !crosses_group &&
               (warp.wide_start + result_width <= warp.tile.m || ends_on_chunk);
    }

    // Stores D or aux, where `pair` gives a pair's bytes by its number. If it `can_map`, only the
    // steps before `end` go.
    template <class Pairs>
    MT_DEVICE void store_pairs(const MatrixArgs& matrix, const TensorMap& map, u32 end,
                               Pairs pair) {
        const EpilogueArgs& epilogue = args.gemm.epilogue;
        if constexpr (Config::swapped)
            store_swapped<T>(epilogue, warp, entry_address<T>(matrix, warp.tile), matrix.ld, pair);
        else if (can_map(matrix)) stores.store(warp, map, end, pair);
        else
            store_realigned<T>(epilogue, warp, entry_address<T>(matrix, warp.tile), matrix.ld,
                               pair);
    }

    MT_DEVICE void add_terms_through_ring(Values& x, Ring& ring, bool with_c) const {
        const u32 tall = warp_start(warp_index) + warp.lane_tall();
        const StagedC<T> c{lds, ring.stage, tall, warp.lane_wide()};
        if (with_c) {
            Ring ahead = ring;
            MT_UNROLLED_FOR (u32 i = 0; i < c_stages; ++i, ahead.advance()) ahead.await_full();
        }
        add_terms(x, weights,
                  typename WarpVectors<T>::Terms{vectors, args.gemm.epilogue, c, warp.lane});
        if (with_c) {
            // Without the fence, TMA could overwrite a released stage before it has been read.
            fence_for_tma();
            wave_barrier();
            MT_UNROLLED_FOR (u32 i = 0; i < c_stages; ++i, ring.advance()) release(ring.empty());
        }
    }

    MT_DEVICE void store_from_accumulators(Values& x, Ring& ring, bool with_c, bool may_hold) {
        const EpilogueArgs& epilogue = args.gemm.epilogue;
        if constexpr (!is_bare) add_terms_through_ring(x, ring, with_c);
        if constexpr (Config::writes_aux) {
            const auto& argument = x[activated_product];
            store_pairs(epilogue.aux, args.map_aux, Stores::steps,
                        [&](u32 pair) { return pack(argument[2 * pair], argument[2 * pair + 1]); });
        }
        // Held stores decide which copy of the loop a warp runs, and a warpgroup must execute each
        // wgmma together. So no warp holds any where a group's end keeps one of them from it.
        const bool warps_agree = !Config::cuts_n || block_columns(warp.tile) == Config::B::rows;
        const bool holds = Config::held_steps > 0 && may_hold && warps_agree && can_map(epilogue.d);
        store_pairs(epilogue.d, args.map_d, holds ? first_held_step : Stores::steps,
                    [&](u32 pair) { return finished_pair(x, pair); });
        if (holds) next_chunk = 0;
    }

    MT_DEVICE void hold_pairs(const Values& x) {
        // A plain copy would be left in the accumulator's register, and spill later.
        const u32 unknown_zero = args.gemm.epilogue.d.zero;
        MT_UNROLLED_FOR (u32 pair = 0; pair < held_pairs; ++pair) {
            const u32 number = first_held_pair + pair;
            if constexpr (Config::holds_sums) {
                MT_UNROLLED_FOR (u32 product = 0; product < products; ++product)
                    MT_UNROLLED_FOR (u32 i = 0; i < 2; ++i)
                        held[pair][product][i] =
                            bit_cast<f32>(bit_cast<u32>(x[product][2 * number + i]) ^ unknown_zero);
            } else {
                held[pair] = finished_pair(x, number);
                if constexpr (sizeof(T) == 4)
                    held[pair] = {held[pair][0] ^ unknown_zero, held[pair][1] ^ unknown_zero};
            }
        }
    }

    // Registers cannot be indexed, so each part has code of its own. It is found by halving, since
    // a branch past each of the others would take longer than the part.
    template <u32 First, u32 End> MT_DEVICE void stage_held(u32 chunk) const {
        if constexpr (First + 1 < End) {
            constexpr u32 middle = (First + End) / 2;
            if (chunk < middle * iteration_chunks) stage_held<First, middle>(chunk);
            else stage_held<middle, End>(chunk);
        } else {
            const auto pair = [&](u32 number) {
                if constexpr (Config::holds_sums) return finished_pair(held[number], 0);
                else return held[number];
            };
            MT_UNROLLED_FOR (u32 i = First * iteration_chunks; i < End * iteration_chunks; ++i)
                stores.stage_chunk(warp, i % Stores::step_chunks, i * Stores::chunk_pairs, pair);
        }
    }

  public:
    // Short tiles wait on memory, and holding their stores back only slows them. In groups of k,
    // which mix short tiles with long ones, all gain by it. An activation that outlasts the next
    // tile's iterations takes twice as long as it would have at once.
    static constexpr u32 least_holding_iterations =
        most(Config::holds_sums ? held_chunks + 2 : 0, 5u);

    MT_DEVICE WarpEpilogue(const TmaArgs& args, u8* lds, u32 warp_index)
        : args(args), lds(lds), warp_index(warp_index), weights(args.gemm.epilogue, 0) {
        warp.staging = lds + Config::staging_offset + warp_index * Config::warp_staging_bytes;
    }

    // Everything that needs no sums, so that it can run under the wgmmas.
    MT_DEVICE void prepare(const Tile& tile, u32 segment_slot) {
        // Otherwise every address that follows from the lane would be kept from tile to tile.
        warp.thread = thread_index();
        pin(warp.thread);
        warp.lane = warp.thread % 32;
        warp.tile = tile;
        slot = segment_slot;
        // They would take registers from what is held, and a group has its own.
        if constexpr (Config::held_steps > 0 || Config::grouped)
            weights = decltype(weights)(args.gemm.epilogue, tile.group());
        const u32 row = tile.row + rank_m() * Config::block_rows, column = block_column(tile);
        warp.tall_start = (Config::swapped ? row : column) + warp_start(warp_index);
        warp.wide_start = Config::swapped ? column : row;
        if constexpr (Config::stores_from_accumulators && !is_bare)
            vectors.fetch(args.gemm.epilogue, warp);
    }

    // Stores a tile, or begins to if it `may_hold`, and returns what `hold` needs. If the tile
    // comes `with_c`, that is in the ring's next stages.
    MT_DEVICE Values store(const WarpSums& accumulators, Ring& ring, bool with_c, bool may_hold) {
        const GemmArgs& gemm = args.gemm;
        const Sums sums = sort_sums(accumulators, gemm.epilogue, warp.lane);
        if constexpr (Config::stores_from_accumulators) {
            if (slot == Segments::whole && gemm.epilogue.flags & IN_ACCUMULATORS &&
                !needs_element_masks(warp.tile)) {
                Values x;
                MT_UNROLLED_FOR (u32 product = 0; product < products; ++product)
                    MT_UNROLLED_FOR (u32 i = 0; i < lane_results; ++i)
                        x[product][i] = convert<Value>(sums[product][i]);
                store_from_accumulators(x, ring, with_c, may_hold);
                return x;
            }
        }
        if (slot == Segments::whole) store_in_pieces(gemm, warp, sums);
        else store_partial(gemm, warp, slot_address(gemm.scheduler, slot), sums);
        if constexpr (Config::held_steps > 0) return bit_cast<Values>(sums);
        else return {};
    }

    // Moves the last steps out of the accumulators. That is done whether or not they are still to
    // be stored, or the compiler would keep their registers taken throughout every store path.
    MT_DEVICE void hold(const Values& x) {
        if constexpr (Config::held_steps > 0) hold_pairs(x);
    }

    MT_DEVICE bool holds_stores() const { return next_chunk < held_chunks; }

    // Stores one iteration's part of what is held.
    MT_DEVICE void store_held() {
        const u32 chunk = next_chunk, step = first_held_step + chunk / Stores::step_chunks;
        next_chunk += iteration_chunks;
        if (!Stores::exists(warp, step)) return;
        if (!Config::holds_sums || chunk % Stores::step_chunks == 0) stores.begin_step();
        stage_held<0, most(held_chunks / iteration_chunks, 1u)>(chunk);
        if (!Config::holds_sums || next_chunk % Stores::step_chunks == 0)
            stores.end_step(warp, step, args.map_d);
    }
};
