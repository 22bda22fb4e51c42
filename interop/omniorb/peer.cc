// An omniORB client of an event channel. Arguments that start with -ORB go to omniORB.
//
//   peer CHANNEL consume        prints "ready", then each event in a canonical form, one to a line
//   peer CHANNEL consume plain  the same, but as a program with no stubs of ours would see it
//   peer CHANNEL supply [WORD]  pushes each sample whose name has WORD in it, and prints the name
//                               with its canonical form, or with the exception that it met
//   peer CHANNEL pull           as consume, but it calls pull and try_pull by turns
//   peer CHANNEL offer [try]    as supply, but it waits to be pulled from; with "try", its pull is not implemented
//
// For TLS, PEER_CA names the authority's file, and PEER_KEY one with a key and its certificate.
#include <COS/CosEventChannelAdmin.hh>
#include <COS/CosNotification.hh>
#include <omniORB4/CORBA.h>
#include <omniORB4/codeSets.h>
#include <omniORB4/internal/orbParameters.h>
#include <omniORB4/sslContext.h>

#include <cstdlib>
#include <iostream>
#include <string>
#include <utility>
#include <vector>

#include "kinds.hh"

namespace {
using namespace Kinds;
using omni::omniCodeSet;

std::string describe(CORBA::TypeCode_ptr type) {
  try {
    return type->id();
  } catch (const CORBA::TypeCode::BadKind &) {
    return std::to_string(type->kind());
  }
}

template <class... Types>
bool writeAsOneOf(const CORBA::Any &event, cdrStream &stream) {
  auto write = [&](auto *value) { return (event >>= value) && (*value >>= stream, true); };
  return (write(static_cast<const Types *>(nullptr)) || ...);
}

// The value as omniORB writes it afresh. An Any's own bytes will not do, since their padding is stale memory.
std::string describe(const CORBA::Any &event) {
  std::string text = describe(CORBA::TypeCode_var(event.type()));
  const Entries *entries = nullptr;
  CORBA::TypeCode_ptr type = nullptr;
  if (event >>= type) return text + describe(type);
  if ((event >>= entries) && entries) {
    for (CORBA::ULong i = 0; i < entries->length(); i++) text += describe((*entries)[i].content);
    return text;
  }
  cdrEncapsulationStream stream(1 << 20, true);
  stream.TCS_C(omniCodeSet::getTCS_C(omniCodeSet::ID_UTF_8, {1, 2}));
  stream.TCS_W(omniCodeSet::getTCS_W(omniCodeSet::ID_UTF_16, {1, 2}));
  if (!writeAsOneOf<Fix, Fixes, Track, Tree, Mixed, Located, Jammed, ByShort, ByBand, ByLetter, ByHuge>(event, stream))
    event.NP_marshalDataOnly(stream);
  return text.append(static_cast<const char *>(stream.bufPtr()), stream.bufSize());
}

// Equal for equal types and values.
std::string canonical(const CORBA::Any &event) {
  std::string text = describe(event);
  return std::to_string(text.size()) + ":" + std::to_string(std::hash<std::string>()(text));
}

template <class Obv>
struct Value : virtual Obv, virtual CORBA::DefaultValueRefCountBase {};

template <class Obv>
struct Factory : CORBA::ValueFactoryBase {
  CORBA::ValueBase *create_for_unmarshal() override { return new Value<Obv>; }
};

template <class Obv>
Obv *link(double x, const char *tag, Link *next) {
  Obv *made = new Value<Obv>;
  made->x(x);
  made->tag(tag);
  made->next(next);
  return made;
}

struct Samples : std::vector<std::pair<std::string, CORBA::Any>> {
  template <class T>
  void add(const char *name, const T &value) {
    try {
      CORBA::Any sample;
      sample <<= value;
      emplace_back(name, sample);
    } catch (const CORBA::BAD_PARAM &) {
      std::cout << name << " BAD_PARAM" << std::endl;  // An ORB held below GIOP 1.2 has no wide text.
    }
  }
};

void addUnions(Samples &all, const Fix &fix) {
  ByShort number;
  number.d(0.1);
  all.add("union_negative_label", number);
  number.s("shared");
  number._d(3);
  all.add("union_second_label", number);
  number.o(7);
  all.add("union_default", number);
  ByBand band;
  band.f(fix);
  all.add("union_enum", band);
  ByFlag flag;
  flag._default();
  all.add("union_no_member", flag);
  ByLetter letter;
  letter.b(0.2);
  all.add("union_char", letter);
  ByHuge huge;
  huge.d(0.3);
  all.add("union_long_long", huge);
}

void addValues(Samples &all, const Fix &fix) {
  Link *chain = link<OBV_Kinds::Link>(0.1, "a", link<OBV_Kinds::Link>(0.2, "b", nullptr));
  all.add("value", chain);
  Link *ring = link<OBV_Kinds::Link>(0.3, "ring", nullptr);
  ring->next(ring);
  all.add("value_cycle", ring);
  Pair pair;
  CORBA::add_ref(chain);
  CORBA::add_ref(chain);
  pair.a = chain;
  pair.b = chain;
  all.add("value_shared", pair);
  Tail *tail = link<OBV_Kinds::Tail>(0.4, "tail", chain);
  tail->y(0.5);
  tail->side(chain->next());
  tail->note("end");
  all.add("value_chunked", tail);
  Tail *subtype = link<OBV_Kinds::Tail>(0.4, "subtype", nullptr);
  subtype->y(0.2);
  subtype->note("");
  pair.a = subtype;
  pair.b = nullptr;
  all.add("value_of_an_undescribed_subtype", pair);
  all.add("value_box_of_string", new Note("boxed"));
  all.add("value_box_of_struct", new Spot(fix));
  Drawing drawing;
  drawing.known = new Value<OBV_Kinds::Dot>;
  drawing.known->radius(0.6);
  Dot *other = new Value<OBV_Kinds::Dot>;
  other->radius(0.7);
  drawing.figure = other;
  all.add("abstract_interface", drawing);
}

// A name says what its sample asks of a carrier: "wide", "utf8", or neither.
Samples samples(CORBA::Object_ptr reference, bool nativeUtf8) {
  Samples all;
  const Fix fix{1, -2.25, 3, -(1LL << 40)};
  all.emplace_back("null", CORBA::Any());
  all.add("common_long", CORBA::Long(-7));
  all.add("common_double", 0.1);
  all.add("common_string", nativeUtf8 ? "caf\xc3\xa9" : "caf\xe9");
  all.add("common_struct", fix);
  all.add("common_wide_string", L"\u0416\u65e5 x");
  all.add("ulonglong", ~CORBA::ULongLong(1));
  all.add("boolean", CORBA::Any::from_boolean(true));
  all.add("enum", uhf);
  all.add("typecode", _tc_Tree);
  all.add("repeated_type", Track{fix, 'g', fix});
  all.add("exception", Jammed(7, 0.7));
  all.add("fixed_odd", CORBA::Any::from_fixed(CORBA::Fixed("-123.45"), 5, 2));
  all.add("fixed_even", CORBA::Any::from_fixed(CORBA::Fixed("1234"), 4, 0));
  Located located{};
  located.target = CORBA::Object::_duplicate(reference);
  all.add("reference", located);
  all.add("wide_among_doubles", Mixed{nativeUtf8 ? "\xc3\xbc\xc3\x9f" : "\xfc\xdf", 0.1, L'\u0416', L"\u65e5", 0.2});
  if (nativeUtf8) all.add("utf8_string", "\xe6\x97\xa5\xe2\x82\xac");
  Letters letters;
  letters.length(3);
  for (CORBA::ULong i = 0; i < 3; i++) letters[i] = L'\u0416' + i;
  all.add("wide_char_sequence", letters);
  Grid grid{{0.1, 0.2, 0.3}, {0.4, 0.5, 0.6}};
  all.add("array", Grid_forany(grid));
  Tree tree{0.1, {}};
  tree.branches.length(2);
  tree.branches[0].weight = tree.branches[1].weight = 0.2;
  all.add("recursive", tree);
  Fixes many;
  many.length(5000);
  for (CORBA::ULong i = 0; i < many.length(); i++) many[i] = Fix{1, i / 7.0, 3, i};
  all.add("fragmented_structs", many);
  addUnions(all, fix);
  Entries entries;
  for (const auto &[name, sample] : all) {
    if (name.find("wide") != std::string::npos || name.find("utf8") != std::string::npos) continue;
    entries.length(entries.length() + 1);
    entries[entries.length() - 1] = Entry{name.c_str(), sample};
  }
  all.add("nested_anys", entries);
  addValues(all, fix);
  return all;
}

// What a program with only the ORB's own stubs makes of an event.
std::string natural(const CORBA::Any &event) {
  CORBA::LongLong whole = 0;
  CORBA::Double real = 0;
  const char *text = "";
  const CORBA::OctetSeq *bytes = nullptr;
  const CORBA::LongLongSeq *numbers = nullptr;
  const CosNotification::PropertySeq *pairs = nullptr;
  if (event >>= whole) return "long long " + std::to_string(whole);
  if (event >>= real) return "double " + std::to_string(real);
  if (event >>= text) return std::string("string ") + text;
  if ((event >>= bytes) && bytes) return std::to_string(bytes->length()) + " octets";
  if ((event >>= numbers) && numbers) return std::to_string(numbers->length()) + " long longs";
  if (!(event >>= pairs) || !pairs) return describe(CORBA::TypeCode_var(event.type()));
  std::string all = "{";
  for (CORBA::ULong i = 0; i < pairs->length(); i++) all += std::string((*pairs)[i].name) + ": " + natural((*pairs)[i].value) + ";";
  return all + "}";
}

struct Printer : POA_CosEventComm::PushConsumer {
  std::string (*show)(const CORBA::Any &);
  explicit Printer(std::string (*how)(const CORBA::Any &)) : show(how) {}
  void push(const CORBA::Any &event) override { std::cout << show(event) << std::endl; }
  void disconnect_push_consumer() override { std::cout << "disconnected" << std::endl; }
};

Samples samples(CORBA::ORB_ptr orb) {
  const bool nativeUtf8 = omni::orbParameters::nativeCharCodeSet->id() == omniCodeSet::ID_UTF_8;
  return samples(CORBA::Object_var(orb->string_to_object("corbaloc::127.0.0.1:1/never-called")), nativeUtf8);
}

struct Offerer : POA_CosEventComm::PullSupplier {
  Samples all;
  bool waits;
  size_t given = 0;
  Offerer(Samples offered, bool canWait) : all(std::move(offered)), waits(canWait) {}
  CORBA::Any *pull() override {
    if (!waits) throw CORBA::NO_IMPLEMENT();
    if (given == all.size()) throw CosEventComm::Disconnected();
    CORBA::Boolean any = false;
    return try_pull(any);
  }
  CORBA::Any *try_pull(CORBA::Boolean &any) override {
    any = given < all.size();
    if (!any) return new CORBA::Any;
    std::cout << all[given].first << ' ' << canonical(all[given].second) << std::endl;
    return new CORBA::Any(all[given++].second);
  }
  void disconnect_pull_supplier() override { std::cout << "disconnected" << std::endl; }
};

void pull(CosEventChannelAdmin::ProxyPullSupplier_ptr proxy) {
  proxy->connect_pull_consumer(CosEventComm::PullConsumer::_nil());
  std::cout << "ready" << std::endl;
  try {
    for (CORBA::Boolean any = false;;) {
      CORBA::Any_var event = proxy->try_pull(any);
      if (any) std::cout << canonical(event) << std::endl;
      std::cout << canonical(CORBA::Any_var(proxy->pull())) << std::endl;
    }
  } catch (const CORBA::Exception &raised) {
    std::cout << raised._name() << std::endl;
  }
}

void supply(CORBA::ORB_ptr orb, CosEventChannelAdmin::EventChannel_ptr channel, const std::string &word) {
  CosEventChannelAdmin::ProxyPushConsumer_var proxy = channel->for_suppliers()->obtain_push_consumer();
  proxy->connect_push_supplier(CosEventComm::PushSupplier::_nil());
  for (const auto &[name, sample] : samples(orb)) {
    if (name.find(word) == std::string::npos) continue;
    try {
      proxy->push(sample);
      std::cout << name << ' ' << canonical(sample) << std::endl;
    } catch (const CORBA::Exception &raised) {
      std::cout << name << ' ' << raised._name() << std::endl;
    }
  }
  proxy->disconnect_push_consumer();
}
}  // namespace

int main(int argc, char **argv) {
  const char *loopbackOnly[][2] = {{"endPoint", "giop:tcp:127.0.0.1:"}, {nullptr, nullptr}};
  sslContext::certificate_authority_file = std::getenv("PEER_CA");
  sslContext::key_file = std::getenv("PEER_KEY");
  sslContext::key_file_password = "";
  CORBA::ORB_ptr orb = CORBA::ORB_init(argc, argv, "omniORB4", loopbackOnly);
  orb->register_value_factory(Link::_PD_repoId, new Factory<OBV_Kinds::Link>);
  orb->register_value_factory(Tail::_PD_repoId, new Factory<OBV_Kinds::Tail>);
  orb->register_value_factory(Dot::_PD_repoId, new Factory<OBV_Kinds::Dot>);
  auto *channel = CosEventChannelAdmin::EventChannel::_narrow(orb->string_to_object(argv[1]));
  if (std::string(argv[2]) == "supply") {
    supply(orb, channel, argc > 3 ? argv[3] : "");
    return 0;
  }
  if (std::string(argv[2]) == "pull") {
    pull(channel->for_consumers()->obtain_pull_supplier());
    return 0;
  }
  PortableServer::POA::_narrow(orb->resolve_initial_references("RootPOA"))->the_POAManager()->activate();
  if (std::string(argv[2]) == "offer") {
    channel->for_suppliers()->obtain_pull_consumer()->connect_pull_supplier((new Offerer(samples(orb), argc <= 3))->_this());
    orb->run();
  }
  channel->for_consumers()->obtain_push_supplier()->connect_push_consumer((new Printer(argc > 3 ? natural : canonical))->_this());
  std::cout << "ready" << std::endl;
  orb->run();
}
