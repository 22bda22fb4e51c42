// omniORB clients of a channel factory and a naming service. Arguments that start with -ORB go to omniORB.
//
//   deploy names ROOT        works through the naming operations, and prints what each comes to
//   deploy criteria FACTORY  asks for channels that cannot be made, and prints the exceptions
//   deploy redhawk PORT      makes the calls of a REDHAWK domain's life, given -ORBInitRef NameService=...
#include <COS/CosEventChannelAdmin.hh>
#include <COS/CosLifeCycle.hh>
#include <omniORB4/CORBA.h>

#include <future>
#include <iostream>
#include <set>
#include <string>
#include <thread>

namespace {
using CosEventChannelAdmin::EventChannel, CosEventChannelAdmin::EventChannel_ptr;
using CosLifeCycle::GenericFactory, CosLifeCycle::GenericFactory_ptr;
using CosNaming::NamingContext, CosNaming::NamingContext_ptr;
using CosNaming::NamingContextExt, CosNaming::NamingContextExt_ptr;

CORBA::ORB_ptr orb;

std::string text(const CosNaming::Name &name) {
  std::string all;
  for (CORBA::ULong i = 0; i < name.length(); i++) all += std::string("[") + name[i].id.in() + "|" + name[i].kind.in() + "]";
  return all;
}

std::string text(const CosLifeCycle::Criteria &criteria) {
  std::string all;
  for (CORBA::ULong i = 0; i < criteria.length(); i++) {
    CORBA::Double real = 0;
    all += std::string(" ") + criteria[i].name.in() + ((criteria[i].value >>= real) ? "=" + std::to_string(real) : "");
  }
  return all;
}

template <class Step>
void attempt(const char *what, Step step) {
  std::cout << what << ": ";
  try {
    step();
    std::cout << "ok";
  } catch (const NamingContext::NotFound &raised) {
    std::cout << "NotFound " << raised.why << " " << text(raised.rest_of_name);
  } catch (const NamingContext::CannotProceed &raised) {
    std::cout << "CannotProceed " << text(raised.rest_of_name);
  } catch (const CosLifeCycle::NoFactory &raised) {
    std::cout << "NoFactory " << text(raised.search_key);
  } catch (const CosLifeCycle::InvalidCriteria &raised) {
    std::cout << "InvalidCriteria" << text(raised.invalid_criteria);
  } catch (const CosLifeCycle::CannotMeetCriteria &raised) {
    std::cout << "CannotMeetCriteria" << text(raised.unmet_criteria);
  } catch (const CORBA::Exception &raised) {
    std::cout << raised._name();
  }
  std::cout << std::endl;
}

#define ATTEMPT(...) attempt(#__VA_ARGS__, [&] { __VA_ARGS__; })

// The order of a listing is not specified.
void list(NamingContext_ptr context, CORBA::ULong atOnce) {
  CosNaming::BindingList_var some;
  CosNaming::BindingIterator_var rest;
  CosNaming::Binding_var one;
  std::set<std::string> all;
  auto add = [&](const CosNaming::Binding &binding) { all.insert(text(binding.binding_name) + std::to_string(binding.binding_type)); };
  context->list(atOnce, some, rest);
  std::cout << some->length() << (CORBA::is_nil(rest) ? " and no more " : " and more ");
  do {
    for (CORBA::ULong i = 0; i < some->length(); i++) add(some[i]);
    if (!CORBA::is_nil(rest) && rest->next_one(one)) add(one);
  } while (!CORBA::is_nil(rest) && rest->next_n(2, some));
  for (const auto &each : all) std::cout << each << ' ';
  if (!CORBA::is_nil(rest)) rest->destroy();
}

struct Speaker : POA_CosEventComm::PushSupplier {
  void disconnect_push_supplier() override {}
};

void names(NamingContextExt_ptr root) {
  auto name = [&](const char *written) { return *root->to_name(written); };
  auto *thing = (new Speaker)->_this();
  NamingContext_ptr top = nullptr, loose = nullptr;
  ATTEMPT(top = root->bind_new_context(name("top")));
  ATTEMPT(root->bind_new_context(name("top")));
  ATTEMPT(root->bind(name("top/a.x"), thing));
  ATTEMPT(root->bind(name("top/a.x"), thing));
  ATTEMPT(root->bind(name("top/a"), root));
  ATTEMPT(root->rebind(name("top/a"), thing));
  ATTEMPT(root->bind(name("top/caf\xc3\xa9"), thing));
  ATTEMPT(root->bind(name("top/."), CORBA::Object::_nil()));
  ATTEMPT(std::cout << CORBA::is_nil(root->resolve_str("top/.")));
  ATTEMPT(std::cout << top->resolve(name("a.x"))->_is_equivalent(thing));
  ATTEMPT(root->resolve(name("top/none")));
  ATTEMPT(root->resolve(name("top/none/deeper")));
  ATTEMPT(root->resolve(name("top/a/deeper")));
  ATTEMPT(root->bind(name("none/a"), thing));
  ATTEMPT(root->resolve(CosNaming::Name()));
  ATTEMPT(root->unbind(CosNaming::Name()));
  ATTEMPT(loose = root->new_context());
  ATTEMPT(root->bind_context(name("top/loose"), loose));
  ATTEMPT(root->rebind_context(name("top/root"), root));
  ATTEMPT(root->bind(name("top/root/top/loose/b"), thing));
  ATTEMPT(loose->resolve(name("b")));
  for (CORBA::ULong atOnce : {0, 2, 6, 100}) ATTEMPT(list(top, atOnce));
  ATTEMPT(loose->destroy());
  ATTEMPT(root->unbind(name("top/loose/b")));
  ATTEMPT(root->unbind(name("top/loose/b")));
  ATTEMPT(loose->destroy());
  ATTEMPT(std::cout << loose->_non_existent());
  ATTEMPT(root->rebind(name("top/loose"), thing));
  ATTEMPT(root->rebind_context(name("top/a"), top));
  ATTEMPT(root->destroy());
  for (const char *written : {"a.b/c\\/d\\..e\\\\", ".k/.", "", "a//b", "a.b.c", "a/", "a\\x"}) {
    ATTEMPT(std::cout << written << ' ' << text(name(written)) << root->to_string(name(written)));
  }
  ATTEMPT(root->to_string(CosNaming::Name()));
  ATTEMPT(std::cout << root->to_url(":host:7", "a b/c.d"));
  ATTEMPT(root->to_url("", "a"));
}

CosLifeCycle::Key key(const char *id) {
  CosLifeCycle::Key made;
  made.length(1);
  made[0].id = id;
  made[0].kind = "object interface";
  return made;
}

struct Criteria : CosLifeCycle::Criteria {
  template <class T>
  Criteria &with(const char *name, T value) {
    length(length() + 1);
    (*this)[length() - 1].name = name;
    (*this)[length() - 1].value <<= value;
    return *this;
  }
};

void criteria(GenericFactory_ptr factory) {
  auto create = [&](const Criteria &asked) { EventChannel::_narrow(factory->create_object(key("EventChannel"), asked))->for_consumers(); };
  ATTEMPT(std::cout << factory->supports(key("EventChannel")) << factory->supports(key("Other")));
  ATTEMPT(factory->create_object(key("Other"), Criteria()));
  ATTEMPT(create(Criteria()));
  ATTEMPT(create(Criteria().with("InsName", "taken").with("Unknown", 0.5).with("MaxQueueLength", CORBA::ULong(0))));
  ATTEMPT(create(Criteria().with("Odd", 0.5).with("InsName", "taken").with("Unknown", 0.25)));
  ATTEMPT(create(Criteria().with("InsName", "omniEvents")));
  ATTEMPT(create(Criteria().with("InsName", "free").with("MaxQueueLength", 0.5)));
  ATTEMPT(create(Criteria().with("CyclePeriod_ns", CORBA::Long(1))));
  ATTEMPT(create(Criteria().with("FilterId", CORBA::ULong(1))));
  ATTEMPT(create(Criteria().with("PullRetryPeriod_ms", CORBA::ULong(0))));
  ATTEMPT(create(Criteria().with("PullRetryPeriod", CORBA::ULong(0))));
  ATTEMPT(create(Criteria().with("InsName", "free")));
}

struct Listener : POA_CosEventComm::PushConsumer {
  std::promise<std::string> heard;
  void push(const CORBA::Any &event) override {
    const char *message = "";
    event >>= message;
    heard.set_value(message);
  }
  void disconnect_push_consumer() override {}
};

void converse(EventChannel_ptr channel, const std::string &message) {
  auto *listener = new Listener;
  auto *from = channel->for_consumers()->obtain_push_supplier();
  from->connect_push_consumer(listener->_this());
  auto *to = channel->for_suppliers()->obtain_push_consumer();
  to->connect_push_supplier((new Speaker)->_this());
  CORBA::Any event;
  event <<= message.c_str();
  to->push(event);
  std::cout << "heard " << listener->heard.get_future().get() << std::endl;
  to->disconnect_push_consumer();
  from->disconnect_push_supplier();
}

void redhawk(const std::string &port) {
  auto *root = NamingContextExt::_narrow(orb->resolve_initial_references("NameService"));
  auto *found = root->resolve_str("EventChannelFactory");
  auto *factory = found->_non_existent() ? nullptr : GenericFactory::_narrow(found);
  const std::string domain = "REDHAWK_DEV", channels[] = {"ODM_Channel", "IDM_Channel"};
  auto name = [&](const std::string &channel) { return *root->to_name((domain + "/" + channel).c_str()); };
  auto *context = root->bind_new_context(*root->to_name(domain.c_str()));
  for (const auto &each : channels) {
    ATTEMPT(root->resolve(name(each)));
    if (!factory || !factory->supports(key("EventChannel"))) return;
    auto asked = Criteria().with("InsName", (domain + "." + each).c_str()).with("CyclePeriod_ns", CORBA::ULong(20000000));
    root->bind(name(each), EventChannel::_narrow(factory->create_object(key("EventChannel"), asked)));
  }
  converse(EventChannel::_narrow(root->resolve(name(channels[0]))), "by name");
  const auto url = "corbaloc::127.0.0.1:" + port + "/" + domain + "." + channels[1];
  converse(EventChannel::_narrow(orb->string_to_object(url.c_str())), "by key");
  ATTEMPT(list(context, 100));
  for (const auto &each : channels) {
    auto *channel = EventChannel::_narrow(root->resolve(name(each)));
    root->unbind(name(each));
    channel->destroy();
    while (!channel->_non_existent()) std::this_thread::yield();
  }
  context->destroy();
  root->unbind(*root->to_name(domain.c_str()));
  std::cout << "released" << std::endl;
}
}  // namespace

int main(int argc, char **argv) {
  const char *loopbackOnly[][2] = {{"endPoint", "giop:tcp:127.0.0.1:"}, {nullptr, nullptr}};
  orb = CORBA::ORB_init(argc, argv, "omniORB4", loopbackOnly);
  PortableServer::POA::_narrow(orb->resolve_initial_references("RootPOA"))->the_POAManager()->activate();
  const std::string verb = argv[1];
  if (verb == "names") names(NamingContextExt::_narrow(orb->string_to_object(argv[2])));
  if (verb == "criteria") criteria(GenericFactory::_narrow(orb->string_to_object(argv[2])));
  if (verb == "redhawk") redhawk(argv[2]);
  orb->destroy();
}
