/* life SECONDS [exec PROGRAM | fork | reuse PROGRAM]. -DSPINNER names this build's hot function. */
#include "spin.h"

#include <sys/wait.h>

static double seconds;

FRAME void SPINNER(void) { BURN(seconds); }

FRAME void in_child(void) { BURN(seconds); }

/* The next process of this PID namespace gets the pid 500. */
static pid_t fork_as_500(void) {
    FILE *last = fopen("/proc/sys/kernel/ns_last_pid", "w");
    if (!last || fputs("499", last) < 0 || fclose(last)) exit(1);
    return fork();
}

int main(int argc, char **argv) {
    seconds = number(argv[1]);
    const char *mode = argc > 2 ? argv[2] : "";
    if (!strcmp(mode, "reuse")) {
        const char *programs[] = {argv[0], argv[3]};
        for (int index = 0; index < 2; index++) {
            pid_t child = fork_as_500();
            if (child == 0) execl(programs[index], programs[index], argv[1], NULL);
            if (child != 500 || wait(NULL) != child) return 1;
        }
        return 0;
    }
    SPINNER();
    if (!strcmp(mode, "exec")) execl(argv[3], argv[3], argv[1], NULL);
    if (!strcmp(mode, "fork") && fork() == 0) in_child();
    wait(NULL);
    return 0;
}
