//! `bellwire backup`.

use std::path::PathBuf;
use std::process::ExitCode;

use bellwire::client::{Backup, BackupFile};
use bellwire::store::{Directory, Disk};

use crate::Failure;
use crate::connect::Server;
use crate::daemon::say;

/// Stands in for the last file until the copy is whole. A broker refuses to start on it.
const PLACEHOLDER: &[u8] = b"This backup was interrupted, and cannot be used.\n";
/// What the last file is called until then.
const PARTIAL_NAME: &str = "incomplete";

#[derive(clap::Args)]
pub struct Arguments {
    /// A new or empty directory, from which `serve --data-dir` can then start
    dir: PathBuf,
    #[command(flatten)]
    server: Server,
}

pub fn run(Arguments { dir, server }: Arguments) -> Result<ExitCode, Failure> {
    let client = server.connect_once()?;
    let (backup, directory) = (client.backup()?, Directory::new(&dir));
    let failure = |cause: Failure| format!("cannot back up to {}: {cause}", dir.display());
    claim_empty(&directory).map_err(failure)?;
    if let Err(cause) = copy_all(&backup, &directory) {
        discard(&backup, &directory);
        return Err(failure(cause).into());
    }
    let (files, bytes) = (backup.files().len(), backup.files().iter().map(|file| file.bytes).sum::<u64>());
    say(format_args!("bellwire: copied {files} file(s) and {bytes} bytes to {}", dir.display()));
    Ok(ExitCode::SUCCESS)
}

fn claim_empty(directory: &Directory) -> Result<(), Failure> {
    directory.claim()?;
    if directory.list()?.is_empty() { Ok(()) } else { Err("it is not empty".into()) }
}

fn copy_all(backup: &Backup, directory: &Directory) -> Result<(), Failure> {
    let Some((last, others)) = backup.files().split_last() else { return Ok(()) };
    let placeholder = directory.open(&last.name, true)?;
    placeholder.write(0, PLACEHOLDER)?;
    placeholder.sync()?;
    directory.sync()?;
    for (index, file) in others.iter().enumerate() {
        copy(backup, index, directory, &file.name)?;
    }
    copy(backup, others.len(), directory, PARTIAL_NAME)?;
    directory.sync()?;
    directory.rename(PARTIAL_NAME, &last.name)?;
    Ok(directory.sync()?)
}

fn copy(backup: &Backup, index: usize, directory: &Directory, name: &str) -> Result<(), Failure> {
    let (BackupFile { bytes, .. }, file, mut offset) = (&backup.files()[index], directory.open(name, true)?, 0);
    while offset < *bytes {
        let part = backup.read(index, offset)?;
        if part.body().is_empty() {
            return Err("the broker sent less of a file than it had listed".into());
        }
        file.write(offset, part.body())?;
        offset += part.body().len() as u64;
    }
    Ok(file.sync()?)
}

/// Empties the directory for another try. The placeholder goes last, and stays if anything else does.
fn discard(backup: &Backup, directory: &Directory) {
    for name in [PARTIAL_NAME].into_iter().chain(backup.files().iter().map(|file| &*file.name)) {
        if directory.remove(name).is_err_and(|error| error.kind() != std::io::ErrorKind::NotFound) {
            return;
        }
    }
}
