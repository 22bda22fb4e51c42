//! A small, fast event broker to run inside your own program.
//!
//! ```
//! use bellwire::{Broker, Config};
//!
//! let broker = Broker::start(Config::default())?;
//! let mut alarms = broker.subscribe("alarms.>")?;
//! broker.publisher().publish("alarms.fan", "stopped")?;
//! assert_eq!(alarms.receive()?.body, b"stopped");
//! broker.stop();
//! # Ok::<(), bellwire::Error>(())
//! ```
//!
//! A broker has threads of its own, so the host needs no async runtime, and may have any. It
//! installs no signal handlers, and reports trouble through the [`log`] crate.

mod broker;
mod config;
mod error;
mod publisher;
mod receiver;
#[cfg(feature = "settings")]
mod settings;

pub use bellwire_core::value::Value;
pub use bellwire_core::{DropReason, Event, HubOptions, Overflow, QueueLimits, SubscriberOptions};
pub use bellwire_net::{AccessOptions, CallbackRule, HostPort, Rights, RuntimeOptions, User};
#[cfg(feature = "secure")]
pub use bellwire_net::{TlsOptions, hash_password, hash_token};
pub use broker::Broker;
pub use config::Config;
pub use error::Error;
pub use publisher::Publisher;
pub use receiver::{Message, Receiver};

/// Event types and client groups of the webMethods Broker, for [`Config::aw`].
#[cfg(feature = "nats")]
pub mod aw {
    pub use bellwire_aw::{Definitions, EventType, Group, Scalar, Shape};

    /// Reads definitions from an `.adl` file.
    pub mod adl {
        pub use bellwire_aw::adl::read;
    }
}

/// The callback client.
#[cfg(feature = "nats")]
pub mod client {
    pub use bellwire_client::{
        Ack, Backup, BackupFile, Client, Credentials, DeadLetters, Dispatcher, Durable, Error, Message, MessageStream,
        Options, Outgoing, Receipt, Retried, Start, Status, StreamInfo, Subscription, SubscriptionHandle, Tcp, Tls,
        TlsOptions, Transport, Value,
    };
}

/// The settings of CORBA's channels, factory, naming service and event gateway.
#[cfg(feature = "corba")]
pub mod corba {
    #[cfg(feature = "gateway")]
    pub use bellwire_corba::GatewayOptions;
    pub use bellwire_corba::{
        ChannelOptions, Charset, CorbaOptions, CorbaService, DEFAULT_CHANNEL, DEFAULT_PORT, IdlError, OrbOptions,
        Schema, load_idl_type,
    };
    #[cfg(feature = "omnievents")]
    pub use bellwire_corba::{FactoryOptions, Inheritance, Name, NamingOptions, NamingService, OutsideNaming};
}

/// What every protocol shares: events, routes, rights, counters, and callback delivery for a protocol of your own.
pub mod core {
    // Publishing.
    pub use bellwire_core::{
        Admission, Batch, Channel, Commit, Conflict, Event, EventError, Format, NodeId, Receipt, Refusal, StorageError,
        Ticket, Via,
    };

    // Settings and rights.
    pub use bellwire_core::{
        Action, HubOptions, Identity, Location, OnRevoked, Overflow, Permissions, QueueLimits, QueueRule, Route,
        RouteError, SourceError,
    };

    // Subscribing.
    pub use bellwire_core::{
        Ack, Delivery, Inbox, Parcel, SubscribeError, Subscriber, SubscriberOptions, Subscription, Window,
    };

    // Calling back.
    pub use bellwire_core::{Addresses, Call, CallbackDriver, Outcome, RetryPolicy, Spread, Timer, deliver};

    // Counters.
    pub use bellwire_core::{
        Budget, ChannelStats, DropCounts, DropReason, Hub, Load, Loss, Metrics, Status, SubscriberStats,
    };

    /// Which events a subscription or a route wants.
    pub mod filter {
        pub use bellwire_core::filter::{Filter, Selector, Undecided};
    }

    /// Patterns of subjects.
    pub mod subject {
        pub use bellwire_core::subject::{Pattern, SubjectError};
    }

    /// The typed tree that every body converts to.
    pub mod value {
        pub use bellwire_core::value::{Decoder, Kind, TYPE_HEADER, Value, ValueError};

        /// The binary form of a record, for clients that ask for it.
        pub mod binary {
            pub use bellwire_core::value::binary::{decode, encode};
        }
    }
}

/// The settings of the HTTP listener and of webhooks.
#[cfg(feature = "http")]
pub mod http {
    pub use bellwire_http::{DEFAULT_PORT, Headers, HttpOptions, HttpService, Secret, Webhook};
}

/// Sending, hearing and recording LWES events. It needs no broker.
#[cfg(feature = "lwes")]
pub mod lwes {
    pub use bellwire_lwes::{
        Address, Builder, Emitter, Esf, Event, Field, Handlers, Item, Listener, Loss, Receipt, Scalar, Shape, Type,
    };

    /// The settings of the broker's listener and emitters.
    pub mod broker {
        pub use bellwire_lwes::broker::{DEFAULT_PORT, Emission, LwesOptions};
    }

    /// An array's items, and why an event cannot be read or built.
    pub mod codec {
        pub use bellwire_lwes::codec::{DecodeError, EncodeError, Fault, Items};
    }

    /// Event specification files.
    pub mod esf {
        pub use bellwire_lwes::esf::{Esf, EsfError, FieldSpec, Warning};
    }

    /// Files of recorded events.
    pub mod journal {
        pub use bellwire_lwes::journal::{Compression, Journal, ReadError, Reader, Record, Writer};
    }

    /// Heartbeats, and counts of what was lost.
    pub mod udp {
        pub use bellwire_lwes::udp::{Heartbeat, Losses, Stopper};
    }
}

/// The settings of the NATS listener and of the link to a cluster.
#[cfg(feature = "nats")]
pub mod nats {
    pub use bellwire_nats::{ClusterOptions, DEFAULT_PORT, NatsOptions, Url};
}

/// The data directory, streams and named subscribers.
#[cfg(feature = "store")]
pub mod store {
    // Settings.
    pub use bellwire_store::{Directory, Disk, DiskFile, OpenError, Store, StoreOptions};

    // Named subscribers.
    pub use bellwire_store::{CreateError, Interest, InterestError, Named, Profile};

    // Streams and backups.
    pub use bellwire_store::{
        Backup, EXPECTED_HEADER, Page, ReadError, Retention, RetryError, Start, StartError, StoredEvent, Stream,
        StreamError, StreamInfo, StreamLimits, StreamOptions, StreamReader, original_of,
    };
}

/// xmlBlaster's settings, and callback drivers of your own.
#[cfg(feature = "xmlblaster")]
pub mod xmlblaster {
    pub use bellwire_xmlblaster::{
        Address, Callback, Caller, Compression, Driver, DriverSettings, Drivers, Error, Failure, Reply, Unit, Wire,
        XmlBlasterOptions, XmlBlasterService, code,
    };
}

/// Most calls need not wait, and setting up to wait would cost more than they do.
fn block_on<F: Future>(future: F) -> F::Output {
    let mut future = std::pin::pin!(future);
    match future.as_mut().poll(&mut std::task::Context::from_waker(std::task::Waker::noop())) {
        std::task::Poll::Ready(output) => output,
        std::task::Poll::Pending => pollster::block_on(future),
    }
}
