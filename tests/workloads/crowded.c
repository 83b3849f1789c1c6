/* crowded CASE: processes that are hard to follow. Each spins until it is killed. */
#include "spin.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>

FRAME void *spin(void *unused) {
    BURN(1e9);
    return unused;
}

FRAME void *rest(void *unused) {
    pause();
    return unused;
}

int main(int argc, char **argv) {
    if (argc < 2) return 2;
    pthread_t thread;
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 1 << 16);
    if (!strcmp(argv[1], "orphan")) {
        pthread_create(&thread, NULL, spin, NULL);
        pthread_exit(NULL);
    }
    if (!strcmp(argv[1], "memfd")) {
        char bytes[4096];
        int from = open(argv[0], O_RDONLY), to = memfd_create("in-memory", 0);
        for (ssize_t length; (length = read(from, bytes, sizeof bytes)) > 0;) {
            if (write(to, bytes, length) != length) return 1;
        }
        fexecve(to, (char *[]){"in-memory", "plain", NULL}, environ);
    }
    int own = open(argv[0], O_RDONLY);
    for (int count = 0; count < 60000 && !strcmp(argv[1], "mappings"); count++) {
        if (mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, own, 0) == MAP_FAILED) return 1;
    }
    for (int count = 0; count < 5000 && !strcmp(argv[1], "threads"); count++) {
        if (pthread_create(&thread, &small, rest, NULL)) return 1;
    }
    spin(NULL);
    return 0;
}
