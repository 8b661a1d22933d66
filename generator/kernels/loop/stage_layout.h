// How the portable loop keeps an operand in LDS. "Rows" run along m for A and along n for B;
// `Side` is the runtime's `StagedOperand`.

#include "arguments.h"

// An element as LDS holds it: converted to what the instruction reads.
using Staged = Either<is_complex<Input>, Complex<Operand>, Operand>;
constexpr u32 cell_elements = Config::cell_depth * Config::cell_rows;
constexpr u32 cell_bytes = cell_elements * sizeof(Staged);
// This many cells span the LDS banks, so a swizzle permutes cells within such a group.
constexpr u32 swizzle_cells = 8;

// An element's value, for the loop. AMD's compiler would branch on each fp8 element in `value_of`,
// and NVIDIA's would spill a loop with block scales.
template <class T> MT_DEVICE auto staged_value(T x) { return value_of(x); }
template <u32 FractionBits, u32 Bias, bool Fnuz>
MT_DEVICE f32 staged_value(Float8<FractionBits, Bias, Fnuz> x) {
    constexpr bool has_room = Config::skewed && !Config::block_scaled;
    if constexpr (has_room || same<decltype(x), f8e5m2>) return value_of(x);
    else return branchless_value_of(x);
}

// The cell that holds `row`, among those of its k. It is shifted or permuted to avoid bank
// conflicts, by a term for k and one for the row.
template <class Side> MT_DEVICE u32 swizzled_cell(u32 row, u32 k) {
    constexpr u32 left = Side::swizzle_rotation, right = 3 - left;
    u32 cell = row / Config::cell_rows;
    const u32 by_k = Side::k_major || Config::cell_rows == 1 ? k / Side::swizzle_depth : 0;
    if constexpr (Config::skewed) {
        cell += (by_k << left) + (by_k >> right) +
                (Side::swizzle_row_mask ? cell / Side::swizzle_rows : 0);
    } else if constexpr (Config::swizzle) {
        const u32 three_bits = by_k % swizzle_cells;
        cell ^= (three_bits << left | three_bits >> right) % swizzle_cells;
        cell ^= cell / Side::swizzle_rows & Side::swizzle_row_mask;
    }
    return cell;
}

// Bytes from an operand's start to the element at `row` and `k`, which is in `cell` of that k.
template <class Side> MT_DEVICE u32 element_offset(u32 cell, u32 row, u32 k) {
    const u32 cells = k / Config::cell_depth * (Side::lds_rows / Config::cell_rows) + cell;
    return (cells * cell_elements + k % Config::cell_depth +
            row % Config::cell_rows * Config::cell_depth) *
           sizeof(Staged);
}

template <class Side> MT_DEVICE u32 swizzled_offset(u32 row, u32 k) {
    return element_offset<Side>(swizzled_cell<Side>(row, k), row, k);
}

// Where `row + further` and `k + deeper` lie in a stage. `k` and `deeper` have no bit in common.
// The constants go into the instruction's offset as far as the swizzle allows; compilers would
// otherwise keep a register for each address.
template <class Side, class Byte>
MT_DEVICE Byte* lds_address(Byte* stage, u32 row, u32 further, u32 k, u32 deeper) {
    constexpr u32 start = Side::lds_offset * sizeof(Staged);
    // The rows after which the swizzle repeats.
    constexpr u32 period =
        Side::swizzle_rows * (Config::skewed ? 1 : Side::swizzle_row_mask + 1) * Config::cell_rows;
    const u32 rest = further % period;
    if constexpr (Config::skewed)
        return stage + swizzled_offset<Side>(row + rest, k) +
               (start + swizzled_offset<Side>(further - rest, deeper));
    const u32 swizzled_deeper = deeper / Side::swizzle_depth % swizzle_cells * Side::swizzle_depth;
    const u32 cell = swizzled_cell<Side>(row + rest, k | swizzled_deeper);
    const u32 whole_periods = (further - rest) / Config::cell_rows;
    return stage + element_offset<Side>(cell, row + rest, k) +
           (start + element_offset<Side>(whole_periods, 0, deeper));
}

// From A's tile to a separate gate's, which has the same layout.
constexpr u32 gate_offset_bytes = Config::gate_offset * sizeof(Staged);
