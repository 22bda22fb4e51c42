//! Every operation of every wire, by a client that lacks a right or loses it.
//!
//! Each wire lists its operations, with the rights that they need. A test is generated for each operation and each
//! way to take it away: any one of those rights, the user, or the user's secret. It starts a broker that forbids the
//! operation, and then allows it, forbids it and allows it again by reloading under the client.

mod corba;
mod http;
mod lwes;
mod nats;
mod tap;
mod xmlblaster;

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::time::Duration;

use super::{PATIENCE, QUIET, Site, user};
use Right::{Publish, Subscribe};
use tap::Tap;

/// Most of each test is spent making sure that nothing arrives.
const TESTS_AT_ONCE: usize = 6;

const STREAM: &str = "[streams.S]\nsubjects = ['s']\n";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Right {
    Publish(&'static str),
    Subscribe(&'static str),
}

/// What became of one try.
#[derive(Debug)]
struct Outcome {
    took_effect: bool,
    /// All that the client was sent meanwhile.
    told: String,
}

/// Tries the operation, or sees whether an event still reaches it.
type Attempt = Box<dyn FnMut(&Stage) -> Outcome>;
/// Connects, and sets up whatever lasts, such as a subscription. It goes on if that is refused.
type Start = Box<dyn Fn(&Stage) -> Attempt + Sync>;

struct Operation {
    name: String,
    needs: Vec<Right>,
    /// Rights that it needs only to be set up, which are never taken away.
    keeps: Vec<Right>,
    start: Start,
    /// What a client without a right is told.
    refusal: &'static str,
    /// What a client is told once it has lost a right.
    revocation: &'static str,
    /// Whether it works again, with no new start, when a right returns.
    resumes: bool,
}

impl Operation {
    /// One that is checked each time that it is tried.
    fn new(
        name: &str,
        needs: &[Right],
        refusal: &'static str,
        start: impl Fn(&Stage) -> Attempt + Sync + 'static,
    ) -> Self {
        Self {
            name: name.into(),
            needs: needs.into(),
            keeps: Vec::new(),
            start: Box::new(start),
            refusal,
            revocation: refusal,
            resumes: true,
        }
    }

    /// It ends when it loses a right, and its client is told `revocation`.
    fn ending_with(self, revocation: &'static str) -> Self {
        Self { revocation, resumes: false, ..self }
    }

    /// It is suspended while it lacks a right, and its client is told `revocation`.
    fn suspended_with(self, revocation: &'static str) -> Self {
        Self { revocation, ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Withdrawal {
    Right(Right),
    User,
    Secret,
}

/// Who performs a wire's operations.
#[derive(Clone, Copy)]
enum Actor {
    /// The user `ann`, and what she is told when her login fails, and when it ends.
    User(&'static str, &'static str),
    /// The same user, through something of hers that goes on without a login.
    Owner,
    Guest,
}

/// A broker whose user `root` may do anything, and whose user `bob` owns things that are not the actor's.
struct Stage {
    site: Site,
    /// How long to wait for an effect: long if one is expected.
    wait: Cell<Duration>,
    marks_made: Cell<u32>,
    successes: Cell<u32>,
}

impl Stage {
    /// A text that has not been used before.
    fn mark(&self) -> String {
        self.marks_made.set(self.marks_made.get() + 1);
        format!("mark{}x", self.marks_made.get())
    }

    /// Runs `publish` with a new mark, and sees whether that appears on `subject`. It returns what its client was told.
    fn sees_published(&self, subject: &str, publish: impl FnOnce(&str) -> String) -> Outcome {
        let (mut onlooker, mark) = (nats::connect(self, "root"), self.mark());
        nats::exchange(&mut onlooker, &format!("SUB {subject} 1\r\n"));
        let told = publish(&mark);
        Outcome { took_effect: onlooker.hears(&mark, self.wait.get()), told }
    }

    /// Publishes a new mark on `subject`, and returns it.
    fn publish(&self, subject: &str) -> String {
        let mark = self.mark();
        nats::exchange(&mut nats::connect(self, "root"), &nats::publish(subject, "", &mark));
        mark
    }

    /// Publishes on `subject`, and sees whether that reaches `client`.
    fn sees_received(&self, subject: &str, client: &mut Tap) -> Outcome {
        let mark = self.publish(subject);
        Outcome { took_effect: client.hears(&mark, self.wait.get()), told: client.take() }
    }

    #[track_caller]
    fn expect_success(&self, when: &str, attempt: &mut Attempt) {
        self.wait.set(PATIENCE);
        let outcome = attempt(self);
        assert!(outcome.took_effect, "{when}, it should work: {outcome:?}");
        self.successes.set(self.successes.get() + 1);
    }

    #[track_caller]
    fn expect_refusal(&self, when: &str, attempt: &mut Attempt, text: &str) {
        self.wait.set(QUIET);
        let mut outcome = attempt(self);
        // On a busy machine the news may take longer than that.
        for _ in 0..20 {
            if !outcome.took_effect && !outcome.told.contains(text) {
                outcome = attempt(self);
            }
        }
        assert!(
            !outcome.took_effect && outcome.told.contains(text),
            "{when}, it should fail with {text:?}: {outcome:?}"
        );
    }
}

fn settings(actor: Actor, needs: &[Right], withdrawal: Option<Withdrawal>) -> String {
    let (mut publish, mut subscribe) = (Vec::new(), Vec::new());
    for &right in needs {
        match (right, withdrawal == Some(Withdrawal::Right(right))) {
            (Publish(pattern), false) => publish.push(pattern),
            (Subscribe(pattern), false) => subscribe.push(pattern),
            // No wider pattern may stand in for one of the broker's own subjects.
            (Publish(pattern), true) if pattern.starts_with("$BW.") => publish.push(">"),
            (_, true) => {}
        }
    }
    let actors = match (actor, withdrawal) {
        (Actor::Guest, _) => format!("access.guests = {{ publish = {publish:?}, subscribe = {subscribe:?} }}\n"),
        (_, Some(Withdrawal::User)) => String::new(),
        (_, Some(Withdrawal::Secret)) => user("new", &publish, &subscribe).replace("users.new", "users.ann"),
        _ => user("ann", &publish, &subscribe),
    };
    let others = ["root", "bob"].map(|name| user(name, &[">", "$BW.>"], &[">"])).concat();
    actors + &others + STREAM + corba::SPARE_CHANNELS
}

fn run(actor: Actor, operation: &Operation, withdrawal: Withdrawal) {
    let rights = [&operation.needs[..], &operation.keeps].concat();
    let [allowing, forbidding] = [None, Some(withdrawal)].map(|withdrawal| settings(actor, &rights, withdrawal));
    let (refusal, revocation, resumes) = match (actor, withdrawal) {
        (Actor::User(refusal, revocation), Withdrawal::User | Withdrawal::Secret) => (refusal, revocation, false),
        _ => (operation.refusal, operation.revocation, operation.resumes),
    };
    let stage = Stage { site: Site::start(&forbidding), wait: QUIET.into(), marks_made: 0.into(), successes: 0.into() };
    let reload = |settings: &str| assert!(stage.site.reload(settings).contains("reloaded"));

    stage.expect_refusal("forbidden from the start", &mut (operation.start)(&stage), refusal);
    reload(&allowing);
    let mut held = (operation.start)(&stage);
    stage.expect_success("allowed by a reload", &mut held);
    reload(&forbidding);
    stage.expect_refusal("forbidden under a client", &mut held, revocation);
    reload(&allowing);
    if !resumes {
        held = (operation.start)(&stage);
    }
    stage.expect_success("allowed again", &mut held);
}

fn run_all(actor: Actor, operations: &[Operation]) {
    let of_login = if let Actor::User(..) = actor { &[Withdrawal::User, Withdrawal::Secret][..] } else { &[] };
    let tests = Mutex::new(operations.iter().flat_map(|operation| {
        let withdrawals = operation.needs.iter().map(|&right| Withdrawal::Right(right)).chain(of_login.iter().copied());
        withdrawals.map(move |withdrawal| (operation, withdrawal))
    }));
    let (next, failed) = (|| tests.lock().unwrap().next(), Mutex::new(Vec::new()));
    std::thread::scope(|scope| {
        for _ in 0..TESTS_AT_ONCE {
            scope.spawn(|| {
                while let Some((operation, withdrawal)) = next() {
                    if catch_unwind(AssertUnwindSafe(|| run(actor, operation, withdrawal))).is_err() {
                        eprintln!("that was {}, without {withdrawal:?}", operation.name);
                        failed.lock().unwrap().push(format!("{}, without {withdrawal:?}", operation.name));
                    }
                }
            });
        }
    });
    assert_eq!(failed.into_inner().unwrap(), [""; 0]);
}

#[test]
fn on_nats() {
    let violation = "-ERR 'Authorization Violation'";
    run_all(Actor::User(violation, violation), &nats::operations());
    run_all(Actor::Owner, &[nats::durable_subscription()]);
}

#[test]
fn on_streams() {
    let violation = "-ERR 'Authorization Violation'";
    run_all(Actor::User(violation, violation), &nats::stream_operations());
    run_all(Actor::User("401 Unauthorized", "event: denied"), &[http::stream("s?from=1", "s")]);
}

#[test]
fn on_http() {
    run_all(Actor::User("401 Unauthorized", "401 Unauthorized"), &http::requests());
    run_all(Actor::User("401 Unauthorized", "event: denied"), &[http::stream("a", "a")]);
}

#[test]
fn on_xmlblaster() {
    run_all(Actor::User("authentication.accessDenied", "authentication.accessDenied"), &xmlblaster::operations());
}

#[test]
fn on_corba() {
    run_all(Actor::Guest, &corba::operations());
}

#[test]
fn on_lwes() {
    run_all(Actor::Guest, &[lwes::emit()]);
}
