/* The GPUs that this process sees, and their properties. */
#include "stand_in.h"

static int visible[MOST_GPUS], visible_count;

static void pick_gpus(void) {
    const char *setting = getenv("CUDA_VISIBLE_DEVICES");
    if (!setting) {
        for (; visible_count < physical_gpu_count(); visible_count++) visible[visible_count] = visible_count;
        return;
    }
    char *list = strdup(setting), *rest;
    for (char *item = strtok_r(list, ",", &rest); item; item = strtok_r(NULL, ",", &rest)) {
        int physical = -1, instance;
        if (sscanf(item, MIG_UUID_FORMAT, &physical, &instance) != 2) sscanf(item, "%d", &physical);
        if (physical < 0 || physical >= physical_gpu_count() || visible_count == MOST_GPUS) break;
        visible[visible_count++] = physical;
    }
    free(list);
}

int gpu_count(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, pick_gpus);
    return visible_count;
}

int physical_of(int gpu) {
    if (gpu < 0 || gpu >= gpu_count()) die("this process has no GPU %d", gpu);
    return visible[gpu];
}

/* Those of compute capability 8.0. The driver and the runtime number them alike. */
static const int ATTRIBUTES[CU_DEVICE_ATTRIBUTE_MAX] = {
    [CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR] = 8,
    [CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT] = 80,
    [CU_DEVICE_ATTRIBUTE_WARP_SIZE] = 32,
    [CU_DEVICE_ATTRIBUTE_CLOCK_RATE] = 1530000,
    [CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK] = 1024,
    [CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR] = 2048,
    [CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR] = 32,
    [CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X] = 1024,
    [CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y] = 1024,
    [CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z] = 64,
    [CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X] = 0x7fffffff,
    [CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y] = 65535,
    [CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z] = 65535,
    [CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK] = 49152,
    [CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN] = 98304,
    [CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR] = 98304,
    [CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE] = 6 << 20,
    [CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK] = 65536,
    [CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR] = 65536,
    [CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE] = 877000,
    [CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH] = 4096,
    [CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING] = 1,
    [CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED] = 1,
};

int device_attribute(int which, int gpu) {
    if (which == CU_DEVICE_ATTRIBUTE_PCI_BUS_ID) return pci_bus(physical_of(gpu));
    return which >= 0 && which < CU_DEVICE_ATTRIBUTE_MAX ? ATTRIBUTES[which] : 0;
}

CUresult cuInit(unsigned flags) { return gpu_count() ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE; }

CUresult cuDriverGetVersion(int *version) {
    *version = CUDA_VERSION;
    return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char **text) {
    *text = "CUDA_ERROR_STAND_IN";
    return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char **text) {
    *text = "stand-in error";
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
    *count = gpu_count();
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *gpu, int index) {
    *gpu = index;
    return index < gpu_count() ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetName(char *name, int size, CUdevice gpu) {
    snprintf(name, size, GPU_NAME);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char *id, int size, CUdevice gpu) {
    snprintf(id, size, "0000:%02X:00.0", pci_bus(physical_of(gpu)));
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid *id, CUdevice gpu) {
    memset(id, physical_of(gpu) + 1, sizeof *id);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute which, CUdevice gpu) {
    *value = device_attribute(which, gpu);
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice gpu) {
    *bytes = GPU_MEMORY;
    return CUDA_SUCCESS;
}

CUresult cuDeviceCanAccessPeer(int *can, CUdevice gpu, CUdevice peer) {
    *can = gpu != peer && are_peers(physical_of(gpu), physical_of(peer));
    return CUDA_SUCCESS;
}
