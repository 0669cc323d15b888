/* The physical GPUs. They live in a mapped file, so that workers, the collector and tests all see the same ones. */
#include "stand_in.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>

typedef struct {
    bool is_set_up;
    PhysicalGpu gpus[MOST_GPUS];
} Machine;

static Machine *machine;

static void map_machine(void) {
    const char *path = getenv("FAKEGPU_STATE");
    int file = path ? open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600) : memfd_create("fakegpu", MFD_CLOEXEC);
    if (file < 0 || ftruncate(file, sizeof *machine) != 0) die("cannot open FAKEGPU_STATE: %s", strerror(errno));
    machine = mmap(NULL, sizeof *machine, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (machine == MAP_FAILED) die("cannot map FAKEGPU_STATE: %s", strerror(errno));
    flock(file, LOCK_EX);
    if (!machine->is_set_up) {
        const char *faults = getenv("FAKEGPU_FAULT");
        set_faults(machine->gpus, faults ? faults : "");
        machine->is_set_up = true;
    }
    flock(file, LOCK_UN);
    close(file);
}

PhysicalGpu *physical_gpu(int physical) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, map_machine);
    return &machine->gpus[physical];
}

int pci_bus(int physical) { return physical << 4 | 0xA; }

bool are_peers(int physical, int other) {
    return !has_fault(FAULT_NO_PEERS, physical) && !has_fault(FAULT_NO_PEERS, other);
}
