/* Parsing faults, and holding up the work that runs into one. */
#include "stand_in.h"

#include <time.h>

enum { POLL_MS = 50, USUAL_XID = 79 };

static const char *const KIND_NAMES[FAULT_KINDS] = {
    [FAULT_KERNEL] = "kernel", [FAULT_COPY] = "copy",     [FAULT_QUERY] = "query",       [FAULT_CAPTURE] = "capture",
    [FAULT_INIT] = "init",     [FAULT_LAUNCH] = "launch", [FAULT_TRANSFER] = "transfer", [FAULT_P2P] = "p2p",
    [FAULT_TAIL] = "tail",     [FAULT_ERROR] = "error",   [FAULT_ASYNC] = "async",       [FAULT_NO_PEERS] = "no-peers",
    [FAULT_HOT] = "hot",       [FAULT_LOST] = "lost",     [FAULT_SILENT] = "silent",     [FAULT_XID] = "xid",
    [FAULT_ECC] = "ecc",
};

/* One KIND[:GPU[:NUMBER]][ for MILLISECONDS]. */
typedef struct {
    bool given;
    FaultKind kind;
    int physical;
    long number, lasts_ms;
} Entry;

static long now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static const char *after_number(const char *text, const char *prefix, long *number) {
    if (strncmp(text, prefix, strlen(prefix)) != 0) return text;
    const char *digits = text + strlen(prefix);
    char *end;
    *number = strtol(digits, &end, 10);
    return end == digits ? text : end;
}

static Entry parse_entry(const char *text) {
    text += strspn(text, " ");
    size_t length = strcspn(text, ": ");
    Entry entry = {.given = true};
    while (strlen(KIND_NAMES[entry.kind]) != length || strncmp(KIND_NAMES[entry.kind], text, length) != 0) {
        if (++entry.kind == FAULT_KINDS) die("there is no such fault: %s", text);
    }
    long physical = EVERY_GPU;
    const char *rest = after_number(text + length, ":", &physical);
    rest = after_number(rest, ":", &entry.number);
    rest = after_number(rest, " for ", &entry.lasts_ms);
    if (*rest) die("cannot read the fault %s", text);
    if (physical < EVERY_GPU || physical >= physical_gpu_count()) die("there is no such GPU: %s", text);
    entry.physical = physical;
    return entry;
}

static void raise_xid(PhysicalGpu *gpu, int xid) {
    int index = gpu->xid_count++;
    if (index < MOST_XIDS) gpu->xids[index] = xid;
}

static void replace_fault(Fault *fault, Entry entry) {
    if (!entry.given) {
        fault->active = false;
        return;
    }
    fault->delay_ms = entry.number;
    fault->lasts_ms = entry.lasts_ms;
    fault->noticed_ms = 0;
    fault->active = true;
}

void set_faults(PhysicalGpu *gpus, const char *text) {
    Entry wanted[MOST_GPUS][FAULT_KINDS] = {0};
    char *list = strdup(text), *rest;
    for (char *item = strtok_r(list, ",", &rest); item; item = strtok_r(NULL, ",", &rest)) {
        Entry entry = parse_entry(item);
        for (int physical = 0; physical < MOST_GPUS; physical++) {
            if (entry.physical != EVERY_GPU && entry.physical != physical) continue;
            if (entry.kind == FAULT_XID)
                raise_xid(&gpus[physical], entry.number ? entry.number : USUAL_XID);
            else if (entry.kind == FAULT_ECC)
                gpus[physical].ecc_errors += entry.number ? entry.number : 1;
            else
                wanted[physical][entry.kind] = entry;
        }
    }
    free(list);
    for (int physical = 0; physical < MOST_GPUS; physical++) {
        for (FaultKind kind = 0; kind < FAULT_KINDS; kind++) {
            replace_fault(&gpus[physical].faults[kind], wanted[physical][kind]);
        }
    }
}

/* Jobs and tests call this through ctypes. */
void fakegpu_fault(const char *text) { set_faults(physical_gpu(0), text); }

bool has_fault(FaultKind kind, int physical) {
    Fault *fault = &physical_gpu(physical)->faults[kind];
    if (!fault->active) return false;
    if (!fault->lasts_ms) return true;
    long never = 0;
    atomic_compare_exchange_strong(&fault->noticed_ms, &never, now_ms());
    return now_ms() < fault->noticed_ms + fault->lasts_ms;
}

void suffer(FaultKind kind, int physical, const atomic_bool *aborted) {
    long began = now_ms();
    while (has_fault(kind, physical) && !(aborted && *aborted)) {
        long delay = physical_gpu(physical)->faults[kind].delay_ms;
        long left = delay ? began + delay - now_ms() : POLL_MS;
        if (left <= 0) return;
        usleep((left < POLL_MS ? left : POLL_MS) * 1000);
    }
}
