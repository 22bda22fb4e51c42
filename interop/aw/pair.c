/* One end of a crossing: pair HOST send|get. Events have the fields n, k and v, where k names the type of v.
 * "send" publishes In for each line "n k v" that it reads, and "get" prints "n v" for each Out. */
#include "check.h"

static void set(BrokerEvent event, const char *kind, char *text) {
  int pair[2];
  if (!strcmp(kind, "bool")) OK(awSetBooleanField(event, "v", text[0] == 't'));
  else if (!strcmp(kind, "i16")) OK(awSetShortField(event, "v", (short)atoi(text)));
  else if (!strcmp(kind, "i32")) OK(awSetIntegerField(event, "v", atoi(text)));
  else if (!strcmp(kind, "f32")) OK(awSetFloatField(event, "v", strtof(text, NULL)));
  else if (!strcmp(kind, "f64")) OK(awSetDoubleField(event, "v", strtod(text, NULL)));
  else if (!strcmp(kind, "text")) OK(awSetStringField(event, "v", text));
  else if (!strcmp(kind, "bytes")) OK(awSetByteSeqField(event, "v", 0, 0, 2, "\0\xFF"));
  else if (sscanf(text, "%d,%d", pair, pair + 1) == 2) OK(awSetIntegerSeqField(event, "v", 0, 0, 2, pair));
  else OK(awSetLongFieldNative(event, "v", atoll(text)));
}

static void print(BrokerEvent event, const char *kind) {
  union { BrokerBoolean flag; short little; int middle; float single; double real; char *text; int *pair; NativeLong whole; } v;
  int count;
  if (!strcmp(kind, "bool")) OK(awGetBooleanField(event, "v", &v.flag)), puts(v.flag ? "true" : "false");
  else if (!strcmp(kind, "i16")) OK(awGetShortField(event, "v", &v.little)), printf("%d\n", v.little);
  else if (!strcmp(kind, "i32")) OK(awGetIntegerField(event, "v", &v.middle)), printf("%d\n", v.middle);
  else if (!strcmp(kind, "f32")) OK(awGetFloatField(event, "v", &v.single)), printf("%.9g\n", v.single);
  else if (!strcmp(kind, "f64")) OK(awGetDoubleField(event, "v", &v.real)), printf("%.17g\n", v.real);
  else if (!strcmp(kind, "text")) OK(awGetStringField(event, "v", &v.text)), puts(v.text), free(v.text);
  else if (!strcmp(kind, "bytes")) {
    OK(awGetByteSeqField(event, "v", 0, 2, &count, &v.text));
    printf("%hhu,%hhu\n", (unsigned char)v.text[0], (unsigned char)v.text[1]), free(v.text);
  } else if (!strcmp(kind, "list")) {
    OK(awGetIntegerSeqField(event, "v", 0, 2, &count, &v.pair));
    printf("%d,%d\n", v.pair[0], v.pair[1]), free(v.pair);
  } else if (!awGetLongFieldNative(event, "v", &v.whole)) printf("%lld\n", (long long)v.whole);
  else puts("beyond a long");
}

int main(int argc, char **argv) {
  CHECK(argc == 3);
  BrokerClient client = join(argv[1], argv[2], "any");
  BrokerEvent event;
  setlinebuf(stdout);
  if (!strcmp(argv[2], "send")) {
    for (char line[256]; fgets(line, sizeof line, stdin); awDeleteEvent(event)) {
      char *rest = line, *n = strsep(&rest, " "), *kind = strsep(&rest, " ");
      event = numbered("In", atoi(n));
      OK(awSetStringField(event, "k", kind));
      set(event, kind, strsep(&rest, "\n"));
      OK(awPublishEvent(client, event));
    }
    return 0;
  }
  OK(awNewSubscription(client, "Out", NULL));
  for (puts("ready");; awDeleteEvent(event)) {
    char *kind;
    OK(awGetEvent(client, 3 * WAIT, &event));
    OK(awGetStringField(event, "k", &kind));
    printf("%d ", n_of(event));
    print(event, kind);
    free(kind);
  }
}
