/* Preloaded into profile-bee, which has no way to sample less than the whole host. This ties its
 * CPU clocks to the cgroup directory CONFINE_TO, so that it never sees another process. */
#define _GNU_SOURCE 1
#include <dlfcn.h>
#include <fcntl.h>
#include <linux/perf_event.h>
#include <stdlib.h>
#include <sys/syscall.h>

long syscall(long number, long a, long b, long c, long d, long e, long f) {
    long (*real)(long, ...) = dlsym(RTLD_NEXT, "syscall");
    const struct perf_event_attr *event = (const void *)a;
    if (number == SYS_perf_event_open && event && event->type == PERF_TYPE_SOFTWARE) {
        const char *cgroup = getenv("CONFINE_TO");
        if (!cgroup || (b = open(cgroup, O_RDONLY | O_CLOEXEC)) < 0) abort();
        e |= PERF_FLAG_PID_CGROUP;
    }
    return real(number, a, b, c, d, e, f);
}
