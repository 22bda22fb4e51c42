// Senders and receivers on any of Bellwire's wires, each in a thread. A receiver fails at a gap or a repeat.
//
//   crossload [OPTION]... {send|get}:WIRE:NAME:ID...
//
//   -b FILE     host a broker with these settings, for the wire "local"
//   -l          send large events
//   -t SECONDS  send as fast as the receivers take them, and print the rate; -w EVENTS are on their way at most
//   -r RATE     or send so many a second until SIGTERM, which ends only the sending
//   -f FILE     keep the counts here: for each ID, a row with a 64-bit count for each sender's ID
//   -j          receivers join midway
//   -a          receivers may get an event again
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <charconv>
#include <chrono>
#include <cstring>
#include <iostream>
#include <map>
#include <random>
#include <sstream>
#include <thread>

#include "ends.h"

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using Count = std::atomic<long>;

constexpr int IDS = 1024;
constexpr auto WARM_UP = 100ms, PATIENCE = 20000ms;
constexpr std::string_view NUMBER = "{\"n\":", FROM = "\"from\":";

Bellwire embedded;
static Count (*counts)[IDS];
static std::atomic<bool> stopping;
static std::map<char, std::string> options;

void fail(std::string_view why) {
  std::cerr << why << std::endl;
  std::_Exit(1);
}

std::string Content::json() const {
  std::ostringstream text;
  text << NUMBER << FIRST << ',' << FROM << from << ",\"price\":" << price << ",\"region\":\"" << region << "\",\"note\":\"" << note
       << "\",\"samples\":[";
  for (const double &sample : samples) text << sample << (&sample == &samples.back() ? "]}" : ",");
  return text.str();
}

void set_number(char *json, long n) { std::to_chars(json + NUMBER.size(), json + NUMBER.size() + 10, n); }

void take_json(std::string_view text, const Take &take) {
  size_t at = text.find(NUMBER);
  if (at == text.npos) fail("not an event: " + std::string(text));
  long n = 0, from = 0;
  const char *end = text.data() + text.size(), *rest = std::from_chars(&text[at + NUMBER.size()], end, n).ptr;
  std::from_chars(rest + 1 + FROM.size(), end, from);
  take(n, from);
}

// It differs from run to run, so nothing can be tuned to it.
static Content content(int from) {
  std::mt19937 random(std::random_device{}());
  bool large = options.count('l');
  Content made{from, random() % 1000 + 0.25, "EU", "", {}};
  while (made.note.size() < (large ? 3000 : 20)) made.note += std::string(1 + random() % 8, 'a' + random() % 26) + ' ';
  while (made.samples.size() < (large ? 150 : 2)) made.samples.push_back((random() % 10000 * 10 + 1 + random() % 9) / 100.0);
  return made;
}

static Take counter(const std::string &end, Count *row) {
  return [end, row, joins = options.count('j'), repeats = options.count('a')](long n, long from) {
    long due = from >= 0 && from < IDS ? row[from].load(std::memory_order_relaxed) : -1;
    if (repeats && n - FIRST < due) return;
    if (n - FIRST != due && !(joins && due == 0))
      fail(end + ": event " + std::to_string(n - FIRST) + " of " + std::to_string(from) + " came for " + std::to_string(due));
    row[from].store(n - FIRST + 1, std::memory_order_relaxed);
  };
}

static void pace(const Send &send, Count &sent) {
  double rate = std::stod(options['r']);
  for (auto start = Clock::now(); !stopping; std::this_thread::sleep_for(20ms)) {
    int count = std::min(100.0, rate * std::chrono::duration<double>(Clock::now() - start).count() - sent);
    if (count > 0) send(FIRST + sent, count), sent += count;
  }
}

// Returns deliveries a second.
static double flood(const Send &send, const std::vector<Count *> &received) {
  long sent = 0, window = std::stol(options['w']), step = std::min(window / 4, 512L);
  auto await = [&](long wanted) {
    auto since = Clock::now();
    for (const Count *each : received)
      while (*each < wanted) Clock::now() - since < PATIENCE ? (void)usleep(20) : fail("events were lost");
  };
  auto run = [&](std::chrono::duration<double> length) {
    auto start = Clock::now();
    long before = sent;
    for (; Clock::now() - start < length; sent += step) await(sent + step - window), send(FIRST + sent, step);
    await(sent);
    return (sent - before) * received.size() / std::chrono::duration<double>(Clock::now() - start).count();
  };
  run(WARM_UP);
  return run(std::chrono::duration<double>(std::stod(options['t'])));
}

int main(int argc, char **argv) {
  for (int letter; (letter = getopt(argc, argv, "b:lt:w:r:f:ja")) > 0;) options[letter] = optarg ? optarg : "";
  int file = options.count('f') ? open(options['f'].c_str(), O_RDWR) : -1;
  void *memory = mmap(nullptr, IDS * sizeof *counts, PROT_READ | PROT_WRITE, MAP_SHARED | (file < 0 ? MAP_ANONYMOUS : 0), file, 0);
  counts = static_cast<Count(*)[IDS]>(memory);
  signal(SIGTERM, [](int) { stopping = true; });
  if (options.count('b')) {
    BellwireConfig config{};
    config.file = options['b'].c_str();
    if (!(embedded = bellwire_start(&config))) fail(bellwire_error());
  }
  const std::map<std::string, std::pair<Sender *, Receiver *>> wires = {
      {"aw", {aw_sender, aw_receiver}},         {"corba", {corba_sender, corba_receiver}},
      {"gateway", {nullptr, gateway_receiver}}, {"http", {http_sender, http_receiver}},
      {"local", {local_sender, local_receiver}}, {"lwes", {lwes_sender, lwes_receiver}},
      {"nats", {nats_sender, nats_receiver}},   {"xmlblaster", {xmlblaster_sender, xmlblaster_receiver}}};
  std::vector<int> receivers;
  for (const std::string &end : std::vector<std::string>(argv + optind, argv + argc)) {
    std::istringstream parts(end);
    std::string role, wire, name;
    int id;
    std::getline(std::getline(std::getline(parts, role, ':'), wire, ':'), name, ':') >> id;
    if (role == "get") {
      wires.at(wire).second(name, counter(end, counts[id]));
      receivers.push_back(id);
      continue;
    }
    Send send = wires.at(wire).first(name, content(id));
    if (!options.count('t')) {
      std::thread(pace, send, std::ref(counts[id][id])).detach();
      continue;
    }
    std::vector<Count *> received;
    for (int receiver : receivers) received.push_back(&counts[receiver][id]);
    // Whoever runs this may have more to set up, now that the broker is there.
    std::cout << "ready" << std::endl, std::cin.get();
    std::cout << "{\"per_s\": " << flood(send, received) << '}' << std::endl;
    std::_Exit(0);
  }
  std::cout << "ready" << std::endl;
  for (;;) pause();
}
