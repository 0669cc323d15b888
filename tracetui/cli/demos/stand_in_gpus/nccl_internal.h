/* What the NCCL files share. */
#pragma once
#include "stand_in.h"

/* nccl.h includes these two, which need more headers than TensorFlow's wheel has. */
#define __CUDA_FP16_H__
#define __CUDA_BF16_H__
#include <nccl.h>

enum { CHUNK = 1 << 20 };

/* One rank's part of the file that a communicator's ranks share, be they threads or processes. */
typedef struct {
    int pid, physical;
    char host_id[64];
    int kind;     /* of the collective that it is in */
    size_t bytes; /* of that collective */
    _Alignas(double) char chunk[CHUNK];
} Rank;

typedef struct {
    atomic_int joined, arrivals;
    Rank ranks[];
} SharedFile;

struct ncclComm {
    SharedFile *shared;
    ncclUniqueId id; /* the file's path */
    int rank, size, gpu, physical;
    int barriers;
    long collectives;
    bool is_connected, sends_peer_to_peer;
    atomic_bool aborted;
    _Atomic ncclResult_t async_error;
};

typedef enum {
    SUBSYSTEM_INIT = 1,
    SUBSYSTEM_COLL = 2,
    SUBSYSTEM_P2P = 4,
    SUBSYSTEM_SHM = 8,
    SUBSYSTEM_NET = 16,
    SUBSYSTEM_ALL = ~0
} Subsystem;

#pragma GCC visibility push(hidden)

/* nccl_communicators.c */
bool barrier(ncclComm_t comm); /* false if the communicator was aborted */

/* nccl_links.c */
void connect_ring(ncclComm_t comm);

/* nccl_log.c */
void log_call(void);
void log_version(void);
void log_info(int subsystems, int gpu, const char *format, ...);
void log_warning(int gpu, const char *message);

#pragma GCC visibility pop
