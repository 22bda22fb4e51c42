// Registers with the event gateway for "load", says so, and then times COUNT events from the first.
//
//   gatewayload GATEWAY COUNT
#include <omniORB4/CORBA.h>

#include <chrono>
#include <iostream>

#include "CiscoEventGateway.hh"

using Clock = std::chrono::steady_clock;

struct Counter : POA_CiscoEventGateway::Callback {
  long wanted = 0, seen = 0;
  Clock::time_point start;

  void deliverEvents(const CiscoEventGateway::EventSeq &events) override {
    if (!seen) start = Clock::now();
    if ((seen += events.length()) < wanted) return;
    std::cout << "{\"per_s\": " << seen / std::chrono::duration<double>(Clock::now() - start).count() << '}' << std::endl;
    std::_Exit(0);
  }
};

int main(int argc, char **argv) {
  CORBA::ORB_var orb = CORBA::ORB_init(argc, argv);
  PortableServer::POA::_narrow(orb->resolve_initial_references("RootPOA"))->the_POAManager()->activate();
  auto gateway = CiscoEventGateway::EventGateway::_narrow(orb->string_to_object(argv[1]));
  Counter counter;
  counter.wanted = std::stol(argv[2]);
  gateway->beginDelivery(gateway->registerCallback(counter._this(), 60), "load");
  std::cout << "ready" << std::endl;
  orb->run();
}
