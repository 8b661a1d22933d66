// Runs the scenes that its arguments name, with products that need workspace. It prints how many
// products it asked for.

#include <cublas_v2.h>
#include <cuda.h>
#include <cuda_fp16.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>
#include <thread>
#include <vector>

#define OK(call) \
    ((call) == 0 ? void() : (fprintf(stderr, "line %d: %s\n", __LINE__, #call), exit(1)))

static std::atomic<int> products;

// It is slow, so that a product on the wrong stream would start too early.
__global__ void fill(__half* to, int count, float value) {
    __nanosleep(200'000);
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x)
        to[i] = value;
}

// D = A A', where all of A is one value. Odd sides are repacked, and a long k is split.
struct Worker {
    cudaStream_t stream;
    int side, k;
    cublasHandle_t handle;
    __half* a;
    float* d;

    Worker(cudaStream_t stream, int side, int k) : stream(stream), side(side), k(k) {
        OK(cublasCreate(&handle)), OK(cublasSetStream(handle, stream));
        OK(cudaMalloc(&a, side * k * sizeof *a)), OK(cudaMalloc(&d, side * side * sizeof *d));
    }

    void set(float value) { fill<<<64, 256, 0, stream>>>(a, side * k, value); }

    void multiply() {
        const float one = 1, zero = 0;
        OK(cublasGemmEx(handle, CUBLAS_OP_T, CUBLAS_OP_N, side, side, k, &one, a, CUDA_R_16F, k, a,
                        CUDA_R_16F, k, &zero, d, CUDA_R_32F, side, CUBLAS_COMPUTE_32F,
                        CUBLAS_GEMM_DEFAULT));
        ++products;
    }

    void expect(float value) {
        std::vector<float> found(side * side);
        OK(cudaMemcpyAsync(found.data(), d, found.size() * sizeof *d, cudaMemcpyDefault, stream));
        OK(cudaStreamSynchronize(stream));
        for (float x : found) OK(x - value * value * k);
    }

    void check(float value) { set(value), multiply(), expect(value); }
};

static cudaStream_t new_stream() {
    cudaStream_t stream;
    return OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking)), stream;
}

template <class Work> static cudaGraphExec_t capture(cudaStream_t stream, Work work) {
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    work();
    OK(cudaStreamEndCapture(stream, &graph)), OK(cudaGraphInstantiate(&executable, graph));
    return executable;
}

// The process's first product may be captured.
static void graphs() {
    Worker first(new_stream(), 1025, 4097), second(first.stream, 1025, 4097);
    const auto first_graph = capture(first.stream, [&] { first.multiply(); });
    const auto second_graph = capture(first.stream, [&] { second.multiply(); });
    // Graphs that were captured on one stream run at once on two.
    second.stream = new_stream();
    for (int value = 1; value < 10; ++value) {
        first.set(value), second.set(value + 1);
        OK(cudaGraphLaunch(first_graph, first.stream)),
            OK(cudaGraphLaunch(second_graph, second.stream));
        first.expect(value), second.expect(value + 1);
    }
}

// One stream's workspace grows while another stream is captured.
static void beside_a_capture() {
    Worker small(new_stream(), 1025, 1025), large(small.stream, 1025, 8193);
    small.set(1), large.set(2);
    capture(new_stream(), [&] {
        std::thread([&] { OK(cudaSetDevice(0)), small.multiply(), large.multiply(); }).join();
    });
    small.expect(1), large.expect(2);
}

static void many_threads() {
    std::vector<std::thread> threads;
    for (int index = 0; index < 12; ++index)
        threads.emplace_back([index] {
            const cudaStream_t kinds[] = {cudaStreamPerThread, new_stream(), nullptr};
            Worker worker(kinds[index % 3], index < 9 ? 1025 : 128, index < 9 ? 4097 : 16384);
            for (int repeat = 0; repeat < 30; ++repeat) worker.check(index + repeat % 2);
        });
    for (std::thread& thread : threads) thread.join();
}

static void reset() {
    OK(cudaDeviceReset());
    Worker(nullptr, 1025, 4097).check(3);
}

static void own_context() {
    CUcontext context;
    OK(cuInit(0)), OK(cuCtxCreate(&context, nullptr, 0, 0));
    Worker(nullptr, 1025, 4097).check(3);
}

int main(int count, char** scenes) {
    const std::map<std::string, void (*)()> known{{"graphs", graphs},
                                                  {"beside_a_capture", beside_a_capture},
                                                  {"many_threads", many_threads},
                                                  {"reset", reset},
                                                  {"own_context", own_context}};
    for (int index = 1; index < count; ++index) known.at(scenes[index])();
    printf("%d\n", products.load());
}
