// Calls every GEMM of one vendor's header, and prints each name. A good call must be right with its
// scalars in either place, and a bad one must reach the vendor with the same arguments.

#include <type_traits>

#include "double.h"
#include "product.h"

#if defined CUBLAS
#include <cublas_v2.h>
static cublasHandle_t handle;
constexpr auto op_a = CUBLAS_OP_C, op_b = CUBLAS_OP_N;
static void create() { cublasCreate(&handle); }
static void set_on_device(bool is) {
    cublasSetPointerMode(handle, is ? CUBLAS_POINTER_MODE_DEVICE : CUBLAS_POINTER_MODE_HOST);
}
#elif defined HIPBLAS
#include <hipblas/hipblas.h>
static hipblasHandle_t handle;
constexpr auto op_a = HIPBLAS_OP_C, op_b = HIPBLAS_OP_N;
static void create() { hipblasCreate(&handle); }
static void set_on_device(bool is) {
    hipblasSetPointerMode(handle, is ? HIPBLAS_POINTER_MODE_DEVICE : HIPBLAS_POINTER_MODE_HOST);
}
#else
#include <rocblas/rocblas.h>
static rocblas_handle handle;
constexpr auto op_a = rocblas_operation_conjugate_transpose, op_b = rocblas_operation_none;
static void create() { rocblas_initialize(), rocblas_create_handle(&handle); }
static void set_on_device(bool is) {
    rocblas_set_pointer_mode(handle, is ? rocblas_pointer_mode_device : rocblas_pointer_mode_host);
}
#endif

static bool expects_vendor;

// Makes a call, and checks who answered it.
template <class Function, class... Arguments>
static void call(const char* name, Function function, Arguments... arguments) {
    puts(name);
#ifdef ON_GPU
    REQUIRE(function(arguments...) == (expects_vendor ? CUBLAS_STATUS_INVALID_VALUE : 0));
#else
    if (!expects_vendor) return REQUIRE(function(arguments...) == 0);
    PassedOn record{};
    double_expect(&record);
    REQUIRE(int(function(arguments...)) == passed_on_status && !strcmp(record.name, name));
    const uint64_t* word = record.words;
    REQUIRE((!memcmp(word++, &arguments, sizeof arguments) && ...));
#endif
}
#define CALL(name, ...) \
    call(#name, [](auto... arguments) { return (name)(arguments...); }, handle, __VA_ARGS__)

template <class Call> static void passed_on(Call call) {
    expects_vendor = true, call(), expects_vendor = false;
}

template <class In, class Out, class Scalar, class Size, class Call>
static void check(Batching batching, bool has_d, Call call) {
    for (bool on_device : {true, false}) {
        Product<In, Out, Scalar, Size> product{batching};
        if (on_device) product.put_scalars_on_device();
        set_on_device(on_device);
#if defined CUBLAS && !defined ON_GPU
        if (on_device && (std::is_same_v<Scalar, f16> || std::is_same_v<Scalar, int32_t>)) {
            passed_on([&] { call(product); });
            continue;
        }
#endif
        call(product);
        REQUIRE(product.is_right(has_d));
    }
    // Its lower half is a good one.
    Product<In, Out, Scalar, Size> bad{batching};
    bad.lda = sizeof(Size) == 8 ? bad.lda - (int64_t{1} << 32) : bad.k - 1;
    passed_on([&] { call(bad); });
}

#define SIZES op_a, op_b, p.m, p.n, p.k, p.alpha
#define MATRIX(x) p.x.address, p.ld##x
#define TYPED(x, type) p.x.address, type, p.ld##x

#define LETTER(T, Size, plain, batched, strided_batched)                                   \
    check<T, T, T, Size>(single, false, [](auto& p) {                                      \
        CALL(plain, SIZES, MATRIX(a), MATRIX(b), p.beta, MATRIX(c));                       \
    });                                                                                    \
    check<T, T, T, Size>(pointers, false, [](auto& p) {                                    \
        CALL(batched, SIZES, MATRIX(a), MATRIX(b), p.beta, MATRIX(c), p.batch);            \
    });                                                                                    \
    check<T, T, T, Size>(strided, false, [](auto& p) {                                     \
        CALL(strided_batched, SIZES, MATRIX(a), p.a.stride, MATRIX(b), p.b.stride, p.beta, \
             MATRIX(c), p.c.stride, p.batch);                                              \
    });

// `in` and `out` are the types' numbers, and the rest are the arguments from the compute type on.
#define EX(Size, plain, batched, strided_batched, ...)                                           \
    check<In, Out, Scalar, Size>(single, false, [&](auto& p) {                                   \
        CALL(plain, SIZES, TYPED(a, in), TYPED(b, in), p.beta, TYPED(c, out), __VA_ARGS__);      \
    });                                                                                          \
    check<In, Out, Scalar, Size>(pointers, false, [&](auto& p) {                                 \
        CALL(batched, SIZES, TYPED(a, in), TYPED(b, in), p.beta, TYPED(c, out), p.batch,         \
             __VA_ARGS__);                                                                       \
    });                                                                                          \
    check<In, Out, Scalar, Size>(strided, false, [&](auto& p) {                                  \
        CALL(strided_batched, SIZES, TYPED(a, in), p.a.stride, TYPED(b, in), p.b.stride, p.beta, \
             TYPED(c, out), p.c.stride, p.batch, __VA_ARGS__);                                   \
    });

#if defined CUBLAS || hipblasVersionMajor >= 2 || ROCBLAS_VERSION_MAJOR >= 4
#define EACH_WIDTH(FORM, ...) FORM(int, , __VA_ARGS__) FORM(int64_t, _64, __VA_ARGS__)
#else
#define EACH_WIDTH(FORM, ...) FORM(int, , __VA_ARGS__)
#endif

#if defined CUBLAS
#define TYPE(Size, width, T, letter, version)                                                 \
    LETTER(T, Size, cublas##letter##gemm##version##width, cublas##letter##gemmBatched##width, \
           cublas##letter##gemmStridedBatched##width)
#define GEMM_EX(Size, width, ...)                                                                \
    EX(Size, cublasGemmEx##width, cublasGemmBatchedEx##width, cublasGemmStridedBatchedEx##width, \
       __VA_ARGS__)
#define LETTER_EX(Size, width, In, Out, Scalar, stem, in, out)                       \
    check<In, Out, Scalar, Size>(single, false, [](auto& p) {                        \
        CALL(stem##width, SIZES, TYPED(a, in), TYPED(b, in), p.beta, TYPED(c, out)); \
    });

template <class In, class Out, class Scalar>
static void check_ex(cudaDataType in, cudaDataType out, cublasComputeType_t compute) {
    EACH_WIDTH(GEMM_EX, compute, CUBLAS_GEMM_DEFAULT_TENSOR_OP)
}

static void check_all() {
    EACH_WIDTH(TYPE, f16, H, )
    EACH_WIDTH(TYPE, float, S, _v2)
    EACH_WIDTH(TYPE, double, D, _v2)
    EACH_WIDTH(TYPE, c32, C, _v2)
    EACH_WIDTH(TYPE, c64, Z, _v2)
    EACH_WIDTH(LETTER_EX, f16, float, float, cublasSgemmEx, CUDA_R_16F, CUDA_R_32F)
    EACH_WIDTH(LETTER_EX, c32, c32, c32, cublasCgemmEx, CUDA_C_32F, CUDA_C_32F)
    check_ex<f16, f16, f16>(CUDA_R_16F, CUDA_R_16F, CUBLAS_COMPUTE_16F);
    check_ex<bf16, bf16, float>(CUDA_R_16BF, CUDA_R_16BF, CUBLAS_COMPUTE_32F_FAST_16BF);
    check_ex<float, float, float>(CUDA_R_32F, CUDA_R_32F, CUBLAS_COMPUTE_32F_FAST_TF32);
    check_ex<c32, c32, c32>(CUDA_C_32F, CUDA_C_32F, CUBLAS_COMPUTE_32F);
    check_ex<c64, c64, c64>(CUDA_C_64F, CUDA_C_64F, CUBLAS_COMPUTE_64F);
    check_ex<int8_t, int32_t, int32_t>(CUDA_R_8I, CUDA_R_32I, CUBLAS_COMPUTE_32I);
    check_ex<int8_t, float, float>(CUDA_R_8I, CUDA_R_32F, CUBLAS_COMPUTE_32F);
#ifndef ON_GPU
    Product<double, double, double, int> p{single};
    const auto ex = [&](cudaDataType b_type, cublasComputeType_t compute) {
        CALL(cublasGemmEx, SIZES, TYPED(a, CUDA_R_64F), TYPED(b, b_type), p.beta,
             TYPED(c, CUDA_R_64F), compute, CUBLAS_GEMM_DEFAULT);
    };
    passed_on([&] {
        ex(CUDA_R_32F, CUBLAS_COMPUTE_64F), ex(CUDA_R_64F, CUBLAS_COMPUTE_32F),
            ex(CUDA_R_64F, CUBLAS_COMPUTE_64F_PEDANTIC);
    });
    cublasSetMathMode(handle, CUBLAS_PEDANTIC_MATH);
    passed_on([&] { ex(CUDA_R_64F, CUBLAS_COMPUTE_64F); });
#endif
}

#elif defined HIPBLAS
#define TYPE(Size, width, T, stem, version)                              \
    LETTER(T, Size, stem##version##width, stem##Batched##version##width, \
           stem##StridedBatched##version##width)
#define GEMM_EX(Size, width, kind, ...)                                     \
    EX(Size, hipblasGemmEx##kind##width, hipblasGemmBatchedEx##kind##width, \
       hipblasGemmStridedBatchedEx##kind##width, __VA_ARGS__)

template <class In, class Out, class Scalar>
static void check_ex(hipblasDatatype_t in, hipblasDatatype_t out, hipblasDatatype_t compute) {
    EACH_WIDTH(GEMM_EX, , compute, HIPBLAS_GEMM_DEFAULT)
#if hipblasVersionMajor == 2
    EACH_WIDTH(GEMM_EX, WithFlags, compute, HIPBLAS_GEMM_DEFAULT,
               HIPBLAS_GEMM_FLAGS_USE_CU_EFFICIENCY)
}

template <class In, class Out, class Scalar>
static void check_ex(hipDataType in, hipDataType out, hipblasComputeType_t compute) {
    EACH_WIDTH(GEMM_EX, _v2, compute, HIPBLAS_GEMM_DEFAULT)
    EACH_WIDTH(GEMM_EX, WithFlags_v2, compute, HIPBLAS_GEMM_DEFAULT,
               HIPBLAS_GEMM_FLAGS_FP16_ALT_IMPL)
#endif
}

static void check_all() {
    EACH_WIDTH(TYPE, f16, hipblasHgemm, )
    EACH_WIDTH(TYPE, float, hipblasSgemm, )
    EACH_WIDTH(TYPE, double, hipblasDgemm, )
    EACH_WIDTH(TYPE, c32, hipblasCgemm, )
    EACH_WIDTH(TYPE, c64, hipblasZgemm, )
    check_ex<f16, f16, f16>(HIPBLAS_R_16F, HIPBLAS_R_16F, HIPBLAS_R_16F);
    check_ex<bf16, bf16, float>(HIPBLAS_R_16B, HIPBLAS_R_16B, HIPBLAS_R_32F);
    check_ex<c64, c64, c64>(HIPBLAS_C_64F, HIPBLAS_C_64F, HIPBLAS_C_64F);
    check_ex<int8_t, int32_t, int32_t>(HIPBLAS_R_8I, HIPBLAS_R_32I, HIPBLAS_R_32I);
#if hipblasVersionMajor == 2
    EACH_WIDTH(TYPE, c32, hipblasCgemm, _v2)
    EACH_WIDTH(TYPE, c64, hipblasZgemm, _v2)
    check_ex<f16, f16, f16>(HIP_R_16F, HIP_R_16F, HIPBLAS_COMPUTE_16F);
    check_ex<f16, float, float>(HIP_R_16F, HIP_R_32F, HIPBLAS_COMPUTE_32F);
    check_ex<bf16, bf16, float>(HIP_R_16BF, HIP_R_16BF, HIPBLAS_COMPUTE_32F);
    check_ex<c32, c32, c32>(HIP_C_32F, HIP_C_32F, HIPBLAS_COMPUTE_32F);
    check_ex<c64, c64, c64>(HIP_C_64F, HIP_C_64F, HIPBLAS_COMPUTE_64F);
    check_ex<int8_t, int32_t, int32_t>(HIP_R_8I, HIP_R_32I, HIPBLAS_COMPUTE_32I);
#endif
}

#else
#define TYPE(Size, width, T, stem) \
    LETTER(T, Size, stem##width, stem##_batched##width, stem##_strided_batched##width)
#define GEMM_EX(Size, width, ...)                                                              \
    check<In, Out, Scalar, Size>(single, true, [&](auto& p) {                                  \
        CALL(rocblas_gemm_ex##width, SIZES, TYPED(a, in), TYPED(b, in), p.beta, TYPED(c, out), \
             TYPED(d, out), __VA_ARGS__);                                                      \
    });                                                                                        \
    check<In, Out, Scalar, Size>(pointers, true, [&](auto& p) {                                \
        CALL(rocblas_gemm_batched_ex##width, SIZES, TYPED(a, in), TYPED(b, in), p.beta,        \
             TYPED(c, out), TYPED(d, out), p.batch, __VA_ARGS__);                              \
    });                                                                                        \
    check<In, Out, Scalar, Size>(strided, true, [&](auto& p) {                                 \
        CALL(rocblas_gemm_strided_batched_ex##width, SIZES, TYPED(a, in), p.a.stride,          \
             TYPED(b, in), p.b.stride, p.beta, TYPED(c, out), p.c.stride, TYPED(d, out),       \
             p.d.stride, p.batch, __VA_ARGS__);                                                \
    });

template <class In, class Out, class Scalar>
static void check_ex(rocblas_datatype in, rocblas_datatype out, rocblas_datatype compute) {
    EACH_WIDTH(GEMM_EX, compute, rocblas_gemm_algo_standard, 0, rocblas_gemm_flags_fp16_alt_impl)
}

static void check_all() {
    EACH_WIDTH(TYPE, f16, rocblas_hgemm)
    EACH_WIDTH(TYPE, float, rocblas_sgemm)
    EACH_WIDTH(TYPE, double, rocblas_dgemm)
    EACH_WIDTH(TYPE, c32, rocblas_cgemm)
    EACH_WIDTH(TYPE, c64, rocblas_zgemm)
    check_ex<f16, f16, f16>(rocblas_datatype_f16_r, rocblas_datatype_f16_r, rocblas_datatype_f16_r);
    check_ex<f16, float, float>(rocblas_datatype_f16_r, rocblas_datatype_f32_r,
                                rocblas_datatype_f32_r);
    check_ex<bf16, bf16, float>(rocblas_datatype_bf16_r, rocblas_datatype_bf16_r,
                                rocblas_datatype_f32_r);
    check_ex<c64, c64, c64>(rocblas_datatype_f64_c, rocblas_datatype_f64_c, rocblas_datatype_f64_c);
    check_ex<int8_t, int32_t, int32_t>(rocblas_datatype_i8_r, rocblas_datatype_i32_r,
                                       rocblas_datatype_i32_r);

    Product<float, float, float, int> p{single};
    constexpr auto type = rocblas_datatype_f32_r;
    const auto ex = [&](rocblas_gemm_algo algorithm, int solution, uint32_t flags) {
        CALL(rocblas_gemm_ex, SIZES, TYPED(a, type), TYPED(b, type), p.beta, TYPED(c, type),
             TYPED(d, type), type, algorithm, solution, flags);
    };
    const auto standard = [&] { ex(rocblas_gemm_algo_standard, 0, 0); };
    passed_on([&] {
        ex(rocblas_gemm_algo_solution_index, 5, 0),
            ex(rocblas_gemm_algo_standard, 0, rocblas_gemm_flags_check_solution_index);
    });
    rocblas_start_device_memory_size_query(handle);
    passed_on(standard);
    rocblas_stop_device_memory_size_query(handle, nullptr);

    // With an alpha of 0 the factors may be null, even if only the device knows that.
    p.a.address = p.b.address = {nullptr};
    passed_on(standard);
    p.scalars[0] = 0;
    set_on_device(true), p.put_scalars_on_device();
    standard();
    REQUIRE(p.is_right(true));
}
#endif

int main() { create(), check_all(); }
