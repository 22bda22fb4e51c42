//! The pull model, alone and mixed with push.

use std::io::Write;
use std::time::Duration;

use super::*;

const UTF_8: &str = "-ORBnativeCharCodeSet UTF-8";

#[test]
fn every_kind_of_any_goes_from_push_or_pull_suppliers_to_both_kinds_of_consumer() {
    let broker = embedded(|config| config.corba.channel.pull_retry = Duration::from_millis(5));
    let channel = broker.corba().unwrap().ior();
    let puller = Process::start(omniorb(&channel, UTF_8).arg("pull"));
    puller.stdout.find("ready");
    let consumers = [puller, consuming(omniorb(&channel, UTF_8))];
    let samples = supply(omniorb(&channel, UTF_8), "");
    let expect_all = || {
        for ((name, form), consumer) in
            samples.iter().flat_map(|sample| consumers.iter().map(move |consumer| (sample, consumer)))
        {
            assert_eq!(consumer.stdout.next(), *form, "{name}");
        }
    };
    expect_all();
    let waiting = Process::start(omniorb(&channel, UTF_8).arg("offer"));
    expect_all();
    waiting.stdout.find("disconnected");
    let polled = Process::start(omniorb(&channel, UTF_8).args(["offer", "try"]));
    expect_all();
    Object::open(&channel).call("destroy", |_| ()).unwrap();
    polled.stdout.find("disconnected");
    // It gets the second if it was between two calls.
    assert!(["Disconnected", "OBJECT_NOT_EXIST"].contains(&&*consumers[0].stdout.next()));
    assert_eq!(broker.hub().dropped().total(), 0);
}

#[test]
fn pull_proxies_follow_the_standards_rules() {
    let broker = embedded(|config| config.corba.channel.pull_consumers_max = 1);
    let channel = broker.corba().unwrap().ior();
    let mut proxy = Object::open(&channel).follow("for_consumers").unwrap().follow("obtain_pull_supplier").unwrap();
    assert_eq!(proxy.call("try_pull", |_| ()), error("Disconnected"));
    assert_eq!([(); 2].map(|()| proxy.call("connect_pull_consumer", nil)), [Ok(vec![]), error("AlreadyConnected")]);
    assert_eq!(
        (proxy.call("try_pull", |_| ()), pull_consumer(&channel).map(drop)),
        (Ok(vec![0; 5]), error("IMP_LIMIT"))
    );
    assert_eq!(
        [(); 2].map(|()| proxy.call("disconnect_pull_supplier", |_| ())),
        [Ok(vec![]), error("OBJECT_NOT_EXIST")]
    );
    let mut other = Object::open(&channel).follow("for_suppliers").unwrap().follow("obtain_pull_consumer").unwrap();
    assert_eq!(other.call("connect_pull_supplier", nil), error("BAD_PARAM"));
}

#[test]
fn a_pull_that_is_given_up_takes_no_event() {
    let broker = embedded(|_| ());
    let channel = broker.corba().unwrap().ior();
    let (mut proxy, mut supplier) = (pull_consumer(&channel).unwrap(), Supplier::connect(&channel));
    let mut hung_up = Object::open(&proxy.reference.to_string());
    hung_up.stream.write_all(&hung_up.request("pull", true, |_| ())).unwrap();
    assert!(hung_up.is_silent());
    drop(hung_up);
    let cancel = by_hand::message(2, |writer| _ = writer.u32(9));
    proxy
        .stream
        .write_all(&[proxy.request("pull", true, |_| ()), cancel, proxy.request("pull", false, |_| ())].concat())
        .unwrap();
    assert!(proxy.is_silent());
    supplier.push_all([1, 2]);
    assert_eq!([(); 2].map(|()| proxy.call("pull", |_| ())), [pulled(1), pulled(2)]);
}

#[test]
fn a_consumer_that_stops_pulling_holds_the_others_up_only_until_its_timeout() {
    let broker = embedded(|config| {
        (config.corba.channel.proxy_queue.events, config.corba.channel.stall_timeout) =
            (Some(2), Some(Duration::from_secs(1)));
    });
    let channel = broker.corba().unwrap().ior();
    let (mut idle, healthy) = (pull_consumer(&channel).unwrap(), consumer_of(&channel));
    Supplier::connect(&channel).push_all(0..10);
    healthy.expect(0..10);
    eventually("its proxy has gone", || !idle.exists());
    assert_eq!(broker.hub().dropped().get(DropReason::Stalled), 3);
}

#[test]
fn two_channels_that_pull_from_each_other_do_not_loop() {
    let brokers = [(); 2].map(|()| embedded(|_| ()));
    let channels = brokers.each_ref().map(|broker| broker.corba().unwrap().ior());
    for (from, to) in channels.iter().zip(channels.iter().rev()) {
        let source = pull_consumer(from).unwrap().reference;
        let mut sink = Object::open(to).follow("for_suppliers").unwrap().follow("obtain_pull_consumer").unwrap();
        sink.call("connect_pull_supplier", |writer| source.write(writer)).unwrap();
    }
    let consumers = channels.each_ref().map(|channel| consumer_of(channel));
    for (number, channel) in (0..4).zip(channels.iter().cycle()) {
        Supplier::connect(channel).push_all([number]);
        consumers.iter().for_each(|consumer| consumer.expect(0..=number));
    }
}
