/* Preloaded into nodemend on a lab node. It causes the faults that the kernel would share with the
 * host, each for as long as its file in /run/fault exists. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdint.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

static int exists(const char *path) { return access(path, F_OK) == 0; }

int inotify_init1(int flags) {
    /* Only the journal's reader is a child of another process than init. */
    while (getppid() != 1 && exists("/run/fault/reader-hangs")) sleep(1);
    if (!exists("/run/fault/no-instances")) return REAL(inotify_init1)(flags);
    errno = EMFILE;
    return -1;
}

int inotify_add_watch(int inotify, const char *path, uint32_t mask) {
    if (!exists("/run/fault/no-watches")) return REAL(inotify_add_watch)(inotify, path, mask);
    errno = ENOSPC;
    return -1;
}

/* /run/fault/clock is a symlink whose target is the seconds to add to the wall clock. */
int clock_gettime(clockid_t clock, struct timespec *time) {
    int error = errno;
    char offset[32] = "";
    while (clock == CLOCK_REALTIME && gettid() == getpid() && exists("/run/fault/hang")) sleep(1);
    int result = REAL(clock_gettime)(clock, time);
    if (result != 0) return result;
    if (clock == CLOCK_REALTIME && readlink("/run/fault/clock", offset, sizeof offset - 1) > 0)
        time->tv_sec += strtoll(offset, NULL, 10);
    errno = error;
    return 0;
}
