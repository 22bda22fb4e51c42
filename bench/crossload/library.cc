// The ends that use libbellwire: the webMethods Broker's API, and a broker in this process.
#include <aweb.h>

#include <thread>

#include "ends.h"

static void check(BrokerError error) {
  if (error) fail(awErrorToString(error));
}

static BrokerClient join() {
  BrokerClient client;
  check(awNewBrokerClient("127.0.0.1", nullptr, nullptr, "load", "load", nullptr, &client));
  return client;
}

Send aw_sender(const std::string &name, const Content &content) {
  return [=, client = join()](long first, int count) {
    for (long n = first; n < first + count; n++) {
      BrokerEvent event;
      check(awNewBrokerEvent(client, name.c_str(), &event));
      check(awSetLongField(event, "n", n)), check(awSetIntegerField(event, "from", content.from));
      check(awSetDoubleField(event, "price", content.price)), check(awSetStringField(event, "region", content.region.c_str()));
      check(awSetStringField(event, "note", content.note.c_str()));
      check(awSetDoubleSeqField(event, "samples", 0, 0, content.samples.size(), content.samples.data()));
      check(awPublishEvent(client, event));
      awDeleteEvent(event);
    }
  };
}

void aw_receiver(const std::string &name, Take take) {
  BrokerClient client = join();
  check(awNewSubscription(client, name.c_str(), nullptr));
  std::thread([=] {
    for (BrokerEvent event;; awDeleteEvent(event)) {
      BrokerLong n;
      int from;
      check(awGetEvent(client, -1, &event));
      check(awGetLongField(event, "n", &n)), check(awGetIntegerField(event, "from", &from));
      take(n, from);
    }
  }).detach();
}

Send local_sender(const std::string &name, const Content &content) {
  return [=, json = content.json()](long first, int count) mutable {
    for (long n = first; n < first + count; n++) {
      set_number(json.data(), n);
      if (bellwire_publish(embedded, name.c_str(), json.data(), json.size())) fail(bellwire_error());
    }
  };
}

void local_receiver(const std::string &name, Take take) {
  auto each = [](const BellwireEvent *event, void *data) { take_json({event->body, event->size}, *static_cast<Take *>(data)); };
  if (!bellwire_subscribe(embedded, name.c_str(), nullptr, each, new Take(take))) fail(bellwire_error());
}
