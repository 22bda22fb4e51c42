// The ends that write their wires by hand, so that they cost next to nothing: NATS, HTTP, xmlBlaster and LWES.
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include <cstring>
#include <memory>
#include <thread>

#include "ends.h"

using namespace std::literals;
using std::string, std::string_view, std::to_string;

enum { NATS = 4222, HTTP = 8222, XMLBLASTER = 7607, LWES = 9191 };

static int open_socket(int type, int port, decltype(connect) attach) {
  sockaddr_in address{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {}};
  int made = socket(AF_INET, type, 0), yes = 1, room = 16 << 20;
  if (type == SOCK_STREAM) setsockopt(made, IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes);
  else setsockopt(made, SOL_SOCKET, SO_RCVBUF, &room, sizeof room);
  if (attach(made, reinterpret_cast<sockaddr *>(&address), sizeof address)) fail("cannot use port " + to_string(port));
  return made;
}

// What it reads lasts until the next read.
class Stream {
  int socket;
  std::vector<char> buffer = std::vector<char>(1 << 20);
  string_view unread{buffer.data(), 0};

  void fill() {
    flush();
    memmove(buffer.data(), unread.data(), unread.size());
    ssize_t count = read(socket, &buffer[unread.size()], buffer.size() - unread.size());
    if (count <= 0) fail("the connection closed");
    unread = {buffer.data(), unread.size() + count};
  }

 public:
  string output;

  explicit Stream(int port) : socket(open_socket(SOCK_STREAM, port, connect)) {}

  void flush() {
    for (ssize_t count; !output.empty(); output.erase(0, count))
      if ((count = send(socket, output.data(), output.size(), MSG_NOSIGNAL)) < 0) fail("the connection broke");
  }

  string_view bytes(size_t count) {
    while (unread.size() < count) fill();
    unread.remove_prefix(count);
    return {unread.data() - count, count};
  }

  string_view line() {
    while (unread.find('\n') == unread.npos) fill();
    return bytes(unread.find('\n') + 1);
  }

  // Adds copies of `message`, whose JSON starts at `at`.
  void repeat(const string &message, size_t at, long first, int count) {
    for (long n = first; n < first + count; n++) set_number(&output.append(message)[output.size() - message.size() + at], n);
  }
};

static std::shared_ptr<Stream> nats_client(const string &operations) {
  auto stream = std::make_shared<Stream>(NATS);
  stream->output = "CONNECT {\"verbose\":false,\"pedantic\":false,\"headers\":true}\r\n" + operations + "PING\r\n";
  stream->line();
  return stream;
}

Send nats_sender(const string &name, const Content &content) {
  string json = content.json(), head = "PUB " + name + ' ' + to_string(json.size()) + "\r\n";
  return [at = head.size(), message = head + json + "\r\n", stream = nats_client("")](long first, int count) {
    stream->repeat(message, at, first, count), stream->flush();
  };
}

// It acknowledges a durable subscriber's messages.
void nats_receiver(const string &name, Take take) {
  auto step = [=, stream = nats_client("SUB " + name + " 1\r\n")] {
    string_view line = stream->line();
    if (line[0] == '-') fail(line);
    if (line == "PING\r\n") stream->output += "PONG\r\n";
    if (line[0] == 'P') return line[1] == 'O';
    size_t at = line.find("$BW.ack.");
    string reply(at == line.npos ? "" : line.substr(at, line.find(' ', at) - at));
    take_json(stream->bytes(atol(&line[line.rfind(' ')]) + 2), take);
    if (!reply.empty()) stream->output += "PUB " + reply + " 0\r\n\r\n";
    return false;
  };
  while (!step()) continue;
  std::thread([=] { for (;;) step(); }).detach();
}

static void read_head(Stream &stream) {
  if (string_view status = stream.line(); status[9] != '2') fail(status);
  while (stream.line() != "\r\n") continue;
}

Send http_sender(const string &name, const Content &content) {
  string json = content.json(), head = "POST /events/" + name + " HTTP/1.1\r\nContent-Length: " + to_string(json.size()) + "\r\n\r\n";
  return [at = head.size(), message = head + json, stream = std::make_shared<Stream>(HTTP)](long first, int count) {
    for (long n = first; n < first + count; n++) stream->repeat(message, at, n, 1), read_head(*stream);
  };
}

void http_receiver(const string &name, Take take) {
  auto stream = std::make_shared<Stream>(HTTP);
  // In this version the body is not cut into chunks.
  stream->output = "GET /events/" + name + " HTTP/1.0\r\n\r\n";
  read_head(*stream);
  std::thread([=] {
    for (;;)
      if (string_view line = stream->line(); line[0] == 'd') take_json(line, take);
  }).detach();
}

static string_view field(string_view &rest) {
  string_view text = rest.substr(0, rest.find('\0'));
  rest.remove_prefix(text.size() + 1);
  return text;
}

struct Session : Stream {
  string secret;

  explicit Session(const string &queue) : Stream(XMLBLASTER) {
    static int made;
    call("connect", "<qos><session name='load" + to_string(getpid()) + '-' + to_string(made++) + "'/>" + queue + "</qos>", "");
  }

  string frame(char kind, string_view request, string_view method, const string &qos, const string &key, const string &content) const {
    string rest = "\0\0"s + kind + "\0\0001"s, length;
    for (string_view part : {request, method, string_view(secret), ""sv, string_view(qos), string_view(key)}) rest.append(part) += '\0';
    rest += to_string(content.size()) + '\0' + content;
    length = to_string(rest.size() + 10);
    return string(10 - length.size(), ' ') + length + rest;
  }

  // Returns whether it was an answer.
  bool step(const Take &take) {
    string_view rest = bytes(std::stol(string(bytes(10))) - 10);
    char kind = rest[2];
    rest.remove_prefix(6);
    string_view request = field(rest), method = field(rest), session = field(rest);
    field(rest);
    if (kind == 'E') fail(rest);
    if (kind == 'R') return secret = session, true;
    if (method == "ping") output += frame('R', request, method, "", "", "");
    else take_json((field(rest), field(rest), field(rest), rest), take);
    return false;
  }

  void call(string_view method, const string &qos, const string &key, const Take &take = {}) {
    output += frame('I', "1", method, qos, key, "");
    while (!step(take)) continue;
  }
};

Send xmlblaster_sender(const string &name, const Content &content) {
  auto session = std::make_shared<Session>("");
  string json = content.json(), message = session->frame('I', "1", "publishOneway", "<qos/>", "<key oid='" + name + "'/>", json);
  return [=](long first, int count) { session->repeat(message, message.size() - json.size(), first, count), session->flush(); };
}

void xmlblaster_receiver(const string &name, Take take) {
  auto session = std::make_shared<Session>("<queue maxEntries='100000'><callback type='SOCKET' oneway='true'/></queue>");
  session->call("subscribe", "<qos><initialUpdate>false</initialUpdate></qos>", "<key oid='" + name + "'/>", take);
  std::thread([=] { for (;;) session->step(take); }).detach();
}

template <class Number> static string big_endian(Number number) {
  const char *bytes = reinterpret_cast<const char *>(&number);
  return {std::make_reverse_iterator(bytes + sizeof number), std::make_reverse_iterator(bytes)};
}

Send lwes_sender(const string &name, const Content &content) {
  auto named = [](const string &text) { return char(text.size()) + text; };
  auto text = [](const string &value) { return '\5' + big_endian<short>(value.size()) + value; };
  string head = named(name) + big_endian<short>(6) + named("n") + '\7';
  string rest = named("from") + '\4' + big_endian(content.from) + named("price") + '\14' + big_endian(content.price) + named("region") +
                text(content.region) + named("note") + text(content.note) + named("samples") + '\214' +
                big_endian<short>(content.samples.size());
  for (double sample : content.samples) rest += big_endian(sample);
  return [at = head.size(), datagram = head + big_endian(FIRST) + rest, socket = open_socket(SOCK_DGRAM, LWES, connect)](
             long first, int count) mutable {
    for (long n = first; n < first + count; n++) send(socket, datagram.replace(at, 8, big_endian(n)).data(), datagram.size(), 0);
  };
}

// Its name is the port that the broker emits to.
void lwes_receiver(const string &name, Take take) {
  auto number = [](string_view bytes) {
    long value = 0;
    for (unsigned char byte : bytes) value = value << 8 | byte;
    return value;
  };
  std::thread([=, socket = open_socket(SOCK_DGRAM, std::stoi(name), bind)] {
    for (char datagram[65536]; recv(socket, datagram, sizeof datagram, 0) > 0;) {
      const char *n = datagram + datagram[0] + 6, *from = n + 8 + 6;
      take(number({n, 8}), number({from, from[-1] == 4 ? 4U : 8U}));
    }
  }).detach();
}
