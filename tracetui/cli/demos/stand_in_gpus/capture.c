/* Stream capture, as far as what it forbids: see cuThreadExchangeStreamCaptureMode in cuda.h.
   No graph is built, and work that is queued during a capture runs at once. */
#include "stand_in.h"

#include <dlfcn.h>

#define INVALIDATED "CAPTURE INVALIDATED by %s"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_int open_captures;
static __thread CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

static bool forbids_unsafe_calls(const Capture *capture) {
    if (capture->status == CU_STREAM_CAPTURE_STATUS_NONE || thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return false;
    if (pthread_equal(capture->thread, pthread_self())) return capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED;
    return thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL && capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
}

/* `target` is the stream that the call is about, or NULL. No mode allows such a call on a capturing stream. */
CUresult check_stream_call(const char *call, CUstream target) {
    CUresult result = CUDA_SUCCESS;
    if (!open_captures) return result;
    pthread_mutex_lock(&lock);
    for (CUstream stream = newest_stream(); stream; stream = stream->older) {
        bool is_captured_target = stream == target && stream->capture.status != CU_STREAM_CAPTURE_STATUS_NONE;
        if (is_captured_target || forbids_unsafe_calls(&stream->capture)) {
            dprintf(STDERR_FILENO, "fakegpu: " INVALIDATED "\n", call);
            stream->capture.status = CU_STREAM_CAPTURE_STATUS_INVALIDATED;
            result = CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
        }
    }
    pthread_mutex_unlock(&lock);
    return result;
}

CUresult check_unsafe_call(const char *call) { return check_stream_call(call, NULL); }

static bool is_captured_by_fault(CUstream stream) {
    return stream->is_first && has_fault(FAULT_CAPTURE, physical_of(stream->gpu));
}

static bool is_tensorflow(const void *code) {
    Dl_info found;
    return dladdr(code, &found) && strstr(found.dli_fname, "libtensorflow");
}

/* The fault's capture has no owner who would get the error, so the process ends. TensorFlow does not know of it, and
   goes on polling its streams, so only other callers' queries are held against it. */
void check_query_against_faults(CUstream target, const void *caller) {
    if (!target->is_first || is_tensorflow(caller)) return;
    if (is_captured_by_fault(target)) die(INVALIDATED, "cuStreamQuery of the capturing stream");
    if (thread_mode != CU_STREAM_CAPTURE_MODE_GLOBAL) return;
    for (CUstream stream = newest_stream(); stream; stream = stream->older) {
        if (is_captured_by_fault(stream)) die(INVALIDATED, "cuStreamQuery in the global capture mode");
    }
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    if (!mode || (unsigned)*mode > CU_STREAM_CAPTURE_MODE_RELAXED) return CUDA_ERROR_INVALID_VALUE;
    CUstreamCaptureMode previous = thread_mode;
    thread_mode = *mode;
    *mode = previous;
    return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream handle, CUstreamCaptureStatus *status) {
    CUstream stream = stream_of(handle);
    pthread_mutex_lock(&lock);
    *status = is_captured_by_fault(stream) ? CU_STREAM_CAPTURE_STATUS_ACTIVE : stream->capture.status;
    pthread_mutex_unlock(&lock);
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
    CUstream stream = stream_of(handle);
    pthread_mutex_lock(&lock);
    bool is_free = stream->capture.status == CU_STREAM_CAPTURE_STATUS_NONE;
    if (is_free) {
        stream->capture = (Capture){CU_STREAM_CAPTURE_STATUS_ACTIVE, mode, pthread_self()};
        open_captures++;
    }
    pthread_mutex_unlock(&lock);
    return is_free ? CUDA_SUCCESS : CUDA_ERROR_ILLEGAL_STATE;
}

CUresult cuStreamBeginCaptureToGraph(CUstream handle, CUgraph graph, const CUgraphNode *dependencies,
                                     const CUgraphEdgeData *edges, size_t count, CUstreamCaptureMode mode) {
    return cuStreamBeginCapture(handle, mode);
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph *graph) {
    CUstream stream = stream_of(handle);
    pthread_mutex_lock(&lock);
    CUstreamCaptureStatus status = stream->capture.status;
    stream->capture.status = CU_STREAM_CAPTURE_STATUS_NONE;
    pthread_mutex_unlock(&lock);
    if (status == CU_STREAM_CAPTURE_STATUS_NONE) return CUDA_ERROR_ILLEGAL_STATE;
    open_captures--;
    return status == CU_STREAM_CAPTURE_STATUS_ACTIVE ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}
