/* threads NAME...: a spinning thread with each name, until it is killed. */
#include "spin.h"

#include <pthread.h>
#include <sys/prctl.h>

FRAME void *spin(void *name) {
    prctl(PR_SET_NAME, name);
    BURN(1e9);
    return NULL;
}

int main(int argc, char **argv) {
    pthread_t thread;
    for (int index = 1; index < argc; index++) pthread_create(&thread, NULL, spin, argv[index]);
    pause();
    return 0;
}
