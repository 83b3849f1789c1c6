/* leaks MODE: allocates in known ways. Each function whose name starts with keeps_ leaves a known number of
   bytes in use, and each that starts with frees_ leaves none. With a second argument, it first waits for a line. */
#define _GNU_SOURCE
#include <malloc.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define SITE __attribute__((noipa)) static
#define REPEAT(count) for (int i = 0; i < (count); i++)
#define MIB (1 << 20)

static void *volatile kept;
static void *volatile handed[500];

static char *map(size_t bytes, int protection) { return mmap(NULL, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); }

SITE void keeps_malloc(void) { REPEAT(100) kept = malloc(1000); }
/* The allocator maps these, and they count once. */
SITE void keeps_large(void) { REPEAT(10) kept = malloc(5 * MIB); }
SITE void keeps_calloc(void) { REPEAT(100) kept = calloc(7, 300); }
SITE void keeps_aligned(void) {
    void *block;
    REPEAT(10) {
        kept = aligned_alloc(64, 640);
        kept = memalign(4096, 100);
        if (posix_memalign(&block, 256, 30) == 0) kept = block;
    }
}
SITE void *frees_by_growing(void) { return kept = malloc(50); }
SITE void keeps_realloc(void) {
    REPEAT(100) kept = realloc(frees_by_growing(), 9000);
    REPEAT(100) kept = reallocarray(NULL, 10, 10);
}
SITE void keeps_after_failure(void) {
    volatile size_t too_much = SIZE_MAX / 2;
    kept = malloc(777);
    void *volatile grown = realloc(kept, too_much), *volatile made = malloc(too_much);
    if (grown || made) abort();
}
SITE void keeps_mapping(void) {
    char *region = map(8 * MIB, PROT_READ | PROT_WRITE);
    munmap(region, MIB);
    munmap(region + 3 * MIB, MIB);
    kept = mremap(map(MIB, PROT_READ), MIB, 4 * MIB, MREMAP_MAYMOVE);
}
SITE void frees_mapping(void) {
    munmap(map(8 * MIB, PROT_READ | PROT_WRITE), 8 * MIB);
    kept = map(64 * MIB, PROT_NONE);
}
SITE void frees_at_once(void) { REPEAT(100) free(kept = malloc(i % 2 ? 100000 : 3 * MIB)); }
SITE void frees_elsewhere(void) { REPEAT(500) handed[i] = malloc(2000); }
SITE void *release(void *unused) {
    REPEAT(500) free(handed[i]);
    return unused;
}

static void each_way(void) {
    pthread_t thread;
    keeps_malloc(), keeps_large(), keeps_calloc(), keeps_aligned(), keeps_realloc(), keeps_after_failure(), keeps_mapping();
    frees_mapping(), frees_at_once(), frees_elsewhere();
    pthread_create(&thread, NULL, release, NULL);
    pthread_join(thread, NULL);
}

/* Five places keep 32, 16, 8, 4 and 2 parts of 2 MB. */
#define KEEPER(parts) \
    SITE void keeps_##parts(void) { REPEAT(parts) kept = memset(malloc(20000), 1, 20000); }
KEEPER(32) KEEPER(16) KEEPER(8) KEEPER(4) KEEPER(2)
SITE void frees_buffers(void) { REPEAT(100) free(kept = memset(malloc(100000), 1, 100000)); }

static void server(int pause_us) {
    REPEAT(100) {
        frees_buffers(), keeps_32(), keeps_16(), keeps_8(), keeps_4(), keeps_2();
        usleep(pause_us);
    }
}

/* A child leaks and ends long before its parent, and another at the same time. */
static void family(void) {
    REPEAT(2) {
        if (fork() == 0) {
            sleep(1);
            i == 0 ? keeps_malloc() : keeps_calloc();
            _exit(0);
        }
        wait(NULL);
        if (i == 0) sleep(3);
    }
}

/* Prints the nanoseconds for one allocation with its free. */
static void timed(void) {
    struct timespec from, until;
    clock_gettime(CLOCK_MONOTONIC, &from);
    REPEAT(50000) free(kept = malloc(16 + i % 4096));
    clock_gettime(CLOCK_MONOTONIC, &until);
    printf("%ld\n", ((until.tv_sec - from.tv_sec) * 1000000000 + until.tv_nsec - from.tv_nsec) / 50000);
}

int main(int count, char **words) {
    char line;
    if (count < 2 || (count > 2 && read(0, &line, 1) != 1)) return 2;
    if (!strcmp(words[1], "each-way")) each_way();
    if (!strcmp(words[1], "server")) server(0);
    if (!strcmp(words[1], "slow-server")) server(120000);
    if (!strcmp(words[1], "family")) family();
    if (!strcmp(words[1], "timed")) timed();
    if (!strcmp(words[1], "churn")) REPEAT(200) frees_at_once(), usleep(10000);
    if (!strcmp(words[1], "greedy")) for (;;) kept = memset(malloc(MIB), 1, MIB);
    return 0;
}
