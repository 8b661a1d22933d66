// Where a tile's block scales lie. Its lines are numbered through A's rows, then any gate's, and
// then B's columns.

#include "scheduler.h"

constexpr u32 block_shift = 7;

// One line's scales.
struct ScaleLine {
    u64 first;
    // Elements from one block's to the next.
    u32 stride;

    MT_DEVICE u64 address(u32 block) const {
        return first + u64(block * u32(sizeof(f32))) * stride;
    }
};

// For `Rows` of each of `Matrices` on A's side, and `Columns` of B.
template <u32 Matrices, u32 Rows, u32 Columns> struct ScaleLines {
    static constexpr u32 count = Matrices * Rows + Columns;

    // Lines past the matrix's end repeat its last.
    MT_DEVICE static ScaleLine find(const GemmArgs& args, const Tile& tile, u32 line) {
        const LoopArgs& loop = args.factors;
        const auto address = [&](const BlockScaleArgs& scales, u32 flags, u32 pitch, u32 line) {
            const u32 index = flags & LINES_SHARE_SCALES ? line >> block_shift : line;
            return scales.address + u64(tile.group()) * pitch +
                   u64(index) * scales.line_stride * sizeof(f32);
        };
        const u32 row = least(tile.row + line % Rows, tile.m - 1),
                  column = least(tile.column + line - Matrices * Rows, tile.n - 1);
        const u32 pitch_a = args.epilogue.scale_a_pitch, pitch_b = args.epilogue.scale_b_pitch;
        const u64 of_a = address(loop.scales_a, loop.a.flags, pitch_a, row),
                  of_gate = address(loop.gate_scales, loop.a.flags, pitch_a, row),
                  of_b = address(loop.scales_b, loop.b.flags, pitch_b, column);
        const bool is_b = line >= Matrices * Rows;
        return {is_b          ? of_b
                : line < Rows ? of_a
                              : of_gate,
                is_b * loop.scales_b.block_stride + !is_b * loop.scales_a.block_stride};
    }
};
