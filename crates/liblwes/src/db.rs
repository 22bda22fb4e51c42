//! `struct lwes_event_type_db`: an ESF file, as tables that programs can read and add to.

use std::ffi::{OsStr, c_int};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;

use bellwire_lwes::esf::{EsfError, META_EVENT};
use bellwire_lwes::{Esf, Shape, Type};
use bumpalo::Bump;

use crate::ffi::{Text, guard};
use crate::hash::{Hash, keep};
use crate::types::{lwes_string_to_type, type_of};

#[unsafe(no_mangle)]
static ATTRIBUTE_OPTIONAL: i32 = 0;
#[unsafe(no_mangle)]
static ATTRIBUTE_REQUIRED: i32 = 1;
#[unsafe(no_mangle)]
static ATTRIBUTE_ARRAYED: i32 = 2;
#[unsafe(no_mangle)]
static ATTRIBUTE_NULLABLE: i32 = 4;

#[repr(C)]
pub struct Db {
    path: [u8; libc::FILENAME_MAX as usize],
    /// Of a `Hash` for each event, which it owns. Those are of `Declaration`s in the arena.
    events: Box<Hash>,
    arena: Bump,
}

#[repr(C)]
pub struct Declaration {
    array_size: i16,
    string_size: i16,
    flags: i32,
    pub token: u8,
}

impl Db {
    fn load(path: &[u8]) -> Result<Box<Self>, EsfError> {
        let esf = Esf::load(OsStr::from_bytes(path))?;
        let mut db = Box::new(Self { path: [0; _], events: Box::new(Hash::new()), arena: Bump::new() });
        let _ = (&mut db.path[..libc::FILENAME_MAX as usize - 1]).write(path);
        for (event, fields) in &esf.events {
            db.add_event(event.as_bytes());
            for field in fields.values() {
                let size = |limit: Option<usize>| limit.map(|limit| limit.try_into().unwrap_or(i16::MAX));
                let is_array = field.kind.shape != Shape::One;
                let declaration = Declaration {
                    array_size: size(field.items_max).unwrap_or(-i16::from(is_array)),
                    string_size: size(field.text_bytes_max).unwrap_or(0),
                    flags: i32::from(field.required) * ATTRIBUTE_REQUIRED
                        + i32::from(field.nullable) * ATTRIBUTE_NULLABLE,
                    token: field.kind.token(),
                };
                db.add_field(event.as_bytes(), field.name.as_bytes(), declaration);
            }
        }
        Ok(db)
    }

    fn add_event(&mut self, name: &[u8]) -> Option<c_int> {
        let vacancy = self.events.get(name).err()?;
        // SAFETY: the arena lasts as long as the table.
        unsafe { self.events.fill(vacancy, keep(name, &self.arena), Box::into_raw(Box::new(Hash::new())).cast()) };
        Some(0)
    }

    fn add_field(&mut self, event: &[u8], name: &[u8], mut declaration: Declaration) -> Option<c_int> {
        if let Some(kind @ Type { shape: Shape::One, .. }) = type_of(declaration.token.into()) {
            if declaration.flags & ATTRIBUTE_NULLABLE != 0 {
                declaration.token = Type { shape: Shape::Nullable, ..kind }.token();
            } else if declaration.array_size != 0 {
                declaration.token = Type { shape: Shape::Array, ..kind }.token();
            }
        }
        // SAFETY: the events' values are tables, and the arena lasts as long as they do.
        unsafe {
            let fields = &mut *self.events.get(event).ok()?.cast::<Hash>();
            let declaration: *mut Declaration = self.arena.alloc(declaration);
            fields.fill(fields.get(name).err()?, keep(name, &self.arena), declaration.cast());
        }
        Some(0)
    }

    pub fn declaration(&self, event: &[u8], field: &[u8]) -> Option<&Declaration> {
        // SAFETY: the events' values are tables of declarations.
        let within = |event| unsafe {
            (*self.events.get(event).ok()?.cast::<Hash>()).get(field).ok()?.cast::<Declaration>().as_ref()
        };
        within(event).or_else(|| within(META_EVENT.as_bytes()))
    }
}

impl Drop for Db {
    fn drop(&mut self) {
        for (_, fields) in self.events.iter() {
            // SAFETY: each came from a box in `add_event`.
            drop(unsafe { Box::from_raw(fields.cast::<Hash>()) });
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn lwes_event_type_db_create(path: Text<'_>) -> Option<Box<Db>> {
    guard(None, || Some(Db::load(path.bytes()?).inspect_err(|error| eprintln!("{}", error.for_c_tools())).ok()))
}

#[unsafe(no_mangle)]
extern "C" fn lwes_event_type_db_destroy(db: Option<Box<Db>>) -> c_int {
    guard(0, || db.map(drop).and(None))
}

#[unsafe(no_mangle)]
extern "C" fn lwes_event_type_db_add_event(db: Option<&mut Db>, event: Text<'_>) -> c_int {
    guard(-4, || db?.add_event(event.bytes()?))
}

#[unsafe(no_mangle)]
extern "C" fn lwes_event_type_db_add_attribute(
    db: Option<&mut Db>,
    event: Text<'_>,
    field: Text<'_>,
    kind: Text<'_>,
) -> c_int {
    lwes_event_type_db_add_attribute_ex(db, event, field, kind, 0, 0, 0)
}

#[unsafe(no_mangle)]
extern "C" fn lwes_event_type_db_add_attribute_ex(
    db: Option<&mut Db>,
    event: Text<'_>,
    field: Text<'_>,
    kind: Text<'_>,
    flags: i32,
    array_size: i16,
    string_size: i16,
) -> c_int {
    let declaration = Declaration { array_size, string_size, flags, token: lwes_string_to_type(kind) as u8 };
    guard(-4, || db?.add_field(event.bytes()?, field.bytes()?, declaration))
}

#[unsafe(no_mangle)]
extern "C" fn lwes_event_type_db_check_for_event(db: Option<&Db>, event: Text<'_>) -> c_int {
    guard(0, || Some(db?.events.get(event.bytes()?).is_ok().into()))
}

#[unsafe(no_mangle)]
extern "C" fn lwes_event_type_db_lookup_attr<'a>(
    db: Option<&'a Db>,
    field: Text<'_>,
    event: Text<'_>,
) -> Option<&'a Declaration> {
    guard(None, || Some(db?.declaration(event.bytes()?, field.bytes()?)))
}

#[unsafe(no_mangle)]
extern "C" fn lwes_event_type_db_check_for_attribute(db: Option<&Db>, field: Text<'_>, event: Text<'_>) -> c_int {
    lwes_event_type_db_lookup_attr(db, field, event).is_some().into()
}

#[unsafe(no_mangle)]
extern "C" fn lwes_event_type_db_check_for_type(db: Option<&Db>, token: u8, field: Text<'_>, event: Text<'_>) -> c_int {
    lwes_event_type_db_lookup_attr(db, field, event).is_some_and(|declaration| declaration.token == token).into()
}
