/* Stands in for the calls with which TensorFlow's two loggers print, in TensorFlow's libraries alone.
 *
 * Each message is copied to the spool. One that an untraced job would have printed is then printed by the same call,
 * on the same thread, so it arrives when and where it would have.
 */
#include "native.h"

#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define MOST_MODULES 64
#define MOST_MESSAGE_BYTES 4000
#define UNREAD (-1)

static const char SEVERITIES[] = "IWEF";
/* How a line starts. The prefix goes on to "path/module.cc:831] ". */
static const char ABSL_PREFIX[] = "S0000 00:00:";
static const char TSL_PREFIX[] = "0000-00-00 00:00:00.000000: S";
#define TSL_SEVERITY_AT (sizeof TSL_PREFIX - 2)
static const char TSL_FORMAT[] = "%s.%06d: %c%s %s:%d] %s\n";
static const char ABSL_BANNER[] =
    "WARNING: All log messages before absl::InitializeLog() is called are written to STDERR\n";

/* A source file whose verbose log we have turned on. */
typedef struct {
    char name[96];
    int level;
    int hidden; /* the user has not asked for it too */
} Module;

static Module modules[MOST_MODULES];
static int module_count;
static int banner_is_due;

/* The lowest severity that each logger printed before we lowered it. */
EXPORT int tracetui_absl_severity, tracetui_tsl_severity = UNREAD;
/* Set before a trial message is logged, and cleared once that has been hidden. */
EXPORT int tracetui_awaits_trial;
EXPORT bool (*tracetui_tsl_original_is_verbose)(const char *path, int level);

static Module *find_module(Text name) {
    int count = __atomic_load_n(&module_count, __ATOMIC_ACQUIRE);
    for (Module *module = modules; module < modules + count; module++) {
        if (strlen(module->name) == name.length && !memcmp(module->name, name.start, name.length)) return module;
    }
    return NULL;
}

/* False if there is no room for it. The caller holds the GIL. */
EXPORT int tracetui_set_module(const char *name, int level, int hidden) {
    Module *module = find_module((Text){name, strlen(name)});
    if (!module) {
        if (module_count == MOST_MODULES || strlen(name) >= sizeof module->name) return 0;
        module = &modules[module_count];
        strcpy(module->name, name);
        __atomic_store_n(&module_count, module_count + 1, __ATOMIC_RELEASE);
    }
    module->hidden = hidden;
    module->level = level;
    return 1;
}

static Text before(Text text, char stop) {
    const char *found = memchr(text.start, stop, text.length);
    return found ? (Text){text.start, found - text.start} : text;
}

static Text after_last(Text text, char stop) {
    const char *found = memrchr(text.start, stop, text.length);
    return found ? (Text){found + 1, text.start + text.length - found - 1} : text;
}

static Text module_name(Text path) { return before(after_last(path, '/'), '.'); }

/* Writes "SEVERITY MICROSECONDS MODULE] FIRST LINE". */
static void copy_to_spool(char severity, Text module, Text message) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    char prefix[] = "S 0000000000000000 ";
    prefix[0] = severity;
    uint64_t microseconds = now.tv_sec * 1000000ull + now.tv_nsec / 1000;
    for (char *digit = strrchr(prefix, '0'); *digit == '0'; digit--, microseconds /= 10) *digit += microseconds % 10;
    if (message.length > MOST_MESSAGE_BYTES) message.length = MOST_MESSAGE_BYTES;
    spool_line((Text[]){{prefix, sizeof prefix - 1}, module, {"] ", 2}, before(message, '\n'), {"\n", 1}}, 5);
}

static int is_ours(char severity, Text name) {
    Module *module = severity == 'I' ? find_module(name) : NULL;
    if (!module || !module->hidden) return 0;
    if (tracetui_awaits_trial) tracetui_awaits_trial = 0;
    return 1;
}

static int reaches(char severity, int lowest) { return (int)strcspn(SEVERITIES, (char[]){severity, 0}) >= lowest; }

/* The text before "] ", if it starts like the pattern, in which 0 is any digit and S any severity. */
static Text prefix_like(const char *pattern, Text text) {
    if (text.length < strlen(pattern)) return (Text){0};
    for (const char *byte = text.start; *pattern; pattern++, byte++) {
        int fits = *byte == *pattern;
        if (*pattern == '0') fits = *byte >= '0' && *byte <= '9';
        if (*pattern == 'S') fits = memchr(SEVERITIES, *byte, 4) != NULL;
        if (!fits) return (Text){0};
    }
    const char *end = memmem(text.start, text.length, "] ", 2);
    return end ? (Text){text.start, end - text.start} : (Text){0};
}

static Text module_in(Text prefix) { return module_name(after_last(prefix, ' ')); }

static Text after_prefix(Text text, Text prefix) {
    return (Text){text.start + prefix.length + 2, text.length - prefix.length - 2};
}

/* absl writes each message in one piece. */
static int absl_shows(Text text) {
    if (text.length == sizeof ABSL_BANNER - 1 && !memcmp(text.start, ABSL_BANNER, text.length)) {
        banner_is_due = 1; /* it comes before absl's first message, which may be ours */
        return 0;
    }
    Text prefix = prefix_like(ABSL_PREFIX, text);
    if (!prefix.length) return 1;
    char severity = text.start[0];
    Text module = module_in(prefix);
    copy_to_spool(severity, module, after_prefix(text, prefix));
    if (is_ours(severity, module) || !reaches(severity, tracetui_absl_severity)) return 0;
    if (__atomic_exchange_n(&banner_is_due, 0, __ATOMIC_RELAXED)) fputs(ABSL_BANNER, stderr);
    return 1;
}

static int tsl_severity(void) {
    if (tracetui_tsl_severity == UNREAD) { /* TSL reads it at its first message, so a script may set it late */
        const char *setting = getenv("TF_CPP_MIN_LOG_LEVEL");
        tracetui_tsl_severity = setting ? (int)strtol(setting, NULL, 10) : 0;
    }
    return tracetui_tsl_severity;
}

static int tsl_shows(char severity, Text module) {
    return !is_ours(severity, module) && reaches(severity, tsl_severity());
}

/* A later TSL writes a long message in several pieces, and then flushes. This is the thread's message so far. */
static __thread struct {
    FILE *stream;
    int shown;
    size_t prefix_length, length;
    char text[MOST_MESSAGE_BYTES];
} pieces;

/* stderr, or the file of TF_CPP_VLOG_FILENAME, for each copy of TSL. A trial finds them. Other files hold data. */
static FILE *tsl_streams[2];

static void begin_tsl_message(FILE *stream, Text text) {
    int known = stream == tsl_streams[0] || stream == tsl_streams[1];
    Text prefix = known || tracetui_awaits_trial ? prefix_like(TSL_PREFIX, text) : (Text){0};
    if (!prefix.length || prefix.length + 2 > MOST_MESSAGE_BYTES) return;
    if (!known) tsl_streams[tsl_streams[0] != NULL] = stream;
    pieces.stream = stream;
    pieces.shown = tsl_shows(text.start[TSL_SEVERITY_AT], module_in(prefix));
    pieces.prefix_length = prefix.length;
    pieces.length = 0;
}

static int add_tsl_piece(Text text) {
    size_t room = MOST_MESSAGE_BYTES - pieces.length, kept = text.length < room ? text.length : room;
    memcpy(pieces.text + pieces.length, text.start, kept);
    pieces.length += kept;
    return pieces.shown;
}

EXPORT size_t tracetui_fwrite(const void *data, size_t size, size_t count, FILE *stream) {
    Text text = {data, size * count};
    if (!pieces.stream) begin_tsl_message(stream, text);
    int shown = 1;
    if (stream == pieces.stream) {
        shown = add_tsl_piece(text);
    } else if (stream == stderr) {
        shown = absl_shows(text);
    }
    return shown ? fwrite(data, size, count, stream) : count;
}

EXPORT int tracetui_fflush(FILE *stream) {
    if (stream && stream == pieces.stream) {
        pieces.stream = NULL;
        Text text = {pieces.text, pieces.length}, prefix = {pieces.text, pieces.prefix_length};
        copy_to_spool(pieces.text[TSL_SEVERITY_AT], module_in(prefix), after_prefix(text, prefix));
        if (!pieces.shown) return 0;
    }
    return fflush(stream);
}

/* An earlier TSL prints each message with one fprintf. */
static int print_unless_ours(FILE *stream, const char *format, va_list arguments) {
    if (!strcmp(format, TSL_FORMAT)) {
        va_list fields;
        va_copy(fields, arguments);
        va_arg(fields, char *); /* date and time */
        va_arg(fields, int);    /* microseconds */
        char severity = va_arg(fields, int);
        va_arg(fields, char *); /* thread */
        const char *path = va_arg(fields, char *);
        va_arg(fields, int); /* line */
        const char *message = va_arg(fields, char *);
        va_end(fields);
        Text module = module_name((Text){path, strlen(path)});
        copy_to_spool(severity, module, (Text){message, strlen(message)});
        if (!tsl_shows(severity, module)) return 0;
    }
    return vfprintf(stream, format, arguments);
}

EXPORT int tracetui_fprintf(FILE *stream, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int printed = print_unless_ours(stream, format, arguments);
    va_end(arguments);
    return printed;
}

/* What fprintf becomes in a build with _FORTIFY_SOURCE. */
EXPORT int tracetui_fprintf_chk(FILE *stream, int flag, const char *format, ...) {
    (void)flag;
    va_list arguments;
    va_start(arguments, format);
    int printed = print_unless_ours(stream, format, arguments);
    va_end(arguments);
    return printed;
}

/* TSL has no setter for a module's level. Each VLOG asks this, once. */
EXPORT bool tracetui_tsl_is_verbose(const char *path, int level) {
    Module *module = find_module(module_name((Text){path, strlen(path)}));
    return (module && level <= module->level) || tracetui_tsl_original_is_verbose(path, level);
}
