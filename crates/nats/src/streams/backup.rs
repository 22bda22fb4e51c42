//! The requests by which a client copies the data directory, a part at a time.

use std::io;
use std::sync::Arc;

use bellwire_core::Identity;
use bellwire_store::{Backup, Store};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;

use super::parse_request;
use crate::confirmations::Task;

/// The most that one answer has of a file.
const PART_BYTES: u64 = 512 << 10;

/// The backup that one connection is copying, if any. It keeps the files open, and so on disk.
#[derive(Default)]
pub(crate) struct BackupSession(Arc<Mutex<Option<Backup>>>);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Part {
    file: usize,
    offset: u64,
}

impl BackupSession {
    /// Checks a request to [`BACKUP_PREFIX`](super::BACKUP_PREFIX) followed by `operation`.
    pub(crate) fn task(&self, store: &Store, who: &Identity, operation: &[u8], body: &[u8]) -> Result<Task, String> {
        match operation {
            b"start" => {
                let (store, who) = (store.clone(), who.clone());
                Ok(self.off_the_worker(move |backup| {
                    let files = backup.insert(store.backup()?).files();
                    log::info!("{who} has started a backup");
                    let files: Vec<_> =
                        files.iter().map(|(name, bytes)| json!({ "name": name, "bytes": bytes })).collect();
                    Ok(json!({ "files": files }).to_string().into())
                }))
            }
            b"read" => {
                let part = parse_request(body)?;
                Ok(self.off_the_worker(move |backup| read(backup.as_ref(), part)))
            }
            b"end" => Ok(self.off_the_worker(|backup| {
                *backup = None;
                Ok(b"{}".into())
            })),
            _ => Err("the operations are start, read and end".into()),
        }
    }

    /// The disk may take its time, and the worker has other connections to serve.
    fn off_the_worker(&self, work: impl FnOnce(&mut Option<Backup>) -> io::Result<Vec<u8>> + Send + 'static) -> Task {
        let backup = self.0.clone();
        Box::pin(async move {
            let done = tokio::task::spawn_blocking(move || work(&mut backup.lock())).await;
            done.unwrap_or_else(|error| Err(error.into())).map_err(|error| error.to_string())
        })
    }
}

fn read(backup: Option<&Backup>, Part { file, offset }: Part) -> io::Result<Vec<u8>> {
    let backup = backup.ok_or_else(|| io::Error::other("no backup has been started on this connection"))?;
    let left = backup.files().get(file).and_then(|(_, bytes)| bytes.checked_sub(offset));
    let left = left.ok_or_else(|| io::Error::other("the backup has no such file or offset"))?;
    let mut part = vec![0; left.min(PART_BYTES) as usize];
    backup.read(file, offset, &mut part)?;
    Ok(part)
}
