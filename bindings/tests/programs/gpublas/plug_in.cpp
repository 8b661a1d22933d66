// A plug-in, as Python's extensions are, with a cuBLAS of its own. It multiplies from many threads.

#include <cublas_v2.h>

#include <thread>

#include "double.h"
#include "product.h"

static void multiply(uintptr_t stream) {
    cublasHandle_t handle;
    cublasCreate(&handle);
    cublasSetStream(handle, cudaStream_t(stream));
    cublasSetMathMode(handle, RELEASE == 12 ? CUBLAS_TF32_TENSOR_OP_MATH : CUBLAS_DEFAULT_MATH);
    for (int repeat = 0; repeat < 10; ++repeat) {
        Product<float, float, float, int> p{single};
        const auto sgemm = [&](int lda) {
            return int(cublasSgemm(handle, CUBLAS_OP_T, CUBLAS_OP_N, p.m, p.n, p.k, p.alpha,
                                   p.a.address, lda, p.b.address, p.ldb, p.beta, p.c.address,
                                   p.ldc));
        };
        REQUIRE(sgemm(p.lda) == 0 && p.is_right(false));
        // The other release would abort.
        PassedOn record;
        double_expect(&record);
        REQUIRE(sgemm(0) == passed_on_status);
    }
}

extern "C" void run() {
    std::vector<std::thread> threads;
    for (uintptr_t stream = 0; stream < 4; ++stream) threads.emplace_back(multiply, stream);
    for (std::thread& thread : threads) thread.join();
}
