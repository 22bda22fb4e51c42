use std::io;
use std::sync::Arc;

use bellwire_giop::ObjectRef;
use bellwire_net::{Acceptor, Endpoint, HostPort, Listener, Runtime, Service};
use bellwire_store::Store;

use crate::engine::Engine;
use crate::{Wire, XmlBlasterOptions, corba, htpasswd, rmi, socket, xmlrpc};

/// The running listeners and their sessions.
pub struct XmlBlasterService {
    engine: Arc<Engine>,
    listening: Vec<(Wire, HostPort, Acceptor)>,
    ior: Option<ObjectRef>,
}

impl XmlBlasterService {
    /// Binds the listeners and resumes what is stored, if there is any address to listen on.
    pub fn start(runtime: &Runtime, store: &Store, mut options: XmlBlasterOptions) -> io::Result<Option<Self>> {
        options.iiop = options.iiop.or(options.bootstrap.clone().map(|bootstrap| HostPort { port: 0, ..bootstrap }));
        let mut listeners = Vec::new();
        // IIOP goes first, since the bootstrap listener needs its reference.
        for wire in [Wire::Iiop, Wire::Socket, Wire::XmlRpc, Wire::Bootstrap, Wire::Rmi] {
            let Some(address) = options.listener(wire).clone() else { continue };
            let listener = Listener::bind(&Endpoint::Tcp(address.clone()))?;
            listeners.push((wire, HostPort { port: listener.port(), ..address }, listener));
        }
        if listeners.is_empty() {
            return Ok(None);
        }
        XmlBlasterOptions::check_node_id(&options.node_id).map_err(io::Error::other)?;
        options.drivers.check().map_err(io::Error::other)?;
        if let Some(path) = &options.htpasswd {
            htpasswd::check(path)?;
        }
        let mut service = Self { engine: Engine::start(runtime, store, options)?, listening: Vec::new(), ior: None };
        for (wire, address, listener) in listeners {
            let (engine, ior, port) = (service.engine.clone(), service.ior.clone(), address.port);
            let acceptor = match wire {
                Wire::Socket => Acceptor::new(runtime, &[], move |accepted| socket::serve(engine.clone(), accepted))
                    .with_tls_of("xmlblaster"),
                Wire::XmlRpc => xmlrpc::acceptor(engine).with_tls_of("xmlrpc"),
                Wire::Bootstrap => {
                    corba::bootstrap_acceptor(runtime, ior.map(|ior| ior.to_string()).unwrap_or_default())
                }
                Wire::Iiop => {
                    let (acceptor, ior) = corba::acceptor(engine, &listener)?;
                    service.ior = Some(ior);
                    acceptor
                }
                Wire::Rmi => {
                    let registry = Arc::<rmi::Registry>::default();
                    Acceptor::new(runtime, &[], move |accepted| {
                        rmi::serve(engine.clone(), registry.clone(), accepted, port)
                    })
                }
            }
            .with_login();
            listener.accept(&acceptor);
            service.listening.push((wire, address, acceptor));
        }
        service.listening.sort_by_key(|&(wire, ..)| wire as usize);
        Ok(Some(service))
    }

    /// Where `wire` listens, with the real port if 0 was asked for.
    pub fn address(&self, wire: Wire) -> Option<&HostPort> {
        self.listening.iter().find_map(|(known, address, _)| (*known == wire).then_some(address))
    }

    /// The reference that CORBA clients start from, as `IOR:…`.
    pub fn ior(&self) -> Option<String> {
        self.ior.as_ref().map(ObjectRef::to_string)
    }
}

impl Service for XmlBlasterService {
    fn describe(&self) -> Option<String> {
        let lines = self.listening.iter().map(|(wire, address, _)| format!("xmlBlaster {} on {address}", wire.name()));
        Some(lines.collect::<Vec<_>>().join("\n"))
    }

    fn close(&self) {
        self.engine.close();
        for (.., acceptor) in &self.listening {
            acceptor.stop();
        }
    }

    fn is_closed(&self) -> bool {
        self.engine.is_closed()
    }
}
