//! TLS on the listeners, against OpenSSL in Python and in omniORB.

use super::*;

const IDENTITY: &str = "[tls]\ncertificate = 'broker.pem'\nkey = 'broker.key'\n";

/// `bellwire pub`, in the site's directory.
fn publish(site: &Site, options: &str) -> Command {
    let mut command = bellwire();
    command
        .args(["pub", "a", "x", "--server", &site.nats])
        .args(options.split_whitespace())
        .current_dir(&site.directory);
    command
}

#[test]
fn real_clients_of_every_tcp_wire_speak_tls() {
    let listeners = "listeners = ['nats', 'http', 'corba', 'xmlblaster', 'xmlrpc']\n";
    let site = Site::start_in(certified(&["broker", "ann"]), &[IDENTITY, listeners].concat());
    let file = |name| site.directory.path().join(name);
    let mut client = Process::start(python("http/secure.py").arg(file("ca.pem")).args([
        &site.nats,
        &site.http,
        &site.socket,
        &site.xmlrpc,
    ]));
    assert_eq!([(); 4].map(|()| client.stdout.next()), ["nats", "https", "socket", "xmlrpc"]);

    std::fs::write(file("both.pem"), ["ann.key", "ann.pem"].map(|name| std::fs::read(file(name)).unwrap()).concat())
        .unwrap();
    let mut supplier = omniorb(&format!("corbaloc:ssliop:{}/EventService", site.corba), "");
    supplier.env("PEER_CA", file("ca.pem")).env("PEER_KEY", file("both.pem"));
    supply(supplier, "ulonglong");
    assert_eq!(client.stdout.next(), "cos.EventService 18446744073709551614");
    assert!(client.wait().success());
    assert!(failure_of(omniorb(&site.channel(), "").arg("supply")).contains("CORBA::"));
}

#[test]
fn a_client_certificate_is_a_login_and_only_the_named_authoritys_count() {
    let users = "[users.ann]\ncertificate = 'ann'\npublish = ['a']\n";
    let site =
        Site::start_in(certified(&["broker", "ann", "bob"]), &[IDENTITY, "client_ca = 'ca.pem'\n", users].concat());
    let other = certified(&["ann"]);
    output_of(&mut publish(&site, "--ca ca.pem --certificate ann.pem --key ann.key"));
    let forged = format!("--ca ca.pem --certificate {0}/ann.pem --key {0}/ann.key", other.path().display());
    for (options, cause) in [
        ("--ca ca.pem --certificate bob.pem --key bob.key", "Authorization Violation"),
        ("--ca ca.pem", "CertificateRequired"),
        (&forged, "ann.pem (alert DecryptError)"),
        ("--certificate ann.pem --key ann.key", "UnknownIssuer"),
    ] {
        let said = failure_of(&mut publish(&site, options));
        assert!(said.contains(cause), "{options}: {said}");
    }
}

#[test]
fn a_reload_takes_a_new_certificate_and_keeps_the_connections_on_the_old() {
    let site = Site::start_in(certified(&["broker"]), IDENTITY);
    let subscriber = Process::start(
        bellwire().args(["sub", "a", "--ca", "ca.pem", "--server", &site.nats]).current_dir(&site.directory),
    );
    eventually("it has subscribed", || {
        output_of(bellwire().args(["status", "--ca", "ca.pem", "--server", &site.nats]).current_dir(&site.directory))
            .contains("SUBSCRIBER")
    });
    certify(site.directory.path(), "new", None);
    certify(site.directory.path(), "broker", Some("new"));
    assert!(site.reload(IDENTITY).contains("reloaded"));
    assert!(failure_of(&mut publish(&site, "--ca ca.pem")).contains("UnknownIssuer"));
    output_of(&mut publish(&site, "--ca new.pem"));
    assert_eq!(subscriber.stdout.next(), r#"{"subject":"a","text":"x"}"#);
    assert!(site.reload("").contains("cannot change without a restart"));
}

/// Runs `script` in `directory`.
fn shell(directory: &TempDir, script: &str) {
    output_of(Command::new("sh").args(["-ec", script]).current_dir(directory));
}

#[test]
fn the_manuals_self_signed_certificates_log_a_client_in() {
    let manual = include_str!("../../../../docs/tls.md");
    let directory = tempfile::tempdir().unwrap();
    let blocks = |language| manual.split("```").filter_map(|part| part.strip_prefix(language)).collect::<String>();
    shell(&directory, &blocks("sh\n"));
    let site = Site::start_in(directory, &blocks("toml\n"));
    let publishing = blocks("console\n");
    output_of(
        bellwire()
            .args(publishing.split_whitespace().skip(2))
            .args(["--server", &site.nats])
            .current_dir(&site.directory),
    );
    let said = failure_of(&mut publish(&site, "--ca radio.pem --certificate radio.pem --key radio.key"));
    assert!(said.contains("not from a trusted authority") && said.contains(">> radio.pem`"), "{said}");
    site.process.stderr.find("the client refused the certificate in chain.pem");
    failure_of(&mut publish(&site, "--ca chain.pem --certificate chain.pem --key key.pem"));
    site.process.stderr.find("the client's certificate is not from a trusted authority");
}

#[test]
fn a_certificate_with_no_extensions_is_served_with_a_warning_and_a_bad_key_stops_a_reload() {
    let site = Site::start_in(certified(&["broker"]), IDENTITY);
    let request = "openssl req -new -key broker.key -subj /CN=localhost";
    shell(&site.directory, &format!("{request} | openssl x509 -req -CA ca.pem -CAkey ca.key -out broker.pem"));
    site.process.signal(Signal::HUP);
    site.process.stderr.find("broker.pem has no subjectAltName");
    site.process.stderr.find("reloaded");
    let connect = format!("openssl s_client -connect {} -CAfile ca.pem -verify_return_error < /dev/null", site.http);
    shell(&site.directory, &format!("{connect} > shown; grep 'subject=CN *= *localhost' shown"));

    shell(&site.directory, "cp ca.key broker.key");
    assert!(site.reload(IDENTITY).contains("broker.pem: its certificate is not for the key in broker.key"));
    shell(&site.directory, &connect);
}

#[test]
fn a_client_that_asks_for_tls_does_not_go_on_without_it() {
    let site = Site::start("");
    let said = failure_of(bellwire().args(["pub", "a", "x", "--server", &format!("tls://ann:secret@{}", site.nats)]));
    assert!(said.contains("does not offer TLS") && !said.contains("secret"), "{said}");
}

#[test]
fn a_reload_closes_the_clients_whose_certificates_would_no_longer_be_let_in() {
    let settings = |authorities: &str, name: &str| {
        format!(
            "{IDENTITY}listeners = ['nats', 'http', 'corba']\nclient_ca = '{authorities}'\n[users.ann]\ncertificate = '{name}'\npublish = ['a']\nsubscribe = ['a']\n"
        )
    };
    for (authorities, name) in [("other.pem", "ann"), ("both.pem", "somebody")] {
        let directory = certified(&["broker", "ann"]);
        certify(directory.path(), "other", None);
        shell(&directory, "cat ca.pem other.pem > both.pem");
        let site = Site::start_in(directory, &settings("ca.pem", "ann"));
        let files = "--ca ca.pem --certificate ann.pem --key ann.key";
        let subscriber = Process::start(
            bellwire().args(["sub", "a", "--server", &site.nats]).args(files.split(' ')).current_dir(&site.directory),
        );
        subscriber.stderr.find("listening");
        let mut curl = Command::new("curl");
        curl.args("-sN --cacert ca.pem --cert ann.pem --key ann.key".split(' '))
            .arg(format!("https://{}/events/a", site.http));
        let stream = Process::start(curl.current_dir(&site.directory));
        stream.stdout.find(":");
        let mut idle = Command::new("openssl");
        idle.args("s_client -brief -ign_eof -cert ann.pem -key ann.key -connect".split(' ')).arg(&site.corba);
        let mut idle = Process::start(idle.current_dir(&site.directory));
        idle.stderr.find("CONNECTION ESTABLISHED");
        // A LocateRequest, since a connection that never sends anything would be closed for that.
        idle.child.stdin.as_ref().unwrap().write_all(b"GIOP\x01\0\x01\x03\x08\0\0\0\x01\0\0\0\0\0\0\0").unwrap();

        site.reload(&settings("both.pem", "ann"));
        output_of(&mut publish(&site, files));
        assert!(subscriber.stdout.next().contains("x") && stream.stdout.find("data:").contains("x"));
        site.reload(&settings(authorities, name));
        subscriber.stderr.find("Authorization Violation");
        stream.stdout.find("event: denied");
        idle.wait();
    }
}
