/* The thread that answers the collector. While it waits, Python knows nothing of it, so no dump of the job lists it. */
#include "native.h"

#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

extern int tracetui_connected;
static int connection, thread_id;
static void (*answer)(int request);
static sem_t started;

static void *stand_by(void *unused) {
    (void)unused;
    thread_id = syscall(SYS_gettid);
    sem_post(&started);
    for (;;) {
        unsigned char request;
        ssize_t received = recv(connection, &request, 1, 0);
        if (received > 0) {
            if (Py_IsInitialized()) answer(request);
        } else if (received == 0 || errno == ECONNRESET) {
            tracetui_connected = 0;
            return NULL;
        } else if (errno != EINTR) {
            return NULL; /* the job has closed our descriptors; the spool needs none */
        }
    }
}

/* Returns the thread's id, or 0. It takes one signal alone: the rest are the job's. */
EXPORT int tracetui_stand_by(int socket, void (*on_request)(int), int stack_signal) {
    connection = socket;
    answer = on_request;
    sem_init(&started, 0, 0);
    sigset_t blocked, callers;
    sigfillset(&blocked);
    sigdelset(&blocked, stack_signal);
    pthread_sigmask(SIG_SETMASK, &blocked, &callers);
    pthread_t thread;
    int failed = pthread_create(&thread, NULL, stand_by, NULL);
    if (!failed) {
        pthread_detach(thread);
        while (sem_wait(&started) && errno == EINTR) continue;
    }
    pthread_sigmask(SIG_SETMASK, &callers, NULL);
    return failed ? 0 : thread_id;
}
