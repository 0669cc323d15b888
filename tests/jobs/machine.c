/* Preloaded, it makes this machine act like another.
 * NO_PIDFD:    pidfd_open fails, so nobody but its parent learns how a reaped process ended.
 * THIN_PROC:   /proc lacks what gVisor's lacks.
 * HUNG_MOUNT:  while the file $HUNG_MOUNT.hung exists, whatever touches that folder waits. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define REAL(name) ((long (*)(long, long, long, long, long, long, long))dlsym(RTLD_NEXT, name))

static void touch(const char *path) {
    char flag[PATH_MAX], *mount = getenv("HUNG_MOUNT");
    if (!mount || !path || strncmp(path, mount, strlen(mount))) return;
    snprintf(flag, sizeof flag, "%s.hung", mount);
    while (!access(flag, F_OK)) usleep(20000);
}

static const char *path_of(int descriptor, char *path) {
    char link[64];
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    ssize_t length = readlink(link, path, PATH_MAX - 1);
    path[length < 0 ? 0 : length] = 0;
    return path;
}

static int is_missing(const char *path) {
    if (!getenv("THIN_PROC") || strncmp(path, "/proc/", 6)) return 0;
    return strstr(path, "/schedstat") || strstr(path, "/children") || strstr(path, "/cgroup");
}

/* gVisor gives no flags, start time or exit code. */
static long thin_stat(char *text) {
    char thin[4096], *rest = strrchr(text, ')') + 1;
    int length = sprintf(thin, "%.*s", (int)(rest - text), text), index = 0;
    for (char *state, *field = strtok_r(rest, " \n", &state); field; field = strtok_r(NULL, " \n", &state), index++)
        length += sprintf(thin + length, " %s", index == 6 || index == 19 || index > 21 ? "0" : field);
    memcpy(text, thin, length);
    return length;
}

#define BY_PATH(name) \
    long hook_##name(const char *path, long b, long c) __asm__(#name); \
    long hook_##name(const char *path, long b, long c) { \
        touch(path); \
        if (is_missing(path)) return errno = ENOENT, -1; \
        return REAL(#name)((long)path, b, c, 0, 0, 0, 0); \
    }
BY_PATH(open64)
BY_PATH(stat64)
BY_PATH(statvfs64)
BY_PATH(chdir)

ssize_t write(int descriptor, const void *data, size_t size) {
    char path[PATH_MAX];
    if (getenv("HUNG_MOUNT")) touch(path_of(descriptor, path));
    return REAL("write")(descriptor, (long)data, size, 0, 0, 0, 0);
}

ssize_t read(int descriptor, void *data, size_t size) {
    char path[PATH_MAX];
    touch(path_of(descriptor, path));
    long length = REAL("read")(descriptor, (long)data, size, 0, 0, 0, 0);
    char *pending = getenv("THIN_PROC") && length > 0 && strstr(path, "/status") ? memmem(data, length, "ShdPnd", 6) : 0;
    if (pending) memcpy(pending, "Absent", 6);
    int is_stat = !strncmp(path, "/proc/", 6) && !strcmp(strrchr(path, '/'), "/stat") && strcmp(path, "/proc/stat");
    if (!getenv("THIN_PROC") || !is_stat || length < 50 || (size_t)length == size) return length;
    ((char *)data)[length] = 0;
    return thin_stat(data);
}

long hook_syscall(long number, long a, long b, long c, long d, long e, long f) __asm__("syscall");
long hook_syscall(long number, long a, long b, long c, long d, long e, long f) {
    if (number == 434 && getenv("NO_PIDFD")) return errno = ENOSYS, -1;
    return REAL("syscall")(number, a, b, c, d, e, f);
}
