// The intrinsics, for AMD GPUs.

#include "config.h"

#define MT_KERNEL(name, Args)                                                                    \
    MT_LINKAGE                                                                                   \
    __attribute__((global, amdgpu_flat_work_group_size(Config::threads, Config::threads),        \
                   amdgpu_waves_per_eu(Config::waves_per_simd))) void                            \
    name(const Args args) {                                                                      \
        __attribute__((shared, aligned(16))) u8 lds[Config::lds_bytes ? Config::lds_bytes : 16]; \
        run(args, lds);                                                                          \
    }

MT_DEVICE u32 thread_index() { return __builtin_amdgcn_workitem_id_x(); }
MT_DEVICE u32 block_index() { return __builtin_amdgcn_workgroup_id_x(); }

// Moves a value that all lanes share into scalar registers.
MT_DEVICE u32 uniform(u32 x) { return __builtin_amdgcn_readfirstlane(x); }

// The kernel's argument, read anew. Otherwise the compiler would load every field once, and keep it
// and what follows from it in registers throughout the main loop.
template <class Args> MT_DEVICE const Args& reread(const Args&) {
    auto address =
        (const __attribute__((address_space(4))) Args*)__builtin_amdgcn_kernarg_segment_ptr();
    asm volatile("" : "+s"(address));
    return *(const Args*)address;
}

// Likewise for a lane's own value.
MT_DEVICE u32 reread(u32 x) {
    asm volatile("" : "+v"(x));
    return x;
}

// Likewise where only some lanes run.
template <class T> MT_DEVICE T reread_alone(T x) {
    asm volatile("" : "+v"(x));
    return x;
}

// A constant that is made where it is used. An f64 takes two scalar registers, and the compiler
// would set a polynomial's up before the main loop and spill them.
MT_DEVICE f64 late_constant(f64 x) {
    const u64 bits = bit_cast<u64>(x);
    u32 low, high;
    asm volatile("s_mov_b32 %0, %1" : "=s"(low) : "i"(u32(bits)));
    asm volatile("s_mov_b32 %0, %1" : "=s"(high) : "i"(u32(bits >> 32)));
    return bit_cast<f64>(u64(high) << 32 | low);
}
MT_DEVICE f32 late_constant(f32 x) { return x; }

// The compiler keeps what follows from a value without being told.
MT_DEVICE u32 derive_once(u32 x) { return x; }

// Orders LDS only, so that global loads stay in flight across it.
MT_DEVICE void block_barrier() {
    // Before gfx90a, the compiler waits for every load at a barrier that it can see.
    if constexpr (Config::hides_barriers) {
        asm volatile("s_waitcnt lgkmcnt(0)\n\ts_barrier" ::: "memory");
        return;
    }
#if __clang_major__ * 100 + __clang_minor__ >= 1901
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup", "local");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup", "local");
#else
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
#endif
}

MT_DEVICE void wave_barrier() {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
    __builtin_amdgcn_wave_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

// The compiler moves no instruction across this.
MT_DEVICE void keep_order() { __builtin_amdgcn_sched_barrier(0); }

// The compiler computes the first `Count` values of each part before this point. Arithmetic has no
// side effects, so it would otherwise be free to sink past `keep_order`, and to keep its operands
// in registers meanwhile.
template <u32 Count, class Parts> MT_DEVICE void finish_computing(Parts& parts) {
    MT_UNROLLED_FOR (auto& part : parts)
        MT_UNROLLED_FOR (u32 i = 0; i < Count; ++i) asm volatile("" : "+v"(part[i]));
}

// Launches on a stream do not overlap here.
template <class Args> MT_DEVICE void prefetch_arguments(const Args&) {}
MT_DEVICE void await_earlier_kernels() {}

template <u32 Bytes> MT_DEVICE Unit<Bytes> read_global(u64 address) {
    return *(const __attribute__((address_space(1))) Unit<Bytes>*)address;
}

MT_DEVICE Words<16> read_global_once(u64 address) { return read_global<16>(address); }

template <u32 Bytes> MT_DEVICE void write_global(u64 address, Unit<Bytes> value) {
    *(__attribute__((address_space(1))) Unit<Bytes>*)address = value;
}

MT_DEVICE void raise_atomically(u64 address, u32 value) {
    __hip_atomic_fetch_max((__attribute__((address_space(1))) u32*)address, value, __ATOMIC_RELAXED,
                           __HIP_MEMORY_SCOPE_AGENT);
}

template <u32 Bytes, Phase> MT_DEVICE Unit<Bytes> read_lds(const u8* at) {
    return *(const Unit<Bytes>*)at;
}
template <u32 Bytes, Phase> MT_DEVICE void write_lds(u8* at, Unit<Bytes> value) {
    *(Unit<Bytes>*)at = value;
}

// Declared by their LLVM names, because hipRTC 6 has no builtins for them.
using Descriptor = Vector<u32, 4>;
__attribute__((device)) u8 buffer_load_1(Descriptor, u32, u32,
                                         u32) __asm("llvm.amdgcn.raw.buffer.load.i8");
__attribute__((device)) u16 buffer_load_2(Descriptor, u32, u32,
                                          u32) __asm("llvm.amdgcn.raw.buffer.load.i16");
__attribute__((device)) u32 buffer_load_4(Descriptor, u32, u32,
                                          u32) __asm("llvm.amdgcn.raw.buffer.load.i32");
__attribute__((device)) Words<8> buffer_load_8(Descriptor, u32, u32,
                                               u32) __asm("llvm.amdgcn.raw.buffer.load.v2i32");
__attribute__((device)) Words<16> buffer_load_16(Descriptor, u32, u32,
                                                 u32) __asm("llvm.amdgcn.raw.buffer.load.v4i32");

// Where a load lands. Widening a narrow element would make the compiler wait for it at once.
template <u32 Bytes> using Landing = Unit<Bytes>;

// Reads at `base + offset + further` if `wanted`. Only `offset` differs between lanes. A buffer of
// no bytes touches no memory, so the main loop needs no branch.
template <u32 Bytes>
MT_DEVICE void read_global_if(bool wanted, u64 base, u32 offset, u32 further, Unit<Bytes>& to) {
    if constexpr (Config::buffer_flags == 0) {
        if (wanted) to = read_global<Bytes>(base + (offset + further));
    } else {
        // Addresses have 48 bits, so the stride above them is 0 and the size is in bytes.
        const Descriptor buffer{u32(base), u32(base >> 32), uniform(wanted ? 1u << 31 : 0),
                                Config::buffer_flags};
        if constexpr (Bytes == 1) to = buffer_load_1(buffer, offset, further, 0);
        if constexpr (Bytes == 2) to = buffer_load_2(buffer, offset, further, 0);
        if constexpr (Bytes == 4) to[0] = buffer_load_4(buffer, offset, further, 0);
        if constexpr (Bytes == 8) to = buffer_load_8(buffer, offset, further, 0);
        if constexpr (Bytes == 16) to = buffer_load_16(buffer, offset, further, 0);
    }
}

// Byte i of the result is the byte of `high:low` that byte i of `choice` numbers.
MT_DEVICE u32 pick_bytes(u32 low, u32 high, u32 choice) {
#if defined(__GFX6__) || defined(__GFX7__)
    u32 picked = 0;
    for (u32 i = 0; i < 32; i += 8)
        picked |= u32(u8((u64(high) << 32 | low) >> 8 * (choice >> i & 7))) << i;
    return picked;
#else
    return __builtin_amdgcn_perm(high, low, choice);
#endif
}

MT_DEVICE f32 half_to_single(u16 bits) { return bit_cast<_Float16>(bits); }
MT_DEVICE u16 single_to_half(f32 x) { return bit_cast<u16>(_Float16(x)); }
MT_DEVICE u16 single_to_bfloat(f32 x) { return round_bits<16>(x); }
// Two bf16 in one word. A NaN's low half must be zeros, which it is after arithmetic here if it
// was before, and then rounding leaves it a NaN.
MT_DEVICE u32 pair_to_bfloats(f32 low, f32 high) {
    const auto raised = [](u32 bits) { return bits + 0x7fff + (bits >> 16 & 1); };
    return pick_bytes(raised(bit_cast<u32>(low)), raised(bit_cast<u32>(high)), 0x07060302);
}
template <u32 Mask, u32 Set> MT_DEVICE u32 mask_and_set(u32 x) { return (x & Mask) | Set; }
// (x - y) z, for pairs of f16 and one z.
MT_DEVICE u32 scaled_differences(u32 x, u32 y, u16 z) {
    using Pair = Vector<_Float16, 2>;
    return bit_cast<u32>((bit_cast<Pair>(x) - bit_cast<Pair>(y)) * bit_cast<Pair>(z * 0x10001u));
}
MT_DEVICE f32 multiply_add(f32 x, f32 y, f32 z) { return __builtin_fmaf(x, y, z); }
MT_DEVICE f64 multiply_add(f64 x, f64 y, f64 z) { return __builtin_fma(x, y, z); }
// The factors are i8 values. A 24-bit multiplication is four times as fast as a 32-bit one.
MT_DEVICE i32 multiply_add(i32 x, i32 y, i32 z) {
    const auto low_24_bits = [](i32 value) { return i32(u32(value) << 8) >> 8; };
    return low_24_bits(x) * low_24_bits(y) + z;
}
// Adds the products of two pairs of f16, or of two fours of i8.
MT_DEVICE f32 dot_add(u32 x, u32 y, f32 z) {
    using Pair = Vector<_Float16, 2>;
    return __builtin_amdgcn_fdot2(bit_cast<Pair>(x), bit_cast<Pair>(y), z, false);
}
MT_DEVICE i32 dot_add(u32 x, u32 y, i32 z) { return __builtin_amdgcn_sdot4(x, y, z, false); }
MT_DEVICE f64 round_to_even(f64 x) { return __builtin_rint(x); }
MT_DEVICE f32 magnitude(f32 x) { return __builtin_fabsf(x); }
MT_DEVICE f32 not_below_zero(f32 x) { return x < 0 ? 0 : x; }
// These two are within an ulp or two, and may flush a subnormal result.
MT_DEVICE f32 power_of_two(f32 x) { return __builtin_amdgcn_exp2f(x); }
MT_DEVICE f32 reciprocal(f32 x) { return __builtin_amdgcn_rcpf(x); }
