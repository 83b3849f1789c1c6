/* stacks CASE SECONDS [DEPTH]: stacks that are hard to walk. */
#include "spin.h"

#include <alloca.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>

static double seconds;
static volatile int sink;

FRAME void spin(void) { BURN(seconds); }

FRAME int compare(const void *a, const void *b) {
    spin();
    return *(const int *)a - *(const int *)b;
}

FRAME void sort(void) {
    int pair[] = {2, 1};
    qsort(pair, 2, sizeof pair[0], compare);
    STAY();
}

FRAME void leaf(void) { COUNT_TO(3); }

/* It is all prologue and epilogue. */
#ifdef __aarch64__
FRAME void saves(void) { __asm__ volatile("" ::: "x19", "x20", "x21", "x22", "x29", "x30"); }
#else
FRAME void saves(void) { __asm__ volatile("" ::: "rbx", "rbp", "r12", "r13", "r14", "r15"); }
#endif

FRAME void mid(void) {
    for (int round = 0; round < 100000; round++) {
        leaf();
        saves();
        /* The cheapest of calls into libc, so that much of its time is in the PLT stub. */
        sink = abs(round);
    }
}

FRAME void edges(void) { FOR_CPU_TIME(seconds) mid(); }

FRAME void recurse(int depth) {
    if (depth > 1) {
        recurse(depth - 1);
    } else {
        spin();
    }
    STAY();
}

FRAME __attribute__((noreturn)) void never_returns(void) {
    spin();
    exit(0);
}

FRAME void ends_in_call(void) { never_returns(); }

FRAME void follows(void) { STAY(); }

static volatile sig_atomic_t waiting, handled;

FRAME void handler(int signal) {
    /* On a slow machine the first signals come before `interrupted` is reached. */
    if (!waiting) return;
    waiting = 0;
    spin();
    handled = signal;
}

FRAME void interrupted(void) {
    waiting = 1;
    while (!handled) {
    }
}

FRAME void take_signal(int flags) {
    stack_t stack = {.ss_sp = malloc(1 << 18), .ss_size = 1 << 18};
    struct sigaction action = {.sa_handler = handler, .sa_flags = flags};
    sigaltstack(&stack, NULL);
    sigaction(SIGALRM, &action, NULL);
    ualarm(20000, 20000);
    interrupted();
    ualarm(0, 0);
    STAY();
}

FRAME void read_clock(void) {
    struct timespec now;
    FOR_CPU_TIME(seconds) COUNT_TO(10000) clock_gettime(CLOCK_MONOTONIC, &now);
}

FRAME void read_zeros(void) {
    static char buffer[1 << 20];
    int zeros = open("/dev/zero", O_RDONLY);
    FOR_CPU_TIME(seconds) {
        if (read(zeros, buffer, sizeof buffer) < 0) exit(1);
    }
}

#define USE(pointer) __asm__ volatile("" : : "r"(pointer) : "memory")

FRAME void aligned(void) {
    _Alignas(64) char block[64];
    spin();
    USE(block);
}

/* With both, gcc keeps the caller's stack pointer in memory. */
FRAME void aligned_with_alloca(size_t size) {
    _Alignas(64) char block[64];
    char *more = alloca(size);
    aligned();
    USE(block);
    USE(more);
}

FRAME void with_alloca(size_t size) {
    char *block = alloca(size);
    aligned_with_alloca(size);
    USE(block);
}

FRAME void huge(void) {
    char block[1 << 20];
    spin();
    USE(block);
}

FRAME void *worker(void *unused) {
    sort();
    return unused;
}

int main(int argc, char **argv) {
    if (argc < 3) return 2;
    const char *name = argv[1];
    seconds = number(argv[2]);
    if (!strcmp(name, "sort")) sort();
    if (!strcmp(name, "edges")) edges();
    if (!strcmp(name, "recurse")) recurse((int)number(argv[3]));
    if (!strcmp(name, "noreturn")) ends_in_call();
    if (!strcmp(name, "signal")) take_signal(0);
    if (!strcmp(name, "altstack")) take_signal(SA_ONSTACK);
    if (!strcmp(name, "clock")) read_clock();
    if (!strcmp(name, "zeros")) read_zeros();
    if (!strcmp(name, "frames")) with_alloca(3000);
    if (!strcmp(name, "huge")) huge();
    if (!strcmp(name, "thread")) {
        pthread_t thread;
        pthread_create(&thread, NULL, worker, NULL);
        pthread_join(thread, NULL);
    }
    return 0;
}
