/* The part of libcuda that the referee uses, on host memory. The real header checks each signature.
 *
 * It has a model of time. A launch costs the host some time, and returns. The GPU runs the launches of all processes
 * in the order that they came, and pays for each switch between two processes. A copy lasts as long as its bytes take.
 * A process's work takes effect only when it waits for it. The line "timed SWITCH LAUNCH BANDWIDTH" in the GPU's node
 * gives microseconds, microseconds, and bytes read or written in one; without it, nothing takes any time.
 *
 * While the node holds the line "busy", kernels wait as they would for another process's turn.
 * With "full", there is no memory left. With "private", memory cannot be shared between processes. */
#define _GNU_SOURCE
#include <cuda.h>
#include <cudaProfiler.h>
#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define REQUIRE(condition) if (!(condition)) return CUDA_ERROR_INVALID_VALUE
enum { GRANULE = 2 << 20 };
static FILE *node;
static int faulted, shared_file;

/* Times are seconds of the monotonic clock, which all sandboxes share. */
static struct { double context_switch, launch, per_byte; } model;
static struct Gpu { double busy_until, ambush; uint64_t context, ambusher; } own_gpu, *gpu = &own_gpu;
static uint64_t context;
static double done_at;
static struct Work { enum { COPY, FILL, DOUBLE } kind; char *to, *from; size_t size; } *queue;
static size_t queued, room, allocated;
static struct Allocation { char *start; size_t size; } allocations[64];

static double now(void) {
    struct timespec time;
    return clock_gettime(CLOCK_MONOTONIC, &time), time.tv_sec + time.tv_nsec / 1e9;
}

static char *says(const char *word) {
    static char text[4096];
    ssize_t length = pread(fileno(node), text, sizeof text - 1, 0);
    return text[length < 0 ? 0 : length] = 0, strstr(text, word);
}

/* An ambusher holds a lock for as long as it lives. */
static double ambush(void) {
    struct flock lock = {F_WRLCK};
    if (!gpu->ambush || gpu->ambusher == context || gpu->ambusher == gpu->context) return 0;
    return fcntl(shared_file, F_OFD_GETLK, &lock), lock.l_type == F_UNLCK ? 0 : gpu->ambush;
}

/* A kernel that only takes time. */
void fake_launch(double seconds) {
    double start = now() + model.launch;
    while (now() < start) {}
    if (gpu->busy_until > start) start = gpu->busy_until;
    if (gpu->context != context) start += model.context_switch + ambush();
    gpu->context = context;
    done_at = gpu->busy_until = start + seconds;
}

static void enqueue(int kind, void *to, const void *from, size_t size) {
    if (queued == room) queue = realloc(queue, (room = 2 * room + 8192) * sizeof *queue);
    queue[queued++] = (struct Work){kind, to, (char *)from, size};
}

/* As memcheck does, it knows only whole allocations. So a read inside an arena is never reported. */
void fake_read(const char *address, const char *file, int line) {
    for (size_t i = 0; getenv("FAKE_SANITIZER_LOG") && i < allocated; i++) {
        if (address != allocations[i].start + allocations[i].size) continue;
        FILE *log = fopen(getenv("FAKE_SANITIZER_LOG"), "a");
        fprintf(log, "========= Invalid __global__ read of size 4 bytes\n=========     at k(float *)+0x70 in %s:%d\n", file, line);
        fclose(log), faulted = 1;
    }
}

/* A kernel of known duration, which doubles floats. */
void fake_double(double seconds, const float *x, int64_t n, float *y) { enqueue(DOUBLE, y, x, n), fake_launch(seconds); }
void fake_illegal_access(void) { faulted = 1; }

/* Queued work that wakes whenever the GPU goes from one other process to another. */
void fake_ambush(double seconds) {
    fcntl(shared_file, F_OFD_SETLK, &(struct flock){F_WRLCK});
    gpu->ambush = seconds, gpu->ambusher = context;
}

CUresult cuCtxSynchronize(void) {
    for (struct Work *work = queue; work < queue + queued; work++) {
        if (work->kind == COPY) memcpy(work->to, work->from, work->size);
        else if (work->kind == FILL) memset(work->to, (intptr_t)work->from, work->size);
        else for (size_t i = 0; i < work->size; i++) ((float *)work->to)[i] = 2 * ((float *)work->from)[i];
    }
    for (queued = 0; now() < done_at;) {}
    return faulted ? CUDA_ERROR_ILLEGAL_ADDRESS : CUDA_SUCCESS;
}

CUresult cuInit(unsigned flags) {
    glob_t found;
    if (glob("/dev/nvidia[0-9]", 0, 0, &found) || !getenv("CUDA_VISIBLE_DEVICES")) return CUDA_ERROR_NO_DEVICE;
    if (!(node = fopen(found.gl_pathv[0], "r")) || found.gl_pathc != 1) return CUDA_ERROR_UNKNOWN;
    if (context || getrandom(&context, sizeof context, 0) < 0 || !says("timed")) return CUDA_SUCCESS;
    sscanf(says("timed"), "timed %lf %lf %lf", &model.context_switch, &model.launch, &model.per_byte);
    model.context_switch /= 1e6, model.launch /= 1e6, model.per_byte = 1e-6 / model.per_byte;
    if (ftruncate(shared_file = open("/dev/nvidiactl", O_RDWR), 4096)) return CUDA_ERROR_UNKNOWN;
    gpu = (struct Gpu *)mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, shared_file, 0) + found.gl_pathv[0][11] - '0';
    return CUDA_SUCCESS;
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

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) { REQUIRE(!close(handle)); return CUDA_SUCCESS; }
CUresult cuMemUnmap(CUdeviceptr address, size_t size) { REQUIRE(!munmap((void *)address, size)); return CUDA_SUCCESS; }

CUresult cuMemAddressReserve(CUdeviceptr *address, size_t size, size_t alignment, CUdeviceptr wanted, unsigned long long flags) {
    return *address = (CUdeviceptr)mmap(0, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset, CUmemGenericAllocationHandle handle, unsigned long long flags) {
    struct stat status;
    REQUIRE(!fstat(handle, &status) && status.st_size == size && !offset);
    return mmap((void *)address, size, PROT_NONE, (says("private") ? MAP_PRIVATE : MAP_SHARED) | MAP_FIXED, handle, 0), CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc *access, size_t count) {
    REQUIRE(count == 1 && access->location.type == CU_MEM_LOCATION_TYPE_DEVICE && access->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
    return mprotect((void *)address, size, PROT_READ | PROT_WRITE), CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t size) {
    REQUIRE(size && allocated < 64);
    allocations[allocated] = (struct Allocation){malloc(size), size};
    return *address = (CUdeviceptr)allocations[allocated++].start, CUDA_SUCCESS;
}
CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t size) { return cuCtxSynchronize(), memcpy((void *)to, from, size), CUDA_SUCCESS; }
CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t size) { return cuCtxSynchronize(), memcpy(to, (void *)from, size), CUDA_SUCCESS; }
CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t size) { return enqueue(COPY, (void *)to, (void *)from, size), CUDA_SUCCESS; }
CUresult cuMemsetD8(CUdeviceptr to, unsigned char byte, size_t size) {
    return enqueue(FILL, (void *)to, (void *)(intptr_t)byte, size), fake_launch(size * model.per_byte), CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule *module, const void *ptx) { return *module = (CUmodule)strdup(ptx), CUDA_SUCCESS; }
CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    char entry[64];
    snprintf(entry, sizeof entry, ".entry %s(", name);
    REQUIRE(*function = (CUfunction)strstr((char *)module, entry));
    return CUDA_SUCCESS;
}

/* The referee's two kernels. */
CUresult cuLaunchKernel(CUfunction f, unsigned blocks, unsigned pieces, unsigned gz, unsigned threads, unsigned by, unsigned bz,
                        unsigned shared, CUstream stream, void **arguments, void **extra) {
    uint64_t **given = (uint64_t **)arguments;
    REQUIRE(blocks && pieces && threads && !extra);
    if (says("full")) return CUDA_ERROR_OUT_OF_MEMORY;
    if (says("busy")) usleep(2000);
    if (!strncmp((char *)f, ".entry occupy", 13)) return fake_launch(*given[0] / 1e9), CUDA_SUCCESS;
    uint64_t to = *given[0], stride = *given[1], base = *given[2], size = *given[3], *offsets = given[4];
    for (unsigned piece = 0; piece < pieces; piece++) {
        REQUIRE((to | stride | base | offsets[piece] | size) % 16 == 0);
        enqueue(COPY, (char *)to + piece * stride, (char *)base + offsets[piece], size);
    }
    return fake_launch(2.0 * pieces * size * model.per_byte), CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned flags) { return *event = malloc(sizeof(double)), CUDA_SUCCESS; }
CUresult cuEventRecord(CUevent event, CUstream stream) { return *(double *)event = done_at > now() ? done_at : now(), CUDA_SUCCESS; }

#undef cuEventElapsedTime  /* the name that every driver has */
CUresult cuEventElapsedTime(float *milliseconds, CUevent first, CUevent second) {
    return *milliseconds = (*(double *)second - *(double *)first) * 1e3, CUDA_SUCCESS;
}
