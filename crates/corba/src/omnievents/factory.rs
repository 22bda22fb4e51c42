//! omniEvents' channel factory, with the interfaces of CosLifeCycle, OpenORB and REDHAWK's fork.

use std::borrow::Cow;
use std::sync::Arc;

use bellwire_core::value::Value;
use bellwire_giop::any::{self, DECODER, Layout};
use bellwire_giop::{Exception, Invocation, Response, Servant, TextEncoding, Writer};

use super::criteria::{Criteria, Unfit};
use super::import::Inheritance;
use super::records::Records;
use crate::events::channel::{ChannelOptions, EventChannel, Plan};
use crate::events::registry::ChannelRegistry;
use crate::iterator::{Entry, Iterators};
use crate::naming::{self, Component};
use crate::{idl, objects};

/// The factory's object key.
pub const FACTORY_KEY: &str = "omniEvents";
pub(crate) const INTERFACES: [&str; 6] = [
    "IDL:omni/omniEvents/EventChannelFactory:1.0",
    "IDL:omni/omniEvents/EventChannelFactoryExt:1.0",
    "IDL:omg.org/CosLifeCycle/GenericFactory:1.0",
    "IDL:EventChannelAdmin/EventChannelFactory:1.0",
    "IDL:openorb.org/event/EventChannelFactory:1.0",
    idl::MONITORABLE,
];

const INFO_ITERATOR: &str = "IDL:omni/omniEvents/EventChannelInfoIterator:1.0";
const NO_FACTORY: &str = "IDL:omg.org/CosLifeCycle/NoFactory:1.0";
const INVALID_CRITERIA: &str = "IDL:omg.org/CosLifeCycle/InvalidCriteria:1.0";
const CANNOT_MEET_CRITERIA: &str = "IDL:omg.org/CosLifeCycle/CannotMeetCriteria:1.0";
const NAME_ALREADY_USED: Exception = Exception::user("IDL:openorb.org/event/NameAlreadyUsed:1.0");
const NOT_FOUND: Exception = Exception::user("IDL:openorb.org/event/EventChannelNotFound:1.0");
const DOES_NOT_EXIST: Exception = Exception::user("IDL:omni/omniEvents/ChannelDoesNotExist:1.0");
const CRITERIA_MAX: u32 = 256;

/// How the channel factory is set up.
#[derive(Clone, Debug, PartialEq)]
pub struct FactoryOptions {
    /// The most channels, counting those of the settings.
    pub channels_max: usize,
    /// What its channels are like, apart from their criteria.
    pub channel: ChannelOptions,
    /// Channels to take over from omniEvents. They are made only once for a data directory.
    pub inheritance: Option<Inheritance>,
}

impl Default for FactoryOptions {
    fn default() -> Self {
        Self { channels_max: 16_384, channel: ChannelOptions::default(), inheritance: None }
    }
}

pub(crate) struct Factory {
    pub(crate) registry: Arc<ChannelRegistry>,
    pub(crate) records: Arc<Records>,
    pub(crate) iterators: Arc<Iterators>,
    pub(crate) options: FactoryOptions,
}

/// A criterion as it came, to be sent back in an exception.
struct Criterion<'a> {
    name: &'a [u8],
    value: Cow<'a, [u8]>,
    layout: Layout,
}

impl Factory {
    pub(crate) fn plan(&self, name: &str, criteria: Criteria) -> Plan {
        Plan { journal: self.records.journal(), ..criteria.plan(name, self.options.channel.clone()) }
    }

    /// It gives `None` if the name is taken.
    fn create(&self, criteria: &Criteria) -> Result<Option<Arc<EventChannel>>, Exception> {
        let random = || objects::secret().map(|secret| format!("channel-{secret:032x}"));
        let name = criteria.name.clone().map_or_else(random, Ok)?;
        let mut channels = self.registry.channels.lock();
        if self.registry.is_closed() {
            return Err(idl::TRANSIENT);
        }
        if self.registry.orb.has(name.as_bytes()) {
            return Ok(None);
        }
        if channels.len() >= self.options.channels_max {
            return Err(Exception::because("IMP_LIMIT", "the broker has too many channels"));
        }
        self.records.created(&name, criteria);
        let channel = EventChannel::create(&self.registry, &name, self.plan(&name, criteria.clone()))
            .map_err(|_| idl::NO_RANDOMNESS)?;
        channels.insert(name.into(), channel.clone());
        Ok(Some(channel))
    }

    fn create_object(&self, call: &mut Invocation<'_, '_>) -> Result<Response, Exception> {
        let key = naming::read_name(call)?;
        if !is_channel_key(&key) {
            return naming::write_name(call.results.string(NO_FACTORY), &key, call.text).map(|()| Response::Raised);
        }
        let count = call.arguments.u32()?;
        if count > CRITERIA_MAX {
            return Err(Exception::because("IMP_LIMIT", "there are too many criteria"));
        }
        let (mut criteria, mut given) = (Criteria::default(), Vec::new());
        for _ in 0..count {
            let (name, (value, layout)) = (call.arguments.string()?, any::read(&mut call.arguments, call.text)?);
            let decoded = (DECODER.decode)(layout.format(), &value).unwrap_or(Value::Null);
            let criterion = Criterion { name, value, layout };
            match criteria.set(&String::from_utf8_lossy(name), &decoded) {
                Ok(()) => given.push(criterion),
                Err(Unfit::Invalid) => return refuse(call, INVALID_CRITERIA, &[criterion]),
                Err(Unfit::CannotMeet) => return refuse(call, CANNOT_MEET_CRITERIA, &[criterion]),
            }
        }
        match self.create(&criteria)? {
            Some(channel) => give(call, &channel).map(|_| channel.once_stored()),
            None => refuse(call, INVALID_CRITERIA, &given),
        }
    }

    fn find(&self, call: &mut Invocation<'_, '_>) -> Result<Option<Arc<EventChannel>>, Exception> {
        let name = call.read_text()?;
        Ok(self.registry.channels.lock().get(&*name).cloned())
    }

    fn list(&self, call: &mut Invocation<'_, '_>) -> Result<Response, Exception> {
        let describe = |channel: &Arc<EventChannel>| {
            let (options, order) = (channel.options(), channel.plan.order.clone().unwrap_or_default());
            let numbers = [
                options.pull_retry.as_millis() as usize,
                options.proxy_queue.events.unwrap_or(0),
                options.pull_consumers_max,
                order.cycle_ns as usize,
            ];
            let numbers = numbers.map(|number| number.min(i32::MAX as usize) as u32);
            Info { name: channel.name.to_string(), numbers, filter_id: order.filter_id }
        };
        let all = self.registry.channels.lock().values().map(describe).collect();
        self.iterators.list(call, INFO_ITERATOR, all)
    }
}

fn is_channel_key(key: &[Component]) -> bool {
    matches!(key, [Component { id, kind }] if id == "EventChannel" && kind == "object interface")
}

fn give(call: &mut Invocation<'_, '_>, channel: &EventChannel) -> Result<Response, Exception> {
    call.return_reference(idl::OMNI_CHANNEL, channel.name.as_bytes())
}

fn refuse(call: &mut Invocation<'_, '_>, exception: &str, criteria: &[Criterion<'_>]) -> Result<Response, Exception> {
    call.results.string(exception).u32(criteria.len() as u32);
    for Criterion { name, value, layout } in criteria {
        any::write(call.results.string(name), value, *layout, call.text)?;
    }
    Ok(Response::Raised)
}

impl Servant for Factory {
    fn interfaces(&self) -> &[&str] {
        &INTERFACES
    }

    fn invoke(self: Arc<Self>, call: &mut Invocation<'_, '_>) -> Result<Response, Exception> {
        objects::permit_changes(&self.registry.orb, call, "create_object create_channel delete_all")?;
        match call.operation {
            b"is_alive" => call.return_flag(true),
            b"supports" => naming::read_name(call).and_then(|key| call.return_flag(is_channel_key(&key))),
            b"create_object" => self.create_object(call),
            b"create_channel" => {
                let mut criteria = Criteria::default();
                criteria.set("InsName", &(*call.read_text()?).into()).map_err(|_| Exception::system("BAD_PARAM"))?;
                let channel = self.create(&criteria)?.ok_or(NAME_ALREADY_USED)?;
                give(call, &channel).map(|_| channel.once_stored())
            }
            b"join_channel" => self.find(call)?.ok_or(NOT_FOUND).and_then(|channel| give(call, &channel)),
            b"get_channel" => self.find(call)?.ok_or(DOES_NOT_EXIST).and_then(|channel| give(call, &channel)),
            b"exists" => self.find(call).and_then(|channel| call.return_flag(channel.is_some())),
            b"list_channels" => self.list(call),
            b"delete_all" => {
                let all: Vec<_> = self.registry.channels.lock().values().cloned().collect();
                let made = all.iter().filter(|channel| channel.plan.order.is_some());
                let destroyed = made.fold(None, |last, channel| {
                    self.registry.destroy(channel, call.caller).then_some(channel).or(last)
                });
                Ok(destroyed.map_or(Response::Done, |channel| channel.once_stored()))
            }
            _ => Err(idl::BAD_OPERATION),
        }
    }
}

/// An `EventChannelInfo`.
#[derive(Default)]
struct Info {
    name: String,
    numbers: [u32; 4],
    filter_id: String,
}

impl Entry for Info {
    fn write(&self, writer: &mut Writer<'_>, text: TextEncoding) -> Result<(), Exception> {
        writer.string(text.charset.encode(&self.name)?);
        // Every channel is served under its name, which is what `has_mapper` says.
        self.numbers.into_iter().fold(writer, Writer::u32).u8(1).string(text.charset.encode(&self.filter_id)?);
        Ok(())
    }

    fn bytes(&self) -> usize {
        size_of::<Self>() + self.name.len() + self.filter_id.len()
    }
}
