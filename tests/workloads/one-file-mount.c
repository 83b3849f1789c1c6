/* one-file-mount DIRECTORY FILE: a FUSE server on whose mount every name is a copy of FILE.
 * It lets the kernel cache nothing, so each lookup and each open asks it again. */
#include "spin.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/fuse.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/uio.h>

static int device, file;
static char request[1 << 17] __attribute__((aligned(8))), content[1 << 20];

static void answer(int error, void *body, size_t size) {
    struct fuse_out_header header = {(uint32_t)(sizeof header + size), -error, ((struct fuse_in_header *)request)->unique};
    struct iovec parts[] = {{&header, sizeof header}, {body, size}};
    if (writev(device, parts, 2) < 0 && errno != ENOENT) exit(1);
}

static struct fuse_attr attributes(uint64_t node) {
    uint32_t type = node == FUSE_ROOT_ID ? S_IFDIR : S_IFREG;
    return (struct fuse_attr){.ino = node, .size = (uint64_t)lseek(file, 0, SEEK_END), .mode = type | 0755, .nlink = 1};
}

static void serve(const struct fuse_in_header *header, const void *body) {
    switch (header->opcode) {
    case FUSE_INIT:
        answer(0, &(struct fuse_init_out){.major = 7, .minor = 31, .max_readahead = 1 << 16, .max_write = 4096}, sizeof(struct fuse_init_out));
        break;
    case FUSE_LOOKUP: {
        uint64_t node = *(const unsigned char *)body;
        answer(0, &(struct fuse_entry_out){.nodeid = node, .attr = attributes(node)}, sizeof(struct fuse_entry_out));
        break;
    }
    case FUSE_GETATTR:
        answer(0, &(struct fuse_attr_out){.attr = attributes(header->nodeid)}, sizeof(struct fuse_attr_out));
        break;
    case FUSE_OPEN:
        answer(0, &(struct fuse_open_out){.open_flags = FOPEN_KEEP_CACHE}, sizeof(struct fuse_open_out));
        break;
    case FUSE_READ: {
        const struct fuse_read_in *wanted = body;
        answer(0, content, (size_t)pread(file, content, wanted->size, (off_t)wanted->offset));
        break;
    }
    case FUSE_FLUSH:
    case FUSE_RELEASE:
        answer(0, NULL, 0);
        break;
    case FUSE_FORGET:
    case FUSE_BATCH_FORGET:
    case FUSE_INTERRUPT:
        break;
    default:
        answer(ENOSYS, NULL, 0);
    }
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    char options[100];
    device = open("/dev/fuse", O_RDWR);
    file = open(argv[2], O_RDONLY);
    snprintf(options, sizeof options, "fd=%d,rootmode=40000,user_id=0,group_id=0,allow_other", device);
    if (file < 0 || mount("test", argv[1], "fuse", 0, options)) return 1;
    while (read(device, request, sizeof request) > 0 || errno == EINTR || errno == ENOENT)
        serve((struct fuse_in_header *)request, request + sizeof(struct fuse_in_header));
    return 0;
}
