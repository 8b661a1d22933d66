// Element types, their conversions, and complex arithmetic.

#include "target.h"

struct tf32 {
    f32 value;
};
struct f16 {
    u16 bits;
};
struct bf16 {
    u16 bits;
};

template <u32 FractionBits, u32 Bias, bool Fnuz> struct Float8 {
    u8 bits;

    // Rounds to nearest even. What is past the largest finite value, infinity too, becomes that.
    MT_DEVICE static Float8 nearest(f32 x) {
        constexpr u32 largest = Fnuz ? 0x7f : FractionBits == 3 ? 0x7e : 0x7b;
        constexpr u32 bias_change = 127 - Bias;
        if (x != x) return {Fnuz ? 0x80 : 0x7f};
        // In a sum with this, an f32's last bit is worth the smallest subnormal.
        const f32 aligner = bit_cast<f32>((bias_change + 24 - FractionBits) << 23);
        const f32 size = magnitude(x), smallest_normal = bit_cast<f32>((bias_change + 1) << 23);
        const u32 normal = round_bits<23 - FractionBits>(size) - (bias_change << FractionBits);
        const u32 code =
            size < smallest_normal ? u8(bit_cast<u32>(size + aligner)) : least(normal, largest);
        // FNUZ spends the negative zero on its NaN.
        return {u8(x < 0 && code ? code | 0x80 : code)};
    }
};
using f8e4m3 = Float8<3, 7, false>;
using f8e5m2 = Float8<2, 15, false>;
using f8e4m3fnuz = Float8<3, 8, true>;
using f8e5m2fnuz = Float8<2, 16, true>;

template <class T> constexpr bool is_float8 = false;
template <u32 FractionBits, u32 Bias, bool Fnuz>
constexpr bool is_float8<Float8<FractionBits, Bias, Fnuz>> = true;

// Laid out like hipFloatComplex and hipDoubleComplex, but aligned only as its parts are.
template <class Real> struct Complex {
    Real re, im;
};
using c32 = Complex<f32>;
using c64 = Complex<f64>;

template <class T> constexpr bool is_complex = false;
template <class Real> constexpr bool is_complex<Complex<Real>> = true;

template <class Real> MT_DEVICE Complex<Real> operator+(Complex<Real> x, Complex<Real> y) {
    return {x.re + y.re, x.im + y.im};
}

template <class Real>
MT_DEVICE Complex<Real> multiply_add(Complex<Real> x, Complex<Real> y, Complex<Real> z) {
    return {multiply_add(-x.im, y.im, multiply_add(x.re, y.re, z.re)),
            multiply_add(x.im, y.re, multiply_add(x.re, y.im, z.im))};
}

template <class Real> MT_DEVICE Complex<Real> conjugate(Complex<Real> x) { return {x.re, -x.im}; }

// The value in a type that has arithmetic.
template <class T> MT_DEVICE T value_of(T x) { return x; }
MT_DEVICE f32 value_of(tf32 x) { return x.value; }
MT_DEVICE f32 value_of(f16 x) { return half_to_single(x.bits); }
MT_DEVICE f32 value_of(bf16 x) { return bit_cast<f32>(u32(x.bits) << 16); }

template <u32 FractionBits, u32 Bias, bool Fnuz>
MT_DEVICE f32 value_of(Float8<FractionBits, Bias, Fnuz> x) {
    if constexpr (FractionBits == 2 && !Fnuz) return half_to_single(x.bits << 8);
    const u32 size = x.bits & 0x7f, sign = u32(x.bits & 0x80) << 24;
    if (Fnuz ? x.bits == 0x80 : size == 0x7f) return bit_cast<f32>(0x7fc00000);
    const f32 smallest = bit_cast<f32>((128 - Bias - FractionBits) << 23);
    const u32 normal = (size << (23 - FractionBits)) + ((127 - Bias) << 23);
    return bit_cast<f32>(sign |
                         (size >> FractionBits ? normal : bit_cast<u32>(f32(size) * smallest)));
}

// The same for a type with no infinity. The bits go to the bottom of f32's range, subnormals
// included, and are then scaled.
template <u32 FractionBits, u32 Bias, bool Fnuz>
MT_DEVICE f32 branchless_value_of(Float8<FractionBits, Bias, Fnuz> x) {
    constexpr u32 sign = 1u << 31, fraction_shift = 23 - FractionBits;
    const u32 tiny = u32(i8(x.bits)) << fraction_shift & (sign | 0x7f << fraction_shift);
    const f32 value = bit_cast<f32>(tiny) * bit_cast<f32>((2 * 127 - Bias) << 23);
    const bool is_nan = Fnuz ? tiny == sign : (tiny & ~sign) == 0x7f << fraction_shift;
    const f32 nan = bit_cast<f32>(0x7fc00000);
    return is_nan ? nan : value;
}

#ifndef MT_HAS_NARROW_FLOATS
MT_DEVICE u32 single_to_tf32(f32 x) { return round_bits<13>(x) << 13; }
#endif

// Rounds to nearest even. Integers saturate, and take a NaN as 0.
template <class To, class From> MT_DEVICE To convert(From from) {
    if constexpr (same<To, From>) {
        return from;
    } else if constexpr (is_complex<To>) {
        return {decltype(To::re)(from.re), decltype(To::re)(from.im)};
    } else {
        const auto x = value_of(from);
        if constexpr (same<To, f16>) return {single_to_half(x)};
        else if constexpr (same<To, bf16>) return {single_to_bfloat(x)};
        else if constexpr (is_float8<To>) return To::nearest(x);
        else if constexpr (same<To, tf32>) return {bit_cast<f32>(single_to_tf32(x))};
        else if constexpr ((same<To, i32> || same<To, i8>) && !same<From, i8>) {
            const f64 limit = same<To, i8> ? 0x1p7 : 0x1p31;
            return x != x ? 0 : To(least(most(round_to_even(x), -limit), limit - 1));
        } else return To(x);
    }
}

// Whether x is the real number `value`.
template <class T> MT_DEVICE bool equals(T x, i32 value) {
    if constexpr (is_complex<T>) return x.re == value && x.im == 0;
    else return x == value;
}

// The terms go from the highest power down.
template <class T, u32 Count> MT_DEVICE T polynomial(const T (&terms)[Count], T x) {
    T sum = late_constant(terms[0]);
    MT_UNROLLED_FOR (u32 i = 1; i < Count; ++i) sum = multiply_add(sum, x, late_constant(terms[i]));
    return sum;
}

// The targets have these for f32.
MT_DEVICE f64 reciprocal(f64 x) { return 1 / x; }
MT_DEVICE f64 not_below_zero(f64 x) { return x < 0 ? 0 : x; }
MT_DEVICE f64 magnitude(f64 x) { return x < 0 ? -x : x; }

// AMD's compilers have no f64 exp2 without ROCm's device libraries.
MT_DEVICE f64 power_of_two(f64 x) {
    if (!(x < late_constant(1023.0))) return x * late_constant(1e308);
    if (x < late_constant(-1022.0)) return 0.0;
    const f64 doublings = round_to_even(x);
    const f64 taylor[] = {1.0 / 6227020800,
                          1.0 / 479001600,
                          1.0 / 39916800,
                          1.0 / 3628800,
                          1.0 / 362880,
                          1.0 / 40320,
                          1.0 / 5040,
                          1.0 / 720,
                          1.0 / 120,
                          1.0 / 24,
                          1.0 / 6,
                          0.5,
                          1.0,
                          1.0};
    const f64 rest = polynomial(taylor, (x - doublings) * late_constant(0.6931471805599453));
    return rest * bit_cast<f64>(u64(1023 + i32(doublings)) << 52);
}
