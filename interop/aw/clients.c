/* Groups, types, life cycles and acknowledgements: clients SETTINGS DATA_DIR. */
#include <bellwire.h>
#include <unistd.h>

#include "check.h"

static const char *host;
static BrokerClient sender;

static void connecting(void) {
  BrokerClient client, second;
  char *id;
  FAILS(NULL_PARAM, awNewBrokerClient(NULL, NULL, NULL, "open", "test", NULL, &client));
  FAILS(INVALID_PORT, awNewBrokerClient("127.0.0.1:99999", NULL, NULL, "open", "test", NULL, &client));
  FAILS(INVALID_CLIENT_ID, awNewBrokerClient(host, NULL, "a/b", "open", "test", NULL, &client));
  FAILS(UNKNOWN_CLIENT_GROUP, awNewBrokerClient(host, NULL, NULL, "none", "test", NULL, &client));
  FAILS(UNKNOWN_CLIENT_ID, awReconnectBrokerClient(host, NULL, "none", NULL, &client));
  OK(awNewBrokerClient(host, "Broker #1", NULL, "open", "test", NULL, &client));
  OK(awGetClientId(client, &id));
  FAILS(CLIENT_EXISTS, awNewBrokerClient(host, NULL, id, "open", "test", NULL, &second));
  OK(awDisconnectClient(client));
  FAILS(INVALID_CLIENT, awDisconnectClient(client));
  OK(awNewBrokerClient(host, NULL, id, "kept", "test", NULL, &client));
  FAILS(CLIENT_CONTENTION, awReconnectBrokerClient(host, NULL, id, NULL, &second));
  OK(awDisconnectClient(client));
  FAILS(CLIENT_EXISTS, awNewBrokerClient(host, NULL, id, "kept", "test", NULL, &second));
  OK(awReconnectBrokerClient(host, NULL, id, NULL, &client));
  OK(awDestroyClient(client));
  FAILS(UNKNOWN_CLIENT_ID, awReconnectBrokerClient(host, NULL, id, NULL, &client));
  free(id);
}

static void a_checked_event_has_its_types_fields(void) {
  BrokerEvent event;
  BrokerDate due;
  int n;
  FAILS(UNKNOWN_EVENT_TYPE, awNewBrokerEvent(sender, "Shop::None", &event));
  OK(awNewBrokerEvent(sender, "Shop::Order", &event));
  OK(awGetDateField(event, "due", &due));
  CHECK(n_of(event) == 0 && due.year == 0 && has_text(event, "title", ""));
  FAILS(FIELD_NOT_FOUND, awSetIntegerField(event, "lines[3].none", 1));
  FAILS(FIELD_TYPE_MISMATCH, awSetLongField(event, "n", 1));
  FAILS(FIELD_TYPE_MISMATCH, awSetIntegerField(event, "lines[3].sizes[0]", 1));
  FAILS(FIELD_NOT_FOUND, awGetIntegerField(event, "_env.tag", &n));
  OK(awSetShortField(event, "lines[1].sizes[1]", 4));
  OK(awSetByteField(event, "data[1]", 1));
  OK(awSetIntegerField(event, "n", 1));
  OK(awClearEventField(event, "n"));
  CHECK(is(awEventToString(event), "event Shop::Order {\"n\":0,\"due\":\"\",\"title\":\"\",\"data\":\"AAE=\",\"lines\":"
                                   "[{\"sku\":\"\",\"sizes\":[]},{\"sku\":\"\",\"sizes\":[0,4]}]} _env {}"));
  awDeleteEvent(event);
  event = numbered("Shop::Tick", 1);
  OK(awSetIntegerField(event, "extra", 1));
  FAILS(INVALID_EVENT, awPublishEvent(sender, event));
  awDeleteEvent(event);
}

static void a_group_limits_what_is_sent_and_received(void) {
  BrokerClient client = join(host, "narrow", "narrow");
  BrokerSubscription all = {5, "*", NULL};
  BrokerEvent event = numbered("Shop::Tick", 1), forbidden = numbered("Other", 2);
  BrokerBoolean sends, receives, exists;
  int id;
  OK(awCanPublish(client, "Shop::Tick", &sends));
  OK(awCanSubscribe(client, "Shop::Tick", &receives));
  CHECK(!sends && receives);
  FAILS(UNKNOWN_EVENT_TYPE, awCanSubscribe(client, "None", &receives));
  FAILS(NO_PERMISSION, awPublishEvent(client, event));
  FAILS(NO_PERMISSION, awNewSubscription(client, "Other", NULL));
  FAILS(INVALID_SUBSCRIPTION, awNewSubscription(client, "Shop::Tick", "n >"));
  FAILS(INVALID_SUBSCRIPTION, awCancelSubscription(client, "Shop::Tick", NULL));
  OK(awNewSubscriptionFromStruct(client, &all));
  OK(awPublishEvent(sender, forbidden));
  OK(awDeliverEvent(sender, "narrow", forbidden));
  OK(awPublishEvent(sender, event));
  CHECK(next_n(client) == 1);
  OK(awMakeUniqueSubId(client, &id));
  OK(awCancelSubscriptionFromStruct(client, &all));
  OK(awDoesSubscriptionExist(client, "*", NULL, &exists));
  CHECK(id > 0 && id != 5 && !exists);
  awDeleteEvent(event), awDeleteEvent(forbidden);
  OK(awDestroyClient(client));
}

static BrokerClient again(BrokerClient client) {
  OK(awDisconnectClient(client));
  OK(awReconnectBrokerClient(host, NULL, "kept", NULL, &client));
  return client;
}

static BrokerBoolean refuse_odd(BrokerClient client, BrokerEvent event, void *all) {
  (void)client;
  return !all && n_of(event) % 2 == 0;
}

static void what_is_not_acknowledged_comes_again(void) {
  BrokerClient client = join(host, "kept", "kept");
  BrokerEvent *events, event = numbered("Shop::Order", 5);
  BrokerLong numbers[5];
  BrokerBoolean exists;
  int n;
  OK(awNewSubscriptionWithId(client, 1, "Shop::*", "n > 0"));
  OK(awDisconnectClient(client));
  publish(sender, "Shop::Brief", 9);
  for (n = 1; n < 5; n++) publish(sender, "Shop::Order", n);
  OK(awDeliverEvent(sender, "kept", event));
  awDeleteEvent(event);
  usleep(1100000);
  client = join(host, "kept", "open");
  OK(awDoesSubscriptionExist(client, "Shop::*", "n > 0", &exists));
  CHECK(exists);
  for (int got = 0; got < 5; got += n) {
    OK(awGetEventsWithAck(client, 5, -1, WAIT, &n, &events));
    for (int each = 0; each < n; each++) numbers[got + each] = awGetEventReceiptSequenceNumber(events[each]);
    CHECK(n_of(events[0]) == got + 1);
    delete_all(n, events);
  }
  OK(awAcknowledge(client, numbers[3]));
  OK(awAcknowledgeThrough(client, numbers[1]));
  FAILS(INVALID_ACKNOWLEDGEMENT, awAcknowledge(client, numbers[0]));
  FAILS(OUT_OF_RANGE, awAcknowledge(client, -1));
  client = again(client);
  CHECK(next_n(client) == 3 && next_n(client) == 5);
  client = again(client);
  CHECK(next_n(client) == 5);
  FAILS(TIMEOUT, awGetEvents(client, 5, QUIET, &n, &events));
  CHECK(n == 0);

  /* A volatile event is not saved by a 0, and one 0 among several callbacks is enough. */
  OK(awNewSubscriptionWithId(client, 2, "Shop::Order", "n = 4"));
  OK(awRegisterCallback(client, refuse_odd, NULL));
  OK(awRegisterCallbackForSubId(client, 2, refuse_odd, "all"));
  publish(sender, "Shop::Tick", 7);
  for (n = 1; n < 5; n++) publish(sender, "Shop::Order", n);
  for (n = 0; n < 5; n++) OK(awDispatch(WAIT));
  FAILS(TIMEOUT, awDispatch(QUIET));
  client = again(client);
  CHECK(next_n(client) == 1 && next_n(client) == 3 && next_n(client) == 4);
  OK(awDestroyClient(client));

  client = join(host, "kept", "lingering");
  OK(awNewSubscription(client, "Shop::Order", NULL));
  publish(sender, "Shop::Order", 1), publish(sender, "Shop::Order", 2);
  CHECK(next_n(client) == 1);
  client = again(client);
  CHECK(next_n(client) == 2);
  OK(awDestroyClient(client));
}

int main(int argc, char **argv) {
  CHECK(argc == 3);
  Bellwire broker = bellwire_start(&(BellwireConfig){.file = argv[1], .data_dir = argv[2], .nats = "127.0.0.1:0"});
  CHECK(broker || !fputs(bellwire_error(), stderr));
  host = bellwire_nats_address(broker);
  sender = join(host, NULL, "open");
  connecting();
  a_checked_event_has_its_types_fields();
  a_group_limits_what_is_sent_and_received();
  what_is_not_acknowledged_comes_again();
  OK(awDestroyClient(sender));
  char *gone = strdup(host);
  CHECK(!bellwire_stop(broker));
  FAILS(BROKER_NOT_RUNNING, awNewBrokerClient(gone, NULL, NULL, "open", "test", NULL, &sender));
  free(gone);
  return 0;
}
