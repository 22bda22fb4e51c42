// A client of the event gateway, driven by lines on standard input. Each gets a line on standard
// output. What its callbacks are sent goes to standard error, as "NAME SUBJECT {fields}".
//
//   gateway REFERENCE                      a gateway, or a naming context that has one
//   register NAME TIMEOUT                  NAME is a callback object; "nil" is none
//   reregister ID NAME TIMEOUT
//   deregister ID | begin ID SUBJECT | end ID SUBJECT
//   refuse NAME TEXT                       it raises for any call with TEXT in it
//   destroy NAME | calls NAME | resolve ID KIND
#include <omniORB4/CORBA.h>

#include <charconv>
#include <iostream>
#include <map>
#include <mutex>
#include <sstream>

#include "CiscoEventGateway.hh"

using namespace CiscoEventGateway;

static std::mutex lock;

static void print(std::ostream &out, const Msg &msg);

template <class T> static bool scalar(std::ostream &out, const CORBA::Any &any, const char *type) {
  T value{};
  if (!(any >>= value)) return false;
  // A stream would round it to six digits.
  char exact[32] = {};
  if constexpr (std::is_floating_point_v<T>) std::to_chars(exact, std::end(exact), value);
  out << type << ':';
  return bool(*exact ? out << exact : out << value);
}

template <class T> static bool sequence(std::ostream &out, const CORBA::Any &any, const char *type) {
  const T none, *items = &none;
  if (!(any >>= items) || CORBA::String_var(CORBA::TypeCode_var(any.type())->name()).in() != std::string(type)) return false;
  out << type << ':';
  for (CORBA::ULong index = 0; index < items->length(); index++) out << (index ? "," : "") << +(*items)[index];
  return true;
}

static void print(std::ostream &out, const CORBA::Any &any) {
  const Msg none{}, *msg = &none;
  CORBA::Boolean flag = false;
  CORBA::Octet octet = 0;
  CORBA::Char letter = 0;
  CORBA::TypeCode_var type = any.type();
  if (type->equal(_tc_Msg) && (any >>= msg)) return print(out, *msg);
  if (any >>= CORBA::Any::to_boolean(flag)) out << "boolean:" << flag;
  else if (any >>= CORBA::Any::to_octet(octet)) out << "octet:" << +octet;
  else if (any >>= CORBA::Any::to_char(letter)) out << "char:" << letter;
  else if (!(scalar<const char *>(out, any, "string") || scalar<CORBA::Short>(out, any, "short") ||
             scalar<CORBA::UShort>(out, any, "ushort") || scalar<CORBA::Long>(out, any, "long") ||
             scalar<CORBA::ULong>(out, any, "ulong") || scalar<CORBA::LongLong>(out, any, "longlong") ||
             scalar<CORBA::ULongLong>(out, any, "ulonglong") || scalar<CORBA::Float>(out, any, "float") ||
             scalar<CORBA::Double>(out, any, "double") || sequence<OctetSeq>(out, any, "OctetSeq") ||
             sequence<LongSeq>(out, any, "LongSeq") || sequence<LongLongSeq>(out, any, "LongLongSeq") ||
             sequence<DoubleSeq>(out, any, "DoubleSeq") || sequence<BooleanSeq>(out, any, "BooleanSeq")))
    out << "kind:" << type->kind();
}

static void print(std::ostream &out, const Msg &msg) {
  out << '{';
  for (CORBA::ULong index = 0; index < msg.fields.length(); index++) {
    out << (index ? " " : "") << msg.fields[index].name << '=';
    print(out, msg.fields[index].data);
  }
  out << '}';
}

struct Printer : POA_CiscoEventGateway::Callback {
  std::string name, refused;
  int calls = 0;

  void deliverEvents(const EventSeq &events) override {
    std::lock_guard<std::mutex> held(lock);
    std::ostringstream lines;
    for (CORBA::ULong index = 0; index < events.length(); index++) {
      lines << name << ' ' << events[index].subject << ' ';
      print(lines, events[index].msg);
      lines << '\n';
    }
    calls++;
    if (!refused.empty() && lines.str().find(refused) != std::string::npos) throw CORBA::INTERNAL();
    std::cerr << lines.str() << std::flush;
  }
};

static CORBA::Object_ptr resolve(CosNaming::NamingContext_ptr context, const std::string &id, const std::string &kind) {
  CosNaming::Name name;
  name.length(1);
  name[0].id = id.c_str();
  name[0].kind = kind.c_str();
  return context->resolve(name);
}

int main(int argc, char **argv) {
  CORBA::ORB_var orb = CORBA::ORB_init(argc, argv);
  PortableServer::POA_var poa = PortableServer::POA::_narrow(orb->resolve_initial_references("RootPOA"));
  poa->the_POAManager()->activate();
  CORBA::Object_var start = orb->string_to_object(argv[1]);
  CosNaming::NamingContext_var context = CosNaming::NamingContext::_narrow(start);
  if (!CORBA::is_nil(context)) start = resolve(context, "EventGateway", "EventGateway");
  EventGateway_var gateway = EventGateway::_narrow(start);
  std::map<std::string, Printer> printers;
  auto callback = [&](const std::string &name) {
    printers[name].name = name;
    return name == "nil" ? Callback::_nil() : printers[name]._this();
  };
  for (std::string line; std::getline(std::cin, line);) {
    std::string verb, first, second, third, answer = "ok";
    std::istringstream(line) >> verb >> first >> second >> third;
    try {
      if (verb == "register") answer = gateway->registerCallback(callback(first), std::stoi(second));
      else if (verb == "reregister") answer = gateway->reregisterCallback(first.c_str(), callback(second), std::stoi(third));
      else if (verb == "deregister") gateway->deregisterCallback(first.c_str());
      else if (verb == "begin") gateway->beginDelivery(first.c_str(), second.c_str());
      else if (verb == "end") gateway->endDelivery(first.c_str(), second.c_str());
      else if (verb == "destroy") poa->deactivate_object(*poa->servant_to_id(&printers[first]));
      else if (verb == "resolve") answer = CORBA::is_nil(EventGateway::_narrow(resolve(context, first, second))) ? "other" : "gateway";
      else {
        std::lock_guard<std::mutex> held(lock);
        if (verb == "refuse") printers[first].refused = second;
        else answer = std::to_string(printers[first].calls);
      }
    } catch (const CosNaming::NamingContext::NotFound &missing) {
      answer = std::string("NotFound ") + missing.rest_of_name[0].id.in();
    } catch (const CORBA::Exception &exception) {
      answer = exception._name();
    }
    std::cout << answer << std::endl;
  }
  std::_Exit(0);
}
