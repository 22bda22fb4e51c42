//! The broker as a library.

use std::sync::mpsc;

use bellwire::core::{Call, CallbackDriver, Outcome, Parcel};
use bellwire::{Error, SubscriberOptions};

use super::by_hand::{CLOSE_CONNECTION, receive};
use super::*;

#[test]
fn events_cross_between_the_process_and_corba_in_two_separate_brokers() {
    let channels = [Channel::start(), Channel::start()];
    let mut receivers = channels.each_ref().map(|channel| channel.broker.subscribe("cos.*").unwrap());
    let consumers = channels.each_ref().map(Channel::consumer);
    channels[0].supplier().push_all([7]);
    channels[1].broker.publisher().publish("cos.EventService", "abc").unwrap();
    consumers[0].expect([7]);
    consumers[1].expect([3]);
    drop(channels);
    for (receiver, body) in receivers.iter_mut().zip([&[0, 0, 0, 5, 0, 0, 0, 7][..], b"abc"]) {
        let message = receiver.receive().unwrap();
        assert_eq!((&*message.subject, &*message.body), ("cos.EventService", body));
        assert!(matches!(receiver.receive(), Err(Error::Closed(DropReason::Shutdown))));
    }
}

#[tokio::test]
async fn it_starts_runs_and_stops_inside_the_hosts_own_runtime() {
    let channel = Channel::start();
    let mut receiver = channel.broker.subscribe(">").unwrap();
    channel.supplier().push_all([1]);
    assert_eq!(receiver.next().await.unwrap().subject, "cos.EventService");
    channel.broker.stop();
}

#[test]
fn stopping_delivers_the_backlog_says_goodbye_and_frees_the_port() {
    let channel = Channel::start();
    let address = channel.broker.corba().unwrap().address().clone();
    let slow = channel.consumer_that(|_| {
        std::thread::sleep(std::time::Duration::from_millis(1));
        Answer::Return
    });
    let mut supplier = channel.supplier();
    supplier.push_all(0..1500);
    channel.broker.stop();
    assert_eq!((slow.events(), slow.disconnects()), ((0..1500).collect(), 1));
    assert_eq!(receive(&mut supplier.0.stream).map(|message| message[7]), Some(CLOSE_CONNECTION));
    assert!(Broker::start(Config::default().with_corba(address)).is_ok());
}

#[test]
fn stopping_does_not_wait_long_for_a_hung_consumer_and_counts_its_queue() {
    let channel = Channel::start();
    let (hung, hub) = (channel.consumer(), channel.broker.hub().clone());
    hung.pause(true);
    channel.supplier().push_all(0..10);
    channel.broker.stop();
    assert_eq!([DropReason::Unconfirmed, DropReason::Shutdown].map(|reason| hub.dropped().get(reason)), [1, 9]);
}

#[test]
fn a_taken_port_is_an_error_that_names_it() {
    let first = Channel::start();
    let address = first.broker.corba().unwrap().address();
    let error = Broker::start(Config::default().with_corba(address.clone())).err().unwrap();
    assert!(error.to_string().contains(&format!("cannot listen on {address}")));
}

#[test]
fn an_embedders_own_driver_gets_the_cores_retries() {
    struct Flaky(mpsc::Sender<Vec<u8>>, bool);
    impl CallbackDriver for Flaky {
        fn deliver<'a>(&'a mut self, parcel: Parcel<'a>) -> Call<'a> {
            Box::pin(async move {
                self.1 = !self.1;
                if self.1 {
                    return Outcome::Unavailable("not yet".into());
                }
                parcel.iter().for_each(|delivery| self.0.send(delivery.event().body.to_vec()).unwrap());
                Outcome::Delivered
            })
        }

        fn ping(&mut self) -> Call<'_> {
            Box::pin(async { Outcome::Delivered })
        }
    }
    let (broker, (sender, bodies)) = (Broker::start(Config::default()).unwrap(), mpsc::channel());
    broker.subscribe_driver("a", SubscriberOptions::new("mine"), Flaky(sender, false)).unwrap();
    let publisher = broker.publisher();
    ["1", "2"].iter().for_each(|body| publisher.publish("a", body).unwrap());
    broker.stop();
    assert_eq!(bodies.iter().collect::<Vec<_>>(), [b"1", b"2"]);
    assert!(matches!(publisher.publish("a", "late"), Err(Error::Publish(_))));
}
