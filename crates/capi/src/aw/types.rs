//! What a client knows of each event type, worked out once.

use std::sync::Arc;

use bellwire_aw::{EventType, Shape, names};
use bellwire_core::value::{Value, binary};
use foldhash::HashMap;

use super::clients::Session;
use super::error::{Code, Outcome};
use crate::handles::Handle;

/// A client that has met this many forgets them all. With no definitions, a program may make up any number.
const REMEMBERED_MAX: usize = 4096;

pub struct Type {
    pub name: String,
    pub subject: String,
    /// The client that the rest is true for, or null.
    pub client: Handle,
    /// It is `None` for a type that is not checked.
    pub definition: Option<Arc<EventType>>,
    /// The fields of a new event.
    pub blank: Vec<u8>,
    pub is_guaranteed: bool,
    pub may_publish: bool,
    pub may_subscribe: bool,
}

#[derive(Default)]
pub struct Types {
    by_name: HashMap<String, Arc<Type>>,
    by_subject: HashMap<String, Arc<Type>>,
}

impl Type {
    /// With no definition or permissions, and whatever its name is.
    pub fn bare(name: &str) -> Self {
        Self {
            name: name.into(),
            subject: names::subject(names::SUBJECT_PREFIX, name),
            client: Handle::default(),
            definition: None,
            blank: Vec::new(),
            is_guaranteed: false,
            may_publish: false,
            may_subscribe: false,
        }
    }

    pub fn named(name: &str) -> Outcome<Self> {
        let invalid = || Code::InvalidEventTypeName.because(format_args!("{name:?} is no event type's name"));
        names::is_type(name).then(|| Self::bare(name)).ok_or_else(invalid)
    }

    pub fn shape(&self) -> Option<&Shape> {
        self.definition.as_ref().map(|definition| &definition.fields)
    }
}

impl Session {
    #[inline]
    pub fn type_named(&self, name: &str) -> Outcome<Arc<Type>> {
        let known = self.types.lock().by_name.get(name).cloned();
        known.map_or_else(|| self.learn(name), Ok)
    }

    /// The type that is published on `subject`, if the client has met it.
    pub fn type_on(&self, subject: &str) -> Option<Arc<Type>> {
        self.types.lock().by_subject.get(subject).cloned()
    }

    #[cold]
    fn learn(&self, name: &str) -> Outcome<Arc<Type>> {
        let (bare, definition) = (Type::named(name)?, self.definition(name)?.cloned());
        let known = Arc::new(Type {
            client: self.handle,
            blank: match definition.as_ref().map(|definition| definition.fields.blank()) {
                Some(Value::Fields(fields)) => binary::encode(&fields),
                _ => Vec::new(),
            },
            definition,
            is_guaranteed: self.definitions.is_guaranteed(name),
            may_publish: covers(&self.group.publish, name),
            may_subscribe: covers(&self.group.subscribe, name),
            ..bare
        });
        let types = &mut *self.types.lock();
        if types.by_name.len() >= REMEMBERED_MAX {
            *types = Types::default();
        }
        types.by_name.insert(name.into(), known.clone());
        types.by_subject.insert(known.subject.clone(), known.clone());
        Ok(known)
    }
}

/// Whether a group's `list` has the type or wildcard.
pub fn covers(list: &[String], name: &str) -> bool {
    list.iter().any(|allowed| names::covers(allowed, name))
}
