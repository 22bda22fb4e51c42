//! Names that one connection at a time may hold.

use std::sync::Arc;

use crate::service::Server;

/// A request here, with a name as its body, takes that name until the connection ends.
pub const CLAIM_SUBJECT: &str = "$BW.claim";

const NAME_BYTES_MAX: usize = 1024;
const CLAIMS_MAX: usize = 16;

/// One connection's.
pub(crate) struct Claims {
    server: Arc<Server>,
    names: Vec<Vec<u8>>,
}

impl Claims {
    pub(crate) fn new(server: Arc<Server>) -> Self {
        Self { server, names: Vec::new() }
    }

    /// Returns whether this connection now holds `name`.
    pub(crate) fn take(&mut self, name: &[u8]) -> Result<bool, String> {
        if name.len() > NAME_BYTES_MAX || self.names.len() >= CLAIMS_MAX {
            return Err(format!("a connection may claim {CLAIMS_MAX} names of up to {NAME_BYTES_MAX} bytes"));
        }
        let is_new = self.server.claimed.lock().insert(name.into());
        if is_new {
            self.names.push(name.into());
        }
        Ok(self.names.iter().any(|held| held == name))
    }
}

impl Drop for Claims {
    fn drop(&mut self) {
        for name in &self.names {
            let _ = self.server.claimed.lock().remove(name);
        }
    }
}
