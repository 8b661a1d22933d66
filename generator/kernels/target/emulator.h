// The intrinsics, for the emulator: each calls back into the runtime, which checks it.

#include "config.h"

// The start of `Host` in the runtime's `emulator/block.rs`.
struct Host {
    u32 thread, block, blocks;
    u8* lds;
    void (*barrier)(const Host*, bool whole_block);
    void (*multiply)(const Host*, const void* a, const void* b, void* sums);
    void (*touch_global)(const Host*, u64 address, u64 bytes, u64 alignment);
    void (*touch_lds)(const Host*, const u8* at, u32 bytes, u32 kind);
};

static thread_local const Host* host;

#define MT_EXPORT extern "C" __attribute__((visibility("default")))

#define MT_KERNEL(name, Args)                                   \
    MT_EXPORT void name(const Host* caller, const Args* args) { \
        host = caller;                                          \
        run(*args, caller->lds);                                \
    }

MT_DEVICE u32 thread_index() { return host->thread; }
MT_DEVICE u32 block_index() { return host->block; }
MT_DEVICE u32 uniform(u32 x) { return x; }
MT_DEVICE void block_barrier() { host->barrier(host, true); }
MT_DEVICE void wave_barrier() { host->barrier(host, false); }
MT_DEVICE void keep_order() {}
template <u32 Count, class Parts> MT_DEVICE void finish_computing(Parts&) {}
template <class Args> MT_DEVICE const Args& reread(const Args& args) { return args; }
MT_DEVICE u32 reread(u32 x) { return x; }
MT_DEVICE u32 derive_once(u32 x) { return x; }
template <class T> MT_DEVICE T reread_alone(T x) { return x; }
template <class T> MT_DEVICE T late_constant(T x) { return x; }
template <class Args> MT_DEVICE void prefetch_arguments(const Args&) {}
MT_DEVICE void await_earlier_kernels() {}

template <u32 Bytes> MT_DEVICE Unit<Bytes> read_global(u64 address) {
    host->touch_global(host, address, Bytes, Bytes);
    return *(const Unit<Bytes>*)address;
}

MT_DEVICE Words<16> read_global_once(u64 address) { return read_global<16>(address); }

template <u32 Bytes> MT_DEVICE void write_global(u64 address, Unit<Bytes> value) {
    host->touch_global(host, address, Bytes, Bytes);
    *(Unit<Bytes>*)address = value;
}

MT_DEVICE void raise_atomically(u64 address, u32 value) {
    for (u32 seen = read_global<4>(address)[0]; seen < value;)
        __atomic_compare_exchange_n((u32*)address, &seen, value, true, __ATOMIC_RELAXED,
                                    __ATOMIC_RELAXED);
}

// An unwanted read leaves NaNs, since no kernel may rely on what it gives.
template <u32 Bytes>
MT_DEVICE void read_global_if(bool wanted, u64 base, u32 offset, u32 further, Words<Bytes>& to) {
    if (wanted) to = to_words<Bytes>(read_global<Bytes>(base + (offset + further)));
    else __builtin_memset(&to, 0xff, Bytes);
}

template <u32 Bytes> using Landing = Words<Bytes>;

template <u32 Bytes, Phase During> MT_DEVICE Unit<Bytes> read_lds(const u8* at) {
    host->touch_lds(host, at, Bytes, During == Phase::loop ? 1 : 0);
    return *(const Unit<Bytes>*)at;
}

template <u32 Bytes, Phase During> MT_DEVICE void write_lds(u8* at, Unit<Bytes> value) {
    host->touch_lds(host, at, Bytes, During == Phase::loop ? 2 : 0);
    *(Unit<Bytes>*)at = value;
}

// Byte i of the result is the byte of `high:low` that byte i of `choice` numbers.
MT_DEVICE u32 pick_bytes(u32 low, u32 high, u32 choice) {
    u32 picked = 0;
    for (u32 i = 0; i < 32; i += 8)
        picked |= u32(u8((u64(high) << 32 | low) >> 8 * (choice >> i & 7))) << i;
    return picked;
}

// Without `_Float16`, which older host compilers lack.
MT_DEVICE f32 half_to_single(u16 bits) {
    const u32 shifted = u32(bits & 0x7fff) << 13;
    const f32 size = shifted >= 0x0f800000 ? bit_cast<f32>(shifted | 0x7f800000)
                                           : bit_cast<f32>(shifted) * 0x1p112f;
    return bits & 0x8000 ? -size : size;
}

MT_DEVICE u16 single_to_half(f32 x) {
    const u32 sign = bit_cast<u32>(x) >> 16 & 0x8000, size = bit_cast<u32>(x) & 0x7fffffff;
    if (size >= 0x477ff000) return sign | (size > 0x7f800000 ? 0x7e00 : 0x7c00);
    if (size < 0x38800000) return sign | u16(bit_cast<u32>(bit_cast<f32>(size) + 0.5f));
    return sign | (size - 0x38000000 + 0xfff + (size >> 13 & 1)) >> 13;
}

MT_DEVICE u16 single_to_bfloat(f32 x) { return round_bits<16>(x); }
// As on AMD, this has no test for a NaN.
MT_DEVICE u32 pair_to_bfloats(f32 low, f32 high) {
    const auto rounded = [](u32 bits) { return (bits + 0x7fff + (bits >> 16 & 1)) >> 16; };
    return rounded(bit_cast<u32>(high)) << 16 | rounded(bit_cast<u32>(low));
}
template <u32 Mask, u32 Set> MT_DEVICE u32 mask_and_set(u32 x) { return (x & Mask) | Set; }
MT_DEVICE u32 scaled_differences(u32 x, u32 y, u16 z) {
    const auto one = [&](u32 shift) -> u32 {
        const u16 difference =
            single_to_half(half_to_single(x >> shift) - half_to_single(y >> shift));
        return single_to_half(half_to_single(difference) * half_to_single(z));
    };
    return one(16) << 16 | one(0);
}
MT_DEVICE f32 multiply_add(f32 x, f32 y, f32 z) { return x * y + z; }
MT_DEVICE f64 multiply_add(f64 x, f64 y, f64 z) { return x * y + z; }
MT_DEVICE i32 multiply_add(i32 x, i32 y, i32 z) { return x * y + z; }
MT_DEVICE f32 dot_add(u32 x, u32 y, f32 z) {
    return z + half_to_single(x) * half_to_single(y) +
           half_to_single(x >> 16) * half_to_single(y >> 16);
}
MT_DEVICE i32 dot_add(u32 x, u32 y, i32 z) {
    for (u32 shift = 0; shift < 32; shift += 8) z += i8(x >> shift) * i8(y >> shift);
    return z;
}
MT_DEVICE f64 round_to_even(f64 x) { return __builtin_rint(x); }
MT_DEVICE f32 magnitude(f32 x) { return __builtin_fabsf(x); }
MT_DEVICE f32 not_below_zero(f32 x) { return x < 0 ? 0 : x; }
MT_DEVICE f32 reciprocal(f32 x) { return 1 / x; }
MT_DEVICE f32 power_of_two(f32 x) { return __builtin_exp2f(x); }
