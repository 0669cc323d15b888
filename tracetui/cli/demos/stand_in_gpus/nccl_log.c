/* NCCL's log, with the formats and settings of its src/debug.cc. Every level goes to stdout, or to NCCL_DEBUG_FILE. */
#include "nccl_internal.h"

#include <limits.h>
#include <stdarg.h>
#include <sys/syscall.h>
#include <time.h>

typedef enum { LEVEL_NONE, LEVEL_VERSION, LEVEL_WARN, LEVEL_INFO } Level;

static Level level;
static int wanted_subsystems;
static FILE *output;
static char host[HOST_NAME_MAX + 1];
static _Atomic(const char *) last_warning = "";

static Level read_level(void) {
    if (setting_is("NCCL_DEBUG", "VERSION")) return LEVEL_VERSION;
    if (setting_is("NCCL_DEBUG", "WARN")) return LEVEL_WARN;
    if (setting_is("NCCL_DEBUG", "INFO") || setting_is("NCCL_DEBUG", "TRACE")) return LEVEL_INFO;
    return LEVEL_NONE;
}

static int subsystem_named(const char *name) {
    if (strcasecmp(name, "INIT") == 0) return SUBSYSTEM_INIT;
    if (strcasecmp(name, "COLL") == 0) return SUBSYSTEM_COLL;
    if (strcasecmp(name, "P2P") == 0) return SUBSYSTEM_P2P;
    if (strcasecmp(name, "SHM") == 0) return SUBSYSTEM_SHM;
    if (strcasecmp(name, "NET") == 0) return SUBSYSTEM_NET;
    if (strcasecmp(name, "ALL") == 0) return SUBSYSTEM_ALL;
    return 0;
}

/* A list such as INIT,COLL. A leading ^ means all but those. */
static int read_subsystems(void) {
    const char *setting = getenv("NCCL_DEBUG_SUBSYS");
    if (!setting) return SUBSYSTEM_INIT;
    bool is_inverted = setting[0] == '^';
    char *list = strdup(is_inverted ? setting + 1 : setting), *rest;
    int listed = 0;
    for (char *name = strtok_r(list, ",", &rest); name; name = strtok_r(NULL, ",", &rest))
        listed |= subsystem_named(name);
    free(list);
    return is_inverted ? ~listed : listed;
}

/* %h is the host, and %p the process. */
static FILE *open_output(const char *pattern) {
    char *path;
    size_t length;
    FILE *builder = open_memstream(&path, &length);
    for (const char *at = pattern; *at; at++) {
        if (at[0] != '%' || !at[1]) {
            fputc(*at, builder);
            continue;
        }
        at++;
        if (*at == 'h')
            fputs(host, builder);
        else if (*at == 'p')
            fprintf(builder, "%d", getpid());
        else if (*at == '%')
            fputc('%', builder);
        else
            fprintf(builder, "%%%c", *at);
    }
    fclose(builder);
    FILE *file = fopen(path, "w");
    free(path);
    if (!file) return stdout;
    setlinebuf(file);
    return file;
}

static void read_settings(void) {
    level = read_level();
    wanted_subsystems = read_subsystems();
    gethostname(host, sizeof host - 1);
    host[strcspn(host, ".")] = '\0';
    const char *pattern = getenv("NCCL_DEBUG_FILE");
    output = pattern && level > LEVEL_VERSION ? open_output(pattern) : stdout;
}

/* The settings are read once, at the first message. */
static bool is_logged(Level needed) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_settings);
    return level >= needed;
}

/* NCCL traces each call. That is not copied here, but it counts as a first message. */
void log_call(void) { is_logged(LEVEL_INFO); }

void log_info(int subsystems, int gpu, const char *format, ...) {
    if (!is_logged(LEVEL_INFO)) return;
    if (subsystems != SUBSYSTEM_ALL && !(subsystems & wanted_subsystems)) return;
    char message[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    fprintf(output, "%s:%d:%ld [%d] NCCL INFO %s\n", host, getpid(), syscall(SYS_gettid), gpu, message);
}

void log_warning(int gpu, const char *message) {
    last_warning = message;
    if (!is_logged(LEVEL_WARN)) return;
    char stamp[32];
    time_t now = time(NULL);
    strftime(stamp, sizeof stamp, "%F %T", localtime_r(&now, &(struct tm){0}));
    fprintf(output, "\n[%s] %s:%d:%ld [%d] stand_in.cc:1 NCCL WARN %s\n", stamp, host, getpid(), syscall(SYS_gettid),
            gpu, message);
}

void log_version(void) {
    static atomic_flag is_done = ATOMIC_FLAG_INIT;
    if (!is_logged(LEVEL_VERSION) || atomic_flag_test_and_set(&is_done)) return;
    char version[64];
    snprintf(version, sizeof version, "NCCL version %d.%d.%d+cuda%d.%d", NCCL_MAJOR, NCCL_MINOR, NCCL_PATCH,
             CUDA_VERSION / 1000, CUDA_VERSION % 1000 / 10);
    if (level == LEVEL_INFO)
        log_info(SUBSYSTEM_ALL, current_gpu(), "%s", version);
    else
        fprintf(output, "%s\n", version);
}

const char *ncclGetLastError(ncclComm_t comm) { return last_warning; }
