/* From publish to callback in C, between two processes. Prints one JSON line.
 *
 *   awload aw|nats PORT EVENTS TEXT_BYTES
 *
 * With "aw" each event is made and has an int, a long, a double and a string set, and the callback
 * reads all four. With "nats" the official client sends as many raw bytes as their JSON has. */
#include <aweb.h>
#include <nats/nats.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define OK(call) ((call) ? (fprintf(stderr, "failed: %s\n", #call), exit(1)) : (void)0)

enum { JSON_BYTES = 60 };

static int events, received;
static sem_t done;

static BrokerBoolean on_event(BrokerClient client, BrokerEvent event, void *data) {
  int count;
  BrokerLong id;
  double price;
  char *text;
  (void)client, (void)data;
  OK(awGetIntegerField(event, "count", &count) || awGetLongField(event, "id", &id));
  OK(awGetDoubleField(event, "price", &price) || awGetStringField(event, "text", &text) || count != received);
  free(text);
  if (++received == events) awStopMainLoop();
  return 1;
}

static void on_message(natsConnection *client, natsSubscription *subscription, natsMsg *message, void *data) {
  (void)client, (void)subscription, (void)data;
  OK(memcmp(natsMsg_GetData(message), &received, sizeof received));
  natsMsg_Destroy(message);
  if (++received == events) sem_post(&done);
}

/* The subscriber closes `ready` once it has subscribed. */
static void run_aw(const char *address, const char *text, int ready) {
  BrokerClient client;
  OK(awNewBrokerClient(address, NULL, NULL, "load", "load", NULL, &client));
  if (ready >= 0) {
    OK(awRegisterCallback(client, on_event, NULL) || awNewSubscription(client, "Shop::Order", NULL) || close(ready));
    OK(awMainLoop());
  }
  for (int count = 0; ready < 0 && count < events; count++) {
    BrokerEvent event;
    OK(awNewBrokerEvent(client, "Shop::Order", &event) || awSetIntegerField(event, "count", count));
    OK(awSetLongField(event, "id", 7000000000 + count) || awSetDoubleField(event, "price", count % 10000 / 100.0));
    OK(awSetStringField(event, "text", text) || awPublishEvent(client, event));
    awDeleteEvent(event);
  }
  OK(awDestroyClient(client));
}

static void run_nats(const char *address, char *body, int size, int ready) {
  natsConnection *client;
  natsSubscription *subscription;
  OK(natsConnection_ConnectTo(&client, address));
  if (ready >= 0) {
    OK(sem_init(&done, 0, 0) || natsConnection_Subscribe(&subscription, client, "aw.Shop.Order", on_message, NULL));
    OK(natsSubscription_SetPendingLimits(subscription, -1, -1) || natsConnection_Flush(client) || close(ready));
    sem_wait(&done);
  }
  for (int count = 0; ready < 0 && count < events; count++)
    OK(natsConnection_Publish(client, "aw.Shop.Order", memcpy(body, &count, sizeof count), size));
  OK(natsConnection_Flush(client));
}

int main(int argc, char **argv) {
  OK(argc != 5);
  char address[32];
  int size = atoi(argv[4]), ready[2], status;
  char *text = calloc(size + JSON_BYTES, 1);
  OK(!text || pipe(ready));
  memset(text, 'x', size);
  snprintf(address, sizeof address, "127.0.0.1:%s", argv[2]);
  events = atoi(argv[3]);
  int subscribes = fork() == 0;
  alarm(60);
  if (!subscribes) OK(close(ready[1]) || read(ready[0], &status, 1));
  struct timespec start, end;
  clock_gettime(CLOCK_MONOTONIC, &start);
  if (argv[1][0] == 'a') run_aw(address, text, subscribes ? ready[1] : -1);
  else run_nats(address, text, size + JSON_BYTES, subscribes ? ready[1] : -1);
  free(text);
  if (subscribes) return 0;
  OK(wait(&status) < 0 || status);
  clock_gettime(CLOCK_MONOTONIC, &end);
  printf("{\"msgs_per_s\": %f}\n", events / (end.tv_sec - start.tv_sec + (end.tv_nsec - start.tv_nsec) / 1e9));
  return 0;
}
