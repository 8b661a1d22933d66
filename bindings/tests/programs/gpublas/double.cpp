// A double of rocBLAS, hipBLAS or cuBLAS, compiled against the vendor's header. It has handles and
// no kernels. NAMES lists the functions that only record their arguments.

#include "double.h"

#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <utility>

static thread_local PassedOn* expected;

extern "C" void double_expect(PassedOn* record) { expected = record; }

static int pass_on(const char* name, uint64_t first, va_list rest) {
    PassedOn call{name, {first}};
    for (int i = 1; i < max_parameters; ++i) call.words[i] = va_arg(rest, uint64_t);
    if (expected) return *std::exchange(expected, nullptr) = call, passed_on_status;
    // The one bad argument that hipblas-test leaves to the library.
    constexpr int batch_position = 14, invalid_size = 4;
    if (!strcmp(name + strlen("rocblas_s"), "gemm_batched") && int(call.words[batch_position]) < 0)
        return invalid_size;
    fprintf(stderr, "%s reached the vendor\n", name);
    abort();
}

// C++ knows each by another name, so that the header's declaration does not apply.
#define NAME(symbol)                                                  \
    extern "C" int record_##symbol(uint64_t first, ...) asm(#symbol); \
    int record_##symbol(uint64_t first, ...) {                        \
        va_list rest;                                                 \
        va_start(rest, first);                                        \
        const int status = pass_on(#symbol, first, rest);             \
        va_end(rest);                                                 \
        return status;                                                \
    }
#include NAMES

#ifdef CUBLAS
#include <cublas_v2.h>

struct cublasContext {
    int release = RELEASE;
    cudaStream_t stream{};
    cublasPointerMode_t pointer_mode{};
    cublasMath_t math_mode{};
};

// One release cannot read another's handles.
static cublasContext& own(cublasHandle_t handle) {
    if (handle->release != RELEASE) abort();
    return *handle;
}

constexpr auto ok = CUBLAS_STATUS_SUCCESS;
cublasStatus_t cublasCreate(cublasHandle_t* handle) { return *handle = new cublasContext, ok; }
cublasStatus_t cublasSetStream(cublasHandle_t h, cudaStream_t to) { return own(h).stream = to, ok; }
cublasStatus_t cublasGetStream(cublasHandle_t h, cudaStream_t* it) {
    return *it = own(h).stream, ok;
}
cublasStatus_t cublasSetMathMode(cublasHandle_t h, cublasMath_t to) {
    return own(h).math_mode = to, ok;
}
cublasStatus_t cublasGetMathMode(cublasHandle_t h, cublasMath_t* it) {
    return *it = own(h).math_mode, ok;
}
cublasStatus_t cublasSetPointerMode(cublasHandle_t h, cublasPointerMode_t to) {
    return own(h).pointer_mode = to, ok;
}
cublasStatus_t cublasGetPointerMode(cublasHandle_t h, cublasPointerMode_t* it) {
    return *it = own(h).pointer_mode, ok;
}

#elif defined HIPBLAS
#include <hipblas/hipblas.h>

struct Handle {
    hipStream_t stream{};
    hipblasPointerMode_t pointer_mode{};
};

static Handle& own(hipblasHandle_t handle) { return *static_cast<Handle*>(handle); }

constexpr auto ok = HIPBLAS_STATUS_SUCCESS;
hipblasStatus_t hipblasCreate(hipblasHandle_t* handle) { return *handle = new Handle, ok; }
hipblasStatus_t hipblasGetStream(hipblasHandle_t h, hipStream_t* it) {
    return *it = own(h).stream, ok;
}
hipblasStatus_t hipblasSetPointerMode(hipblasHandle_t h, hipblasPointerMode_t to) {
    return own(h).pointer_mode = to, ok;
}
hipblasStatus_t hipblasGetPointerMode(hipblasHandle_t h, hipblasPointerMode_t* it) {
    return *it = own(h).pointer_mode, ok;
}

#else
#include <rocblas/rocblas.h>

struct _rocblas_handle {
    hipStream_t stream{};
    rocblas_pointer_mode pointer_mode{};
    bool is_size_query{};
};

constexpr auto ok = rocblas_status_success;
rocblas_status rocblas_create_handle(rocblas_handle* handle) {
    return *handle = new _rocblas_handle, ok;
}
rocblas_status rocblas_destroy_handle(rocblas_handle handle) { return delete handle, ok; }
rocblas_status rocblas_set_stream(rocblas_handle h, hipStream_t to) { return h->stream = to, ok; }
rocblas_status rocblas_get_stream(rocblas_handle h, hipStream_t* it) { return *it = h->stream, ok; }
rocblas_status rocblas_set_pointer_mode(rocblas_handle h, rocblas_pointer_mode to) {
    return h->pointer_mode = to, ok;
}
rocblas_status rocblas_get_pointer_mode(rocblas_handle h, rocblas_pointer_mode* it) {
    return *it = h->pointer_mode, ok;
}
rocblas_status rocblas_start_device_memory_size_query(rocblas_handle h) {
    return h->is_size_query = true, ok;
}
rocblas_status rocblas_stop_device_memory_size_query(rocblas_handle h, size_t*) {
    return h->is_size_query = false, ok;
}
bool rocblas_is_device_memory_size_query(rocblas_handle h) { return h->is_size_query; }

#if ROCBLAS_VERSION_MAJOR < 3
// What hipBLAS 5.5 asks besides.
rocblas_status rocblas_get_atomics_mode(rocblas_handle, rocblas_atomics_mode* it) {
    return *it = rocblas_atomics_allowed, ok;
}
rocblas_status rocblas_set_atomics_mode(rocblas_handle, rocblas_atomics_mode) { return ok; }
// A request for packed i8 is not taken up, so hipblas-test finds plain i8 and uses that.
rocblas_status rocblas_set_int8_type_for_hipblas(rocblas_handle, rocblas_int8_type_for_hipblas) {
    return ok;
}
rocblas_status rocblas_query_int8_layout_flag(rocblas_handle, rocblas_gemm_flags* it) {
    return *it = rocblas_gemm_flags_none, ok;
}
rocblas_status rocblas_get_int8_type_for_hipblas(rocblas_handle,
                                                 rocblas_int8_type_for_hipblas* it) {
    return *it = rocblas_int8_type_for_hipblas_default, ok;
}
#endif
#endif
