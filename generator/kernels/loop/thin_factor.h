// One thread's part of a factor, on its way from global memory straight into registers.

#include "arguments.h"
#include "memory.h"

// Along each axis the lanes take turns, `run` elements at a time. This is how far a thread's ith
// element lies from its first.
MT_DEVICE u32 lane_offset(u32 i, u32 run, u32 lanes) { return i / run * run * lanes + i % run; }

// The bytes from its ith element to its next, on an axis whose elements lie `pitch` bytes apart.
MT_DEVICE u64 step_after(u32 i, u32 run, u32 lanes, u64 pitch) {
    return (i + 1) % run ? pitch : (run * (lanes - 1) + 1) * pitch;
}

template <u32 Bytes, u32 Alignment> MT_DEVICE Words<Bytes> load_or_zero(bool wanted, u64 address) {
    Words<Bytes> words{};
    if (wanted) words = to_words<Bytes>(load<Unit<Bytes>, Alignment>(address));
    return words;
}

// `Side::lines` rows of A, or columns of B, by `Config::depth`.
template <class Side> class ThinFactor {
    // "Along" is the direction in which memory is contiguous.
    static constexpr u32 along = Side::k_major ? Config::depth : Side::lines,
                         across = Side::k_major ? Side::lines : Config::depth;
    static constexpr u32 along_run = Side::k_major ? Config::k_run : Side::run,
                         across_run = Side::k_major ? Side::run : Config::k_run;
    static constexpr u32 vector_bytes = Side::vector * sizeof(Input);
    static constexpr u32 element_words = (sizeof(Input) + 3) / 4;

    u64 address, ld_bytes;
    u32 lines_left, line_lanes, k_lanes;
    bool whole_vectors, conjugated;
    // Narrow elements stay as they land, since to move one would be to wait for it.
    u32 held[across][along * element_words];

    // Each load takes `Count` elements. Those beyond the matrix are zeros.
    template <u32 Count, u32 Alignment> MT_DEVICE void fetch_by(u32 k_left) {
        constexpr u32 bytes = Count * sizeof(Input), words = (bytes + 3) / 4;
        const u32 along_lanes = Side::k_major ? k_lanes : line_lanes,
                  across_lanes = Side::k_major ? line_lanes : k_lanes;
        // Without the rereads, each load would keep a pointer and a comparison of its own.
        u64 start = reread_alone(address);
        MT_UNROLLED_FOR (u32 j = 0; j < across; ++j) {
            const bool exists =
                lane_offset(j, across_run, across_lanes) < (Side::k_major ? lines_left : k_left);
            const u32 length = reread_alone(!exists ? 0 : Side::k_major ? k_left : lines_left);
            MT_UNROLLED_FOR (u32 i = 0; i < along; i += Count) {
                const u64 run =
                    start + u64(along_lanes) * (i / along_run * along_run * sizeof(Input));
                const auto loaded =
                    load_or_zero<bytes, Alignment>(lane_offset(i, along_run, along_lanes) < length,
                                                   run + i % along_run * sizeof(Input));
                MT_UNROLLED_FOR (u32 w = 0; w < words; ++w)
                    held[j][i * element_words + w] = loaded[w];
            }
            start += step_after(j, across_run, across_lanes, ld_bytes);
        }
    }

    template <class T> MT_DEVICE Sum sum_from(T x) const {
        if constexpr (is_complex<T>) return conjugated ? conjugate(x) : x;
        else return value_of(x);
    }

    template <u32 Count> MT_DEVICE void widen_by(Sum (&values)[Side::lines][Config::depth]) const {
        MT_UNROLLED_FOR (u32 j = 0; j < across; ++j)
            MT_UNROLLED_FOR (u32 i = 0; i < along; ++i) {
                const u32 byte = i % Count * sizeof(Input);
                const u32 first = i / Count * Count * element_words + byte / 4;
                Words<sizeof(Input)> words;
                MT_UNROLLED_FOR (u32 w = 0; w < element_words; ++w)
                    words[w] = held[j][first + w] >> byte % 4 * 8;
                values[Side::k_major ? j : i][Side::k_major ? i : j] =
                    sum_from(bit_cast<Input>(to_unit<sizeof(Input)>(words)));
            }
    }

  public:
    // The thread's first element is at `line` and `k` of a matrix that has `lines` lines.
    MT_DEVICE ThinFactor(const MatrixArgs& args, bool whole_vectors, u64 matrix, u32 line,
                         u32 lines, u32 line_lanes, u32 k, u32 k_lanes)
        : ld_bytes(args.ld * sizeof(Input)),
          lines_left(lines - line),
          line_lanes(line_lanes),
          k_lanes(k_lanes),
          whole_vectors(whole_vectors),
          conjugated(args.flags & CONJUGATED) {
        address = matrix + (Side::k_major ? line : k) * ld_bytes +
                  u64(Side::k_major ? k : line) * sizeof(Input);
    }

    // Starts the loads of one iteration. `k_left` counts from the thread's own first k.
    MT_DEVICE void fetch(u32 k_left) {
        if (vector_bytes > alignof(Input) && whole_vectors)
            fetch_by<Side::vector, vector_bytes>(k_left);
        else fetch_by<1, alignof(Input)>(k_left);
        address += Config::depth * k_lanes * (Side::k_major ? sizeof(Input) : ld_bytes);
    }

    // What was fetched, in the type of the sums.
    MT_DEVICE void widen(Sum (&values)[Side::lines][Config::depth]) const {
        if (sizeof(Input) < 4 && Side::vector > 1 && whole_vectors) widen_by<Side::vector>(values);
        else widen_by<1>(values);
    }
};
