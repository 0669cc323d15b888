/* Copies and fills. They move real data, in their stream's order. */
#include "stand_in.h"

typedef struct {
    void *to;
    const void *from;
    size_t size;
    bool is_staged, is_faulty;
    int sender; /* the physical GPU, if it is faulty */
} Copy;

typedef struct {
    char *to;
    unsigned value;
    size_t count, width;
} Fill;

static void run_copy(void *data) {
    Copy *copy = data;
    if (copy->is_faulty) suffer(FAULT_COPY, copy->sender, NULL);
    memmove(copy->to, copy->from, copy->size);
    if (copy->is_staged) free((void *)copy->from);
}

static void run_fill(void *data) {
    Fill *fill = data;
    for (size_t n = 0; n < fill->count; n++) memcpy(fill->to + n * fill->width, &fill->value, fill->width);
}

/* As in CUDA, a pageable source is read before this returns, and a pageable target is written. */
CUresult enqueue_copy(void *to, const void *from, size_t size, CUstream handle) {
    int source = owner_of(from), target = owner_of(to);
    Copy copy = {.to = to, .from = from, .size = size, .is_staged = source == PAGEABLE};
    if (copy.is_staged) copy.from = memcpy(malloc(size), from, size);
    if (source >= 0 && target >= 0 && source != target) {
        copy.sender = physical_of(source);
        copy.is_faulty = has_fault(FAULT_COPY, copy.sender);
    }
    enqueue(handle, run_copy, &copy, sizeof copy);
    return target == PAGEABLE ? cuStreamSynchronize(handle) : CUDA_SUCCESS;
}

CUresult enqueue_fill(void *to, unsigned value, size_t count, size_t width, CUstream handle) {
    Fill fill = {to, value, count, width};
    enqueue(handle, run_fill, &fill, sizeof fill);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t size, CUstream stream) {
    return enqueue_copy((void *)to, from, size, stream);
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t size, CUstream stream) {
    return enqueue_copy(to, (void *)from, size, stream);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
    return enqueue_copy((void *)to, (void *)from, size, stream);
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext target, CUdeviceptr from, CUcontext source, size_t size,
                           CUstream stream) {
    return enqueue_copy((void *)to, (void *)from, size, stream);
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t size) {
    memcpy((void *)to, from, size);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t size) {
    memcpy(to, (void *)from, size);
    return CUDA_SUCCESS;
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream stream) {
    return enqueue_fill((void *)to, value, count, sizeof value, stream);
}

CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream stream) {
    return enqueue_fill((void *)to, value, count, sizeof value, stream);
}
