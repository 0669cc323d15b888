/* NVML, for the collector, and for TensorFlow, which finds no GPU unless it initialises. */
#include "stand_in.h"

#include <nvml.h>

enum { WHOLE_GPU = -1, MIG_SLOTS = 7, MIG_INSTANCES = 2, UTILISATION_SAMPLES = 20, UTILISATION_SAMPLE_US = 5000 };

/* Newer than the header in TensorFlow's wheel. */
typedef struct {
    unsigned version;
    nvmlTemperatureSensors_t sensor;
    int celsius;
} VersionedTemperature;

struct nvmlDevice_st {
    int physical, instance;
};

struct nvmlEventSet_st {
    nvmlDevice_t device;
    int delivered;
};

static struct nvmlDevice_st devices[MOST_GPUS], instances[MOST_GPUS][MIG_INSTANCES];

static bool is_partitioned(nvmlDevice_t device) { return device->physical == number_setting("FAKEGPU_MIG", -1); }

static bool is_hot(nvmlDevice_t device) { return has_fault(FAULT_HOT, device->physical); }

static unsigned celsius_of(nvmlDevice_t device) { return is_hot(device) ? 91 : 60; }

/* What every reading returns, if it returns. */
static nvmlReturn_t answer(nvmlDevice_t device) {
    suffer(FAULT_SILENT, device->physical, NULL);
    return has_fault(FAULT_LOST, device->physical) ? NVML_ERROR_GPU_IS_LOST : NVML_SUCCESS;
}

/* nvidia-ml-py raises the same error for a symbol that is missing. */
static nvmlReturn_t answer_unless_driver_is(const char *age, nvmlDevice_t device) {
    return setting_is("FAKEGPU_NVML", age) ? NVML_ERROR_FUNCTION_NOT_FOUND : answer(device);
}

nvmlReturn_t nvmlInit(void) {
    return setting_is("FAKEGPU_NVML", "absent") ? NVML_ERROR_DRIVER_NOT_LOADED : NVML_SUCCESS;
}

nvmlReturn_t nvmlInitWithFlags(unsigned flags) { return nvmlInit(); }

nvmlReturn_t nvmlShutdown(void) { return NVML_SUCCESS; }

const char *nvmlErrorString(nvmlReturn_t error) { return "stand-in error"; }

nvmlReturn_t nvmlSystemGetDriverVersion(char *version, unsigned size) {
    snprintf(version, size, "555.42.06");
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCount(unsigned *count) {
    *count = physical_gpu_count();
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex(unsigned index, nvmlDevice_t *device) {
    if (index >= (unsigned)physical_gpu_count()) return NVML_ERROR_INVALID_ARGUMENT;
    devices[index] = (struct nvmlDevice_st){index, WHOLE_GPU};
    *device = &devices[index];
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByPciBusId(const char *id, nvmlDevice_t *device) {
    unsigned bus = 0;
    sscanf(id, "%*x:%x", &bus);
    for (int physical = 0; physical < physical_gpu_count(); physical++) {
        if (pci_bus(physical) == (int)bus) return nvmlDeviceGetHandleByIndex(physical, device);
    }
    return NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetPciInfo(nvmlDevice_t device, nvmlPciInfo_t *pci) {
    snprintf(pci->busId, sizeof pci->busId, "00000000:%02X:00.0", pci_bus(device->physical));
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *name, unsigned size) {
    snprintf(name, size, GPU_NAME);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned size) {
    if (device->instance == WHOLE_GPU)
        snprintf(uuid, size, "GPU-%d", device->physical);
    else
        snprintf(uuid, size, MIG_UUID_FORMAT, device->physical, device->instance);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t device, unsigned *count) {
    *count = is_partitioned(device) ? MIG_SLOTS : 0;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t device, unsigned index, nvmlDevice_t *instance) {
    if (!is_partitioned(device) || index >= MIG_INSTANCES) return NVML_ERROR_NOT_FOUND;
    *instance = &instances[device->physical][index];
    **instance = (struct nvmlDevice_st){device->physical, index};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCurrPcieLinkGeneration(nvmlDevice_t device, unsigned *generation) {
    *generation = 3;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCurrPcieLinkWidth(nvmlDevice_t device, unsigned *lanes) {
    *lanes = 16;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetP2PStatus(nvmlDevice_t device, nvmlDevice_t other, nvmlGpuP2PCapsIndex_t capability,
                                    nvmlGpuP2PStatus_t *status) {
    *status = are_peers(device->physical, other->physical) ? NVML_P2P_STATUS_OK : NVML_P2P_STATUS_NOT_SUPPORTED;
    return NVML_SUCCESS;
}

/* The share of a short period in which a kernel was running. */
nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t *rates) {
    if (is_partitioned(device)) return NVML_ERROR_NOT_SUPPORTED;
    unsigned busy = 0;
    for (int n = 0; n < UTILISATION_SAMPLES; n++) {
        if (physical_gpu(device->physical)->running_kernels > 0) busy++;
        usleep(UTILISATION_SAMPLE_US);
    }
    *rates = (nvmlUtilization_t){.gpu = 100 * busy / UTILISATION_SAMPLES};
    return answer(device);
}

/* Each MIG instance is as large as CUDA says a GPU is. All that is allocated counts against the last one. */
nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory) {
    bool is_parent = is_partitioned(device) && device->instance == WHOLE_GPU;
    bool is_in_use = device->instance == WHOLE_GPU || device->instance == MIG_INSTANCES - 1;
    memory->total = is_parent ? MIG_INSTANCES * GPU_MEMORY : GPU_MEMORY;
    memory->used = is_in_use ? physical_gpu(device->physical)->memory_used : 0;
    memory->free = memory->used < memory->total ? memory->total - memory->used : 0;
    return answer(device);
}

nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t device, unsigned *milliwatts) {
    *milliwatts = 250000;
    return answer(device);
}

nvmlReturn_t nvmlDeviceGetPcieThroughput(nvmlDevice_t device, nvmlPcieUtilCounter_t way, unsigned *kilobytes) {
    *kilobytes = 10;
    return answer(device);
}

nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t device, nvmlTemperatureSensors_t sensor, unsigned *celsius) {
    *celsius = celsius_of(device);
    return answer_unless_driver_is("new", device);
}

nvmlReturn_t nvmlDeviceGetTemperatureV(nvmlDevice_t device, VersionedTemperature *temperature) {
    temperature->celsius = celsius_of(device);
    return answer_unless_driver_is("old", device);
}

static unsigned long long clock_reasons(nvmlDevice_t device) {
    return is_hot(device) ? nvmlClocksEventReasonSwPowerCap | nvmlClocksEventReasonSwThermalSlowdown
                          : nvmlClocksEventReasonSwPowerCap;
}

nvmlReturn_t nvmlDeviceGetCurrentClocksThrottleReasons(nvmlDevice_t device, unsigned long long *reasons) {
    *reasons = clock_reasons(device);
    return answer_unless_driver_is("new", device);
}

nvmlReturn_t nvmlDeviceGetCurrentClocksEventReasons(nvmlDevice_t device, unsigned long long *reasons) {
    *reasons = clock_reasons(device);
    return answer_unless_driver_is("old", device);
}

nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t device, nvmlMemoryErrorType_t type, nvmlEccCounterType_t counter,
                                         unsigned long long *count) {
    *count = type == NVML_MEMORY_ERROR_TYPE_UNCORRECTED ? physical_gpu(device->physical)->ecc_errors : 0;
    return answer(device);
}

/* NVLink's counters are the KiB that NCCL has moved, and a GPU without peers has none. Every other field is 0. */
nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int count, nvmlFieldValue_t *fields) {
    for (nvmlFieldValue_t *field = fields; field < fields + count; field++) {
        *field = (nvmlFieldValue_t){.fieldId = field->fieldId, .valueType = NVML_VALUE_TYPE_UNSIGNED_INT};
        if (field->fieldId != NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX &&
            field->fieldId != NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX)
            continue;
        field->valueType = NVML_VALUE_TYPE_UNSIGNED_LONG_LONG;
        field->value.ullVal = physical_gpu(device->physical)->bytes_sent / 1024;
        if (has_fault(FAULT_NO_PEERS, device->physical)) field->nvmlReturn = NVML_ERROR_NOT_SUPPORTED;
    }
    return answer(device);
}

nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t *set) {
    *set = calloc(1, sizeof **set);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t device, unsigned long long types, nvmlEventSet_t set) {
    set->device = device;
    return NVML_SUCCESS;
}

/* It never waits. Unlike NVML, it also delivers the Xids from before the set was made, so no test races with that. */
nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t set, nvmlEventData_t *event, unsigned milliseconds) {
    if (!set->device || set->delivered == MOST_XIDS) return NVML_ERROR_TIMEOUT;
    int xid = physical_gpu(set->device->physical)->xids[set->delivered];
    if (!xid) return NVML_ERROR_TIMEOUT;
    set->delivered++;
    *event = (nvmlEventData_t){.device = set->device, .eventType = nvmlEventTypeXidCriticalError, .eventData = xid};
    return NVML_SUCCESS;
}
