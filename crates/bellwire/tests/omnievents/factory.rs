//! The channel factory.

use std::time::Duration;

use bellwire_giop::Reader;

use super::*;

#[test]
fn criteria_meet_the_same_exceptions_as_in_omnievents() {
    in_own_network(|| {
        let (broker, directory) = (embedded(|_| ()), tempdir().unwrap());
        let original = Process::start(Command::new("omniEvents").args(["-f", "-v", "-l"]).arg(directory.path()));
        original.stderr.find("IOR:");
        let ours = output_of(deploy().args(["criteria", &url(&broker, "omniEvents")]));
        assert_eq!(ours, output_of(deploy().args(["criteria", FACTORY])));
        assert!(ours.contains("InvalidCriteria Odd=0.500000 InsName Unknown=0.250000\n") && ours.ends_with(": ok\n"));
    });
}

#[test]
fn a_made_channel_is_lossless_prompt_and_on_its_own_subject() {
    let broker = embedded(|_| ());
    let criteria = [("MaxQueueLength", 3), ("CyclePeriod_ns", u32::MAX)];
    let channel = create(&url(&broker, "omniEvents"), "dom.a b", &criteria).unwrap();
    let (slow, other, mut seen) =
        (consumer_of(&channel), consumer_of(&url(&broker, "EventService")), broker.subscribe("cos.dom.*").unwrap());
    slow.pause(true);
    Supplier::connect(&url(&broker, "dom.a%20b")).push_all(0..500);
    let queued = broker.hub().subscribers().iter().map(|subscriber| subscriber.queued().events).collect::<Vec<_>>();
    assert_eq!(queued, [4, 0, 4]);
    slow.pause(false);
    slow.expect(0..500);
    assert_eq!((seen.receive().unwrap().subject, other.events()), ("cos.dom.a%20b".into(), vec![]));
}

#[test]
fn channels_are_found_listed_limited_and_made_again_by_name() {
    let broker = embedded(|config| config.corba.factory.channels_max = 3);
    let factory = || Object::open(&url(&broker, "omniEvents"));
    let ask = |operation, name: &str| factory().call(operation, |writer| _ = writer.string(name));
    assert_eq!(
        [ask("create_channel", "a").map(drop), ask("create_channel", "a").map(drop)],
        [Ok(()), error("NameAlreadyUsed")]
    );
    assert_eq!(
        [ask("join_channel", "b"), ask("get_channel", "b")],
        [error("EventChannelNotFound"), error("ChannelDoesNotExist")]
    );
    assert_eq!([ask("exists", "a"), ask("exists", "b"), ask("is_alive", "")], [Ok(vec![1]), Ok(vec![0]), Ok(vec![1])]);
    for name in ["NameService", "EventGateway", "EventService", "a\tb", &"x".repeat(256)] {
        assert_eq!(create(&url(&broker, "omniEvents"), name, &[]), error("InvalidCriteria"));
    }
    create(&url(&broker, "omniEvents"), "b", &[("MaxQueueLength", 7), ("PullRetryPeriod", 2)]).unwrap();
    assert_eq!(ask("create_channel", "c"), error("IMP_LIMIT"));

    let listed = factory().call("list_channels", |writer| _ = writer.u32(9)).unwrap();
    let mut results = Reader::new(&listed, false, 0);
    let count = results.u32().unwrap();
    let mut next = |_| {
        let (name, numbers) = (results.string().unwrap(), [(); 4].map(|()| results.u32().unwrap()));
        results.boolean().and_then(|_| results.string()).map(|_| (name, numbers)).unwrap()
    };
    assert_eq!((0..count).map(&mut next).last(), Some((&b"b"[..], [2000, 7, 1024, 0])));

    let old = consumer_of(&url(&broker, "a"));
    factory().follow_with("join_channel", |writer| _ = writer.string("a")).unwrap().call("destroy", |_| ()).unwrap();
    ask("create_channel", "a").unwrap();
    let new = consumer_of(&url(&broker, "a"));
    Supplier::connect(&url(&broker, "a")).push_all([1]);
    new.expect([1]);
    eventually("the old consumer is told", || old.disconnects() == 1);
    factory().call("delete_all", |_| ()).unwrap();
    assert_eq!(["a", "b", "EventService"].map(|key| Object::open(&url(&broker, key)).exists()), [false, false, true]);
    assert!(old.events().is_empty());
}

#[test]
fn a_type_filter_passes_only_its_id_or_kind() {
    let broker = embedded(|_| ());
    let factory = url(&broker, "omniEvents");
    // It fails to find a naming service, but only after it has made the channel.
    Command::new("eventc").args(["-i", "fixes", "-t", "IDL:Kinds/Fix:1.0", &factory]).output().unwrap();
    let doubles = create(&factory, "doubles", &[("FilterKind", 7)]).unwrap();
    for (channel, passed) in [(url(&broker, "fixes"), "common_struct"), (doubles.clone(), "common_double")] {
        let consumer = consuming(omniorb(&channel, ""));
        for _ in 0..2 {
            let samples = supply(omniorb(&channel, ""), "");
            assert_eq!(consumer.stdout.next(), samples.iter().find(|(name, _)| name == passed).unwrap().1);
        }
    }
    let mut puller = pull_consumer(&doubles).unwrap();
    ["1", "0.5"].into_iter().for_each(|json| broker.publisher().publish("cos.doubles", json).unwrap());
    assert!(puller.call("pull", |_| ()).unwrap().ends_with(&0.5_f64.to_le_bytes()));
    assert_eq!(create(&factory, "none", &[("FilterKind", 34)]), error("InvalidCriteria"));
}

/// `BELLWIRE_ROUNDS` sets how many there are. `bench/run channels` has the same with real consumers, and watches memory.
#[test]
fn rounds_of_create_and_destroy_with_dying_consumers_lose_nothing_and_leave_nothing() {
    let (directory, mut random) = (tempdir().unwrap(), fastrand::Rng::with_seed(8));
    let broker = embedded(|config| {
        config.store.set_directory(directory.path());
        config.corba.factory.channel.stall_timeout = Some(Duration::from_millis(1500));
        config.corba.factory.channel.proxy_queue.events = Some(4);
    });
    let (healthy, hung) = (Consumer::listen(|_| Answer::Return), Consumer::listen(|_| Answer::Return));
    let dying = Consumer::listen(|_| Answer::HangUp(Vec::new()));
    hung.pause(true);
    let mut pushed = 0;
    for round in 0..std::env::var("BELLWIRE_ROUNDS").map_or(300, |rounds| rounds.parse().unwrap()) {
        let channel = create(&url(&broker, "omniEvents"), "again", &[]).unwrap();
        [&healthy, &dying]
            .into_iter()
            .chain((round % 100 < 5).then_some(&hung))
            .for_each(|consumer| _ = consumer.join(&channel));
        by_hand::join(&channel, &"corbaloc::1.2@127.0.0.1:1/killed".parse().unwrap()).unwrap();
        // In a few rounds there are more events than fit, so the rest wait until the hung consumer times out.
        let count = if round % 100 == 0 { 8 } else { random.u32(1..4) };
        Supplier::connect(&channel).push_all(pushed..pushed + count);
        pushed += count;
        healthy.expect(0..pushed);
        Object::open(&channel).call("destroy", |_| ()).unwrap();
    }
    assert!(broker.hub().dropped().get(DropReason::Stalled) > 0);
    eventually("no subscriber and no memory is left", || {
        broker.hub().subscribers().is_empty() && broker.hub().budget().used() == 0
    });
}
