// The ends that use omniORB: a channel's supplier and consumer, and a gateway callback.
#include <COS/CosEventChannelAdmin.hh>
#include <COS/CosNotification.hh>

#include "CiscoEventGateway.hh"
#include "ends.h"
#include "reading.hh"

static CORBA::Object_ptr object(const std::string &key) {
  static CORBA::ORB_ptr orb = [] {
    int count = 0;
    const char *options[][2] = {{"endPoint", "giop:tcp:127.0.0.1:0"}, {nullptr, nullptr}};
    CORBA::ORB_ptr made = CORBA::ORB_init(count, nullptr, "omniORB4", options);
    PortableServer::POA::_narrow(made->resolve_initial_references("RootPOA"))->the_POAManager()->activate();
    return made;
  }();
  return orb->string_to_object(("corbaloc::1.2@127.0.0.1:2809/" + key).c_str());
}

static CosEventChannelAdmin::EventChannel_ptr channel(const std::string &name) {
  return CosEventChannelAdmin::EventChannel::_narrow(object(name));
}

// A sender's number is as wide as its wire has made it.
static void take_fields(const CORBA::Any &number, const CORBA::Any &sender, const Take &take) {
  CORBA::LongLong n = 0, from = -1;
  CORBA::Long narrow;
  number >>= n;
  if (sender >>= narrow) from = narrow;
  else sender >>= from;
  take(n, from);
}

Send corba_sender(const std::string &name, const Content &content) {
  auto proxy = channel(name)->for_suppliers()->obtain_push_consumer();
  proxy->connect_push_supplier(CosEventComm::PushSupplier::_nil());
  Reading reading{0, content.from, content.price, content.region.c_str(), content.note.c_str(), {}};
  reading.samples.length(content.samples.size());
  std::copy(content.samples.begin(), content.samples.end(), reading.samples.get_buffer());
  return [=](long first, int count) mutable {
    for (reading.n = first; reading.n < first + count; reading.n++) {
      CORBA::Any any;
      any <<= reading;
      proxy->push(any);
    }
  };
}

void corba_receiver(const std::string &name, Take take) {
  struct Consumer : POA_CosEventComm::PushConsumer {
    Take take;
    const Reading no_reading{};
    const CosNotification::PropertySeq no_fields;
    explicit Consumer(Take taker) : take(taker) {}
    void push(const CORBA::Any &any) override {
      const Reading *reading = &no_reading;
      const CosNotification::PropertySeq *fields = &no_fields;
      if (any >>= reading) take(reading->n, reading->from);
      else if (any >>= fields) take_fields((*fields)[0].value, (*fields)[1].value, take);
      else fail("an any is of another type");
    }
    void disconnect_push_consumer() override { fail("the consumer was disconnected"); }
  };
  auto proxy = channel(name)->for_consumers()->obtain_push_supplier();
  proxy->connect_push_consumer((new Consumer(take))->_this());
}

void gateway_receiver(const std::string &name, Take take) {
  struct Callback : POA_CiscoEventGateway::Callback {
    Take take;
    explicit Callback(Take taker) : take(taker) {}
    void deliverEvents(const CiscoEventGateway::EventSeq &events) override {
      for (CORBA::ULong index = 0; index < events.length(); index++)
        take_fields(events[index].msg.fields[0].data, events[index].msg.fields[1].data, take);
    }
  };
  auto gateway = CiscoEventGateway::EventGateway::_narrow(object("EventGateway"));
  gateway->beginDelivery(gateway->registerCallback((new Callback(take))->_this(), 3), name.c_str());
}
