//! The rest of a long list, which its client fetches with `next_one` and `next_n`.

use std::collections::VecDeque;
use std::sync::Arc;

use bellwire_giop::{Exception, Invocation, ObjectRef, Orb, Response, Servant, TextEncoding, Writer};
use parking_lot::Mutex;

use crate::idl;
use crate::objects;

/// Clients often forget to destroy theirs, so beyond either of these the oldest goes.
const ITERATORS_MAX: usize = 1024;
const BYTES_MAX: usize = 64 << 20;

/// The default is what `next_one` sends when there are no more.
pub(crate) trait Entry: Default + Send + 'static {
    fn write(&self, writer: &mut Writer<'_>, text: TextEncoding) -> Result<(), Exception>;

    /// About the memory that it takes.
    fn bytes(&self) -> usize;
}

type Key = [u8; 16];

pub(crate) struct Iterators {
    orb: Orb,
    /// Oldest first, with their sizes.
    live: Mutex<VecDeque<(Key, usize)>>,
}

struct Rest<T> {
    owner: Arc<Iterators>,
    interface: [&'static str; 1],
    entries: Mutex<VecDeque<T>>,
}

impl Iterators {
    pub(crate) fn new(orb: &Orb) -> Arc<Self> {
        Arc::new(Self { orb: orb.clone(), live: Mutex::default() })
    }

    /// Answers a call that asks for some entries at once, and for an iterator over the rest.
    pub(crate) fn list<T: Entry>(
        self: &Arc<Self>,
        call: &mut Invocation<'_, '_>,
        interface: &'static str,
        mut entries: VecDeque<T>,
    ) -> Result<Response, Exception> {
        let count = entries.len().min(call.arguments.u32()? as usize);
        write_first(call, &mut entries, count)?;
        if entries.is_empty() {
            ObjectRef::write_nil(call.results);
            return Ok(Response::Done);
        }
        let (key, bytes) = (objects::secret()?.to_be_bytes(), entries.iter().map(T::bytes).sum());
        let mut live = self.live.lock();
        let is_crowded = |live: &VecDeque<(Key, usize)>| {
            live.len() >= ITERATORS_MAX || live.iter().map(|(_, bytes)| bytes).sum::<usize>() + bytes > BYTES_MAX
        };
        while is_crowded(&live)
            && let Some((oldest, _)) = live.pop_front()
        {
            self.orb.deactivate(&oldest);
        }
        live.push_back((key, bytes));
        self.orb
            .activate(&key, Arc::new(Rest { owner: self.clone(), interface: [interface], entries: entries.into() }));
        call.return_reference(interface, &key)
    }

    pub(crate) fn close(&self) {
        for (key, _) in self.live.lock().drain(..) {
            self.orb.deactivate(&key);
        }
    }
}

fn write_first<T: Entry>(
    call: &mut Invocation<'_, '_>,
    entries: &mut VecDeque<T>,
    count: usize,
) -> Result<(), Exception> {
    call.results.u32(count as u32);
    entries.drain(..count).try_for_each(|entry| entry.write(call.results, call.text))
}

impl<T: Entry> Servant for Rest<T> {
    fn interfaces(&self) -> &[&str] {
        &self.interface
    }

    fn invoke(self: Arc<Self>, call: &mut Invocation<'_, '_>) -> Result<Response, Exception> {
        let entries = &mut *self.entries.lock();
        match call.operation {
            b"next_one" => {
                call.results.u8((!entries.is_empty()).into());
                entries.pop_front().unwrap_or_default().write(call.results, call.text)?;
            }
            b"next_n" => {
                let wanted =
                    Some(call.arguments.u32()?).filter(|&wanted| wanted > 0).ok_or(Exception::system("BAD_PARAM"))?;
                call.results.u8((!entries.is_empty()).into());
                write_first(call, entries, entries.len().min(wanted as usize))?;
            }
            b"destroy" => {
                self.owner.live.lock().retain(|(key, _)| key != call.key);
                self.owner.orb.deactivate(call.key);
            }
            _ => return Err(idl::BAD_OPERATION),
        }
        Ok(Response::Done)
    }
}
