//! The original's settings: `-name value` options, `xmlBlaster.properties` and `xmlBlasterPlugins.xml`.

mod protection;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use bellwire_net::HostPort;

use crate::xml::{self, Element};
use crate::{Compression, Wire, XmlBlasterOptions};

/// How many times `${name}` is replaced in one value, and how long that may make it.
const SUBSTITUTIONS_MAX: usize = 100;
const VALUE_BYTES_MAX: usize = 1 << 20;

/// Each listener with the end of its plug-in's class name, and the keys of its host and its port.
const LISTENERS: [(Wire, &str, &str, &str); 5] = [
    (Wire::Socket, "socket.SocketDriver", "plugin/socket/hostname", "plugin/socket/port"),
    (Wire::XmlRpc, "xmlrpc.XmlRpcDriver", "plugin/xmlrpc/hostname", "plugin/xmlrpc/port"),
    (Wire::Bootstrap, "corba.CorbaDriver", "bootstrapHostname", "bootstrapPort"),
    (Wire::Iiop, "corba.CorbaDriver", "plugin/ior/hostname", "plugin/ior/port"),
    (Wire::Rmi, "rmi.RmiDriver", "plugin/rmi/hostname", "plugin/rmi/registryPort"),
];

/// Keys and values. A key is taken out as it is used, so that those left are the ones ignored.
#[derive(Default)]
pub struct Properties {
    /// With every value that has been set, for substitution.
    all: BTreeMap<String, String>,
    unused: BTreeSet<String>,
    /// The file that set each key, unless an option did.
    files: BTreeMap<String, PathBuf>,
    /// Those that a plug-ins file turns on, if there is one.
    plugins: Option<Vec<Plugin>>,
}

struct Plugin {
    /// In lower case, as in its keys.
    id: String,
    class: String,
}

/// Whether a listener was asked for, or is there only because nothing said otherwise.
pub type Asked = [bool; Wire::ALL.len()];

fn read_text(path: &Path) -> Result<String, String> {
    let bytes = std::fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    Ok(String::from_utf8_lossy(&bytes).trim_start_matches('\u{FEFF}').into())
}

/// Where the original would find the file `name`.
fn find_usual_file(name: &str) -> Option<PathBuf> {
    let home = [std::env::var_os("PROJECT_HOME").map(PathBuf::from), std::env::home_dir()];
    let directories = [PathBuf::from(".")].into_iter().chain(home.into_iter().flatten());
    directories.map(|directory| directory.join(name)).find(|path| path.is_file())
}

impl Properties {
    /// Sets a key, unless it has been set. So what should win is read first.
    pub fn set_default(&mut self, key: &str, value: &str) {
        self.all.entry(key.into()).or_insert_with(|| value.trim().into());
        self.unused.insert(key.into());
    }

    fn set_from_file(&mut self, key: &str, value: &str, path: &Path) {
        if !self.all.contains_key(key) {
            self.files.insert(key.into(), path.into());
        }
        self.set_default(key, value);
    }

    /// Reads options such as `-plugin/socket/port 7607`, with one dash or two. One with no value is `true`.
    pub fn of_options(words: &[String]) -> Result<Self, String> {
        let (mut read, mut words) = (BTreeMap::new(), words.iter().peekable());
        while let Some(word) = words.next() {
            let key = word
                .strip_prefix("--")
                .or(word.strip_prefix('-'))
                .ok_or_else(|| format!("expected an option such as -plugin/socket/port, and not {word:?}"))?;
            let value = words.next_if(|next| !next.starts_with('-') || next.parse::<i64>().is_ok());
            read.insert(key, value.map_or("true", String::as_str));
        }
        let mut properties = Self::default();
        for (key, value) in read {
            properties.set_default(key, value);
        }
        Ok(properties)
    }

    /// Reads a file in Java's syntax for properties.
    pub fn read_file(&mut self, path: &Path) -> Result<(), String> {
        let text = read_text(path)?;
        let (mut read, mut entries) =
            (BTreeMap::new(), java_properties::PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8));
        entries
            .read_into(|key, value| _ = read.insert(key, value))
            .map_err(|error| format!("{}: {error}", path.display()))?;
        for (key, value) in &read {
            self.set_from_file(key, value, path);
        }
        Ok(())
    }

    /// Reads which listeners an `xmlBlasterPlugins.xml` turns on, and their attributes.
    pub fn read_plugins(&mut self, path: &Path) -> Result<(), String> {
        let text = read_text(path)?;
        let document = xml::parse(&text, "file").map_err(|error| format!("{}: {}", path.display(), error.message))?;
        let (mut plugins, mut keys) = (Vec::new(), BTreeSet::new());
        for plugin in document.descendants().filter(|node| node.is("plugin") && node.switch("create") != Some(false)) {
            let id = plugin.value("id").unwrap_or_default().to_ascii_lowercase();
            for attribute in plugin.all("attribute") {
                let mut key = format!("plugin/{id}/{}", attribute.value("id").unwrap_or_default());
                // A node's own entry for a plug-in must not vanish behind an earlier one.
                if !keys.insert(key.clone()) {
                    let node = plugin.parent().and_then(|node| node.value("id")).unwrap_or("*");
                    key = format!("/node/{node}/{key}");
                }
                self.set_from_file(&key, &attribute.own_text(), path);
            }
            plugins.push(Plugin { id, class: plugin.value("className").unwrap_or_default().into() });
        }
        self.plugins = Some(plugins);
        Ok(())
    }

    /// Where the original would find the file `name`, unless the option `key` says where it is.
    pub fn find_file(&mut self, key: &str, name: &str) -> Result<Option<PathBuf>, String> {
        Ok(self.take(key)?.map(PathBuf::from).or_else(|| find_usual_file(name)))
    }

    /// A key's value, with each `${name}` in it replaced.
    pub fn take(&mut self, key: &str) -> Result<Option<String>, String> {
        self.unused.remove(key);
        let Some(mut value) = self.all.get(key).cloned() else { return Ok(None) };
        for _ in 0..SUBSTITUTIONS_MAX {
            let Some((before, (name, after))) =
                value.rsplit_once("${").and_then(|(before, rest)| Some((before, rest.split_once('}')?)))
            else {
                return Ok(Some(value));
            };
            let from_system = || match name {
                "user.home" => std::env::home_dir().map(|path| path.display().to_string()),
                "user.dir" => Some(".".into()),
                "file.separator" | "/" => Some("/".into()),
                _ => std::env::var(name).ok(),
            };
            self.unused.remove(name);
            let inner = self
                .all
                .get(name)
                .cloned()
                .or_else(from_system)
                .ok_or_else(|| format!("{key}: ${{{name}}} is not set"))?;
            value = [before, &inner, after].concat();
            value.truncate(value.floor_char_boundary(VALUE_BYTES_MAX));
        }
        Err(format!("{key}: its ${{…}} never end"))
    }

    fn parsed<T: std::str::FromStr>(&mut self, key: &str) -> Result<Option<T>, String> {
        self.take(key)?
            .map(|value| value.parse().map_err(|_| format!("{key}: {value:?} is not a number in its range")))
            .transpose()
    }

    /// Warns of the keys that nothing has used.
    pub fn log_ignored(&self) {
        if !self.unused.is_empty() {
            log::warn!("xmlBlaster: ignored {}", Vec::from_iter(self.unused.iter().map(String::as_str)).join(", "));
        }
    }

    /// Sets the listeners. They are on loopback unless a host is given. It fails if that would leave one
    /// more open than the original's.
    pub fn apply_listeners(&mut self, options: &mut XmlBlasterOptions) -> Result<Asked, String> {
        let (mut asked, any_host) = (Asked::default(), self.take("bootstrapHostname")?);
        for (wire, class, host_key, port_key) in LISTENERS {
            let (host, port) = (self.take(host_key)?, self.parsed::<u16>(port_key)?);
            let plugged =
                self.plugins.as_ref().map(|plugins| plugins.iter().any(|plugin| plugin.class.ends_with(class)));
            asked[wire as usize] =
                port.is_some() || plugged == Some(true) || wire == Wire::Socket || options.listener(wire).is_some();
            let is_wanted = port.is_some() || plugged.unwrap_or(wire != Wire::Iiop || host.is_some());
            let before = options.listener(wire).take();
            let usual = before.clone().unwrap_or(HostPort::loopback(wire.usual_port()));
            let address = HostPort {
                host: host.or(any_host.clone()).filter(|host| !host.is_empty()).unwrap_or(usual.host),
                port: port.unwrap_or(usual.port),
            };
            let is_off = wire == Wire::Bootstrap && port == Some(0);
            *options.listener(wire) = (!is_off && (is_wanted || before.is_some())).then_some(address);
        }
        self.check_listeners(options)?;
        Ok(asked)
    }

    /// Sets all but the listeners. Register your own drivers first. It fails if a key asks for protection that
    /// Bellwire cannot give.
    pub fn apply(&mut self, options: &mut XmlBlasterOptions) -> Result<(), String> {
        self.check_protection(options)?;
        if let Some(node_id) = self.take("cluster.node.id")? {
            XmlBlasterOptions::check_node_id(&node_id).map_err(|cause| format!("cluster.node.id: {cause}"))?;
            options.node_id = node_id;
        }
        options.compression =
            match self.take("plugin/socket/compress/type")?.map(|kind| kind.to_ascii_lowercase()).as_deref() {
                None => options.compression,
                Some("") => Compression::None,
                Some("zlib") => Compression::Blocks,
                Some("zlib:stream") => Compression::Stream,
                Some(other) => {
                    return Err(format!("plugin/socket/compress/type: {other:?} is neither zlib nor zlib:stream"));
                }
            };
        if let Some(file) = self.take("Security.Server.Plugin.htpasswd.secretfile")? {
            options.htpasswd = (file != "NONE").then(|| file.into());
        }
        options.history = self.parsed("queue/history/maxEntries")?.unwrap_or(options.history);
        options.queue_entries = self.parsed("queue/callback/maxEntries")?.unwrap_or(options.queue_entries);
        self.apply_drivers(options)
    }

    /// `CbProtocolPlugin[TYPE][1.0]` is a class name, which is passed over, and then `name=value` settings.
    fn apply_drivers(&mut self, options: &mut XmlBlasterOptions) -> Result<(), String> {
        for key in self.all.keys().cloned().collect::<Vec<_>>() {
            let kind = key.strip_prefix("CbProtocolPlugin[").and_then(|rest| Some(rest.split_once(']')?.0));
            let Some(kind) = kind.filter(|kind| options.drivers.has(kind)) else { continue };
            let value = self.take(&key)?.unwrap_or_default();
            if ["", "off", "undef"].contains(&&*value.to_ascii_lowercase()) {
                options.drivers.remove(kind);
            }
            let settings = value.split(',').filter_map(|setting| setting.split_once('='));
            options
                .drivers
                .settings(kind)
                .extend(settings.map(|(name, value)| (name.trim().into(), value.trim().into())));
        }
        for key in
            ["plugin/smtp/mail.smtp.url", "mail.smtp.url", "mail.smtp.from", "mail.subject", "mail.allowedDomains"]
        {
            let name = key.trim_start_matches("plugin/smtp/");
            options.drivers.settings("EMAIL").extend(self.take(key)?.map(|value| (name.into(), value)));
        }
        options.drivers.check()
    }
}
