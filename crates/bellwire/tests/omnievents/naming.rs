//! The naming service, and registering in another.

use super::*;

fn name<'a>(ids: &'a [&str]) -> impl Fn(&mut Writer<'_>) + 'a {
    move |writer| _ = ids.iter().fold(writer.u32(ids.len() as u32), |writer, id| writer.string(id).string(""))
}

#[test]
fn every_operation_comes_to_the_same_as_in_omninames() {
    in_own_network(|| {
        let (broker, directory) = (embedded(|_| ()), tempdir().unwrap());
        let _original = omninames(directory.path());
        let [ours, theirs] = [url(&broker, "NameService"), "corbaloc::127.0.0.1/NameService".into()]
            .map(|root| output_of(deploy().args(["names", &root])));
        let differences: Vec<_> = ours.lines().zip(theirs.lines()).filter(|(ours, theirs)| ours != theirs).collect();
        assert!(differences.is_empty() && ours.len() == theirs.len(), "{differences:#?}");
        assert!(ours.lines().count() > 40);
    });
}

#[test]
fn bindings_and_iterators_are_limited_and_another_services_context_is_handed_back() {
    let broker = embedded(|config| config.corba.naming.bindings_max = 6);
    let mut root = Object::open(&url(&broker, "NameService"));
    let foreign: ObjectRef = "corbaloc::127.0.0.1:1/NameService".parse().unwrap();
    let mut bind =
        |operation, ids: &[&str]| root.call(operation, |writer| (name(ids)(writer), foreign.write(writer)).1).map(drop);
    assert_eq!(
        [bind("bind", &[&"x".repeat(4097)]), bind("bind", &["x"; 257])],
        [error("IMP_LIMIT"), error("IMP_LIMIT")]
    );
    assert_eq!([bind("bind_context", &["far"]), bind("bind", &["far", "a"])], [Ok(()), error("CannotProceed")]);
    assert_eq!(
        [bind("bind", &["a"]), bind("bind", &["b"]), bind("rebind", &["a"])],
        [Ok(()), error("IMP_LIMIT"), Ok(())]
    );
    assert_eq!([bind("unbind", &["a"]), bind("bind", &["b"])], [Ok(()), Ok(())]);

    let mut list = || {
        ObjectRef::read(&mut bellwire_giop::Reader::new(
            &root.call("list", |writer| _ = writer.u32(0)).unwrap()[4..],
            false,
            4,
        ))
    };
    let iterators: Vec<_> = (0..1025).map(|_| list().unwrap().unwrap().to_string()).collect();
    assert_eq!([0, 1].map(|index| Object::open(&iterators[index]).exists()), [false, true]);
}

#[test]
fn the_brokers_objects_are_bound_in_a_naming_service_that_starts_late() {
    in_own_network(|| {
        let directory = tempdir().unwrap();
        let broker = embedded(|config| {
            let service: bellwire::corba::NamingService = "corbaname::127.0.0.1#site.dir/events".parse().unwrap();
            config.corba.naming.outside = Some(service.into());
        });
        std::thread::sleep(support::QUIET);
        let _names = omninames(directory.path());
        let listed =
            || String::from_utf8(tool(OMNINAMES, "nameclt list site.dir/events").output().unwrap().stdout).unwrap();
        eventually("all four are bound", || listed().lines().count() == 4);
        let channel = output_of(&mut tool(OMNINAMES, "nameclt resolve site.dir/events/EventService"));
        assert_eq!(channel.parse::<ObjectRef>(), broker.corba().unwrap().ior().parse());
    });
}

#[test]
fn combat_finds_the_factory_makes_a_channel_and_pulls() {
    let broker = embedded(|_| ());
    let script = support::interop("combat/peer.tcl");
    assert_eq!(
        output_of(Command::new("tclsh").arg(script).args([&url(&broker, "NameService"), "deploy"])),
        "1 double 0.25\n"
    );
}
