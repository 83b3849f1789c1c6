/* What the C workloads share. Each burns a set amount of CPU time, so that the number of samples
 * does not depend on how busy the machine is. */
#pragma once

#define _GNU_SOURCE 1
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

/* A function that keeps its own frame and its own name. */
#define FRAME __attribute__((noinline, noipa))
/* After a call, this keeps it from becoming a jump. */
#define STAY() __asm__ volatile("" ::: "memory")

/* Seconds of CPU time that this thread has used. */
static inline double cpu_time(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

#define COUNT_TO(limit) for (volatile long counter = 0; counter < (limit); counter = counter + 1)
#define FOR_CPU_TIME(seconds) for (double end = cpu_time() + (seconds); cpu_time() < end;)
#define BURN(seconds) FOR_CPU_TIME(seconds) COUNT_TO(200000)

static inline double number(const char *text) { return strtod(text, NULL); }
