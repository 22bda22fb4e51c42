/* One publisher and one subscriber on xmlBlaster's SOCKET protocol, in one thread.
 *
 *   xmlblasterload PORT PID SECONDS SIZE oneway|acked|waiting TOPICS XPATHS [persistent]
 *
 * "acked" has every publish answered and every update acknowledged, and "waiting" also awaits each
 * answer before the next publish. Other topics, and XPath subscriptions to them, are made first. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { BUFFER = 32 << 20, WINDOW = 900, WINDOW_BYTES = 4 << 20 };

struct link {
  int socket;
  char *in, *out, session[200];
  size_t in_size, out_size;
  long answers;
};

static long received, reordered, latest = -1;

static void fail(const char *why) {
  fprintf(stderr, "%s\n", why);
  exit(1);
}

static double seconds(clockid_t clock) {
  struct timespec now;
  clock_gettime(clock, &now);
  return now.tv_sec + now.tv_nsec / 1e9;
}

static char *digits(char *end, long number) {
  do *--end = '0' + number % 10;
  while (number /= 10);
  return end;
}

/* The content is `number`, padded to `size`. */
static void put(struct link *link, char kind, const char *request, const char *method, const char *qos, const char *key,
                long number, int size) {
  char *start = link->out + link->out_size, *at = start + 16, size_text[12] = "";
  const char *fields[] = {request, method, link->session, "", qos, key, digits(size_text + 11, size)};
  memcpy(start, "          \0\0?\0\0001", 16);
  start[12] = kind;
  for (int index = 0; index < 7; index++) at = stpcpy(at, fields[index]) + 1;
  memset(at, ' ', size);
  if (size) digits(at + 10, number);
  digits(start + 10, at + size - start);
  link->out_size += at + size - start;
}

static char *field(char **rest) {
  char *text = *rest;
  *rest += strlen(text) + 1;
  return text;
}

static void handle(struct link *link, char *frame, const char *end) {
  char *rest = frame + 16;
  const char *request = field(&rest), *method = field(&rest), *session = field(&rest);
  field(&rest);
  if (frame[12] == 'E') fail(rest);
  if (frame[12] == 'R') {
    if (!link->answers++) snprintf(link->session, sizeof link->session, "%s", session);
    return;
  }
  while (method[0] == 'u' && rest < end) {
    field(&rest), field(&rest);
    long size = atol(field(&rest)), number = atol(rest);
    reordered += number <= latest;
    latest = number, received++, rest += size;
  }
  if (strcmp(method, "updateOneway")) put(link, 'R', request, method, "", "", 0, 0);
}

static void flush(struct link *link) {
  ssize_t sent = link->out_size ? send(link->socket, link->out, link->out_size, MSG_DONTWAIT) : 0;
  if (sent > 0) memmove(link->out, link->out + sent, link->out_size -= sent);
}

/* Sends what it can, and handles what comes next. */
static void turn(struct link *links) {
  struct pollfd ready[2];
  for (int index = 0; index < 2; index++) {
    flush(&links[index]);
    ready[index] = (struct pollfd){links[index].socket, POLLIN | (links[index].out_size ? POLLOUT : 0), 0};
  }
  if (poll(ready, 2, 30000) < 1) fail("messages were lost, or the broker hangs");
  for (int index = 0; index < 2; index++) {
    struct link *link = &links[index];
    if (!(ready[index].revents & ~POLLOUT)) continue;
    ssize_t count = read(link->socket, link->in + link->in_size, BUFFER - 1 - link->in_size);
    if (count <= 0) fail("the connection closed");
    char *frame = link->in, *end = link->in + (link->in_size += count);
    for (long length; end - frame >= 16 && (length = atol(frame)) <= end - frame; frame += length)
      handle(link, frame, frame + length);
    memmove(link->in, frame, link->in_size = end - frame);
  }
}

static void call(struct link *links, int index, const char *method, const char *qos, const char *key) {
  long before = links[index].answers;
  put(&links[index], 'I', "0", method, qos, key, 0, 0);
  while (links[index].answers == before) turn(links);
}

int main(int argc, char **argv) {
  if (argc != 8 && argc != 9) fail("usage: xmlblasterload PORT PID SECONDS SIZE oneway|acked|waiting TOPICS XPATHS");
  int size = atoi(argv[4]), oneway = argv[5][0] == 'o', waits = argv[5][0] == 'w';
  struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(atoi(argv[1])), .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
  struct link links[2];
  char text[600], topic[100];
  for (int index = 0; index < 2; index++) {
    links[index] = (struct link){.socket = socket(AF_INET, SOCK_STREAM, 0), .in = calloc(BUFFER, 1), .out = malloc(BUFFER)};
    setsockopt(links[index].socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    if (connect(links[index].socket, (struct sockaddr *)&address, sizeof address)) fail("cannot connect");
  }
  for (int index = 0; index < 2; index++) {
    snprintf(text, sizeof text,
             "<qos><securityService type='htpasswd' version='1.0'><user>load%d-%d</user><passwd>x</passwd></securityService>"
             "<queue relating='callback' maxEntries='100000'><callback type='SOCKET' oneway='%s'>socket://127.0.0.1:1"
             "</callback></queue></qos>",
             getpid(), index, oneway ? "true" : "false");
    call(links, index, "connect", text, "");
  }
  for (int number = atoi(argv[6]); number > 1; number--) {
    snprintf(text, sizeof text, "<key oid='other%d'><rack row='%d'/></key>", number, number);
    call(links, 0, "publish", argc > 8 ? "<qos><persistent/></qos>" : "<qos/>", text);
  }
  for (int number = atoi(argv[7]); number > 0; number--) {
    snprintf(text, sizeof text, "<key queryType='XPATH'>//rack[@row='%d']</key>", number);
    call(links, 1, "subscribe", "<qos><initialUpdate>false</initialUpdate></qos>", text);
  }
  snprintf(topic, sizeof topic, "<key oid='load%d' contentMime='text/plain'/>", getpid());
  call(links, 1, "subscribe", "<qos/>", topic);

  clockid_t broker;
  if (clock_getcpuclockid(atoi(argv[2]), &broker)) fail("there is no such process");
  long sent = 0, answered = links[0].answers, window = WINDOW_BYTES / size < WINDOW ? WINDOW_BYTES / size : WINDOW;
  double start = seconds(CLOCK_MONOTONIC), end = start + atof(argv[3]), cpu = seconds(broker);
  for (int running; (running = seconds(CLOCK_MONOTONIC) < end) || received < sent; turn(links)) {
    for (int run = 0; running && run < window / 3 && sent - received < window; run++, sent++) {
      if (waits && links[0].answers - answered < sent) break;
      char request[24] = "";
      put(&links[0], 'I', digits(request + 23, sent), oneway ? "publishOneway" : "publish", "<qos/>", topic, sent, size);
    }
  }
  printf("{\"rate\": %f, \"cpu_us\": %f, \"reordered\": %f}\n", received / (seconds(CLOCK_MONOTONIC) - start),
         (seconds(broker) - cpu) * 1e6 / received, 100.0 * reordered / received);
  return 0;
}
