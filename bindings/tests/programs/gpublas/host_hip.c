// As much of HIP 5 as hipblas-test calls. Device memory is the host's, which the emulator can use.

#include <stdlib.h>
#include <string.h>

int hipGetDeviceCount(int* count) { return *count = 1, 0; }
int hipGetDevice(int* device) { return *device = 0, 0; }
int hipSetDevice(int device) { return device; }
// For any card but gfx908, the tests would pack i8 in fours, which ROCm 6 has dropped.
int hipGetDeviceProperties(int* properties) {
    enum { BYTES = 792, GCN_ARCH_OFFSET = 392 };
    memset(properties, 0, BYTES);
    return properties[GCN_ARCH_OFFSET / sizeof(int)] = 908, 0;
}
const char* hipGetErrorString(void) { return "error"; }
int hipMalloc(void** address, size_t bytes) { return posix_memalign(address, 256, bytes); }
int hipFree(void* address) { return free(address), 0; }
int hipMemcpy(void* to, const void* from, size_t bytes) { return memcpy(to, from, bytes), 0; }
int hipMemset(void* to, int value, size_t bytes) { return memset(to, value, bytes), 0; }
int hipDeviceSynchronize(void) { return 0; }
int hipStreamSynchronize(void) { return 0; }
