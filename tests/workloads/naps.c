/* naps work SECONDS: works 3 ms and sleeps 20 ms, over and over.
 * naps sleep THREADS TIMES MILLISECONDS: each thread sleeps so often, and for so long.
 * Each thread prints its id, and in seconds its life, its CPU time, and the sum of the gaps of 4 ms
 * or more that its own clock saw. */
#include "spin.h"

#include <pthread.h>

static __thread double born, last, gaps;

static double look_at_clock(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    double now = (double)time.tv_sec + (double)time.tv_nsec / 1e9;
    if (born == 0) born = last = now;
    if (now - last >= 0.004) gaps += now - last;
    last = now;
    return now - born;
}

FRAME void nap(double milliseconds) {
    usleep((useconds_t)(milliseconds * 1000));
    look_at_clock();
}

static void report(void) {
    double life = look_at_clock();
    printf("%d %f %f %f\n", gettid(), life, cpu_time(), gaps);
}

FRAME void *sleeper(void *arguments) {
    char **argv = arguments;
    look_at_clock();
    for (int turn = 0; turn < number(argv[3]); turn++) nap(number(argv[4]));
    report();
    return NULL;
}

FRAME void work(double seconds) {
    while (look_at_clock() < seconds) {
        FOR_CPU_TIME(0.003) {
            COUNT_TO(10000);
            look_at_clock();
        }
        nap(20);
    }
    report();
}

int main(int argc, char **argv) {
    if (argc == 3) {
        work(number(argv[2]));
        return 0;
    }
    pthread_t threads[512];
    int count = argc == 5 ? (int)number(argv[2]) % 512 : 0;
    for (int index = 0; index < count; index++) pthread_create(&threads[index], NULL, sleeper, argv);
    for (int index = 0; index < count; index++) pthread_join(threads[index], NULL);
    return 0;
}
