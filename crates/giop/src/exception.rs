use std::borrow::Cow;
use std::fmt;

use crate::{Malformed, Reader, Writer};

const SYSTEM_PREFIX: &str = "IDL:omg.org/CORBA/";
const SYSTEM_SUFFIX: &str = ":1.0";
/// A peer's exception id is kept up to this length.
const ID_BYTES_MAX: usize = 256;

/// Whether an operation ran before it failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Completion {
    /// It did.
    Yes,
    /// It surely did not.
    No,
    /// Nobody knows.
    Maybe,
}

/// One of CORBA's standard exceptions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SystemException {
    /// Its name, such as `TRANSIENT`.
    pub name: Cow<'static, str>,
    /// The ORB's code for the details.
    pub minor: u32,
    /// Whether the operation ran.
    pub completion: Completion,
    /// The cause, for our log. GIOP has nowhere to send it.
    pub cause: Option<&'static str>,
}

/// What an operation raised.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Exception {
    /// A standard exception.
    System(SystemException),
    /// One that the interface declares, by repository id. It has no members.
    User(Cow<'static, str>),
}

impl Exception {
    /// The standard exception `name`, raised before the operation had any effect.
    pub const fn system(name: &'static str) -> Self {
        Self::System(SystemException { name: Cow::Borrowed(name), minor: 0, completion: Completion::No, cause: None })
    }

    /// The same, with a cause that is worth logging.
    pub const fn because(name: &'static str, cause: &'static str) -> Self {
        let name = Cow::Borrowed(name);
        Self::System(SystemException { name, minor: 0, completion: Completion::No, cause: Some(cause) })
    }

    /// The declared exception with repository id `id`.
    pub const fn user(id: &'static str) -> Self {
        Self::User(Cow::Borrowed(id))
    }

    pub(crate) fn read(reader: &mut Reader<'_>, system: bool) -> Result<Self, Malformed> {
        let id = reader.string()?;
        let id = String::from_utf8_lossy(&id[..id.len().min(ID_BYTES_MAX)]);
        if !system {
            return Ok(Self::User(id.into_owned().into()));
        }
        let name = id.strip_prefix(SYSTEM_PREFIX).and_then(|rest| rest.strip_suffix(SYSTEM_SUFFIX)).unwrap_or(&id);
        let minor = reader.u32()?;
        let completion = match reader.u32()? {
            0 => Completion::Yes,
            1 => Completion::No,
            _ => Completion::Maybe,
        };
        Ok(Self::System(SystemException { name: name.to_owned().into(), minor, completion, cause: None }))
    }

    pub(crate) fn write(&self, writer: &mut Writer<'_>) {
        match self {
            Self::User(id) => writer.string(&**id),
            Self::System(SystemException { name, minor, completion, .. }) => {
                writer.string([SYSTEM_PREFIX, name, SYSTEM_SUFFIX].concat()).u32(*minor).u32(*completion as u32)
            }
        };
    }
}

impl From<Malformed> for Exception {
    fn from(Malformed(cause): Malformed) -> Self {
        Self::because("MARSHAL", cause)
    }
}

impl fmt::Display for Exception {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::User(id) => formatter.write_str(id),
            Self::System(SystemException { name, cause: Some(cause), .. }) => write!(formatter, "{name} ({cause})"),
            Self::System(SystemException { name, minor, completion, .. }) => {
                write!(formatter, "{name} (minor {minor:#x}, completed: {completion:?})")
            }
        }
    }
}
