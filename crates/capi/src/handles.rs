//! What C holds in place of pointers, so that one that has been deleted is known for that.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use parking_lot::Mutex;

const FIRST_CHUNK: usize = 64;
const PLACE_BITS: u32 = if usize::BITS > 32 { 32 } else { 20 };

/// A place in a [`Table`], and how often that has been used. Zero is null.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct Handle(usize);

/// Slots never move or go, so finding one takes no lock.
pub struct Table<T> {
    /// Each is twice the size of the one before.
    chunks: [OnceLock<Box<[Slot<T>]>>; 26],
    /// The handles to give next, and how many places have ever been used.
    free: Mutex<(Vec<Handle>, usize)>,
    /// It sets apart the handles of different tables.
    first_generation: usize,
}

struct Slot<T> {
    value: Mutex<Option<(Handle, T)>>,
    bell: AtomicU32,
}

impl<T> Table<T> {
    pub const fn new(number: usize) -> Self {
        let first_generation = number << (usize::BITS - PLACE_BITS - 3);
        Self { chunks: [const { OnceLock::new() }; _], free: Mutex::new((Vec::new(), 0)), first_generation }
    }

    fn locate(handle: Handle) -> Option<(usize, usize)> {
        let place = (handle.0 & ((1 << PLACE_BITS) - 1)).checked_sub(1)? + FIRST_CHUNK;
        let chunk = (place / FIRST_CHUNK).ilog2() as usize;
        Some((chunk, place - (FIRST_CHUNK << chunk)))
    }

    fn slot(&self, handle: Handle) -> Option<&Slot<T>> {
        let (chunk, place) = Self::locate(handle)?;
        self.chunks.get(chunk)?.get()?.get(place)
    }

    pub fn insert_with(&'static self, make: impl FnOnce(Handle, &'static AtomicU32) -> T) -> Handle {
        let handle = {
            let (free, used) = &mut *self.free.lock();
            free.pop().unwrap_or_else(|| {
                *used += 1;
                Handle(self.first_generation << PLACE_BITS | *used)
            })
        };
        let (chunk, place) = Self::locate(handle).expect("memory runs out before the places do");
        let empty = |_| Slot { value: Mutex::new(None), bell: AtomicU32::new(0) };
        let slot = &self.chunks[chunk].get_or_init(|| (0..FIRST_CHUNK << chunk).map(empty).collect())[place];
        slot.bell.store(0, Relaxed);
        *slot.value.lock() = Some((handle, make(handle, &slot.bell)));
        handle
    }

    pub fn insert(&'static self, value: T) -> Handle {
        self.insert_with(|_, _| value)
    }

    /// `work` must not use the same handle, or call the program.
    pub fn with<R>(&self, handle: Handle, work: impl FnOnce(&mut T) -> R) -> Option<R> {
        self.slot(handle)?.value.lock().as_mut().filter(|(owner, _)| *owner == handle).map(|(_, value)| work(value))
    }

    pub fn remove(&self, handle: Handle) -> Option<T> {
        let (_, value) = self.slot(handle)?.value.lock().take_if(|(owner, _)| *owner == handle)?;
        self.free.lock().0.push(Handle(handle.0.wrapping_add(1 << PLACE_BITS)));
        Some(value)
    }

    /// The word that goes with a handle, unless that is surely stale. It may be asked for in a signal handler.
    pub fn bell(&self, handle: Handle) -> Option<&AtomicU32> {
        let slot = self.slot(handle)?;
        let is_live = |value: &Option<(Handle, T)>| value.as_ref().is_some_and(|(owner, _)| *owner == handle);
        slot.value.try_lock().is_none_or(|value| is_live(&value)).then_some(&slot.bell)
    }

    pub fn values(&self) -> Vec<T>
    where
        T: Clone,
    {
        let slots = self.chunks.iter().map_while(OnceLock::get).flatten();
        slots.filter_map(|slot| Some(slot.value.lock().as_ref()?.1.clone())).collect()
    }
}
