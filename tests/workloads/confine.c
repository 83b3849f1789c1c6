/* Preloaded into profile-bee, which samples the whole host until it has set its own pid filter.
 * This ties its CPU clocks to the process CONFINE_TO, so that it never sees another. */
#define _GNU_SOURCE 1
#include <dlfcn.h>
#include <linux/perf_event.h>
#include <stdlib.h>
#include <sys/syscall.h>

long syscall(long number, long a, long b, long c, long d, long e, long f) {
    long (*real)(long, ...) = dlsym(RTLD_NEXT, "syscall");
    const struct perf_event_attr *event = (const void *)a;
    if (number == SYS_perf_event_open && event && event->type == PERF_TYPE_SOFTWARE) {
        const char *pid = getenv("CONFINE_TO");
        if (!pid) abort();
        b = atol(pid);
    }
    return real(number, a, b, c, d, e, f);
}
