// The epilogue's terms, in the layout of wgmma's accumulators.

#include "epilogue/warp_tile.h"
#include "loop/tma_ring.h"

// A warp's part of a vector. Along the tall side each lane loads its own elements. Along the wide
// side lane l loads elements 2 l and 2 l + 1 of every 64, and shuffles hand them round.
template <bool ByColumn, class Narrow> class WarpVector {
    static constexpr bool is_wide = ByColumn == Config::swapped;
    static constexpr u32 pairs = is_wide ? (result_width + 63) / 64 : result_slabs;

    // As loaded, since converting them would wait for the loads.
    Words<4> bits[pairs][2];

  public:
    // The lane's element for each of its results.
    struct ByResult {
        f32 at[is_wide ? result_width / 4 : 2 * pairs];

        MT_DEVICE f32 operator[](u32 i) const {
            return is_wide ? at[i % slab_results / 4 * 2 + i % 2]
                           : at[i / slab_results * 2 + i / 2 % 2];
        }
    };

    // Starts the loads. Its elements are f32 or `Narrow`, and all `absent` if its address is 0.
    MT_DEVICE void fetch(u64 address, bool is_f32, f32 absent, const WarpTile& warp) {
        const u32 last = (ByColumn ? warp.tile.n : warp.tile.m) - 1;
        MT_UNROLLED_FOR (u32 i = 0; i < 2 * pairs; ++i) {
            const u32 first = is_wide ? warp.wide_start + 2 * warp.lane + i % 2
                                      : warp.tall_start + warp.lane_tall() + i % 2 * 8;
            const u64 index = least(first + i / 2 * 64, last);
            Words<4>& to = bits[i / 2][i % 2] = {bit_cast<u32>(absent)};
            if (!address) continue;
            read_global_if<4>(is_f32, address + index * sizeof(f32), 0, 0, to);
            if constexpr (sizeof(Narrow) == 2)
                read_global_if<2>(!is_f32, address + index * sizeof(Narrow), 0, 0, to);
        }
    }

    MT_DEVICE ByResult by_result(bool is_f32, u32 lane) const {
        f32 own[2 * pairs];
        MT_UNROLLED_FOR (u32 i = 0; i < 2 * pairs; ++i) {
            const u32 word = bits[i / 2][i % 2][0];
            own[i] = bit_cast<f32>(word);
            if constexpr (sizeof(Narrow) == 2)
                own[i] = is_f32 ? own[i] : value_of(Narrow{u16(word)});
        }
        ByResult all;
        MT_UNROLLED_FOR (u32 i = 0; i < sizeof(all) / sizeof(f32); ++i) {
            if constexpr (is_wide) {
                // Eight groups of 8 make 64, and four lanes hold each.
                const u32 group = i / 2, source = group % 8 * 4 + lane % 4;
                all.at[i] =
                    bit_cast<f32>(from_lane(bit_cast<u32>(own[group / 8 * 2 + i % 2]), source));
            } else {
                all.at[i] = own[i];
            }
        }
        return all;
    }
};

// The block's tile of C where the producer put it, indexed as a lane's results are.
template <class T> struct StagedC {
    const u8* lds;
    u32 first_stage;
    // The lane's first result, within the block's tile.
    u32 tall, wide;

    MT_DEVICE T operator[](u32 i) const {
        constexpr u32 box_rows = line_bytes / sizeof(T);
        // Unless the operands are swapped, a pair lies in one column and takes one load.
        constexpr u32 together = Config::swapped ? 1 : 2;
        const u32 first = i - i % together;
        const u32 row = Config::swapped ? tall + tall_step(first) : wide + wide_step(first);
        const u32 column = Config::swapped ? wide + wide_step(first) : tall + tall_step(first);
        const u32 box = (Config::swapped ? row : wide_step(first)) / box_rows;
        const u32 unwrapped = first_stage + box / Config::c_boxes_per_stage;
        const u32 stage = unwrapped < Config::stages ? unwrapped : unwrapped - Config::stages;
        const u32 box_start =
            stage * Config::stage_bytes + box % Config::c_boxes_per_stage * c_box_bytes;
        const u32 swizzle = (Config::swapped ? wide + i % 2 : tall) % 8 * 16;
        const u32 in_line = row % box_rows * sizeof(T) ^ swizzle;
        return load_lds<Array<T, together>>(lds + box_start + column * line_bytes +
                                            in_line)[i % together];
    }
};

// The vectors of a warp's part of a tile. A kernel has the code for all but a bias by rows only if
// it `takes_vectors`.
template <class T> class WarpVectors {
    WarpVector<false, T> row_bias[products];
    WarpVector<true, T> column_bias[products];
    WarpVector<false, f32> row_scales[products];
    WarpVector<true, f32> column_scales;

    MT_DEVICE static u64 only_if(bool condition, u64 address) { return condition ? address : 0; }

  public:
    MT_DEVICE void fetch(const EpilogueArgs& args, const WarpTile& warp) {
        const bool is_f32 = args.flags & BIAS_IS_F32, by_column = args.flags & BIAS_PER_COLUMN;
        const u32 group = warp.tile.group();
        MT_UNROLLED_FOR (u32 product = 0; product < products; ++product) {
            const u64 bias = bias_of(args, product, group);
            row_bias[product].fetch(only_if(!by_column, bias), is_f32, 0, warp);
            if constexpr (Config::takes_vectors) {
                const u64 scales = scale_a_of(args, product, group);
                column_bias[product].fetch(only_if(by_column, bias), is_f32, 0, warp);
                row_scales[product].fetch(only_if(args.flags & SCALE_A_VECTOR, scales), true, 1,
                                          warp);
            }
        }
        if constexpr (Config::takes_vectors)
            column_scales.fetch(only_if(args.flags & SCALE_B_VECTOR, scale_b_of(args, group)), true,
                                1, warp);
    }

    // A vector by rows and one by columns, as one term.
    template <class Rows, class Columns, bool Multiplied> struct Both {
        Rows rows;
        Columns columns;

        MT_DEVICE f32 operator[](u32 i) const {
            return Multiplied ? rows[i] * columns[i] : rows[i] + columns[i];
        }
    };

    // For `add_terms`.
    struct Terms {
        static constexpr bool has_scales = Config::takes_vectors, has_c = c_stages > 0;

        const WarpVectors& vectors;
        const EpilogueArgs& args;
        StagedC<T> staged_c;
        u32 lane;

        MT_DEVICE auto scales(u32 product) const {
            auto rows = vectors.row_scales[product].by_result(true, lane);
            auto columns = vectors.column_scales.by_result(true, lane);
            return Both<decltype(rows), decltype(columns), true>{rows, columns};
        }

        MT_DEVICE auto bias(u32 product) const {
            const bool is_f32 = args.flags & BIAS_IS_F32;
            auto rows = vectors.row_bias[product].by_result(is_f32, lane);
            if constexpr (Config::takes_vectors) {
                auto columns = vectors.column_bias[product].by_result(is_f32, lane);
                return Both<decltype(rows), decltype(columns), false>{rows, columns};
            } else {
                return rows;
            }
        }

        MT_DEVICE StagedC<T> c() const { return staged_c; }
    };
};
