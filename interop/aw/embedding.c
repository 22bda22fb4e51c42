/* bellwire.h. */
#include <bellwire.h>
#include <semaphore.h>

#include "check.h"

static Bellwire broker;
static sem_t done;
static char heard[100], tried[100];

static void listen(const BellwireEvent *event, void *data) {
  CHECK(data == heard && strlen(event->body) == event->size && bellwire_stop(broker) == -1);
  strcat(strcat(heard, event->subject), event->body);
  sem_post(&done);
}

static int deliver(const BellwireEvent *event, void *data) {
  strcat(data, event->body);
  return event->body[0] == 'r' ? BELLWIRE_REFUSED : strlen(data) < 3 ? BELLWIRE_RETRY : BELLWIRE_DELIVERED;
}

int main(void) {
  CHECK(!bellwire_start(&(BellwireConfig){.file = "missing.toml"}) && strstr(bellwire_error(), "missing.toml"));
  CHECK(!bellwire_start(&(BellwireConfig){.corba = "2809"}) && strstr(bellwire_error(), "host:port"));
  broker = bellwire_start(NULL);
  CHECK(!bellwire_ior(broker) && !bellwire_nats_address(broker) && !bellwire_stop(broker));
  CHECK(bellwire_publish(broker, "a", "", 0) == -1 && bellwire_stop(broker) == -1 && bellwire_stop(NULL) == -1);

  sem_init(&done, 0, 0);
  broker = bellwire_start(&(BellwireConfig){.corba = "127.0.0.1:0", .threads = 2});
  CHECK(!strncmp(bellwire_ior(broker), "IOR:", 4));
  CHECK(!bellwire_subscribe(broker, "a", "n >", listen, heard) && !bellwire_subscribe(broker, "a", NULL, NULL, NULL));
  CHECK(!bellwire_add_driver(broker, "a", NULL, NULL) && bellwire_publish(broker, "a b", "", 0) == -1);
  BellwireSubscription subscription = bellwire_subscribe(broker, "a.*", "_body > 1", listen, heard);
  CHECK(!bellwire_publish(broker, "a.x", "1", 1) && !bellwire_publish(broker, "a.y", "2", 1));
  sem_wait(&done);
  CHECK(!bellwire_unsubscribe(subscription) && bellwire_unsubscribe(subscription) == -1);
  CHECK(bellwire_add_driver(broker, "a.z", NULL, &(BellwireDriver){.deliver = deliver, .data = tried}));
  for (const char *body = "3r4"; *body; body++) CHECK(!bellwire_publish(broker, "a.z", body, 1));
  CHECK(!bellwire_stop(broker) && !strcmp(heard, "a.y2") && !strcmp(tried, "333r4"));
  return 0;
}
