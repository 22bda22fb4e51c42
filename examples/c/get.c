/* Fetches ten events, with no callbacks. */
#include "sample.h"

int main(int argc, char **argv) {
  BrokerClient client = connect_to(argc, argv);
  subscribe(client, 0);
  for (int received = 0; received < EVENTS; received++) {
    BrokerEvent event;
    check(awGetEvent(client, AW_INFINITE, &event));
    print_count(event);
    awDeleteEvent(event);
  }
  check(awDestroyClient(client));
  return 0;
}
