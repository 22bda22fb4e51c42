//! Installs the library, and builds and runs C and C++ programs against it as the manual says to.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

const SETTINGS: &str = "interop/aw/settings.toml";

/// A shell command in the checkout. `$0` is the prefix.
fn shell(script: &str, prefix: &Path) -> Command {
    let mut command = Command::new("sh");
    command.args(["-ec", script]).arg(prefix).current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../.."));
    command.env("PKG_CONFIG_PATH", prefix.join("lib/pkgconfig")).env("LD_LIBRARY_PATH", prefix.join("lib"));
    command
}

#[track_caller]
fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let said = String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{command:?}: {}\n{said}", output.status);
    String::from_utf8(output.stdout).unwrap()
}

/// Cargo builds no C library for a test, so this asks it to.
static PREFIX: LazyLock<PathBuf> = LazyLock::new(|| {
    let prefix = Path::new(env!("CARGO_TARGET_TMPDIR")).join("prefix");
    let script =
        r#""$1" build --quiet; crates/capi/install "$0" "$0/../../debug"; ln -sf "$0/../../debug/bellwire" "$0""#;
    output_of(shell(script, &prefix).arg(env!("CARGO")));
    prefix
});

fn compile(name: &str) {
    let script = r#"cc -g -Wall -Wextra -Werror -fsanitize=address,undefined -fno-sanitize-recover -o "$0/$1" "interop/aw/$1.c" \
        $(pkg-config --cflags --libs bellwire)"#;
    output_of(shell(script, &PREFIX).arg(name));
}

fn passes_in_silence(name: &str, arguments: &[&str]) {
    compile(name);
    assert_eq!(output_of(shell(r#"exec timeout 120 "$0/$@" 2>&1"#, &PREFIX).arg(name).args(arguments)), "");
}

/// A child that is killed when the test ends.
struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

/// Returns its NATS address too.
fn serve(directory: &Path, arguments: &[&str]) -> (Process, String) {
    let mut command = shell(r#"exec "$0/bellwire" serve --nats 127.0.0.1:0 --data-dir "$@""#, &PREFIX);
    let mut process = Process(command.arg(directory).args(arguments).stderr(Stdio::piped()).spawn().unwrap());
    let mut lines = BufReader::new(process.0.stderr.as_mut().unwrap()).lines().map(Result::unwrap);
    let address = lines.find_map(|line| Some(line.split_once("NATS on ")?.1.to_owned())).unwrap();
    (process, address)
}

#[test]
fn events_fields_and_errors() {
    passes_in_silence("events", &[]);
}

#[test]
fn callbacks_and_requests() {
    passes_in_silence("callbacks", &[]);
}

#[test]
fn groups_types_and_acknowledgements() {
    passes_in_silence("clients", &[SETTINGS, tempfile::tempdir().unwrap().path().to_str().unwrap()]);
}

#[test]
fn embedding() {
    passes_in_silence("embedding", &[]);
}

#[test]
fn every_exported_function_is_called_by_a_test() {
    let names = |listing: String| -> Vec<String> {
        let last_words = listing.lines().filter_map(|line| line.rsplit(' ').next());
        last_words.filter(|name| name.starts_with("aw") || name.starts_with("bellwire_")).map(String::from).collect()
    };
    let exported = names(output_of(&mut shell(r#"nm -D --defined-only "$0/lib/libbellwire.so""#, &PREFIX)));
    let script =
        r#"for file in interop/aw/*.c; do cc -c -I"$0/include" -o "$0/called.o" "$file"; nm -u "$0/called.o"; done"#;
    let called = names(output_of(&mut shell(script, &PREFIX)));
    assert!(exported.len() > 130);
    assert_eq!(Vec::from_iter(exported.iter().filter(|name| !called.contains(name))), [""; 0]);
}

#[test]
fn a_guaranteed_event_comes_again_after_a_refusal_or_a_kill_of_either_side() {
    compile("worker");
    let directory = tempfile::tempdir().unwrap();
    for steps in [&[("send", "")][..], &[("refuse", "1 2 3 "), ("die", "1 ")], &[("take", "1 3 "), ("take", "")]] {
        let (_killed_at_the_end, address) = serve(directory.path(), &["--config", SETTINGS]);
        for (step, expected) in steps {
            let ran = shell(r#"exec "$0/worker" "$@" 2>&1"#, &PREFIX).args([&address, *step]).output().unwrap();
            assert_eq!(String::from_utf8_lossy(&ran.stdout), *expected, "{step}");
        }
    }
}

#[test]
fn the_examples_build_with_cmake_and_run_with_no_leak() {
    let script = r#"cmake -S examples/c -B "$0/examples" -DCMAKE_PREFIX_PATH="$0" -DCMAKE_C_FLAGS=-fsanitize=address \
        -DCMAKE_CXX_FLAGS=-fsanitize=address; cmake --build "$0/examples""#;
    output_of(&mut shell(script, &PREFIX));
    let directory = tempfile::tempdir().unwrap();
    let (_broker, address) = serve(directory.path(), &[]);
    let example = |name| {
        let mut command = shell(r#"exec timeout 120 "$0/examples/$@""#, &PREFIX);
        command.arg(name);
        command
    };
    let subscribers = ["get", "dispatch", "main_loop", "threads"].map(|name| {
        let mut process = Process(example(name).arg(&address).stdout(Stdio::piped()).spawn().unwrap());
        let mut lines = BufReader::new(process.0.stdout.take().unwrap()).lines().map(Result::unwrap);
        assert_eq!(lines.next().unwrap(), "subscribed");
        (process, lines)
    });
    output_of(example("publish").arg(&address));
    for (mut process, lines) in subscribers {
        assert_eq!(Vec::from_iter(lines).join(" "), "1 2 3 4 5 6 7 8 9 10");
        assert!(process.0.wait().unwrap().success());
    }
    assert_eq!(output_of(example("channel").args(["-ORBendPoint", "giop:tcp:127.0.0.1:0"])), "42\n");
}
