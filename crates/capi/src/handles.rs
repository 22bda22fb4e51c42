//! What C holds in place of pointers, so that one that has been deleted is known for that.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

/// Every call takes several of these locks, none for long and hardly ever against another thread.
/// This kind costs one atomic operation, where a sleeping one costs two.
pub type Mutex<T> = spin::mutex::SpinMutex<T, Backoff>;

pub struct Backoff;

impl spin::RelaxStrategy for Backoff {
    /// It sleeps now and then, or a real-time thread would never let a lesser one finish with the lock.
    #[cold]
    fn relax() {
        if fastrand::u8(..) == 0 { std::thread::sleep(Duration::from_micros(1)) } else { std::hint::spin_loop() }
    }
}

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

    #[inline(always)]
    pub fn insert_with(&'static self, make: impl FnOnce(Handle, &'static AtomicU32) -> T) -> Handle {
        let (handle, slot) = self.vacancy();
        slot.value.lock().get_or_insert_with(|| (handle, make(handle, &slot.bell)));
        handle
    }

    /// Inserts the default value, and lets `fill` change it.
    #[inline(always)]
    pub fn insert_and(&'static self, fill: impl FnOnce(&mut T)) -> Handle
    where
        T: Default,
    {
        let (handle, slot) = self.vacancy();
        fill(&mut slot.value.lock().get_or_insert_with(|| (handle, T::default())).1);
        handle
    }

    #[inline]
    fn vacancy(&self) -> (Handle, &Slot<T>) {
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
        (handle, slot)
    }

    #[inline(always)]
    pub fn insert(&'static self, value: T) -> Handle {
        self.insert_with(|_, _| value)
    }

    /// `work` must not use the same handle, or call the program.
    #[inline(always)]
    pub fn with<R>(&self, handle: Handle, work: impl FnOnce(&mut T) -> R) -> Option<R> {
        self.slot(handle)?.value.lock().as_mut().filter(|(owner, _)| *owner == handle).map(|(_, value)| work(value))
    }

    pub fn remove(&self, handle: Handle) -> Option<T> {
        self.empty(handle, |place| place.take()).flatten().map(|(_, value)| value)
    }

    /// Drops the value where it lies, so that must be quick, and not use the table.
    #[inline]
    pub fn delete(&self, handle: Handle) {
        self.empty(handle, |place| *place = None);
    }

    #[inline(always)]
    fn empty<R>(&self, handle: Handle, take: impl FnOnce(&mut Option<(Handle, T)>) -> R) -> Option<R> {
        let mut place = self.slot(handle)?.value.lock();
        let taken = place.as_ref().is_some_and(|(owner, _)| *owner == handle).then(|| take(&mut place))?;
        drop(place);
        self.free.lock().0.push(Handle(handle.0.wrapping_add(1 << PLACE_BITS)));
        Some(taken)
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
