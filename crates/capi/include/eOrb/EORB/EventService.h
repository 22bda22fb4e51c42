// The Lightweight Event Service's way to embed a channel, on Bellwire.
//
// The channel is served by Bellwire's own threads and listener, and the host's ORB gets a
// reference to it. With an ORB other than omniORB or TAO, include its CosEventChannelAdmin first.
#ifndef BELLWIRE_EVENT_SERVICE_H
#define BELLWIRE_EVENT_SERVICE_H

#include <bellwire.h>

#if __has_include(<COS/CosEventChannelAdmin.hh>) && !defined(TAO_ORB_H)
#include <COS/CosEventChannelAdmin.hh>
#elif __has_include(<orbsvcs/CosEventChannelAdminC.h>)
#include <orbsvcs/CosEventChannelAdminC.h>
#endif

namespace EORB {
namespace EventService {

enum PushMode { BLOCK, REJECT };

const CORBA::ULong DEFAULT_CHANNEL_MAX_SIZE = 10240;
const CORBA::ULong DEFAULT_PROXY_MAX_SIZE = 1024;

struct Config {
  CORBA::ULong qosChannelMaxSize = DEFAULT_CHANNEL_MAX_SIZE;
  CORBA::ULong qosProxyMaxSize = DEFAULT_PROXY_MAX_SIZE;
  PushMode qosChannelPushMode = BLOCK;
  PushMode qosProxyPushMode = BLOCK;
  // Proxies have no threads, so it has no effect.
  CORBA::ULong qosProxyStackSize = 0;
  // Bellwire's addition: where the channel listens. "0.0.0.0:2809" opens it to other machines.
  const char *listen = "127.0.0.1:0";
};

// Starts a channel, which lasts as long as the process. If that fails it throws CORBA::INITIALIZE, and
// bellwire_error() says why.
inline CosEventChannelAdmin::EventChannel_ptr init(CORBA::ORB_ptr orb, PortableServer::POA_ptr, const Config &config) {
  BellwireConfig settings = {};
  settings.corba = config.listen;
  settings.channel_max_size = config.qosChannelMaxSize;
  settings.proxy_max_size = config.qosProxyMaxSize;
  settings.channel_rejects = config.qosChannelPushMode == REJECT;
  settings.proxy_rejects = config.qosProxyPushMode == REJECT;
  Bellwire broker = bellwire_start(&settings);
  const char *ior = broker ? bellwire_ior(broker) : nullptr;
  if (!ior) throw CORBA::INITIALIZE();
  CORBA::Object_var channel = orb->string_to_object(ior);
  return CosEventChannelAdmin::EventChannel::_narrow(channel.in());
}

}  // namespace EventService
}  // namespace EORB

#endif
