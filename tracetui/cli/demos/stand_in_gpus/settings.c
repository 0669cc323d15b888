/* Settings from the environment, and the stand-in's own messages. */
#include "stand_in.h"

#include <stdarg.h>
#include <sysexits.h>

int number_setting(const char *name, int usual) {
    const char *text = getenv(name);
    return text && *text ? atoi(text) : usual;
}

bool setting_is(const char *name, const char *value) {
    const char *text = getenv(name);
    return text && strcasecmp(text, value) == 0;
}

int physical_gpu_count(void) {
    int count = number_setting("FAKEGPU_COUNT", 4);
    if (count < 0 || count > MOST_GPUS) die("FAKEGPU_COUNT must be from 0 to %d", MOST_GPUS);
    return count;
}

bool tracing(int level) {
    static atomic_int wanted = -1;
    if (wanted < 0) wanted = number_setting("FAKEGPU_TRACE", 0);
    return wanted >= level;
}

void die(const char *format, ...) {
    char message[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    dprintf(STDERR_FILENO, "fakegpu: %s\n", message);
    _exit(EX_SOFTWARE);
}

/* The generated stubs call this. */
void stub_called(const char *name, int *calls) {
    if (tracing(1) && (*calls)++ == 0) dprintf(STDERR_FILENO, "fakegpu: stub %s\n", name);
}
