//! `bellwire bench`: how fast a broker is, as the Rust client sees it.

use std::num::NonZeroU64;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use bellwire::client::Client;
use bellwire::{Broker, Config, HostPort};
use indicatif::{HumanCount, ProgressBar, ProgressStyle};

use crate::Failure;

const PATIENCE: Duration = Duration::from_secs(30);
/// The progress bar moves once in this many messages, so that it costs nothing.
const PROGRESS_STEP: u64 = 1024;
/// Each message starts with its number.
const NUMBER_BYTES: u32 = 8;

#[derive(clap::Args)]
pub struct Arguments {
    /// The NATS listener to time [default: a broker started for the purpose, on loopback]
    #[arg(long, value_name = "ADDR")]
    server: Option<String>,
    /// How many messages to publish, as fast as possible
    #[arg(long, value_name = "N", default_value = "2000000")]
    count: NonZeroU64,
    /// The size of each
    #[arg(long, value_name = "BYTES", default_value_t = 128, value_parser = clap::value_parser!(u32).range(i64::from(NUMBER_BYTES)..=1 << 26))]
    size: u32,
    /// How many subscribers get each
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=1000))]
    subscribers: u32,
    /// How many more to publish one at a time, for the latency
    #[arg(long, value_name = "N", default_value = "10000")]
    pings: NonZeroU64,
}

pub fn run(Arguments { server, count, size, subscribers, pings }: Arguments) -> Result<ExitCode, Failure> {
    let own =
        server.is_none().then(|| Broker::start(Config::default().with_nats(HostPort::loopback(0)))).transpose()?;
    let address = server.or_else(|| Some(own.as_ref()?.nats_address()?.to_string())).unwrap_or_default();
    let publisher = Client::connect(&address)?;
    let subject = format!("bench.{}", publisher.id());
    let subscribe = |_| Client::connect(&address).and_then(|client| client.subscribe(&*subject).map(|_| client));
    let subscribers = (0..subscribers).map(subscribe).collect::<Result<Vec<_>, _>>()?;
    let mut run = Run { publisher, subject, subscribers, body: vec![0; size as usize] };

    let seconds = run.flood(count.get())?.as_secs_f64();
    let deliveries = count.get() as f64 * run.subscribers.len() as f64 / seconds;
    println!(
        "{} messages of {size} bytes to {} subscriber(s), none lost or out of order\n{} deliveries/s, {:.0} MB/s\n",
        HumanCount(count.get()),
        run.subscribers.len(),
        HumanCount(deliveries as u64),
        deliveries * f64::from(size) / 1e6,
    );
    let mut latencies = run.ping(pings.get())?;
    latencies.sort_unstable();
    println!("Latency, from publish to the last subscriber, one message at a time");
    for (name, fraction) in [("min", 0.0), ("p50", 0.5), ("p90", 0.9), ("p99", 0.99), ("p99.9", 0.999), ("max", 1.0)] {
        let latency = latencies[((latencies.len() - 1) as f64 * fraction) as usize];
        println!("  {name:<6}{:>10.1} µs", latency.as_secs_f64() * 1e6);
    }
    Ok(ExitCode::SUCCESS)
}

struct Run {
    publisher: Client,
    subject: String,
    subscribers: Vec<Client>,
    body: Vec<u8>,
}

impl Run {
    fn publish(&mut self, number: u64) -> Result<(), bellwire::client::Error> {
        self.body[..NUMBER_BYTES as usize].copy_from_slice(&number.to_le_bytes());
        self.publisher.publish(&self.subject, &self.body)
    }

    fn flood(&mut self, count: u64) -> Result<Duration, Failure> {
        let (bar, subscribers, start) = (progress("throughput", count), self.subscribers.clone(), Instant::now());
        std::thread::scope(|scope| {
            let receive_all =
                |subscriber| scope.spawn(move || (0..count).try_for_each(|number| expect(subscriber, number)));
            let receiving: Vec<_> = subscribers.iter().map(receive_all).collect();
            for number in 0..count {
                self.publish(number)
                    .inspect_err(|_| subscribers.iter().for_each(|subscriber| drop(subscriber.close())))?;
                if number % PROGRESS_STEP == 0 {
                    bar.set_position(number);
                }
            }
            receiving.into_iter().try_for_each(|thread| thread.join().map_err(|_| "a subscriber failed")?)?;
            Ok(start.elapsed())
        })
    }

    fn ping(&mut self, count: u64) -> Result<Vec<Duration>, Failure> {
        let time = |number| {
            let start = Instant::now();
            self.publish(number)?;
            self.subscribers.iter().try_for_each(|subscriber| expect(subscriber, number))?;
            Ok(start.elapsed())
        };
        progress("latency", count).wrap_iter((0..count).map(time)).collect()
    }
}

fn expect(subscriber: &Client, number: u64) -> Result<(), String> {
    let message = subscriber.receive(PATIENCE).map_err(|error| format!("message {number} did not arrive: {error}"))?;
    if message.body().starts_with(&number.to_le_bytes()) {
        Ok(())
    } else {
        Err(format!("message {number} was lost or out of order"))
    }
}

/// It shows only on a terminal, and clears itself when dropped.
fn progress(phase: &'static str, length: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg:10} {wide_bar} {percent:>3}%")
        .unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::new(length).with_style(style).with_message(phase)
}
