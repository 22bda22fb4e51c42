/* What the samples share. Each takes the broker's host as its argument. */
#include <aweb.h>
#include <stdio.h>
#include <stdlib.h>

#define TYPE "Sample::SimpleEvent"
enum { EVENTS = 10 };

static inline void check(BrokerError error) {
  if (error == AW_NO_ERROR) return;
  fprintf(stderr, "%s\n", awErrorToString(error));
  exit(1);
}

static inline BrokerClient connect_to(int argc, char **argv) {
  BrokerClient client;
  check(awNewBrokerClient(argc > 1 ? argv[1] : "localhost", NULL, NULL, "sample", argv[0], NULL, &client));
  return client;
}

static inline void subscribe(BrokerClient client, int id) {
  check(awNewSubscriptionWithId(client, id, TYPE, "count > 0"));
  puts("subscribed");
  fflush(stdout);
}

static inline void print_count(BrokerEvent event) {
  int count;
  check(awGetIntegerField(event, "count", &count));
  printf("%d\n", count);
}
