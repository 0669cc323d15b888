/* Modules and compute kernels. A kernel computes nothing, and takes time only if a fault says so. */
#include "stand_in.h"

static void run_faulty_kernel(void *data) {
    int physical = *(int *)data;
    physical_gpu(physical)->running_kernels++;
    suffer(FAULT_KERNEL, physical, NULL);
    physical_gpu(physical)->running_kernels--;
}

CUresult launch_kernel(const char *name, CUstream handle) {
    int physical = physical_of(stream_of(handle)->gpu);
    if (tracing(2)) dprintf(STDERR_FILENO, "fakegpu: GPU %d kernel %.100s\n", physical, name);
    if (has_fault(FAULT_KERNEL, physical)) enqueue(handle, run_faulty_kernel, &physical, sizeof physical);
    return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    *module = malloc(1);
    return CUDA_SUCCESS;
}

CUresult cuModuleLoadFatBinary(CUmodule *module, const void *image) { return cuModuleLoadData(module, image); }

CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned count, CUjit_option *options, void **values) {
    for (unsigned n = 0; n < count; n++) {
        bool is_log_size =
            options[n] == CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES || options[n] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES;
        if (is_log_size) values[n] = 0;
    }
    return cuModuleLoadData(module, image);
}

/* A kernel's handle is its name. */
CUresult cuModuleGetFunction(CUfunction *kernel, CUmodule module, const char *name) {
    *kernel = (CUfunction)strdup(name);
    return CUDA_SUCCESS;
}

CUresult cuModuleGetGlobal(CUdeviceptr *address, size_t *size, CUmodule module, const char *name) {
    return CUDA_ERROR_NOT_FOUND;
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute which, CUfunction kernel) {
    *value = which == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? 1024 : 0;
    return CUDA_SUCCESS;
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *count, CUfunction kernel, int block_size,
                                                              size_t shared, unsigned flags) {
    *count = 2;
    return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared, CUstream stream, void **arguments,
                        void **extra) {
    return launch_kernel((char *)kernel, stream);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction kernel, void **arguments, void **extra) {
    return launch_kernel((char *)kernel, config->hStream);
}
