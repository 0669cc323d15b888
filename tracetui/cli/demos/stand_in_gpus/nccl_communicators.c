/* NCCL's communicators. Ranks find each other in a mapped file, whose path is the unique id. */
#include "nccl_internal.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>

static const struct timespec ABORT_POLL = {.tv_nsec = 100000000};

static __thread int group_depth;
static __thread ncclComm_t joining[MOST_GPUS];
static __thread int joining_count;

static void count_in(atomic_int *counter, int goal) {
    if (++*counter >= goal) syscall(SYS_futex, counter, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

static bool wait_for_count(ncclComm_t comm, atomic_int *counter, int goal) {
    for (int seen = *counter; seen < goal && !comm->aborted; seen = *counter) {
        syscall(SYS_futex, counter, FUTEX_WAIT, seen, &ABORT_POLL, NULL, 0);
    }
    return !comm->aborted;
}

bool barrier(ncclComm_t comm) {
    int goal = ++comm->barriers * comm->size;
    count_in(&comm->shared->arrivals, goal);
    return wait_for_count(comm, &comm->shared->arrivals, goal);
}

static void log_set_up(ncclComm_t comm, const char *stage) {
    log_info(SUBSYSTEM_INIT, comm->gpu,
             "ncclCommInitRank comm %p rank %d nranks %d cudaDev %d nvmlDev %d busId %x commId 0x0 - Init %s",
             (void *)comm, comm->rank, comm->size, comm->gpu, comm->physical, pci_bus(comm->physical) << 12, stage);
}

/* The ranks of a group are set up side by side, so its delay is the longest of theirs, not the sum. */
static void *finish_set_up(void *data) {
    ncclComm_t comm = data;
    wait_for_count(comm, &comm->shared->joined, comm->size);
    unlink(comm->id.internal);
    suffer(FAULT_INIT, comm->physical, &comm->aborted);
    log_set_up(comm, "COMPLETE");
    return NULL;
}

ncclResult_t ncclGroupStart(void) {
    log_call();
    group_depth++;
    return ncclSuccess;
}

ncclResult_t ncclGroupEnd(void) {
    if (--group_depth > 0) return ncclSuccess;
    pthread_t threads[MOST_GPUS];
    for (int n = 0; n < joining_count; n++) {
        if (pthread_create(&threads[n], NULL, finish_set_up, joining[n]) != 0) die("cannot start a set-up thread");
    }
    for (int n = 0; n < joining_count; n++) pthread_join(threads[n], NULL);
    joining_count = 0;
    return ncclSuccess;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    memset(id, 0, sizeof *id);
    /* Not under TMPDIR, whose path may be longer than an id. */
    snprintf(id->internal, sizeof id->internal, "/tmp/fakegpu-%d-%ld%09ld", getpid(), now.tv_sec, now.tv_nsec);
    return ncclSuccess;
}

static SharedFile *map_shared_file(const char *path, int ranks) {
    size_t bytes = sizeof(SharedFile) + ranks * sizeof(Rank);
    int file = open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (file < 0) return NULL;
    void *mapped = MAP_FAILED;
    if (ftruncate(file, bytes) == 0) mapped = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    return mapped == MAP_FAILED ? NULL : mapped;
}

ncclResult_t ncclCommInitRank(ncclComm_t *made, int size, ncclUniqueId id, int rank) {
    SharedFile *shared = map_shared_file(id.internal, size);
    if (!shared) return ncclSystemError;
    if (joining_count == MOST_GPUS) return ncclInvalidUsage;
    ncclComm_t comm = *made = malloc(sizeof *comm);
    *comm = (struct ncclComm){.shared = shared,
                              .id = id,
                              .rank = rank,
                              .size = size,
                              .gpu = current_gpu(),
                              .physical = physical_of(current_gpu())};
    log_version();
    log_set_up(comm, "START");

    Rank *own = &shared->ranks[rank];
    const char *host_id = getenv("NCCL_HOSTID");
    own->pid = getpid();
    own->physical = comm->physical;
    snprintf(own->host_id, sizeof own->host_id, "%s", host_id ? host_id : "");
    count_in(&shared->joined, size);

    ncclGroupStart();
    joining[joining_count++] = comm;
    return ncclGroupEnd();
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *made, int size, ncclUniqueId id, int rank, ncclConfig_t *config) {
    return ncclCommInitRank(made, size, id, rank);
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
    comm->aborted = true;
    return ncclSuccess;
}

ncclResult_t ncclCommCount(const ncclComm_t comm, int *size) {
    *size = comm->size;
    return ncclSuccess;
}

ncclResult_t ncclCommUserRank(const ncclComm_t comm, int *rank) {
    *rank = comm->rank;
    return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *error) {
    *error = comm->async_error;
    return ncclSuccess;
}

ncclResult_t ncclGetVersion(int *version) {
    *version = NCCL_VERSION_CODE;
    return ncclSuccess;
}

const char *ncclGetErrorString(ncclResult_t result) {
    switch (result) {
    case ncclSuccess:
        return "no error";
    case ncclSystemError:
        return "unhandled system error (run with NCCL_DEBUG=INFO for details)";
    case ncclRemoteError:
        return "remote process exited or there was a network error";
    default:
        return "unknown result code";
    }
}
