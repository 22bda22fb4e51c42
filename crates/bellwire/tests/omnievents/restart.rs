//! What outlives a stop or a kill.

use super::*;

fn again<T>(object: &Object, make: impl FnOnce(Object) -> T) -> T {
    make(Object::open(&object.reference.to_string()))
}

#[test]
fn channels_proxies_federation_and_names_outlive_kills_and_stops() {
    in_own_network(|| {
        let directory = tempdir().unwrap();
        let mut broker = ready(&mut omnievents(directory.path()));
        for line in [
            "nameclt bind_new_context dom",
            "eventc -n dom/first -i first",
            "eventc -n second -i second",
            "eventc -n gone",
            "rmeventc -n gone",
        ] {
            output_of(&mut tool(OWN_NAMING, line));
        }
        let [first, second] =
            ["dom/first", "second"].map(|name| output_of(&mut tool(OWN_NAMING, &format!("nameclt resolve {name}"))));
        for line in [[&first, &second], [&second, &first]] {
            output_of(Command::new("eventf").args(line.map(|ior| ior.trim())));
        }
        let (near, far, left) = (consumer_of(&first), consumer_of(&second), Consumer::listen(|_| Answer::Return));
        left.join(&first).call("disconnect_push_supplier", |_| ()).unwrap();
        // Its host is no valid name.
        let mut unusable = Object::consumer_proxy(&first).unwrap();
        let odd: ObjectRef = "corbaloc::1.2@-.-:1/%00%FF".parse().unwrap();
        unusable.call("connect_push_consumer", |writer| odd.write(writer)).unwrap();
        let (puller, supplier) = (pull_consumer(&second).unwrap(), Supplier::connect(&first));
        let listing = output_of(&mut tool(OWN_NAMING, "nameclt list"));

        for (number, signal) in (0..).zip([Signal::KILL, Signal::TERM, Signal::KILL, Signal::INT]) {
            broker.signal(signal);
            broker.wait();
            broker = ready(&mut omnievents(directory.path()));
            again(&supplier.0, Supplier).push_all([number]);
            [&near, &far].into_iter().for_each(|consumer| consumer.expect(0..=number));
            assert_eq!(again(&puller, |mut proxy| proxy.call("pull", |_| ())), pulled(number));
            assert_eq!(output_of(&mut tool(OWN_NAMING, "nameclt list")), listing);
            assert_eq!(output_of(&mut tool(OWN_NAMING, "nameclt resolve dom/first")), first);
        }
        assert_eq!((near.disconnects(), left.events(), listing.contains("gone")), (0, vec![], false));
    });
}

#[test]
fn whatever_has_been_answered_is_there_after_a_kill_at_any_moment() {
    in_own_network(|| {
        let (directory, mut random) = (tempdir().unwrap(), fastrand::Rng::with_seed(2));
        let (mut present, mut absent) = (Vec::<String>::new(), Vec::<String>::new());
        let consumer = Consumer::listen(|_| Answer::Return);
        for round in 0..25 {
            let _broker = ready(&mut omnievents(directory.path()));
            assert!(present.iter().all(|reference| Object::open(reference).exists()), "round {round}");
            assert!(!absent.iter().any(|reference| Object::open(reference).exists()), "round {round}");
            let channel = create(FACTORY, &round.to_string(), &[]).unwrap();
            let mut made = vec![channel.clone()];
            if random.bool() {
                made.push(consumer.join(&channel).reference.to_string());
            }
            let is_destroyed = random.bool() && Object::open(&channel).call("destroy", |_| ()).is_ok();
            if is_destroyed {
                absent.extend(made)
            } else {
                present.extend(made)
            }
            if random.bool() {
                let context = Object::open(&FACTORY.replace("omniEvents", "NameService")).follow("new_context");
                present.push(context.unwrap().reference.to_string());
            }
        }
    });
}

#[test]
fn a_channel_that_omnievents_feeds_joins_it_again_after_a_restart() {
    in_own_network(|| {
        let [ours, theirs] = [(); 2].map(|()| tempdir().unwrap());
        let original =
            Process::start(Command::new("omniEvents").args(["-f", "-v", "-p", "7000", "-l"]).arg(theirs.path()));
        original.stderr.find("IOR:");
        let broker = ready(&mut omnievents(ours.path()));
        let upstream = create("corbaloc::127.0.0.1:7000/omniEvents", "up", &[("CyclePeriod_ns", 100_000)]).unwrap();
        let downstream = create(FACTORY, "down", &[]).unwrap();
        output_of(Command::new("eventf").args([&upstream, &downstream]));
        let (consumer, witness, mut supplier) =
            (consumer_of(&downstream), consuming(omniorb(&upstream, "")), Supplier::connect(&upstream));
        supplier.push_all([0]);
        consumer.expect([0]);
        drop(broker);
        supplier.push_all([1]);
        assert_ne!(witness.stdout.next(), witness.stdout.next());
        std::thread::sleep(support::QUIET);
        let _broker = ready(&mut omnievents(ours.path()));
        eventually("events flow again", || supplier.push(2).is_ok() && consumer.events().contains(&2));
    });
}

#[test]
fn the_default_channel_is_stored_only_in_a_data_directory_that_was_named() {
    for on_demand in [true, false] {
        let directory = tempdir().unwrap();
        let start = || {
            embedded(|config| {
                config.store.set_directory(directory.path().join("data"));
                config.store.on_demand = on_demand;
            })
        };
        let consumer = {
            let broker = start();
            consumer_of(&broker.corba().unwrap().ior())
        };
        assert_eq!((consumer.disconnects(), directory.path().join("data").exists()), (on_demand.into(), !on_demand));
        let broker = start();
        Supplier::connect(&broker.corba().unwrap().ior()).push_all([7]);
        broker.stop();
        assert_eq!(consumer.events().len(), usize::from(!on_demand));
    }
}
