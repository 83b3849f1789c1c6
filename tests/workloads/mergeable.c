/* Offers memory to the kernel's page merger, which keeps the kernel thread ksmd busy. */
#include "spin.h"

#include <sys/mman.h>

int main(void) {
    const size_t size = 32 << 20;
    size_t *words = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (size_t index = 0; index < size / sizeof *words; index += 512) words[index] = index;
    if (madvise(words, size, MADV_MERGEABLE)) return 1;
    pause();
    return 0;
}
