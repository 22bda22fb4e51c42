/* The webMethods Broker's C API, from Bellwire. Link with `pkg-config --libs bellwire`.
 *
 * A program recompiles against this header. The constants' values are our own, since the
 * original's are not public. Any thread may call any function. What a comment says to free is
 * released with free().
 */
#ifndef BELLWIRE_AWEB_H
#define BELLWIRE_AWEB_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* These are handles. One that has been deleted gives an error. */
typedef struct BrokerClient_ *BrokerClient;
typedef struct BrokerEvent_ *BrokerEvent;
typedef struct BrokerError_ *BrokerError;
/* Always NULL. */
typedef struct BrokerConnectionDescriptor_ *BrokerConnectionDescriptor;

typedef char BrokerBoolean;
typedef int64_t BrokerLong;
typedef int64_t NativeLong;
/* A UTF-16 unit. */
typedef unsigned short charUC;

/* In UTC. An empty date is all zeros. */
typedef struct BrokerDate {
  short year, month, day, hour, min, sec, msec;
  BrokerBoolean is_date_and_time;
} BrokerDate;

typedef struct BrokerSubscription {
  int sub_id;
  char *event_type_name;
  char *filter;
} BrokerSubscription;

/* It returns 1 to acknowledge the event, which the library deletes afterwards. */
typedef BrokerBoolean (*BrokerCallback)(BrokerClient client, BrokerEvent event, void *client_data);

#define AW_NO_ERROR ((BrokerError)0)
#define AW_INFINITE (-1)
#define AW_ENTIRE_SEQUENCE (-1)

enum {
  AW_ERROR_BAD_STATE = 1,
  AW_ERROR_BROKER_FAILURE,
  AW_ERROR_BROKER_NOT_RUNNING,
  AW_ERROR_CLIENT_CONTENTION,
  AW_ERROR_CLIENT_EXISTS,
  AW_ERROR_CONNECTION_CLOSED,
  AW_ERROR_FIELD_NOT_FOUND,
  AW_ERROR_FIELD_TYPE_MISMATCH,
  AW_ERROR_FORMAT,
  AW_ERROR_HOST_NOT_FOUND,
  AW_ERROR_INCOMPATIBLE_VERSION,
  AW_ERROR_INTERRUPTED,
  AW_ERROR_INVALID_ACKNOWLEDGEMENT,
  AW_ERROR_INVALID_CLIENT,
  AW_ERROR_INVALID_CLIENT_ID,
  AW_ERROR_INVALID_DESCRIPTOR,
  AW_ERROR_INVALID_EVENT,
  AW_ERROR_INVALID_EVENT_TYPE_NAME,
  AW_ERROR_INVALID_FIELD_NAME,
  AW_ERROR_INVALID_PORT,
  AW_ERROR_INVALID_SUBSCRIPTION,
  AW_ERROR_NO_MEMORY,
  AW_ERROR_NO_PERMISSION,
  AW_ERROR_NULL_PARAM,
  AW_ERROR_OUT_OF_RANGE,
  AW_ERROR_TIMEOUT,
  AW_ERROR_UNKNOWN,
  AW_ERROR_UNKNOWN_CLIENT_GROUP,
  AW_ERROR_UNKNOWN_CLIENT_ID,
  AW_ERROR_UNKNOWN_EVENT_TYPE,
  /* Programs may name these, but they are never returned. */
  AW_ERROR_COMM_FAILURE = 100,
  AW_ERROR_CORRUPT,
  AW_ERROR_FILTER_PARSE,
  AW_ERROR_FILTER_RUNTIME,
  AW_ERROR_INVALID_TYPE,
  AW_ERROR_NOT_IMPLEMENTED,
  AW_ERROR_PROTOCOL,
  AW_ERROR_SECURITY,
  AW_ERROR_SUBSCRIPTION_EXISTS,
  AW_ERROR_UNKNOWN_BROKER_NAME
};

/* Errors. Each thread has a current one, which its next error overwrites, text and all. */
char *awErrorToString(BrokerError error);
char *awErrorToCompleteString(BrokerError error);
int awGetErrorCode(BrokerError error);
int awGetErrorMinorCode(BrokerError error);
/* Delete a copy, or give it back with awSetCurrentError. */
BrokerError awCopyError(BrokerError error);
void awDeleteError(BrokerError copy);
void awSetCurrentError(BrokerError copy);

/* Clients. `host` is the NATS listener, as host or host:port. A NULL id is made up. */
BrokerError awNewBrokerClient(const char *host, const char *broker, const char *client_id, const char *group,
                              const char *application, BrokerConnectionDescriptor descriptor, BrokerClient *client);
BrokerError awNewOrReconnectBrokerClient(const char *host, const char *broker, const char *client_id, const char *group,
                                         const char *application, BrokerConnectionDescriptor descriptor,
                                         BrokerClient *client);
BrokerError awReconnectBrokerClient(const char *host, const char *broker, const char *client_id,
                                    BrokerConnectionDescriptor descriptor, BrokerClient *client);
/* Both end the handle, even if they fail. */
BrokerError awDisconnectClient(BrokerClient client);
BrokerError awDestroyClient(BrokerClient client);
/* Free the id. */
BrokerError awGetClientId(BrokerClient client, char **client_id);
#define awGetClientID awGetClientId
int awGetDefaultBrokerPort(void);
BrokerError awInitForThreads(void);
BrokerError awCanPublish(BrokerClient client, const char *type, BrokerBoolean *answer);
BrokerError awCanSubscribe(BrokerClient client, const char *type, BrokerBoolean *answer);

/* Subscriptions. A type may be `*` or `Scope::*`, and a filter NULL. */
BrokerError awNewSubscription(BrokerClient client, const char *type, const char *filter);
BrokerError awNewSubscriptionWithId(BrokerClient client, int id, const char *type, const char *filter);
BrokerError awNewSubscriptionFromStruct(BrokerClient client, const BrokerSubscription *subscription);
BrokerError awCancelSubscription(BrokerClient client, const char *type, const char *filter);
BrokerError awCancelSubscriptionFromStruct(BrokerClient client, const BrokerSubscription *subscription);
BrokerError awDoesSubscriptionExist(BrokerClient client, const char *type, const char *filter, BrokerBoolean *answer);
BrokerError awMakeUniqueSubId(BrokerClient client, int *id);

/* Callbacks. The general one must be registered first. */
BrokerError awRegisterCallback(BrokerClient client, BrokerCallback callback, void *client_data);
BrokerError awRegisterCallbackForSubId(BrokerClient client, int id, BrokerCallback callback, void *client_data);
BrokerError awRegisterCallbackForTag(BrokerClient client, int tag, BrokerBoolean cancel_when_done,
                                     BrokerCallback callback, void *client_data);
BrokerError awCancelCallbacks(BrokerClient client);
BrokerError awCancelCallbackForSubId(BrokerClient client, int id);
BrokerError awCancelCallbackForTag(BrokerClient client, int tag);
BrokerError awDispatch(int msecs);
BrokerError awMainLoop(void);
BrokerError awThreadedCallbacks(BrokerBoolean on);
/* A signal handler may call these three. With nothing to end, each ends the next such call. */
BrokerError awStopMainLoop(void);
BrokerError awInterruptDispatch(void);
BrokerError awInterruptGetEvents(BrokerClient client);

/* Fetching, which first acknowledges all that came before, or through `seqn` (0 for all, -1 for none).
 * Delete each event, and free an array. */
BrokerError awGetEvent(BrokerClient client, int msecs, BrokerEvent *event);
BrokerError awGetEvents(BrokerClient client, int max, int msecs, int *n, BrokerEvent **events);
BrokerError awGetEventsWithAck(BrokerClient client, int max, BrokerLong seqn, int msecs, int *n, BrokerEvent **events);
BrokerError awAcknowledge(BrokerClient client, BrokerLong seqn);
BrokerError awAcknowledgeThrough(BrokerClient client, BrokerLong seqn);

/* Events. One that is made with a NULL client is unchecked until it is sent. */
BrokerError awNewBrokerEvent(BrokerClient client, const char *type, BrokerEvent *event);
BrokerEvent awCopyEvent(BrokerEvent event);
void awDeleteEvent(BrokerEvent event);
BrokerError awClearEvent(BrokerEvent event);
/* Free these two strings. */
char *awGetEventTypeName(BrokerEvent event);
char *awEventToString(BrokerEvent event);
/* The event owns the array. */
int *awGetSubscriptionIds(BrokerEvent event, int *n);
BrokerError awSetEventTag(BrokerEvent event, int tag);
BrokerError awGetEventTag(BrokerEvent event, int *tag);
BrokerError awSetEventPublishSequenceNumber(BrokerEvent event, BrokerLong seqn);
BrokerLong awGetEventReceiptSequenceNumber(BrokerEvent event);

/* Fields, by names such as `a.b[2]` and `_env.tag`. Free a string that is got. Free an array that is got, and not
 * its strings, which are in the same block. */
#define BELLWIRE_FIELD(Name, Suffix, Got, Given)                                                                      \
  BrokerError awGet##Name##Field##Suffix(BrokerEvent event, const char *name, Got *value);                            \
  BrokerError awSet##Name##Field##Suffix(BrokerEvent event, const char *name, Given value);                           \
  BrokerError awGet##Name##SeqField##Suffix(BrokerEvent event, const char *name, int offset, int max, int *n,         \
                                            Got **values);                                                            \
  BrokerError awSet##Name##SeqField##Suffix(BrokerEvent event, const char *name, int src_offset, int dest_offset,     \
                                            int n, Got const *values);
BELLWIRE_FIELD(Boolean, , BrokerBoolean, BrokerBoolean)
BELLWIRE_FIELD(Byte, , char, char)
BELLWIRE_FIELD(Char, , char, char)
BELLWIRE_FIELD(Short, , short, short)
BELLWIRE_FIELD(Integer, , int, int)
BELLWIRE_FIELD(Long, , BrokerLong, BrokerLong)
BELLWIRE_FIELD(Long, Native, NativeLong, NativeLong)
BELLWIRE_FIELD(Float, , float, float)
BELLWIRE_FIELD(Double, , double, double)
BELLWIRE_FIELD(String, , char *, const char *)
BELLWIRE_FIELD(Date, , BrokerDate, BrokerDate)
BELLWIRE_FIELD(UCChar, , charUC, charUC)
BELLWIRE_FIELD(UCString, , charUC *, const charUC *)
#undef BELLWIRE_FIELD
BrokerError awGetSequenceFieldSize(BrokerEvent event, const char *name, int *size);
BrokerError awSetSequenceFieldSize(BrokerEvent event, const char *name, int size);
BrokerError awClearEventField(BrokerEvent event, const char *name);

/* Sending. If any event of a batch is not valid, none is sent. */
BrokerError awPublishEvent(BrokerClient client, BrokerEvent event);
BrokerError awPublishEvents(BrokerClient client, int n, const BrokerEvent *events);
BrokerError awDeliverEvent(BrokerClient client, const char *dest_id, BrokerEvent event);
BrokerError awDeliverEvents(BrokerClient client, const char *dest_id, int n, const BrokerEvent *events);
BrokerError awGetClientLastPublishSequenceNumber(BrokerClient client, BrokerLong *seqn);

/* Requests, which run other events' callbacks while they wait. If the time ends after some replies, they give those. */
int awMakeTag(BrokerClient client);
BrokerError awPublishRequestAndWait(BrokerClient client, BrokerEvent request, int msecs, int *n, BrokerEvent **replies);
BrokerError awDeliverRequestAndWait(BrokerClient client, const char *dest_id, BrokerEvent request, int msecs, int *n,
                                    BrokerEvent **replies);
BrokerError awDeliverReplyEvent(BrokerClient client, BrokerEvent request, BrokerEvent reply);
BrokerError awDeliverReplyEvents(BrokerClient client, BrokerEvent request, int n, const BrokerEvent *replies);
BrokerError awDeliverErrorReplyEvent(BrokerClient client, BrokerEvent request, BrokerEvent reply);
BrokerError awDeliverNullReplyEvent(BrokerClient client, BrokerEvent request, const char *type, BrokerLong seqn);
BrokerError awDeliverAckReplyEvent(BrokerClient client, BrokerEvent request, BrokerLong seqn);
BrokerBoolean awIsLastReplyEvent(BrokerEvent event);
BrokerBoolean awIsNullReplyEvent(BrokerEvent event);
BrokerBoolean awIsAckReplyEvent(BrokerEvent event);
BrokerBoolean awIsErrorReplyEvent(BrokerEvent event);

/* Longs and dates. The buffer has 24 bytes. */
BrokerLong awBrokerLongFromString(const char *text);
char *awBrokerLongToString(BrokerLong number, char *buffer);
NativeLong awBrokerToNativeLong(BrokerLong number);
void awSetBrokerLong(BrokerLong *number, int high, int low);
void awGetBrokerLong(const BrokerLong *number, int *high, int *low);
BrokerDate *awNewBrokerDate(int year, int month, int day, int hour, int min, int sec, int msec);
BrokerDate *awNewEmptyBrokerDate(void);
void awDeleteDate(BrokerDate *date);

#ifdef __cplusplus
}
#endif
#endif
