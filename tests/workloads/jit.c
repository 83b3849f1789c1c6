/* jit CASE: runs code that it has made, and names it as runtimes do. */
#include "spin.h"

#include <fcntl.h>
#include <stdint.h>
#include <sys/mman.h>

/* push rbp; mov rbp,rsp; 1: dec rdi; jnz 1b; pop rbp; ret */
static const unsigned char LOOP[] = {0x55, 0x48, 0x89, 0xe5, 0x48, 0xff, 0xcf, 0x75, 0xfb, 0x5d, 0xc3};
static char *code;

FRAME void run(int piece) {
    FOR_CPU_TIME(0.6)((void (*)(long))(code + 64 * piece))(1000000);
}

static FILE *perf_map(void) {
    char path[64];
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "w");
    if (!map) exit(1);
    setbuf(map, NULL);
    return map;
}

static void name(FILE *map, int piece, const char *text) {
    fprintf(map, "%lx %zx %s", (unsigned long)code + 64 * piece, sizeof LOOP, text);
}

static void dump(const char *text) {
    char path[64];
    snprintf(path, sizeof path, "jit-%d.dump", getpid());
    FILE *file = fopen(path, "w+");
    if (!file) exit(1);
    uint32_t header[10] = {0x4a695444, 1, 40, 62, 0, getpid()};
    uint64_t size = 56 + strlen(text) + 1 + sizeof LOOP;
    uint64_t load[7] = {size << 32, 0, 0, (uintptr_t)code, (uintptr_t)code, sizeof LOOP, 1};
    fwrite(header, sizeof header, 1, file);
    fwrite(load, sizeof load, 1, file);
    fwrite(text, strlen(text) + 1, 1, file);
    fwrite(LOOP, sizeof LOOP, 1, file);
    if (mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, fileno(file), 0) == MAP_FAILED) exit(1);
    fclose(file);
}

int main(int argc, char **argv) {
    if (argc < 2) return 2;
    code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (int piece = 0; piece < 3; piece++) memcpy(code + 64 * piece, LOOP, sizeof LOOP);
    if (!strcmp(argv[1], "dump")) dump("from_dump");
    if (!strcmp(argv[1], "map") || !strcmp(argv[1], "changes")) {
        FILE *map = perf_map();
        name(map, 0, "first\n");
        run(0);
        if (!strcmp(argv[1], "changes")) {
            name(map, 0, "renamed\n");
            name(map, 1, "added\n");
            name(map, 2, "half a li");
            for (int piece = 0; piece < 3; piece++) run(piece);
            if (ftruncate(fileno(map), 0)) return 1;
            run(1);
        }
        fclose(map);
        return 0;
    }
    run(0);
    return 0;
}
