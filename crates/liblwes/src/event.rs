//! `struct lwes_event`: its life, its name and its table of fields.

use std::alloc::Layout;
use std::ffi::{c_char, c_int};

use bellwire_lwes::codec::ENCODING;
use bellwire_lwes::{Item, Scalar, Type};
use bumpalo::Bump;

use crate::accessors::get_one;
use crate::db::Db;
use crate::ffi::{Text, guard};
use crate::hash::{Enumeration, Hash, keep, lwes_hash_keys};
use crate::layout::{self, Attribute, Items};
use crate::types::{Token, UNDEFINED};

/// Enough for a typical event, and small enough for the allocator's quickest path.
const ARENA_BYTES: usize = 960;

#[repr(C)]
pub struct Event {
    name: *const c_char,
    pub count: u16,
    db: *const Db,
    /// Of `Slot`s in the arena.
    table: Box<Hash>,
    arena: Bump,
    /// The values of fields that were set again. The arena frees nothing, and some programs set one event for ever.
    replacements: Vec<Vec<u64>>,
}

#[repr(C)]
struct Slot {
    attribute: Attribute,
    replacement: Option<usize>,
}

impl Event {
    #[inline]
    pub fn name(&self) -> Option<&[u8]> {
        // SAFETY: it is null or in the arena.
        unsafe { Text::at(self.name) }.bytes()
    }

    /// Unless it has one.
    #[inline]
    pub fn set_name(&mut self, name: &[u8]) -> Option<()> {
        self.name.is_null().then(|| self.name = keep(name, &self.arena))
    }

    #[inline]
    pub fn get(&self, name: &[u8]) -> Option<&Attribute> {
        // SAFETY: a slot starts with its attribute.
        unsafe { self.table.get(name).ok()?.cast::<Attribute>().as_ref() }
    }

    /// In the C library's order.
    #[inline]
    pub fn fields(&self) -> impl ExactSizeIterator<Item = (&[u8], &Attribute)> {
        // SAFETY: a slot starts with its attribute.
        self.table.iter().map(|(name, slot)| (name, unsafe { &*slot.cast::<Attribute>() }))
    }

    /// Returns the count of fields, or the C library's code for the failure.
    #[inline(always)]
    pub fn set<'a>(&mut self, name: &[u8], kind: Type, items: impl Items<'a>) -> c_int {
        // SAFETY: the caller keeps a database for as long as its events.
        if let Some(db) = unsafe { self.db.as_ref() } {
            match db.declaration(self.name().unwrap_or_default(), name) {
                None => return -1,
                Some(declaration) if declaration.token != kind.token() => return -2,
                Some(_) => {}
            }
        }
        match self.table.get(name) {
            Ok(slot) => self.replace(slot.cast(), kind, items),
            Err(_) if self.count == u16::MAX => None,
            Err(vacancy) => {
                let allocate =
                    |words| self.arena.alloc_layout(Layout::array::<u64>(words).expect("it is in memory already"));
                // SAFETY: the arena gives what is asked for, and lasts as long as the table.
                unsafe {
                    layout::copy(kind, items, |words| allocate(words).as_ptr().cast()).map(|attribute| {
                        let slot: *mut Slot = self.arena.alloc(Slot { attribute, replacement: None });
                        self.table.fill(vacancy, keep(name, &self.arena), slot.cast());
                        self.count += 1;
                    })
                }
            }
        }
        .map_or(-3, |()| self.count.into())
    }

    /// The new items may be part of the old value, so that is freed last.
    #[inline(never)]
    fn replace<'a>(&mut self, slot: *mut Slot, kind: Type, items: impl Items<'a>) -> Option<()> {
        let mut memory = Vec::new();
        let allocate = |words| {
            memory.reserve_exact(words);
            memory.as_mut_ptr()
        };
        // SAFETY: the vector has the room, and the slot is in the arena.
        let (attribute, slot) = unsafe { (layout::copy(kind, items, allocate)?, &mut *slot) };
        let index = *slot.replacement.get_or_insert_with(|| {
            self.replacements.push(Vec::new());
            self.replacements.len() - 1
        });
        (slot.attribute, self.replacements[index]) = (attribute, memory);
        Some(())
    }
}

#[unsafe(no_mangle)]
extern "C" fn lwes_event_create_no_name(db: *const Db) -> Option<Box<Event>> {
    guard(None, || {
        let (table, arena) = (Box::new(Hash::new()), Bump::with_capacity(ARENA_BYTES));
        Some(Some(Box::new(Event { name: std::ptr::null(), count: 0, db, table, arena, replacements: Vec::new() })))
    })
}

#[unsafe(no_mangle)]
extern "C" fn lwes_event_create(db: *const Db, name: Text<'_>) -> Option<Box<Event>> {
    let mut event = lwes_event_create_no_name(db)?;
    (lwes_event_set_name(Some(&mut event), name) == 0).then_some(event)
}

#[unsafe(no_mangle)]
extern "C" fn lwes_event_create_with_encoding(db: *const Db, name: Text<'_>, encoding: i16) -> Option<Box<Event>> {
    let mut event = lwes_event_create(db, name)?;
    (lwes_event_set_encoding(Some(&mut event), encoding) >= 0).then_some(event)
}

#[unsafe(no_mangle)]
extern "C" fn lwes_event_destroy(event: Option<Box<Event>>) -> c_int {
    guard(0, || event.map(drop).and(None))
}

#[unsafe(no_mangle)]
extern "C" fn lwes_event_set_name(event: Option<&mut Event>, name: Text<'_>) -> c_int {
    guard(-1, || event?.set_name(name.bytes()?).map(|()| 0))
}

#[unsafe(no_mangle)]
extern "C" fn lwes_event_get_name(event: Option<&Event>, name: Option<&mut *const c_char>) -> c_int {
    event.zip(name).map(|(event, name)| *name = event.name).map_or(-1, |()| 0)
}

#[unsafe(no_mangle)]
extern "C" fn lwes_event_get_number_of_attributes(event: Option<&Event>, count: Option<&mut u16>) -> c_int {
    event.zip(count).map(|(event, count)| *count = event.count).map_or(-1, |()| 0)
}

#[unsafe(no_mangle)]
extern "C" fn lwes_event_set_encoding(event: Option<&mut Event>, encoding: i16) -> c_int {
    let unset = event.filter(|event| lwes_event_get_encoding(Some(event), Some(&mut 0)) < 0);
    guard(-1, || Some(unset?.set(ENCODING, Scalar::I16.into(), std::iter::once(Some(Item::I16(encoding))))))
}

#[unsafe(no_mangle)]
extern "C" fn lwes_event_get_encoding(event: Option<&Event>, encoding: Option<&mut i16>) -> c_int {
    get_one(event, Text::of(c"enc"), Scalar::I16, encoding)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn lwes_event_keys(event: Option<&Event>, keys: *mut Enumeration) -> c_int {
    // SAFETY: both are null or valid.
    unsafe { lwes_hash_keys(event.map_or(std::ptr::null(), |event| &raw const *event.table), keys) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn lwes_event_enumeration_next_element(
    keys: Option<&mut Enumeration>,
    name: Option<&mut *const c_char>,
    token: Option<&mut Token>,
) -> c_int {
    guard(0, || {
        let next = keys?.next();
        // SAFETY: it enumerates an event, whose slots start with their attributes.
        let found = next.map(|(key, slot)| (key, unsafe { (*slot.cast::<Attribute>()).token.into() }));
        (*name?, *token?) = found.unwrap_or((std::ptr::null(), UNDEFINED));
        Some(found.is_some().into())
    })
}
