/* natsmix: times the NATS shapes that natsload does not. Prints one JSON line.
 *
 *   natsmix PORT PID SHAPE PEERS MESSAGES
 *
 *   fan-in   PEERS publishers to one subscriber
 *   group    one publisher to a queue group of PEERS
 *   churn    one publisher to one subscriber, while PEERS others each subscribe and unsubscribe
 *            to a new subject; there are as many such pairs as messages
 *   crowd    PEERS connections, each with its own subject, and one publisher going round them;
 *            the time to connect them all counts
 *
 * Payloads are 128 bytes, of which one is '#', so counting those counts deliveries. The server is
 * on 127.0.0.1, and PID is its process. Exits 1 unless every message arrives within a minute.
 */
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <time.h>
#include <unistd.h>

enum { PAYLOAD = 128, CHUNK = 64 << 10, WINDOW = 8192, TIME_LIMIT = 60 };

static int port, pid, poller;
static char input[2 * CHUNK], output[2 * CHUNK];

static void fail(const char *what) {
    perror(what);
    exit(1);
}

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + t.tv_nsec / 1e9;
}

static const char *server_file(const char *name) {
    static char text[8192];
    snprintf(text, sizeof text, "/proc/%d/%s", pid, name);
    FILE *file = fopen(text, "r");
    if (!file) fail(text);
    text[fread(text, 1, sizeof text - 1, file)] = '\0';
    fclose(file);
    return text;
}

static double server_cpu(void) {
    double user = 0, system = 0;
    sscanf(strrchr(server_file("stat"), ')'), ") %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %lf %lf", &user, &system);
    return (user + system) / sysconf(_SC_CLK_TCK);
}

static void send_all(int fd, const char *bytes, size_t length) {
    for (ssize_t sent; length; bytes += sent, length -= sent)
        if ((sent = send(fd, bytes, length, MSG_NOSIGNAL)) < 0) fail("send");
}

/* Returns once the server has handled all that was sent on `fd`. */
static void synchronize(int fd) {
    send_all(fd, "PING\r\n", 6);
    for (size_t have = 0; input[have] = '\0', !strstr(input, "PONG\r\n");) {
        ssize_t got = recv(fd, input + have, CHUNK - have, 0);
        if (got <= 0) fail("recv");
        have += got;
    }
}

static int open_connection(const char *subscription) {
    struct sockaddr_in server = {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int fd = socket(AF_INET, SOCK_STREAM, 0), on = 1;
    if (fd < 0 || connect(fd, (struct sockaddr *)&server, sizeof server)) fail("connect");
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    send_all(fd, output, sprintf(output, "CONNECT {\"verbose\":false,\"pedantic\":false}\r\n%s", subscription));
    synchronize(fd);
    struct epoll_event event = {.events = EPOLLIN, .data.fd = fd};
    if (*subscription && epoll_ctl(poller, EPOLL_CTL_ADD, fd, &event)) fail("epoll");
    return fd;
}

static long receive(int wait_ms) {
    struct epoll_event events[256];
    long delivered = 0;
    for (int ready = epoll_wait(poller, events, 256, wait_ms); ready-- > 0;) {
        ssize_t got = recv(events[ready].data.fd, input, sizeof input, 0);
        if (got <= 0) fail("recv");
        for (char *at = input; (at = memchr(at, '#', input + got - at)); at++) delivered++;
    }
    return delivered;
}

/* Writes `number` as six digits that end at `end`. sprintf would make the driver the bottleneck. */
static void stamp(char *end, long number) {
    for (int digit = 1; digit <= 6; digit++, number /= 10) end[-digit] = '0' + number % 10;
}

/* Sends `count` copies of `line`, each with the next number below `modulus` at offset `at`. */
static void send_numbered(int fd, const char *line, size_t at, long first, long count, long modulus) {
    size_t length = strlen(line);
    for (long i = 0; i < count; i++) stamp((char *)memcpy(output + i * length, line, length) + at + 6, (first + i) % modulus);
    send_all(fd, output, count * length);
}

int main(int argc, char **argv) {
    if (argc != 6) return fputs("natsmix: the arguments are listed at the top of natsmix.c\n", stderr), 2;
    port = atoi(argv[1]), pid = atoi(argv[2]), poller = epoll_create1(0);
    const int fan_in = !strcmp(argv[3], "fan-in"), group = !strcmp(argv[3], "group"), churn = !strcmp(argv[3], "churn"),
              crowd = !strcmp(argv[3], "crowd"), peers = atoi(argv[4]);
    const long messages = atol(argv[5]);
    int *fds = calloc(peers, sizeof *fds);
    char line[256];
    if (!fds) fail("calloc");

    double start = now(), cpu = server_cpu();
    for (int i = 0; i < peers; i++) {
        sprintf(line, "SUB mix.%06d %s1\r\n", crowd ? i : 0, group ? "workers " : "");
        fds[i] = open_connection(group || crowd ? line : "");
    }
    if (fan_in || churn) open_connection("SUB mix.000000 1\r\n");
    int publisher = open_connection("");
    if (!crowd) start = now(), cpu = server_cpu();

    sprintf(line, "PUB mix.000000 %d\r\n#%0*d\r\n", PAYLOAD, PAYLOAD - 1, 0);
    /* Many publishers each send less at a time, as real ones do. */
    const long burst = fan_in || churn ? 32 : CHUNK / (long)strlen(line);
    long sent = 0, delivered = 0;
    for (int turn = 0; delivered < messages; turn++) {
        if (now() - start > TIME_LIMIT) return fputs("natsmix: messages were lost\n", stderr), 1;
        long count = sent - delivered >= WINDOW ? 0 : messages - sent < burst ? messages - sent : burst;
        send_numbered(fan_in ? fds[turn % peers] : publisher, line, 8, sent, count, crowd ? peers : 1);
        if (churn) send_numbered(fds[turn % peers], "SUB new.000000.x 9\r\nUNSUB 9\r\n", 8, sent, count, 1000000);
        sent += count;
        delivered += receive(count ? 0 : 100);
    }
    for (int i = 0; churn && i < peers; i++) synchronize(fds[i]);
    double seconds = now() - start, spent = server_cpu() - cpu;
    printf("{\"msgs_per_s\":%.0f,\"broker_cpu_ns_per_msg\":%.1f,\"broker_peak_rss_mib\":%.1f}\n", messages / seconds,
           spent * 1e9 / messages, atof(strstr(server_file("status"), "VmHWM:") + 6) / 1024);
    free(fds);
    return delivered != messages;
}
