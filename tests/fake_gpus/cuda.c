/* The part of libcuda that the referee uses, on host memory. The real header checks each signature.
 * While the GPU's node holds the line "busy", kernels wait as they would for another process's turn.
 * With "full", there is no memory left. */
#define _GNU_SOURCE
#include <cuda.h>
#include <cudaProfiler.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define REQUIRE(condition) if (!(condition)) return CUDA_ERROR_INVALID_VALUE
enum { GRANULE = 2 << 20 };
static FILE *node;
static int faulted;

void fake_illegal_access(void) { faulted = 1; }

static int says(const char *word) {
    char text[4096] = "";
    return pread(fileno(node), text, sizeof text - 1, 0) > 0 && strstr(text, word);
}

CUresult cuInit(unsigned flags) {
    glob_t found;
    if (glob("/dev/nvidia[0-9]", 0, 0, &found) || !getenv("CUDA_VISIBLE_DEVICES")) return CUDA_ERROR_NO_DEVICE;
    node = fopen(found.gl_pathv[0], "r");
    return node && found.gl_pathc == 1 ? CUDA_SUCCESS : CUDA_ERROR_UNKNOWN;
}

CUresult cuGetErrorName(CUresult code, const char **name) {
    if (code == CUDA_ERROR_OUT_OF_MEMORY) return *name = "CUDA_ERROR_OUT_OF_MEMORY", CUDA_SUCCESS;
    return *name = code == CUDA_ERROR_ILLEGAL_ADDRESS ? "CUDA_ERROR_ILLEGAL_ADDRESS" : "CUDA_ERROR", CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device) {
    memset(uuid, 0, sizeof *uuid);
    return sscanf(getenv("CUDA_VISIBLE_DEVICES") + 4, "%2hhx%2hhx", uuid->bytes, uuid->bytes + 1), CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute which, CUdevice device) {
    REQUIRE(which == CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE || which == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    return *value = which == CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE ? 1 << 16 : 4, CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) { return *count = 1, CUDA_SUCCESS; }
CUresult cuDeviceGet(CUdevice *device, int ordinal) { return *device = 0, CUDA_SUCCESS; }
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) { return *context = (CUcontext)&node, CUDA_SUCCESS; }
CUresult cuCtxSetCurrent(CUcontext context) { REQUIRE(context == (CUcontext)&node); return CUDA_SUCCESS; }
CUresult cuCtxSynchronize(void) { return faulted ? CUDA_ERROR_ILLEGAL_ADDRESS : CUDA_SUCCESS; }
CUresult cuCtxResetPersistingL2Cache(void) { return CUDA_SUCCESS; }
CUresult cuProfilerStart(void) { return CUDA_SUCCESS; }
CUresult cuProfilerStop(void) { return CUDA_SUCCESS; }

CUresult cuMemGetAllocationGranularity(size_t *size, const CUmemAllocationProp *p, CUmemAllocationGranularity_flags f) {
    return *size = GRANULE, CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size, const CUmemAllocationProp *p, unsigned long long flags) {
    REQUIRE(p->type == CU_MEM_ALLOCATION_TYPE_PINNED && p->location.type == CU_MEM_LOCATION_TYPE_DEVICE);
    REQUIRE(p->requestedHandleTypes == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR && size % GRANULE == 0);
    REQUIRE(!p->win32HandleMetaData && !p->allocFlags.usage && !flags);
    return ftruncate(*handle = memfd_create("gpu", 0), size) ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}

CUresult cuMemExportToShareableHandle(void *fd, CUmemGenericAllocationHandle handle, CUmemAllocationHandleType type, unsigned long long flags) {
    REQUIRE(type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    return *(int *)fd = dup(handle), CUDA_SUCCESS;
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *fd, CUmemAllocationHandleType type) {
    return *handle = dup((intptr_t)fd), CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr *address, size_t size, size_t alignment, CUdeviceptr wanted, unsigned long long flags) {
    return *address = (CUdeviceptr)mmap(0, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset, CUmemGenericAllocationHandle handle, unsigned long long flags) {
    struct stat status;
    REQUIRE(!fstat(handle, &status) && status.st_size == size && !offset);
    return mmap((void *)address, size, PROT_NONE, MAP_SHARED | MAP_FIXED, handle, 0), CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc *access, size_t count) {
    REQUIRE(count == 1 && access->location.type == CU_MEM_LOCATION_TYPE_DEVICE && access->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
    return mprotect((void *)address, size, PROT_READ | PROT_WRITE), CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t size) { return *address = (CUdeviceptr)malloc(size), CUDA_SUCCESS; }
CUresult cuMemsetD8(CUdeviceptr to, unsigned char byte, size_t size) { return memset((void *)to, byte, size), CUDA_SUCCESS; }
CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t size) { return memcpy((void *)to, from, size), CUDA_SUCCESS; }
CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t size) { return memcpy(to, (void *)from, size), CUDA_SUCCESS; }

CUresult cuModuleLoadData(CUmodule *module, const void *ptx) { return *module = (CUmodule)strdup(ptx), CUDA_SUCCESS; }
CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    REQUIRE(*function = (CUfunction)strstr((char *)module, name));
    return CUDA_SUCCESS;
}

/* The referee's one kernel: a copy of 16 bytes at a time. */
CUresult cuLaunchKernel(CUfunction f, unsigned blocks, unsigned gy, unsigned gz, unsigned threads, unsigned by, unsigned bz,
                        unsigned shared, CUstream stream, void **arguments, void **extra) {
    uint64_t to = *(uint64_t *)arguments[0], from = *(uint64_t *)arguments[1], size = *(uint64_t *)arguments[2];
    REQUIRE(blocks && threads && (to | from | size) % 16 == 0 && !extra);
    if (says("full")) return CUDA_ERROR_OUT_OF_MEMORY;
    if (says("busy")) usleep(2000);
    return memcpy((void *)to, (void *)from, size), CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned flags) { return *event = malloc(sizeof(struct timespec)), CUDA_SUCCESS; }
CUresult cuEventRecord(CUevent event, CUstream stream) { return clock_gettime(CLOCK_MONOTONIC, (struct timespec *)event); }

#undef cuEventElapsedTime  /* the name that every driver has */
CUresult cuEventElapsedTime(float *milliseconds, CUevent first, CUevent second) {
    struct timespec *a = (struct timespec *)first, *b = (struct timespec *)second;
    return *milliseconds = (b->tv_sec - a->tv_sec) * 1e3 + (b->tv_nsec - a->tv_nsec) / 1e6, CUDA_SUCCESS;
}
