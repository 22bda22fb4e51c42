//! A callback address, and the ways in which it goes wrong.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use bellwire_core::{Call, CallbackDriver, Load, Outcome, Parcel};

use super::history::{Id, id_of};
use super::time::{Clock, TICK};

#[derive(Clone, Copy, PartialEq)]
pub enum Condition {
    Up,
    Slow,
    Down,
    /// A call waits until it is otherwise.
    Frozen,
    /// It handles a call and never answers.
    Mute,
    /// It handles a call, and the answer does not show that.
    Garbled,
    /// It takes one event of each call.
    Sparing,
    Refusing,
    Declining,
    Gone,
}

#[derive(Clone)]
pub struct Address {
    pub condition: Rc<Cell<Condition>>,
    pub received: Rc<RefCell<Vec<Id>>>,
    pub clock: Clock,
    pub events_max: usize,
}

impl Address {
    async fn call(&self, mut events: Vec<Id>) -> Outcome {
        while self.condition.get() == Condition::Frozen {
            self.clock.sleep(10 * TICK).await;
        }
        let (condition, why) = (self.condition.get(), "simulated".into());
        match condition {
            Condition::Slow => self.clock.sleep(3 * TICK).await,
            Condition::Down => return Outcome::Unavailable(why),
            Condition::Refusing => return Outcome::RefusedFirst(why),
            Condition::Declining => return Outcome::Declined(why),
            Condition::Gone => return Outcome::Gone(why),
            Condition::Sparing => events.truncate(1),
            _ => {}
        }
        self.received.borrow_mut().extend(&events);
        match condition {
            Condition::Mute => std::future::pending().await,
            Condition::Garbled => Outcome::Unconfirmed(why),
            Condition::Sparing if !events.is_empty() => Outcome::DeliveredFirst(1),
            _ => Outcome::Delivered,
        }
    }
}

impl CallbackDriver for Address {
    fn parcel_limit(&self) -> Load {
        Load { events: self.events_max, bytes: 2000 }
    }

    fn deliver<'a>(&'a mut self, parcel: Parcel<'a>) -> Call<'a> {
        Box::pin(self.call(parcel.iter().map(|delivery| id_of(&delivery.event())).collect()))
    }

    fn ping(&mut self) -> Call<'_> {
        Box::pin(self.call(Vec::new()))
    }
}
