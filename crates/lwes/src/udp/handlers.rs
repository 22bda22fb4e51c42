use std::io;

use bellwire_net::ThrottledLog;

use super::Listener;
use crate::codec::Event;

type Handler<'a> = Box<dyn FnMut(&Event<'_>) + 'a>;

/// Callbacks for a listener's events. Each event goes to all that want it, in the order they were added.
#[derive(Default)]
pub struct Handlers<'a>(Vec<(Option<String>, Handler<'a>)>);

impl<'a> Handlers<'a> {
    /// Adds one for the events called `name`.
    #[must_use]
    pub fn on(mut self, name: &str, handler: impl FnMut(&Event<'_>) + 'a) -> Self {
        self.0.push((Some(name.into()), Box::new(handler)));
        self
    }

    /// Adds one for every event.
    #[must_use]
    pub fn on_any(mut self, handler: impl FnMut(&Event<'_>) + 'a) -> Self {
        self.0.push((None, Box::new(handler)));
        self
    }

    /// Calls them until `listener` is [stopped](super::Stopper). Losses are logged.
    pub fn run(&mut self, listener: &mut Listener) -> io::Result<()> {
        let throttled_log = ThrottledLog::default();
        loop {
            let received = listener.receive(None, |heard| match heard {
                Ok(event) => {
                    let wanting = self
                        .0
                        .iter_mut()
                        .filter(|(name, _)| name.as_ref().is_none_or(|name| name.as_bytes() == event.name()));
                    for (_, handler) in wanting {
                        handler(&event);
                    }
                }
                Err(loss) => throttled_log.warn(format_args!("{loss}")),
            });
            match received {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => return Ok(()),
                received => received?,
            };
        }
    }
}
