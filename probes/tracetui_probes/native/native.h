/* What the native files share. See __init__.py for why they exist. */
#define _GNU_SOURCE
#include <stddef.h>
#include <stdint.h>

#define EXPORT __attribute__((visibility("default")))

typedef struct {
    const char *start;
    size_t length;
} Text;

/* Appends the parts to the spool as one line. */
void spool_line(const Text *parts, int count);

/* False once Python has begun to tear its modules down. */
extern int Py_IsInitialized(void);
