//! What waits for one subscriber, its limits, the memory budget, and what happens to an event that is dropped.

pub(crate) mod block;
pub(crate) mod budget;
pub(crate) mod drops;
pub(crate) mod inbox;
pub(crate) mod limits;
pub(crate) mod subscriber;
pub(crate) mod watchdog;
