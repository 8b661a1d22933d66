// Prints the host's microseconds for each small call: the median of bursts that no queue holds
// back.

#include <cublas_v2.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <vector>

int main() {
    constexpr int bursts = 101, calls = 100;
    const float one = 1, zero = 0;
    cublasHandle_t handle;
    char* memory;
    if (cublasCreate(&handle) || cudaMalloc(&memory, 3 << 20) || cudaMemset(memory, 0, 3 << 20))
        abort();
    for (auto [name, type] : {std::pair{"f16", CUDA_R_16F}, {"f32", CUDA_R_32F}})
        for (int side : {16, 64, 256}) {
            std::vector<double> times;
            for (int burst = 0; burst < bursts; ++burst) {
                cudaDeviceSynchronize();
                const auto start = std::chrono::steady_clock::now();
                for (int call = 0; call < calls; ++call)
                    if (cublasGemmEx(handle, CUBLAS_OP_T, CUBLAS_OP_N, side, side, side, &one,
                                     memory, type, side, memory + (1 << 20), type, side, &zero,
                                     memory + (2 << 20), type, side, CUBLAS_COMPUTE_32F,
                                     CUBLAS_GEMM_DEFAULT))
                        abort();
                times.push_back(std::chrono::duration<double, std::micro>(
                                    std::chrono::steady_clock::now() - start)
                                    .count());
            }
            std::sort(times.begin(), times.end());
            printf("Host time of a call, %s %d^3: %f\n", name, side, times[bursts / 2] / calls);
        }
}
