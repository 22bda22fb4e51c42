//! `omniEvents` and `tao_cosevent`, with the tools and callers of real deployments.

use std::io::Read;
use std::process::Stdio;

use rustix::process::{Pid, kill_process};

use super::support::OUTWARD_ADDRESS;
use super::*;

fn failure(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    String::from_utf8(output.stderr).unwrap()
}

fn hosts(ior: &str) -> Vec<String> {
    ior.parse::<ObjectRef>().unwrap().endpoints().iter().map(ToString::to_string).collect()
}

/// Runs `test` with our naming service, and then with omniNames, which omniORB's file names.
fn with_each_naming_service(test: impl Fn(&str)) {
    for naming in [OWN_NAMING, OMNINAMES] {
        let directory = tempdir().unwrap();
        let file = directory.path().join("omniORB.cfg");
        std::fs::write(&file, "# InitRef = NameService=corbaname::none\nInitRef = Trading=corbaloc::none/t\n  = NameService=corbaname::127.0.0.1\n").unwrap();
        let _names = (naming == OMNINAMES).then(|| omninames(directory.path()));
        let broker =
            ready(omnievents(directory.path()).envs((naming == OMNINAMES).then_some(("OMNIORB_CONFIG", &file))));
        eventually("the factory is bound", || {
            tool(naming, "nameclt resolve EventChannelFactory").output().unwrap().status.success()
        });
        test(naming);
        drop(broker);
    }
}

#[test]
fn omnievents_own_tools_work_with_either_naming_service() {
    in_own_network(|| {
        with_each_naming_service(|naming| {
            let run = |line: &str| output_of(&mut tool(naming, line));
            run("nameclt bind_new_context dom");
            let first = run("eventc -v -n dom/first.chan -q 5 -c 1000 -p 3 -R 10").lines().last().unwrap().to_owned();
            run("eventc -n second -i second");
            assert!(run("nameclt list dom").contains("first.chan"));
            run("eventf corbaname:rir:#dom/first.chan corbaloc::127.0.0.1:11169/second");

            let mut recorder = tool(naming, "events corbaname:rir:#second").stdout(Stdio::piped()).spawn().unwrap();
            let mut output = recorder.stdout.take().unwrap();
            let recording = std::thread::spawn(move || {
                let mut records = [0; 16];
                output.read_exact(&mut records).map(|()| records)
            });
            let mut sent = Vec::new();
            eventually("it has recorded an event", || {
                sent = supply(omniorb(&first, ""), "common_long");
                recording.is_finished()
            });
            recorder.kill().and_then(|()| recorder.wait()).unwrap();

            let (consumer, file) = (consuming(omniorb(&first, "")), tempfile::NamedTempFile::new().unwrap());
            std::fs::write(&file, recording.join().unwrap().unwrap()).unwrap();
            output_of(tool(naming, "events -s -n dom/first.chan").stdin(file.reopen().unwrap()));
            assert_eq!(consumer.stdout.next(), sent[0].1);
            run("rmeventc -n dom/first.chan");
            assert!(!Object::open(&first).exists() && run("nameclt list dom").is_empty());
        });
    });
}

#[test]
fn a_redhawk_domain_starts_and_ends_twice_with_either_naming_service() {
    let life = "root->resolve(name(each)): NotFound 0 [ODM_Channel|]\nroot->resolve(name(each)): NotFound 0 [IDM_Channel|]\n\
                heard by name\nheard by key\nlist(context, 100): 2 and no more [IDM_Channel|]0 [ODM_Channel|]0 ok\nreleased\n";
    in_own_network(|| {
        with_each_naming_service(|naming| {
            (0..2)
                .for_each(|_| assert_eq!(output_of(deploy().args(["-ORBInitRef", naming, "redhawk", "11169"])), life));
        });
    });
}

#[test]
fn omnievents_goes_into_the_background_and_keeps_its_first_address() {
    in_own_network(|| {
        let directory = tempdir().unwrap();
        let (pid_file, trace) = (directory.path().join("pid"), directory.path().join("trace"));
        let daemon = |options: &str| {
            let mut command = bellwire();
            command.arg("omniEvents").args(options.split_whitespace()).arg("-P").arg(&pid_file).arg("-t").arg(&trace);
            command.env("OMNIEVENTS_LOGDIR", directory.path()).env("OMNIORB_CONFIG", "/dev/null");
            command
        };
        for (options, host) in
            [("-vp7001 -a giop:tcp:spare:9 -N a/b", "127.0.0.1"), ("-v -ORBendPoint giop:tcp::", OUTWARD_ADDRESS)]
        {
            let said = String::from_utf8(daemon(options).output().unwrap().stderr).unwrap();
            let pid = Pid::from_raw(std::fs::read_to_string(&pid_file).unwrap().trim().parse().unwrap()).unwrap();
            let (in_use, reachable) =
                (failure(&mut daemon("")), Object::open("corbaloc::127.0.0.1:7001/omniEvents").exists());
            kill_process(pid, Signal::TERM).unwrap();
            eventually("it has ended", || !pid_file.exists());
            let hosts = hosts(said.rsplit(' ').next().unwrap());
            assert_eq!((&*hosts[0], &**hosts.last().unwrap()), (&*format!("{host}:7001"), "spare:9"));
            assert_eq!(said.contains("to open it, add -ORBendPoint giop:tcp::7001"), host == "127.0.0.1");
            assert!(reachable && in_use.contains("another broker"), "{in_use}");
        }
        assert!(std::fs::read_to_string(&trace).unwrap().contains("ready"));
        assert!(failure(&mut daemon("-p 7002")).contains("the port was fixed as 7001"));
        assert!(failure(&mut daemon("-ORBInitRef NameService=nowhere")).contains("-ORBInitRef: "));
    });
}

#[test]
fn the_channels_in_omnievents_own_journal_are_taken_over_once() {
    in_own_network(|| {
        let directory = tempdir().unwrap();
        let original =
            Process::start(Command::new("omniEvents").args(["-f", "-v", "-p", "7000", "-l"]).arg(directory.path()));
        original.stderr.find("IOR:");
        let factory = "corbaloc::127.0.0.1:7000/omniEvents";
        let [kept, gone] = ["dom.kept", "gone"].map(|name| create(factory, name, &[("MaxNumProxies", 1)]).unwrap());
        let _old = consumer_of(&kept);
        Object::open(&gone).call("destroy", |_| ()).unwrap();
        eventually("it has been destroyed", || !Object::open(&gone).exists());
        drop(original);

        let broker = ready(omnievents(directory.path()).args(["-ORBendPoint", "giop:tcp::"]));
        let consumer = consuming(omniorb(&kept, &format!("-ORBendPoint giop:tcp:{OUTWARD_ADDRESS}:")));
        assert_eq!(supply(omniorb(&kept, ""), "common_long")[0].1, consumer.stdout.next());
        let both = [(); 2].map(|()| pull_consumer(&kept));
        assert_eq!((both.map(|proxy| proxy.is_ok()), Object::open(&gone).exists()), ([true, false], false));
        Object::open(&kept).call("destroy", |_| ()).unwrap();
        drop(broker);
        let _broker = ready(&mut omnievents(directory.path()));
        assert!(!Object::open("corbaloc::127.0.0.1:7000/dom.kept").exists());
    });
}

#[test]
fn tao_cosevent_writes_its_files_binds_its_name_and_takes_it_back() {
    in_own_network(|| {
        let directory = tempdir().unwrap();
        let _names = omninames(directory.path());
        let tao = |options: &str| {
            let mut command = bellwire();
            command
                .args(["tao_cosevent", "-o", "ior", "-p", "pid", "-ORBInitRef", OMNINAMES])
                .args(options.split_whitespace());
            command.current_dir(&directory);
            command
        };
        let (read, listed) = (
            |name| std::fs::read_to_string(directory.path().join(name)),
            || output_of(&mut tool(OMNINAMES, "nameclt list")),
        );
        for (options, name, callbacks) in [("", "CosEventService\n", 0), ("-b -n mine", "mine\n", 1)] {
            let mut broker = ready(&mut tao(options));
            eventually("it is bound", || listed() == name);
            let consumer = Consumer::listen(|_| Answer::Return);
            consumer.join(&read("ior").unwrap()).call("disconnect_push_supplier", |_| ()).unwrap();
            assert_eq!(read("pid").unwrap().trim(), broker.child.id().to_string());
            broker.signal(Signal::TERM);
            assert!(broker.wait().success() && listed().is_empty() && read("pid").is_err());
            assert_eq!(consumer.disconnects(), callbacks);
        }
        let _open = ready(&mut tao("-x -ORBListenEndpoints iiop://:7000/hostname_in_ior=front"));
        assert_eq!((hosts(&read("ior").unwrap()), listed()), (vec!["front:7000".into()], String::new()));
        assert!(failure(&mut tao("-t")).contains("typed channels"));
    });
}

#[test]
fn every_reference_names_the_advertised_address() {
    let directory = tempdir().unwrap();
    let mut command = bellwire();
    let broker = Process::start(
        command.args(["serve", "--corba", ":0", "--advertise", "front.example:9", "--data-dir"]).arg(directory.path()),
    );
    let line = broker.stderr.find("CORBA on");
    assert!(line.ends_with("corbaloc::front.example:9/EventService"));
    let root = Object::open(&format!("corbaloc::{}/NameService", line.split([' ', ',']).nth(3).unwrap()));
    let found = root.follow_with("resolve_str", |writer| _ = writer.string("EventChannelFactory")).unwrap();
    assert_eq!(hosts(&found.reference.to_string()), ["front.example:9"]);
}
