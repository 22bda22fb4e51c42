//! What `lwesload time SIZE PORT` measures, through the Rust API.

use std::hint::black_box;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Instant;

use bellwire::lwes::{Address, Builder, Emitter, Event};

fn nanoseconds_each(count: u32, each: impl FnMut(u32)) -> f64 {
    let start = Instant::now();
    (0..count).for_each(each);
    start.elapsed().as_nanos() as f64 / f64::from(count)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = std::env::args().collect();
    let (pairs, port) = (if arguments[1] == "large" { 10 } else { 0 }, arguments[2].parse()?);
    let names: Vec<_> = (0..pairs).map(|pair| (format!("label_{pair}"), format!("counter_{pair}"))).collect();
    let words: Vec<String> = (0..256).map(|_| std::iter::repeat_with(fastrand::lowercase).take(24).collect()).collect();
    let build = |event: &mut Builder, number: u32| {
        let word = |index: u32| &*words[index as usize % 256];
        event
            .restart("UserLogin")
            .set("enc", 1_i16)
            .set("username", &word(number)[21..])
            .set("password", u64::from(number));
        event.set("clientIP", Ipv4Addr::from(number)).set("successful", !number.is_multiple_of(7));
        for ((label, counter), pair) in names.iter().zip(0..) {
            event.set(label, word(number + pair)).set(counter, number as i32);
        }
    };
    let (mut event, mut emitter) =
        (Builder::new(""), Emitter::connect(&Address::new(SocketAddrV4::new(Ipv4Addr::LOCALHOST, port)))?);
    let encode = nanoseconds_each(1_000_000, |number| {
        build(&mut event, number);
        black_box(event.finish().unwrap());
    });
    let bytes = event.finish()?.as_bytes().to_vec();
    let decode = nanoseconds_each(1_000_000, |_| {
        Event::parse(black_box(&bytes)).unwrap().fields().for_each(|field| _ = black_box((field.name, field.item())));
    });
    let emit = nanoseconds_each(200_000, |number| {
        build(&mut event, number);
        emitter.queue(event.finish().unwrap().as_bytes()).unwrap();
    });
    println!(r#"{{"encode":{encode},"decode":{decode},"emit":{emit}}}"#);
    Ok(())
}
