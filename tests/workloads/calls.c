/* calls CASE [COUNT]: calls to trace. It waits for a line on standard input, and ends when they are over. */
#include "spin.h"

#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <sys/stat.h>

FRAME void nap(long milliseconds) {
    struct timespec length = {milliseconds / 1000, milliseconds % 1000 * 1000000};
    nanosleep(&length, NULL);
    STAY();
}

FRAME void *sleeps(void *unused) {
    for (int round = 0; round < 25; round++) nap(round % 5 == 4 ? 200 : 2);
    return unused;
}

FRAME void works_and_waits(void) {
    BURN(0.05);
    nap(100);
    STAY();
}

FRAME void recurse(int depth) {
    nap(10);
    if (depth > 1) recurse(depth - 1);
    STAY();
}

static jmp_buf escape;

FRAME void may_jump(int jumps) {
    nap(jumps ? 100 : 10);
    if (jumps) longjmp(escape, 1);
    STAY();
}

FRAME void jump_then_return(void) {
    if (!setjmp(escape)) may_jump(1);
    may_jump(0);
    STAY();
}

FRAME void ends_in_jump(void) { nap(20); }

FRAME void *sleeper(void *unused) {
    nap(1500);
    return unused;
}

FRAME void *stuck(void *unused) {
    pause();
    return unused;
}

static void move_to(pthread_t thread, int cpu) {
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(cpu, &set);
    if (pthread_setaffinity_np(thread, sizeof set, &set)) exit(1);
}

FRAME void *migrates(void *unused) {
    move_to(pthread_self(), 0);
    nap(400);
    printf("woke on %d\n", sched_getcpu());
    return unused;
}

FRAME void *competes(void *unused) {
    move_to(pthread_self(), 0);
    BURN(0.4);
    return unused;
}

FRAME void *dozes(void *unused) {
    for (;;) nap(60);
    return unused;
}

FRAME void stalls(void) {
    BURN(0.01);
    nap(100);
    STAY();
}

/* It returns value + 1. Its return instruction has a symbol, so that bpftrace can probe that too. */
int quick(int value);
__asm__(".text\n"
        ".type quick, @function\n"
        ".type quick_return, @function\n"
#ifdef __aarch64__
        "quick: add w0, w0, 1\n"
#else
        "quick: lea 1(%rdi), %eax\n"
#endif
        "quick_return: ret\n"
        ".size quick, . - quick\n"
        ".size quick_return, . - quick_return\n");

static void in_threads(void *(*work)(void *), int count, void (*meanwhile)(pthread_t)) {
    static pthread_t threads[1000];
    for (int index = 0; index < count; index++) pthread_create(&threads[index], NULL, work, NULL);
    if (meanwhile) meanwhile(threads[0]);
    for (int index = 0; index < count; index++) pthread_join(threads[index], NULL);
}

static void move_sleeper(pthread_t thread) {
    nap(100);
    move_to(thread, 1);
}

static void stall_often(pthread_t unused) {
    (void)unused;
    for (;;) stalls();
}

static void use_strings(int count) {
    char text[64] = "text", copy[64];
    for (int round = 0; round < count; round++) memcpy(copy, text, strlen(text));
}

static void make_files(int count) {
    for (int index = 0; index < count; index++) {
        char name[32];
        snprintf(name, sizeof name, "file%d", index);
        int file = open(name, O_CREAT | O_WRONLY, 0600);
        if (write(file, name, 8) != 8 || close(file)) exit(1);
    }
}

int main(int argc, char **argv) {
    const char *name = argv[1];
    int count = argc > 2 ? (int)number(argv[2]) : 1;
    char line;
    if (read(0, &line, 1) != 1) return 1;
    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    if (!strcmp(name, "sleeps")) in_threads(sleeps, 1, NULL);
    if (!strcmp(name, "split")) works_and_waits();
    if (!strcmp(name, "recurse")) recurse(count);
    if (!strcmp(name, "longjmp")) jump_then_return();
    if (!strcmp(name, "tail")) ends_in_jump();
    if (!strcmp(name, "crowd")) in_threads(sleeper, count, NULL);
    if (!strcmp(name, "migrate")) in_threads(migrates, 1, move_sleeper);
    if (!strcmp(name, "compete")) in_threads(competes, 2, NULL);
    if (!strcmp(name, "stuck")) in_threads(stuck, 1, NULL);
    if (!strcmp(name, "stalls")) in_threads(dozes, count, stall_often);
    if (!strcmp(name, "strings")) use_strings(count);
    if (!strcmp(name, "files")) make_files(count);
    while (!strcmp(name, "forever")) quick(getppid());
    if (!strcmp(name, "quick"))
        for (int round = 0; round < count; round = quick(round)) continue;
    if (!strcmp(name, "umask"))
        for (int round = 0; round < count; round++) umask(022);
    clock_gettime(CLOCK_MONOTONIC, &end);
    printf("%ld ns\n", (end.tv_sec - start.tv_sec) * 1000000000 + end.tv_nsec - start.tv_nsec);
    return 0;
}
