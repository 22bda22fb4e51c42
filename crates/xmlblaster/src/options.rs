use std::path::PathBuf;

use bellwire_net::HostPort;

use crate::Drivers;

/// One of the listeners.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wire {
    /// The SOCKET protocol.
    Socket,
    /// XML-RPC.
    XmlRpc,
    /// The HTTP listener that gives CORBA clients their first reference.
    Bootstrap,
    /// CORBA itself.
    Iiop,
    /// The RMI registry, and its objects.
    Rmi,
}

impl Wire {
    /// Each of them.
    pub const ALL: [Self; 5] = [Self::Socket, Self::XmlRpc, Self::Bootstrap, Self::Iiop, Self::Rmi];

    /// The port that clients try unless they are told another. IIOP's is in the reference.
    pub const fn usual_port(self) -> u16 {
        [7607, 8080, 3412, 0, 1099][self as usize]
    }

    /// What people call it.
    pub fn name(self) -> &'static str {
        ["SOCKET", "XML-RPC", "bootstrap", "IIOP", "RMI"][self as usize]
    }
}

/// How SOCKET connections are compressed. It is not negotiated: clients must be set up alike.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Compression {
    /// Not at all.
    #[default]
    None,
    /// `zlib`: in blocks.
    Blocks,
    /// `zlib:stream`: as one stream each way.
    Stream,
}

/// How xmlBlaster is served. With no listener, it is not.
#[derive(Clone)]
pub struct XmlBlasterOptions {
    /// Where to listen for SOCKET.
    pub socket: Option<HostPort>,
    /// Where to listen for XML-RPC.
    pub xmlrpc: Option<HostPort>,
    /// Where CORBA clients fetch their first reference.
    pub bootstrap: Option<HostPort>,
    /// Where to listen for CORBA. With none, and a `bootstrap`, it is a free port on that host.
    pub iiop: Option<HostPort>,
    /// Where to listen for RMI.
    pub rmi: Option<HostPort>,
    /// How SOCKET is compressed.
    pub compression: Compression,
    /// What sessions' absolute names call this broker. It has only letters, digits and `-_.:`.
    pub node_id: String,
    /// The password file, which is read at each login. With none, anybody may log in.
    pub htpasswd: Option<PathBuf>,
    /// The callback drivers.
    pub drivers: Drivers,
    /// The largest request, once it is inflated, and about the largest answer.
    pub message_bytes_max: usize,
    /// How many messages a topic keeps, unless its QoS says.
    pub history: usize,
    /// How many messages a session's queue holds, unless its QoS says.
    pub queue_entries: usize,
    /// The most topics.
    pub topics_max: usize,
    /// The memory for topics, subscriptions, and messages that wait for a login.
    pub topic_bytes_max: usize,
}

impl Default for XmlBlasterOptions {
    fn default() -> Self {
        Self {
            socket: None,
            xmlrpc: None,
            bootstrap: None,
            iiop: None,
            rmi: None,
            compression: Compression::None,
            node_id: "xmlBlaster".into(),
            htpasswd: None,
            drivers: Drivers::default(),
            message_bytes_max: 32 << 20,
            history: 10,
            queue_entries: 1000,
            topics_max: 1 << 20,
            topic_bytes_max: 256 << 20,
        }
    }
}

impl XmlBlasterOptions {
    /// Where `wire` is to listen.
    pub fn listener(&mut self, wire: Wire) -> &mut Option<HostPort> {
        match wire {
            Wire::Socket => &mut self.socket,
            Wire::XmlRpc => &mut self.xmlrpc,
            Wire::Bootstrap => &mut self.bootstrap,
            Wire::Iiop => &mut self.iiop,
            Wire::Rmi => &mut self.rmi,
        }
    }

    /// The error says what is wrong with `node_id`.
    pub fn check_node_id(node_id: &str) -> Result<(), &'static str> {
        let is_plain = node_id.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.:".contains(letter));
        (is_plain && !node_id.is_empty())
            .then_some(())
            .ok_or("a node id has only letters, digits and the signs - _ . :")
    }
}
