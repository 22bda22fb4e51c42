//! Keys that ask for protection which Bellwire cannot give. Ignoring one would leave the server more open than its
//! files say, so each is an error. A key for one cluster node counts for all.

use std::net::IpAddr;

use super::{LISTENERS, Properties, find_usual_file};
use crate::{Wire, XmlBlasterOptions};

const SECURITY_PLUGIN: &str = "Security.Server.Plugin[";
const SECURITY_PACKAGE: &str = "org.xmlBlaster.authentication.plugins.";
/// The type that the original always has, and uses for a login that names none.
const USUAL_SECURITY_TYPE: &str = "htpasswd";
/// The last parts of the keys that switch TLS on: for a listener or a callback, for JacORB, and for mail.
const TLS_SWITCHES: [&str; 5] = [
    "SSL",
    "jacorb.security.support_ssl",
    "mail.smtp.ssl.enable",
    "mail.smtp.starttls.enable",
    "mail.smtp.starttls.required",
];

const NO_TLS: &str = "it asks for TLS, and this would be in the clear; for listeners, TLS is set in a settings file, for `bellwire serve`";
const NO_SECURITY_PLUGIN: &str = "Bellwire runs no security plug-in, such as LDAP's, and would let those users in unchecked; \
                                  remove it, and name a password file in Security.Server.Plugin.htpasswd.secretfile";
const NO_PUBLISH_FILTER: &str = "Bellwire runs no publish filter, and would accept what that refuses";

/// `key` without the `/node/ID/` before it, or the `[ID]` after it, that limits it to one node.
fn for_any_node(key: &str) -> &str {
    let key = key.strip_prefix("/node/").and_then(|rest| rest.split_once('/')).map_or(key, |(_, key)| key);
    key.split('[').next().unwrap_or(key)
}

fn is_off(value: &str) -> bool {
    ["", "false", "off", "no", "0", "undef"].iter().any(|off| value.trim().eq_ignore_ascii_case(off))
}

fn is_tls_switch(key: &str) -> bool {
    let key = for_any_node(key);
    // The original's clients share its file, and these keys are theirs.
    !key.starts_with("dispatch/connection/") && key.rsplit('/').next().is_some_and(|last| TLS_SWITCHES.contains(&last))
}

/// The `TYPE` of `NAME[TYPE][VERSION]`, where `opening` is `NAME[`.
fn plugin_type<'a>(key: &'a str, opening: &str) -> Option<&'a str> {
    let (before, rest) = key.split_once(opening)?;
    (before.is_empty() || before.ends_with('/')).then_some(rest.split_once(']')?.0)
}

/// Whether a plug-in's `CLASS,NAME=VALUE,…` switches TLS on.
fn has_tls_setting(plugin: &str) -> bool {
    let mut settings = plugin.split(',').filter_map(|setting| setting.split_once('='));
    settings.any(|(name, value)| is_tls_switch(name.trim()) && !is_off(value))
}

impl Properties {
    /// Checks the keys for logins, publish filters and TLS.
    pub(super) fn check_protection(&mut self, options: &XmlBlasterOptions) -> Result<(), String> {
        let keys: Vec<_> = self.all.keys().cloned().collect();
        for key in &keys {
            let has_driver = |kind: &str| kind.eq_ignore_ascii_case("SOCKET") || options.drivers.has(kind);
            let is_served = plugin_type(key, "CbProtocolPlugin[").is_some_and(has_driver)
                || plugin_type(key, "ProtocolPlugin[").is_some();
            if is_tls_switch(key) && !is_off(&self.peek(key)?) || is_served && has_tls_setting(&self.peek(key)?) {
                return Err(self.refusal(key, NO_TLS));
            }
            if plugin_type(key, "MimePublishPlugin[").is_some() && !is_off(&self.peek(key)?) {
                return Err(self.refusal(key, NO_PUBLISH_FILTER));
            }
            if self.asks_for_security_plugin(key)? {
                return Err(self.refusal(key, NO_SECURITY_PLUGIN));
            }
        }
        Ok(())
    }

    fn asks_for_security_plugin(&mut self, key: &str) -> Result<bool, String> {
        if key == "Security.DefaultPluginType" {
            return Ok(![USUAL_SECURITY_TYPE, "simple"].contains(&&*self.peek(key)?));
        }
        let Some(kind) = plugin_type(key, SECURITY_PLUGIN) else { return Ok(for_any_node(key).starts_with("ldap.")) };
        let plugin = self.peek(key)?;
        let class = plugin.split(',').next().unwrap_or_default().trim();
        Ok(match class.strip_prefix(SECURITY_PACKAGE) {
            // `simple` checks nothing.
            Some("htpasswd.Manager" | "simple.Manager") => false,
            // The stock file lists these beside htpasswd, which any client may choose instead.
            Some("ldap.Manager" | "demo.Manager") => {
                let has_usual =
                    self.all.keys().any(|key| plugin_type(key, SECURITY_PLUGIN) == Some(USUAL_SECURITY_TYPE));
                !has_usual || !["ldap", "gui"].contains(&kind)
            }
            _ => !is_off(class),
        })
    }

    /// Checks that no listener is on more addresses than a key allows, and that JacORB's file does not ask for TLS.
    pub(super) fn check_listeners(&mut self, options: &mut XmlBlasterOptions) -> Result<(), String> {
        for (wire, class, host_key, _) in LISTENERS {
            let Some(address) = options.listener(wire).clone() else { continue };
            if address.host.parse().is_ok_and(|host: IpAddr| host.is_loopback()) {
                continue;
            }
            let plugins = self.plugins.iter().flatten().filter(|plugin| plugin.class.ends_with(class));
            let mut host_keys: Vec<_> = plugins.map(|plugin| format!("plugin/{}/hostname", plugin.id)).collect();
            host_keys.push(host_key.into());
            let is_host = |key: &&String| host_keys.iter().any(|known| known.eq_ignore_ascii_case(for_any_node(key)));
            for key in self.unused.iter().filter(is_host).cloned().collect::<Vec<_>>() {
                if !["", &address.host].contains(&&*self.peek(&key)?) {
                    let why = format!("Bellwire reads only {host_key}, and would serve {} on {address}", wire.name());
                    return Err(self.refusal(&key, &why));
                }
            }
        }
        if options.listener(Wire::Bootstrap).is_some() || options.listener(Wire::Iiop).is_some() {
            let mut jacorb = Self::default();
            if let Some(path) = find_usual_file("jacorb.properties") {
                jacorb.read_file(&path)?;
            }
            jacorb.check_protection(options)?;
        }
        Ok(())
    }

    /// A key's value, which stays among those that are ignored.
    fn peek(&mut self, key: &str) -> Result<String, String> {
        let unused = self.unused.clone();
        let value = self.take(key);
        self.unused = unused;
        Ok(value?.unwrap_or_default())
    }

    /// It leaves out the value, which may be a secret.
    fn refusal(&self, key: &str, why: &str) -> String {
        match self.files.get(key) {
            Some(path) => format!("{}: {key}: {why}", path.display()),
            None => format!("-{key}: {why}"),
        }
    }
}
