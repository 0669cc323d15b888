/* A stream is a queue of work with a thread that runs it in order. None is ever freed, since events point to them. */
#include "stand_in.h"

struct Work {
    Work *next;
    void (*run)(void *);
    char data[];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic(CUstream) newest;

CUstream newest_stream(void) { return newest; }

static void *serve(void *data) {
    CUstream stream = data;
    cuCtxSetCurrent(context_of(stream->gpu));
    pthread_mutex_lock(&lock);
    while (true) {
        while (!stream->first) pthread_cond_wait(&stream->has_work, &lock);
        Work *work = stream->first;
        stream->first = work->next;
        pthread_mutex_unlock(&lock);
        work->run(work->data);
        free(work);
        pthread_mutex_lock(&lock);
        stream->done++;
        pthread_cond_broadcast(&stream->has_moved);
    }
    return NULL;
}

static CUstream new_stream(void) {
    CUstream stream = calloc(1, sizeof *stream);
    stream->gpu = current_gpu();
    pthread_cond_init(&stream->has_work, NULL);
    pthread_cond_init(&stream->has_moved, NULL);
    pthread_mutex_lock(&lock);
    stream->older = newest;
    newest = stream;
    pthread_mutex_unlock(&lock);
    pthread_t thread;
    if (pthread_create(&thread, NULL, serve, stream) != 0) die("cannot start a stream's thread");
    return stream;
}

bool is_default_stream(CUstream handle) {
    return !handle || handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD;
}

static CUstream default_stream(void) {
    static pthread_mutex_t making = PTHREAD_MUTEX_INITIALIZER;
    static CUstream defaults[MOST_GPUS];
    pthread_mutex_lock(&making);
    if (!defaults[current_gpu()]) defaults[current_gpu()] = new_stream();
    pthread_mutex_unlock(&making);
    return defaults[current_gpu()];
}

CUstream stream_of(CUstream handle) {
    if (is_default_stream(handle)) return default_stream();
    for (CUstream stream = newest; stream; stream = stream->older) {
        if (stream == handle && !stream->destroyed) return stream;
    }
    die("%p is no stream, or a destroyed one; CUDA leaves its use undefined", (void *)handle);
}

void enqueue(CUstream handle, void (*run)(void *), const void *data, size_t size) {
    CUstream stream = stream_of(handle);
    Work *work = calloc(1, sizeof *work + size);
    work->run = run;
    memcpy(work->data, data, size);
    pthread_mutex_lock(&lock);
    if (stream->first)
        stream->last->next = work;
    else
        stream->first = work;
    stream->last = work;
    stream->queued++;
    pthread_cond_signal(&stream->has_work);
    pthread_mutex_unlock(&lock);
}

long end_of(CUstream stream) {
    pthread_mutex_lock(&lock);
    long position = stream->queued;
    pthread_mutex_unlock(&lock);
    return position;
}

bool has_reached(CUstream stream, long position) {
    pthread_mutex_lock(&lock);
    bool reached = stream->done >= position;
    pthread_mutex_unlock(&lock);
    return reached;
}

void wait_until_reached(CUstream stream, long position) {
    pthread_mutex_lock(&lock);
    while (stream->done < position) pthread_cond_wait(&stream->has_moved, &lock);
    pthread_mutex_unlock(&lock);
}

CUresult query_stream(CUstream handle, const void *caller) {
    CUstream stream = stream_of(handle);
    check_query_against_faults(stream, caller);
    CUresult refusal = check_stream_call("cuStreamQuery", stream);
    if (refusal) return refusal;
    suffer(FAULT_QUERY, physical_of(stream->gpu), NULL);
    return has_reached(stream, end_of(stream)) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuStreamCreate(CUstream *made, unsigned flags) {
    static atomic_int counts[MOST_GPUS];
    *made = new_stream();
    (*made)->is_first = counts[current_gpu()]++ == 0;
    return CUDA_SUCCESS;
}

CUresult cuStreamCreateWithPriority(CUstream *made, unsigned flags, int priority) {
    return cuStreamCreate(made, flags);
}

CUresult cuStreamDestroy(CUstream handle) {
    stream_of(handle)->destroyed = true;
    return CUDA_SUCCESS;
}

CUresult cuStreamQuery(CUstream handle) {
    return has_context() ? query_stream(handle, __builtin_return_address(0)) : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuStreamSynchronize(CUstream handle) {
    CUstream stream = stream_of(handle);
    CUresult refusal = check_stream_call("cuStreamSynchronize", stream);
    if (!refusal) wait_until_reached(stream, end_of(stream));
    return refusal;
}

CUresult cuStreamGetCtx(CUstream handle, CUcontext *context) {
    if (is_default_stream(handle) && !has_context()) return CUDA_ERROR_INVALID_CONTEXT;
    *context = context_of(stream_of(handle)->gpu);
    return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void) {
    CUresult refusal = check_unsafe_call("cuCtxSynchronize");
    if (refusal) return refusal;
    for (CUstream stream = newest; stream; stream = stream->older) {
        if (stream->gpu == current_gpu()) wait_until_reached(stream, end_of(stream));
    }
    return CUDA_SUCCESS;
}

typedef struct {
    CUhostFn function;
    void *data;
} HostCall;

static void run_host_call(void *data) {
    HostCall *call = data;
    call->function(call->data);
}

CUresult cuLaunchHostFunc(CUstream handle, CUhostFn function, void *data) {
    HostCall call = {function, data};
    enqueue(handle, run_host_call, &call, sizeof call);
    return CUDA_SUCCESS;
}
