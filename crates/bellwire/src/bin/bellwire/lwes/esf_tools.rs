//! `lwes-esf-validator` and `lwes-calculate-max-event-size`.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use bellwire::lwes::{Esf, Receipt, Shape};
use bellwire_lwes::esf::{FieldSpec, META_EVENT};

use crate::Failure;
use crate::daemon::say;

const SOURCES: [&str; 5] = ["COMMAND_ARGS", "FUNCTION_ARGS", "CALCULATED", "HTTP_REQ", "XARGS"];

#[derive(clap::Args)]
pub struct Validator {
    /// The ESF file
    #[arg(short)]
    file: PathBuf,
    /// Warn of what the Java and Erlang libraries refuse, and not only the C one
    #[arg(short)]
    warn_of_all: bool,
}

impl Validator {
    pub fn run(self) -> ExitCode {
        let Ok(esf) = Esf::load(&self.file).inspect_err(|error| say(format_args!("{}", error.for_c_tools()))) else {
            return ExitCode::FAILURE;
        };
        for warning in esf.warnings.iter().filter(|warning| warning.fails_in_c || self.warn_of_all) {
            say(format_args!("WARNING : {}", warning.place));
        }
        ExitCode::SUCCESS
    }
}

#[derive(clap::Args)]
#[command(
    after_help = "Only fields with a comment like this count: # long_name OPTIONAL|REQUIRED, SOURCE[, max_length]"
)]
pub struct Calculator {
    /// The ESF file
    file: PathBuf,
}

impl Calculator {
    pub fn run(self) -> Result<ExitCode, Failure> {
        let mut events = Esf::load(&self.file)?.events;
        let mut meta = events.remove(META_EVENT).unwrap_or_default();
        meta.retain(|name, _| name != "SiteID" && !Receipt::has_field(name.as_bytes()));
        let total = |event: &str, fields: &mut dyn Iterator<Item = &FieldSpec>| {
            let size = |field: &FieldSpec| {
                let size = size_of(field).map_err(|cause| format!("{event}, field {}: {cause}", field.name))?;
                if size.is_none() {
                    say(format_args!(
                        "WARNING: {event}, field {}: not counted, as it has no such comment as -h shows",
                        field.name
                    ));
                }
                Ok::<_, String>(size.unwrap_or(0))
            };
            fields.map(size).sum::<Result<usize, _>>()
        };
        let shared = total(META_EVENT, &mut meta.values())?;
        for (name, fields) in &events {
            writeln!(
                std::io::stdout(),
                "{name}\t{}",
                1 + name.len() + 2 + shared + total(name, &mut fields.values())?
            )?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// The most bytes that `field` takes, if it is one that the original counts.
fn size_of(field: &FieldSpec) -> Result<Option<usize>, String> {
    let parts: Vec<_> = field.comment.split(',').map(|part| part.split_whitespace().collect::<Vec<_>>()).collect();
    let is_plain = field.kind.shape == Shape::One && field.default.is_none();
    let (true, [_, contract], Some([sources, ..])) = (is_plain, &parts[0][..], parts.get(1).map(Vec::as_slice)) else {
        return Ok(None);
    };
    if !matches!(*contract, "OPTIONAL" | "REQUIRED") {
        return Err(format!("{contract:?} should be OPTIONAL or REQUIRED"));
    }
    if let Some(unknown) = sources.split('|').find(|source| !SOURCES.contains(source)) {
        return Err(format!("{unknown:?} should be one of {}", SOURCES.join(", ")));
    }
    let longest = || parts.get(2)?.first()?.parse::<u16>().ok();
    let text =
        if field.kind.scalar.is_text() { longest().ok_or("a string needs a max_length of at most 65535")? } else { 0 };
    Ok(Some(1 + field.name.len() + 1 + field.kind.scalar.size() + usize::from(text)))
}
