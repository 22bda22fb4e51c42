//! Priorities, expiry and dropping the oldest, for subscribers with no name.

use std::cell::Cell;
use std::time::Duration;

use bellwire_core::{DropReason, HubOptions, QueueRule};

use super::*;

thread_local! {
    static NOW: Cell<Duration> = Cell::default();
}

fn hub_and_channel(queue_rules: Vec<QueueRule>) -> (Hub, Channel) {
    let hub = Hub::new(HubOptions { queue_rules, clock: || NOW.get(), ..HubOptions::default() });
    let channel = hub.channel("test", QueueLimits::default());
    (hub, channel)
}

#[test]
fn priorities_and_expiry_apply_only_to_a_queue_that_asks_for_them() {
    let (hub, channel) = hub_and_channel(Vec::new());
    let mut inboxes = [(false, false), (true, false), (false, true), (true, true)].map(|(priorities, expiry)| {
        let inbox = hub.subscriber(SubscriberOptions { priorities, expiry, ..SubscriberOptions::new("s") });
        inbox.subscriber().subscribe(0, Pattern::new("a").unwrap()).unwrap();
        inbox
    });
    let mut batch = Batch::default();
    for (headers, body) in [
        ("", "usual"),
        ("Bellwire-Ttl-Ms: 9\r\n", "stale"),
        ("Bellwire-Priority: 6\r\nBellwire-Ttl-Ms: 10\r\n", "high"),
    ] {
        batch.push(Event { headers: headers.as_bytes(), ..Event::new("a", body) }).unwrap();
    }
    assert!(matches!(channel.publish(&Identity::default(), batch), Ok(Admission::Accepted)));
    NOW.set(NOW.get() + Duration::from_millis(10));
    let received = inboxes.each_mut().map(|inbox| bodies(inbox).join(" "));
    assert_eq!(received, ["usual stale high", "high usual stale", "usual high", "high usual"]);
    assert_eq!(hub.dropped().get(DropReason::Expired), 2);
}

#[test]
fn expired_events_make_room_though_nobody_takes_any() {
    let (hub, channel) = hub_and_channel(Vec::new());
    let queue = limits(1, Overflow::Reject);
    let mut inbox = hub.subscriber(SubscriberOptions { queue, expiry: true, ..SubscriberOptions::new("s") });
    inbox.subscriber().subscribe(0, Pattern::new("a").unwrap()).unwrap();
    let stale = Batch::of(Event { headers: b"Bellwire-Ttl-Ms: 1\r\n", ..Event::new("a", "stale") }).unwrap();
    assert!(matches!(channel.publish(&Identity::default(), stale), Ok(Admission::Accepted)));
    NOW.set(NOW.get() + Duration::from_millis(2));
    assert!(accepted(&channel, "a", "fresh"));
    assert_eq!((bodies(&mut inbox), hub.dropped().get(DropReason::Expired)), (vec!["fresh".into()], 1));
}

#[test]
fn the_oldest_go_with_all_their_copies_and_the_next_says_how_many_were_missed() {
    let (hub, channel) = hub_and_channel(Vec::new());
    let (mut inbox, mut dead) =
        (subscribe(&hub, "a", limits(5, Overflow::DropOldest)), subscribe(&hub, "$BW.dead.>", QueueLimits::default()));
    inbox.subscriber().subscribe(1, Pattern::new("*").unwrap()).unwrap();
    assert!(["1", "2", "3", "4"].iter().all(|body| accepted(&channel, "a", body)));
    assert!(inbox.poll_take(&mut context(), EVERYTHING).is_ready());
    assert_eq!(inbox.parcel().iter().map(|delivery| delivery.missed()).collect::<Vec<_>>(), [4, 0, 0, 0]);
    assert_eq!([bodies(&mut inbox), bodies(&mut dead)], [["3", "3", "4", "4"], ["1", "1", "2", "2"]]);
}

#[test]
fn a_rule_that_drops_the_oldest_drops_only_its_own_subjects_however_many_others_wait() {
    for (others, kept) in [(3, ["8", "9"]), (2000, ["0", "1"])] {
        let rule =
            QueueRule { pattern: Pattern::new("lossy").unwrap(), limits: limits(others + 2, Overflow::DropOldest) };
        let (hub, channel) = hub_and_channel(vec![rule]);
        let mut inbox = subscribe(&hub, "*", QueueLimits::default());
        assert!((0..others).all(|_| accepted(&channel, "precious", "kept")));
        assert!((0..10).all(|number| accepted(&channel, "lossy", &number.to_string())));
        let received = bodies(&mut inbox);
        assert_eq!(received[others..], kept);
    }
}
