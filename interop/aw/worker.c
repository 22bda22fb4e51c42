/* One step in a guaranteed client's life: worker HOST send|refuse|die|take. It prints the n of what it gets. */
#include <signal.h>

#include "check.h"

static BrokerBoolean handle(BrokerClient client, BrokerEvent event, void *step) {
  (void)client;
  printf("%d ", n_of(event));
  fflush(stdout);
  if (!strcmp(step, "die")) raise(SIGKILL);
  return !strcmp(step, "take") || n_of(event) == 2;
}

int main(int argc, char **argv) {
  CHECK(argc == 3);
  BrokerClient client = join(argv[1], "worker", "kept");
  if (!strcmp(argv[2], "send")) {
    OK(awNewSubscription(client, "Shop::Order", NULL));
    for (int n = 1; n <= 3; n++) publish(client, "Shop::Order", n);
    raise(SIGKILL);
  }
  OK(awRegisterCallback(client, handle, argv[2]));
  while (!awDispatch(10 * QUIET)) continue;
  OK(awDisconnectClient(client));
  return 0;
}
