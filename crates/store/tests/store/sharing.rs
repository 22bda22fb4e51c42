//! Several clients of one named subscriber, in memory and on disk alike.

use std::task::{Context, Poll, Waker};

use super::queues::{bodies, both_ways, much_later};
use super::*;

fn join(named: &Named, events: usize) -> Inbox {
    let ack_wait = Some(Duration::from_secs(300));
    named.subscriber().join(Window { limit: Load { events, bytes: usize::MAX }, ack_wait })
}

fn shared(rig: &Rig, profile: Profile) -> Named {
    let named = rig.create(profile, &["a"]);
    named.subscriber().set_shared(true);
    named
}

fn poll(inbox: &mut Inbox) -> Poll<Result<(), DropReason>> {
    inbox.poll_take(&mut Context::from_waker(Waker::noop()), EVERYTHING)
}

/// Has each inbox take in turn until they have `count` events among them. Returns each one's numbers and bodies.
fn take_among<const N: usize>(mut inboxes: [&mut Inbox; N], count: usize) -> [Vec<(u64, String)>; N] {
    let mut taken = [(); N].map(|()| Vec::new());
    eventually("they have all come", || {
        for (inbox, taken) in inboxes.iter_mut().zip(&mut taken) {
            while poll(inbox).is_ready() {
                taken.extend(take(inbox, EVERYTHING));
            }
        }
        taken.iter().map(Vec::len).sum::<usize>() >= count
    });
    taken
}

#[test]
fn a_burst_is_divided_evenly_within_each_clients_window() {
    both_ways(|rig, profile| {
        let named = shared(rig, profile);
        let [mut first, mut second, mut small] = [100, 100, 2].map(|window| join(&named, window));
        rig.publish("a", numbers(0..30));
        let taken = take_among([&mut first, &mut second, &mut small], 30);
        assert_eq!(taken.each_ref().map(Vec::len), [14, 14, 2]);
        assert!(taken.iter().all(|own| own.is_sorted()));
        let mut all = taken.concat();
        all.sort();
        assert_eq!(bodies(all), numbers(0..30));
    });
}

#[test]
fn single_events_go_to_idle_clients_in_turn_and_copies_stay_together() {
    both_ways(|rig, profile| {
        let named = rig.create(profile, &["a", "*"]);
        named.subscriber().set_shared(true);
        let [mut first, mut second] = [1, 1].map(|window| join(&named, window));
        for round in 0..6 {
            rig.publish("a", [round.to_string()]);
            let taken = take_among([&mut first, &mut second], 2);
            assert_eq!((taken[round % 2].len(), taken[1 - round % 2].len()), (2, 0));
            assert!(named.subscriber().acknowledge(taken[round % 2][0].0, Ack::Handled));
        }
        assert_eq!(named.subscriber().queued().events, 0);
    });
}

#[test]
fn acknowledging_all_covers_only_that_clients_events_and_the_rest_go_to_whoever_stays() {
    both_ways(|rig, profile| {
        let named = shared(rig, profile);
        let [mut first, mut second] = [10, 10].map(|window| join(&named, window));
        rig.publish("a", numbers(0..6));
        let [firsts, seconds] = take_among([&mut first, &mut second], 6);
        assert!(!second.acknowledge(firsts[2].0, Ack::HandledThrough));
        assert!(second.acknowledge(seconds[2].0, Ack::HandledThrough));
        // Nothing shows whose this one is, so it settles no other.
        assert!(named.subscriber().acknowledge(firsts[2].0, Ack::HandledThrough));
        assert_eq!(named.subscriber().queued().events, 2);
        drop(first);
        assert_eq!(poll(&mut second), Poll::Ready(Ok(())));
        assert!(second.parcel().iter().all(|delivery| delivery.sent_before() == 1));
        assert_eq!(take(&mut second, EVERYTHING), firsts[..2]);
        assert_balanced(&named);
    });
}

#[test]
fn a_client_that_acknowledges_nothing_loses_its_events_and_is_tried_with_one_at_a_time() {
    both_ways(|rig, profile| {
        let named = shared(rig, profile);
        let [mut stuck, mut working] = [10, 10].map(|window| join(&named, window));
        rig.publish("a", numbers(0..6));
        let [held, own] = take_among([&mut stuck, &mut working], 6);
        assert!(working.acknowledge(own[2].0, Ack::HandledThrough));
        working.resend_overdue(much_later(&mut Instant::now()));
        assert_eq!(take_among([&mut stuck, &mut working], 3), [Vec::new(), held.clone()]);
        assert!(working.acknowledge(held[2].0, Ack::HandledThrough));
        rig.publish("a", numbers(6..12));
        let [trial, rest] = take_among([&mut stuck, &mut working], 6);
        assert_eq!((trial.len(), rest.len()), (1, 5));
        assert!(stuck.acknowledge(trial[0].0, Ack::Handled) && working.acknowledge(rest[4].0, Ack::HandledThrough));
        rig.publish("a", numbers(12..18));
        assert_eq!(take_among([&mut stuck, &mut working], 6).map(|taken| taken.len()), [3, 3]);
    });
}

#[test]
fn a_client_that_never_takes_its_share_loses_it() {
    both_ways(|rig, profile| {
        let named = shared(rig, profile);
        let [_blocked, mut working] = [10, 10].map(|window| join(&named, window));
        rig.publish("a", numbers(0..6));
        assert_eq!(bodies(take_among([&mut working], 3).concat()), numbers(3..6));
        let due = working.resend_overdue(Instant::now() - Duration::from_secs(60)).unwrap();
        assert!(due <= Instant::now() + Duration::from_secs(1));
        working.resend_overdue(due);
        assert_eq!(poll(&mut working), Poll::Ready(Ok(())));
        assert!(working.parcel().iter().all(|delivery| delivery.sent_before() == 0));
        rig.publish("a", numbers(6..9));
        assert_eq!(bodies(take_among([&mut working], 6).concat()), ["0", "1", "2", "6", "7", "8"]);
    });
}

#[test]
fn without_sharing_the_older_client_is_told_once_and_stands_by_until_the_newer_leaves() {
    both_ways(|rig, profile| {
        let named = shared(rig, profile);
        let [mut older, mut newer] = [10, 10].map(|window| join(&named, window));
        rig.publish("a", numbers(0..4));
        take_among([&mut older, &mut newer], 4);
        named.subscriber().set_shared(false);
        assert_eq!([poll(&mut older), poll(&mut older)], [Poll::Ready(Err(DropReason::Replaced)), Poll::Pending]);
        assert_eq!(bodies(take(&mut newer, EVERYTHING)), numbers(0..2));
        assert!(older.is_replaced() && named.subscriber().stand_in().is_none());
        drop(newer);
        assert_eq!(bodies(take(&mut older, EVERYTHING)), numbers(0..4));
        drop(older);
        assert!(named.subscriber().stand_in().is_some());
    });
}
