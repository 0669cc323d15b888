/* Which transport NCCL would choose between neighbours in the ring, logged in the words of its src/transport/. */
#include "nccl_internal.h"

enum { CHANNELS = 2 };

typedef enum { VIA_P2P, VIA_SHM, VIA_NET } Transport;

static Transport transport_between(const Rank *from, const Rank *to) {
    if (strcmp(from->host_id, to->host_id) != 0) return VIA_NET;
    bool is_disabled = number_setting("NCCL_P2P_DISABLE", 0) == 1 || setting_is("NCCL_P2P_LEVEL", "LOC");
    if (!is_disabled && are_peers(from->physical, to->physical)) return VIA_P2P;
    return number_setting("NCCL_SHM_DISABLE", 0) == 1 ? VIA_NET : VIA_SHM;
}

/* The sender logs every link. The receiver logs only those over the network. */
static void log_link(ncclComm_t comm, int channel, int sender, int receiver) {
    const Rank *from = &comm->shared->ranks[sender], *to = &comm->shared->ranks[receiver];
    Transport transport = transport_between(from, to);
    bool is_sender = sender == comm->rank;
    char ends[64];
    snprintf(ends, sizeof ends, "%d[%d] -> %d[%d]", sender, from->physical, receiver, to->physical);
    if (transport == VIA_NET) {
        log_info(SUBSYSTEM_INIT | SUBSYSTEM_NET, comm->gpu, "Channel %02d/0 : %s [%s] via NET/Socket/0", channel, ends,
                 is_sender ? "send" : "receive");
    } else if (is_sender && transport == VIA_SHM) {
        log_info(SUBSYSTEM_INIT | SUBSYSTEM_SHM, comm->gpu, "Channel %02d : %s via SHM/direct/direct", channel, ends);
    } else if (is_sender) {
        log_info(SUBSYSTEM_INIT | SUBSYSTEM_P2P, comm->gpu, "Channel %02d/0 : %s via P2P/%s", channel, ends,
                 from->pid == to->pid ? "direct pointer" : "CUMEM");
    }
}

/* As in NCCL, this happens in the first collective, not when the communicator is made. */
void connect_ring(ncclComm_t comm) {
    if (comm->is_connected || comm->size == 1) return;
    int previous = (comm->rank + comm->size - 1) % comm->size, next = (comm->rank + 1) % comm->size;
    for (int channel = 0; channel < CHANNELS; channel++) {
        log_link(comm, channel, previous, comm->rank);
        log_link(comm, channel, comm->rank, next);
    }
    comm->sends_peer_to_peer =
        transport_between(&comm->shared->ranks[comm->rank], &comm->shared->ranks[next]) == VIA_P2P;
    comm->is_connected = true;
    log_info(SUBSYSTEM_INIT, comm->gpu, "Connected all rings, use ring PXN 0 GDR 1");
}
