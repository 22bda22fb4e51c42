/* Has the library's own thread run the callback. */
#include <semaphore.h>

#include "sample.h"

static BrokerBoolean on_event(BrokerClient client, BrokerEvent event, void *received) {
  (void)client;
  print_count(event);
  return sem_post(received) == 0;
}

int main(int argc, char **argv) {
  sem_t received;
  sem_init(&received, 0, 0);
  check(awInitForThreads());
  BrokerClient client = connect_to(argc, argv);
  check(awRegisterCallback(client, on_event, &received));
  check(awThreadedCallbacks(1));
  subscribe(client, 0);
  for (int count = 0; count < EVENTS; count++) sem_wait(&received);
  check(awThreadedCallbacks(0));
  check(awDestroyClient(client));
  return 0;
}
