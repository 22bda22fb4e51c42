//! What each way for a push to fail costs the consumer, and everyone else.

use std::io::Read;
use std::net::{SocketAddr, TcpListener};
use std::time::Duration;

use bellwire::Overflow::Block;
use bellwire::core::Status;

use super::by_hand::{CLOSE_CONNECTION, MESSAGE_ERROR, REPLY, join, message};
use super::support::in_own_network;
use super::*;

const YES: u32 = 0;
const NO: u32 = 1;
const MAYBE: u32 = 2;

/// Pushes 0, 1 and 2 to a consumer that gives `answer` the first `times` that it sees 1.
fn after(answer: Answer, mut times: usize) -> (Channel, Consumer) {
    let channel = Channel::start();
    let consumer = channel.consumer_that(move |number| {
        if number != 1 || times == 0 {
            return Answer::Return;
        }
        times -= 1;
        answer.clone()
    });
    channel.supplier().push_all(0..3);
    (channel, consumer)
}

#[test]
fn a_push_that_surely_did_not_run_is_sent_again() {
    let orderly_close = Answer::HangUp(message(CLOSE_CONNECTION, |_| ()));
    for answer in [Answer::Raise("TRANSIENT", NO), Answer::Raise("NO_MEMORY", NO), orderly_close] {
        let (channel, consumer) = after(answer, 3);
        consumer.expect([0, 1, 1, 1, 1, 2]);
        assert_eq!(channel.broker.hub().dropped().total(), 0);
    }
}

#[test]
fn a_push_that_may_have_run_is_counted_and_not_sent_again() {
    for answer in [
        Answer::Raise("UNKNOWN", MAYBE),
        Answer::Raise("TRANSIENT", MAYBE),
        Answer::Raise("INTERNAL", YES),
        Answer::HangUp(Vec::new()),
        Answer::HangUp(b"HTTP/1.1 400 Bad Request\r\n".to_vec()),
        Answer::HangUp(b"GIOP\x01\x02\0\x01\x7f\xff\xff\xff".to_vec()),
        Answer::HangUp(message(REPLY, |wrong_id| _ = wrong_id.u32(77).u32(0).u32(0))),
    ] {
        let (channel, consumer) = after(answer, 1);
        consumer.expect(0..3);
        assert_eq!((channel.dropped(DropReason::Unconfirmed), consumer.disconnects()), (1, 0));
    }
}

#[test]
fn an_event_refused_for_good_is_the_only_one_lost() {
    for (answer, tries) in [
        (Answer::Raise("MARSHAL", NO), 1),
        (Answer::Raise("DATA_CONVERSION", NO), 1),
        (Answer::HangUp(message(MESSAGE_ERROR, |_| ())), 1),
        (Answer::Raise("NO_MEMORY", NO), 5),
    ] {
        let (channel, consumer) = after(answer, usize::MAX);
        consumer.expect([0].into_iter().chain(vec![1; tries]).chain([2]));
        assert_eq!(channel.dropped(DropReason::Refused), 1);
    }
}

#[test]
fn a_consumer_that_hangs_up_on_a_large_event_loses_only_that() {
    let (channel, picky) = (Channel::start(), TcpListener::bind("127.0.0.1:0").unwrap());
    join(&channel.ior, &reference_to(&[picky.local_addr().unwrap()])).unwrap();
    std::thread::spawn(move || picky.incoming().for_each(|stream| _ = stream.unwrap().read(&mut [0; 12])));
    assert_eq!(channel.supplier().push_octets(30 << 20), Ok(()));
    eventually("it is counted", || channel.dropped(DropReason::Refused) == 1);
    assert_eq!(channel.broker.hub().subscribers()[0].stats().status, Status::Active);
}

#[test]
fn a_consumer_that_says_it_is_gone_goes_at_once() {
    for answer in [Answer::Disconnected, Answer::Raise("OBJECT_NOT_EXIST", NO)] {
        let (channel, consumer) = (Channel::start(), Consumer::listen(move |_| answer.clone()));
        consumer.pause(true);
        let mut proxy = consumer.join(&channel.ior);
        channel.supplier().push_all(0..3);
        consumer.pause(false);
        eventually("its proxy goes", || !proxy.exists());
        assert_eq!((consumer.events(), channel.dropped(DropReason::Disconnected)), (vec![0], 3));
    }
}

#[test]
fn a_connection_closed_between_pushes_costs_nothing() {
    let channel = Channel::start();
    let (consumer, mut supplier) = (channel.consumer_that(|_| Answer::ReturnAndHangUp), channel.supplier());
    for number in 0..3 {
        supplier.push_all([number]);
        consumer.expect(0..=number);
        std::thread::sleep(QUIET);
    }
    assert_eq!(channel.broker.hub().dropped().total(), 0);
}

fn reference_to(addresses: &[SocketAddr]) -> bellwire_giop::ObjectRef {
    let places: Vec<_> = addresses.iter().map(|address| format!(":1.2@{address}")).collect();
    format!("corbaloc:{}/consumer", places.join(",")).parse().unwrap()
}

/// Nothing listens here, in a network of the test's own.
const DEAD: &str = "127.0.0.1:9";

#[test]
fn a_consumer_that_refuses_connections_stops_blocking_and_gets_its_queue_when_it_returns() {
    in_own_network(|| {
        let channel = Channel::sized((2, Block), (3, Block));
        join(&channel.ior, &reference_to(&[DEAD.parse().unwrap()])).unwrap();
        let (healthy, mut supplier) = (channel.consumer(), channel.supplier());
        supplier.push_all(0..5);
        supplier.start_push(5);
        assert!(supplier.0.is_silent());
        assert_eq!(supplier.0.outcome(), Ok(vec![]));
        supplier.push_all(6..20);
        healthy.expect(0..20);
        let returned = Consumer::listen_on(DEAD.parse().unwrap(), |_| Answer::Return);
        returned.expect(0..4);
        supplier.push_all([20]);
        returned.expect([0, 1, 2, 3, 20]);
        assert_eq!(channel.dropped(DropReason::QueueFull), 16);
    });
}

#[test]
fn dead_and_hung_consumers_go_after_the_stall_timeout() {
    in_own_network(|| {
        let channel = Channel::with(|options| options.stall_timeout = Some(Duration::from_secs(1)));
        let mut dead = join(&channel.ior, &reference_to(&[DEAD.parse().unwrap()])).unwrap();
        let (hung, mut idle) = (Consumer::listen(|_| Answer::Return), Object::consumer_proxy(&channel.ior).unwrap());
        hung.pause(true);
        let mut hung_proxy = hung.join(&channel.ior);
        channel.supplier().push_all(0..3);
        eventually("both go", || !dead.exists() && !hung_proxy.exists());
        eventually("the hung one is told", || hung.disconnects() == 1);
        let counts =
            [DropReason::Unreachable, DropReason::Unconfirmed, DropReason::Stalled].map(|why| channel.dropped(why));
        assert_eq!(counts, [3, 1, 2]);
        assert!(idle.exists());
    });
}

#[test]
fn each_address_of_a_reference_is_tried_over_ipv4_and_ipv6() {
    in_own_network(|| {
        let channel = Channel::from(Config::default().with_corba("[::1]:0".parse().unwrap()));
        let consumer = Consumer::listen_on("[::1]:0".parse().unwrap(), |_| Answer::Return);
        join(&channel.ior, &reference_to(&[DEAD.parse().unwrap(), consumer.address])).unwrap();
        Supplier::connect(&channel.broker.corba().unwrap().corbaloc()).push_all(0..3);
        consumer.expect(0..3);
    });
}

#[test]
fn the_next_address_takes_over_a_push_that_surely_did_not_run() {
    let orderly_close = Answer::HangUp(message(CLOSE_CONNECTION, |_| ()));
    for answer in [Answer::Raise("TRANSIENT", NO), Answer::Raise("OBJ_ADAPTER", NO), orderly_close] {
        let (channel, spare) = (Channel::start(), Consumer::listen(|_| Answer::Return));
        let first = Consumer::listen(move |_| answer.clone());
        join(&channel.ior, &reference_to(&[first.address, spare.address])).unwrap();
        channel.supplier().push_all(0..3);
        spare.expect(0..3);
        assert_eq!(first.events(), [0]);
    }
}

#[test]
fn the_next_address_is_not_sent_a_push_that_may_have_run() {
    let (channel, spare) = (Channel::start(), Consumer::listen(|_| Answer::Return));
    let first = Consumer::listen(|number| if number == 0 { Answer::Raise("TRANSIENT", MAYBE) } else { Answer::Return });
    join(&channel.ior, &reference_to(&[first.address, spare.address])).unwrap();
    channel.supplier().push_all(0..2);
    first.expect(0..2);
    assert!(spare.events().is_empty());
}

#[test]
fn the_status_says_why_a_consumer_fails() {
    let channel = Channel::start();
    let _consumer = channel.consumer_that(|_| Answer::Raise("TRANSIENT", NO));
    channel.supplier().push_all([0]);
    eventually("it has the cause", || {
        channel.broker.status().to_string().contains(r#""failure":"it raised TRANSIENT"#)
    });
}

#[test]
fn a_forward_is_kept_until_its_target_goes_and_then_the_first_reference_is_asked_again() {
    let first =
        Consumer::listen(|number| if number < 2 { Answer::Return } else { Answer::Raise("OBJECT_NOT_EXIST", NO) });
    let second = Consumer::listen(|_| Answer::Return);
    let (channel, mut targets) = (Channel::start(), [first.reference(), second.reference()].into_iter());
    let locator = channel.consumer_that(move |_| Answer::Forward(targets.next().unwrap()));
    channel.supplier().push_all(0..4);
    second.expect(2..4);
    assert_eq!((first.events(), locator.events()), (vec![0, 1, 2], vec![0, 2]));
}

#[test]
fn a_forward_loop_ends_like_any_unreachable_consumer() {
    let channel = Channel::with(|options| options.stall_timeout = Some(Duration::from_millis(200)));
    let own = std::sync::Arc::new(std::sync::OnceLock::<bellwire_giop::ObjectRef>::new());
    let shared = own.clone();
    let looping = channel.consumer_that(move |_| Answer::Forward(shared.wait().clone()));
    own.set(looping.reference()).unwrap();
    channel.supplier().push_all([0]);
    eventually("it goes", || channel.dropped(DropReason::Unreachable) == 1);
}

#[test]
fn a_consumer_may_ask_to_be_addressed_by_profile_or_reference() {
    for mode in [1, 2] {
        let channel = Channel::start();
        let consumer = channel.consumer_that(move |_| Answer::NeedsAddressing(mode));
        channel.supplier().push_all(0..2);
        consumer.expect([0, 0, 1]);
    }
}
