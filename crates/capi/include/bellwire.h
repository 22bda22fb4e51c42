/* A Bellwire broker inside a C program. Link with `pkg-config --libs bellwire`.
 *
 * A function that fails returns NULL or -1, and bellwire_error says why. Any thread may call any
 * function. The library installs no signal handlers, and prints nothing.
 */
#ifndef BELLWIRE_H
#define BELLWIRE_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* These are handles. One that has ended gives an error. */
typedef struct Bellwire_ *Bellwire;
typedef struct BellwireSubscription_ *BellwireSubscription;

/* A member that is zero leaves the file's setting, or the default. */
typedef struct BellwireConfig {
  /* A TOML settings file. */
  const char *file;
  /* Listeners, each as host:port. Port 0 is any free one. By default there are none. */
  const char *corba, *nats, *lwes, *xmlblaster;
  /* With none, nothing is kept on disk. */
  const char *data_dir;
  unsigned threads;
  /* The CORBA channel's master queue and each consumer's, in events, and whether each refuses when it is full. */
  size_t channel_max_size, proxy_max_size;
  int channel_rejects, proxy_rejects;
} BellwireConfig;

/* It lasts for one call. A typed body is JSON, and a NUL that is not counted follows any body. */
typedef struct BellwireEvent {
  const char *subject;
  const char *body;
  size_t size;
} BellwireEvent;

/* What a driver's functions return. After BELLWIRE_RETRY the same event comes again, with longer and longer pauses. */
enum { BELLWIRE_DELIVERED, BELLWIRE_RETRY, BELLWIRE_REFUSED, BELLWIRE_GONE };

typedef struct BellwireDriver {
  int (*deliver)(const BellwireEvent *event, void *data);
  /* Checks that the receiver is there. It may be NULL. */
  int (*ping)(void *data);
  void *data;
} BellwireDriver;

/* Why this thread's last call failed. */
const char *bellwire_error(void);

/* `config` may be NULL. */
Bellwire bellwire_start(const BellwireConfig *config);
/* Delivers what is queued, and waits for every callback to return. So a callback cannot call it.
 * If the broker had failed, it is stopped all the same, and this fails with the cause. */
int bellwire_stop(Bellwire broker);

/* The CORBA channel's reference, and the host:port for awNewBrokerClient. Both last until the broker stops. */
const char *bellwire_ior(Bellwire broker);
const char *bellwire_nats_address(Bellwire broker);

/* It waits while queues are full, and until the event is on disk if a durable subscriber wants it. */
int bellwire_publish(Bellwire broker, const char *subject, const void *body, size_t size);

/* Each has a thread of its own, which calls it with one event at a time. `filter` may be NULL. */
BellwireSubscription bellwire_subscribe(Bellwire broker, const char *pattern, const char *filter,
                                        void (*callback)(const BellwireEvent *event, void *data), void *data);
BellwireSubscription bellwire_add_driver(Bellwire broker, const char *pattern, const char *filter,
                                         const BellwireDriver *driver);
/* Drops what is queued, counted, and waits for a call on another thread to return. */
int bellwire_unsubscribe(BellwireSubscription subscription);

#ifdef __cplusplus
}
#endif
#endif
