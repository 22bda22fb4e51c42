//! `[xmlblaster]`.

use bellwire_xmlblaster::XmlBlasterOptions;
use bellwire_xmlblaster::properties::Properties;
use serde::Deserialize;
use toml::Spanned;

use super::source::{Read, Source};
use super::values::{Count, MessageSize, Size, Text, set};
use crate::HostPort;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct XmlBlaster {
    listen: Option<Text<HostPort>>,
    xmlrpc: Option<Text<HostPort>>,
    bootstrap: Option<Text<HostPort>>,
    iiop: Option<Text<HostPort>>,
    rmi: Option<Text<HostPort>>,
    properties: Option<Spanned<String>>,
    max_message: Option<MessageSize>,
    topics: Option<Count>,
    topic_memory: Option<Size>,
}

impl XmlBlaster {
    pub(super) fn apply(self, options: &mut XmlBlasterOptions, source: &Source<'_>) -> Read<()> {
        set(&mut options.socket, self.listen);
        set(&mut options.xmlrpc, self.xmlrpc);
        set(&mut options.bootstrap, self.bootstrap);
        set(&mut options.iiop, self.iiop);
        set(&mut options.rmi, self.rmi);
        if let Some(name) = self.properties {
            let mut properties = Properties::default();
            let read = properties.read_file(&source.file(name.get_ref()));
            read.and_then(|()| properties.apply(options)).map_err(|cause| source.error(&name, cause))?;
            properties.log_ignored();
        }
        set(&mut options.message_bytes_max, self.max_message);
        set(&mut options.topics_max, self.topics);
        set(&mut options.topic_bytes_max, self.topic_memory);
        Ok(())
    }
}
