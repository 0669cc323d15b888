/* An event is a position in a stream. */
#include "stand_in.h"

typedef struct {
    CUstream stream; /* NULL until the event is recorded */
    long position;
} Mark;

struct CUevent_st {
    pthread_mutex_t lock;
    Mark mark;
};

static Mark mark_of(CUevent event) {
    pthread_mutex_lock(&event->lock);
    Mark mark = event->mark;
    pthread_mutex_unlock(&event->lock);
    return mark;
}

static bool is_pending(Mark mark) { return mark.stream && !has_reached(mark.stream, mark.position); }

static void wait_for_mark(void *data) {
    Mark *mark = data;
    if (mark->stream) wait_until_reached(mark->stream, mark->position);
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    *event = calloc(1, sizeof **event);
    pthread_mutex_init(&(*event)->lock, NULL);
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
    free(event);
    return CUDA_SUCCESS;
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent from, CUevent to) {
    *milliseconds = 1;
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream handle) {
    CUstream stream = stream_of(handle);
    pthread_mutex_lock(&event->lock);
    event->mark = (Mark){stream, end_of(stream)};
    pthread_mutex_unlock(&event->lock);
    return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event) {
    CUresult refusal = check_unsafe_call("cuEventQuery");
    if (refusal) return refusal;
    return is_pending(mark_of(event)) ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent event) {
    Mark mark = mark_of(event);
    CUresult refusal = check_unsafe_call("cuEventSynchronize");
    if (!refusal) wait_for_mark(&mark);
    return refusal;
}

CUresult cuStreamWaitEvent(CUstream handle, CUevent event, unsigned flags) {
    Mark mark = mark_of(event);
    if (is_pending(mark)) enqueue(handle, wait_for_mark, &mark, sizeof mark);
    return CUDA_SUCCESS;
}
