/* Each GPU's primary context, and each thread's stack of current contexts. */
#include "stand_in.h"

enum { DEEPEST_STACK = 64 };

struct CUctx_st {
    bool active;
    unsigned flags;
};

static struct CUctx_st contexts[MOST_GPUS];
static __thread CUcontext stack[DEEPEST_STACK];
static __thread int depth;

static bool is_context(CUcontext context) { return context >= contexts && context < contexts + gpu_count(); }

CUcontext context_of(int gpu) { return &contexts[gpu]; }

bool has_context(void) { return depth > 0; }

/* GPU 0 without a context, as in the runtime API. */
int current_gpu(void) { return has_context() ? stack[depth - 1] - contexts : 0; }

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice gpu) {
    contexts[gpu].active = true;
    *context = &contexts[gpu];
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxSetFlags(CUdevice gpu, unsigned flags) {
    contexts[gpu].flags = flags;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice gpu, unsigned *flags, int *active) {
    *flags = contexts[gpu].flags;
    *active = contexts[gpu].active;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
    *context = has_context() ? stack[depth - 1] : NULL;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *gpu) {
    *gpu = current_gpu();
    return has_context() ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuCtxGetStreamPriorityRange(int *least, int *most) {
    *least = 0;
    *most = -5;
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent_v2(CUcontext context) {
    if (!is_context(context)) return CUDA_ERROR_INVALID_CONTEXT;
    if (depth == DEEPEST_STACK) die("a thread pushed %d contexts without popping one", depth);
    stack[depth++] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent_v2(CUcontext *context) {
    if (!has_context()) return CUDA_ERROR_INVALID_CONTEXT;
    depth--;
    if (context) *context = stack[depth];
    return CUDA_SUCCESS;
}

/* Replaces the top of the stack. NULL only pops it. */
CUresult cuCtxSetCurrent(CUcontext context) {
    if (context && !is_context(context)) return CUDA_ERROR_INVALID_CONTEXT;
    if (has_context()) depth--;
    return context ? cuCtxPushCurrent_v2(context) : CUDA_SUCCESS;
}

/* The driver also exports the names that its header hides, and ctypes finds those. */
#undef cuCtxPushCurrent
#undef cuCtxPopCurrent

CUresult cuCtxPushCurrent(CUcontext context) { return cuCtxPushCurrent_v2(context); }

CUresult cuCtxPopCurrent(CUcontext *context) { return cuCtxPopCurrent_v2(context); }
