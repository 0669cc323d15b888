/* Device memory and pinned memory. Both are host memory, whose pages cost nothing until they are written. */
#include "stand_in.h"

#include <sys/mman.h>

typedef struct Block {
    char *base;
    size_t size; /* 0 once it is freed */
    int owner;
    struct Block *next;
} Block;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Block *blocks;

static void count_as_used(int owner, long bytes) {
    if (owner != PINNED) physical_gpu(physical_of(owner))->memory_used += bytes;
}

static CUresult allocate(void **address, size_t size, int owner) {
    CUresult refusal = check_unsafe_call("an allocation");
    if (refusal) return refusal;
    *address = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (*address == MAP_FAILED) return CUDA_ERROR_OUT_OF_MEMORY;
    Block *block = malloc(sizeof *block);
    pthread_mutex_lock(&lock);
    *block = (Block){*address, size, owner, blocks};
    blocks = block;
    pthread_mutex_unlock(&lock);
    count_as_used(owner, size);
    return CUDA_SUCCESS;
}

/* The caller holds the lock. */
static Block *block_at(const char *address) {
    for (Block *block = blocks; block; block = block->next) {
        if (address >= block->base && address < block->base + block->size) return block;
    }
    return NULL;
}

static CUresult release(void *address) {
    pthread_mutex_lock(&lock);
    Block *block = block_at(address);
    if (block) {
        munmap(block->base, block->size);
        count_as_used(block->owner, -(long)block->size);
        block->size = 0;
    }
    pthread_mutex_unlock(&lock);
    return CUDA_SUCCESS;
}

int owner_of(const void *address) {
    pthread_mutex_lock(&lock);
    Block *block = block_at(address);
    pthread_mutex_unlock(&lock);
    return block ? block->owner : PAGEABLE;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t size) { return allocate((void **)address, size, current_gpu()); }

CUresult cuMemHostAlloc(void **address, size_t size, unsigned flags) { return allocate(address, size, PINNED); }

CUresult cuMemFree(CUdeviceptr address) { return release((void *)address); }

CUresult cuMemFreeHost(void *address) { return release(address); }

/* Reserving allocates, so mapping has nothing left to do. */
CUresult cuMemAddressReserve(CUdeviceptr *address, size_t size, size_t alignment, CUdeviceptr hint,
                             unsigned long long flags) {
    return cuMemAlloc(address, size);
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t size) { return cuMemFree(address); }

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size, const CUmemAllocationProp *where,
                     unsigned long long flags) {
    *handle = 1;
    return CUDA_SUCCESS;
}

CUresult cuMemGetAllocationGranularity(size_t *size, const CUmemAllocationProp *where,
                                       CUmemAllocationGranularity_flags which) {
    *size = 2 << 20;
    return CUDA_SUCCESS;
}

CUresult cuMemGetInfo(size_t *unused, size_t *total) {
    *unused = *total = GPU_MEMORY;
    return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute which, CUdeviceptr address) {
    int owner = owner_of((void *)address);
    if (owner == PAGEABLE) return CUDA_ERROR_INVALID_VALUE;
    int gpu = owner == PINNED ? 0 : owner;
    switch (which) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        *(CUcontext *)value = context_of(gpu);
        return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        *(unsigned *)value = owner == PINNED ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
        return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        *(int *)value = gpu;
        return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        *(unsigned *)value = 0;
        return CUDA_SUCCESS;
    default:
        return CUDA_ERROR_NOT_SUPPORTED;
    }
}
