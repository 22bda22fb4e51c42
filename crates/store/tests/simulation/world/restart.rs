//! Stops, kills and power cuts, and finding out what outlived them.

use super::{Broker, World, options_of};
use crate::consumer::ModelConsumer;
use crate::faulty_disk::FaultyDisk;
use crate::time::Time;

impl World {
    /// Goes on until the disk stops in the middle of some writing, which is then a kill or a power cut.
    pub(super) fn lose_power_soon(&mut self) {
        self.broker.disk.state().power_left = Some(self.random.usize(1..30));
        while self.small_step().is_ok() {}
        if !self.unwritten.storing.is_empty() {
            self.trace.note("power cut in a commit", ());
        }
        let how = if self.random.u8(..3) == 0 { "kill" } else { "power cut" };
        self.restart(how);
    }

    pub(super) fn restart(&mut self, how: &'static str) {
        if how == "stop" {
            assert!(self.write().is_ok());
        }
        self.trace.note(how, ());
        let (disk, crashed_at) = (self.broker.disk.clone(), self.clock.time());
        let left = match how {
            "kill" => Some(disk.after_kill()),
            "power cut" => Some(disk.after_power_cut(&mut self.random)),
            _ => None,
        };
        self.consumers.iter_mut().for_each(|consumer| consumer.clients.clear());
        // After a crash, the old broker stops on a disk that nobody will look at again.
        let nowhere = Broker::start(&FaultyDisk::new(), &self.clock, Vec::new()).unwrap();
        std::mem::replace(&mut self.broker, nowhere).stepper.stop();
        if left.is_none() {
            self.note_synced();
        }
        let left = left.unwrap_or_else(|| disk.after_power_cut(&mut self.random));
        self.clock.advance(self.random.u64(..3000));
        let started = self.start_on(left);
        std::mem::replace(&mut self.broker, started).stepper.stop();
        self.recover(crashed_at);
    }

    /// The power may go again before the broker has started.
    fn start_on(&mut self, mut disk: FaultyDisk) -> Broker {
        loop {
            disk.state().power_left = (self.random.u8(..4) == 0).then(|| self.random.usize(1..12));
            let mut started = Broker::start(&disk, &self.clock, options_of(&self.streams, &self.work));
            if let Ok(broker) = &mut started {
                broker.run_until_idle();
            }
            if !disk.state().is_off() {
                disk.state().power_left = None;
                return started.unwrap();
            }
            self.trace.note("power cut in a start", ());
            disk = disk.after_power_cut(&mut self.random);
            if let Ok(broker) = started {
                broker.stepper.stop();
            }
        }
    }

    fn recover(&mut self, crashed_at: Time) {
        let (unanswered, now) = (std::mem::take(&mut self.unwritten).samples, self.clock.time());
        for stream in &mut self.streams {
            stream.recover(&self.broker.stream(stream), &mut self.broker.stepper, &unanswered, crashed_at, now);
        }
        self.consumers.iter_mut().for_each(|consumer| consumer.recover(&self.broker.store));
        self.read_letters();
        self.consumers.iter_mut().for_each(ModelConsumer::forget_rejections);
        self.rest_and_compare();
        if self.random.bool() {
            // The store pauses for about a second between its searches for expired events.
            for _ in 0..2 {
                self.clock.advance(1000);
                self.rest();
            }
            self.consumers.iter().for_each(|consumer| consumer.assert_expired_are_gone(now));
        }
    }
}
