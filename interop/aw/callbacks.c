/* The routing rules, the three ways to dispatch, and requests. */
#include <bellwire.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/time.h>

#include "check.h"

static BrokerClient client, other;
static char calls[16];

/* Its data is the letter that it is known by. */
static BrokerBoolean note(BrokerClient from, BrokerEvent event, void *letter) {
  CHECK((from == client || from == other) && n_of(event) >= 0);
  strcat(calls, letter);
  return 1;
}

static int goes_to(const char *expected) {
  calls[0] = 0;
  OK(awDispatch(WAIT));
  return is(strdup(calls), expected);
}

/* With `last` it is a reply. */
static void deliver(int tag, int last) {
  BrokerEvent event = numbered("D", 0);
  OK(awSetEventTag(event, tag));
  OK(awSetIntegerField(event, "_env.appSeqn", 1));
  OK(awSetIntegerField(event, "_env.appLastSeqn", last));
  OK(awDeliverEvents(other, "a.client", 1, &event));
  OK(awDeliverEvent(other, "nobody", event));
  awDeleteEvent(event);
}

static void routing(void) {
  FAILS(BAD_STATE, awRegisterCallbackForSubId(client, 1, note, "1"));
  FAILS(BAD_STATE, awRegisterCallbackForTag(client, 1, 0, note, "t"));
  FAILS(NULL_PARAM, awRegisterCallback(client, NULL, NULL));
  OK(awRegisterCallback(client, note, "x"));
  OK(awRegisterCallback(client, note, "g"));
  FAILS(OUT_OF_RANGE, awRegisterCallbackForSubId(client, -1, note, "1"));
  OK(awRegisterCallbackForSubId(client, 1, note, "1"));
  OK(awNewSubscriptionWithId(client, 1, "A::B", "n >= 1"));
  OK(awNewSubscriptionWithId(client, 1, "A::B", "n >= 2"));
  OK(awNewSubscriptionWithId(client, 2, "A::B", "n >= 3"));
  OK(awNewSubscriptionWithId(client, 3, "A::B", "n >= 3 "));
  OK(awNewSubscriptionWithId(client, 4, "A::*", "n >= 3"));
  for (int n = 1; n <= 3; n++) publish(other, "A::B", n);
  CHECK(goes_to("1") && goes_to("11") && goes_to("11g"));

  int tag = awMakeTag(client);
  deliver(tag, 0);
  CHECK(goes_to("g"));
  OK(awRegisterCallbackForTag(client, tag, 1, note, "t"));
  BrokerEvent tagged = numbered("A::B", 3);
  OK(awSetEventTag(tagged, tag));
  OK(awPublishEvent(other, tagged));
  awDeleteEvent(tagged);
  deliver(tag, 0), deliver(tag, 1), deliver(tag, 1);
  CHECK(goes_to("t11") && goes_to("t") && goes_to("t") && goes_to("g"));

  OK(awRegisterCallbackForTag(client, tag, 0, note, "t"));
  deliver(tag, 1), deliver(tag, 1), deliver(tag, 1), publish(other, "A::B", 1);
  CHECK(goes_to("t") && goes_to("t"));
  OK(awCancelCallbackForTag(client, tag));
  OK(awCancelCallbackForSubId(client, 1));
  CHECK(goes_to("g") && goes_to("g"));

  OK(awRegisterCallback(other, note, "o"));
  OK(awNewSubscription(other, "O", NULL));
  OK(awCancelCallbacks(client));
  publish(other, "A::B", 1), publish(other, "O", 1);
  CHECK(goes_to("o") && next_n(client) == 1);
}

static void on_alarm(int number) {
  (void)number;
  awStopMainLoop(), awInterruptDispatch(), awInterruptGetEvents(client);
}

static void ring_soon(void) { setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 50000}, NULL); }

static BrokerBoolean misbehave(BrokerClient from, BrokerEvent event, void *data) {
  BrokerEvent *replies;
  int n;
  FAILS(BAD_STATE, awDispatch(0));
  FAILS(BAD_STATE, awMainLoop());
  FAILS(BAD_STATE, awPublishRequestAndWait(from, event, 0, &n, &replies));
  awDeleteEvent(event);
  return data ? !sem_post(data) : !awStopMainLoop();
}

static void loops(void) {
  BrokerEvent event;
  FAILS(TIMEOUT, awDispatch(0));
  FAILS(OUT_OF_RANGE, awDispatch(-2));
  signal(SIGALRM, on_alarm);
  /* Each ring ends the call that is running, and the next of the other two. */
  for (int first = 0; first < 3; first++) {
    ring_soon();
    for (int turn = first; turn < first + 3; turn++) {
      if (turn % 3 == 0) OK(awMainLoop());
      if (turn % 3 == 1) FAILS(INTERRUPTED, awDispatch(AW_INFINITE));
      if (turn % 3 == 2) FAILS(INTERRUPTED, awGetEvent(client, AW_INFINITE, &event));
    }
  }
  OK(awRegisterCallback(other, misbehave, NULL));
  publish(other, "O", 1);
  OK(awMainLoop());

  sem_t called;
  sem_init(&called, 0, 0);
  OK(awRegisterCallback(other, misbehave, &called));
  FAILS(BAD_STATE, awThreadedCallbacks(0));
  OK(awThreadedCallbacks(1));
  FAILS(BAD_STATE, awThreadedCallbacks(1));
  FAILS(BAD_STATE, awDispatch(0));
  publish(other, "O", 1);
  sem_wait(&called);
  OK(awThreadedCallbacks(0));
}

static BrokerBoolean answer(BrokerClient from, BrokerEvent request, void *data) {
  BrokerEvent replies[] = {numbered("R", 1), numbered("R", 2), numbered("Adapter::error", 3)};
  int n = n_of(request);
  if (n == 0) OK(awDeliverReplyEvent(from, request, replies[0]));
  if (n == 1) OK(awDeliverReplyEvents(from, request, 2, replies));
  if (n == 2) OK(awDeliverErrorReplyEvent(from, request, replies[2]));
  if (n == 3) OK(awDeliverNullReplyEvent(from, request, "R", 0));
  if (n == 4) OK(awDeliverAckReplyEvent(from, request, 0));
  for (n = 0; n < 3; n++) awDeleteEvent(replies[n]);
  return !data;
}

static void requests(void) {
  BrokerEvent request = numbered("O", 5), *replies;
  int n;
  FAILS(BAD_STATE, awPublishRequestAndWait(client, request, WAIT, &n, &replies));
  OK(awRegisterCallback(client, note, "g"));
  OK(awRegisterCallback(other, answer, NULL));
  OK(awNewSubscription(client, "O", NULL));
  FAILS(TIMEOUT, awPublishRequestAndWait(client, request, QUIET, &n, &replies));
  OK(awCancelSubscription(client, "O", NULL));
  for (int round = 0; round < 10; round++) {
    int kind = round % 5;
    if (round == 5) OK(awThreadedCallbacks(1));
    OK(awSetIntegerField(request, "n", kind));
    if (round % 2) OK(awPublishRequestAndWait(client, request, WAIT, &n, &replies));
    else OK(awDeliverRequestAndWait(client, "other", request, WAIT, &n, &replies));
    BrokerEvent last = replies[n - 1];
    CHECK(n == (kind == 1 ? 2 : 1) && awIsLastReplyEvent(last) && awIsLastReplyEvent(replies[0]) == (n == 1));
    CHECK(awIsErrorReplyEvent(last) == (kind == 2) && awIsNullReplyEvent(last) == (kind == 3));
    CHECK(awIsAckReplyEvent(last) == (kind == 4) && has_text(last, "_env.trackId", "a.client"));
    CHECK(has_text(last, "_env.destId", "a.client"));
    delete_all(n, replies);
  }
  OK(awThreadedCallbacks(0));
  awDeleteEvent(request);
}

int main(void) {
  OK(awInitForThreads());
  Bellwire broker = bellwire_start(&(BellwireConfig){.nats = "127.0.0.1:0"});
  client = join(bellwire_nats_address(broker), "a.client", "g");
  other = join(bellwire_nats_address(broker), "other", "g");
  routing();
  loops();
  requests();
  OK(awDestroyClient(other));

  BrokerEvent event;
  CHECK(!bellwire_stop(broker) && !awMakeTag(other));
  do calls[0] = 0;
  while (!awDispatch(AW_INFINITE));
  FAILS(CONNECTION_CLOSED, awMainLoop());
  FAILS(CONNECTION_CLOSED, awDispatch(AW_INFINITE));
  FAILS(CONNECTION_CLOSED, awGetEvent(client, AW_INFINITE, &event));
  FAILS(CONNECTION_CLOSED, awNewSubscription(client, "Z", NULL));
  awDisconnectClient(client);
  FAILS(INVALID_CLIENT, awInterruptGetEvents(client));
  return 0;
}
