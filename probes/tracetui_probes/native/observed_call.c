/* Calls a function between two Python observers, and leaves no frame of ours under it. See patching.py. */
#include "native.h"

/* From CPython's stable ABI, so one build serves every Python. */
typedef struct PyObject PyObject;
typedef struct {
    const char *name;
    PyObject *(*function)(PyObject *, PyObject *, PyObject *);
    int flags;
    const char *doc;
} PyMethodDef;
#define METH_VARARGS_AND_KEYWORDS 3
extern PyObject _Py_NoneStruct;
#define None (&_Py_NoneStruct)
extern PyObject *PyCFunction_NewEx(PyMethodDef *, PyObject *, PyObject *);
extern PyObject *PyObject_Call(PyObject *, PyObject *, PyObject *);
extern PyObject *PyObject_CallFunctionObjArgs(PyObject *, ...);
extern PyObject *PyTuple_GetItem(PyObject *, ptrdiff_t);
extern int PyObject_IsTrue(PyObject *);
extern void Py_DecRef(PyObject *); /* takes NULL too */
extern PyObject *PyExc_RecursionError;
extern int PyErr_ExceptionMatches(PyObject *);
extern void PyErr_Fetch(PyObject **, PyObject **, PyObject **);
extern void PyErr_Restore(PyObject *, PyObject *, PyObject *);
extern void PyErr_NormalizeException(PyObject **, PyObject **, PyObject **);
extern PyObject *PyException_GetTraceback(PyObject *);
extern int PyException_SetTraceback(PyObject *, PyObject *);

enum { ORIGINAL, BEFORE, ON_FAULT, WANTED };

typedef struct {
    PyObject *type, *value;
} Error;

static Error take_error(void) {
    Error error;
    PyObject *traceback;
    PyErr_Fetch(&error.type, &error.value, &traceback);
    PyErr_NormalizeException(&error.type, &error.value, &traceback);
    PyException_SetTraceback(error.value, traceback ? traceback : None);
    Py_DecRef(traceback);
    return error;
}

static void raise_again(Error error) { PyErr_Restore(error.type, error.value, PyException_GetTraceback(error.value)); }

static void drop(Error error) {
    Py_DecRef(error.type);
    Py_DecRef(error.value);
}

/* An observer has raised. True if that was our own fault, which is then cleared. */
static int recover(PyObject *parts) {
    Error fault = take_error();
    PyObject *ours = PyObject_CallFunctionObjArgs(PyTuple_GetItem(parts, ON_FAULT), fault.value, NULL);
    int recovered;
    if (ours) {
        recovered = PyObject_IsTrue(ours);
        Py_DecRef(ours);
    } else { /* with no room for our frames, the original may still run, or fails by itself */
        recovered = PyErr_ExceptionMatches(PyExc_RecursionError);
        drop(fault);
        fault = take_error();
    }
    if (recovered) {
        drop(fault);
    } else {
        raise_again(fault);
    }
    return recovered;
}

static PyObject *observed_call(PyObject *parts, PyObject *arguments, PyObject *keywords) {
    PyObject *after = NULL;
    if (Py_IsInitialized() && PyObject_IsTrue(PyTuple_GetItem(parts, WANTED))) {
        after = PyObject_Call(PyTuple_GetItem(parts, BEFORE), arguments, keywords);
        if (!after && !recover(parts)) return NULL;
    }
    PyObject *result = PyObject_Call(PyTuple_GetItem(parts, ORIGINAL), arguments, keywords);
    if (after && after != None) {
        Error error = result ? (Error){0} : take_error();
        PyObject *ignored =
            PyObject_CallFunctionObjArgs(after, result ? result : None, result ? None : error.value, NULL);
        if (!ignored && !recover(parts)) {
            drop(error);
            Py_DecRef(result);
            result = NULL;
        } else if (!result) {
            raise_again(error);
        }
        Py_DecRef(ignored);
    }
    Py_DecRef(after);
    return result;
}

/* `parts` is a tuple in the order of the enum above. */
EXPORT PyObject *tracetui_observed_call(PyObject *parts) {
    static PyMethodDef definition = {"call", observed_call, METH_VARARGS_AND_KEYWORDS, NULL};
    return PyCFunction_NewEx(&definition, parts, NULL);
}
