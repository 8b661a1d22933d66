// The intrinsics, for NVIDIA GPUs.

#include "config.h"

#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 700
#define MT_IN_PLACE __grid_constant__
#else
#define MT_IN_PLACE
#endif

#define MT_KERNEL(name, Args)                                                        \
    MT_LINKAGE __global__ void __launch_bounds__(Config::threads, Config::occupancy) \
        name(const MT_IN_PLACE Args args) {                                          \
        extern __shared__ __align__(1024) u8 lds[];                                  \
        run(args, lds);                                                              \
    }

MT_DEVICE u32 thread_index() {
    __builtin_assume(threadIdx.x < Config::threads);
    return threadIdx.x;
}
MT_DEVICE u32 block_index() { return blockIdx.x; }
MT_DEVICE u32 uniform(u32 x) { return x; }
MT_DEVICE void block_barrier() { __syncthreads(); }
MT_DEVICE void wave_barrier() { __syncwarp(); }
MT_DEVICE void keep_order() {}
template <u32 Count, class Parts> MT_DEVICE void finish_computing(Parts&) {}
template <class Args> MT_DEVICE const Args& reread(const Args& args) { return args; }
MT_DEVICE u32 reread(u32 x) { return x; }
template <class T> MT_DEVICE T reread_alone(T x) { return x; }
template <class T> MT_DEVICE T late_constant(T x) { return x; }

// A lane's own value, from a source that ptxas cannot read again. Short of registers, it would
// otherwise derive what follows from the value anew in each iteration.
MT_DEVICE u32 derive_once(u32 x) { return __shfl_xor_sync(~0u, x, 0); }

// Each line of the arguments misses the constant cache at its first use. This takes those misses
// together, while the kernel before may still be running. The sleep only keeps the loads alive.
template <class Args> MT_DEVICE void prefetch_arguments(const Args& args) {
    u32 mixed = 0;
    MT_UNROLLED_FOR (u32 word = 0; word < sizeof(Args) / 4; word += 16)
        mixed ^= ((const u32*)&args)[word];
#if __CUDA_ARCH__ >= 900
    if (mixed == ~0u) asm volatile("nanosleep.u32 1;");
#endif
}

// From sm_90 a kernel may start before its predecessor on the stream ends, and must call this
// before it touches global memory. It also lets its own successor start.
MT_DEVICE void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
    asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

// Global accesses are PTX because NVRTC 13.0 can loop for ever when it infers their address space.
#define MT_LOAD(form, ...)                                    \
    asm volatile("{ .reg .pred p; setp.ne.u32 p, " form "; }" \
                 : __VA_ARGS__                                \
                 : "r"(u32(wanted)), "l"(base + (offset + further)))

template <u32 Bytes>
MT_DEVICE void read_global_if(bool wanted, u64 base, u32 offset, u32 further, Words<Bytes>& to) {
    if constexpr (Bytes == 1) MT_LOAD("%1, 0; @p ld.global.u8 %0, [%2]", "+r"(to[0]));
    if constexpr (Bytes == 2) MT_LOAD("%1, 0; @p ld.global.u16 %0, [%2]", "+r"(to[0]));
    if constexpr (Bytes == 4) MT_LOAD("%1, 0; @p ld.global.u32 %0, [%2]", "+r"(to[0]));
    if constexpr (Bytes == 8)
        MT_LOAD("%2, 0; @p ld.global.v2.u32 {%0, %1}, [%3]", "+r"(to[0]), "+r"(to[1]));
    if constexpr (Bytes == 16)
        MT_LOAD("%4, 0; @p ld.global.v4.u32 {%0, %1, %2, %3}, [%5]", "+r"(to[0]), "+r"(to[1]),
                "+r"(to[2]), "+r"(to[3]));
}

template <u32 Bytes> MT_DEVICE Unit<Bytes> read_global(u64 address) {
    Words<Bytes> words{};
    read_global_if<Bytes>(true, address, 0, 0, words);
    return to_unit<Bytes>(words);
}

// For data that will not be needed again, and should leave the cache first.
MT_DEVICE Words<16> read_global_once(u64 address) {
    Words<16> x;
    asm volatile("ld.global.cs.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3])
                 : "l"(address));
    return x;
}

template <u32 Bytes> MT_DEVICE void write_global(u64 address, Unit<Bytes> value) {
    const Words<Bytes> x = to_words<Bytes>(value);
    if constexpr (Bytes == 1) asm volatile("st.global.u8 [%0], %1;" ::"l"(address), "r"(x[0]));
    if constexpr (Bytes == 2) asm volatile("st.global.u16 [%0], %1;" ::"l"(address), "r"(x[0]));
    if constexpr (Bytes == 4) asm volatile("st.global.u32 [%0], %1;" ::"l"(address), "r"(x[0]));
    if constexpr (Bytes == 8)
        asm volatile("st.global.v2.u32 [%0], {%1, %2};" ::"l"(address), "r"(x[0]), "r"(x[1]));
    if constexpr (Bytes == 16)
        asm volatile("st.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(address), "r"(x[0]),
                     "r"(x[1]), "r"(x[2]), "r"(x[3]));
}

MT_DEVICE void raise_atomically(u64 address, u32 value) {
    asm volatile("red.global.max.u32 [%0], %1;" ::"l"(address), "r"(value));
}

template <u32 Bytes> using Landing = Words<Bytes>;

template <u32 Bytes, Phase> MT_DEVICE Unit<Bytes> read_lds(const u8* at) {
    return *(const Unit<Bytes>*)at;
}
template <u32 Bytes, Phase> MT_DEVICE void write_lds(u8* at, Unit<Bytes> value) {
    *(Unit<Bytes>*)at = value;
}

// Byte i of the result is the byte of `high:low` that byte i of `choice` numbers.
MT_DEVICE u32 pick_bytes(u32 low, u32 high, u32 choice) {
    return __byte_perm(
        low, high,
        (choice & 7) | (choice >> 4 & 0x70) | (choice >> 8 & 0x700) | (choice >> 12 & 0x7000));
}

MT_DEVICE f32 half_to_single(u16 bits) {
    f32 x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
}

MT_DEVICE u16 single_to_half(f32 x) {
    u16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return bits;
}

MT_DEVICE u16 single_to_bfloat(f32 x) {
#if __CUDA_ARCH__ >= 800
    u16 bits;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return bits;
#else
    return round_bits<16>(x);
#endif
}

// Two bf16 in one word.
MT_DEVICE u32 pair_to_bfloats(f32 low, f32 high) {
#if __CUDA_ARCH__ >= 800
    u32 bits;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
    return bits;
#else
    return round_bits<16>(high) << 16 | round_bits<16>(low);
#endif
}

// The compiler would make this two instructions, with a constant each.
template <u32 Mask, u32 Set> MT_DEVICE u32 mask_and_set(u32 x) {
    asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(x) : "n"(Mask), "n"(Set));
    return x;
}

// (x - y) z, for pairs of f16 and one z.
MT_DEVICE u32 scaled_differences(u32 x, u32 y, u16 z) {
    asm("sub.rn.f16x2 %0, %0, %1;" : "+r"(x) : "r"(y));
    asm("{ .reg .b32 both; mov.b32 both, {%1, %1}; mul.rn.f16x2 %0, %0, both; }"
        : "+r"(x)
        : "h"(z));
    return x;
}

#if __CUDA_ARCH__ >= 900
#define MT_HAS_NARROW_FLOATS

MT_DEVICE u32 single_to_tf32(f32 x) {
    u32 bits;
    asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
    return bits;
}

MT_DEVICE u32 subtract_bfloat_pairs(u32 x, u32 y) {
    asm("sub.rn.bf16x2 %0, %0, %1;" : "+r"(x) : "r"(y));
    return x;
}

MT_DEVICE u32 scale_bfloat_pair(u32 x, u16 scale) {
    asm("{ .reg .b32 both; mov.b32 both, {%1, %1}; mul.rn.bf16x2 %0, %0, both; }"
        : "+r"(x)
        : "h"(scale));
    return x;
}

MT_DEVICE u32 multiply_add_bfloat_pairs(u32 x, u32 y, u32 z) {
    asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(x) : "r"(y), "r"(z));
    return x;
}

MT_DEVICE u32 e4m3_pair_to_halves(u16 pair) {
    u32 halves;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(pair));
    return halves;
}
#endif

MT_DEVICE f32 multiply_add(f32 x, f32 y, f32 z) { return fmaf(x, y, z); }
MT_DEVICE i32 multiply_add(i32 x, i32 y, i32 z) { return x * y + z; }
MT_DEVICE f64 multiply_add(f64 x, f64 y, f64 z) { return fma(x, y, z); }
MT_DEVICE f64 round_to_even(f64 x) { return rint(x); }
MT_DEVICE f32 magnitude(f32 x) { return fabsf(x); }

// A NaN stays one.
MT_DEVICE f32 not_below_zero(f32 x) {
#if __CUDA_ARCH__ >= 800
    asm("max.NaN.f32 %0, %0, 0f00000000;" : "+f"(x));
    return x;
#else
    return x < 0 ? 0 : x;
#endif
}

// These two are within an ulp or two, and flush a subnormal result.
MT_DEVICE f32 power_of_two(f32 x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

MT_DEVICE f32 reciprocal(f32 x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}
