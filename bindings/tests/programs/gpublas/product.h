// A small product whose result is exact in every type. Its sizes, leading dimensions and strides
// all differ, so that no two arguments can change places unnoticed.
#pragma once

#include <complex>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

#define REQUIRE(condition) \
    ((condition) ? void()  \
                 : (fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition), exit(1)))

#ifdef ON_GPU
#include <cuda_runtime_api.h>
inline void* allocate(size_t bytes) {
    void* address;
    return REQUIRE(cudaMalloc(&address, bytes) == cudaSuccess), address;
}
inline void transfer(void* to, const void* from, size_t bytes) {
    REQUIRE(cudaMemcpy(to, from, bytes, cudaMemcpyDefault) == cudaSuccess);
}
#else
inline void* allocate(size_t bytes) { return malloc(bytes); }
inline void transfer(void* to, const void* from, size_t bytes) { memcpy(to, from, bytes); }
#endif

template <class T> T* upload(const std::vector<T>& values) {
    void* address = allocate(values.size() * sizeof(T));
    return transfer(address, values.data(), values.size() * sizeof(T)), static_cast<T*>(address);
}

using Number = std::complex<double>;
using f16 = _Float16;
using c32 = std::complex<float>;
using c64 = std::complex<double>;
struct bf16 {
    uint16_t bits;
    explicit bf16(double x) : bits(__builtin_bit_cast(uint32_t, float(x)) >> 16) {}
    explicit operator double() const { return __builtin_bit_cast(float, uint32_t(bits) << 16); }
};

template <class T> constexpr bool is_complex = std::is_same_v<T, c32> || std::is_same_v<T, c64>;
template <class T> T narrow(Number x) {
    if constexpr (is_complex<T>) return T(x);
    else return T(x.real());
}
template <class T> Number widen(T x) {
    if constexpr (is_complex<T>) return Number(x);
    else return double(x);
}

// Becomes whatever pointer a vendor's header asks for.
struct Address {
    const void* value;
    template <class T> operator T*() const { return (T*)value; }
};

enum Batching { single, pointers, strided };

template <class T> struct Matrix {
    std::vector<T> values;
    int64_t stride;
    T* on_device;
    Address address;

    Matrix(int64_t stride, int batch, Batching batching) : stride(stride) {
        for (int i = 0; i < stride * batch; ++i)
            values.push_back(narrow<T>({rand() % 5 - 2., rand() % 3 - 1.}));
        address = {on_device = upload(values)};
        if (batching != pointers) return;
        std::vector<T*> entries;
        for (int entry = 0; entry < batch; ++entry) entries.push_back(on_device + entry * stride);
        address = {upload(entries)};
    }
};

// D = alpha A^H B + beta C, where D is C unless the call has both.
template <class In, class Out, class Scalar, class Size> struct Product {
    Batching batching;
    Size m = 5, n = 7, k = 4, lda = 8, ldb = 12, ldc = 6, ldd = 9,
         batch = batching == single ? 1 : 3;
    Matrix<In> a{48, int(batch), batching}, b{96, int(batch), batching};
    Matrix<Out> c{44, int(batch), batching}, d{68, int(batch), batching};
    std::vector<Scalar> scalars{narrow<Scalar>({2, 1}), narrow<Scalar>({-3, 1})};
    Address alpha{&scalars[0]}, beta{&scalars[1]};

    void put_scalars_on_device() {
        Scalar* on_device = upload(scalars);
        alpha = {on_device}, beta = {on_device + 1};
    }

    // The gaps between columns must be as they were, too.
    bool is_right(bool has_d) const {
        const Matrix<Out>& result = has_d ? d : c;
        std::vector<Out> expected = result.values, found = expected;
        for (int entry = 0; entry < batch; ++entry)
            for (int j = 0; j < n; ++j)
                for (int i = 0; i < m; ++i) {
                    Number sum;
                    for (int l = 0; l < k; ++l)
                        sum += conj(widen(a.values[entry * a.stride + i * lda + l])) *
                               widen(b.values[entry * b.stride + j * ldb + l]);
                    const Number addend = widen(c.values[entry * c.stride + j * ldc + i]);
                    expected[entry * result.stride + j * (has_d ? ldd : ldc) + i] =
                        narrow<Out>(widen(scalars[0]) * sum + widen(scalars[1]) * addend);
                }
        transfer(found.data(), result.on_device, found.size() * sizeof(Out));
        for (size_t i = 0; i < found.size(); ++i)
            if (widen(found[i]) != widen(expected[i])) return false;
        return true;
    }
};
