//! What a client may ask of a new channel.

use std::sync::Arc;
use std::time::Duration;

use bellwire_core::Event;
use bellwire_core::filter::{Selector, Undecided};
use bellwire_core::value::Value;
use bellwire_giop::any::{self, Encoder, Layout};
use bellwire_giop::{Charset, TextEncoding, WideForm};
use serde::{Deserialize, Serialize};

use crate::events::channel::{ChannelOptions, FactoryOrder, Plan};
use crate::events::registry::is_channel_name;

/// `CORBA::TCKind`, without the `tk_`.
const KINDS: &str = "null void short long ushort ulong float double boolean char octet any TypeCode Principal objref \
    struct union enum string sequence array alias except longlong ulonglong longdouble wchar wstring fixed value \
    value_box native abstract_interface local_interface";

/// This is part of the store's format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Criteria {
    pub(crate) name: Option<String>,
    pub(crate) queue_length: Option<u32>,
    pub(crate) pull_consumers: Option<u32>,
    pub(crate) pull_retry_ms: Option<u32>,
    /// It is only reported.
    pub(crate) cycle_ns: Option<u32>,
    pub(crate) filter: TypeFilter,
    /// Whether it came from omniEvents' journal, so that references from there must reach it.
    pub(crate) was_imported: bool,
}

/// Passes the events whose top-level type has this id and kind.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct TypeFilter {
    pub(crate) id: Option<String>,
    kind: Option<u32>,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Unfit {
    Invalid,
    CannotMeet,
}

impl Criteria {
    /// Takes one criterion. As in omniEvents, one that is unknown, zero or empty changes nothing.
    pub(crate) fn set(&mut self, criterion: &str, value: &Value) -> Result<(), Unfit> {
        let number = || if let Value::U32(number) = *value { Ok(number) } else { Err(Unfit::Invalid) };
        let positive = || number().map(|number| Some(number).filter(|&number| number > 0));
        let text = || value.as_text().ok_or(Unfit::Invalid).map(|text| (!text.is_empty()).then(|| text.to_owned()));
        match criterion {
            "InsName" => {
                self.name =
                    text()?.map(|name| is_channel_name(&name).then_some(name).ok_or(Unfit::Invalid)).transpose()?
            }
            "MaxQueueLength" => self.queue_length = positive()?,
            "MaxNumProxies" => self.pull_consumers = positive()?,
            "CyclePeriod_ns" => self.cycle_ns = positive()?,
            "PullRetryPeriod_ms" => self.pull_retry_ms = Some(positive()?.ok_or(Unfit::CannotMeet)?),
            "PullRetryPeriod" => {
                _ = self.pull_retry_ms.get_or_insert(positive()?.ok_or(Unfit::CannotMeet)?.saturating_mul(1000))
            }
            "FilterId" => {
                self.filter.id = text()?.map(|id| (id.len() <= 1024).then_some(id).ok_or(Unfit::Invalid)).transpose()?
            }
            "FilterKind" => {
                let named = value.as_text().and_then(|name| name.strip_prefix("tk_"));
                let kind = KINDS.split(' ').zip(0..).find(|&(name, kind)| named == Some(name) || number() == Ok(kind));
                self.filter.kind = Some(kind.ok_or(Unfit::Invalid)?.1);
            }
            _ => {}
        }
        Ok(())
    }

    /// `options` are those that no criterion has changed.
    pub(crate) fn plan(self, name: &str, mut options: ChannelOptions) -> Plan {
        options.proxy_queue.events = self.queue_length.map(|length| length as usize).or(options.proxy_queue.events);
        options.pull_consumers_max = self.pull_consumers.map_or(options.pull_consumers_max, |most| most as usize);
        options.pull_retry = self.pull_retry_ms.map_or(options.pull_retry, |pause| Duration::from_millis(pause.into()));
        Plan {
            options,
            alias: self.was_imported.then(|| [b"\xFF", name.as_bytes(), b"\0EventChannel"].concat()),
            filter: (self.filter != TypeFilter::default()).then(|| Arc::new(self.filter.clone()) as _),
            order: Some(FactoryOrder {
                cycle_ns: self.cycle_ns.unwrap_or(0),
                filter_id: self.filter.id.unwrap_or_default(),
            }),
            ..Plan::default()
        }
    }
}

impl TypeFilter {
    fn passes(&self, body: &[u8], layout: Layout) -> bool {
        any::top_type(body, layout).is_some_and(|(kind, id)| {
            self.kind.is_none_or(|wanted| wanted == kind)
                && self.id.as_ref().is_none_or(|wanted| wanted.as_bytes() == id)
        })
    }
}

/// An event of another protocol is judged by the type that it would arrive with.
impl Selector for TypeFilter {
    fn selects<'v>(&self, event: &Event<'_>, body: &dyn Fn() -> Option<&'v Value>) -> Result<bool, Undecided> {
        let text = TextEncoding { charset: Charset::Utf8, wide: Some(WideForm::Bytes) };
        Ok(match Layout::of(event.format) {
            Some(layout) => self.passes(event.body, layout),
            None => Encoder::any(body().ok_or(Undecided)?, None, text)
                .is_ok_and(|made| self.passes(&made, Encoder::layout(text))),
        })
    }
}
