//! Brokers that are joined through real nats-servers.

use bellwire::lwes::Listener;

use super::support::nats_server;
use super::*;

/// Three nodes, each with where its clients connect.
fn three_nodes() -> Vec<(Process, String)> {
    let (mut nodes, mut seed) = (Vec::new(), String::new());
    for _ in 0..3 {
        let options = format!("--cluster_name c --cluster nats://127.0.0.1:-1 --user link --pass p@ss {seed}");
        let node = nats_server(&options.split_whitespace().collect::<Vec<_>>());
        let routes = node.0.stderr.find("Listening for route connections");
        seed = format!("--routes nats://{}", routes.rsplit(' ').next().unwrap());
        nodes.push(node);
    }
    for (from, to) in [(0, 1), (0, 2), (1, 2), (2, 0), (1, 0), (2, 1)] {
        let [from, to] = [from, to].map(|index| Client::connect(&format!("link:p%40ss@{}", nodes[index].1)).unwrap());
        await_path(&from, to);
    }
    nodes
}

/// Waits until what `from` publishes reaches `to`. Subscriptions that were made at its broker before have then crossed too.
fn await_path(from: &Client, to: Client) {
    let subject = format!("probe.{}", to.id());
    let to = subscribed(to, &subject);
    eventually("a probe crosses", || from.publish(&subject, "").is_ok() && to.receive(QUIET / 10).is_ok());
}

fn joined(url: &str, more: &str) -> Site {
    let site = Site::start(&format!("cluster.join = ['{url}']\n{more}"));
    eventually("it has joined", || site.status().contains(r#""protocol":"cluster","user":null,"address":"127"#));
    site
}

/// Two brokers on one server.
fn pair(first: &str, second: &str) -> (Process, String, [Site; 2]) {
    let (server, address) = nats_server(&[]);
    let sites = [first, second].map(|more| joined(&address, more));
    (server, address, sites)
}

/// All that `client` gets before a last message, which `from` publishes.
fn all_until_end(from: &Client, client: &Client) -> Vec<String> {
    std::thread::sleep(QUIET);
    from.publish("x.end", "").unwrap();
    let all = std::iter::repeat_with(|| next(client)).take_while(|line| line != "x.end ");
    let mut all: Vec<_> = all.filter(|line| !line.starts_with("probe.")).collect();
    all.sort();
    all
}

#[test]
fn a_corba_supplier_reaches_three_wires_on_another_broker_before_and_after_a_node_is_killed() {
    let mut nodes = three_nodes();
    let mut journal = Listener::bind(&Address::new("127.0.0.1:0".parse().unwrap())).unwrap();
    let onward = format!(
        "[[routes]]\nfrom = 'cos.EventService'\nto = 'xb.fix'\n[[lwes.emit]]\nsubject = 'cos.EventService'\nevent = 'Fix'\nto = '{}'",
        journal.receiver().local_address()
    );
    let [near, far] =
        [(0, ""), (1, &onward)].map(|(index, more)| joined(&format!("nats://link:p%40ss@{}", nodes[index].1), more));
    let mut session = blaster::Client::open(&far.socket).login("joe", "<callback type='SOCKET'/>").unwrap();
    session.subscribe("fix", "");
    let client = subscribed(far.client(""), "cos.>");

    let fix = r#"{"quality":1,"latitude":-2.25,"year":3,"serial":-1099511627776}"#;
    let mut crosses = || {
        await_path(&near.client(""), far.client(""));
        supply(omniorb(&near.channel(), ""), "common_struct");
        assert_eq!((next(&client), session.contents(1)), (format!("cos.EventService {fix}"), vec![fix.into()]));
        let mut heard = Vec::new();
        journal.receive(Some(PATIENCE), |event| heard.push(event.unwrap().to_value().to_string())).unwrap();
        assert!(heard.len() == 1 && heard[0].starts_with(fix.trim_end_matches('}')), "{heard:?}");
    };
    crosses();
    for site in [&near, &far] {
        // Each has been told of one node only.
        drop(nodes.remove(0));
        site.process.stderr.find("lost the cluster");
        crosses();
    }
    assert!(client.receive(QUIET).is_err());
}

#[test]
fn every_kind_of_any_crosses_exactly_and_a_plain_client_gets_json() {
    let (_server, address, [near, far]) = pair("", "");
    let consumer = consuming(omniorb(&far.channel(), "-ORBnativeCharCodeSet UTF-8"));
    let plain = subscribed(Client::connect(&address).unwrap(), "cos.*");
    await_path(&near.client(""), far.client(""));
    let samples = supply(omniorb(&near.channel(), "-ORBnativeCharCodeSet UTF-8"), "");
    let uncarried = ["typecode", "nested_anys", "value_cycle", "value_of_an_undescribed_subtype"];
    assert!(samples.len() > 30);
    near.process.stderr.find("refused: a TypeCode has no form outside CORBA");
    samples
        .iter()
        .filter(|(name, _)| !uncarried.contains(&&**name))
        .for_each(|(name, form)| assert_eq!(&consumer.stdout.next(), form, "{name}"));
    assert_eq!(next(&plain), "cos.EventService null");
}

#[test]
fn nothing_loops_or_doubles_with_overlapping_subscriptions_and_the_same_routes_on_both() {
    let routes = "[[routes]]\nfrom = 'x.a'\nto = 'x.b'\n[[routes]]\nfrom = 'x.b'\nto = 'x.a'\n";
    let (_server, address, sites) = pair(routes, routes);
    let plain = subscribed(Client::connect(&address).unwrap(), "x.*");
    let clients = sites.each_ref().map(|site| subscribed(site.client(""), "x.>"));
    let _overlapping = sites.each_ref().map(|site| ["*.a", ">"].into_iter().fold(site.client(""), subscribed));
    await_path(&clients[0], sites[1].client(""));
    await_path(&clients[1], sites[0].client(""));
    clients[0].publish("x.a", "1").unwrap();
    plain.publish("x.c", "2").unwrap();
    for client in [&clients[0], &clients[1], &plain] {
        assert_eq!(all_until_end(client, client), ["x.a 1", "x.b 1", "x.c 2"]);
    }
}

#[test]
fn requests_get_replies_in_every_direction() {
    let (_server, address, [near, far]) = pair("", "");
    let connect = |place: usize| Client::connect([&near.nats, &far.nats, &address][place]).unwrap();
    for (from, to) in [(0, 1), (0, 2), (2, 1)] {
        let (asker, service) = (connect(from), subscribed(connect(to), &format!("service.{from}{to}")));
        await_path(&asker, connect(to));
        let serving = std::thread::spawn(move || {
            service.reply(&service.receive(PATIENCE).unwrap(), "yes").and_then(|()| service.flush(PATIENCE))
        });
        assert_eq!(asker.request(&format!("service.{from}{to}"), "", PATIENCE).unwrap().body(), b"yes");
        serving.join().unwrap().unwrap();
    }
}

#[test]
fn only_what_is_exported_leaves_and_the_brokers_own_subjects_never_cross() {
    let (_server, address, [near, _]) = pair("cluster.export = ['x.>', '$BW.>']", "");
    let (plain, local) =
        (subscribed(Client::connect(&address).unwrap(), ">"), subscribed(near.client(""), "$BW.forged"));
    ["y.private", "$BW.x", "x.public"].iter().for_each(|subject| local.publish(subject, "1").unwrap());
    assert_eq!(all_until_end(&local, &plain), ["x.public 1"]);
    plain.publish("$BW.forged", "").unwrap();
    assert!(local.receive(QUIET).is_err());
}

#[test]
fn an_outage_holds_nobody_up_keeps_what_fits_and_counts_the_rest() {
    let (server, address) = nats_server(&[]);
    let site = joined(&address, "cluster.queue.events = 10");
    let (local, dead_letters) = (site.client(""), subscribed(site.client(""), "$BW.dead.x.*"));
    drop(server);
    site.process.stderr.find("lost the cluster");
    (0..25).for_each(|number| local.publish("x.n", &number.to_string()).unwrap());
    local.flush(PATIENCE).unwrap();
    assert!(next(&dead_letters).ends_with("x.n 10"));
    eventually("it is counted", || {
        site.status().contains(r#""queued":10,"queued_bytes""#) && site.status().contains(r#"{"queue-full":15}"#)
    });

    // The server is kept from the broker until the subscriber is there.
    site.process.signal(Signal::STOP);
    let _back = nats_server(&["-p", address.rsplit(':').next().unwrap()]);
    let plain = subscribed(Client::connect(&address).unwrap(), "x.*");
    site.process.signal(Signal::CONT);
    (0..10).for_each(|number| assert_eq!(next(&plain), format!("x.n {number}")));
}

#[test]
fn it_joins_over_tls_with_its_certificate_and_says_why_it_cannot() {
    let directory = certified(&["server", "broker"]);
    let options = format!(
        "--tlsverify --tlscert {0}/server.pem --tlskey {0}/server.key --tlscacert {0}/ca.pem --auth t0ken",
        directory.path().display()
    );
    let (_server, address) = nats_server(&options.split(' ').collect::<Vec<_>>());
    let tls = format!(
        "tls = {{ ca = '{0}/ca.pem', certificate = '{0}/broker.pem', key = '{0}/broker.key', listeners = [] }}",
        directory.path().display()
    );
    let [near, far] = [(); 2].map(|()| joined(&format!("tls://t0ken@{address}"), &tls));
    await_path(&near.client(""), far.client(""));
    for (login, settings, cause) in [("wrong", &*tls, "Authorization Violation"), ("t0ken", "", "UnknownIssuer")] {
        std::fs::write(directory.path().join("s.toml"), settings).unwrap();
        let options =
            ["serve", "--nats", "127.0.0.1:0", "--config", "s.toml", "--join", &format!("nats://{login}@{address}")];
        let said = Process::start(bellwire().args(options).current_dir(&directory)).stderr.find("cannot join");
        assert!(said.contains(cause) && !said.contains(login), "{said}");
    }
}
