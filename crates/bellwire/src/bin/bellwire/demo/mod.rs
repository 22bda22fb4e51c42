//! `bellwire demo`: a broker, and clients of each older wire that talk to each other through it.

mod corba;
mod xmlblaster;

use std::io::Write;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::process::ExitCode;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bellwire::client::{Client, Message};
use bellwire::core::subject::Pattern;
use bellwire::core::{Hub, Route};
use bellwire::lwes::broker::Emission;
use bellwire::lwes::{Address, Builder, Emitter, Listener};
use bellwire::xmlblaster::Wire;
use bellwire::{Broker, Config, HostPort, HubOptions, RuntimeOptions, Value};
use bellwire_net::{Access, AccessOptions, Runtime};

use crate::{Failure, daemon};

const PATIENCE: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_millis(250);
/// Each older wire's events go to the next one.
const ROUTES: [(&str, &str); 3] =
    [("cos.radio", "xb.radio"), ("xb.orders", "lwes.Shop.Order"), ("lwes.Web.Click", "cos.clicks")];

#[derive(clap::Args)]
pub struct Arguments {
    /// End after the first events, and do not keep the status page going
    #[arg(long)]
    once: bool,
}

/// The clients, each on its own real socket.
struct Cast {
    radio: corba::Supplier,
    console: corba::Consumer,
    shop: xmlblaster::Session,
    site: Emitter,
    journal: Listener,
    nats: Client,
}

pub fn run(Arguments { once }: Arguments) -> Result<ExitCode, Failure> {
    let stopping = daemon::stop_flag()?;
    let journal = Listener::bind(&Address::new(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 0)))?;
    let broker = start_broker(journal.receiver().local_address())?;
    // The CORBA and XML-RPC clients need threads of their own to run on.
    let (runtime, _workers) = Runtime::start(
        Hub::new(HubOptions::default()),
        Access::new(AccessOptions::default(), None)?,
        RuntimeOptions::default(),
    )?;
    let (ended, outcome) = std::sync::mpsc::channel();
    let places = Places::of(&broker).ok_or("a listener has not started")?;
    let own_runtime = runtime.clone();
    runtime.spawn(async move || {
        let played = async {
            let mut cast = Cast::connect(&own_runtime, &places, journal).await?;
            print(&format!("{}\n{}", places.described, cast.play(1).await?))?;
            if !once {
                print(&format!("The status page is at {}\nEvents keep coming until Ctrl-C. To see them: bellwire sub '>' --server {}\n", places.page, places.nats))?;
            }
            for round in (2..).take_while(|_| !once && !stopping.load(Relaxed)) {
                std::thread::sleep(PAUSE);
                cast.play(round).await?;
            }
            Ok::<_, Failure>(())
        };
        let _ = ended.send(played.await.map_err(|failure| failure.to_string()));
    });
    outcome.recv()??;
    Ok(ExitCode::SUCCESS)
}

fn print(text: &str) -> std::io::Result<()> {
    std::io::stdout().write_all(text.as_bytes())
}

/// It is all on loopback and in memory, on ports that happen to be free.
fn start_broker(journal: SocketAddrV4) -> Result<Broker, Failure> {
    let free = || HostPort::loopback(0);
    let mut config = Config::default().with_corba(free()).with_nats(free()).with_lwes(free()).with_http(free());
    config.xmlblaster.xmlrpc = Some(free());
    config.corba.more_channels.extend(["radio", "clicks"].map(|name| (name.into(), Default::default())));
    for (from, to) in ROUTES {
        config.hub.routes.push(Route::new(Pattern::new(from)?, Pattern::new(to)?, None)?);
    }
    config.lwes.emit.push(Emission {
        pattern: Pattern::new("lwes.Shop.>")?,
        to: Address::new(journal),
        event: None,
        esf: None,
        heartbeat: None,
    });
    Ok(Broker::start(config)?)
}

struct Places {
    corba: HostPort,
    xmlrpc: HostPort,
    lwes: SocketAddrV4,
    nats: HostPort,
    page: String,
    described: String,
}

impl Places {
    fn of(broker: &Broker) -> Option<Self> {
        Some(Self {
            corba: broker.corba()?.address().clone(),
            xmlrpc: broker.xmlblaster()?.address(Wire::XmlRpc)?.clone(),
            lwes: broker.lwes_address()?,
            nats: broker.nats_address()?.clone(),
            page: broker.http().url()?.into(),
            described: broker
                .describe()
                .iter()
                .fold("One broker is serving\n".into(), |text, line| format!("{text}  {line}\n")),
        })
    }
}

impl Cast {
    async fn connect(runtime: &Runtime, places: &Places, journal: Listener) -> Result<Self, Failure> {
        let nats = Client::connect(&places.nats.to_string())?;
        ROUTES.into_iter().try_for_each(|(from, _)| nats.subscribe(from).map(drop))?;
        Ok(Self {
            radio: corba::Supplier::connect(runtime, &places.corba, "radio").await?,
            console: corba::Consumer::connect(runtime, &places.corba, "clicks").await?,
            shop: xmlblaster::Session::log_in(runtime, &places.xmlrpc).await?,
            site: Emitter::connect(&Address::new(places.lwes))?,
            journal,
            nats,
        })
    }

    /// Sends one event in on each wire, and says what has come out of the others.
    async fn play(&mut self, round: i32) -> Result<String, Failure> {
        let reading =
            Value::fields([("channel", (round % 16).into()), ("level", (-71.5 + f64::from(round % 9)).into())]);
        self.radio.push(&reading).await?;
        let seen = self.nats.receive(PATIENCE)?;
        let first = scene("A CORBA supplier pushes an any", &seen, "xmlBlaster", &self.shop.get("radio").await?);

        self.shop
            .publish(
                "orders",
                &Value::fields([("item", "antenna".into()), ("quantity", (round % 5 + 1).into())]).to_string(),
            )
            .await?;
        let (seen, mut heard) = (self.nats.receive(PATIENCE)?, "nothing".into());
        self.journal.receive(Some(PATIENCE), |event| {
            heard = event.map_or_else(
                |loss| loss.to_string(),
                |event| format!("{} {}", event.name().escape_ascii(), event.to_value()),
            );
        })?;
        let second = scene("An xmlBlaster client publishes over XML-RPC", &seen, "LWES", &heard);

        self.site.emit(Builder::new("Web::Click").set("page", "/pricing").set("visit", round).finish()?)?;
        let seen = self.nats.receive(PATIENCE)?;
        Ok(first
            + &second
            + &scene("An LWES emitter sends a datagram", &seen, "CORBA", &self.console.pull().await?.to_string()))
    }
}

fn scene(cause: &str, seen: &Message, wire: &str, arrived: &str) -> String {
    format!(
        "{cause}\n  {wire:10} gets {arrived}\n  {:10} gets {} {}\n\n",
        "NATS",
        seen.subject(),
        String::from_utf8_lossy(seen.body())
    )
}
