/* service pool RATE MILLISECONDS: 24 threads serve so many orders a second, each of which takes so much
 *   CPU time. A line of input, `sleep`, `cpu` or `naps`, makes the main thread hold their lock for 600 ms.
 *   With `interrupted`, another thread sends each of them a signal halfway through.
 * service pollers THREADS MILLISECONDS: each thread wakes on a timer, and finds nothing to do.
 *   They take the pool's lock for that.
 * service journal FILE: it writes and syncs a record every 20 ms.
 * service client: it asks a child process over a socket, whose lock is held for 600 ms on a line of input. */
#include "spin.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/socket.h>

static pthread_mutex_t prices = PTHREAD_MUTEX_INITIALIZER;
static sem_t orders;
static char **arguments;
static int sockets[2];
static pthread_t clerks[24];

static pthread_t start(void *(*job)(void *), const char *name) {
    pthread_t thread;
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 128 << 10);
    if (pthread_create(&thread, &small, job, NULL) != 0) exit(1);
    pthread_setname_np(thread, name);
    return thread;
}

FRAME void look_up_price(void) {
    pthread_mutex_lock(&prices);
    pthread_mutex_unlock(&prices);
    STAY();
}

FRAME void write_invoice(void) {
    FOR_CPU_TIME(number(arguments[3]) / 1000) COUNT_TO(20000);
}

FRAME void *clerk(void *unused) {
    for (;;) {
        if (sem_wait(&orders) != 0) continue;
        look_up_price();
        write_invoice();
    }
    return unused;
}

FRAME void *take_orders(void *unused) {
    for (int waiting = 0; usleep((useconds_t)(1e6 / number(arguments[2]))) == 0; sem_getvalue(&orders, &waiting))
        if (waiting < 4) sem_post(&orders);
    return unused;
}

static void on_signal(int number) {
    (void)number;
}

FRAME void *interrupt_clerks(void *unused) {
    signal(SIGUSR1, on_signal);
    usleep(300000);
    for (int count = 0; count < 24; count++) pthread_kill(clerks[count], SIGUSR1);
    return unused;
}

FRAME void download_prices(const char *how) {
    if (how[0] == 'i') start(interrupt_clerks, "bystander");
    if (how[0] == 'c') {
        BURN(0.6);
    } else {
        int naps = how[0] == 'n' ? 30 : 1;
        for (int nap = 0; nap < naps; nap++) usleep(600000 / naps);
    }
    STAY();
}

FRAME void update_prices(const char *how) {
    pthread_mutex_lock(&prices);
    download_prices(how);
    pthread_mutex_unlock(&prices);
    STAY();
}

FRAME void *poller(void *unused) {
    for (;; look_up_price()) poll(NULL, 0, (int)number(arguments[3]));
    return unused;
}

FRAME void append_record(int file) {
    static char record[64 << 10];
    if (pwrite(file, record, sizeof record, 0) < 0 || fsync(file) != 0) exit(1);
}

FRAME void *answer(void *unused) {
    for (char byte; read(sockets[1], &byte, 1) == 1;) {
        look_up_price();
        if (write(sockets[1], &byte, 1) != 1) break;
    }
    return unused;
}

FRAME void ask_for_price(void) {
    char byte = 0;
    if (write(sockets[0], &byte, 1) != 1 || read(sockets[0], &byte, 1) != 1) exit(1);
}

int main(int argc, char **argv) {
    arguments = argv;
    if (argc == 3) {
        for (int file = open(argv[2], O_WRONLY);; usleep(20000)) append_record(file);
    } else if (argc == 2) {
        socketpair(AF_UNIX, SOCK_STREAM, 0, sockets);
        if (fork() != 0)
            for (;; usleep(5000)) ask_for_price();
        start(answer, "answerer");
    } else if (strcmp(argv[1], "pollers") == 0) {
        for (int count = 0; count < number(argv[2]); count++) {
            start(poller, "poller");
            usleep((useconds_t)(1000 * number(argv[3]) / number(argv[2]) / 2));
        }
    } else {
        sem_init(&orders, 0, 0);
        for (int count = 0; count < 24; count++) clerks[count] = start(clerk, "clerk");
        start(take_orders, "front-desk");
    }
    puts("ready");
    for (char line[16]; fflush(stdout) == 0 && fgets(line, sizeof line, stdin); puts("done")) update_prices(line);
    pause();
    return 0;
}
