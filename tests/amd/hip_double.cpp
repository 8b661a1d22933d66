// A stand-in for libamdhip64, compiled against HIP's own header so that every signature, constant
// and struct is the real one. It has an MI300X and a Radeon, refuses what HIP refuses, and hands
// each allocation and launch to the test.

#include <elf.h>
#include <hip/hip_runtime_api.h>

#include <cstring>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

struct Launch {
    const char* name;
    const char* image;
    size_t image_bytes;
    const char* args;
    size_t args_bytes;
    unsigned grid[3], block[3], dynamic_lds_bytes;
};

struct ihipModule_t {
    const char* image;  // Not copied: HIP may read it for as long as the module lives.
    int device;
    std::string entry;
};
struct ihipGraph {
    std::vector<std::function<hipError_t()>> nodes;
};
struct ihipStream_t {
    int device;
    ihipGraph* capture;
};

static hipError_t (*launcher)(const Launch*);
static void* (*allocator)(size_t);
static hipError_t launch_failure;
static int instinct_units = 304, instinct_chiplets = 8;
static std::set<void*> live;
// The kernels that are compiled into a program, by their host stubs.
static std::map<const void*, std::string> registered;
static thread_local int current_device;
static thread_local hipError_t last_error;
static thread_local hipStreamCaptureMode capture_mode;

static hipError_t report(hipError_t status) {
    if (status != hipSuccess) last_error = status;
    return status;
}

template <class T>
static hipError_t create(T** handle, T* made) {
    live.insert(*handle = made);
    return hipSuccess;
}

static hipError_t destroy(void* handle) {
    return report(live.erase(handle) ? hipSuccess : hipErrorInvalidHandle);
}

static bool is_valid(hipStream_t stream) { return !stream || live.count(stream); }

static hipError_t enqueue(hipStream_t stream, std::function<hipError_t()> work) {
    if (!is_valid(stream)) return report(hipErrorContextIsDestroyed);
    if (!stream || !stream->capture) return report(work());
    stream->capture->nodes.push_back(work);
    return hipSuccess;
}

extern "C" {

void double_start(void* (*allocate)(size_t), hipError_t (*launch)(const Launch*)) {
    allocator = allocate, launcher = launch;
}
void double_fail_next_launch(hipError_t status) { launch_failure = status; }
// No chiplets stands for ROCm 6, which lacks that attribute.
void double_set_instinct(int units, int chiplets) { instinct_units = units, instinct_chiplets = chiplets; }
size_t double_live_handles() { return live.size(); }

hipError_t hipInit(unsigned flags) { return report(flags ? hipErrorInvalidValue : hipSuccess); }
hipError_t hipDriverGetVersion(int* version) { return *version = HIP_VERSION, hipSuccess; }
hipError_t hipGetDeviceCount(int* count) { return *count = 2, hipSuccess; }
hipError_t hipGetDevice(int* device) { return *device = current_device, hipSuccess; }
hipError_t hipSetDevice(int device) { return current_device = device, hipSuccess; }
hipError_t hipGetLastError() { return std::exchange(last_error, hipSuccess); }

hipError_t hipDrvGetErrorName(hipError_t status, const char** name) {
    *name = "hipErrorLaunchFailure";
    return report(status == hipErrorLaunchFailure ? hipSuccess : hipErrorInvalidValue);
}

hipError_t hipGetDeviceProperties(hipDeviceProp_t* properties, int device) {
    memset(properties, 0xff, sizeof *properties);
    strcpy(properties->name, device ? "Radeon RX 7900 XTX" : "AMD Instinct MI300X");
    strcpy(properties->gcnArchName, device ? "gfx1100" : "gfx942:sramecc+:xnack-");
    properties->multiProcessorCount = device ? 48 : instinct_units;
    properties->maxThreadsPerBlock = 1024;
    properties->sharedMemPerBlock = 64 << 10;
    properties->l2CacheSize = 4 << 20;
    return hipSuccess;
}

hipError_t hipDeviceGetAttribute(int* value, hipDeviceAttribute_t attribute, int device) {
    if (attribute == hipDeviceAttributeMultiprocessorCount) return *value = device ? 48 : instinct_units, hipSuccess;
    if (attribute != hipDeviceAttributeNumberOfXccs || !instinct_chiplets) return report(hipErrorInvalidValue);
    return *value = device ? 1 : instinct_chiplets, hipSuccess;
}

hipError_t hipMemGetInfo(size_t* free, size_t* total) {
    return *free = 1 << 30, *total = size_t{1} << 31, hipSuccess;
}
hipError_t hipMalloc(void** address, size_t bytes) {
    if (bytes > 1 << 30) return report(hipErrorOutOfMemory);
    return create(address, allocator(bytes));
}
hipError_t hipHostMalloc(void** address, size_t bytes, unsigned flags) {
    return flags == hipHostMallocPortable ? hipMalloc(address, bytes) : report(hipErrorInvalidValue);
}
hipError_t hipFree(void* address) { return destroy(address); }
hipError_t hipHostFree(void* address) { return destroy(address); }

hipError_t hipMemsetD8Async(hipDeviceptr_t to, unsigned char value, size_t bytes, hipStream_t stream) {
    return enqueue(stream, [=] { return memset(to, value, bytes), hipSuccess; });
}
hipError_t hipMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width,
                            size_t height, hipMemcpyKind kind, hipStream_t stream) {
    if (kind != hipMemcpyDefault) return report(hipErrorInvalidMemcpyDirection);
    if (width > to_pitch || width > from_pitch) return report(hipErrorInvalidPitchValue);
    return enqueue(stream, [=] {
        for (size_t row = 0; row < height; ++row)
            memcpy((char*)to + row * to_pitch, (const char*)from + row * from_pitch, width);
        return hipSuccess;
    });
}
hipError_t hipMemcpyAsync(void* to, const void* from, size_t bytes, hipMemcpyKind kind, hipStream_t stream) {
    return hipMemcpy2DAsync(to, bytes, from, bytes, bytes, 1, kind, stream);
}

hipError_t hipModuleLoadData(hipModule_t* module, const void* image) {
    // The low byte of e_flags is the processor.
    const auto* header = (const Elf64_Ehdr*)image;
    if (memcmp(image, ELFMAG, SELFMAG) || header->e_machine != EM_AMDGPU) return report(hipErrorInvalidImage);
    if ((header->e_flags & 0xff) != (current_device ? 0x41 : 0x4c)) return report(hipErrorNoBinaryForGpu);
    return create(module, new ihipModule_t{(const char*)image, current_device, ""});
}
hipError_t hipModuleUnload(hipModule_t module) { return destroy(module); }
hipError_t hipModuleGetFunction(hipFunction_t* function, hipModule_t module, const char* name) {
    module->entry = name;
    return *function = (hipFunction_t)module, hipSuccess;
}
hipError_t hipFuncGetAttribute(int* value, hipFunction_attribute attribute, hipFunction_t) {
    return *value = attribute == HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? 1024 : 0, hipSuccess;
}

hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                                 unsigned block_x, unsigned block_y, unsigned block_z, unsigned lds_bytes,
                                 hipStream_t stream, void** parameters, void** extra) {
    const auto module = (hipModule_t)function;
    // As in ROCm 6, which gives the first of these to a kernel that is too large as well.
    if (!is_valid(stream)) return report(hipErrorInvalidValue);
    if (!live.count(module)) return report(hipErrorInvalidHandle);
    if (module->device != hipGetStreamDeviceId(stream)) return report(hipErrorInvalidDevice);
    if (launch_failure) return report(std::exchange(launch_failure, hipSuccess));
    if (parameters || extra[0] != HIP_LAUNCH_PARAM_BUFFER_POINTER ||
        extra[2] != HIP_LAUNCH_PARAM_BUFFER_SIZE || extra[4] != HIP_LAUNCH_PARAM_END)
        return report(hipErrorNotInitialized);
    const auto* header = (const Elf64_Ehdr*)module->image;
    const size_t image_bytes = header->e_shoff + header->e_shnum * header->e_shentsize;
    return enqueue(stream, [=, args = std::string((const char*)extra[1], *(size_t*)extra[3])] {
        const Launch launch{module->entry.c_str(), module->image, image_bytes, args.data(), args.size(),
                            {grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, lds_bytes};
        return launcher(&launch);
    });
}

// What a program that was compiled as HIP calls.
void* __hipRegisterFatBinary(void* wrapper) { return wrapper; }
void __hipUnregisterFatBinary(void*) {}
void __hipRegisterFunction(void*, const void* stub, const char* name) { registered[stub] = name; }
hipError_t __hipPopCallConfiguration(dim3*, dim3*, size_t*, hipStream_t*) { return report(hipErrorMissingConfiguration); }
const char* hipGetErrorString(hipError_t) { return "the double's error"; }
hipError_t hipMemcpy(void* to, const void* from, size_t bytes, hipMemcpyKind kind) {
    return hipMemcpyAsync(to, from, bytes, kind, nullptr);
}
hipError_t hipFuncGetAttributes(hipFuncAttributes* attributes, const void* stub) {
    attributes->maxThreadsPerBlock = 1024;
    return report(registered.count(stub) ? hipSuccess : hipErrorInvalidDeviceFunction);
}
// Only the kernel knows the size of its arguments.
hipError_t hipLaunchKernel(const void* stub, dim3 grid, dim3 block, void** args, size_t lds_bytes, hipStream_t stream) {
    if (!is_valid(stream)) return report(hipErrorContextIsDestroyed);
    const Launch launch{registered.at(stub).c_str(), nullptr, 0, (const char*)args[0], 0,
                        {grid.x, grid.y, grid.z}, {block.x, block.y, block.z}, unsigned(lds_bytes)};
    return launcher(&launch);
}

hipError_t hipLaunchHostFunc(hipStream_t stream, hipHostFn_t function, void* data) {
    return enqueue(stream, [=] { return function(data), hipSuccess; });
}

hipError_t hipStreamCreateWithFlags(hipStream_t* stream, unsigned flags) {
    return flags == hipStreamNonBlocking ? create(stream, new ihipStream_t{current_device}) : report(hipErrorInvalidValue);
}
hipError_t hipStreamDestroy(hipStream_t stream) { return destroy(stream); }
int hipGetStreamDeviceId(hipStream_t stream) {
    return !is_valid(stream) ? -1 : stream ? stream->device : current_device;
}
hipError_t hipStreamSynchronize(hipStream_t stream) {
    if (!is_valid(stream)) return report(hipErrorContextIsDestroyed);
    return report(stream && stream->capture ? hipErrorStreamCaptureUnsupported : hipSuccess);
}
hipError_t hipStreamWaitEvent(hipStream_t, hipEvent_t event, unsigned) { return hipEventSynchronize(event); }

hipError_t hipEventCreateWithFlags(hipEvent_t* event, unsigned) { return create(event, (hipEvent_t) new char); }
hipError_t hipEventDestroy(hipEvent_t event) { return destroy(event); }
hipError_t hipEventRecord(hipEvent_t event, hipStream_t) { return hipEventSynchronize(event); }
hipError_t hipEventSynchronize(hipEvent_t event) {
    return report(live.count(event) ? hipSuccess : hipErrorInvalidHandle);
}
hipError_t hipEventElapsedTime(float* milliseconds, hipEvent_t, hipEvent_t) { return *milliseconds = 2, hipSuccess; }

hipError_t hipThreadExchangeStreamCaptureMode(hipStreamCaptureMode* mode) {
    return std::swap(*mode, capture_mode), hipSuccess;
}
hipError_t hipStreamIsCapturing(hipStream_t stream, hipStreamCaptureStatus* status) {
    if (!is_valid(stream)) return report(hipErrorContextIsDestroyed);
    return *status = stream && stream->capture ? hipStreamCaptureStatusActive : hipStreamCaptureStatusNone, hipSuccess;
}
hipError_t hipStreamGetCaptureInfo(hipStream_t stream, hipStreamCaptureStatus* status, unsigned long long* id) {
    if (const hipError_t failure = hipStreamIsCapturing(stream, status)) return failure;
    return *id = stream ? uintptr_t(stream->capture) : 0, hipSuccess;
}
hipError_t hipStreamBeginCapture(hipStream_t stream, hipStreamCaptureMode mode) {
    if (mode != hipStreamCaptureModeThreadLocal) return report(hipErrorInvalidValue);
    return create(&stream->capture, new ihipGraph);
}
hipError_t hipStreamEndCapture(hipStream_t stream, hipGraph_t* graph) {
    return *graph = std::exchange(stream->capture, nullptr), hipSuccess;
}
hipError_t hipGraphInstantiateWithFlags(hipGraphExec_t* executable, hipGraph_t graph, unsigned long long) {
    return create(executable, (hipGraphExec_t) new ihipGraph(*graph));
}
hipError_t hipGraphLaunch(hipGraphExec_t executable, hipStream_t stream) {
    for (const auto& node : ((hipGraph_t)executable)->nodes)
        if (const hipError_t status = enqueue(stream, node)) return status;
    return hipSuccess;
}
hipError_t hipGraphDestroy(hipGraph_t graph) { return destroy(graph); }
hipError_t hipGraphExecDestroy(hipGraphExec_t executable) { return destroy(executable); }
}
