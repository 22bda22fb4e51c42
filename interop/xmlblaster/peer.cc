// An omniORB callback, and a client: peer COUNT [AUTH_SERVER_IOR].
// It prints the callback's reference and then each update's content, and dies when it is offered more than COUNT.
#include <unistd.h>

#include <iostream>
#include <string>

#include "blaster.hh"

using namespace serverIdl;

struct Receiver : POA_clientIdl::BlasterCallback {
  int left = 0;

  Strings *update(const char *session, const Units &all) override {
    for (CORBA::ULong index = 0; index < all.length(); index++) {
      std::string content(reinterpret_cast<const char *>(all[index].content.get_buffer()), all[index].content.length());
      if (content == "refuse") throw XmlBlasterException("user.update.error", "", "", "", "no", "", "", "", "", "", "");
      if (left-- == 0 || std::string(session) != "cb-secret") _exit(0);
      std::cout << content << std::endl;
    }
    return new Strings;
  }

  char *ping(const char *) override { return CORBA::string_dup(""); }
};

static Units units(const std::string &content) {
  Units all;
  all.length(1);
  all[0].key = "<key oid='corba'/>";
  all[0].content.length(content.size());
  content.copy(reinterpret_cast<char *>(all[0].content.get_buffer()), content.size());
  return all;
}

static void use(CORBA::ORB_ptr orb, const char *ior, const std::string &callback) {
  authenticateIdl::AuthServer_var auth = authenticateIdl::AuthServer::_narrow(orb->string_to_object(ior));
  std::string welcome = auth->connect(("<qos><callback type='IOR' sessionId='cb-secret'>" + callback + "</callback></qos>").c_str());
  std::string rest = welcome.substr(welcome.find("IOR:", welcome.find("<serverRef")));
  Server_var server = Server::_narrow(orb->string_to_object(rest.substr(0, rest.find('<')).c_str()));
  server->subscribe("<key oid='corba'/>", "");
  server->publish(units("one")[0]);
  server->publishOneway(units("two"));
  std::cerr << "published " << server->publishArr(units("three"))->length() << ' ' << server->ping("") << std::endl;
  Server_var other = auth->login("other", "secret", "");
  std::cerr << "got " << other->get("<key oid='corba'/>", "<qos><history numEntries='-1'/></qos>")->length() << std::endl;
  std::cerr << "unsubscribed " << server->unSubscribe("<key oid='corba'/>", "")->length() << std::endl;
  std::cerr << "erased " << other->erase("<key oid='corba'/>", "")->length() << std::endl;
  auth->logout(other);
  try {
    other->get("<key oid='corba'/>", "");
  } catch (const XmlBlasterException &error) {
    std::cerr << error.code << std::endl;
  }
}

int main(int argc, char **argv) {
  CORBA::ORB_var orb = CORBA::ORB_init(argc, argv);
  PortableServer::POA_var poa = PortableServer::POA::_narrow(orb->resolve_initial_references("RootPOA"));
  poa->the_POAManager()->activate();
  Receiver receiver;
  receiver.left = std::stoi(argv[1]);
  std::string callback = orb->object_to_string(receiver._this());
  std::cout << callback << std::endl;
  if (argc > 2) use(orb, argv[2], callback);
  orb->run();
}
