/* Publishes ten events. */
#include "sample.h"

int main(int argc, char **argv) {
  BrokerClient client = connect_to(argc, argv);
  BrokerEvent event;
  check(awNewBrokerEvent(client, TYPE, &event));
  for (int count = 1; count <= EVENTS; count++) {
    check(awSetIntegerField(event, "count", count));
    check(awPublishEvent(client, event));
  }
  awDeleteEvent(event);
  check(awDestroyClient(client));
  return 0;
}
