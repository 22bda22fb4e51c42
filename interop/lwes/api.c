/* Uses liblwes as an existing C program would. It prints one event, and fails on the first wrong result.
 *
 *   api ESF_FILE */
#include <assert.h>
#include <lwes.h>

static struct lwes_event_deserialize_tmp scratch;
static LWES_BYTE bytes[65536];

static struct lwes_event *every_type(void) {
  LWES_INT_32 numbers[] = {-1, 2};
  LWES_BOOLEAN flags[] = {1, 0};
  LWES_DOUBLE half = 0.5, *reals[] = {NULL, &half};
  char *words[] = {"a", ""}, *some_words[] = {"b", NULL};
  struct lwes_event *event = lwes_event_create_with_encoding(NULL, "All", 1);
  int count = lwes_event_set_STRING(event, "text", "first");
  assert(count == 2 && lwes_event_set_STRING(event, "text", "bob") == 2);
  lwes_event_set_U_INT_16(event, "u16", 65535);
  lwes_event_set_U_INT_32(event, "u32", 4294967295u);
  lwes_event_set_INT_64(event, "i64", INT64_MIN);
  lwes_event_set_U_INT_64_w_string(event, "u64", "feedabbadeadbeef");
  lwes_event_set_IP_ADDR_w_string(event, "ip", "1.2.3.4");
  lwes_event_set_BYTE(event, "byte", 200);
  lwes_event_set_FLOAT(event, "float", 1.5f);
  lwes_event_set_INT_32_ARRAY(event, "numbers", 2, numbers);
  lwes_event_set_BOOLEAN_ARRAY(event, "flags", 2, flags);
  lwes_event_set_N_DOUBLE_ARRAY(event, "reals", 2, reals);
  lwes_event_set_STRING_ARRAY(event, "words", 2, words);
  count = lwes_event_set_N_STRING_ARRAY(event, "some", 2, some_words);
  assert(count == 14);
  return event;
}

static int decode(size_t size) {
  struct lwes_event *event = lwes_event_create_no_name(NULL);
  int result = lwes_event_from_bytes(event, bytes, size, 0, &scratch);
  lwes_event_destroy(event);
  return result;
}

static void events(void) {
  struct lwes_event *sent = every_type(), *event = lwes_event_create_no_name(NULL);
  int size = lwes_event_to_bytes(sent, bytes, sizeof bytes, 0);
  assert(size > 0 && lwes_event_from_bytes(event, bytes, size, 0, &scratch) == size);
  assert(!strcmp(event->eventName, "All") && event->number_of_attributes == 14);
  lwes_event_to_stream(event, stdout);

  char *text;
  LWES_U_INT_16 length;
  LWES_DOUBLE **reals;
  LWES_INT_32 number;
  assert(lwes_event_get_STRING(event, "text", &text) == 0);
  assert(lwes_event_get_N_DOUBLE_ARRAY(event, "reals", &length, &reals) == 0 && length == 2 && !reals[0] && *reals[1] == 0.5);
  assert(lwes_event_get_INT_32(event, "u32", &number) == -1 && lwes_event_get_INT_32(NULL, "u32", &number) == -1);
  assert(lwes_event_set_U_INT_64_w_string(event, "u64", "xyz") == -2 && lwes_event_set_name(event, "Again") == -1);
  for (int i = 0; i < 1000; i++) {
    char name[16];
    snprintf(name, sizeof name, "more%d", i);
    lwes_event_set_STRING(event, name, text);
  }
  assert(!strcmp(text, "bob"));

  struct lwes_event_enumeration keys;
  const char *name;
  LWES_TYPE type;
  int given = 0;
  for (lwes_event_keys(sent, &keys); lwes_event_enumeration_next_element(&keys, &name, &type); given++)
    assert(((struct lwes_event_attribute *)lwes_hash_get(sent->attributes, name))->type == type);
  assert(given == 14);

  for (int cut = 1; cut < size; cut++) assert(decode(cut) < 0 && lwes_event_to_bytes(sent, bytes + size, cut, 0) < 0);
  memcpy(bytes, "\1E\0\1\1a\143", 7);
  assert(decode(7) == -20 && decode(4) == -50 && decode(3) == -23);
  lwes_event_destroy(event);
  lwes_event_destroy(sent);
}

static void type_db(const char *path) {
  struct lwes_event_type_db *db = lwes_event_type_db_create(path);
  struct lwes_event *event = lwes_event_create(db, "UserLogin");
  assert(lwes_event_type_db_check_for_event(db, "UserLogin") && !lwes_event_type_db_check_for_event(db, "Other"));
  assert(lwes_event_set_STRING(event, "username", "bob") == 1 && lwes_event_set_U_INT_16(event, "SiteID", 1) == 2);
  assert(lwes_event_set_INT_16(event, "unknown", 1) == -1 && lwes_event_set_INT_16(event, "password", 1) == -2);
  assert(lwes_event_type_db_lookup_attr(db, "username", "UserLogin")->attr_flags == (int)ATTRIBUTE_REQUIRED);
  assert(!lwes_event_type_db_create("no such file"));
  lwes_event_destroy(event);
  lwes_event_type_db_destroy(db);
}

static void expect(struct lwes_listener *listener, const char *name, int fields) {
  struct lwes_event *event = lwes_event_create_no_name(NULL);
  int size = lwes_listener_recv_by(listener, event, 30000);
  assert(size > 49 && !strcmp(event->eventName, name) && event->number_of_attributes == fields + 3);
  lwes_event_destroy(event);
}

/* It must run in a network of its own. */
static void sockets(char *address) {
  struct lwes_listener *listener = lwes_listener_create(address, NULL, 9191);
  struct lwes_emitter *emitter = lwes_emitter_create(address, NULL, 9191, 1, 0);
  struct lwes_event *event = every_type();
  assert(listener && emitter && !lwes_listener_create("no address", NULL, 9191));
  assert(lwes_emitter_emit(emitter, event) == 0 && emitter->count == 1 && emitter->sequence == 1);
  assert(lwes_emitter_emitto(address, NULL, 9191, emitter, event) == 0 && lwes_emitter_destroy(emitter) == 0);
  expect(listener, "System::Startup", 0);
  expect(listener, "All", 14);
  expect(listener, "System::Heartbeat", 4);
  expect(listener, "All", 14);
  int size = lwes_listener_recv_bytes(listener, bytes, sizeof bytes);
  size_t used = size;
  assert(lwes_listener_event_has_name(bytes, used, "System::Shutdown") == 0);
  assert(lwes_listener_add_header_fields(listener, bytes, size + 48, &used) == -5);
  assert(lwes_listener_add_header_fields(listener, bytes, size + 20, &used) == -3);
  assert(lwes_listener_add_header_fields(listener, bytes, sizeof bytes, &used) == 0 && decode(used) == size + 49);
  assert(lwes_listener_recv_bytes_by(listener, bytes, sizeof bytes, 1) == -2 && lwes_listener_destroy(listener) == 0);
  lwes_event_destroy(event);
}

static void odds_and_ends(void) {
  size_t offset = 0;
  char text[3];
  LWES_U_INT_32 number;
  assert(marshall_U_INT_32(7, bytes, 10, &offset) == 4 && marshall_SHORT_STRING("abcd", bytes, 10, &offset) == 5);
  assert(marshall_INT_16(1, bytes, 10, &offset) == 0 && offset == 9);
  offset = 0;
  assert(unmarshall_U_INT_32(&number, bytes, 9, &offset) == 4 && number == 7);
  assert(unmarshall_SHORT_STRING(text, sizeof text, bytes, 9, &offset) == 6 && !strcmp(text, "ab") && offset == 9);
  assert(lwes_string_to_type(LWES_N_BYTE_ARRAY_STRING) == LWES_TYPE_N_BYTE_ARRAY && MAX_MSG_SIZE == 65507);

  struct lwes_hash *table = lwes_hash_create();
  struct lwes_hash_enumeration keys;
  assert(!lwes_hash_put(table, "ab", text) && !lwes_hash_put(table, "ba", text) && lwes_hash_destroy(table) == -1);
  for (lwes_hash_keys(table, &keys); lwes_hash_enumeration_has_more_elements(&keys);)
    assert(lwes_hash_remove(table, lwes_hash_enumeration_next_element(&keys)) == text);
  assert(lwes_hash_destroy(table) == 0);
}

int main(int argc, char **argv) {
  assert(argc == 2);
  events();
  type_db(argv[1]);
  sockets("127.0.0.1");
  sockets("224.0.0.69");
  odds_and_ends();
  return 0;
}
