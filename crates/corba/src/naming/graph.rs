//! The naming contexts and their bindings, in memory and on disk.

use std::collections::BTreeMap;

use bellwire_giop::{Exception, Response};
use bellwire_store::{Notebook, Store};
use serde::{Deserialize, Serialize};

use super::Component;
use crate::objects::once_stored;
use crate::stored_reference::StoredReference;

pub(super) type ContextId = u128;
pub(super) const ROOT: ContextId = 0;

const COMPONENT_BYTES_MAX: usize = 4096;
const BYTES_MAX: usize = 256 << 20;
const FULL: Exception = Exception::because("IMP_LIMIT", "the naming service has too many bindings");

/// This is part of the store's format, as is [`Note`].
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Target {
    Object(StoredReference),
    /// A context of another naming service.
    Foreign(StoredReference),
    Context(ContextId),
    /// One of the broker's own objects. It is bound anew at each start, so it is not stored.
    Own {
        interface: String,
        key: String,
    },
}

/// A context is kept under its id, and a binding under that and its name.
#[derive(Serialize, Deserialize)]
enum Note {
    Context(ContextId),
    Binding(ContextId, Component, Target),
}

pub(super) type Bindings = BTreeMap<Component, Target>;

pub(super) struct Graph {
    contexts: BTreeMap<ContextId, Bindings>,
    notebook: Notebook,
    /// Bindings and contexts, with the bindings' bytes.
    count: usize,
    count_max: usize,
    bytes: usize,
}

impl Target {
    pub(super) fn is_context(&self) -> bool {
        matches!(self, Self::Foreign(_) | Self::Context(_))
    }
}

/// The store has a copy of a binding, under a key that repeats its name.
fn bytes_of(component: &Component, target: &Target) -> usize {
    let reference =
        if let Target::Object(reference) | Target::Foreign(reference) = target { reference.len() } else { 0 };
    3 * (component.id.len() + component.kind.len()) + 2 * reference
}

fn key_of(context: ContextId, Component { id, kind }: &Component) -> Vec<u8> {
    [&context.to_be_bytes()[..], &(id.len() as u32).to_be_bytes(), id.as_bytes(), kind.as_bytes()].concat()
}

impl Graph {
    pub(super) fn open(store: &Store, count_max: usize) -> Self {
        let (contexts, notebook) = ([(ROOT, Bindings::new())].into(), store.notebook("CORBA names"));
        let mut graph = Self { contexts, notebook, count: 0, count_max, bytes: 0 };
        for (_, note) in graph.notebook.read() {
            graph.count += 1;
            match note {
                Note::Context(id) => _ = graph.contexts.entry(id).or_default(),
                Note::Binding(context, component, target) => {
                    graph.bytes += bytes_of(&component, &target);
                    graph.contexts.entry(context).or_default().insert(component, target);
                }
            }
        }
        graph
    }

    pub(super) fn contexts(&self) -> impl Iterator<Item = ContextId> {
        self.contexts.keys().copied()
    }

    pub(super) fn bindings(&self, context: ContextId) -> Option<&Bindings> {
        self.contexts.get(&context)
    }

    /// Checks that there is room for `count` more bindings or contexts, one of which is `component`.
    pub(super) fn make_room(&self, count: usize, component: Option<&Component>) -> Result<(), Exception> {
        if component.is_some_and(|Component { id, kind }| id.len() + kind.len() > COMPONENT_BYTES_MAX) {
            return Err(Exception::because("IMP_LIMIT", "a name's component is too long"));
        }
        if self.count + count > self.count_max || self.bytes > BYTES_MAX { Err(FULL) } else { Ok(()) }
    }

    pub(super) fn add_context(&mut self, id: ContextId) {
        self.contexts.insert(id, Bindings::new());
        self.count += 1;
        self.notebook.write(&id.to_be_bytes(), Some(&Note::Context(id)));
    }

    /// It is empty. Bindings to it stay, as the standard has it.
    pub(super) fn remove_context(&mut self, id: ContextId) {
        self.count -= self.contexts.remove(&id).iter().count();
        self.notebook.write::<Note>(&id.to_be_bytes(), None);
    }

    /// Sets a binding, or with `None` removes it.
    pub(super) fn set(&mut self, context: ContextId, component: &Component, target: Option<Target>) {
        let Some(bindings) = self.contexts.get_mut(&context) else { return };
        if let Some(old) = bindings.remove(component) {
            (self.count, self.bytes) = (self.count - 1, self.bytes - bytes_of(component, &old));
        }
        if let Some(new) = &target {
            (self.count, self.bytes) = (self.count + 1, self.bytes + bytes_of(component, new));
            bindings.insert(component.clone(), new.clone());
        }
        let stored = target.filter(|target| !matches!(target, Target::Own { .. }));
        self.notebook.write(
            &key_of(context, component),
            stored.map(|target| Note::Binding(context, component.clone(), target)).as_ref(),
        );
    }

    /// The reply to an operation that has changed it.
    pub(super) fn once_stored(&self) -> Response {
        if self.notebook.has_disk() { once_stored(self.notebook.sync()) } else { Response::Done }
    }
}
