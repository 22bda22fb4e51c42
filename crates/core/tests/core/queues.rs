use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bellwire_core::{Action, DropReason, Format, HubOptions, Permissions, Status, SubscribeError, Subscription, Via};

use super::*;

fn hub_and_channel(options: HubOptions, queue: QueueLimits) -> (Hub, Channel) {
    let hub = Hub::new(options);
    let channel = hub.channel("main", queue);
    (hub, channel)
}

fn plain() -> (Hub, Channel) {
    hub_and_channel(HubOptions::default(), QueueLimits::default())
}

#[test]
fn a_stalled_subscriber_lets_in_exactly_both_queues() {
    let (hub, channel) = hub_and_channel(HubOptions::default(), limits(10, Overflow::Block));
    let mut inbox = subscribe(&hub, "a", limits(4, Overflow::Block));
    assert_eq!((0..).take_while(|number| accepted(&channel, "a", &number.to_string())).count(), 14);
    assert_eq!(bodies(&mut inbox), (0..=14).map(|number| number.to_string()).collect::<Vec<_>>());
}

#[test]
fn a_stalled_subject_does_not_hold_another_channel() {
    let (hub, held) = hub_and_channel(HubOptions::default(), limits(1, Overflow::Block));
    let _stalled = subscribe(&hub, "slow", limits(1, Overflow::Block));
    let mut healthy = subscribe(&hub, "fast", QueueLimits::default());
    while accepted(&held, "slow", "") {}
    assert!(accepted(&hub.channel("other", QueueLimits::default()), "fast", "through"));
    assert_eq!(bodies(&mut healthy), ["through"]);
}

#[test]
fn overlapping_subscriptions_each_get_a_copy_in_event_order() {
    let (hub, channel) = plain();
    let mut inbox = subscribe(&hub, "a.*", QueueLimits::default());
    inbox.subscriber().subscribe(7, Pattern::new("a.b").unwrap()).unwrap();
    assert_eq!(inbox.subscriber().subscribe(7, Pattern::new("c").unwrap()), Err(SubscribeError::TagInUse));
    let mut batch = Batch::default();
    ["1", "2"].iter().for_each(|body| batch.push(Event::new("a.b", body)).unwrap());
    assert!(channel.publish(&Identity::default(), batch).is_ok());
    assert_eq!(bodies(&mut inbox), ["1", "1", "2", "2"]);
}

#[test]
fn a_closed_handle_cannot_touch_the_subscriber_that_took_its_place() {
    let (hub, channel) = plain();
    let old = subscribe(&hub, "a", QueueLimits::default()).subscriber().clone();
    let mut new = subscribe(&hub, "a", QueueLimits::default());
    old.unsubscribe(0);
    assert_eq!(old.subscribe(1, Pattern::new("a").unwrap()), Err(SubscribeError::Closed));
    assert!(accepted(&channel, "a", "once"));
    assert_eq!(bodies(&mut new), ["once"]);
}

#[test]
fn only_a_subscriber_that_blocks_without_progress_is_cut() {
    let (hub, channel) = plain();
    let idle = subscribe(&hub, "a", QueueLimits::default());
    let mut slow = subscribe(&hub, "a", limits(1, Overflow::Block));
    assert!(hub.poll_sweep_due(&mut context()).is_pending());
    assert!((0..10).all(|_| accepted(&channel, "a", "")));
    let start = Instant::now();
    let sweep = |seconds| {
        assert!(hub.poll_sweep_due(&mut context()).is_ready());
        hub.sweep(start + Duration::from_secs(seconds));
    };
    sweep(0);
    assert!(slow.poll_take(&mut context(), Load::ONE_EVENT).is_ready());
    slow.delivered(1);
    sweep(59);
    sweep(118);
    assert_eq!(slow.subscriber().stats().status, Status::Active);
    sweep(119);
    assert_eq!(slow.poll_take(&mut context(), EVERYTHING), Poll::Ready(Err(DropReason::Stalled)));
    assert_eq!(hub.dropped().get(DropReason::Stalled), 2);
    assert_eq!(idle.subscriber().stats().queued.events, 10);
    sweep(500);
    assert_eq!(idle.subscriber().stats().status, Status::Active);
    assert!(hub.poll_sweep_due(&mut context()).is_pending());
}

#[test]
fn at_the_memory_budget_the_largest_backlog_is_full_and_others_flow() {
    let memory_budget = 1 << 20;
    let (hub, channel) = hub_and_channel(HubOptions { memory_budget, ..HubOptions::default() }, QueueLimits::default());
    let rejecting = QueueLimits { overflow: Overflow::Reject, ..QueueLimits::default() };
    let stalled = ["a", "b", "c"].map(|subject| subscribe(&hub, subject, rejecting));
    let mut healthy = subscribe(&hub, "d", rejecting);
    let body = "x".repeat(1000);
    for _ in 0..2000 {
        assert!(["a", "b", "c", "d", "d"].iter().all(|subject| accepted(&channel, subject, &body)));
        assert_eq!(bodies(&mut healthy).len(), 2);
        assert!(hub.budget().used() <= memory_budget);
    }
    assert!(stalled.iter().all(|inbox| (250..350).contains(&inbox.subscriber().stats().queued.events)));
}

#[test]
fn an_event_is_charged_once_however_many_queues_hold_it() {
    let (hub, channel) = plain();
    let _inboxes: Vec<_> = (0..100).map(|_| subscribe(&hub, "a", QueueLimits::default())).collect();
    assert!(accepted(&channel, "a", &"x".repeat(1 << 20)));
    assert!(hub.budget().used() < (1 << 20) + 20_000);
}

#[test]
fn a_small_event_does_not_pin_its_large_batch() {
    let (hub, channel) = plain();
    let mut inbox = subscribe(&hub, "small", QueueLimits::default());
    let mut batch = Batch::default();
    for (subject, body) in [("small", "1"), ("large", &"x".repeat(1 << 20)), ("small", "2")] {
        batch.push(Event::new(subject, body)).unwrap();
    }
    assert!(channel.publish(&Identity::default(), batch).is_ok());
    assert!(hub.budget().used() < 1000);
    assert_eq!(channel.stats().unmatched, 1);
    assert_eq!(bodies(&mut inbox), ["1", "2"]);
}

#[test]
fn an_encoding_is_made_once_for_all_subscribers() {
    let (hub, channel) = plain();
    let mut inboxes: Vec<_> = (0..3).map(|_| subscribe(&hub, "a", QueueLimits::default())).collect();
    assert!(accepted(&channel, "a", "body"));
    let mut made = 0;
    for inbox in &mut inboxes {
        assert!(inbox.poll_take(&mut context(), EVERYTHING).is_ready());
        let encoded = inbox.parcel().iter().next().unwrap().encoded(Format { codec: 9, variant: 0 }, || {
            made += 1;
            Ok::<_, ()>(b"BODY".to_vec())
        });
        assert_eq!(&*encoded.unwrap(), b"BODY");
        inbox.delivered(1);
    }
    assert_eq!(made, 1);
}

#[test]
fn drops_become_dead_letters_that_never_block_or_recur() {
    let (hub, channel) = plain();
    let _full = subscribe(&hub, "a", limits(1, Overflow::Reject));
    let mut onlooker = subscribe(&hub, "$BW.dead.>", limits(2, Overflow::Block));
    assert!(["kept", "1", "2", "3"].iter().all(|body| accepted(&channel, "a", body)));
    assert_eq!(channel.stats().queued.events, 0);
    assert_eq!(onlooker.subscriber().stats().dropped.get(DropReason::QueueFull), 1);
    let letters = drain(&mut onlooker, |event| {
        [event.subject, event.header("Bellwire-Drop-Reason").unwrap(), event.body].map(text).join(" ")
    });
    assert_eq!(letters, ["$BW.dead.a queue-full 1", "$BW.dead.a queue-full 2"]);
}

#[test]
fn closing_a_channel_refuses_its_waiters_and_counts_its_queue() {
    let (hub, channel) = hub_and_channel(HubOptions::default(), limits(3, Overflow::Block));
    let mut inbox = subscribe(&hub, "a", limits(1, Overflow::Block));
    assert!(["1", "2", "3", "4"].iter().all(|body| accepted(&channel, "a", body)));
    let Ok(Admission::Waiting(ticket)) = publish(&channel, "a", "5") else { panic!("the channel is not full") };
    channel.close(DropReason::Shutdown);
    assert_eq!(pin!(ticket).poll(&mut context()), Poll::Ready(Err(Refusal::Closed)));
    assert_eq!(publish(&channel, "a", "6").err(), Some(Refusal::Closed));
    assert_eq!(bodies(&mut inbox), ["1", "2"]);
    assert_eq!(channel.stats().dropped.get(DropReason::Shutdown), 2);
}

#[test]
fn after_the_hub_finishes_queued_events_can_still_be_taken() {
    let (hub, channel) = plain();
    let mut inbox = subscribe(&hub, "a", QueueLimits::default());
    assert!(accepted(&channel, "a", "last"));
    hub.finish();
    assert_eq!(bodies(&mut inbox), ["last"]);
    assert_eq!(inbox.poll_take(&mut context(), EVERYTHING), Poll::Ready(Err(DropReason::Shutdown)));
}

#[test]
fn an_event_is_not_sent_toward_a_node_that_it_has_passed() {
    let (hub, channel) = plain();
    let mut link = hub.subscriber(SubscriberOptions::new("link"));
    link.subscriber().subscribe(0, Subscription { toward: Some([2; 8]), ..Pattern::new("a").unwrap().into() }).unwrap();
    for (via, body) in [(&[[1; 8]][..], "onward"), (&[[2; 8], [1; 8]], "back")] {
        let batch = Batch::of(Event { via: Via(via), ..Event::new("a", body) }).unwrap();
        assert!(channel.publish(&Identity::default(), batch).is_ok());
    }
    assert_eq!(bodies(&mut link), ["onward"]);
}

#[test]
fn publish_and_subscribe_pass_the_permission_check() {
    struct OnlyPublic;
    impl Permissions for OnlyPublic {
        fn allows(&self, who: &Identity, _: Action, subject: &[u8]) -> bool {
            who.user.is_some() || subject == b"public"
        }
    }
    let options = HubOptions { permissions: Some(Arc::new(OnlyPublic)), ..HubOptions::default() };
    let (hub, channel) = hub_and_channel(options, QueueLimits::default());
    let inbox = subscribe(&hub, "public", QueueLimits::default());
    assert_eq!(inbox.subscriber().subscribe(1, Pattern::new(">").unwrap()), Err(SubscribeError::Denied));
    assert_eq!(publish(&channel, "secret", "").err(), Some(Refusal::Denied));
    let admin = Identity { user: Some("admin".into()), ..Identity::default() };
    assert!(channel.publish(&admin, Batch::of(Event::new("secret", "")).unwrap()).is_ok());
}

#[test]
fn threads_that_block_each_other_keep_order_and_lose_nothing() {
    const EACH: usize = 5000;
    let hub = Hub::new(HubOptions::default());
    let inboxes = [3, 50].map(|events| subscribe(&hub, "*", limits(events, Overflow::Block)));
    let shared = hub.channel("shared", limits(5, Overflow::Block));
    std::thread::scope(|scope| {
        for (subject, channel) in
            [("0", shared.clone()), ("1", shared), ("2", hub.channel("own", limits(5, Overflow::Block)))]
        {
            scope.spawn(move || {
                for number in 0..EACH {
                    if let Admission::Waiting(ticket) = publish(&channel, subject, &number.to_string()).unwrap() {
                        pollster::block_on(ticket).unwrap();
                    }
                }
            });
        }
        for mut inbox in inboxes {
            scope.spawn(move || {
                let mut next = [0; 3];
                while next != [EACH; 3] {
                    pollster::block_on(std::future::poll_fn(|context| inbox.poll_take(context, EVERYTHING))).unwrap();
                    for event in inbox.parcel().iter().map(|delivery| delivery.event()) {
                        let next = &mut next[usize::from(event.subject[0] - b'0')];
                        assert_eq!(text(event.body), next.to_string());
                        *next += 1;
                    }
                    inbox.delivered(usize::MAX);
                }
            });
        }
    });
    assert_eq!(hub.dropped().total(), 0);
}

#[test]
fn a_subscriber_that_comes_and_goes_and_takes_nothing_stays_bounded() {
    let hub = Hub::new(HubOptions::default());
    let (channel, mut inbox) =
        (hub.channel("main", QueueLimits::default()), subscribe(&hub, "a", limits(2, Overflow::Block)));
    for _ in 0..100 {
        assert!(accepted(&channel, "a", "x"));
        [false, true].into_iter().for_each(|active| inbox.set_active(active));
    }
    let stats = inbox.subscriber().stats();
    assert_eq!((stats.queued.events, stats.dropped.get(DropReason::QueueFull)), (5, 95));
    assert_eq!(bodies(&mut inbox).len(), 5);
    assert!((0..4).all(|_| accepted(&channel, "a", "x")));
    assert_eq!(bodies(&mut inbox).len(), 4, "it blocks again");
}

#[test]
fn the_budget_tells_once_when_a_backlog_has_gone() {
    let hub = Hub::new(HubOptions::default());
    let (channel, mut inbox) =
        (hub.channel("main", QueueLimits::default()), subscribe(&hub, "a", QueueLimits::default()));
    for (events, ebbs) in [(5, 0), (2000, 1), (5, 0)] {
        assert!((0..events).all(|_| accepted(&channel, "a", &"x".repeat(1000))));
        assert!(hub.budget().poll_drained(&mut context()).is_pending());
        assert_eq!(bodies(&mut inbox).len(), events);
        assert_eq!((0..3).filter(|_| hub.budget().poll_drained(&mut context()).is_ready()).count(), ebbs);
    }
}
