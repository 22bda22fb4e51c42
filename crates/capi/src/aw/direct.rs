//! The usual case of getting and setting: a number or a string at the top level, with its own type.
//! It is read and written where it lies. Whatever this declines takes the general way, which has the errors.

use bellwire_aw::{Scalar, names};
use bellwire_core::value::binary;

use super::event::{Body, Event};
use super::fields::suits;
use super::items::Item;

impl Event {
    #[inline(always)]
    fn allows(&self, name: &[u8], scalar: Scalar) -> bool {
        match self.shape() {
            Some(shape) => shape.member(name).is_some_and(|member| suits(member, scalar)),
            None => names::is_ascii_word(name),
        }
    }

    #[inline(always)]
    pub fn get_directly<T: Item>(&self, name: &[u8]) -> Option<T> {
        let bytes = binary::get(self.record()?, name, T::SCALAR.kind())?;
        self.allows(name, T::SCALAR).then(|| T::of_bytes(bytes))?
    }

    #[inline(always)]
    pub fn set_directly<T: Item>(&mut self, name: &[u8], item: T) -> Option<()> {
        let allowed = self.allows(name, T::SCALAR);
        let (Body::Binary(record), true) = (&mut self.body, allowed) else { return None };
        item.with_bytes(|bytes| binary::set(record, name, T::SCALAR.kind(), bytes))
    }
}
