use super::*;

const PUBLISH_DENIED: &str = "-ERR 'Permissions Violation for Publish to \"";
const SUBSCRIPTION_DENIED: &str = "-ERR 'Permissions Violation for Subscription to";
/// `$BW.where.`, the filter `true`, and the pattern `a`.
const FILTERED: &str = "$BW.where.dHJ1ZQ.a";

pub fn connect(stage: &Stage, user: &str) -> Tap {
    let mut client = Tap::open(&stage.site.nats);
    let options = format!(r#"{{"verbose":false,"pedantic":false,"auth_token":"{user}-token"}}"#);
    prepare(&mut client, &format!("CONNECT {options}\r\nSUB _INBOX.{user} 0\r\n"));
    client
}

pub fn publish(subject: &str, reply: &str, body: &str) -> String {
    format!("PUB {subject} {reply} {}\r\n{body}\r\n", body.len())
}

/// Sends `script`, and returns all that the client has been sent up to its end.
pub fn exchange(client: &mut Tap, script: &str) -> String {
    client.send(&format!("{script}PING\r\n"));
    client.hears("PONG\r\n", PATIENCE);
    client.take().replace("PONG\r\n", "")
}

/// The same, but leaves that for the next try to report.
fn prepare(client: &mut Tap, script: &str) {
    let told = exchange(client, script);
    client.put_back(&told);
}

fn ask(stage: &Stage, user: &str, subject: &str, body: &str) -> String {
    exchange(&mut connect(stage, user), &publish(subject, &format!("_INBOX.{user}"), body))
}

/// Makes the durable subscriber `N` for `owner`, if that is allowed.
fn open_durable(stage: &Stage, owner: &str, subscriptions: &str) -> String {
    ask(stage, owner, "$BW.durable.open.N", &format!(r#"{{"subscriptions":[{subscriptions}]}}"#))
}

fn publishing(
    name: &str,
    needs: &[Right],
    refusal: &'static str,
    subject: &'static str,
    reply: &'static str,
) -> Operation {
    Operation::new(name, needs, refusal, move |stage| {
        let mut client = connect(stage, "ann");
        Box::new(move |stage| {
            stage.sees_published(subject, |mark| exchange(&mut client, &publish(subject, reply, mark)))
        })
    })
}

fn subscribing(name: &str, needs: &[Right], refusal: &'static str, arguments: String) -> Operation {
    Operation::new(name, needs, refusal, move |stage| {
        let mut client = connect(stage, "ann");
        prepare(&mut client, &format!("SUB {arguments} 7\r\n"));
        Box::new(move |stage| stage.sees_received("a", &mut client))
    })
}

/// A request that has worked if its answer has `proof`. Before each, `owner` opens the durable subscriber `N`.
fn request(
    needs: &[Right],
    subject: &'static str,
    body: &'static str,
    owner: &'static str,
    proof: &'static str,
) -> Operation {
    Operation::new(&format!("{subject}, of {owner}"), needs, "", move |stage| {
        let mut client = connect(stage, "ann");
        Box::new(move |stage| {
            open_durable(stage, owner, if owner == "bob" { r#""b""# } else { "" });
            let told = exchange(&mut client, &publish(subject, "_INBOX.ann", body));
            Outcome { took_effect: told.contains(proof) && !told.contains(r#"{"error":"#), told }
        })
    })
}

/// Receiving from the durable subscriber of `owner`.
fn attachment(needs: &[Right], owner: &'static str) -> Operation {
    Operation::new(&format!("attaching to the queue of {owner}"), needs, SUBSCRIPTION_DENIED, move |stage| {
        open_durable(stage, owner, r#""a""#);
        let mut client = connect(stage, "ann");
        prepare(&mut client, "SUB $BW.queue.N 7\r\n");
        Box::new(move |stage| stage.sees_received("a", &mut client))
    })
}

fn acknowledging_anothers_message() -> Operation {
    Operation::new("acknowledging for bob", &[Publish("$BW.ack.N.*"), Publish("$BW.admin")], "", |stage| {
        open_durable(stage, "bob", r#""a""#);
        let (mut client, mut owner) = (connect(stage, "ann"), connect(stage, "bob"));
        prepare(&mut owner, "SUB $BW.queue.N 7\r\n");
        Box::new(move |stage| {
            let mark = stage.publish("a");
            assert!(owner.hears(&mark, PATIENCE));
            let heard = owner.take();
            let subject = heard.split(' ').rfind(|word| word.starts_with("$BW.ack.")).unwrap();
            let told = exchange(&mut client, &publish(subject, "", "+ALL"));
            Outcome { took_effect: ask(stage, "bob", "$BW.durable.info.N", "").contains(r#""queued":0,"#), told }
        })
    })
}

pub fn operations() -> Vec<Operation> {
    let reply_denied = "-ERR 'Permissions Violation for Publish with Reply of \"";
    let (open, admin) = (Publish("$BW.durable.open.N"), Publish("$BW.admin"));
    let mut all = vec![
        publishing("PUB", &[Publish("a")], "-ERR 'Permissions Violation for Publish to \"a\"'", "a", ""),
        publishing("PUB to one client", &[Publish("a")], PUBLISH_DENIED, "_INBOX.k.to.a", ""),
        publishing("a reply subject", &[Publish("b")], reply_denied, "_INBOX.k", "b"),
        publishing("the broker's reply subject", &[Publish("$BW.b"), admin], reply_denied, "_INBOX.k", "$BW.b"),
        subscribing("SUB", &[Subscribe("a")], "Subscription to \"a\"'", "a".into())
            .ending_with("-ERR 'Permissions Violation for Subscription to \"a\" (sid \"7\")'"),
        subscribing("SUB in a group", &[Subscribe("a")], "Subscription to \"a\" using queue \"g\"'", "a g".into())
            .ending_with("Subscription to \"a\" using queue \"g\" (sid \"7\")'"),
        subscribing("SUB with a filter", &[Subscribe("a"), Publish("$BW.filter")], FILTERED, FILTERED.into())
            .ending_with(".a\" (sid \"7\")'"),
        attachment(&[Subscribe("$BW.queue.N"), admin], "bob")
            .ending_with("Subscription to \"$BW.queue.N\" (sid \"7\")'"),
        acknowledging_anothers_message(),
        request(&[open, Subscribe("a")], "$BW.durable.open.N", r#"{"subscriptions":["a"]}"#, "ann", r#""id":0}"#),
        request(&[Publish("$BW.durable.list"), admin], "$BW.durable.list", "", "bob", r#""name":"N""#),
    ];
    for (subject, body) in [
        ("$BW.durable.open.N", ""),
        ("$BW.durable.info.N", ""),
        ("$BW.durable.subscribe.N", r#""c""#),
        ("$BW.durable.unsubscribe.N", r#""b""#),
        ("$BW.durable.delete.N", ""),
    ] {
        all.push(request(&[Publish(subject), admin], subject, body, "bob", r#""name":"N""#));
    }
    for (subject, proof) in [
        ("$BW.status", "uptime_s"),
        ("$BW.filter", "prefix"),
        ("$BW.publisher", r#""last""#),
        ("$BW.claim", r#""held""#),
        ("$BW.definitions", r#""adl""#),
    ] {
        all.push(Operation {
            refusal: PUBLISH_DENIED,
            revocation: PUBLISH_DENIED,
            ..request(&[Publish(subject)], subject, "", "bob", proof)
        });
    }
    all
}

fn replaying(needs: &[Right], subject: &'static str) -> Operation {
    let operation = Operation::new(subject, needs, SUBSCRIPTION_DENIED, move |stage| {
        let mut client = connect(stage, "ann");
        prepare(&mut client, &format!("SUB {subject} 7\r\n"));
        Box::new(move |stage| stage.sees_received("s", &mut client))
    });
    operation.ending_with(".s\" (sid \"7\")'")
}

/// A request about what is stored. Before each, the stream `S` gets an event, whose number takes the place of `N` in `body`.
fn managing(needs: &[Right], subject: &'static str, body: &'static str, proof: &'static str) -> Operation {
    Operation::new(subject, needs, "", move |stage| {
        let mut client = connect(stage, "ann");
        Box::new(move |stage| {
            let receipt = ask(stage, "root", "s", "");
            let number = receipt.rsplit(':').next().unwrap().trim_end_matches(['}', '\r', '\n']);
            let told = exchange(&mut client, &publish(subject, "_INBOX.ann", &body.replace('N', number)));
            Outcome { took_effect: told.contains(proof), told }
        })
    })
}

pub fn stream_operations() -> Vec<Operation> {
    let mut all = vec![
        replaying(&[Subscribe("s")], "$BW.replay.1.s"),
        replaying(&[Subscribe("s"), Publish("$BW.filter")], "$BW.replay.new.$BW.where.dHJ1ZQ.s"),
    ];
    for (subject, body, proof) in [
        ("$BW.stream.list", "", r#""name":"S""#),
        ("$BW.stream.info.S", "", r#""name":"S""#),
        ("$BW.stream.purge.S", "", r#""removed""#),
        ("$BW.stream.remove.S", r#"{"seq":N}"#, r#""removed""#),
        ("$BW.stream.delete.S", "", r#""removed""#),
    ] {
        let operation = managing(&[Publish(subject)], subject, body, proof);
        all.push(Operation { refusal: PUBLISH_DENIED, revocation: PUBLISH_DENIED, ..operation });
    }
    for (subject, body, proof) in [
        ("$BW.letters.list", "", r#""count""#),
        ("$BW.letters.retry", r#"{"all":true}"#, r#""count""#),
        ("$BW.letters.drop", r#"{"all":true}"#, r#""count""#),
        ("$BW.backup.start", "", r#""files""#),
    ] {
        all.push(managing(&[Publish(subject), Publish("$BW.admin")], subject, body, proof));
    }
    all
}

/// A subscription of ann's durable subscriber, which root reads.
pub fn durable_subscription() -> Operation {
    let operation = Operation::new("a durable subscription", &[Subscribe("a")], "", |stage| {
        open_durable(stage, "ann", r#""a""#);
        let mut reader = connect(stage, "root");
        prepare(&mut reader, "SUB $BW.queue.N 7\r\n");
        Box::new(move |stage| stage.sees_received("a", &mut reader))
    });
    Operation { keeps: vec![Publish("$BW.durable.open.N")], ..operation }.suspended_with("Subscription to \"a\"'")
}
