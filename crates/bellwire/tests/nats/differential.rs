//! Sends the same seeded scripts to nats-server and to Bellwire, and compares all that comes back.

use fastrand::Rng;

use super::support::nats_server;
use super::*;

const CLIENTS: usize = 3;
const SUBJECTS: [&str; 8] = ["a", "a.b", "a.c", "b.b", "a.b.c", "r.1", "a.*", "a..b"];
const PATTERNS: [&str; 11] = ["a", "a.b", "a.*", "*.b", "a.>", "*", "a.b.c", "a.*.c", "a..b", "a.>.b", "a*"];

fn pick<'a>(random: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[random.usize(..choices.len())]
}

/// Varies the letter case, the blanks and the line end.
fn spell(random: &mut Rng, words: &[&str]) -> String {
    let verb = if random.u8(..6) == 0 { words[0].to_lowercase() } else { words[0].into() };
    let arguments: String = words[1..]
        .iter()
        .filter(|word| !word.is_empty())
        .map(|word| [pick(random, &[" ", " ", " ", "\t", "  "]), word].concat())
        .collect();
    verb + &arguments + pick(random, &["\r\n", "\r\n", "\r\n", "\n"])
}

/// A group has one member, since the choice between several is random.
fn operation(random: &mut Rng, client: usize, headers: bool) -> String {
    let sid = pick(random, &["1", "2", "3", "x9"]);
    let (subject, reply) = (pick(random, &SUBJECTS), pick(random, &["", "", "r.1", "r.2"]));
    let body = pick(random, &["", "hello", "two\r\nlines", "PING\r\n"]);
    match random.u8(..20) {
        0..5 => {
            let (pattern, group) =
                (pick(random, &PATTERNS), if random.u8(..4) == 0 { format!("g{client}{sid}") } else { String::new() });
            spell(random, &["SUB", pattern, &group, sid])
        }
        5 => spell(random, &["SUB", "r.*", "inbox"]),
        6..8 => {
            let after = pick(random, &["", "", "0", "1", "3", "6", "x"]);
            spell(random, &["UNSUB", sid, after])
        }
        8 => spell(random, &["PONG"]),
        9..12 if headers => {
            let block = pick(
                random,
                &["NATS/1.0\r\nA: b\r\nA: c\r\n\r\n", "NATS/1.0\r\n\r\n", "NATS/1.0 404 Gone\r\n\r\n", "junk"],
            );
            let sizes = [block.len(), block.len() + body.len()].map(|size| size.to_string());
            spell(random, &["HPUB", subject, reply, &sizes[0], &sizes[1]]) + block + body + "\r\n"
        }
        _ => spell(random, &["PUB", subject, reply, &body.len().to_string()]) + body + "\r\n",
    }
}

/// Overlapping subscriptions get their copies in no fixed order. The 503 names its subject only
/// from nats-server 2.12 on.
fn comparable(mut answers: Vec<String>) -> Vec<String> {
    for answer in answers.iter_mut().filter(|answer| answer.contains("NATS/1.0 503")) {
        *answer = answer.split(' ').take(3).collect::<String>() + " no responders";
    }
    answers.chunk_by_mut(|a, b| a.contains("MSG ") && b.contains("MSG ")).for_each(<[String]>::sort);
    answers
}

fn run(address: &str, seed: u64) -> Vec<(String, Vec<Vec<String>>)> {
    let random = &mut Rng::with_seed(seed);
    let (mut clients, mut transcript, mut takes_headers) = (Vec::new(), Vec::new(), Vec::new());
    for step in 0..80 {
        let client = if step < CLIENTS { step } else { random.usize(..CLIENTS) };
        let sent = if step < CLIENTS {
            clients.push(Raw::open(address));
            let [verbose, pedantic, echo, headers, no_responders] = [(); 5].map(|()| random.u8(..3) > 0);
            let no_responders = no_responders && headers;
            takes_headers.push(headers);
            format!(
                "CONNECT {{\"verbose\":{verbose},\"pedantic\":{pedantic},\"echo\":{echo},\"headers\":{headers},\"no_responders\":{no_responders}}}\r\n"
            )
        } else {
            operation(random, client, takes_headers[client])
        };
        let own = comparable(clients[client].exchange(&sent));
        let others = clients.iter_mut().map(|other| comparable(other.exchange("")));
        transcript.push((format!("{client}: {sent:?}"), [own].into_iter().chain(others).collect()));
    }
    // A close is noticed some time later, and must not leave subscriptions for the next script.
    let leave = "UNSUB 1\r\nUNSUB 2\r\nUNSUB 3\r\nUNSUB x9\r\nUNSUB inbox\r\n";
    clients.iter_mut().for_each(|client| drop(client.exchange(leave)));
    transcript
}

#[test]
fn seeded_scripts_get_the_same_answers() {
    let ((_server, theirs), broker, mut messages) = (nats_server(&[]), start(), 0);
    for seed in 0..150 {
        let (wanted, got) = (run(&theirs, seed), run(&address(&broker), seed));
        let agreed = wanted.iter().zip(&got).take_while(|(wanted, got)| wanted == got).count();
        assert!(
            agreed == wanted.len(),
            "seed {seed}: {:?}\nwanted {:?}\ngot {:?}",
            &wanted[..agreed],
            wanted[agreed],
            got[agreed]
        );
        messages +=
            got.iter().flat_map(|(_, answers)| answers.concat()).filter(|answer| answer.contains("MSG ")).count();
    }
    assert!(messages > 3000, "the scripts must cause deliveries: {messages}");
}

#[test]
fn each_protocol_error_gets_the_same_answer() {
    let ((_server, theirs), broker) = (nats_server(&[]), start());
    let headers = "CONNECT {\"headers\":true}\r\n";
    for script in [
        "BOGUS\r\n",
        "\r\n",
        " PING\r\n",
        "PUB\r\n",
        "PUBa 1\r\nx\r\n",
        "PUB a\r\n",
        "PUB a b c 1\r\nx\r\n",
        "PUB a x\r\n",
        "PUB a -1\r\n",
        "PUB a 1234567890\r\n",
        "PUB a 1048577\r\n",
        "PUB a 1\r\nxy\r\n",
        "PUB a 1\r\nx\nPING\r\n",
        "SUB a 1\r\nPUB a 2\r\nok\r\nBOGUS\r\n",
        "SUB a\r\n",
        "SUB a b c d\r\n",
        "SUB a. 1\r\n",
        "SUB >.a 1\r\n",
        "UNSUB\r\n",
        "UNSUB 1 2 3\r\n",
        "UNSUB nothing\r\n",
        "HPUB a 2 2\r\nxx\r\n",
        &format!("{headers}HPUB a 3 2\r\nxx\r\n"),
        &format!("{headers}HPUB a 2\r\nxx\r\n"),
        &format!("{headers}HPUB a 0 1048577\r\n"),
        &format!("SUB {} 1\r\n", "a".repeat(4094)),
        &format!("SUB {} 1\r\n", "a".repeat(4095)),
        &format!("PUB a 1048576\r\n{}\r\n", "x".repeat(1 << 20)),
        "CONNECT\r\n",
        "CONNECT {\r\n",
        "CONNECT []\r\n",
        "CONNECT{}\r\n",
        "CONNECT {\"verbose\":1}\r\n",
        "CONNECT {\"verbose\":null,\"unknown\":[1]}\r\n",
        "CONNECT {\"protocol\":2}\r\n",
        "CONNECT {\"protocol\":\"1\"}\r\n",
        "CONNECT {\"no_responders\":true}\r\n",
        "+OK\r\n",
    ] {
        let [wanted, got] = [&theirs, &address(&broker)].map(|address| Raw::open(address).exchange(script));
        assert_eq!(got, wanted, "{script:.60?}");
    }
}

#[test]
fn the_rust_client_works_with_nats_server_too() {
    let (_server, address) = nats_server(&[]);
    let client = Client::connect(&address).unwrap();
    client.subscribe("a.*").unwrap();
    client.publish("a.b", Value::U8(7)).unwrap();
    assert_eq!(client.receive(PATIENCE).unwrap().value(), Ok(Value::U8(7)));
    assert!(matches!(client.request("nobody", "", PATIENCE), Err(bellwire::client::Error::NoResponders)));
    let filtered = bellwire::client::Subscription::new("a").filter("x = 1");
    assert!(matches!(client.subscribe(filtered), Err(bellwire::client::Error::NoFilters)));
}
