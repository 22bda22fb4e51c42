//! The commands and settings in the README and the manual, as they are written there.

use std::os::unix::fs::symlink;
use std::path::PathBuf;

use super::support::in_own_machine;
use super::support::omniorb::with_gateway_stubs;
use super::*;

/// Commands that build or install, with the file that runs each and how it is written there.
const BUILDS: [(&str, &str, &str); 11] = [
    ("interop/install && cargo test", ".ci/run", "interop/install\ncargo test"),
    ("cargo install --locked --path", ".ci/packages", "--path crates/bellwire"),
    ("cargo install --locked --git", ".ci/packages", "--git"),
    ("sudo apt install", ".ci/packages", "apt install --simulate"),
    ("sudo systemctl enable", ".ci/packages", "enable bellwire"),
    ("cargo build --profile small", "bench/corba.py", r#""--profile", "small""#),
    ("cargo build --release && crates/liblwes/install", "crates/liblwes/tests/c_program.rs", "crates/liblwes/install"),
    ("crates/capi/install", "crates/capi/tests/c.rs", "crates/capi/install"),
    ("cc program.c", "crates/capi/tests/c.rs", "pkg-config"),
    ("bench/run", ".ci/run", "bench/run --help"),
    ("fuzz/run", ".ci/run", "fuzz/Cargo.toml"),
];
const BROKERS: [&str; 6] = [" serve", " demo", " omniEvents -f", " tao_cosevent", " lweventcpp", " xmlBlaster"];
const LISTENERS: [&str; 4] = [" sub ", "curl -N", "./subscriber", "--nodaemonize"];
/// Listeners that must hear what was published before they started.
const REPLAYS: [&str; 2] = [" --from ", "?from="];

fn checkout(path: &str) -> PathBuf {
    interop("..").join(path)
}

fn pages() -> Vec<String> {
    let docs = std::fs::read_dir(checkout("docs")).unwrap().map(|entry| entry.unwrap().path());
    let paths = docs.chain([checkout("README.md")]).filter(|path| path.extension().is_some_and(|kind| kind == "md"));
    paths.map(|path| std::fs::read_to_string(path).unwrap()).collect()
}

/// Each indented block's lines.
fn blocks(page: &str) -> Vec<Vec<&str>> {
    let paragraphs = page.split("```").step_by(2).flat_map(|prose| prose.split("\n\n"));
    paragraphs.filter(|text| text.starts_with("    ")).map(|text| text.lines().map(str::trim).collect()).collect()
}

/// A directory with the files that the pages mention.
fn furnished() -> TempDir {
    let directory = certified(&["chain"]);
    for (name, target) in [("key.pem", "chain.key"), ("clients.pem", "ca.pem")] {
        symlink(target, directory.path().join(name)).unwrap();
    }
    for name in ["bellwire.toml", "events.esf", "reading.idl"] {
        std::fs::copy(checkout("examples").join(name), directory.path().join(name)).unwrap();
    }
    std::fs::write(directory.path().join("types.adl"), "").unwrap();
    std::fs::create_dir(directory.path().join("data")).unwrap();
    directory
}

/// Somebody who types one page's commands.
struct Reader {
    directory: TempDir,
    broker: Option<Process>,
    listener: Option<Process>,
}

impl Reader {
    fn shell(&self, line: &str) -> Command {
        let line = line.replace("cargo run --release --", "bellwire").replace("target/release/", "");
        let programs = Path::new(env!("CARGO_BIN_EXE_bellwire")).parent().unwrap();
        let mut command = Command::new("sh");
        command.args(["-c", &format!("exec {line}")]).current_dir(&self.directory);
        command.env("PATH", format!("{}:{}", programs.display(), std::env::var("PATH").unwrap()));
        command.env("XDG_STATE_HOME", self.directory.path()).env("OMNIORB_CONFIG", "/dev/null");
        command
    }

    fn start_broker(&mut self, line: &str) {
        stop(self.broker.take());
        let broker = self.broker.insert(Process::start(&mut self.shell(line)));
        let id = format!("pid={},", broker.child.id());
        eventually(line, || output_of(Command::new("ss").arg("-ltnp")).contains(&id));
        std::thread::sleep(QUIET);
    }

    fn enter(&mut self, line: &str) {
        eprintln!("{line}");
        let is = |kinds: &[&str]| kinds.iter().any(|kind| line.contains(kind));
        if let Some((_, file, form)) = BUILDS.iter().find(|(start, ..)| line.starts_with(start)) {
            return assert!(std::fs::read_to_string(checkout(file)).unwrap().contains(form), "{file} lacks {form}");
        }
        if is(&BROKERS) {
            return self.start_broker(line);
        }
        if self.broker.is_none() && is(&[" sub "]) {
            self.start_broker("bellwire serve");
        }
        if is(&LISTENERS) {
            self.listener = Some(Process::start(&mut self.shell(&format!(">heard {line}"))));
            std::thread::sleep(3 * QUIET);
            if is(&REPLAYS) {
                eventually(line, || self.heard().contains(r#""subject":"#));
            }
            return;
        }
        // A listener may not have subscribed yet, so what is published is published until it is heard.
        let subject = [" pub ", "/events/"].iter().find_map(|before| line.split_once(before)?.1.split(' ').next());
        eventually(line, || {
            output_of(&mut self.shell(line));
            self.listener.is_none() || subject.is_none_or(|subject| self.heard().contains(subject))
        });
    }

    fn heard(&self) -> String {
        std::fs::read_to_string(self.directory.path().join("heard")).unwrap_or_default()
    }
}

/// It must have been running still.
#[track_caller]
fn stop(process: Option<Process>) {
    if let Some(mut process) = process {
        assert_eq!(process.child.try_wait().unwrap(), None);
        process.signal(Signal::TERM);
        assert!(process.wait().code().is_none_or(|code| code == 0));
    }
}

#[test]
fn every_command_runs() {
    let subscriber = with_gateway_stubs("gateway-example", checkout("examples/gateway/subscriber.cc"));
    in_own_machine(|| {
        let script = "mount -t tmpfs none /var/lib && mount -t tmpfs none /var/log && mkdir /var/lib/omniEvents";
        output_of(Command::new("sh").args(["-c", script]));
        let mut pages = pages();
        // Its daemons keep their ports to the end.
        pages.sort_by_key(|page| page.starts_with("# Migrating"));
        for page in pages.iter().filter(|page| !blocks(page).is_empty()) {
            let mut reader = Reader { directory: furnished(), broker: None, listener: None };
            symlink(subscriber.get_program(), reader.directory.path().join("subscriber")).unwrap();
            for block in blocks(page) {
                block.into_iter().for_each(|line| reader.enter(line));
                stop(reader.listener.take());
            }
            stop(reader.broker.take());
        }
    });
}

#[test]
fn every_example_of_settings_is_valid_but_only_with_secrets_of_ones_own() {
    let made = output_of(bellwire().arg("token"));
    let (secret, hash) = (made.lines().next().unwrap(), made.split('"').nth(1).unwrap());
    let (directory, pages) = (furnished(), pages());
    let examples: Vec<_> =
        pages.iter().flat_map(|page| page.split("```")).filter_map(|part| part.strip_prefix("toml")).collect();
    assert!(examples.len() > 5);
    for example in examples {
        let is_valid = |settings: &str| {
            std::fs::write(directory.path().join("s.toml"), settings).unwrap();
            bellwire().args(["check", "s.toml"]).current_dir(&directory).output().unwrap().status.success()
        };
        let has_secret = ["token =", "password =", "secret ="].iter().any(|key| example.contains(key));
        assert_eq!(is_valid(example), !has_secret, "{example}");
        assert!(is_valid(&example.replace("sha256:...", hash).replace("YOUR-SECRET", secret)), "{example}");
    }
}
