/* Assertions and small events, for the tests of the C library. */
#include <aweb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(holds) ((holds) ? (void)0 : (fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #holds), exit(1)))
#define GIVES(code, call) expect(code, call, __FILE__, __LINE__)
#define OK(call) GIVES(0, call)
#define FAILS(name, call) GIVES(AW_ERROR_##name, call)

enum { WAIT = 20000, QUIET = 100 };

static inline void expect(int code, BrokerError error, const char *file, int line) {
  if (awGetErrorCode(error) == code) return;
  fprintf(stderr, "%s:%d: expected %d, and got %s\n", file, line, code, awErrorToString(error));
  exit(1);
}

static inline BrokerClient join(const char *host, const char *id, const char *group) {
  BrokerClient client;
  OK(awNewOrReconnectBrokerClient(host, NULL, id, group, "test", NULL, &client));
  return client;
}

static inline BrokerEvent numbered(const char *type, int n) {
  BrokerEvent event;
  OK(awNewBrokerEvent(NULL, type, &event));
  OK(awSetIntegerField(event, "n", n));
  return event;
}

static inline int n_of(BrokerEvent event) {
  int n;
  OK(awGetIntegerField(event, "n", &n));
  return n;
}

static inline void publish(BrokerClient client, const char *type, int n) {
  BrokerEvent event = numbered(type, n);
  OK(awPublishEvent(client, event));
  awDeleteEvent(event);
}

static inline int next_n(BrokerClient client) {
  BrokerEvent event;
  OK(awGetEvent(client, WAIT, &event));
  int n = n_of(event);
  awDeleteEvent(event);
  return n;
}

/* It frees `text`. */
static inline int is(char *text, const char *expected) {
  int same = text && !strcmp(text, expected);
  if (!same) fprintf(stderr, "got %s\n", text ? text : "NULL");
  free(text);
  return same;
}

static inline int has_text(BrokerEvent event, const char *name, const char *expected) {
  char *text;
  OK(awGetStringField(event, name, &text));
  return is(text, expected);
}

static inline void delete_all(int n, BrokerEvent *events) {
  while (n--) awDeleteEvent(events[n]);
  free(events);
}
