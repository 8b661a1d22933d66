// All of the epilogue's arithmetic, for every loop and for the reduction. It works on any number
// of elements in registers, and does not know where they lie in D.
//
//   x = alpha scale_a scale_b sum + beta C + bias          add_terms
//   D = activation(x),            aux = x                  without a gate
//   D = activation(gate's x) x,   aux = gate's x           with one

#include "arguments.h"
#include "memory.h"

// The sums behind each element of D: A's, and then any gate's.
constexpr u32 products = Config::gated ? 2 : 1;
template <class T, u32 Count> using Products = Array<Array<T, Count>, products>;
// The one that goes through the activation.
constexpr u32 activated_product = products - 1;

// x / (1 + 2^exponent), where x's weight is a logistic function.
template <class T> MT_DEVICE T logistic_weighted(T x, T exponent) {
    return x * reciprocal(1 + power_of_two(exponent));
}

// The normal distribution's tail beyond x, for an x that is not negative. The polynomial is a
// minimax fit to its logarithm, and the result is within 2^-23.
MT_DEVICE f32 normal_tail(f32 x) {
    const f32 terms[] = {-8.46859223e-07f, 1.49320231e-05f, -6.94586051e-05f,
                         -4.12578374e-04f, 7.40373787e-03f, -5.27093895e-02f,
                         -4.59148258e-01f, -1.15111053f,    -1.0f};
    return power_of_two(polynomial(terms, x));
}

// The same within 2^-52: exp(-x^2 / 2) times a Chebyshev fit in (x - 5) / (x + 5).
MT_DEVICE f64 normal_tail(f64 x) {
    const f64 terms[] = {3.1579481087438085e-08, 2.173636079952609e-07,   3.921205644001138e-07,
                         -5.890318768770557e-07, -1.2532764358933414e-06, 6.633642037374921e-06,
                         9.535534297301312e-07,  -6.0428609815084386e-05, 0.00013427739939177898,
                         0.00021955095236207069, -0.0023788443583119064,  0.008991370539639726,
                         -0.02341390048865233,   0.04785535228439059,     -0.0808838772641009,
                         0.11606881188600172,    -0.14345755526401213,    0.07691930497500629};
    const f64 bound = late_constant(40.0), middle = late_constant(5.0);
    const f64 bounded = x > bound ? bound : x;
    const f64 gaussian = power_of_two(late_constant(-0.7213475204444817) * bounded * bounded);
    return gaussian * polynomial(terms, (bounded - middle) * reciprocal(bounded + middle));
}

// A new activation is a case here, and a name in the runtime's `Activation`.
template <class T> MT_DEVICE T activate(T x, u32 activation) {
    constexpr f64 log2_e = 1.4426950408889634;
    switch (activation) {
        case RELU: return not_below_zero(x);
        case SILU: return logistic_weighted(x, T(-log2_e) * x);
        case GELU: {
            // (1 + tanh(u)) / 2 is the logistic function of 2 u = sqrt(8 / pi) (x + 0.044715 x^3).
            constexpr f64 linear = -log2_e * 1.5957691216057308, cubic = linear * 0.044715;
            return logistic_weighted(x, x * (T(linear) + T(cubic) * (x * x)));
        }
        case GELU_ERF: {
            const T tail = normal_tail(magnitude(x));
            return x * (x < 0 ? tail : 1 - tail);
        }
        default: return x;
    }
}

// An element of D, from its products after `add_terms`.
template <class T> MT_DEVICE T finish(T value, T activated, u32 activation) {
    if constexpr (Config::gated) return activate(activated, activation) * value;
    else return activate(activated, activation);
}

// The same for an activation that is known only at run time. The results are left in `x[0]`.
template <class T, u32 Count> MT_DEVICE void finish_all(Products<T, Count>& x, u32 activation) {
    if constexpr (same<T, f32>) {
        // The branch is outside the elements' code, so that their latencies overlap.
        MT_UNROLLED_FOR (u32 known = 0; known < ACTIVATIONS; ++known) {
            if (known != activation) continue;
            MT_UNROLLED_FOR (u32 i = 0; i < Count; ++i)
                x[0][i] = finish(x[0][i], x[activated_product][i], known);
        }
    } else if constexpr (same<T, f64>) {
        if (activation == NONE && !Config::gated) return;
        // This code is long, so there is one copy, and the elements rotate through it.
        MT_ROLLED_FOR (u32 done = 0; done < Count; ++done) {
            const T result = finish(x[0][0], x[activated_product][0], activation);
            MT_UNROLLED_FOR (u32 product = 0; product < products; ++product)
                MT_UNROLLED_FOR (u32 i = 0; i + 1 < Count; ++i) x[product][i] = x[product][i + 1];
            x[0][Count - 1] = result;
        }
    }
}

// The fusion is spelled out. Where a sum has two products, a compiler may fuse either, and kernels
// would round differently.
template <class T> MT_DEVICE T add_weighted(T sum, T weight, T x) {
    return multiply_add(weight, x, sum);
}

// A real weight leaves the parts apart, so that an infinity in one makes no NaN in the other.
template <class Real>
MT_DEVICE Complex<Real> add_weighted(Complex<Real> sum, Complex<Real> weight, Complex<Real> x) {
    if (weight.im != 0) return multiply_add(weight, x, sum);
    return {multiply_add(weight.re, x.re, sum.re), multiply_add(weight.re, x.im, sum.im)};
}

template <class T> MT_DEVICE T load_scalar(u64 address, f64 re, f64 im) {
    if (address) return convert<T>(load<DeviceScalar>(address));
    if constexpr (is_complex<T>) return convert<T>(c64{re, im});
    else return T(re);
}

// With an alpha of 0, a loop must not read its factors. The host sees to that if alpha is its own.
MT_DEVICE bool is_alpha_zero_on_device(const EpilogueArgs& args) {
    return args.alpha_address && equals(load<DeviceScalar>(args.alpha_address), 0);
}

// A group's own bias and scales. The gate's are laid out as A's.
MT_DEVICE u64 bias_of(const EpilogueArgs& args, u32 product, u32 group) {
    const u64 all = product == 0 ? args.bias : args.gate_bias;
    return all + u64(group) * args.bias_pitch;
}
MT_DEVICE u64 scale_a_of(const EpilogueArgs& args, u32 product, u32 group) {
    return (product == 0 ? args.scale_a : args.gate_scale) + u64(group) * args.scale_a_pitch;
}
MT_DEVICE u64 scale_b_of(const EpilogueArgs& args, u32 group) {
    return args.scale_b + u64(group) * args.scale_b_pitch;
}

// The scalars of a call, wherever they lie.
template <class T> struct Weights {
    // For each product, with any per-tensor scales.
    T alpha[products];
    T beta;
    // The flags of the scales that are vectors. With an alpha of 0, no scale is read.
    u32 scale_vectors = 0;

    MT_DEVICE Weights(const EpilogueArgs& args, u32 group) {
        const T unscaled = load_scalar<T>(args.alpha_address, args.alpha_re, args.alpha_im);
        beta = load_scalar<T>(args.beta_address, args.beta_re, args.beta_im);
        MT_UNROLLED_FOR (T& each : alpha) each = unscaled;
        if constexpr (!is_complex<T>) {
            if (unscaled == 0 || !(args.scale_a | args.scale_b)) return;
            scale_vectors = args.flags & (SCALE_A_VECTOR | SCALE_B_VECTOR);
            MT_UNROLLED_FOR (u32 product = 0; product < products; ++product) {
                const u64 scale_a = scale_a_of(args, product, group);
                if (scale_a && !(args.flags & SCALE_A_VECTOR)) alpha[product] *= load<f32>(scale_a);
                if (args.scale_b && !(args.flags & SCALE_B_VECTOR))
                    alpha[product] *= load<f32>(scale_b_of(args, group));
            }
        }
    }
};

// Turns sums into the activation's arguments. `terms` knows where the elements lie, and gives their
// scales, bias and C, each indexed as they are. An absent bias is zeros.
template <class T, u32 Count, class Terms>
MT_DEVICE void add_terms(Products<T, Count>& all, const Weights<T>& weights, const Terms& terms) {
    MT_UNROLLED_FOR (u32 product = 0; product < products; ++product) {
        Array<T, Count>& x = all[product];
        if constexpr (Terms::has_scales) {
            if (weights.scale_vectors) {
                const auto scales = terms.scales(product);
                MT_UNROLLED_FOR (u32 i = 0; i < Count; ++i) x[i] *= scales[i];
            }
        }
        if (terms.args.bias || !equals(weights.alpha[product], 1)) {
            const auto bias = terms.bias(product);
            MT_UNROLLED_FOR (u32 i = 0; i < Count; ++i)
                x[i] = add_weighted(bias[i], weights.alpha[product], x[i]);
        }
        if constexpr (Terms::has_c) {
            if (!equals(weights.beta, 0)) {
                const auto c = terms.c();
                MT_UNROLLED_FOR (u32 i = 0; i < Count; ++i)
                    x[i] = add_weighted(x[i], weights.beta, convert<T>(c[i]));
            }
        }
    }
}
