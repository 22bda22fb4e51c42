/* Events, fields, errors and the envelope, through an embedded broker with no settings. */
#include <bellwire.h>
#include <stdint.h>

#include "check.h"

static BrokerClient client;

static BrokerEvent round_trip(BrokerEvent event) {
  OK(awPublishEvent(client, event));
  awDeleteEvent(event);
  OK(awGetEvent(client, WAIT, &event));
  return event;
}

#define EACH(Name, Suffix, type, first, second, same)                            \
  do {                                                                           \
    type given[] = {first, second};                                              \
    type got;                                                                    \
    type *all;                                                                   \
    int n;                                                                       \
    BrokerEvent event = numbered("T", 0);                                        \
    OK(awSet##Name##Field##Suffix(event, "a.b", given[0]));                      \
    OK(awSet##Name##SeqField##Suffix(event, "many", 0, 1, 2, given));            \
    OK(awSet##Name##SeqField##Suffix(event, "many", 1, 0, 1, given));            \
    event = round_trip(event);                                                   \
    OK(awGet##Name##SeqField##Suffix(event, "many", 1, -1, &n, &all));           \
    OK(awGet##Name##Field##Suffix(event, "a.b", &got));                          \
    CHECK(n == 2 && same(all[0], given[0]) && same(all[1], given[1]));           \
    CHECK(same(got, given[0]));                                                  \
    release(&got, #Name);                                                        \
    OK(awGet##Name##Field##Suffix(event, "many[0]", &got));                      \
    CHECK(same(got, given[1]));                                                  \
    release(&got, #Name), free(all), awDeleteEvent(event);                       \
  } while (0)
#define EQUAL(a, b) ((a) == (b))
#define SAME_TEXT(a, b) (!strcmp(a, b))
#define SAME_WIDE(a, b) ((a)[0] == (b)[0] && (a)[1] == (b)[1] && !(a)[2])
#define SAME_DATE(a, b) (!memcmp(&(a), &(b), 7 * sizeof(short)) && (a).is_date_and_time == (b).is_date_and_time)

static void release(void *got, const char *type) {
  if (strstr(type, "String")) free(*(void **)got);
}

static void every_type_keeps_its_edge_values(void) {
  BrokerDate *last = awNewBrokerDate(9999, 12, 31, 23, 59, 59, 999), *empty = awNewEmptyBrokerDate();
  BrokerDate day = {2024, 2, 29, 0, 0, 0, 0, 0};
  charUC pair[] = {0xD83D, 0xDE00, 0}, accents[] = {0xE9, 0x4E2D, 0};
  EACH(Boolean, , BrokerBoolean, 1, 0, EQUAL);
  EACH(Byte, , char, (char)0x80, 127, EQUAL);
  EACH(Char, , char, (char)0xE9, 0, EQUAL);
  EACH(Short, , short, INT16_MIN, INT16_MAX, EQUAL);
  EACH(Integer, , int, INT32_MIN, INT32_MAX, EQUAL);
  EACH(Long, , BrokerLong, INT64_MIN, INT64_MAX, EQUAL);
  EACH(Long, Native, NativeLong, -1, 1, EQUAL);
  EACH(Float, , float, 0.1f, __builtin_inff(), EQUAL);
  EACH(Double, , double, 5e-324, 1.0, EQUAL);
  EACH(String, , char *, "\"é\"\r\n", "Latin-1 \xE9", SAME_TEXT);
  EACH(Date, , BrokerDate, *last, day, SAME_DATE);
  EACH(Date, , BrokerDate, *empty, day, SAME_DATE);
  EACH(UCChar, , charUC, 0x4E2D, 'a', EQUAL);
  EACH(UCString, , charUC *, pair, accents, SAME_WIDE);
  awDeleteDate(last), awDeleteDate(empty), awDeleteDate(NULL);
}

static void an_unchecked_field_keeps_its_type_until_it_is_cleared(void) {
  BrokerEvent event = numbered("A::B", 1), copy;
  BrokerLong wide;
  int n, *all;
  FAILS(FIELD_NOT_FOUND, awGetIntegerField(event, "other", &n));
  FAILS(FIELD_TYPE_MISMATCH, awGetLongField(event, "n", &wide));
  FAILS(FIELD_TYPE_MISMATCH, awSetStringField(event, "n", "x"));
  FAILS(FIELD_TYPE_MISMATCH, awSetIntegerField(event, "n.inner", 1));
  FAILS(FIELD_TYPE_MISMATCH, awGetIntegerSeqField(event, "n", 0, -1, &n, &all));
  FAILS(INVALID_FIELD_NAME, awSetIntegerField(event, "a[x]", 1));
  FAILS(INVALID_FIELD_NAME, awSetIntegerField(event, "a[2000000000]", 1));
  FAILS(FORMAT, awSetDateField(event, "d", ((BrokerDate){2023, 2, 29, 0, 0, 0, 0, 0})));
  OK(awClearEventField(event, "n"));
  OK(awSetStringField(event, "n", "x"));
  OK(awSetIntegerField(event, "rows[1].cells[1]", 5));
  OK(awSetSequenceFieldSize(event, "rows[1].cells", 3));
  OK(awGetSequenceFieldSize(event, "rows[1].cells", &n));
  CHECK(n == 3);
  FAILS(OUT_OF_RANGE, awGetIntegerSeqField(event, "rows[1].cells", 4, -1, &n, &all));
  FAILS(OUT_OF_RANGE, awSetIntegerSeqField(event, "s", 0, INT32_MAX, 1, &n));
  copy = awCopyEvent(event);
  OK(awClearEvent(event));
  CHECK(is(awEventToString(event), "event A::B {} _env {}") && is(awGetEventTypeName(copy), "A::B"));
  CHECK(is(awEventToString(copy), "event A::B {\"n\":\"x\",\"rows\":[{},{\"cells\":[0,5,0]}]} _env {}"));
  awDeleteEvent(event), awDeleteEvent(copy);
}

static void the_envelope_crosses_and_can_be_filtered_on(void) {
  BrokerEvent event = numbered("F", 1);
  BrokerDate time;
  BrokerLong number;
  int tag, n;
  OK(awNewSubscriptionWithId(client, 7, "F", "_env.tag = 5 and _env.pubId = \"me\" and day < date(2024, 3, 1)"));
  FAILS(FIELD_NOT_FOUND, awGetEventTag(event, &tag));
  FAILS(NO_PERMISSION, awSetStringField(event, "_env.pubId", "another"));
  FAILS(FIELD_TYPE_MISMATCH, awSetStringField(event, "_env.tag", "5"));
  OK(awSetDateField(event, "day", ((BrokerDate){2024, 2, 29, 0, 0, 0, 0, 0})));
  OK(awPublishEvent(client, event));
  OK(awSetEventTag(event, 5));
  OK(awSetStringField(event, "_env.trackId", " 1%\r\nBellwire-Tag: 6"));
  OK(awSetEventPublishSequenceNumber(event, 9));
  CHECK(!awGetSubscriptionIds(event, &n) && n == 0);
  event = round_trip(event);
  OK(awGetEventTag(event, &tag));
  OK(awGetDateField(event, "_env.recvTime", &time));
  OK(awGetLongField(event, "_env.pubSeqn", &number));
  CHECK(tag == 5 && number == 9 && time.year >= 2025 && awGetSubscriptionIds(event, &n)[0] == 7 && n == 1);
  CHECK(has_text(event, "_env.pubId", "me") && has_text(event, "_env.trackId", " 1%\r\nBellwire-Tag: 6"));
  CHECK(awGetEventReceiptSequenceNumber(event) == 0);

  OK(awSetEventPublishSequenceNumber(event, 9));
  OK(awPublishEvent(client, event));
  OK(awGetClientLastPublishSequenceNumber(client, &number));
  publish(client, "T", 2);
  CHECK(number == 9 && next_n(client) == 2);
  awDeleteEvent(event);
}

static void json_from_elsewhere_is_read_where_it_fits(Bellwire broker) {
  const char json[] = "{\"n\": 3, \"big\": 70000, \"due\": \"2024-01-01T01:00:00+02:00\", \"data\": \"AQI=\"}";
  BrokerEvent event;
  BrokerDate due;
  short small;
  char *data;
  int n;
  CHECK(!bellwire_publish(broker, "aw.T", json, strlen(json)));
  OK(awGetEvent(client, WAIT, &event));
  FAILS(FIELD_TYPE_MISMATCH, awGetShortField(event, "big", &small));
  OK(awGetDateField(event, "due", &due));
  OK(awGetByteSeqField(event, "data", 0, -1, &n, &data));
  CHECK(n_of(event) == 3 && due.year == 2023 && due.hour == 23 && n == 2 && data[1] == 2);
  free(data), awDeleteEvent(event);
}

static void errors_longs_and_stale_handles(void) {
  BrokerEvent event = numbered("T", 1), other;
  int n, high, low;
  FAILS(NULL_PARAM, awGetIntegerField(event, NULL, &n));
  FAILS(NULL_PARAM, awGetIntegerField(event, "n", NULL));
  FAILS(NULL_PARAM, awSetStringField(event, "s", NULL));
  FAILS(NULL_PARAM, awSetIntegerSeqField(event, "s", 0, 0, 1, NULL));
  FAILS(NULL_PARAM, awPublishEvents(client, 1, NULL));
  FAILS(INVALID_EVENT_TYPE_NAME, awNewBrokerEvent(NULL, "a b", &other));
  FAILS(INVALID_CLIENT, awPublishEvent((BrokerClient)event, event));
  awDeleteEvent(event), awDeleteEvent(event), awDeleteEvent(NULL);
  other = numbered("T", 2);
  BrokerError current = awGetIntegerField(event, "n", &n), copy = awCopyError(current);
  CHECK(!awCopyEvent(event) && !awGetEventTypeName(event) && !awIsLastReplyEvent(event));
  BrokerEvent batch[] = {other, event};
  FAILS(INVALID_EVENT, awPublishEvents(client, 2, batch));
  FAILS(TIMEOUT, awGetEvent(client, QUIET, &event));
  awDeleteError(current);
  CHECK(awGetErrorCode(current) == AW_ERROR_TIMEOUT && awGetErrorMinorCode(copy) == AW_ERROR_INVALID_EVENT);
  CHECK(strstr(awErrorToCompleteString(copy), "deleted") && !awGetErrorCode(AW_NO_ERROR));
  awDeleteError(awCopyError(copy)), awSetCurrentError(copy), awDeleteError(copy);
  FAILS(INVALID_EVENT, copy);
  awDeleteEvent(other);

  char buffer[24];
  BrokerLong number = awBrokerLongFromString("-9223372036854775808");
  CHECK(!strcmp(awBrokerLongToString(number, buffer), "-9223372036854775808"));
  awSetBrokerLong(&number, 1, -1), awGetBrokerLong(&number, &high, &low);
  CHECK(awBrokerToNativeLong(number) == 0x1FFFFFFFF && high == 1 && low == -1 && awGetDefaultBrokerPort() == 4222);
}

int main(void) {
  Bellwire broker = bellwire_start(&(BellwireConfig){.nats = "127.0.0.1:0"});
  client = join(bellwire_nats_address(broker), "me", "any group");
  OK(awNewSubscription(client, "T", NULL));
  every_type_keeps_its_edge_values();
  an_unchecked_field_keeps_its_type_until_it_is_cleared();
  the_envelope_crosses_and_can_be_filtered_on();
  json_from_elsewhere_is_read_where_it_fits(broker);
  errors_longs_and_stale_handles();
  OK(awDestroyClient(client));
  return bellwire_stop(broker);
}
