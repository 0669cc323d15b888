/* The writing end of the spool. spool.py makes the memory, and holds the reading end. */
#include "native.h"

#include <pthread.h>
#include <string.h>

/* The newest lines overwrite the oldest, so a writer never waits for the reader. */
typedef struct {
    uint64_t begun;    /* bytes, counting the line that is being copied */
    uint64_t written;  /* bytes of whole lines */
    uint64_t lines;
    uint64_t too_long; /* lines that were refused */
    uint64_t capacity;
    char bytes[];
} Ring;

/* Whether a collector reads the spool. */
EXPORT int tracetui_connected;
static Ring *lines, *declarations;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void append(Ring *ring, const Text *parts, int count) {
    if (!tracetui_connected) return;
    size_t length = 0;
    for (int part = 0; part < count; part++) length += parts[part].length;
    pthread_mutex_lock(&lock);
    if (length > ring->capacity / 2) {
        ring->too_long++;
    } else {
        uint64_t end = ring->written;
        ring->begun = end + length;
        __atomic_thread_fence(__ATOMIC_RELEASE);
        for (const Text *part = parts; part < parts + count; part++) {
            size_t offset = end % ring->capacity, room = ring->capacity - offset;
            size_t first = part->length < room ? part->length : room;
            memcpy(ring->bytes + offset, part->start, first);
            memcpy(ring->bytes, part->start + first, part->length - first);
            end += part->length;
        }
        ring->lines++;
        __atomic_store_n(&ring->written, end, __ATOMIC_RELEASE);
    }
    pthread_mutex_unlock(&lock);
}

void spool_line(const Text *parts, int count) { append(lines, parts, count); }

EXPORT void tracetui_write(const char *line, int length) { append(lines, &(Text){line, length}, 1); }

EXPORT void tracetui_declare(const char *line, int length) {
    append(declarations, &(Text){line, length}, 1);
    tracetui_write(line, length);
}

/* For the reader, since Python has no way to keep its loads in order. */
EXPORT void tracetui_fence(void) { __atomic_thread_fence(__ATOMIC_ACQUIRE); }

/* A child must not write to its parent's spool, even if Python never hears of the fork. */
static void disconnect_child(void) {
    tracetui_connected = 0;
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}

/* What pthread_atfork calls. That one is linked statically, which would tie us to one glibc. */
extern int __register_atfork(void (*before)(void), void (*parent)(void), void (*child)(void), void *library);

EXPORT void tracetui_use_spool(Ring *new_lines, Ring *new_declarations) {
    if (!lines) __register_atfork(NULL, NULL, disconnect_child, NULL);
    lines = new_lines;
    declarations = new_declarations;
    __atomic_store_n(&tracetui_connected, 1, __ATOMIC_RELEASE);
}
