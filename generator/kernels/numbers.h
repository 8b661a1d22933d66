// Element types, their conversions, and complex arithmetic.

struct tf32 { f32 value; };
struct f16 { u16 bits; };
struct bf16 { u16 bits; };

template <u32 FractionBits, u32 Bias, bool Fnuz> struct Float8 { u8 bits; };
using f8e4m3 = Float8<3, 7, false>;
using f8e5m2 = Float8<2, 15, false>;
using f8e4m3fnuz = Float8<3, 8, true>;
using f8e5m2fnuz = Float8<2, 16, true>;

// Laid out like hipFloatComplex and hipDoubleComplex, but aligned only as its parts are.
template <class Real> struct Complex { Real re, im; };
using c32 = Complex<f32>;
using c64 = Complex<f64>;

template <class T> constexpr bool is_complex = false;
template <class Real> constexpr bool is_complex<Complex<Real>> = true;

template <class Real> MT_DEVICE Complex<Real> operator+(Complex<Real> x, Complex<Real> y) {
    return {x.re + y.re, x.im + y.im};
}

template <class Real> MT_DEVICE Complex<Real> operator*(Complex<Real> x, Complex<Real> y) {
    return {x.re * y.re - x.im * y.im, x.re * y.im + x.im * y.re};
}

template <class Real> MT_DEVICE Complex<Real> conjugate(Complex<Real> x) { return {x.re, -x.im}; }

// Integer sums wrap, as the matrix units' do.
MT_DEVICE i32 multiply_add(i32 x, i32 y, i32 z) { return i32(u32(x) * u32(y) + u32(z)); }

// The value in a type that has arithmetic.
template <class T> MT_DEVICE T value_of(T x) { return x; }
MT_DEVICE f32 value_of(tf32 x) { return x.value; }
MT_DEVICE f32 value_of(f16 x) { return half_to_single(x.bits); }
MT_DEVICE f32 value_of(bf16 x) { return bit_cast<f32>(u32(x.bits) << 16); }

template <u32 FractionBits, u32 Bias, bool Fnuz> MT_DEVICE f32 value_of(Float8<FractionBits, Bias, Fnuz> x) {
    if constexpr (FractionBits == 2 && !Fnuz) return half_to_single(x.bits << 8);
    const u32 size = x.bits & 0x7f, sign = u32(x.bits & 0x80) << 24;
    if (Fnuz ? x.bits == 0x80 : size == 0x7f) return bit_cast<f32>(0x7fc00000);
    const f32 smallest = bit_cast<f32>((128 - Bias - FractionBits) << 23);
    const u32 normal = (size << (23 - FractionBits)) + ((127 - Bias) << 23);
    return bit_cast<f32>(sign | (size >> FractionBits ? normal : bit_cast<u32>(f32(size) * smallest)));
}

// Rounds an f32's bits to nearest even at bit `Dropped`, and keeps a NaN a NaN.
template <u32 Dropped> MT_DEVICE u32 round_bits(f32 x) {
    const u32 bits = bit_cast<u32>(x);
    return (x != x ? 0x7fffffff : bits + (1 << (Dropped - 1)) - 1 + (bits >> Dropped & 1)) >> Dropped;
}

// Rounds to nearest even. Integers saturate, and take a NaN as 0.
template <class To, class From> MT_DEVICE To convert(From from) {
    if constexpr (same<To, From>) {
        return from;
    } else if constexpr (is_complex<To>) {
        return {decltype(To::re)(from.re), decltype(To::re)(from.im)};
    } else {
        const auto x = value_of(from);
        if constexpr (same<To, f16>) return {single_to_half(x)};
        else if constexpr (same<To, bf16>) return {u16(round_bits<16>(x))};
        else if constexpr (same<To, tf32>) return {bit_cast<f32>(round_bits<13>(x) << 13)};
        else if constexpr ((same<To, i32> || same<To, i8>) && !same<From, i8>) {
            const f64 limit = same<To, i8> ? 0x1p7 : 0x1p31;
            return x != x ? 0 : To(least(most(round_to_even(x), -limit), limit - 1));
        } else return To(x);
    }
}

MT_DEVICE f32 exponential(f32 x) { return power_of_two(x * 1.44269504f); }

// AMD's compilers have no f64 exp without ROCm's device libraries.
MT_DEVICE f64 exponential(f64 x) {
    if (!(x < 709.0)) return x * 1e308;
    if (x < -708.0) return 0.0;
    const f64 doublings = round_to_even(x * 1.4426950408889634);
    const f64 rest = (x - doublings * 0x1.62e42feep-1) - doublings * 0x1.a39ef35793c76p-33;
    f64 series = 1.0;
    MT_UNROLL for (i32 term = 13; term > 0; --term) series = 1.0 + series * rest * (1.0 / term);
    return series * bit_cast<f64>(u64(1023 + i32(doublings)) << 52);
}

// Typed memory access, in as few instructions as `Alignment` allows.
template <class T, u32 Alignment = alignof(T)> MT_DEVICE T load(u64 address) {
    Array<Unit<Alignment>, sizeof(T) / Alignment> units;
    MT_UNROLL for (u32 i = 0; i < sizeof(T) / Alignment; ++i) units[i] = read_global<Alignment>(address + i * Alignment);
    return bit_cast<T>(units);
}

template <class T, u32 Alignment = alignof(T)> MT_DEVICE void store(u64 address, const T& value) {
    const auto units = bit_cast<Array<Unit<Alignment>, sizeof(T) / Alignment>>(value);
    MT_UNROLL for (u32 i = 0; i < sizeof(T) / Alignment; ++i) write_global<Alignment>(address + i * Alignment, units[i]);
}

template <class T> constexpr u32 widest_access = sizeof(T) < 16 ? sizeof(T) : 16;

template <class T> MT_DEVICE T load_lds(const u8* at) {
    constexpr u32 bytes = widest_access<T>;
    Array<Unit<bytes>, sizeof(T) / bytes> units;
    MT_UNROLL for (u32 i = 0; i < sizeof(T) / bytes; ++i) units[i] = read_lds<bytes, Phase::other>(at + i * bytes);
    return bit_cast<T>(units);
}

template <class T> MT_DEVICE void store_lds(u8* at, const T& value) {
    constexpr u32 bytes = widest_access<T>;
    const auto units = bit_cast<Array<Unit<bytes>, sizeof(T) / bytes>>(value);
    MT_UNROLL for (u32 i = 0; i < sizeof(T) / bytes; ++i) write_lds<bytes, Phase::other>(at + i * bytes, units[i]);
}
