/* NCCL's collectives. They move real data and, as in NCCL, pair by the order of their launches alone. */
#include "nccl_internal.h"

enum { ABORT_POLL_US = 100000 };

typedef enum { ALL_REDUCE, ALL_GATHER, BROADCAST, REDUCE } Kind;

static const char *const KIND_NAMES[] = {
    [ALL_REDUCE] = "AllReduce", [ALL_GATHER] = "AllGather", [BROADCAST] = "Broadcast", [REDUCE] = "Reduce"};

typedef struct {
    Kind kind;
    const char *input;
    char *output;
    size_t count;
    ncclDataType_t type;
    ncclRedOp_t op;
    int root;
    ncclComm_t comm;
    /* Faults are looked up at the launch, so that one which is set later spares what is already queued. */
    bool has_transfer_fault, has_p2p_fault, has_tail_fault, has_failed;
} Collective;

static size_t width_of(ncclDataType_t type) {
    switch (type) {
    case ncclInt64:
    case ncclUint64:
    case ncclFloat64:
        return 8;
    case ncclInt32:
    case ncclUint32:
    case ncclFloat32:
        return 4;
    case ncclInt8:
    case ncclUint8:
    case ncclFloat8e4m3:
    case ncclFloat8e5m2:
        return 1;
    default:
        return 2;
    }
}

#define DEFINE_COMBINE(name, Type)                                                                                     \
    static void name(ncclRedOp_t op, Type *to, const Type *from, size_t count) {                                       \
        for (size_t n = 0; n < count; n++) {                                                                           \
            if (op == ncclProd)                                                                                        \
                to[n] *= from[n];                                                                                      \
            else if (op == ncclMax)                                                                                    \
                to[n] = from[n] > to[n] ? from[n] : to[n];                                                             \
            else if (op == ncclMin)                                                                                    \
                to[n] = from[n] < to[n] ? from[n] : to[n];                                                             \
            else                                                                                                       \
                to[n] += from[n];                                                                                      \
        }                                                                                                              \
    }
DEFINE_COMBINE(combine_int32, int32_t)
DEFINE_COMBINE(combine_int64, int64_t)
DEFINE_COMBINE(combine_float32, float)
DEFINE_COMBINE(combine_float64, double)

/* Other types keep rank 0's values. */
static void combine(const Collective *collective, void *to, const void *from, size_t bytes) {
    size_t count = bytes / width_of(collective->type);
    if (collective->type == ncclInt32) combine_int32(collective->op, to, from, count);
    if (collective->type == ncclInt64) combine_int64(collective->op, to, from, count);
    if (collective->type == ncclFloat32) combine_float32(collective->op, to, from, count);
    if (collective->type == ncclFloat64) combine_float64(collective->op, to, from, count);
}

static void wait_for_abort(ncclComm_t comm) {
    while (!comm->aborted) usleep(ABORT_POLL_US);
}

static bool ranks_agree(ncclComm_t comm) {
    const Rank *ranks = comm->shared->ranks;
    for (int rank = 1; rank < comm->size; rank++) {
        if (ranks[rank].kind != ranks[0].kind || ranks[rank].bytes != ranks[0].bytes) return false;
    }
    return true;
}

static void receive_chunk(const Collective *collective, size_t offset, size_t size) {
    ncclComm_t comm = collective->comm;
    const Rank *ranks = comm->shared->ranks;
    char *to = collective->output + offset;
    if (collective->kind == ALL_GATHER) {
        for (int rank = 0; rank < comm->size; rank++) memcpy(to + rank * ranks[rank].bytes, ranks[rank].chunk, size);
    } else if (collective->kind == BROADCAST) {
        memcpy(to, ranks[collective->root].chunk, size);
    } else if (collective->kind == ALL_REDUCE || comm->rank == collective->root) {
        memcpy(to, ranks[0].chunk, size);
        for (int rank = 1; rank < comm->size; rank++) combine(collective, to, ranks[rank].chunk, size);
    }
}

static void transfer(const Collective *collective) {
    ncclComm_t comm = collective->comm;
    Rank *own = &comm->shared->ranks[comm->rank];
    size_t bytes = collective->count * width_of(collective->type);
    for (size_t offset = 0; offset < bytes && !comm->aborted; offset += CHUNK) {
        size_t size = bytes - offset < CHUNK ? bytes - offset : CHUNK;
        own->kind = collective->kind;
        own->bytes = bytes;
        if (collective->input) memcpy(own->chunk, collective->input + offset, size);
        if (!barrier(comm)) return;
        if (!ranks_agree(comm)) { /* undefined in NCCL, and usually a hang */
            wait_for_abort(comm);
            return;
        }
        receive_chunk(collective, offset, size);
        physical_gpu(comm->physical)->bytes_sent += size;
        barrier(comm);
    }
}

static void run_kernel(void *data) {
    const Collective *collective = data;
    ncclComm_t comm = collective->comm;
    if (tracing(2))
        dprintf(STDERR_FILENO, "fakegpu: GPU %d reached %s\n", comm->physical, KIND_NAMES[collective->kind]);
    physical_gpu(comm->physical)->running_kernels++; /* NCCL's kernels spin while they wait */
    if (collective->has_failed) wait_for_abort(comm);
    if (collective->has_transfer_fault) suffer(FAULT_TRANSFER, comm->physical, &comm->aborted);
    if (collective->has_p2p_fault) suffer(FAULT_P2P, comm->physical, &comm->aborted);
    transfer(collective);
    if (collective->has_tail_fault) suffer(FAULT_TAIL, comm->physical, &comm->aborted);
    physical_gpu(comm->physical)->running_kernels--;
}

static ncclResult_t launch(Collective collective, cudaStream_t stream) {
    ncclComm_t comm = collective.comm;
    log_info(
        SUBSYSTEM_COLL, comm->gpu,
        "%s: opCount %lx sendbuff %p recvbuff %p count %zu datatype %d op %d root %d comm %p [nranks=%d] stream %p",
        KIND_NAMES[collective.kind], comm->collectives++, collective.input, collective.output, collective.count,
        collective.type, collective.op, collective.root, (void *)comm, comm->size, (void *)stream);
    connect_ring(comm);
    suffer(FAULT_LAUNCH, comm->physical, &comm->aborted);
    if (has_fault(FAULT_ERROR, comm->physical)) {
        log_warning(comm->gpu, "Simulated failure of a call");
        return ncclSystemError;
    }
    if (has_fault(FAULT_ASYNC, comm->physical) && !comm->async_error) {
        log_warning(comm->gpu, "Simulated loss of a remote peer");
        comm->async_error = ncclRemoteError;
    }
    collective.has_failed = comm->async_error != ncclSuccess;
    collective.has_transfer_fault = has_fault(FAULT_TRANSFER, comm->physical);
    collective.has_p2p_fault = comm->sends_peer_to_peer && has_fault(FAULT_P2P, comm->physical);
    collective.has_tail_fault = has_fault(FAULT_TAIL, comm->physical);
    enqueue(stream, run_kernel, &collective, sizeof collective);
    return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void *input, void *output, size_t count, ncclDataType_t type, ncclRedOp_t op,
                           ncclComm_t comm, cudaStream_t stream) {
    return launch((Collective){ALL_REDUCE, input, output, count, type, .op = op, .comm = comm}, stream);
}

ncclResult_t ncclAllGather(const void *input, void *output, size_t count, ncclDataType_t type, ncclComm_t comm,
                           cudaStream_t stream) {
    return launch((Collective){ALL_GATHER, input, output, count, type, .comm = comm}, stream);
}

ncclResult_t ncclBroadcast(const void *input, void *output, size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream) {
    return launch((Collective){BROADCAST, input, output, count, type, .root = root, .comm = comm}, stream);
}

ncclResult_t ncclReduce(const void *input, void *output, size_t count, ncclDataType_t type, ncclRedOp_t op, int root,
                        ncclComm_t comm, cudaStream_t stream) {
    return launch((Collective){REDUCE, input, output, count, type, .op = op, .root = root, .comm = comm}, stream);
}
