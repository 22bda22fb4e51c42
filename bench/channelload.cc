// Many channels from a channel factory, with omniORB clients. Prints one JSON line.
//
//   channelload FACTORY BROKER_PID crowd CHANNELS CONSUMERS EVENTS CYCLE_NS
//     Each of CONSUMERS processes has one consumer on every channel. Four threads push EVENTS to each channel.
//   channelload FACTORY BROKER_PID churn ROUNDS
//     Each round makes a channel, connects two consumers, pushes and destroys it. Now and then the
//     second consumer's process is killed or frozen.
//
// It fails if a healthy consumer loses an event or gets one out of order.
#include <COS/CosEventChannelAdmin.hh>
#include <COS/CosLifeCycle.hh>
#include <omniORB4/CORBA.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <fstream>
#include <iostream>
#include <string>
#include <thread>
#include <vector>

namespace {
using CosEventChannelAdmin::EventChannel, CosEventChannelAdmin::EventChannel_ptr;
using Clock = std::chrono::steady_clock;

constexpr int SUPPLIER_THREADS = 4, ROUNDS_PER_VICTIM = 50;

struct Shared {
  std::atomic<long> stage, connected, delivered, disordered;
  char victims[400][1024];
} *shared;
CORBA::ORB_ptr orb;
std::string factoryUrl, brokerPid;

void startOrb() {
  const char *options[][2] = {{"endPoint", "giop:tcp:127.0.0.1:"}, {nullptr, nullptr}};
  int none = 0;
  orb = CORBA::ORB_init(none, nullptr, "omniORB4", options);
  PortableServer::POA::_narrow(orb->resolve_initial_references("RootPOA"))->the_POAManager()->activate();
}

template <class Condition>
void await(const char *what, Condition holds, int pauseMicroseconds = 2000) {
  for (auto deadline = Clock::now() + std::chrono::seconds(240); !holds(); usleep(pauseMicroseconds)) {
    if (Clock::now() > deadline || shared->disordered) {
      std::cerr << "gave up waiting until " << what << "; " << shared->disordered << " out of order" << std::endl;
      _exit(1);
    }
  }
}

// Children are made before this process has an ORB, and end with it.
template <class Work>
pid_t child(Work work) {
  if (pid_t pid = fork()) return pid;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  startOrb();
  work();
  while (true) pause();
}

struct Counter : POA_CosEventComm::PushConsumer {
  CORBA::Long next = 0;
  void push(const CORBA::Any &event) override {
    CORBA::Long number = -1;
    event >>= number;
    shared->disordered += number != next++;
    shared->delivered++;
  }
  void disconnect_push_consumer() override {}
};

struct Victim : POA_CosEventComm::PushConsumer {
  void push(const CORBA::Any &) override {}
  void disconnect_push_consumer() override {}
};

EventChannel_ptr create(const std::string &name, const char *criterion, CORBA::ULong value) {
  static auto *factory = CosLifeCycle::GenericFactory::_narrow(orb->string_to_object(factoryUrl.c_str()));
  CosLifeCycle::Key key;
  CosLifeCycle::Criteria criteria;
  key.length(1);
  criteria.length(2);
  key[0].id = "EventChannel";
  key[0].kind = "object interface";
  criteria[0].name = "InsName";
  criteria[0].value <<= name.c_str();
  criteria[1].name = criterion;
  criteria[1].value <<= value;
  return EventChannel::_narrow(CORBA::Object_var(factory->create_object(key, criteria)));
}

void join(EventChannel_ptr channel, CosEventComm::PushConsumer_ptr consumer) {
  CosEventChannelAdmin::ConsumerAdmin_var admin = channel->for_consumers();
  CosEventChannelAdmin::ProxyPushSupplier_var(admin->obtain_push_supplier())->connect_push_consumer(consumer);
}

CosEventChannelAdmin::ProxyPushConsumer_var supplierOf(EventChannel_ptr channel) {
  CosEventChannelAdmin::SupplierAdmin_var admin = channel->for_suppliers();
  CosEventChannelAdmin::ProxyPushConsumer_var proxy = admin->obtain_push_consumer();
  proxy->connect_push_supplier(CosEventComm::PushSupplier::_nil());
  return proxy;
}

void push(CosEventComm::PushConsumer_ptr proxy, CORBA::Long number) {
  CORBA::Any event;
  event <<= number;
  proxy->push(event);
}

double brokerMebibytes(const std::string &field) {
  std::ifstream status("/proc/" + brokerPid + "/status");
  std::string word;
  while (status >> word && word != field) continue;
  return status >> word ? std::stod(word) / 1024 : 0;
}

double brokerSeconds() {
  clockid_t clock = 0;
  timespec used{};
  clock_getcpuclockid(std::stoi(brokerPid), &clock);
  clock_gettime(clock, &used);
  return static_cast<double>(used.tv_sec) + static_cast<double>(used.tv_nsec) / 1e9;
}

void crowd(long channels, long consumers, long events, long cycle) {
  for (long index = 0; index < consumers; index++) {
    child([&] {
      await("it is this process's turn", [&] { return shared->stage && shared->connected == index; });
      for (long each = 0; each < channels; each++) {
        auto url = factoryUrl.substr(0, factoryUrl.rfind('/') + 1) + "c" + std::to_string(each);
        join(EventChannel::_narrow(orb->string_to_object(url.c_str())), (new Counter)->_this());
      }
      shared->connected++;
    });
  }
  startOrb();
  std::vector<CosEventChannelAdmin::ProxyPushConsumer_var> proxies;
  for (long each = 0; each < channels; each++) proxies.push_back(supplierOf(create("c" + std::to_string(each), "CyclePeriod_ns", cycle)));
  shared->stage = 1;
  await("all have connected", [&] { return shared->connected == consumers; });
  auto deliver = [&](long from, long to) {
    std::vector<std::thread> threads(SUPPLIER_THREADS);
    for (long first = 0; first < SUPPLIER_THREADS; first++) {
      threads[first] = std::thread([&, first] {
        for (long number = from; number < to; number++)
          for (long each = first; each < channels; each += SUPPLIER_THREADS) push(proxies[each], static_cast<CORBA::Long>(number));
      });
    }
    for (auto &thread : threads) thread.join();
    await("all is delivered", [&] { return shared->delivered == to * channels * consumers; });
  };
  deliver(0, 1);
  sleep(1);
  const double idleFrom = brokerSeconds();
  sleep(2);
  const double busyFrom = brokerSeconds();
  const auto start = Clock::now();
  deliver(1, 1 + events);
  const auto deliveries = static_cast<double>(events * channels * consumers);
  std::cout << "{\"delivered_per_s\": " << deliveries / std::chrono::duration<double>(Clock::now() - start).count()
            << ", \"cpu_us\": " << (brokerSeconds() - busyFrom) * 1e6 / deliveries << ", \"idle_percent\": " << (busyFrom - idleFrom) * 50
            << ", \"peak_mib\": " << brokerMebibytes("VmHWM:") << "}" << std::endl;
}

void churn(long rounds) {
  std::vector<pid_t> victims(std::min<long>(std::size(shared->victims), (rounds - 1) / ROUNDS_PER_VICTIM + 1));
  for (size_t index = 0; index < victims.size(); index++) {
    victims[index] = child([&] {
      std::string(orb->object_to_string((new Victim)->_this())).copy(shared->victims[index], sizeof *shared->victims - 1);
      shared->connected++;
    });
  }
  startOrb();
  await("the victims are ready", [&] { return shared->connected == static_cast<long>(victims.size()); });
  auto *healthy = (new Counter)->_this();
  const auto start = Clock::now();
  double early = 0;
  for (long round = 0; round < rounds; round++) {
    const size_t victim = round / ROUNDS_PER_VICTIM % victims.size();
    // In its last rounds a victim is dead or frozen. Once, its queue is too short, so that the others wait for its timeout.
    const long left = ROUNDS_PER_VICTIM - round % ROUNDS_PER_VICTIM;
    CosEventChannelAdmin::EventChannel_var channel = create("churn", "MaxQueueLength", left == 5 ? 1 : 100);
    join(channel, healthy);
    join(channel, CosEventComm::PushConsumer_var(CosEventComm::PushConsumer::_unchecked_narrow(orb->string_to_object(shared->victims[victim]))));
    auto proxy = supplierOf(channel);
    for (long event = 0; event < 4; event++) {
      push(proxy, static_cast<CORBA::Long>(4 * round + event));
      if (left == 5 && event == 0) kill(victims[victim], victim % 2 ? SIGSTOP : SIGKILL);
    }
    await("the healthy consumer has its events", [&] { return shared->delivered == 4 * round + 4; }, 50);
    channel->destroy();
    if (round == rounds / 5) early = brokerMebibytes("VmRSS:");
  }
  std::cout << "{\"rounds_per_s\": " << static_cast<double>(rounds) / std::chrono::duration<double>(Clock::now() - start).count()
            << ", \"early_mib\": " << early << ", \"late_mib\": " << brokerMebibytes("VmRSS:") << "}" << std::endl;
}
}  // namespace

int main(int argc, char **argv) {
  if (argc != 5 && argc != 8) return 2;
  shared = static_cast<Shared *>(mmap(nullptr, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  factoryUrl = argv[1];
  brokerPid = argv[2];
  if (argc == 5) churn(std::stol(argv[4]));
  else crowd(std::stol(argv[4]), std::stol(argv[5]), std::stol(argv[6]), std::stol(argv[7]));
  _exit(0);
}
