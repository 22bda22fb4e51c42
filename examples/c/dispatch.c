/* Dispatches events one by one, and counts them through the callback's client data. */
#include "sample.h"

static BrokerBoolean count_event(BrokerClient client, BrokerEvent event, void *counter) {
  (void)client;
  print_count(event);
  ++*(int *)counter;
  return 1;
}

int main(int argc, char **argv) {
  BrokerClient client = connect_to(argc, argv);
  int received = 0;
  check(awRegisterCallback(client, count_event, &received));
  subscribe(client, 0);
  while (received < EVENTS) check(awDispatch(AW_INFINITE));
  check(awDestroyClient(client));
  return 0;
}
