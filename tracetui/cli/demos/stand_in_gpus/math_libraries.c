/* Enough of cuBLAS and cuDNN for TensorFlow to load them. They launch nothing. */
#include <library_types.h>
#include <stdlib.h>

enum { SUCCESS, CUDNN_MAJOR = 9, ANY_LATER_VERSION = 99 };

static int create_handle(void **handle) {
    *handle = malloc(1);
    return SUCCESS;
}

int cublasCreate_v2(void **handle) { return create_handle(handle); }

int cublasLtCreate(void **handle) { return create_handle(handle); }

int cudnnCreate(void **handle) { return create_handle(handle); }

int cudnnGetProperty(libraryPropertyType which, int *value) {
    *value = which == MAJOR_VERSION ? CUDNN_MAJOR : ANY_LATER_VERSION;
    return SUCCESS;
}
