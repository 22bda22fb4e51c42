// Prints the events on a subject, and misses none while it is not running.
//
//   omniidl -bcxx -Wba CiscoEventGateway.idl
//   g++ -I. -o subscriber subscriber.cc CiscoEventGateway{SK,DynSK}.cc $(pkg-config --libs omniDynamic4)
//   ./subscriber corbaloc::127.0.0.1:2809/EventGateway 'alarms.>' callback.id
#include <omniORB4/CORBA.h>

#include <fstream>
#include <iostream>

#include "CiscoEventGateway.hh"

using namespace CiscoEventGateway;

constexpr CORBA::Long ONE_DAY = 24 * 60 * 60;

struct EventPrinter : POA_CiscoEventGateway::Callback {
  void deliverEvents(const EventSeq &events) override {
    for (CORBA::ULong event = 0; event < events.length(); event++) {
      std::cout << events[event].subject;
      const MsgFieldSeq &fields = events[event].msg.fields;
      for (CORBA::ULong field = 0; field < fields.length(); field++) {
        const char *text = "";
        CORBA::LongLong number = 0;
        std::cout << ' ' << fields[field].name;
        if (fields[field].data >>= text) std::cout << '=' << text;
        if (fields[field].data >>= number) std::cout << '=' << number;
      }
      std::cout << std::endl;
    }
  }
};

int main(int argc, char **argv) try {
  CORBA::ORB_var orb = CORBA::ORB_init(argc, argv);
  if (argc != 4) {
    std::cerr << "usage: subscriber GATEWAY SUBJECT ID_FILE\n";
    return 2;
  }
  CORBA::Object_var object = orb->string_to_object(argv[1]);
  EventGateway_var gateway = EventGateway::_narrow(object);
  if (CORBA::is_nil(gateway)) {
    std::cerr << argv[1] << " is not an event gateway\n";
    return 1;
  }
  object = orb->resolve_initial_references("RootPOA");
  PortableServer::POA_var poa = PortableServer::POA::_narrow(object);
  PortableServer::POAManager_var(poa->the_POAManager())->activate();
  EventPrinter printer;
  Callback_var callback = printer._this();

  std::string stored;
  std::ifstream(argv[3]) >> stored;
  CORBA::String_var id;
  try {
    id = gateway->reregisterCallback(stored.c_str(), callback, ONE_DAY);
  } catch (const InvalidCallbackId &) {
    id = gateway->registerCallback(callback, ONE_DAY);
    std::ofstream(argv[3]) << id.in() << '\n';
  }
  gateway->beginDelivery(id, argv[2]);
  std::cerr << "listening to " << argv[2] << std::endl;
  orb->run();
} catch (const CORBA::Exception &exception) {
  std::cerr << exception._name() << '\n';
  return 1;
}
