/* What the stand-in's files share. docs/stand-in-gpus.md lists its settings and faults.

   A "gpu" is numbered as the process sees it, and a "physical" GPU as the machine does, before CUDA_VISIBLE_DEVICES. */
#pragma once
#define _GNU_SOURCE
#include <cuda.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define GPU_NAME "Stand-in GPU"
#define GPU_MEMORY (2ULL << 30)
#define MIG_UUID_FORMAT "MIG-%d-%d" /* the physical GPU, and the instance */

enum { MOST_GPUS = 16, MOST_XIDS = 256, EVERY_GPU = -1 };

#pragma GCC visibility push(hidden)

/* settings.c */
int number_setting(const char *name, int usual);
bool setting_is(const char *name, const char *value);
int physical_gpu_count(void);
bool tracing(int level);
_Noreturn void die(const char *format, ...);

/* faults.c */
typedef enum {
    FAULT_KERNEL,
    FAULT_COPY,
    FAULT_QUERY,
    FAULT_CAPTURE,
    FAULT_INIT,
    FAULT_LAUNCH,
    FAULT_TRANSFER,
    FAULT_P2P,
    FAULT_TAIL,
    FAULT_ERROR,
    FAULT_ASYNC,
    FAULT_NO_PEERS,
    FAULT_HOT,
    FAULT_LOST,
    FAULT_SILENT,
    FAULT_XID,
    FAULT_ECC,
    FAULT_KINDS
} FaultKind;

typedef struct {
    atomic_bool active;
    atomic_long delay_ms;   /* 0: until the fault ends */
    atomic_long lasts_ms;   /* 0: until it is replaced */
    atomic_long noticed_ms; /* when something first ran into it */
} Fault;

typedef struct PhysicalGpu PhysicalGpu;
void set_faults(PhysicalGpu *gpus, const char *text);
bool has_fault(FaultKind kind, int physical);
/* Returns when the fault's delay is over, it has ended, or *aborted is set. `aborted` may be NULL. */
void suffer(FaultKind kind, int physical, const atomic_bool *aborted);

/* machine.c. All of it is atomic, because a process may be killed while it holds a lock. */
struct PhysicalGpu {
    Fault faults[FAULT_KINDS];
    atomic_int running_kernels;
    atomic_long memory_used, bytes_sent, ecc_errors;
    atomic_int xid_count, xids[MOST_XIDS];
};

PhysicalGpu *physical_gpu(int physical);
int pci_bus(int physical);
bool are_peers(int physical, int other);

/* devices.c */
int gpu_count(void);
int physical_of(int gpu);
int device_attribute(int which, int gpu);

/* contexts.c */
CUcontext context_of(int gpu);
bool has_context(void);
int current_gpu(void);

/* streams.c */
typedef struct Work Work;

typedef struct {
    CUstreamCaptureStatus status;
    CUstreamCaptureMode mode;
    pthread_t thread;
} Capture;

struct CUstream_st {
    int gpu;
    bool is_first; /* of its GPU, which makes it TensorFlow's compute stream */
    atomic_bool destroyed;
    Capture capture;
    long queued, done;
    Work *first, *last;
    pthread_cond_t has_work, has_moved;
    CUstream older;
};

CUstream newest_stream(void);
bool is_default_stream(CUstream handle);
CUstream stream_of(CUstream handle);
void enqueue(CUstream handle, void (*run)(void *), const void *data, size_t size); /* takes a copy of the data */
long end_of(CUstream stream);
bool has_reached(CUstream stream, long position);
void wait_until_reached(CUstream stream, long position);
CUresult query_stream(CUstream handle, const void *caller);

/* capture.c. Each invalidates the captures that the call conflicts with, and then returns an error. */
CUresult check_unsafe_call(const char *call);
CUresult check_stream_call(const char *call, CUstream stream);
void check_query_against_faults(CUstream target, const void *caller);

/* memory.c */
enum { PINNED = -1, PAGEABLE = -2 };

int owner_of(const void *address); /* a GPU, or one of those */

/* copies.c */
CUresult enqueue_copy(void *to, const void *from, size_t size, CUstream stream);
CUresult enqueue_fill(void *to, unsigned value, size_t count, size_t width, CUstream stream);

/* kernels.c */
CUresult launch_kernel(const char *name, CUstream handle);

#pragma GCC visibility pop
