//! Groups, counts, filters, routes and queue rules.

use bellwire_core::filter::{Filter, Selector};
use bellwire_core::{DropReason, HubOptions, QueueRule, Route, RouteError, Subscription};
use std::sync::Arc;

use super::*;

fn pattern(text: &str) -> Pattern {
    Pattern::new(text).unwrap()
}

fn filter(text: &str) -> Option<Arc<dyn Selector>> {
    (!text.is_empty()).then(|| Arc::new(Filter::new(text).unwrap()) as _)
}

fn routed(routes: &[(&str, &str, &str)]) -> (Hub, Channel) {
    let routes =
        routes.iter().map(|&(from, to, only)| Route::new(pattern(from), pattern(to), filter(only)).unwrap()).collect();
    let hub = Hub::new(HubOptions { routes, ..HubOptions::default() });
    let channel = hub.channel("main", QueueLimits::default());
    (hub, channel)
}

fn member(hub: &Hub, subjects: &str, group: &str, only: &str) -> Inbox {
    let inbox = hub.subscriber(SubscriberOptions::new("member"));
    let group = (!group.is_empty()).then(|| group.as_bytes().into());
    inbox.subscriber().subscribe(0, Subscription { group, filter: filter(only), ..pattern(subjects).into() }).unwrap();
    inbox
}

fn publish_numbers(channel: &Channel, subject: &str, count: u32) {
    let mut batch = Batch::default();
    (0..count).for_each(|number| batch.push(Event::new(subject, &number.to_string())).unwrap());
    assert!(channel.publish(&Identity::default(), batch).is_ok());
}

fn subjects(inbox: &mut Inbox) -> Vec<String> {
    drain(inbox, |event| text(event.subject))
}

#[test]
fn a_group_gets_one_copy_across_patterns_from_a_member_that_still_wants_it() {
    let (hub, channel) = routed(&[]);
    let mut workers = [("a.b", ""), ("a.*", ""), (">", "_body < 0"), ("a.>", "")]
        .map(|(subjects, only)| member(&hub, subjects, "g", only));
    let mut others = [member(&hub, "a.b", "h", ""), member(&hub, "a.b", "", "")];
    assert!(workers[3].subscriber().unsubscribe_after(0, 5));
    publish_numbers(&channel, "a.b", 1000);
    let shares = workers.each_mut().map(bodies);
    assert!(shares[0].len() > 100 && shares[1].len() > 100 && shares[2].is_empty() && shares[3].len() == 5);
    let mut all: Vec<u32> = shares.concat().iter().map(|body| body.parse().unwrap()).collect();
    all.sort_unstable();
    assert!(all.into_iter().eq(0..1000) && others.iter_mut().all(|inbox| bodies(inbox).len() == 1000));
}

#[test]
fn a_count_runs_from_the_start_of_the_subscription() {
    let (hub, channel) = routed(&[]);
    let [mut later, reached] = [(); 2].map(|()| member(&hub, "a", "", ""));
    publish_numbers(&channel, "a", 3);
    assert!(later.subscriber().unsubscribe_after(0, 5) && !reached.subscriber().unsubscribe_after(0, 3));
    publish_numbers(&channel, "a", 3);
    assert_eq!(bodies(&mut later), ["0", "1", "2", "0", "1"]);
    assert!(!later.subscriber().is_subscribed(0) && reached.subscriber().stats().matched == 3);
}

#[test]
fn copies_of_one_event_stay_together_and_are_marked() {
    let (hub, channel) = routed(&[]);
    let mut inbox = member(&hub, "a", "", "");
    inbox.subscriber().subscribe(1, Subscription { filter: filter("_body = 1"), ..pattern("*").into() }).unwrap();
    publish_numbers(&channel, "a", 3);
    let mut parcels = Vec::new();
    while inbox.poll_take(&mut context(), Load::ONE_EVENT).is_ready() {
        parcels.push(inbox.parcel().iter().map(|delivery| delivery.is_repeat()).collect::<Vec<_>>());
        inbox.delivered(usize::MAX);
    }
    assert_eq!(parcels, [&[false][..], &[false, true], &[false]]);
}

#[test]
fn routes_fill_wildcards_chain_and_filter() {
    let (hub, channel) = routed(&[("in.*.*.>", "out.*.x.*.>", ""), ("out.>", "high", "_body > 0")]);
    let mut all = member(&hub, ">", "", "");
    publish_numbers(&channel, "in.a.b.c.d", 2);
    assert_eq!(subjects(&mut all), ["in.a.b.c.d", "out.a.x.b.c.d", "in.a.b.c.d", "out.a.x.b.c.d", "high"]);
    assert_eq!(Route::new(pattern("a.*"), pattern("b.>"), None).err(), Some(RouteError));
}

#[test]
fn routes_neither_loop_nor_double() {
    for (routes, wanted) in [
        (&[("a.1", "b", ""), ("b", "a.1", "")][..], &["a.1", "b"][..]),
        (&[("a.>", "a.x.>", "")], &["a.1", "a.x.1"]),
        (&[("a.1", "b", ""), ("a.1", "c", ""), ("b", "d", ""), ("c", "d", "")], &["a.1", "b", "c", "d"]),
    ] {
        let (hub, channel) = routed(routes);
        let mut all = member(&hub, ">", "", "");
        publish_numbers(&channel, "a.1", 1);
        assert_eq!(subjects(&mut all), wanted);
    }
}

#[test]
fn each_event_of_one_batch_and_subject_meets_a_routes_filter_itself() {
    let (hub, channel) = routed(&[("a", "b", ""), ("b", "c", "_body > 1")]);
    let (mut inbox, mut batch) = (member(&hub, "c", "", ""), Batch::default());
    ["1", "2", "0", "3"].iter().for_each(|body| batch.push(Event::new("a", body)).unwrap());
    assert!(channel.publish(&Identity::default(), batch).is_ok());
    assert_eq!(bodies(&mut inbox), ["2", "3"]);
}

#[test]
fn routed_dead_letters_do_not_recur_and_a_copy_that_cannot_be_made_is_counted() {
    let (hub, channel) = routed(&[("$BW.dead.>", "a", ""), ("long.>", "longer.>", "")]);
    let _full = subscribe(&hub, "a", limits(1, Overflow::Reject));
    publish_numbers(&channel, "a", 2);
    assert_eq!(hub.dropped().get(DropReason::QueueFull), 2);
    publish_numbers(&channel, &format!("long.{}", "x".repeat(4090)), 1);
    assert_eq!(hub.dropped().get(DropReason::Refused), 1);
}

#[test]
fn a_request_is_unanswered_only_if_no_copy_of_it_reaches_anybody() {
    let (hub, channel) = routed(&[("old.*", "new.*", "")]);
    let (mut own, _responder) = (member(&hub, ">", "", ""), member(&hub, "new.yes", "", ""));
    own.subscriber().set_deaf_to(Some(&channel));
    channel.on_unanswered(own.subscriber().clone(), name_the_subject);
    for subject in ["old.yes", "old.no", "other"] {
        let request = Event { reply: b"inbox", ..Event::new(subject, "") };
        assert!(channel.publish(&Identity::default(), Batch::of(request).unwrap()).is_ok());
    }
    assert_eq!(bodies(&mut own), ["old.no", "other"]);
}

fn name_the_subject(request: Event<'_>, notices: &mut Batch) {
    notices.push(Event::new(request.reply, request.subject)).unwrap();
}

#[test]
fn a_notice_to_a_full_asker_holds_its_channel_and_is_not_lost() {
    let (hub, channel) = routed(&[]);
    let mut asker = subscribe(&hub, "inbox", limits(1, Overflow::Block));
    channel.on_unanswered(asker.subscriber().clone(), name_the_subject);
    assert!(accepted(&hub.channel("other", QueueLimits::default()), "inbox", "first"));
    for subject in ["a", "b", "c"] {
        let request = Event { reply: b"inbox", ..Event::new(subject, "") };
        assert!(channel.publish(&Identity::default(), Batch::of(request).unwrap()).is_ok());
    }
    assert_eq!(asker.subscriber().queued().events, 2);
    assert_eq!(bodies(&mut asker), ["first", "a", "b", "c"]);
}

#[test]
fn a_queue_rule_limits_its_own_subjects_and_the_gap_is_reported() {
    let queue_rules = vec![QueueRule { pattern: pattern("lossy"), limits: limits(2, Overflow::Reject) }];
    let hub = Hub::new(HubOptions { queue_rules, ..HubOptions::default() });
    let (channel, mut inbox) = (hub.channel("main", QueueLimits::default()), member(&hub, "*", "", ""));
    publish_numbers(&channel, "lossy", 5);
    publish_numbers(&channel, "kept", 3);
    assert!(inbox.poll_take(&mut context(), EVERYTHING).is_ready());
    assert_eq!(inbox.parcel().iter().map(|delivery| delivery.missed()).collect::<Vec<_>>(), [0, 0, 3, 0, 0]);
}

#[test]
fn a_routes_wildcard_never_stands_for_an_inbox_or_leads_to_the_brokers_own_subjects() {
    let (hub, channel) =
        routed(&[("*.reading", "archive.*", ""), ("in.>", ">", ""), ("_INBOX.meant.*", "named.*", "")]);
    let mut onlooker = subscribe(&hub, ">", QueueLimits::default());
    let published = ["lab.reading", "_INBOX.reading", "in.a", "in.$BW.dead.a", "in._INBOX.k.to.a", "_INBOX.meant.1"];
    for subject in published {
        assert!(accepted(&channel, subject, ""));
    }
    let copies: Vec<_> =
        subjects(&mut onlooker).into_iter().filter(|subject| !published.contains(&&**subject)).collect();
    assert_eq!(copies, ["archive.lab", "a", "named.1"]);
}

#[test]
fn an_event_that_a_filter_cannot_decide_is_a_counted_drop_unless_another_member_of_its_group_takes_it() {
    let (hub, channel) = routed(&[("routed", "copy", "n > 0")]);
    let mut letters = subscribe(&hub, "$BW.dead.>", QueueLimits::default());
    let mut members = [("", "n > 0"), ("g", "n > 0"), ("g", "")].map(|(group, only)| member(&hub, "a", group, only));
    let too_deep = "[".repeat(10_000);
    for (subject, body) in [("a", &*too_deep), ("a", r#"{"n":1}"#), ("routed", &too_deep)] {
        assert!(accepted(&channel, subject, body));
    }
    let stats = members.each_ref().map(|member| member.subscriber().stats());
    assert_eq!(stats.each_ref().map(|stats| stats.dropped.get(DropReason::Undecided)), [1, 0, 0]);
    assert_eq!((stats[0].matched, stats[1].matched + stats[2].matched), (2, 2));
    assert_eq!(bodies(&mut members[0]), [r#"{"n":1}"#]);
    assert_eq!(subjects(&mut letters), ["$BW.dead.a", "$BW.dead.routed"]);
    assert_eq!(hub.dropped().get(DropReason::Undecided), 2);
}
