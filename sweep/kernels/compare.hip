// Raises a flag unless every element of a result is within its bound of the reference.

#include "arguments.h"
#include "memory.h"

template <class T> MT_DEVICE f64 size_of(T x) { return x < 0 ? -f64(x) : f64(x); }

MT_DEVICE f64 clamped(f64 x, f64 largest) {
    return x > largest ? largest : x < -largest ? -largest : x;
}

template <class T> MT_DEVICE bool is_close(T found, T expected, const CompareArgs& args) {
    if constexpr (is_complex<T>) {
        return is_close(found.re, expected.re, args) && is_close(found.im, expected.im, args);
    } else {
        // Written so that a NaN fails.
        const f64 x = clamped(value_of(found), args.largest);
        const f64 y = clamped(value_of(expected), args.largest);
        return x == y || size_of(x - y) <= args.absolute + args.relative * size_of(y);
    }
}

MT_DEVICE void run(const CompareArgs& args, u8*) {
    await_earlier_kernels();
    const u64 count = args.m * args.n * args.batch, threads = args.blocks * Config::threads;
    bool close = true;
    for (u64 i = u64(block_index()) * Config::threads + thread_index(); i < count; i += threads) {
        const u64 line = i / args.m, row = i - line * args.m, entry = line / args.n;
        const u64 index = entry * args.stride + (line - entry * args.n) * args.ld + row;
        close &= is_close(load<Element>(args.found + index * sizeof(Element)),
                          load<Element>(args.expected + index * sizeof(Element)), args);
    }
    if (!close) store<u32>(args.flag, 1);
}
