/* The runtime API, on top of the driver's. The two number their errors alike. */
#include "stand_in.h"

#include <cuda_runtime_api.h>

#define UNNAMED_KERNEL "(runtime)"

typedef struct {
    dim3 grid, block;
    size_t shared;
    CUstream stream;
} CallConfiguration;

static __thread CallConfiguration configured;

void **__cudaRegisterFatBinary(void *binary) { return calloc(1, sizeof(void *)); }

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, CUstream stream) {
    configured = (CallConfiguration){grid, block, shared, stream};
    return cudaSuccess;
}

cudaError_t __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared, CUstream *stream) {
    *grid = configured.grid;
    *block = configured.block;
    *shared = configured.shared;
    *stream = configured.stream;
    return cudaSuccess;
}

cudaError_t cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **arguments, size_t shared,
                             cudaStream_t stream) {
    return (cudaError_t)launch_kernel(UNNAMED_KERNEL, stream);
}

const char *cudaGetErrorName(cudaError_t error) { return "cudaErrorStandIn"; }

const char *cudaGetErrorString(cudaError_t error) { return "stand-in error"; }

cudaError_t cudaDriverGetVersion(int *version) { return (cudaError_t)cuDriverGetVersion(version); }

cudaError_t cudaRuntimeGetVersion(int *version) { return (cudaError_t)cuDriverGetVersion(version); }

cudaError_t cudaGetDeviceCount(int *count) { return (cudaError_t)cuDeviceGetCount(count); }

cudaError_t cudaGetDevice(int *gpu) {
    *gpu = current_gpu();
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int gpu) { return (cudaError_t)cuCtxSetCurrent(context_of(gpu)); }

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr which, int gpu) {
    *value = device_attribute(which, gpu);
    return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int gpu) {
    *properties = (struct cudaDeviceProp){
        .name = GPU_NAME,
        .totalGlobalMem = GPU_MEMORY,
        .major = device_attribute(cudaDevAttrComputeCapabilityMajor, gpu),
        .warpSize = device_attribute(cudaDevAttrWarpSize, gpu),
        .multiProcessorCount = device_attribute(cudaDevAttrMultiProcessorCount, gpu),
        .maxThreadsPerBlock = device_attribute(cudaDevAttrMaxThreadsPerBlock, gpu),
        .maxThreadsPerMultiProcessor = device_attribute(cudaDevAttrMaxThreadsPerMultiProcessor, gpu),
        .sharedMemPerBlock = device_attribute(cudaDevAttrMaxSharedMemoryPerBlock, gpu),
    };
    for (int axis = 0; axis < 3; axis++) {
        properties->maxThreadsDim[axis] = device_attribute(cudaDevAttrMaxBlockDimX + axis, gpu);
        properties->maxGridSize[axis] = device_attribute(cudaDevAttrMaxGridDimX + axis, gpu);
    }
    return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *attributes, const void *kernel) {
    *attributes = (struct cudaFuncAttributes){.maxThreadsPerBlock = 1024, .ptxVersion = 80, .binaryVersion = 80};
    return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *count, const void *kernel, int block_size,
                                                                   size_t shared, unsigned flags) {
    return (cudaError_t)cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(count, NULL, block_size, shared, flags);
}

cudaError_t cudaGetFuncBySymbol(cudaFunction_t *kernel, const void *symbol) {
    *kernel = (cudaFunction_t)UNNAMED_KERNEL;
    return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size, enum cudaMemcpyKind kind, cudaStream_t stream) {
    return (cudaError_t)enqueue_copy(to, from, size, stream);
}

cudaError_t cudaMemsetAsync(void *to, int value, size_t count, cudaStream_t stream) {
    return (cudaError_t)enqueue_fill(to, value, count, 1, stream);
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
    return (cudaError_t)query_stream(stream, __builtin_return_address(0));
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return (cudaError_t)cuStreamSynchronize(stream); }

cudaError_t cudaEventCreate(cudaEvent_t *event) { return (cudaError_t)cuEventCreate(event, 0); }

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) {
    return (cudaError_t)cuEventCreate(event, flags);
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    return (cudaError_t)cuEventRecord(event, stream);
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) { return (cudaError_t)cuEventSynchronize(event); }
