/* A stand-in for libnvidia-ml.so.1, after NVIDIA's API reference. It has five GPUs:
   0 is healthy; 1 is hot, has errors and no peer access; 2 is in MIG mode; 3 gets lost; 4 stops answering. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { SUCCESS = 0, NOT_SUPPORTED = 3, NOT_FOUND = 6, DRIVER_NOT_LOADED = 9, TIMEOUT = 10, GPU_IS_LOST = 15 };
typedef long Handle; /* the index plus one; a MIG instance is 100 */
typedef unsigned long long Big;
typedef struct { char legacy[16]; unsigned domain, bus, device, id, subsystem; char bus_id[32]; } Pci;
typedef struct { unsigned field, scope; long long time, latency; int type, status; Big value; } Field;
typedef struct { Handle device; Big type, data; unsigned instance, compute; } Event;
typedef struct { Handle device; int delivered; } Events;

static int state(Handle gpu) {
    int broken = access(getenv("NVML_BREAKS_WHEN"), F_OK) == 0;
    while (broken && gpu == 5) sleep(1);
    return broken && gpu == 4 ? GPU_IS_LOST : SUCCESS;
}

int nvmlInitWithFlags(unsigned flags) { return getenv("NVML_NO_DRIVER") ? DRIVER_NOT_LOADED : SUCCESS; }
const char *nvmlErrorString(int code) { return "stand-in error"; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 5; return SUCCESS; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, Handle *gpu) { *gpu = index + 1; return SUCCESS; }
int nvmlDeviceGetPciInfo_v3(Handle gpu, Pci *pci) { sprintf(pci->bus_id, "00000000:%lXA:00.0", gpu - 1); return SUCCESS; }
int nvmlDeviceGetName(Handle gpu, char *name, unsigned size) { strcpy(name, "Stand-in"); return SUCCESS; }
int nvmlDeviceGetUUID(Handle gpu, char *uuid, unsigned size) { sprintf(uuid, "%s-%ld", gpu == 100 ? "MIG" : "GPU", gpu); return SUCCESS; }
int nvmlDeviceGetMaxMigDeviceCount(Handle gpu, unsigned *count) { *count = gpu == 3 ? 7 : 0; return SUCCESS; }
int nvmlDeviceGetMigDeviceHandleByIndex(Handle gpu, unsigned index, Handle *mig) { *mig = 100; return index == 2 ? SUCCESS : NOT_FOUND; }
int nvmlDeviceGetUtilizationRates(Handle gpu, unsigned *rates) { rates[0] = 100; return gpu == 3 ? NOT_SUPPORTED : state(gpu); }
int nvmlDeviceGetMemoryInfo(Handle gpu, Big *memory) { memory[0] = 80ULL << 30; memory[2] = 30ULL << 30; return state(gpu); }
int nvmlDeviceGetPowerUsage(Handle gpu, unsigned *milliwatts) { *milliwatts = 250000; return state(gpu); }
int nvmlDeviceGetTemperature(Handle gpu, int sensor, unsigned *celsius) { *celsius = gpu == 2 ? 91 : 60; return state(gpu); }
int nvmlDeviceGetCurrentClocksThrottleReasons(Handle gpu, Big *reasons) { *reasons = gpu == 2 ? 0x24 : 0x04; return state(gpu); }
int nvmlDeviceGetTotalEccErrors(Handle gpu, int type, int counter, Big *count) { *count = gpu == 2 && type == 1 ? 2 : 0; return state(gpu); }
int nvmlDeviceGetPcieThroughput(Handle gpu, int way, unsigned *kilobytes) { *kilobytes = 10; return state(gpu); }
int nvmlDeviceGetP2PStatus(Handle a, Handle b, int index, int *status) { *status = a == 2 || b == 2; return SUCCESS; }
int nvmlEventSetCreate(Events **set) { *set = calloc(1, sizeof(Events)); return SUCCESS; }
int nvmlDeviceRegisterEvents(Handle gpu, Big types, Events *set) { set->device = gpu; return SUCCESS; }

int nvmlEventSetWait_v2(Events *set, Event *event, unsigned milliseconds) {
    event->data = 63;
    return set->device == 2 && !set->delivered++ ? SUCCESS : TIMEOUT;
}

int nvmlDeviceGetFieldValues(Handle gpu, int count, Field *fields) {
    for (int n = 0; n < count; n++) fields[n].status = gpu == 1 ? SUCCESS : NOT_SUPPORTED, fields[n].value = 5;
    return state(gpu);
}
