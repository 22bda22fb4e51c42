// An omniORB program with an event channel inside it, and one supplier and one consumer of its own.
#include <eOrb/EORB/EventService.h>

#include <future>
#include <iostream>

struct FirstNumber : POA_CosEventComm::PushConsumer {
  std::promise<CORBA::Long> received;

  void push(const CORBA::Any &event) override {
    CORBA::Long number = 0;
    if (event >>= number) received.set_value(number);
  }

  void disconnect_push_consumer() override {}
};

int main(int argc, char **argv) {
  CORBA::ORB_var orb = CORBA::ORB_init(argc, argv);
  CORBA::Object_var root = orb->resolve_initial_references("RootPOA");
  PortableServer::POA_var poa = PortableServer::POA::_narrow(root);
  PortableServer::POAManager_var(poa->the_POAManager())->activate();

  EORB::EventService::Config config;
  config.qosProxyMaxSize = 100;
  config.qosProxyPushMode = EORB::EventService::REJECT;
  CosEventChannelAdmin::EventChannel_var channel = EORB::EventService::init(orb, poa, config);

  using namespace CosEventChannelAdmin;
  FirstNumber consumer;
  ProxyPushSupplier_var output = ConsumerAdmin_var(channel->for_consumers())->obtain_push_supplier();
  output->connect_push_consumer(CosEventComm::PushConsumer_var(consumer._this()));
  ProxyPushConsumer_var input = SupplierAdmin_var(channel->for_suppliers())->obtain_push_consumer();
  input->connect_push_supplier(CosEventComm::PushSupplier::_nil());

  CORBA::Any event;
  event <<= CORBA::Long(42);
  input->push(event);
  std::cout << consumer.received.get_future().get() << std::endl;
  channel->destroy();
  orb->destroy();
}
