/* The C API of LWES 1.1.2, as Bellwire's liblwes.so.1 provides it.
 *
 * Constructors return NULL on failure, and the rest a negative number, unless it says otherwise.
 * Setters copy what they are given. What a getter points to lasts until that field is set again or
 * the event is destroyed. One object must not be changed by two threads at once. */
#ifndef BELLWIRE_LWES_H
#define BELLWIRE_LWES_H

/* Existing programs count on getting these from here. */
#include <arpa/inet.h>
#include <ctype.h>
#include <errno.h>
#include <netinet/in.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Types */

typedef uint8_t LWES_BYTE, *LWES_BYTE_P;
typedef uint16_t LWES_U_INT_16;
typedef int16_t LWES_INT_16;
typedef uint32_t LWES_U_INT_32;
typedef int32_t LWES_INT_32;
typedef uint64_t LWES_U_INT_64;
typedef int64_t LWES_INT_64;
typedef int LWES_BOOLEAN;
typedef float LWES_FLOAT;
typedef double LWES_DOUBLE;
typedef struct in_addr LWES_IP_ADDR;
typedef char LWES_CHAR, *LWES_STRING, *LWES_SHORT_STRING, *LWES_LONG_STRING;
typedef const char *LWES_CONST_STRING, *LWES_CONST_SHORT_STRING, *LWES_CONST_LONG_STRING;

#ifndef TRUE
#define TRUE 1
#endif
#ifndef FALSE
#define FALSE 0
#endif
#define SHORT_STRING_MAX 255
#define LONG_STRING_MAX 65535
#define BYTE_STRING_MAX 2
#define U_INT_16_STRING_MAX 5
#define INT_16_STRING_MAX 6
#define U_INT_32_STRING_MAX 10
#define INT_32_STRING_MAX 11
#define U_INT_64_STRING_MAX 20
#define INT_64_STRING_MAX 20
#define BOOLEAN_STRING_MAX 5
#define IP_ADDR_STRING_MAX 15
#define MAX_HEADER_LENGTH 22
#define MAX_BODY_LENGTH 65513
#define LWES_ENCODING "enc"

/* Applies EACH to the name and token of every type but STRING. */
#define LWES_FIXED_TYPES_(EACH)                                                                          \
  EACH(U_INT_16, 1) EACH(INT_16, 2) EACH(U_INT_32, 3) EACH(INT_32, 4) EACH(IP_ADDR, 6) EACH(INT_64, 7) \
  EACH(U_INT_64, 8) EACH(BOOLEAN, 9) EACH(BYTE, 10) EACH(FLOAT, 11) EACH(DOUBLE, 12)

/* Each type X has LWES_TYPE_X, LWES_TYPE_X_ARRAY, and for a nullable array LWES_TYPE_N_X_ARRAY. */
#define LWES_TOKENS_(X, token) \
  LWES_TYPE_##X = token, LWES_TYPE_##X##_ARRAY = 128 + token, LWES_TYPE_N_##X##_ARRAY = 140 + token,
typedef enum { LWES_FIXED_TYPES_(LWES_TOKENS_) LWES_TOKENS_(STRING, 5) LWES_TYPE_UNDEFINED = 255 } LWES_TYPE;

#define LWES_NAMES_(X, token) \
  extern char *const LWES_##X##_STRING, *const LWES_##X##_ARRAY_STRING, *const LWES_N_##X##_ARRAY_STRING;
LWES_FIXED_TYPES_(LWES_NAMES_)
LWES_NAMES_(STRING, 5)
extern char *const LWES_UNDEFINED_STRING, *const LWES_META_INFO_STRING;
extern const size_t MAX_MSG_SIZE, MAX_QUEUED_ELEMENTS;

const char *lwes_type_to_string(LWES_TYPE type);
LWES_TYPE lwes_string_to_type(const char *name);
int lwes_type_is_array(LWES_TYPE type);
int lwes_type_is_nullable_array(LWES_TYPE type);
LWES_TYPE lwes_array_type_to_base(LWES_TYPE type);
int lwes_type_to_size(LWES_TYPE type);

/* Tables. They own neither keys nor values. */

struct lwes_hash {
  void **bins; /* always NULL */
  int total_bins, assigned_entries;
};
struct lwes_hash_enumeration {
  int index, elements_given, size_at_start;
  struct lwes_hash *enum_hash;
  void *current;
};

struct lwes_hash *lwes_hash_create(void);
struct lwes_hash *lwes_hash_create_with_bins(int bins);
int lwes_hash_destroy(struct lwes_hash *table); /* only once it is empty */
int lwes_hash_is_empty(struct lwes_hash *table);
int lwes_hash_size(struct lwes_hash *table);
void *lwes_hash_put(struct lwes_hash *table, char *key, void *value); /* returns any old value */
void *lwes_hash_get(struct lwes_hash *table, const char *key);
void *lwes_hash_remove(struct lwes_hash *table, const char *key);
int lwes_hash_contains_key(struct lwes_hash *table, const char *key);
int lwes_hash_keys(struct lwes_hash *table, struct lwes_hash_enumeration *keys);
int lwes_hash_enumeration_has_more_elements(struct lwes_hash_enumeration *keys);
char *lwes_hash_enumeration_next_element(struct lwes_hash_enumeration *keys);

/* ESF files. The checks return 1 or 0. */

extern const LWES_U_INT_32 ATTRIBUTE_OPTIONAL, ATTRIBUTE_REQUIRED, ATTRIBUTE_ARRAYED, ATTRIBUTE_NULLABLE;
struct lwes_event_field_db_attribute {
  LWES_INT_16 array_size, max_str_size;
  LWES_INT_32 attr_flags;
  LWES_BYTE type;
};
struct lwes_event_type_db {
  char esf_filename[FILENAME_MAX];
  struct lwes_hash *events; /* of tables of struct lwes_event_field_db_attribute */
};

struct lwes_event_type_db *lwes_event_type_db_create(const char *path);
int lwes_event_type_db_destroy(struct lwes_event_type_db *db);
int lwes_event_type_db_add_event(struct lwes_event_type_db *db, const char *event);
int lwes_event_type_db_add_attribute(struct lwes_event_type_db *db, const char *event, const char *field, const char *type);
int lwes_event_type_db_add_attribute_ex(struct lwes_event_type_db *db, const char *event, const char *field, const char *type,
                                        LWES_INT_32 flags, LWES_INT_16 array_size, LWES_INT_16 string_size);
int lwes_event_type_db_check_for_event(struct lwes_event_type_db *db, const char *event);
int lwes_event_type_db_check_for_attribute(struct lwes_event_type_db *db, const char *field, const char *event);
int lwes_event_type_db_check_for_type(struct lwes_event_type_db *db, LWES_BYTE type, const char *field, const char *event);
const struct lwes_event_field_db_attribute *lwes_event_type_db_lookup_attr(struct lwes_event_type_db *db, const char *field,
                                                                           const char *event);

/* Events. The members are for reading only. */

struct lwes_event {
  char *eventName;
  LWES_U_INT_16 number_of_attributes;
  struct lwes_event_type_db *type_db;
  struct lwes_hash *attributes; /* of struct lwes_event_attribute */
};
struct lwes_event_attribute {
  LWES_BYTE type;
  void *value;
  LWES_U_INT_16 array_len;
};
struct lwes_event_enumeration {
  struct lwes_hash_enumeration hash_enum;
};
struct lwes_event_deserialize_tmp {
  char tmp_string[SHORT_STRING_MAX + 1], tmp_string_long[LONG_STRING_MAX + 1];
};

/* `db` may be NULL. */
struct lwes_event *lwes_event_create(struct lwes_event_type_db *db, const char *name);
struct lwes_event *lwes_event_create_with_encoding(struct lwes_event_type_db *db, const char *name, LWES_INT_16 encoding);
struct lwes_event *lwes_event_create_no_name(struct lwes_event_type_db *db);
int lwes_event_destroy(struct lwes_event *event);
int lwes_event_set_name(struct lwes_event *event, const char *name);
int lwes_event_get_name(struct lwes_event *event, char **name);
int lwes_event_set_encoding(struct lwes_event *event, LWES_INT_16 encoding);
int lwes_event_get_encoding(struct lwes_event *event, LWES_INT_16 *encoding);
int lwes_event_get_number_of_attributes(struct lwes_event *event, LWES_U_INT_16 *count);
int lwes_event_keys(struct lwes_event *event, struct lwes_event_enumeration *keys);
int lwes_event_enumeration_next_element(struct lwes_event_enumeration *keys, const char **name, LWES_TYPE *type); /* 0 at the end */

/* A setter returns the count of fields; -1 if the ESF lacks the field, or -2 if it has another type.
 * A getter returns 0, or -1 if the field is absent or of another type. */
#define LWES_ARRAYS_(ARRAY, Element)                                                                    \
  int lwes_event_set_##ARRAY(struct lwes_event *event, const char *name, LWES_U_INT_16 n, Element *items); \
  int lwes_event_get_##ARRAY(struct lwes_event *event, const char *name, LWES_U_INT_16 *n, Element **items);
#define LWES_FIELDS_(X, token)                                                          \
  int lwes_event_set_##X(struct lwes_event *event, const char *name, LWES_##X value);  \
  int lwes_event_get_##X(struct lwes_event *event, const char *name, LWES_##X *value); \
  LWES_ARRAYS_(X##_ARRAY, LWES_##X) LWES_ARRAYS_(N_##X##_ARRAY, LWES_##X *)
LWES_FIXED_TYPES_(LWES_FIELDS_)
int lwes_event_set_STRING(struct lwes_event *event, const char *name, const char *value);
int lwes_event_get_STRING(struct lwes_event *event, const char *name, char **value);
LWES_ARRAYS_(STRING_ARRAY, char *)
LWES_ARRAYS_(N_STRING_ARRAY, char *)
int lwes_event_set_U_INT_64_w_string(struct lwes_event *event, const char *name, const char *hexadecimal);
int lwes_event_set_INT_64_w_string(struct lwes_event *event, const char *name, const char *hexadecimal);
int lwes_event_set_IP_ADDR_w_string(struct lwes_event *event, const char *name, const char *dotted);
int lwes_event_set_array(struct lwes_event *event, const char *name, LWES_TYPE type, LWES_U_INT_16 n, void *items);
int lwes_event_get_array(struct lwes_event *event, const char *name, LWES_TYPE type, LWES_U_INT_16 *n, void **items);
int lwes_event_set_nullable_array(struct lwes_event *event, const char *name, LWES_TYPE type, LWES_U_INT_16 n, void *items);
int lwes_event_get_nullable_array(struct lwes_event *event, const char *name, LWES_TYPE type, LWES_U_INT_16 *n, void **items);

/* These return the bytes written or read. The event to read into must have no name yet. */
int lwes_event_to_bytes(struct lwes_event *event, LWES_BYTE_P bytes, size_t size, size_t offset);
int lwes_event_from_bytes(struct lwes_event *event, LWES_BYTE_P bytes, size_t size, size_t offset,
                          struct lwes_event_deserialize_tmp *scratch);
int lwes_event_from_bytes_lax(struct lwes_event *event, LWES_U_INT_16 *claimed, LWES_BYTE_P bytes, size_t size, size_t offset,
                              struct lwes_event_deserialize_tmp *scratch);
/* Adds those of ReceiptTime, SenderIP and SenderPort that the event lacks. */
int lwes_event_add_headers(LWES_BYTE_P bytes, size_t size, size_t *used, LWES_INT_64 time, LWES_IP_ADDR ip, LWES_U_INT_16 port);

int lwes_event_to_stream(struct lwes_event *event, FILE *stream);
int lwes_event_attribute_to_stream(struct lwes_event_attribute *attribute, FILE *stream);
int lwes_typed_value_to_stream(LWES_TYPE type, void *value, FILE *stream);
int lwes_typed_array_to_stream(LWES_TYPE type, void *items, int n, FILE *stream);

/* Single values. These move `*offset` on, and return 0 on failure. */

#define LWES_MARSHALLING_(X, token)                                                      \
  int marshall_##X(LWES_##X value, LWES_BYTE_P bytes, size_t size, size_t *offset);     \
  int unmarshall_##X(LWES_##X *value, LWES_BYTE_P bytes, size_t size, size_t *offset);
LWES_FIXED_TYPES_(LWES_MARSHALLING_)
int marshall_SHORT_STRING(const char *text, LWES_BYTE_P bytes, size_t size, size_t *offset);
int marshall_LONG_STRING(const char *text, LWES_BYTE_P bytes, size_t size, size_t *offset);
int unmarshall_SHORT_STRING(char *text, size_t room, LWES_BYTE_P bytes, size_t size, size_t *offset);
int unmarshall_LONG_STRING(char *text, size_t room, LWES_BYTE_P bytes, size_t size, size_t *offset);
int unmarshall_string(char *text, size_t room, int length_bits, LWES_BYTE_P bytes, size_t size, size_t *offset);
int marshall_generic(LWES_BYTE type, void *value, LWES_BYTE_P bytes, size_t size, size_t *offset);
int unmarshall_generic(LWES_BYTE type, void *value, size_t room, LWES_BYTE_P bytes, size_t size, size_t *offset);
int marshall_array_attribute(struct lwes_event_attribute *array, LWES_BYTE_P bytes, size_t size, size_t *offset);
/* The caller sets `array->type`, and frees `array->value`. */
int unmarshall_array_attribute(struct lwes_event_attribute *array, LWES_BYTE_P bytes, size_t size, size_t *offset);

/* Sockets. Addresses are numeric IPv4, and `interface` may be NULL. For an address that is not a
 * group, receiving is from all of the machine's addresses. */

struct lwes_net_connection {
  int socketfd;
  struct sockaddr_in ip_addr;
  struct ip_mreq mreq;
  struct sockaddr_in sender_ip_addr;
  socklen_t sender_ip_socket_size;
  int is_multicast, has_joined, has_bound;
};

int lwes_net_open(struct lwes_net_connection *net, const char *address, const char *interface, int port);
int lwes_net_close(struct lwes_net_connection *net);
int lwes_net_get_ttl(struct lwes_net_connection *net);
int lwes_net_set_ttl(struct lwes_net_connection *net, int ttl);
int lwes_net_get_rcvbuf(struct lwes_net_connection *net);
int lwes_net_set_rcvbuf(struct lwes_net_connection *net, int size);
int lwes_net_get_sock_fd(struct lwes_net_connection *net);
int lwes_net_is_multicast(struct lwes_net_connection *net);
int lwes_net_send_bytes(struct lwes_net_connection *net, LWES_BYTE_P bytes, size_t size);
int lwes_net_sendto_bytes(struct lwes_net_connection *net, const char *address, const char *interface, int port, LWES_BYTE_P bytes,
                          size_t size);
int lwes_net_recv_bind(struct lwes_net_connection *net);
int lwes_net_recv_bytes(struct lwes_net_connection *net, LWES_BYTE_P bytes, size_t size);
int lwes_net_recv_bytes_by(struct lwes_net_connection *net, LWES_BYTE_P bytes, size_t size, unsigned timeout_ms);

/* Emitters. Emitting returns 0; -1 if the event cannot be encoded, or -2 if it cannot be sent. */

struct lwes_emitter {
  struct lwes_net_connection connection;
  LWES_BYTE_P buffer;
  LWES_INT_64 count, count_since_last_beat, sequence;
  LWES_INT_16 frequency;
  LWES_BOOLEAN emitHeartbeat;
  time_t last_beat_time;
};

struct lwes_emitter *lwes_emitter_create(const char *address, const char *interface, LWES_U_INT_32 port, LWES_BOOLEAN heartbeat,
                                         LWES_INT_16 seconds);
struct lwes_emitter *lwes_emitter_create_with_ttl(const char *address, const char *interface, LWES_U_INT_32 port,
                                                  LWES_BOOLEAN heartbeat, LWES_INT_16 seconds, LWES_U_INT_32 ttl);
int lwes_emitter_emit(struct lwes_emitter *emitter, struct lwes_event *event);
int lwes_emitter_emitto(const char *address, const char *interface, LWES_U_INT_32 port, struct lwes_emitter *emitter,
                        struct lwes_event *event);
int lwes_emitter_emit_bytes(struct lwes_emitter *emitter, LWES_BYTE_P bytes, size_t size); /* returns the size */
int lwes_emitter_destroy(struct lwes_emitter *emitter);

/* Listeners. Receiving returns the size; -2 on a timeout, a signal or a socket's error. */

struct lwes_listener {
  struct lwes_net_connection connection;
  struct lwes_event_deserialize_tmp *dtmp;
  LWES_BYTE_P buffer;
};

struct lwes_listener *lwes_listener_create(const char *address, const char *interface, LWES_U_INT_32 port);
int lwes_listener_recv(struct lwes_listener *listener, struct lwes_event *nameless);
int lwes_listener_recv_by(struct lwes_listener *listener, struct lwes_event *nameless, unsigned timeout_ms);
int lwes_listener_recv_bytes(struct lwes_listener *listener, LWES_BYTE_P bytes, size_t size);
int lwes_listener_recv_bytes_by(struct lwes_listener *listener, LWES_BYTE_P bytes, size_t size, unsigned timeout_ms);
int lwes_listener_recv_process_event(struct lwes_listener *listener, struct lwes_event *nameless, int size);
int lwes_listener_add_header_fields(struct lwes_listener *listener, LWES_BYTE_P bytes, size_t size, size_t *used);
int lwes_listener_event_has_name(LWES_BYTE_P bytes, size_t size, const char *name); /* 0 if it has */
int lwes_listener_destroy(struct lwes_listener *listener);

/* Time */

LWES_INT_64 currentTimeMillisLongLong(void);
void convertUnixLongLongTimeToTimeval(LWES_INT_64 milliseconds, struct timeval *converted);

#ifdef __cplusplus
}
#endif
#endif
