// Faults for one clickwit process, between it and libc. It is loaded with LD_PRELOAD, and reads:
//
//   FAULT_HOME   the host's folder, with `cache/`, `weather` (the struct below) and `struck` (a line per fault)
//   FAULT        "kill N", "stop N" or "full N": what happens at step N, counted from 1. With a third word, as in
//                "kill 2 rename", only that operation counts.
//
// A step is an operation on the cache's files or a write to stdout.

#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

// Shared by all of a host's processes, and changed while they run.
static const volatile struct {
    int64_t clock_shift;
    int64_t disk_is_full;
} *weather;

static char cache[PATH_MAX], fault[8], counted[16];
static int struck;
static long fatal_step;
static atomic_long steps;
static atomic_bool has_met_full_disk;

__attribute__((constructor)) static void begin(void) {
    const char *home = getenv("FAULT_HOME");
    int folder = open(home, O_RDONLY | O_CLOEXEC);
    struck = openat(folder, "struck", O_WRONLY | O_APPEND | O_CLOEXEC);
    weather = mmap(NULL, sizeof *weather, PROT_READ, MAP_SHARED, openat(folder, "weather", O_RDONLY | O_CLOEXEC), 0);
    if (struck < 0 || weather == MAP_FAILED) abort();
    snprintf(cache, sizeof cache, "%s/cache/", home);
    if (getenv("FAULT")) sscanf(getenv("FAULT"), "%7s %ld %15s", fault, &fatal_step, counted);
}

static bool is_ours(const char *path) {
    return cache[0] && !strncmp(path, cache, strlen(cache));
}

static bool is_our_file(int fd) {
    char link[32], path[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    return fd > 2 && readlink(link, path, sizeof path - 1) > 0 && is_ours(path);
}

// Takes a step if `is_step`, and passes that on.
static bool step(bool is_step, const char *operation) {
    if (is_step && (!counted[0] || !strcmp(counted, operation)) && ++steps == fatal_step && strcmp(fault, "full")) {
        dprintf(struck, "%s %s\n", fault, operation);
        // Sent to this thread, so that it cannot run on while the others are brought to a halt.
        raise(strcmp(fault, "kill") ? SIGSTOP : SIGKILL);
    }
    return is_step;
}

static bool is_full(const char *operation) {
    if (!weather->disk_is_full && (strcmp(fault, "full") || steps < fatal_step)) return false;
    if (!atomic_exchange(&has_met_full_disk, true)) dprintf(struck, "full %s\n", operation);
    errno = ENOSPC;
    return true;
}

int open64(const char *path, int flags, ...) {
    bool is_nameless = (flags & O_TMPFILE) == O_TMPFILE;
    va_list rest;
    va_start(rest, flags);
    mode_t mode = flags & O_CREAT || is_nameless ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    if (step(is_ours(path), "open") && (is_nameless || (flags & O_CREAT && access(path, F_OK))) && is_full("open"))
        return -1;
    return REAL(open64)(path, flags, mode);
}

int mkdir(const char *path, mode_t mode) {
    return step(is_ours(path), "mkdir") && is_full("mkdir") ? -1 : REAL(mkdir)(path, mode);
}

int rename(const char *from, const char *to) {
    return step(is_ours(from), "rename") && is_full("rename") ? -1 : REAL(rename)(from, to);
}

ssize_t pwrite64(int fd, const void *bytes, size_t len, off64_t offset) {
    if (step(is_our_file(fd), "pwrite") && is_full("pwrite")) {
        // A disk that fills up takes what still fits, in whole blocks.
        size_t fits = -offset & 4095;
        return fits > 0 && fits < len ? REAL(pwrite64)(fd, bytes, fits, offset) : -1;
    }
    return REAL(pwrite64)(fd, bytes, len, offset);
}

int unlink(const char *path) {
    step(is_ours(path), "unlink");
    return REAL(unlink)(path);
}

DIR *opendir(const char *path) {
    step(is_ours(path), "opendir");
    return REAL(opendir)(path);
}

int flock(int fd, int how) {
    step(is_our_file(fd), how == LOCK_UN ? "unlock" : "lock");
    return REAL(flock)(fd, how);
}

int ftruncate64(int fd, off64_t len) {
    step(is_our_file(fd), "truncate");
    return REAL(ftruncate64)(fd, len);
}

// Its step comes afterwards, when the file is mapped and not yet read.
void *mmap64(void *address, size_t len, int protection, int flags, int fd, off64_t offset) {
    void *map = REAL(mmap64)(address, len, protection, flags, fd, offset);
    step(is_our_file(fd), "mmap");
    return map;
}

ssize_t write(int fd, const void *bytes, size_t len) {
    step(fd == STDOUT_FILENO, "write");
    return REAL(write)(fd, bytes, len);
}

ssize_t sendfile(int out, int in, off_t *offset, size_t len) {
    step(out == STDOUT_FILENO, "sendfile");
    return REAL(sendfile)(out, in, offset, len);
}

int clock_gettime(clockid_t clock, struct timespec *time) {
    int result = REAL(clock_gettime)(clock, time);
    if (clock == CLOCK_REALTIME && weather) time->tv_sec += weather->clock_shift;
    return result;
}
