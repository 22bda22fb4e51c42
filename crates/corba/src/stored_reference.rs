//! Object references as they are stored. This is part of the store's format.

use bellwire_giop::{ObjectRef, Reader, Writer};
use serde::{Deserialize, Serialize};

/// A reference in little-endian CDR.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct StoredReference(Vec<u8>);

impl StoredReference {
    pub(crate) fn of(reference: Option<&ObjectRef>) -> Self {
        let mut bytes = Vec::new();
        write_reference(&mut Writer::new(&mut bytes, true, 0), reference);
        Self(bytes)
    }

    pub(crate) fn get(&self) -> Option<ObjectRef> {
        ObjectRef::read(&mut Reader::new(&self.0, true, 0)).ok()?
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }
}

pub(crate) fn write_reference(writer: &mut Writer<'_>, reference: Option<&ObjectRef>) {
    match reference {
        Some(reference) => reference.write(writer),
        None => ObjectRef::write_nil(writer),
    }
}
