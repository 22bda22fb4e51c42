//! Certificates from the `openssl` program. Each command that a message gives is run, and must mend the fault.

use std::process::Command;

use rustls::pki_types::UnixTime;
use rustls::time_provider::TimeProvider;
use rustls::{NamedGroup, version};
use tempfile::TempDir;

use super::*;

const NEW_KEY: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
const NAMED: &str = "-addext subjectAltName=DNS:localhost";
const ISSUED: &str = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE";

/// A directory with the authority `ca`, and its certificates `server` and `client`.
struct Files(TempDir);

impl Files {
    fn new() -> Self {
        let files = Self(tempfile::Builder::new().prefix("Ann's files").tempdir().unwrap());
        files.certify("ca", "");
        files.certify("server", &format!("{NAMED} {ISSUED}"));
        files.certify("client", &format!("{NAMED} {ISSUED}"));
        files
    }

    fn certify(&self, name: &str, more: &str) {
        self.run(&format!("openssl req -x509 {NEW_KEY} -subj /CN={name} -keyout {name}.key -out {name}.pem {more}"));
    }

    /// A plain `openssl x509 -req` made version 1 before OpenSSL 3.2, which has an option for it.
    fn certify_v1(&self, name: &str) {
        let (request, sign) =
            (format!("-key {name}.key -subj /CN=localhost"), format!("-CA ca.pem -CAkey ca.key -out {name}.pem"));
        self.run(&format!("openssl req -x509v1 -config /dev/null {request} {sign} || openssl req -new {request} | openssl x509 -req {sign}"));
        self.run(&format!("openssl x509 -text -in {name}.pem | grep 'Version: 1'"));
    }

    #[track_caller]
    fn run(&self, script: &str) {
        let output = Command::new("sh").args(["-ec", script]).current_dir(&self.0).output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    }

    /// Runs the first command in `message` with `more` options, and puts what it writes in the old file's place.
    #[track_caller]
    fn mend(&self, message: &str, more: &str) {
        let command = message.split('`').nth(1).expect(message);
        self.run(&format!("{command} {more}; for new in *.new; do [ ! -e $new ] || mv $new ${{new%.new}}; done"));
    }

    fn options(&self, name: &str, trusted: &str) -> TlsOptions {
        let file = |name: &str| self.0.path().join(name);
        TlsOptions {
            identity: Some((file(&format!("{name}.pem")), file(&format!("{name}.key")))),
            authorities: Some(file(trusted)),
            client_authorities: Some(file(trusted)),
            ..TlsOptions::default()
        }
    }

    fn load(&self) -> Result<(), String> {
        Configs::load(&self.options("server", "ca.pem")).map(drop).map_err(|error| error.to_string())
    }

    /// Both sides trust the file `trusted`.
    fn connect(&self, trusted: &str) -> Outcome {
        self.connect_with(trusted, |_, _| {})
    }

    fn connect_with(&self, trusted: &str, adjust: impl FnOnce(&mut ClientConfig, &mut ServerConfig)) -> Outcome {
        let (client_options, server_options) = (self.options("client", trusted), self.options("server", trusted));
        let mut client = Arc::unwrap_or_clone(client_options.client_config().unwrap());
        let mut server = Arc::unwrap_or_clone(Configs::load(&server_options).unwrap().server.unwrap());
        adjust(&mut client, &mut server);
        let mut client = ClientConnection::new(client.into(), "localhost".try_into().unwrap()).unwrap().into();
        let mut server = ServerConnection::new(server.into()).unwrap().into();
        let (mut by_client, mut by_server) = (Ok(()), Ok(()));
        for _ in 0..3 {
            by_server = by_server.and_then(|()| pass(&mut client, &mut server));
            by_client = by_client.and_then(|()| pass(&mut server, &mut client));
        }
        let said = |result: io::Result<()>, options, host| {
            result.err().map(|error| Failure::explain(error, options, host).to_string()).unwrap_or_default()
        };
        match [said(by_client, &client_options, Some("localhost")), said(by_server, &server_options, None)] {
            [client, server] if !client.is_empty() || !server.is_empty() => Err(Said { client, server }),
            _ => Ok(client.negotiated_key_exchange_group().unwrap().name()),
        }
    }
}

type Outcome = Result<NamedGroup, Said>;

#[derive(Debug)]
struct Said {
    client: String,
    server: String,
}

fn pass(from: &mut Connection, to: &mut Connection) -> io::Result<()> {
    let mut bytes = Vec::new();
    while from.wants_write() {
        from.write_tls(&mut bytes)?;
    }
    let mut rest = &bytes[..];
    while !rest.is_empty() {
        to.read_tls(&mut rest)?;
        to.process_new_packets().map_err(io::Error::other)?;
    }
    Ok(())
}

/// A clock that is so many days ahead.
#[derive(Debug)]
struct Ahead(i64);

impl TimeProvider for Ahead {
    fn current_time(&self) -> Option<UnixTime> {
        let seconds = UnixTime::now().as_secs().checked_add_signed(self.0 * 86_400)?;
        Some(UnixTime::since_unix_epoch(Duration::from_secs(seconds)))
    }
}

#[test]
fn the_key_exchange_is_post_quantum() {
    assert_eq!(Files::new().connect("ca.pem").unwrap(), NamedGroup::X25519MLKEM768);
}

#[test]
fn a_file_in_another_form_is_named_with_the_command_that_converts_it() {
    const BUNDLE: &str = "openssl pkcs12 -export -in server.pem -inkey server.key -passout pass:pass";
    const PKCS7: &str = "openssl crl2pkcs7 -nocrl -certfile ca.pem";
    for (file, spoil, cause, more) in [
        ("server.pem", "openssl x509 -in server.pem -outform DER", "DER", ""),
        ("server.pem", "cat ca.pem server.pem", "must come first, and is number 2", ""),
        ("server.pem", &format!("openssl req -new -key server.key -subj /CN=a {NAMED}"), "a request", ""),
        ("server.pem", BUNDLE, "PKCS #12", "-passin pass:pass"),
        ("server.key", BUNDLE, "PKCS #12", "-passin pass:pass"),
        ("server.key", "openssl pkey -in server.key -outform DER", "DER", ""),
        ("server.key", "openssl pkey -in server.key -aes128 -passout pass:pass", "encrypted", "-passin pass:pass"),
        ("server.key", "openssl ec -in server.key -aes128 -passout pass:pass", "encrypted", "-passin pass:pass"),
        ("ca.pem", "openssl x509 -in ca.pem -trustout", "trust settings", ""),
        ("ca.pem", PKCS7, "PKCS #7", ""),
        ("ca.pem", &format!("{PKCS7} -outform DER"), "PKCS #7", ""),
        ("ca.pem", "iconv -t UTF-16 ca.pem", "UTF-16", ""),
    ] {
        let files = Files::new();
        files.run(&format!("{spoil} > spoilt; mv spoilt {file}"));
        let message = files.load().unwrap_err();
        assert!(message.contains(&format!("/{file}: ")) && message.contains(cause), "{spoil}: {message}");
        files.mend(&message, more);
        files.connect("ca.pem").expect(spoil);
    }
}

#[test]
fn a_file_with_something_else_is_named() {
    for (file, spoil, cause) in [
        ("server.pem", "cat server.key", "swapped"),
        ("server.key", "cat server.pem", "swapped"),
        ("server.key", "openssl pkey -in server.key -pubout", "no private key"),
        ("server.key", "head -n 2 server.key", "damaged"),
        ("ca.pem", "true", "no certificate"),
        ("ca.pem", "{ cat ca.pem; head -n 3 client.pem; }", "number 2 is damaged"),
        ("ca.pem", "sed 3d ca.pem", "number 1 is damaged"),
    ] {
        let files = Files::new();
        files.run(&format!("{spoil} > spoilt; mv spoilt {file}"));
        let message = files.load().unwrap_err();
        assert!(message.contains(&format!("/{file}: ")) && message.contains(cause), "{spoil}: {message}");
    }
}

#[test]
fn files_are_read_however_they_are_saved() {
    for save in [
        "head -c -1",
        r"sed 's/$/\r/'",
        r"tr '\n' '\r'",
        r"sed '1s/^/\xEF\xBB\xBF/'",
        r"sed 's/.*/  & \n/'",
        r"sed '1i caf\xE9'",
    ] {
        let files = Files::new();
        files.run(&format!("for file in *.pem *.key; do {save} < $file > saved; mv saved $file; done"));
        files.run("cat client.key ca.pem > joined; mv joined ca.pem");
        files.connect("ca.pem").expect(save);
    }
}

#[test]
fn a_weak_key_and_then_the_certificate_of_another_are_mended() {
    let files = Files::new();
    files.run("openssl genrsa -out server.key 1024");
    for cause in ["server.key: the key is not RSA of 2048", "server.pem: its certificate is not for the key in"] {
        let message = files.load().unwrap_err();
        assert!(message.contains(cause), "{message}");
        files.mend(&message, "");
    }
    files.run("cat server.pem >> ca.pem");
    files.connect("ca.pem").unwrap();
}

#[test]
fn a_version_1_certificate_loads_only_with_its_own_key() {
    let files = Files::new();
    files.certify_v1("server");
    files.load().unwrap();
    files.run("cp client.key server.key");
    assert!(files.load().unwrap_err().contains("is not for the key"));
}

#[test]
fn a_servers_fault_is_named_with_the_command_that_mends_it() {
    for (more, cause) in [
        (ISSUED.to_owned(), "has no subjectAltName"),
        (format!("{ISSUED} -addext subjectAltName=DNS:other"), "is not for localhost, but for DnsName(\"other\")"),
        (format!("{NAMED} -CA ca.pem -CAkey ca.key"), "says CA:TRUE"),
        (format!("{NAMED} {ISSUED} -addext extendedKeyUsage=clientAuth"), "extendedKeyUsage"),
        (format!("{NAMED} {ISSUED} -sha1"), "such as SHA-1"),
    ] {
        let files = Files::new();
        files.certify("server", &more);
        let said = files.connect("ca.pem").unwrap_err();
        assert!(said.client.contains("the server's certificate") && said.client.contains(cause), "{said:?}");
        assert!(said.server.contains("the client refused the certificate in") && said.server.contains("server.pem"));
        files.mend(&said.client, "-CA ca.pem -CAkey ca.key");
        files.connect("ca.pem").expect(&more);
    }
}

#[test]
fn a_clients_fault_is_told_to_both_sides() {
    let files = Files::new();
    files.certify("client", "");
    let said = files.connect("ca.pem").unwrap_err();
    assert!(said.server.contains("the client's certificate is not from a trusted authority"), "{said:?}");
    assert!(said.client.contains("client.pem (alert UnknownCA)"), "{said:?}");
    files.run("cp client.pem issuer.pem");
    files.mend(&said.server, "");
    files.connect("ca.pem").unwrap();
}

#[test]
fn a_self_signed_certificate_is_trusted_for_its_name_its_dates_and_its_purpose() {
    let files = Files::new();
    let certify = |more: &str| {
        files.certify("server", more);
        files.run("cat server.pem client.pem > both.pem");
    };
    files.certify("client", "-days 400");
    certify(NAMED);
    files.connect("both.pem").unwrap();
    let in_days = |days| files.connect_with("both.pem", |client, _| client.time_provider = Arc::new(Ahead(days)));
    assert!(in_days(-1).unwrap_err().client.contains("is not valid until 20"));
    let said = in_days(31).unwrap_err();
    assert!(said.client.contains("expired at 20") && said.server.contains("out of date"), "{said:?}");
    files.mend(&said.client, "");
    assert!(files.connect("both.pem").unwrap_err().client.contains("not from a trusted authority"));
    files.run("cat server.pem client.pem > both.pem");
    in_days(31).unwrap();

    for (more, cause) in [
        ("", "no subjectAltName"),
        ("-addext subjectAltName=DNS:other", "is not for localhost"),
        (&format!("{NAMED} -addext extendedKeyUsage=clientAuth"), "extendedKeyUsage"),
    ] {
        certify(more);
        assert!(files.connect("both.pem").unwrap_err().client.contains(cause), "{more}");
    }
}

#[test]
fn a_listed_certificate_is_no_use_without_its_key() {
    let files = Files::new();
    files.certify("server", NAMED);
    files.certify("client", "");
    files.run("cat server.pem client.pem > both.pem");
    let file = |name: &str| files.0.path().join(name);
    let with_wrong_key = |name: &str| {
        let key = identity::load(&file("ca.pem"), &file("ca.key")).unwrap().key;
        Arc::new(SingleCertAndKey::from(CertifiedKey::new(pem::read_certificates(&file(name)).unwrap(), key)))
    };
    for version in [&version::TLS12, &version::TLS13] {
        let limited = |client: &mut ClientConfig| {
            let builder = ClientConfig::builder_with_provider(provider()).with_protocol_versions(&[version]).unwrap();
            let trust = Arc::new(Trust::read(&file("both.pem")).unwrap());
            let resolver = client.client_auth_cert_resolver.clone();
            *client = builder.dangerous().with_custom_certificate_verifier(trust).with_client_cert_resolver(resolver);
        };
        files.connect_with("both.pem", |client, _| limited(client)).unwrap();
        let outcome = files.connect_with("both.pem", |client, server| {
            limited(client);
            server.cert_resolver = with_wrong_key("server.pem");
        });
        assert!(outcome.unwrap_err().client.contains("does not verify"));
        let outcome = files.connect_with("both.pem", |client, _| {
            limited(client);
            client.client_auth_cert_resolver = with_wrong_key("client.pem");
        });
        assert!(outcome.unwrap_err().server.contains("does not verify"));
    }
}

#[test]
fn a_listed_certificate_that_is_no_authority_cannot_issue() {
    let files = Files::new();
    files.certify("client", "-addext basicConstraints=CA:FALSE");
    files.run("cat client.pem >> ca.pem; cp client.pem ann.pem; cp client.key ann.key");
    files.connect("ca.pem").unwrap();
    files.certify("client", "-CA ann.pem -CAkey ann.key -subj /CN=bob -addext basicConstraints=CA:FALSE");
    assert!(files.connect("ca.pem").unwrap_err().server.contains("not from a trusted authority"));
}

#[test]
fn a_peers_version_1_certificate_is_refused_with_the_command_that_replaces_it() {
    let files = Files::new();
    files.certify_v1("client");
    let said = files.connect("ca.pem").unwrap_err();
    assert!(said.server.contains("the client's certificate is of version 1"), "{said:?}");
    files.mend(&said.server, "-CA ca.pem -CAkey ca.key");
    files.connect("ca.pem").unwrap();
}
