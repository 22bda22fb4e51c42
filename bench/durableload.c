/* Durable publishing and receiving, for Bellwire and for JetStream.
 *
 *   durableload PORT PID publish pong|reply PUBLISHERS WINDOW SECONDS MESSAGES SIZE [SUBJECTS]
 *   durableload PORT PID receive|read SUBJECT MESSAGES
 *
 * Each publisher keeps WINDOW messages on "load" unacknowledged, until the time or the count is up.
 * With SUBJECTS, it goes round so many of "load.0000000" and on. Every message has its own
 * acknowledgement: a PONG for a PING, or a reply. "receive" answers each message at its reply
 * subject, and "read" does not. Prints one JSON line. PID is the server, for its CPU time.
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { IO_BYTES = 256 * 1024, CLIENTS_MAX = 256, SILENCE_MS = 20000 };

struct client {
    int fd;
    long sent, acknowledged;
    size_t held;
    char in[IO_BYTES];
};

static char out[2 * IO_BYTES];
static size_t out_length;
static int is_publisher;

static void fail(const char *why) {
    fprintf(stderr, "%s\n", why);
    exit(1);
}

static double seconds(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static void flush(struct client *client) {
    for (size_t done = 0; done < out_length;) {
        ssize_t written = write(client->fd, out + done, out_length - done);
        if (written < 0) fail("cannot write");
        done += written;
    }
    out_length = 0;
}

static void put(struct client *client, const char *bytes, size_t length) {
    if (out_length + length > sizeof out) flush(client);
    memcpy(out + out_length, bytes, length);
    out_length += length;
}

/* Reads once, and counts each PONG and message. With `answer`, it replies to the messages. */
static void take(struct client *client, int answer) {
    ssize_t got = read(client->fd, client->in + client->held, IO_BYTES - client->held);
    if (got <= 0) fail("the server closed the connection");
    char *at = client->in, *end = at + client->held + got, *line_end;
    while ((line_end = memchr(at, '\n', end - at))) {
        char *next = line_end + 1;
        if (*at == 'M' || *at == 'H') {
            char *size = memrchr(at, ' ', line_end - at), *reply = memrchr(at, ' ', size - at);
            next += atol(size) + 2;
            if (next > end) break;
            if (is_publisher && memmem(line_end, next - line_end, "error", 5)) fail("a message was refused");
            if (answer) put(client, "PUB", 3), put(client, reply, size - reply), put(client, " 0\r\n\r\n", 6);
        }
        if (*at == '-') fail("the server reported an error");
        if (!memcmp(at, "PING", 4)) put(client, "PONG\r\n", 6);
        client->acknowledged += *at == 'M' || *at == 'H' || !memcmp(at, "PONG", 4);
        at = next;
    }
    memmove(client->in, at, client->held = end - at);
}

static void open_client(struct client *client, int port, const char *subject, int takes_headers) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int on = 1;
    client->fd = socket(AF_INET, SOCK_STREAM, 0);
    if (connect(client->fd, (struct sockaddr *)&address, sizeof address)) fail("cannot connect");
    setsockopt(client->fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    out_length = sprintf(out, "CONNECT {\"verbose\":false,\"pedantic\":false,\"headers\":%s}\r\nSUB %s 1\r\n",
                         takes_headers ? "true" : "false", subject);
    flush(client);
}

static long publish(int port, char **words) {
    int by_pong = !strcmp(words[0], "pong"), count = atoi(words[1]), size = atoi(words[5]);
    long window = atol(words[2]), each = atol(words[4]) / count, total = 0, subjects = words[6] ? atol(words[6]) : 0;
    if (count > CLIENTS_MAX || size > IO_BYTES) fail("too large");
    struct client *clients = calloc(count, sizeof *clients);
    static struct pollfd polled[CLIENTS_MAX];
    static char *frames[CLIENTS_MAX];
    int length = 0;
    for (int index = 0; index < count; index++) {
        char inbox[32];
        sprintf(inbox, "inbox.%03d", index);
        open_client(&clients[index], port, inbox, 0);
        length = asprintf(&frames[index], "PUB load%s %s%s%d\r\n%*s\r\n%s", subjects ? ".0000000" : "",
                          by_pong ? "" : inbox, by_pong ? "" : " ", size, size, "x", by_pong ? "PING\r\n" : "");
        polled[index] = (struct pollfd){.fd = clients[index].fd, .events = POLLIN};
    }
    for (double stop = seconds(CLOCK_MONOTONIC) + atof(words[3]);;) {
        int going = seconds(CLOCK_MONOTONIC) < stop, waiting = 0;
        for (int index = 0; index < count; index++) {
            struct client *client = &clients[index];
            if (polled[index].revents) take(client, 0);
            for (; going && client->sent < each && client->sent - client->acknowledged < window; client->sent++, total++) {
                for (long digit = 15, rest = subjects ? total % subjects : 0; subjects && digit > 8; digit--, rest /= 10)
                    frames[index][digit] = '0' + rest % 10;
                put(client, frames[index], length);
            }
            flush(client);
            waiting |= client->acknowledged < client->sent;
        }
        if (!waiting) break;
        if (poll(polled, count, SILENCE_MS) <= 0) fail("an acknowledgement never came");
    }
    free(clients);
    return total;
}

static long receive(int port, char **words) {
    static struct client client;
    int answers = !strcmp(words[-1], "receive");
    open_client(&client, port, words[0], !answers);
    while (client.acknowledged < atol(words[1])) {
        if (poll(&(struct pollfd){.fd = client.fd, .events = POLLIN}, 1, SILENCE_MS) <= 0) fail("a message never came");
        take(&client, answers);
        flush(&client);
    }
    return client.acknowledged;
}

int main(int argc, char **argv) {
    clockid_t server;
    if ((argc != 11 && argc != 10 && argc != 6) || clock_getcpuclockid(atoi(argv[2]), &server)) fail("see the top of durableload.c");
    double start = seconds(CLOCK_MONOTONIC), cpu = seconds(server);
    is_publisher = argc > 6;
    long total = (is_publisher ? publish : receive)(atoi(argv[1]), argv + 4);
    printf("{\"per_s\": %.0f, \"cpu_us\": %.3f}\n", total / (seconds(CLOCK_MONOTONIC) - start), (seconds(server) - cpu) * 1e6 / total);
}
