/* timed COMMAND...: runs it, and prints the CPU seconds that it and its descendants have used. */
#include "spin.h"

#include <sys/resource.h>
#include <sys/wait.h>

int main(int argc, char **argv) {
    if (argc < 2) return 2;
    if (fork() == 0) return execvp(argv[1], argv + 1);
    int status;
    struct rusage used;
    wait3(&status, 0, &used);
    double micros = (double)(used.ru_utime.tv_usec + used.ru_stime.tv_usec);
    printf("%f\n", (double)(used.ru_utime.tv_sec + used.ru_stime.tv_sec) + micros / 1e6);
    return status != 0;
}
