//! The callback driver that calls C functions.

use std::ffi::c_int;

use bellwire_core::{Call, CallbackDriver, Delivery, Hub, Json, Outcome, Parcel};

use super::Event;

pub(super) struct Driver {
    pub(super) hub: Hub,
    pub(super) deliver: Box<dyn Fn(&Event) -> c_int + Send>,
    pub(super) ping: Box<dyn Fn() -> c_int + Send>,
    /// The subject and the body, each ended by NUL.
    pub(super) buffer: Vec<u8>,
}

fn outcome_of(answer: c_int) -> Outcome {
    match answer {
        0 => Outcome::Delivered,
        2 => Outcome::RefusedFirst("the driver refused it".into()),
        3 => Outcome::Gone("the driver says that it has gone".into()),
        _ => Outcome::Unavailable("the driver asked to try again".into()),
    }
}

impl Driver {
    fn call(&mut self, delivery: &Delivery<'_>) -> Outcome {
        let event = delivery.event();
        self.buffer.clear();
        self.buffer.extend(event.subject.iter().chain(&[0]));
        match self.hub.json_of(delivery) {
            Ok(json) => self.buffer.extend_from_slice(json.as_ref().map_or(event.body, Json::text)),
            Err(error) => return Outcome::RefusedFirst(error.to_string().into()),
        }
        self.buffer.push(0);
        let body = &self.buffer[event.subject.len() + 1..];
        outcome_of((self.deliver)(&Event {
            subject: self.buffer.as_ptr().cast(),
            body: body.as_ptr(),
            size: body.len() - 1,
        }))
    }
}

impl CallbackDriver for Driver {
    fn deliver<'a>(&'a mut self, parcel: Parcel<'a>) -> Call<'a> {
        Box::pin(std::future::ready(parcel.first().map_or(Outcome::Delivered, |first| self.call(&first))))
    }

    fn ping(&mut self) -> Call<'_> {
        Box::pin(std::future::ready(outcome_of((self.ping)())))
    }
}
