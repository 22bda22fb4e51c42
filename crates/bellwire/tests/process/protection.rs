//! The older commands, when their options or files ask for protection that Bellwire cannot give.

use super::*;

type Files<'a> = &'a [(&'a str, &'a str)];

const PROPERTIES: &str = "xmlBlaster.properties";
const PLUGINS: &str = "xmlBlasterPlugins.xml";
const LDAP: &str = "Security.Server.Plugin[ldap][1.0]=org.xmlBlaster.authentication.plugins.ldap.Manager\n";
const HTPASSWD: &str = "Security.Server.Plugin[htpasswd][1.0]=org.xmlBlaster.authentication.plugins.htpasswd.Manager\n";

fn start(words: &[&str], files: Files<'_>, variables: Files<'_>) -> (Process, tempfile::TempDir) {
    let directory = tempdir().unwrap();
    for (name, text) in files {
        std::fs::write(directory.path().join(name), text).unwrap();
    }
    (Process::start(confined(directory.path(), words).envs(variables.iter().copied())), directory)
}

#[track_caller]
fn assert_refused(words: &[&str], files: Files<'_>, variables: Files<'_>, source: &str) {
    let (mut process, _directory) = start(words, files, variables);
    let said = process.stderr.next();
    assert!(said.contains(&format!("{source}: ")) && !said.contains("hunter2"), "{said}");
    assert_eq!(process.wait().code(), Some(1), "{said}");
}

#[track_caller]
fn assert_starts(words: &[&str], files: Files<'_>, variables: Files<'_>) {
    start(words, files, variables).0.stderr.find("bellwire: ready");
}

fn socket_plugin(id: &str, create: bool, attribute: &str, value: &str) -> String {
    format!(
        "<plugin create='{create}' id='{id}' className='org.xmlBlaster.protocol.socket.SocketDriver'>
           <attribute id='{attribute}'>{value}</attribute></plugin>"
    )
}

#[test]
fn xmlblaster_refuses_other_logins_publish_filters_and_tls_in_its_properties() {
    in_own_network(|| {
        let stock = format!("{LDAP}{HTPASSWD}");
        for (before, key, value) in [
            ("", "Security.Server.Plugin[ldap][1.0]", "org.xmlBlaster.authentication.plugins.ldap.Manager"),
            ("", "Security.Server.Plugin[htpasswd][1.0]", "org.xmlBlaster.authentication.plugins.ldap.Manager"),
            (&stock, "Security.Server.Plugin[own][1.0]", "com.example.Manager,key=hunter2"),
            (&stock, "Security.DefaultPluginType", "gui"),
            (&stock, "ldap.rootPwd", "hunter2"),
            ("", "MimePublishPlugin[Vet][1.0]", "com.example.Vet"),
            ("secure=TRUE\n", "plugin/xmlrpc/SSL", "${secure}"),
            ("", "/node/heron/plugin/socket/SSL", "true"),
            ("", "plugin/socket/SSL[heron]", "true"),
            ("", "dispatch/callback/plugin/xmlrpc/SSL", "true"),
            ("", "CbProtocolPlugin[SOCKET][1.0]", "org.xmlBlaster.protocol.socket.CallbackSocketDriver, SSL=true"),
            ("", "mail.smtp.starttls.enable", "true"),
            ("bootstrapHostname=0.0.0.0\n", "plugin/socket/hostname[heron]", "127.0.0.1"),
        ] {
            let file = format!("{before}{key}={value}");
            assert_refused(&["xmlBlaster"], &[(PROPERTIES, &file)], &[], &format!("{PROPERTIES}: {key}"));
        }
        assert_refused(&["xmlBlaster", "--ldap.serverUrl", "ldap://directory"], &[], &[], " -ldap.serverUrl");
        let jacorb = [("jacorb.properties", "jacorb.security.support_ssl=on")];
        assert_refused(&["xmlBlaster"], &jacorb, &[], "jacorb.properties: jacorb.security.support_ssl");
        let files = [("s.toml", "[xmlblaster]\nproperties = 'xb'"), ("xb", LDAP)];
        assert_refused(&["serve", "--config", "s.toml"], &files, &[], "xb: Security.Server.Plugin[ldap][1.0]");
    });
}

#[test]
fn xmlblaster_refuses_tls_and_narrower_addresses_in_its_plugins_file() {
    in_own_network(|| {
        let plain = socket_plugin("SOCKET", true, "SSL", "false");
        for (plugins, key) in [
            (socket_plugin("socket_ssl", true, "SSL", "true"), "plugin/socket_ssl/SSL"),
            (plain.clone() + &socket_plugin("second", true, "SSL", "true"), "plugin/second/SSL"),
            (
                format!("{plain}<node id='heron'>{}</node>", socket_plugin("SOCKET", true, "SSL", "true")),
                "/node/heron/plugin/socket/SSL",
            ),
            (socket_plugin("inner", true, "hostname", "127.0.0.1"), "plugin/inner/hostname"),
        ] {
            let file = format!("<xmlBlaster>{plugins}</xmlBlaster>");
            let words = ["xmlBlaster", "-bootstrapHostname", "0.0.0.0"];
            assert_refused(&words, &[(PLUGINS, &file)], &[], &format!("{PLUGINS}: {key}"));
        }
    });
}

#[test]
fn xmlblaster_starts_on_files_that_only_list_such_plugins_as_the_stock_ones_do() {
    in_own_network(|| {
        let properties = format!(
            "{LDAP}{HTPASSWD}Security.Server.Plugin.htpasswd.secretfile=NONE
             Security.Server.Plugin[gui][1.0]=org.xmlBlaster.authentication.plugins.demo.Manager
             CbProtocolPlugin[socket_ssl][1.0]=org.xmlBlaster.protocol.socket.CallbackSocketDriver,SSL=true
             ClientProtocolPlugin[socket_ssl][1.0]=org.xmlBlaster.client.protocol.socket.SocketConnection,SSL=true
             dispatch/connection/plugin/socket/SSL=true"
        );
        let plugins =
            socket_plugin("SOCKET", true, "SSL", "false") + &socket_plugin("socket_ssl", false, "SSL", "true");
        let plugins = format!("<xmlBlaster>{plugins}</xmlBlaster>");
        assert_starts(&["xmlBlaster"], &[(PROPERTIES, &properties), (PLUGINS, &plugins)], &[]);
    });
}

#[test]
fn omnievents_refuses_tls_and_transport_rules_that_forbid_anything() {
    in_own_network(|| {
        let (plain, file) = (OLDER_COMMANDS[0], [("OMNIORB_CONFIG", "orb.cfg")]);
        for (option, value) in [
            ("serverTransportRule", "* ssl"),
            ("serverTransportRule", "10.0.0.0/8 tcp"),
            ("clientTransportRule", "* none"),
            ("endPoint", "giop:ssl::2810"),
            ("endPointNoPublish", "giop:ssl::2810"),
        ] {
            let (word, line) = (format!("-ORB{option}"), format!("\n{option} = {value}"));
            assert_refused(&[plain, &[&word, value]].concat(), &[], &[], &word);
            assert_refused(plain, &[], &[(&word[1..], value)], &word[1..]);
            assert_refused(plain, &[("orb.cfg", &line)], &file, &format!("orb.cfg, line 2: {option}"));
        }
        let open =
            "serverTransportRule = localhost unix, tcp\n = * unix,ssl,tcp\nsslCAFile = ca.pem\nendPoint = giop:tcp::";
        assert_starts(plain, &[("orb.cfg", open)], &file);
    });
}

#[test]
fn omnievents_gives_its_unix_socket_the_permissions_that_omniorb_would() {
    use std::os::unix::fs::PermissionsExt;
    in_own_network(|| {
        let options = ["-ORBendPoint", "giop:unix:socket", "-ORBunixTransportPermission", "0660"];
        let (process, directory) = start(&[OLDER_COMMANDS[0], &options].concat(), &[], &[]);
        process.stderr.find("ready");
        assert_eq!(directory.path().join("socket").metadata().unwrap().permissions().mode() & 0o777, 0o660);
    });
}

#[test]
fn tao_cosevent_and_lweventcpp_refuse_tls() {
    const SSLIOP: &str = "dynamic SSLIOP_Factory Service_Object * TAO_SSLIOP:_make_TAO_SSLIOP_Protocol_Factory() \"\"";
    let services = format!("static CEC_Factory \"\"\n{SSLIOP}");
    for (option, value) in [
        ("-ORBSvcConfDirective", SSLIOP),
        ("-ORBListenEndpoints", "iiop://127.0.0.1:0/ssl_port=2810"),
        ("-ORBEndpoint", "ssliop://127.0.0.1:0"),
        ("-ORBListenEndpoints", "uiop://socket"),
    ] {
        assert_refused(&["tao_cosevent", option, value], &[], &[], option);
    }
    assert_refused(&["tao_cosevent"], &[("svc.conf", &services)], &[], "svc.conf, line 2");
    assert_refused(&["tao_cosevent", "-ORBSvcConf", "own.conf"], &[("own.conf", &services)], &[], "own.conf, line 2");
    assert_refused(&["tao_cosevent"], &[], &[("TAO_ORBENDPOINT", "ssliop://127.0.0.1:0")], "TAO_ORBENDPOINT");
    let files = [("svc.conf", SSLIOP), ("own.conf", &format!("# {SSLIOP}"))];
    assert_starts(&["tao_cosevent", "-ORBSvcConf", "own.conf"], &files, &[]);
    assert_refused(&["lweventcpp", "-ORBSSLKeyPassword", "hunter2"], &[], &[], "-ORBSSLKeyPassword");
}
