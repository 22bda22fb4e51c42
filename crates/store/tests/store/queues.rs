//! What a named subscriber's queue does, in memory and on disk alike.

use bellwire_core::{Format, SubscriberOptions, Via};

use super::*;

pub fn both_ways(test: impl Fn(&Rig, Profile)) {
    for stored in [false, true] {
        test(&Rig::on(&FaultyDisk::new()), Rig::profile("q", stored));
    }
}

fn take_exactly(inbox: &mut Inbox, count: usize) -> Vec<(u64, String)> {
    let mut taken = Vec::new();
    while taken.len() < count {
        taken.extend(take(inbox, Load { events: count - taken.len(), bytes: usize::MAX }));
    }
    taken
}

pub fn bodies(taken: Vec<(u64, String)>) -> Vec<String> {
    taken.into_iter().map(|(_, body)| body).collect()
}

#[test]
fn the_next_inbox_gets_what_the_last_left_unacknowledged() {
    both_ways(|rig, profile| {
        let named = rig.create(profile, &["a"]);
        rig.publish("a", numbers(1..7));
        let mut first = named.subscriber().attach(None);
        assert_eq!(take_exactly(&mut first, 5)[4], (5, "5".into()));
        assert!(
            named.subscriber().acknowledge(2, Ack::HandledThrough) && named.subscriber().acknowledge(4, Ack::Handled)
        );
        assert!(!named.subscriber().acknowledge(4, Ack::Handled) && !named.subscriber().acknowledge(6, Ack::Handled));
        let mut second = named.subscriber().attach(None);
        assert_eq!(block_on(poll_fn(|context| first.poll_take(context, EVERYTHING))), Err(DropReason::Replaced));
        drop(first);
        block_on(poll_fn(|context| second.poll_take(context, EVERYTHING))).unwrap();
        let again: Vec<_> =
            second.parcel().iter().map(|delivery| (delivery.number(), delivery.sent_before())).collect();
        assert_eq!(again, [(3, 1), (5, 1), (6, 0)]);
        assert_balanced(&named);
    });
}

#[test]
fn higher_priorities_come_first_and_expired_events_never() {
    both_ways(|rig, profile| {
        let (named, mut dead) = (rig.create(profile, &["a"]), rig.dead_letters());
        let sent = [
            ("", "usual 1"),
            ("Bellwire-Priority: 0\r\n", "lowest"),
            ("bellwire-ttl-ms: 1\r\n", "stale"),
            ("Bellwire-Priority: 9\r\n", "highest 1"),
            ("Bellwire-Ttl-Ms: 600000\r\n", "usual 2"),
            ("Bellwire-Priority: 9\r\n", "highest 2"),
        ];
        let mut batch = Batch::default();
        sent.iter().for_each(|(headers, body)| {
            batch.push(Event { headers: headers.as_bytes(), ..Event::new("a", body) }).unwrap()
        });
        block_on(rig.send(batch)).unwrap();
        std::thread::sleep(Duration::from_millis(5));
        assert_eq!(drain(&named), ["highest 1", "highest 2", "usual 1", "usual 2", "lowest"]);
        assert_eq!(bodies(take(&mut dead, EVERYTHING)), ["stale"]);
        assert_eq!(named.subscriber().stats().dropped.get(DropReason::Expired), 1);
        assert_balanced(&named);
    });
}

const SOON: Option<Duration> = Some(Duration::from_millis(1));

/// A time by which everything is overdue that was sent or set aside at the last call.
pub fn much_later(clock: &mut Instant) -> Instant {
    *clock += Duration::from_secs(1000);
    *clock
}

/// Takes what comes, answers it with `ack`, and lets time pass, until `is_done`. Returns what was handled.
fn receive_until(
    inbox: &mut Inbox,
    clock: &mut Instant,
    mut ack: impl FnMut(&str) -> Ack,
    is_done: impl Fn(&[String]) -> bool,
) -> Vec<String> {
    let (mut handled, mut context) = (Vec::new(), std::task::Context::from_waker(std::task::Waker::noop()));
    eventually("they have all come", || {
        inbox.resend_overdue(much_later(clock));
        if inbox.poll_take(&mut context, EVERYTHING).is_ready() {
            let parcel: Vec<_> =
                inbox.parcel().iter().map(|delivery| (delivery.number(), text(delivery.event().body))).collect();
            inbox.sent(usize::MAX);
            for (number, body) in parcel {
                let ack = ack(&body);
                assert!(inbox.subscriber().acknowledge(number, ack));
                handled.extend((ack == Ack::Handled).then_some(body));
            }
        }
        is_done(&handled)
    });
    handled
}

fn refusing_bad(body: &str) -> Ack {
    if body.starts_with("bad") { Ack::Again } else { Ack::Handled }
}

#[test]
fn a_window_holds_back_and_an_event_that_is_always_passed_over_is_set_aside() {
    both_ways(|rig, profile| {
        let named = rig.create(profile, &["a"]);
        rig.publish("a", numbers(1..30));
        let window = Window { limit: Load { events: 2, bytes: usize::MAX }, ack_wait: SOON };
        let (mut inbox, mut clock) = (named.subscriber().attach(Some(window)), Instant::now());
        // With nothing acknowledged, it is the receiver that is at fault, and nothing is set aside.
        for _ in 0..15 {
            assert_eq!(bodies(take(&mut inbox, EVERYTHING)), ["1", "2"]);
            inbox.resend_overdue(much_later(&mut clock));
        }
        for next in 2..12 {
            assert_eq!(bodies(take(&mut inbox, EVERYTHING)), ["1".into(), next.to_string()]);
            named.subscriber().acknowledge(next, Ack::Handled);
            inbox.resend_overdue(much_later(&mut clock));
        }
        assert_eq!(bodies(take(&mut inbox, EVERYTHING)), ["12", "13"]);
        let mut rest = receive_until(&mut inbox, &mut clock, |_| Ack::Handled, |handled| handled.len() == 19);
        rest.remove(rest.iter().position(|body| body == "1").unwrap());
        assert_eq!((rest, named.subscriber().stats().dropped.total()), (numbers(12..30), 0));
        assert_balanced(&named);
    });
}

#[test]
fn any_number_of_refused_events_lets_the_rest_go_on_and_each_comes_once_it_is_taken() {
    both_ways(|rig, profile| {
        let (named, mut random) = (rig.create(profile, &["a"]), fastrand::Rng::with_seed(7));
        let kind = |number: usize, random: &mut fastrand::Rng| if number < 100 || random.bool() { "bad" } else { "ok" };
        let sent: Vec<_> = (0..300).map(|number| format!("{} {number:03}", kind(number, &mut random))).collect();
        sent.chunks(7).for_each(|chunk| rig.publish("a", chunk));
        let (bad, good): (Vec<_>, Vec<_>) = sent.into_iter().partition(|body| body.starts_with("bad"));
        let window = Window { limit: Load { events: 16, bytes: usize::MAX }, ack_wait: None };
        let (mut inbox, mut clock) = (named.subscriber().attach(Some(window)), Instant::now());
        assert_eq!(receive_until(&mut inbox, &mut clock, refusing_bad, |handled| handled.len() == good.len()), good);
        let mut late = receive_until(&mut inbox, &mut clock, |_| Ack::Handled, |late| late.len() == bad.len());
        late.sort();
        assert_eq!((late, named.subscriber().queued().events), (bad, 0));
        assert_eq!(named.subscriber().stats().dropped.total(), 0);
        assert_balanced(&named);
    });
}

/// A queue whose events `bad 1` and `bad 2` have been set aside, and whose others have been handled.
fn with_two_set_aside(rig: &Rig, profile: Profile) -> (Named, Inbox) {
    let named = rig.create(profile, &["a"]);
    rig.publish("a", ["bad 1", "1", "bad 2", "2"]);
    let window = Window { limit: Load { events: 1, bytes: usize::MAX }, ack_wait: None };
    let mut inbox = named.subscriber().attach(Some(window));
    assert_eq!(receive_until(&mut inbox, &mut Instant::now(), refusing_bad, |handled| handled.len() == 2), ["1", "2"]);
    (named, inbox)
}

#[test]
fn what_is_set_aside_outlives_a_kill() {
    let disk = FaultyDisk::new();
    let rig = Rig::on(&disk);
    let (named, _inbox) = with_two_set_aside(&rig, Rig::profile("q", true));
    block_on(rig.store.sync(&named)).unwrap();
    assert_eq!(drain(&Rig::on(&disk.after_kill()).find("q")), ["bad 1", "bad 2"]);
}

#[test]
fn what_is_set_aside_becomes_dead_letters_when_its_queue_is_deleted() {
    both_ways(|rig, profile| {
        let ((named, _inbox), mut dead) = (with_two_set_aside(rig, profile), rig.dead_letters());
        named.subscriber().close(DropReason::Disconnected);
        assert_eq!(bodies(take_exactly(&mut dead, 2)), ["bad 1", "bad 2"]);
        assert_balanced(&named);
    });
}

#[test]
fn acknowledging_all_through_one_that_came_again_leaves_those_that_first_came_after_it() {
    both_ways(|rig, profile| {
        let named = rig.create(profile, &["a"]);
        rig.publish("a", numbers(1..5));
        let mut inbox = named.subscriber().attach(Some(Window { limit: EVERYTHING, ack_wait: None }));
        take_exactly(&mut inbox, 4);
        named.subscriber().acknowledge(2, Ack::Again);
        inbox.resend_overdue(much_later(&mut Instant::now()));
        assert_eq!(bodies(take(&mut inbox, EVERYTHING)), ["2"]);
        named.subscriber().acknowledge(2, Ack::HandledThrough);
        assert_eq!(drain(&named), ["3", "4"]);
    });
}

#[test]
fn a_full_queue_drops_for_itself_alone_and_holds_nobody_up() {
    both_ways(|rig, mut profile| {
        profile.limits.events = Some(3);
        let (small, large) = (rig.create(profile, &["a"]), rig.durable("large", &["a"]));
        rig.publish("a", numbers(0..5));
        assert_eq!(small.subscriber().stats().dropped.get(DropReason::QueueFull), 2);
        assert_eq!((drain(&small), drain(&large)), (numbers(0..3), numbers(0..5)));
    });
}

/// A blocking queue of two whose client takes nothing, with three events in it. The channel has room for one more.
fn holding_its_channel(rig: &Rig, profile: Profile) -> (Named, Inbox, Channel) {
    let limits = QueueLimits { events: Some(2), ..QueueLimits::default() };
    let (named, channel) = (rig.create(Profile { limits, ..profile }, &["a"]), rig.hub.channel("small", limits));
    let inbox = named.subscriber().attach(None);
    for number in 0..3 {
        block_on(publish_through(&channel, number)).unwrap();
    }
    assert_eq!(named.subscriber().stats().blocking, 1);
    (named, inbox, channel)
}

fn publish_through(channel: &Channel, number: usize) -> impl Future<Output = Result<(), Refusal>> + use<> {
    let batch = Batch::of(Event::new("a", &number.to_string())).unwrap();
    let admission = channel.publish(&Identity::default(), batch).unwrap();
    async move { if let Admission::Waiting(ticket) = admission { ticket.await } else { Ok(()) } }
}

#[test]
fn a_full_queue_that_blocks_has_its_publisher_wait_and_loses_nothing() {
    both_ways(|rig, profile| {
        let (named, mut inbox, channel) = holding_its_channel(rig, profile);
        block_on(publish_through(&channel, 3)).unwrap();
        let mut waiting = Box::pin(publish_through(&channel, 4));
        block_on(rig.store.sync(&named)).unwrap();
        assert!(waiting.as_mut().poll(&mut std::task::Context::from_waker(std::task::Waker::noop())).is_pending());
        for expected in numbers(0..5) {
            let (number, body) = take_exactly(&mut inbox, 1).remove(0);
            assert!(body == expected && named.subscriber().acknowledge(number, Ack::Handled));
        }
        assert_eq!((block_on(waiting), named.subscriber().stats().blocking, rig.hub.dropped().total()), (Ok(()), 0, 0));
    });
}

#[test]
fn a_stalled_queue_lets_its_publishers_go_and_keeps_what_it_has() {
    both_ways(|rig, profile| {
        let ((named, _inbox, channel), mut clock) = (holding_its_channel(rig, profile), Instant::now());
        rig.hub.sweep(clock);
        rig.hub.sweep(much_later(&mut clock));
        (3..9).for_each(|number| block_on(publish_through(&channel, number)).unwrap());
        assert_eq!((drain(&named), rig.hub.dropped().get(DropReason::QueueFull)), (numbers(0..3), 6));
    });
}

#[test]
fn a_publisher_that_is_held_goes_on_when_the_disk_refuses_what_filled_the_queue() {
    let disk = FaultyDisk::new();
    let rig = Rig::on(&disk);
    let limits = QueueLimits { events: Some(2), ..QueueLimits::default() };
    let named = rig.create(Profile { limits, ..Rig::profile("q", true) }, &["a"]);
    let _inbox = named.subscriber().attach(None);
    rig.publish("a", numbers(0..2));
    block_on(rig.store.sync(&named)).unwrap();
    disk.state().failure_in = Some(0);
    assert_eq!(rig.try_publish("a", "", "2"), Err(Refusal::NotStored(StorageError::Failed)));
    rig.hub.sweep(Instant::now());
    assert_eq!(named.subscriber().stats().blocking, 0);
}

#[test]
fn each_overflow_policy_outlives_a_kill() {
    let disk = FaultyDisk::new();
    let rig = Rig::on(&disk);
    let all = Overflow::ALL.map(|overflow| QueueLimits { overflow, ..QueueLimits::default() });
    for limits in all {
        rig.create(Profile { limits, ..Rig::profile(limits.overflow.as_str(), true) }, &[]);
    }
    let rig = Rig::on(&disk.after_kill());
    assert_eq!(Overflow::ALL.map(|overflow| rig.find(overflow.as_str()).limits()), all);
}

fn dropping_oldest(events: usize) -> QueueLimits {
    QueueLimits { events: Some(events), bytes: usize::MAX, overflow: Overflow::DropOldest }
}

#[test]
fn a_queue_that_drops_its_oldest_keeps_the_newest_of_any_priority_while_it_is_away() {
    both_ways(|rig, profile| {
        let (named, mut dead) =
            (rig.create(Profile { limits: dropping_oldest(3), ..profile }, &["a"]), rig.dead_letters());
        rig.try_publish("a", "Bellwire-Priority: 9\r\n", "urgent").unwrap();
        std::thread::sleep(Duration::from_millis(2));
        let sent: Vec<_> = (0..2000).map(|number| format!("{number:600}")).collect();
        sent.chunks(300).for_each(|chunk| rig.publish("a", chunk));
        let dropped = bodies(take_exactly(&mut dead, 1998));
        assert_eq!((&*dropped[0], &dropped[1..]), ("urgent", &sent[..1997]));
        assert_eq!(drain(&named), sent[1997..]);
        assert_eq!(named.subscriber().stats().dropped.get(DropReason::QueueFull), 1998);
        assert_balanced(&named);
    });
}

#[test]
fn lowered_limits_drop_the_oldest_but_neither_what_is_being_delivered_nor_the_newest() {
    both_ways(|rig, profile| {
        let named = rig.create(profile, &["a"]);
        rig.publish("a", numbers(0..10));
        let mut inbox = named.subscriber().attach(None);
        take_exactly(&mut inbox, 3);
        named.subscriber().set_limits(dropping_oldest(2));
        assert_eq!(named.subscriber().queued().events, 4);
        drop(inbox);
        assert_balanced(&named);
        named.subscriber().set_limits(dropping_oldest(10));
        assert_eq!(drain(&named), ["0", "1", "2", "9"]);
    });
}

#[test]
fn what_is_set_aside_is_the_first_to_be_dropped_once_its_client_has_left() {
    both_ways(|rig, profile| {
        let (named, inbox) = with_two_set_aside(rig, Profile { limits: dropping_oldest(4), ..profile });
        drop(inbox);
        rig.publish("a", numbers(3..6));
        eventually("it is within its limit", || named.subscriber().queued().events == 4);
        assert_eq!(drain(&named), ["bad 2", "3", "4", "5"]);
    });
}

#[test]
fn closing_drops_the_whole_queue_as_dead_letters_and_frees_the_name() {
    both_ways(|rig, profile| {
        let (named, mut dead) = (rig.create(profile.clone(), &["a"]), rig.dead_letters());
        let sent: Vec<_> = (0..3000).map(|number| format!("{number:600}")).collect();
        rig.publish("a", &sent);
        let mut inbox = named.subscriber().attach(None);
        take_exactly(&mut inbox, 10);
        named.subscriber().acknowledge(1, Ack::Handled);
        named.subscriber().close(DropReason::Disconnected);
        assert_eq!(named.subscriber().stats().dropped.get(DropReason::Disconnected), 2999);
        assert_eq!(bodies(take_exactly(&mut dead, 2999)), sent[1..]);
        assert_eq!(drain(&rig.create(profile, &["a"])), [""; 0]);
        assert_balanced(&named);
    });
}

#[test]
fn an_event_comes_back_from_disk_with_all_its_parts_and_so_does_its_subscriber() {
    let disk = FaultyDisk::new();
    let format = Format { codec: 7, variant: 0x1234 };
    let event = Event {
        subject: b"a.b",
        reply: b"r",
        headers: b"K: v\r\n",
        via: Via(&[[1; 8], [2; 8]]),
        format,
        body: b"\0\xFF",
    };
    let filtered = Interest { pattern: "n".into(), filter: Some("x > 1".into()), memo: "m".into() };
    let rig = Rig::on(&disk);
    let named = rig.durable("q", &["a.*", "ended"]);
    named.subscribe(filtered.clone()).unwrap();
    named.set_memo(Value::fields([("where", "here".into())]));
    block_on(rig.send(Batch::of(event).unwrap())).unwrap();
    rig.publish("ended", ["kept"]);
    named.unsubscribe(1);
    rig.durable("deleted", &["a.*"]).subscriber().close(DropReason::Disconnected);
    block_on(rig.store.sync(&named)).unwrap();
    let killed = disk.after_kill();
    drop(rig);
    for disk in [disk, killed] {
        let rig = Rig::on(&disk);
        let named = rig.find("q");
        assert_eq!(
            (rig.store.all("test").len(), named.profile()),
            (1, &Profile { identity: named.profile().identity.clone(), ..Rig::profile("q", true) })
        );
        assert_eq!(
            (named.memo().to_string(), named.interests().pop()),
            (r#"{"where":"here"}"#.into(), Some((2, filtered.clone())))
        );
        rig.publish("ended", ["lost"]);
        rig.publish("n", [r#"{"x":1}"#, r#"{"x":2}"#]);
        let mut inbox = named.subscriber().attach(None);
        block_on(poll_fn(|context| inbox.poll_take(context, EVERYTHING))).unwrap();
        assert_eq!(inbox.parcel().first().unwrap().event(), event);
        inbox.delivered(1);
        assert_eq!(drain(&named), ["kept", r#"{"x":2}"#]);
        assert_eq!(named.interest(1).unwrap().pattern, "ended");
    }
}

#[test]
fn an_event_is_stored_before_it_is_acknowledged_though_its_channel_is_held() {
    let disk = FaultyDisk::new();
    let rig = Rig::on(&disk);
    rig.durable("q", &["a"]);
    let queue = QueueLimits { events: Some(1), ..QueueLimits::default() };
    let mut stalled = rig.hub.subscriber(SubscriberOptions { queue, ..SubscriberOptions::new("stalled") });
    stalled.subscriber().subscribe(0, bellwire_core::subject::Pattern::new("a").unwrap()).unwrap();
    (0..5).for_each(|number| rig.publish("a", [number.to_string()]));
    assert_eq!(stalled.subscriber().stats().blocking, 1);
    let after_cut = Rig::on(&disk.after_power_cut(&mut fastrand::Rng::with_seed(1)));
    assert_eq!(drain(&after_cut.find("q")), numbers(0..5));
    assert_eq!(bodies(take_exactly(&mut stalled, 5)), numbers(0..5));
    assert_eq!(drain(&rig.find("q")), numbers(0..5));
}

#[test]
fn a_refused_number_is_taken_when_it_is_sent_again_though_later_ones_were_stored() {
    let disk = FaultyDisk::new();
    let send = |rig: &Rig, number: u64| {
        rig.try_publish("a", &format!("Bellwire-Publisher: p\r\nBellwire-Sequence: {number}\r\n"), &number.to_string())
    };
    let rig = Rig::on(&disk);
    rig.durable("q", &["a"]);
    send(&rig, 1).unwrap();
    block_on(rig.store.sync(&rig.find("q"))).unwrap();
    disk.state().failure_in = Some(0);
    assert_eq!(send(&rig, 2), Err(Refusal::NotStored(StorageError::Failed)));
    send(&rig, 3).unwrap();
    let rig = Rig::on(&disk.after_kill());
    [1, 2, 2, 3, 4].into_iter().for_each(|number| send(&rig, number).unwrap());
    assert_eq!(drain(&rig.find("q")), ["1", "3", "2", "4"]);
    assert_eq!(
        (rig.hub.dropped().get(DropReason::Duplicate), rig.store.last_sequence(&Identity::default(), "p")),
        (3, 4)
    );
}

#[test]
fn a_dead_letter_that_is_published_again_is_no_duplicate() {
    let rig = Rig::on(&FaultyDisk::new());
    let (named, mut dead) = (rig.durable("q", &["a"]), rig.dead_letters());
    rig.try_publish("a", "Bellwire-Publisher: p\r\nBellwire-Sequence: 1\r\n", "1").unwrap();
    let mut inbox = named.subscriber().attach(None);
    named.subscriber().acknowledge(take(&mut inbox, EVERYTHING)[0].0, Ack::Never);
    block_on(poll_fn(|context| dead.poll_take(context, EVERYTHING))).unwrap();
    let headers = text(dead.parcel().iter().next().unwrap().event().headers);
    assert!(headers.contains("Bellwire-Sequence: 1"));
    rig.try_publish("a", &headers, "1").unwrap();
    assert_eq!(drain(&named), ["1"]);
}
