//! Copying a running broker's data directory.

use bellwire_nats::streams::BACKUP_PREFIX;
use serde::Deserialize;
use serde_json::json;

use super::parse;
use crate::{Client, Error, Message};

/// The data directory as it was when [`Client::backup`] was called. The broker keeps those files until this is dropped,
/// or the connection breaks. A client has one at a time.
pub struct Backup {
    client: Client,
    files: Vec<BackupFile>,
}

/// One of a backup's files.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[non_exhaustive]
pub struct BackupFile {
    /// Its name, which has no directory in it.
    pub name: String,
    /// Its length.
    pub bytes: u64,
}

impl Client {
    /// Starts a backup, which has all that the broker has acknowledged so far.
    pub fn backup(&self) -> Result<Backup, Error> {
        #[derive(Deserialize)]
        struct Answer {
            files: Vec<BackupFile>,
        }
        let Answer { files } = parse(&self.administer(&format!("{BACKUP_PREFIX}start"), &json!({}))?)?;
        let is_plain = |name: &str| std::path::Path::new(name).file_name().is_some_and(|last| last == name);
        match files.iter().find(|file| !is_plain(&file.name)) {
            Some(file) => Err(Error::Server(format!("a backup cannot have a file called {:?}", file.name))),
            None => Ok(Backup { client: self.clone(), files }),
        }
    }
}

impl Backup {
    /// The files, in the order to write them. The last makes the others count.
    pub fn files(&self) -> &[BackupFile] {
        &self.files
    }

    /// The next part of the file with this index, from `offset`, as a message's body. It is empty only at the file's end.
    pub fn read(&self, file: usize, offset: u64) -> Result<Message, Error> {
        self.client.administer(&format!("{BACKUP_PREFIX}read"), &json!({ "file": file, "offset": offset }))
    }
}

impl Drop for Backup {
    fn drop(&mut self) {
        // If this fails the connection has ended, and the backup with it.
        let _ = self.client.publish(&format!("{BACKUP_PREFIX}end"), "");
    }
}
