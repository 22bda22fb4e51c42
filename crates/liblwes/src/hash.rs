//! `struct lwes_hash`, through which programs also read events and ESF files. It gives its keys in
//! the C library's order: by bin, and then as they were added.

use std::ffi::{c_char, c_int, c_void};
use std::ptr::null_mut;

use bellwire_lwes::codec::bin;

use crate::ffi::{Text, guard};

const BINS: c_int = 100;

#[repr(C)]
pub struct Hash {
    bins: *mut c_void,
    total_bins: c_int,
    assigned_entries: c_int,
    entries: Vec<Entry>,
}

struct Entry {
    bin: u32,
    length: u32,
    /// Whoever added it keeps it for as long as it is here.
    key: *const c_char,
    value: *mut c_void,
}

/// Where a key that is missing belongs.
pub struct Vacancy {
    index: usize,
    bin: u32,
    length: u32,
}

#[repr(C)]
pub struct Enumeration {
    index: c_int,
    elements_given: c_int,
    size_at_start: c_int,
    table: *const Hash,
    current: *mut c_void,
}

impl Entry {
    #[inline]
    fn key(&self) -> &[u8] {
        // SAFETY: it was this long when it was added, and is still there.
        unsafe { std::slice::from_raw_parts(self.key.cast(), self.length as usize) }
    }
}

impl Hash {
    pub fn new() -> Self {
        Self { bins: null_mut(), total_bins: BINS, assigned_entries: 0, entries: Vec::with_capacity(32) }
    }

    #[inline]
    fn find(&self, key: &[u8]) -> Result<usize, Vacancy> {
        // Division by a constant is much the quicker.
        let bin = if self.total_bins == BINS { bin(key, BINS as u32) } else { bin(key, self.total_bins as u32) };
        // A datagram from a C emitter has its fields in this order already.
        let in_order = self.entries.last().is_none_or(|last| last.bin <= bin);
        let end = if in_order { self.entries.len() } else { self.entries.partition_point(|entry| entry.bin <= bin) };
        let mut same_bin = (0..end).rev().take_while(|&index| self.entries[index].bin == bin);
        same_bin.find(|&index| self.entries[index].key() == key).ok_or(Vacancy {
            index: end,
            bin,
            length: key.len() as u32,
        })
    }

    #[inline]
    pub fn get(&self, key: &[u8]) -> Result<*mut c_void, Vacancy> {
        self.find(key).map(|index| self.entries[index].value)
    }

    /// # Safety
    /// `key` is the one that `vacancy` was just found for, with a NUL, and lasts while it is in the table.
    #[inline]
    pub unsafe fn fill(&mut self, Vacancy { index, bin, length }: Vacancy, key: *const c_char, value: *mut c_void) {
        self.entries.insert(index, Entry { bin, length, key, value });
        self.assigned_entries += 1;
    }

    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&[u8], *mut c_void)> {
        self.entries.iter().map(|entry| (entry.key(), entry.value))
    }
}

impl Enumeration {
    pub fn next(&mut self) -> Option<(*const c_char, *mut c_void)> {
        // SAFETY: a table outlives its enumerations.
        let table = unsafe { self.table.as_ref() }?;
        // Programs empty a table by removing each key as it is given.
        let removed = (self.size_at_start - table.assigned_entries).max(0);
        let entry = table.entries.get(usize::try_from(self.elements_given - removed).ok()?)?;
        self.elements_given += 1;
        Some((entry.key, entry.value))
    }
}

#[unsafe(no_mangle)]
extern "C" fn lwes_hash_create() -> Option<Box<Hash>> {
    lwes_hash_create_with_bins(BINS)
}

#[unsafe(no_mangle)]
extern "C" fn lwes_hash_create_with_bins(total_bins: c_int) -> Option<Box<Hash>> {
    guard(None, || Some((total_bins > 0).then(|| Box::new(Hash { total_bins, ..Hash::new() }))))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn lwes_hash_destroy(table: *mut Hash) -> c_int {
    // SAFETY: it is null, or came from `lwes_hash_create`.
    guard(-1, || unsafe { table.as_ref()?.entries.is_empty().then(|| drop(Box::from_raw(table))).map(|()| 0) })
}

#[unsafe(no_mangle)]
extern "C" fn lwes_hash_is_empty(table: Option<&Hash>) -> c_int {
    (lwes_hash_size(table) == 0).into()
}

#[unsafe(no_mangle)]
extern "C" fn lwes_hash_size(table: Option<&Hash>) -> c_int {
    table.map_or(0, |table| table.assigned_entries)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn lwes_hash_put(table: Option<&mut Hash>, key: Text<'_>, value: *mut c_void) -> *mut c_void {
    guard(value, || {
        let table = table?;
        match table.find(key.bytes()?) {
            Ok(index) => return Some(std::mem::replace(&mut table.entries[index].value, value)),
            // SAFETY: the caller keeps the key.
            Err(vacancy) => unsafe { table.fill(vacancy, key.pointer()?, value) },
        }
        Some(null_mut())
    })
}

#[unsafe(no_mangle)]
extern "C" fn lwes_hash_get(table: Option<&Hash>, key: Text<'_>) -> *mut c_void {
    guard(null_mut(), || table?.get(key.bytes()?).ok())
}

#[unsafe(no_mangle)]
extern "C" fn lwes_hash_remove(table: Option<&mut Hash>, key: Text<'_>) -> *mut c_void {
    guard(null_mut(), || {
        let table = table?;
        let index = table.find(key.bytes()?).ok()?;
        table.assigned_entries -= 1;
        Some(table.entries.remove(index).value)
    })
}

#[unsafe(no_mangle)]
extern "C" fn lwes_hash_contains_key(table: Option<&Hash>, key: Text<'_>) -> c_int {
    guard(0, || Some(table?.find(key.bytes()?).is_ok().into()))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn lwes_hash_keys(table: *const Hash, keys: *mut Enumeration) -> c_int {
    // SAFETY: each is null or valid, though `keys` may hold nothing yet.
    guard(0, || unsafe {
        let size_at_start = table.as_ref().filter(|_| !keys.is_null())?.assigned_entries;
        keys.write(Enumeration { index: 0, elements_given: 0, size_at_start, table, current: null_mut() });
        Some(1)
    })
}

#[unsafe(no_mangle)]
extern "C" fn lwes_hash_enumeration_has_more_elements(keys: Option<&Enumeration>) -> c_int {
    keys.is_some_and(|keys| keys.elements_given < keys.size_at_start).into()
}

#[unsafe(no_mangle)]
extern "C" fn lwes_hash_enumeration_next_element(keys: Option<&mut Enumeration>) -> *const c_char {
    guard(std::ptr::null(), || Some(keys?.next()?.0))
}

/// A copy of `text` with a NUL, which lasts as long as `arena`.
#[inline]
pub fn keep(text: &[u8], arena: &bumpalo::Bump) -> *const c_char {
    let place = arena.alloc_layout(std::alloc::Layout::array::<u8>(text.len() + 1).expect("it is in memory already"));
    // SAFETY: there is room for it and the NUL.
    unsafe { crate::layout::store(bellwire_lwes::Item::Text(text), place.as_ptr().cast()) };
    place.as_ptr().cast()
}
