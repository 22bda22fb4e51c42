//! The command lines of omniEvents and of TAO's event service.

pub mod omnievents;
mod omniorb_file;
mod orb_options;
mod protection;
pub mod tao;

use std::path::PathBuf;

use crate::{Failure, daemon};

/// Parses the words that are not for the ORB. The error has the usage.
fn parse<T: clap::Parser>(program: &str, words: Vec<String>) -> Result<T, Failure> {
    T::try_parse_from([program.into()].into_iter().chain(words)).map_err(|error| match error.use_stderr() {
        true => error.to_string().trim_end().trim_start_matches("error: ").into(),
        false => error.exit(),
    })
}

/// Is removed when the program has ended in good order.
struct PidFile(PathBuf);

impl PidFile {
    fn write(path: PathBuf) -> Result<Self, Failure> {
        daemon::write_whole(&path, &format!("{}\n", std::process::id())).map(|()| Self(path))
    }
}

impl Drop for PidFile {
    fn drop(&mut self) {
        if self.0.is_file() {
            let _ = std::fs::remove_file(&self.0);
        }
    }
}
