// One end of a crossing, on any wire. Every listener is on its usual port, so this needs a network of its own.
#pragma once

#include <bellwire.h>

#include <functional>
#include <string>
#include <string_view>
#include <vector>

// Numbers start here, so that all have the same length.
constexpr long FIRST = 1000000000;

// An event's fields, besides its number `n`.
struct Content {
  int from;
  double price;
  std::string region, note;
  std::vector<double> samples;

  std::string json() const;
};

// Publishes `count` events, numbered on from `first`.
using Send = std::function<void(long first, int count)>;
// Takes an event's `n` and `from`.
using Take = std::function<void(long n, long from)>;

[[noreturn]] void fail(std::string_view why);
void set_number(char *json, long n);
void take_json(std::string_view text, const Take &take);

// The broker in this process, if there is one.
extern Bellwire embedded;

// `name` is what that wire calls the subject. A receiver returns once it has subscribed, and goes on in another thread.
using Sender = Send(const std::string &name, const Content &content);
using Receiver = void(const std::string &name, Take take);
Sender aw_sender, corba_sender, http_sender, local_sender, lwes_sender, nats_sender, xmlblaster_sender;
Receiver aw_receiver, corba_receiver, gateway_receiver, http_receiver, local_receiver, lwes_receiver, nats_receiver,
    xmlblaster_receiver;
