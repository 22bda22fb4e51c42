/* Runs the main loop until the tenth event or Ctrl-C, with a callback for one subscription. */
#include <signal.h>

#include "sample.h"

static BrokerBoolean on_other(BrokerClient client, BrokerEvent event, void *data) {
  (void)client, (void)event, (void)data;
  puts("something else was delivered");
  return 1;
}

static BrokerBoolean on_sample(BrokerClient client, BrokerEvent event, void *left) {
  (void)client;
  print_count(event);
  if (--*(int *)left == 0) awStopMainLoop();
  return 1;
}

static void on_signal(int number) {
  (void)number;
  awStopMainLoop();
}

int main(int argc, char **argv) {
  BrokerClient client = connect_to(argc, argv);
  int left = EVENTS;
  signal(SIGINT, on_signal);
  check(awRegisterCallback(client, on_other, NULL));
  check(awRegisterCallbackForSubId(client, 1, on_sample, &left));
  subscribe(client, 1);
  check(awMainLoop());
  check(awDestroyClient(client));
  return 0;
}
