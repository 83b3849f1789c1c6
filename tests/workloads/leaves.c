/* leaves CASE: calls that end elsewhere than at their own return. Each line of input starts a step. */
#include "spin.h"

#include <alloca.h>
#include <pthread.h>
#include <setjmp.h>

static volatile int sink;
static jmp_buf escape;

static void await_line(void) {
    char line;
    if (read(0, &line, 1) != 1) exit(1);
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec * 1e9 + (double)time.tv_nsec;
}

static inline __attribute__((always_inline)) void inlined(void) { sink = 1; }

FRAME void cheap_epilogue(void) { sink = 2; }

FRAME void slow_one(void) {
    usleep(20000);
    cheap_epilogue();
}

FRAME void starts_inlined(void) {
    inlined();
    cheap_epilogue();
}

/* All of its time passes in libc, after the jump. */
FRAME void slow_in_libc(void) { usleep(20000); }

FRAME void by_pointer_only(void) { usleep(1); }

enum way { RETURN, JUMP_TO_LIBC, LONGJMP };

FRAME int either(enum way way) {
    if (way == LONGJMP) longjmp(escape, 1);
    return way == JUMP_TO_LIBC ? usleep(20000) : sink;
}

/* It calls either(way), unless way is negative. Then it jumps to the instruction after the call. */
void maybe(int way);
__asm__(".text\n"
        ".type maybe, @function\n"
        "maybe: .cfi_startproc\n"
        "  sub $4104, %rsp\n"
        "  .cfi_adjust_cfa_offset 4104\n"
        "  test %edi, %edi\n"
        "  js 1f\n"
        "  call either\n"
        "1: add $4104, %rsp\n"
        "  .cfi_adjust_cfa_offset -4104\n"
        "  ret\n"
        "  .cfi_endproc\n"
        ".size maybe, . - maybe\n");

FRAME void tail_calls(void) {
    void (*volatile pointers[])(void) = {slow_in_libc, by_pointer_only};
    for (int round = 0; round < 3; round++) {
        slow_one();
        starts_inlined();
        slow_in_libc();
    }
    pointers[0]();
    pointers[1]();
    STAY();
}

/* Four calls return, and one does not. */
FRAME void each_way(void) {
    maybe(RETURN);
    maybe(JUMP_TO_LIBC);
    if (!setjmp(escape)) maybe(LONGJMP);
    maybe(-1);
    maybe(RETURN);
    maybe(-1);
    maybe(JUMP_TO_LIBC);
    STAY();
}

enum task { QUICK, ABANDONED, LONG };
static pthread_barrier_t meeting;

FRAME void timed(enum task task) {
    if (task == ABANDONED) longjmp(escape, 1);
    if (task == LONG) {
        double start = now();
        pthread_barrier_wait(&meeting);
        pthread_barrier_wait(&meeting);
        printf("%.0f\n", now() - start);
    }
    STAY();
}

FRAME void *long_call(void *unused) {
    double start = now();
    timed(LONG);
    printf("%.0f\n", now() - start);
    return unused;
}

FRAME void at_depth(int depth, enum task task) {
    volatile char *room = alloca(16 * depth + 1);
    *room = 0;
    if (!setjmp(escape)) timed(task);
}

/* It prints the long call's length as seen from inside it, and from outside. */
static void crowd_out(void) {
    enum { CALLS = 40000, OVER_A_SECOND = 1100000 };
    for (int depth = 0; depth < CALLS; depth++) at_depth(depth, ABANDONED);
    usleep(OVER_A_SECOND);
    pthread_t thread;
    pthread_barrier_init(&meeting, NULL, 2);
    pthread_create(&thread, NULL, long_call, NULL);
    pthread_barrier_wait(&meeting);
    usleep(OVER_A_SECOND);
    for (int depth = CALLS; depth < 2 * CALLS; depth++) at_depth(depth, QUICK);
    fputs("crowded\n", stderr);
    await_line();
    pthread_barrier_wait(&meeting);
    pthread_join(thread, NULL);
}

int main(int argc, char **argv) {
    if (argc != 2) return 1;
    await_line();
    if (!strcmp(argv[1], "tail")) tail_calls();
    if (!strcmp(argv[1], "ways")) each_way();
    if (!strcmp(argv[1], "crowd")) crowd_out();
    await_line();
    return 0;
}
