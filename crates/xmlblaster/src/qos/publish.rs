use std::fmt;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use roxmltree::Node;

use crate::error::{Error, Result};
use crate::name::Name;
use crate::xml::{self, Element, Escaped};

const DESTINATIONS_MAX: usize = 1024;
const PRIORITIES: [(&str, u8); 5] = [("MIN", 0), ("LOW", 3), ("NORM", 5), ("HIGH", 7), ("MAX", 9)];

pub(crate) struct PublishQos {
    pub(crate) priority: u8,
    /// With zero, it is delivered and not kept.
    pub(crate) life: Option<Duration>,
    /// Whether it leaves callback queues too when it expires.
    pub(crate) force_destroy: bool,
    pub(crate) persistent: bool,
    pub(crate) force_update: bool,
    pub(crate) subscribable: bool,
    pub(crate) administrative: bool,
    pub(crate) state: Option<(String, String)>,
    pub(crate) destinations: Vec<Destination>,
    pub(crate) properties: Vec<Property>,
    pub(crate) topic: Option<TopicQos>,
}

pub(crate) struct Destination {
    pub(crate) name: Name,
    pub(crate) force_queuing: bool,
}

#[derive(Default)]
pub(crate) struct Property {
    pub(crate) name: String,
    pub(crate) kind: Option<String>,
    pub(crate) encoding: Option<String>,
    pub(crate) charset: Option<String>,
    pub(crate) value: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) struct TopicQos {
    pub(crate) readonly: bool,
    /// Whether XPath finds it.
    pub(crate) searchable: bool,
    pub(crate) history_max: usize,
    /// How long it lasts with no history and no subscription by oid; `None` for ever.
    pub(crate) destroy_delay: Option<Duration>,
}

impl Default for PublishQos {
    fn default() -> Self {
        Self {
            priority: 5,
            life: None,
            force_destroy: false,
            persistent: false,
            force_update: true,
            subscribable: true,
            administrative: false,
            state: None,
            destinations: Vec::new(),
            properties: Vec::new(),
            topic: None,
        }
    }
}

impl TopicQos {
    pub(crate) fn usual(history_max: usize) -> Self {
        Self { readonly: false, searchable: true, history_max, destroy_delay: Some(Duration::from_secs(60)) }
    }

    fn read(topic: Node<'_, '_>, history_max: usize) -> Result<Self> {
        let history = topic.all("queue").find(|queue| queue.value("relating") == Some("history"));
        let usual =
            Self::usual(history.map(|queue| queue.number("maxEntries")).transpose()?.flatten().unwrap_or(history_max));
        let delay = topic.number::<i64>("destroyDelay")?.map(|delay| delay.try_into().ok().map(Duration::from_millis));
        Ok(Self {
            readonly: topic.switch("readonly").unwrap_or(false),
            searchable: topic.switch("createDomEntry").unwrap_or(true),
            destroy_delay: delay.unwrap_or(usual.destroy_delay),
            ..usual
        })
    }
}

impl Property {
    /// One whose value may be any bytes.
    pub(crate) fn new(name: &str, value: &[u8]) -> Self {
        match xml::as_text(value).filter(|text| !text.contains(['<', '&'])) {
            Some(text) => Self { name: name.into(), value: text.into(), ..Self::default() },
            None => Self {
                name: name.into(),
                encoding: Some("base64".into()),
                value: BASE64_STANDARD.encode(value),
                ..Self::default()
            },
        }
    }

    fn read(property: Node<'_, '_>) -> Self {
        let [kind, encoding, charset] =
            ["type", "encoding", "charset"].map(|name| property.value(name).map(String::from));
        let part = |child: Node<'_, '_>| {
            if child.is_element() {
                child.source().into()
            } else {
                child.text().filter(|_| child.is_text()).unwrap_or_default().to_owned()
            }
        };
        Self {
            name: property.value("name").unwrap_or_default().into(),
            kind,
            encoding,
            charset,
            value: property.children().map(part).collect(),
        }
    }
}

impl fmt::Display for Property {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "<clientProperty name='{}'", Escaped(&self.name))?;
        for (name, value) in [("type", &self.kind), ("encoding", &self.encoding), ("charset", &self.charset)] {
            value.iter().try_for_each(|value| write!(formatter, " {name}='{}'", Escaped(value)))?;
        }
        write!(formatter, ">{}</clientProperty>", Escaped(&self.value))
    }
}

impl PublishQos {
    /// `history_max` is what a `<topic>` has unless it says otherwise.
    pub(crate) fn parse(text: &str, history_max: usize) -> Result<Self> {
        let document = xml::parse_qos(text)?;
        let (qos, mut read) = (document.root_element(), Self::default());
        if let Some(priority) = qos.child("priority").map(Element::own_text) {
            let named = PRIORITIES
                .iter()
                .find(|(name, _)| priority.trim().eq_ignore_ascii_case(name))
                .map(|&(_, number)| number);
            let digit =
                || priority.trim().trim_start_matches(char::is_alphabetic).parse().ok().filter(|&number| number <= 9);
            read.priority = named
                .or_else(digit)
                .ok_or_else(|| Error::illegal(format_args!("{priority:?} is not a priority from 0 to 9")))?;
        }
        if let Some(expiration) = qos.child("expiration") {
            read.life =
                expiration.number::<i64>("lifeTime")?.and_then(|life| life.try_into().ok()).map(Duration::from_millis);
            read.force_destroy = expiration.switch("forceDestroy").unwrap_or(false);
        }
        read.life = qos.flag("isVolatile").filter(|&volatile| volatile).map(|_| Duration::ZERO).or(read.life);
        read.persistent = qos.flag("persistent").unwrap_or(read.persistent);
        read.force_update = qos.flag("forceUpdate").unwrap_or(read.force_update);
        read.subscribable = qos.flag("subscribable").unwrap_or(read.subscribable);
        read.administrative = qos.flag("administrative").unwrap_or(read.administrative);
        read.state = qos
            .child("state")
            .map(|state| ["id", "info"].map(|name| state.value(name).unwrap_or_default().to_owned()).into());
        for destination in qos.all("destination") {
            if read.destinations.len() == DESTINATIONS_MAX
                || destination.value("queryType").is_some_and(|kind| !kind.eq_ignore_ascii_case("EXACT"))
            {
                return Err(Error::illegal(format_args!(
                    "a message may have {DESTINATIONS_MAX} destinations, each by name"
                )));
            }
            let force_queuing =
                destination.switch("forceQueuing").or(destination.flag("forceQueuing")).unwrap_or(false);
            read.destinations.push(Destination { name: Name::parse(&destination.own_text())?, force_queuing });
        }
        read.properties = qos.all("clientProperty").map(Property::read).collect();
        read.topic = qos.child("topic").map(|topic| TopicQos::read(topic, history_max)).transpose()?;
        if qos.flag("readonly") == Some(true) {
            read.topic.get_or_insert(TopicQos::usual(history_max)).readonly = true;
        }
        Ok(read)
    }
}

/// The elements that receivers get, apart from the expiration.
impl fmt::Display for PublishQos {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some((id, info)) = &self.state {
            write!(formatter, "<state id='{}'", Escaped(id))?;
            if info.is_empty() { formatter.write_str("/>") } else { write!(formatter, " info='{}'/>", Escaped(info)) }?;
        }
        for Destination { name, force_queuing } in &self.destinations {
            let forced = if *force_queuing { " forceQueuing='true'" } else { "" };
            write!(formatter, "<destination{forced}>{}</destination>", Escaped(&name.to_string()))?;
        }
        match PRIORITIES.iter().find(|&&(_, number)| number == self.priority) {
            Some((_, 5)) => {}
            Some((name, _)) => write!(formatter, "<priority>{name}</priority>")?,
            None => write!(formatter, "<priority>{}</priority>", self.priority)?,
        }
        let flags = [
            (self.persistent, "<persistent/>"),
            (!self.force_update, "<forceUpdate>false</forceUpdate>"),
            (!self.subscribable, "<subscribable>false</subscribable>"),
        ];
        flags.iter().filter(|(is_set, _)| *is_set).try_for_each(|(_, element)| formatter.write_str(element))?;
        self.properties.iter().try_for_each(|property| property.fmt(formatter))
    }
}
