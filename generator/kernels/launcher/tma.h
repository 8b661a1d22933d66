// Launches the TMA loop, with as many blocks as the device holds at once.

#include "launcher/gemm_args.h"

static inline bool suits_tma(const CallMatrix& matrix) {
    return matrix.is_aligned(16) && matrix.span_bytes() < 0x1p40;
}

// Describes a matrix to TMA, which moves boxes of `box_rows` parts by `box_columns`.
static inline Status describe(TensorMap& map, const CallMatrix& matrix, u32 box_rows,
                              u32 box_columns, bool is_tf32 = false) {
    const u32 part = matrix.part_bytes();
    const u64 column_bytes = matrix.rows * matrix.element_bytes;
    // The driver wants a valid pitch even along a side of one.
    const u64 column_pitch =
        matrix.columns > 1 ? matrix.ld * matrix.element_bytes : pieces(column_bytes, 16) * 16;
    const bool has_entries = matrix.entries > 1 && matrix.stride > 0;
    const cuuint64_t sides[] = {column_bytes / part, u64(matrix.columns),
                                has_entries ? u64(matrix.entries) : 1};
    const cuuint64_t pitches[] = {
        column_pitch, has_entries ? matrix.stride * matrix.element_bytes : column_pitch};
    const cuuint32_t box[] = {box_rows, box_columns, 1}, steps[] = {1, 1, 1};
    // Unsigned integers move bits untouched; the tf32 type rounds on the way in.
    const CUtensorMapDataType type = is_tf32     ? CU_TENSOR_MAP_DATA_TYPE_TFLOAT32
                                     : part == 1 ? CU_TENSOR_MAP_DATA_TYPE_UINT8
                                     : part == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16
                                     : part == 4 ? CU_TENSOR_MAP_DATA_TYPE_UINT32
                                                 : CU_TENSOR_MAP_DATA_TYPE_UINT64;
    const CUtensorMapSwizzle swizzle = box_rows * part == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
                                       : box_rows * part == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                                       : box_rows * part == 32 ? CU_TENSOR_MAP_SWIZZLE_32B
                                                               : CU_TENSOR_MAP_SWIZZLE_NONE;
    CUtensorMap made;
    const CUresult error = cuTensorMapEncodeTiled(
        &made, type, 3, (void*)matrix.address, sides, pitches, box, steps,
        CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
        CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    if (error != CUDA_SUCCESS)
        return Status(Status::failed, "describing %s for TMA: CUDA error %d", matrix.name,
                      int(error));
    std::memcpy(map, &made, sizeof made);
    return {};
}

template <class Tile> static Status describe_factor(FactorMaps& maps, const CallMatrix& factor) {
    if (!factor.is_used) return {};
    // Coordinates are 32-bit, and count each part of a complex element.
    if (!suits_tma(factor) || factor.rows * factor.element_bytes >= i64(1) << 33)
        return refuse("%s is too large for TMA: 2^40 bytes in all, or 2^33 in a column",
                      factor.name);
    const u32 line = Tile::line_bytes / factor.part_bytes(), lines = Tile::lines / Tile::sharers;
    const u32 rest = Tile::k_major ? u32(factor.columns % lines) : 0;
    if (Status status = describe(maps.whole, factor, line, lines, same<Input, tf32>); !status)
        return status;
    return describe(maps.rest, factor, line, rest ? rest : lines, same<Input, tf32>);
}

// Whether the epilogue is the one that is compiled in, and can be applied where wgmma left the
// sums.
static inline bool stores_from_accumulators(const Call& call, const CallMatrices& matrices) {
    const bool by_columns = call.bias && call.bias_per_column;
    const bool is_compiled_in =
        u32(call.activation) == Config::activation && by_columns == Config::takes_vectors;
    // With swapped operands, results leave in whole chunks of 16 bytes.
    const bool in_chunks = matrices.d.is_aligned(16) && call.m * sizeof(Output) % 16 == 0;
    // An i32 is exact only in f64 arithmetic, so there it must be the bare sum.
    const bool is_bare = !call.bias && call.activation == Activation::none && call.alpha == 1;
    const bool lacks_c = matrices.c.is_used && !(Config::c_boxes > 0 && suits_tma(matrices.c));
    return Config::stores_from_accumulators && is_compiled_in && !lacks_c &&
           (!Config::swapped || in_chunks) && (!same<Output, i32> || is_bare);
}

// For a checked call whose D is not empty.
static inline Status launch(const Call& call, Stream stream) {
    static thread_local DeviceFacts device;
    if (Status status = prepare(device); !status) return status;
    const CallMatrices matrices(call);
    const auto& [a, b, c, d] = matrices;
    TmaArgs args{};
    args.gemm = gemm_args(call, device.resident_workers);
    if (Status status = describe_factor<Config::A>(args.maps_a, a); !status) return status;
    if (Status status = describe_factor<Config::B>(args.maps_b, b); !status) return status;

    EpilogueArgs& epilogue = args.gemm.epilogue;
    if (Config::store_rows > 0 && suits_tma(d)) {
        epilogue.d.flags |= MAPPED;
        if (Status status = describe(args.map_d, d, Config::store_rows, Launch::store_columns);
            !status)
            return status;
    }
    if (stores_from_accumulators(call, matrices)) {
        epilogue.flags |= IN_ACCUMULATORS;
        if (c.is_used) {
            epilogue.c.flags |= MAPPED;
            const u32 line = Launch::line_bytes / sizeof(Output);
            if (Status status = describe(args.map_c, c, line, Config::B::rows); !status)
                return status;
        }
    }
    return enqueue(args.gemm.scheduler.workers, &args, stream);
}
