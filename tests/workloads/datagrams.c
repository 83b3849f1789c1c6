/* datagrams SECONDS: sends UDP datagrams to a socket of its own on loopback, which it never reads. */
#include "spin.h"

#include <netinet/in.h>

int main(int argc, char **argv) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof address;
    int receiver = socket(AF_INET, SOCK_DGRAM, 0), sender = socket(AF_INET, SOCK_DGRAM, 0);
    if (argc != 2 || bind(receiver, (struct sockaddr *)&address, size)) return 1;
    if (getsockname(receiver, (struct sockaddr *)&address, &size) || connect(sender, (struct sockaddr *)&address, size)) return 1;
    FOR_CPU_TIME(number(argv[1])) for (int turn = 0; turn < 100; turn++) send(sender, "data", 4, 0);
    return 0;
}
