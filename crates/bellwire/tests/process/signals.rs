//! SIGUSR1 and SIGUSR2.

use super::*;

/// A broker that has announced its stop, and a client that is still connected.
fn in_grace_period(seconds: &str) -> (Process, Client) {
    let server = Process::start(&mut serve(&["--grace-period", seconds]));
    let client = Client::connect(&address_in(&server.stderr.find("NATS on")));
    server.signal(Signal::USR2);
    server.stderr.find(&format!("stopping in {seconds} s"));
    (server, client)
}

#[test]
fn after_sigusr2_clients_are_served_until_the_last_has_left() {
    let (mut server, mut client) = in_grace_period("3600");
    server.signal(Signal::USR1);
    server.signal(Signal::USR2);
    std::thread::sleep(QUIET);
    client.0.get_mut().write_all(b"SUB a 1\r\nPUB a 5\r\nstill\r\n").unwrap();
    assert!((&mut client.0).lines().any(|line| line.unwrap() == "still"));
    drop(client);
    assert!(server.wait().success());
}

#[test]
fn the_grace_period_ends_when_its_time_is_up_or_at_sigterm() {
    let (mut server, _client) = in_grace_period("1");
    assert!(server.wait().success());
    let (mut server, _client) = in_grace_period("3600");
    server.signal(Signal::TERM);
    assert!(server.wait().success());
}

#[test]
fn every_older_command_outlives_sigusr1_and_ends_well_on_sigusr2() {
    in_own_network(|| {
        for words in OLDER_COMMANDS {
            let directory = tempdir().unwrap();
            let notify = directory.path().join("notify");
            let manager = system::Manager::at(&notify);
            let mut server = Process::start(confined(directory.path(), words).env("NOTIFY_SOCKET", &notify));
            manager.await_state("READY=1");
            server.signal(Signal::USR1);
            server.signal(Signal::USR2);
            server.stderr.find("stopping in 10 s");
            assert!(server.wait().success(), "{words:?}");
        }
    });
}

#[test]
fn the_demo_and_the_journaller_do_too() {
    let directory = tempdir().unwrap();
    let demo = Process::start(bellwire().arg("demo"));
    demo.stdout.find("The status page is at");
    let words = ["lwes-journaller", "--nodaemonize", "-m", "127.0.0.1", "-p", "0", "./all.gz"];
    let journaller = Process::start(&mut confined(directory.path(), &words));
    journaller.stderr.find("recording");
    for mut process in [demo, journaller] {
        process.signal(Signal::USR1);
        process.signal(Signal::USR2);
        assert!(process.wait().success());
    }
}

#[test]
fn sigusr1_switches_omnievents_to_debugging_and_back() {
    in_own_network(|| {
        let directory = tempdir().unwrap();
        let server = Process::start(&mut confined(directory.path(), OLDER_COMMANDS[0]));
        server.stderr.find("ready");
        for level in ["debug", "info"] {
            server.signal(Signal::USR1);
            server.stderr.find(&format!("the log level is now {level}"));
        }
    });
}
