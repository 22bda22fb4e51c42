/* Drives whichever liblwes.so.1 it is run with.
 *
 *   lwesload time SIZE PORT                prints the ns to build and encode, to decode, and to emit one event
 *   lwesload send SIZE PORT COUNT RATE     sends events with varied contents, evenly, to 127.0.0.1
 *
 * SIZE is small (79 B) or large (about 600 B). bench/lwes_codec.rs builds the same events. */
#include <lwes.h>

enum { PAIRS = 10 };
static char keys[PAIRS][24], counters[PAIRS][24], words[256][32];

static double now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1e9 + now.tv_nsec;
}

static struct lwes_event *build(int large, unsigned number) {
  struct lwes_event *event = lwes_event_create_with_encoding(NULL, "UserLogin", 1);
  LWES_IP_ADDR client = {htonl(0x0A000000 | (number * 2654435761u) >> 20)};
  lwes_event_set_STRING(event, "username", words[number * 2654435761u >> 24] + 21);
  lwes_event_set_U_INT_64(event, "password", number * 0x9E3779B97F4A7C15ull);
  lwes_event_set_IP_ADDR(event, "clientIP", client);
  lwes_event_set_BOOLEAN(event, "successful", number % 7 != 0);
  for (unsigned i = 0; large && i < PAIRS; i++) {
    lwes_event_set_STRING(event, keys[i], words[(number + i * 977) * 2654435761u >> (24 + i % 8)]);
    lwes_event_set_INT_32(event, counters[i], number % (10 + i * 1000));
  }
  return event;
}

static void measure(int large, struct lwes_emitter *emitter) {
  static struct lwes_event_deserialize_tmp scratch;
  static LWES_BYTE bytes[2048];
  const unsigned count = large ? 150000 : 600000;
  int size = 0, failed = 0;
  double start = now_ns();
  for (unsigned i = 0; i < count; i++) {
    struct lwes_event *event = build(large, i);
    size = lwes_event_to_bytes(event, bytes, sizeof bytes, 0);
    lwes_event_destroy(event);
  }
  double encoded = now_ns();
  for (unsigned i = 0; i < count; i++) {
    struct lwes_event *event = lwes_event_create_no_name(NULL);
    failed |= lwes_event_from_bytes(event, bytes, size, 0, &scratch) != size;
    lwes_event_destroy(event);
  }
  double decoded = now_ns();
  for (unsigned i = 0; i < count / 3; i++) {
    struct lwes_event *event = build(large, i);
    failed |= lwes_emitter_emit(emitter, event);
    lwes_event_destroy(event);
  }
  if (failed) exit(1);
  printf("{\"encode\":%.1f,\"decode\":%.1f,\"emit\":%.1f}\n", (encoded - start) / count, (decoded - encoded) / count,
         (now_ns() - decoded) / (count / 3));
}

int main(int argc, char **argv) {
  if (argc < 4) return 2;
  for (int i = 0; i < PAIRS; i++) {
    snprintf(keys[i], sizeof keys[i], "label_%d", i);
    snprintf(counters[i], sizeof counters[i], "counter_%d", i);
  }
  for (int i = 0; i < 256; i++)
    for (int j = 0; j < 24; j++) words[i][j] = 'a' + rand() % 26;
  int large = !strcmp(argv[2], "large");
  struct lwes_emitter *emitter = lwes_emitter_create("127.0.0.1", NULL, atoi(argv[3]), 0, 0);
  if (argc < 6) {
    measure(large, emitter);
    return 0;
  }
  double start = now_ns(), gap = 1e9 / atof(argv[5]);
  for (int i = 0, count = atoi(argv[4]); i < count; i++) {
    struct lwes_event *event = build(large, i);
    while (now_ns() < start + i * gap) {
    }
    if (lwes_emitter_emit(emitter, event)) return 1;
    lwes_event_destroy(event);
  }
  return 0;
}
