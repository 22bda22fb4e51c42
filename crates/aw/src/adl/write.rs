//! Definitions as an `.adl` file.

use std::fmt;

use super::{LIFE_CYCLES, STORAGE};
use crate::{Definitions, Group, Shape};

impl fmt::Display for Definitions {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let word = |choices: &[(&'static str, bool)], choice| choices[usize::from(choice)].0;
        for (name, known) in &self.types {
            let (storage, seconds) = (word(&STORAGE, known.guaranteed), known.time_to_live.as_millis().div_ceil(1000));
            write!(formatter, "eventtype {name} {{ storageType = {storage}; timeToLive = {seconds};")?;
            write_members(&known.fields, formatter)?;
        }
        for (name, Group { explicit_destroy, guaranteed, publish, subscribe }) in &self.groups {
            writeln!(
                formatter,
                "clientgroup \"{}\" {{ lifeCycle = {}; storageType = {}; canPublish = {{ {} }}; canSubscribe = {{ {} }}; }}",
                name.replace('"', "\\\""),
                word(&LIFE_CYCLES, *explicit_destroy),
                word(&STORAGE, *guaranteed),
                publish.join(", "),
                subscribe.join(", "),
            )?;
        }
        Ok(())
    }
}

/// With the brace that ends them.
fn write_members(shape: &Shape, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
    for (name, member) in if let Shape::Struct(members) = shape { &members[..] } else { &[] } {
        let (mut inner, mut brackets) = (member, String::new());
        while let Shape::Sequence(item) = inner {
            (inner, brackets) = (item, brackets + "[]");
        }
        match inner {
            Shape::Scalar(scalar) => write!(formatter, " {}", scalar.name())?,
            _ => formatter.write_str(" struct {").and_then(|()| write_members(inner, formatter))?,
        }
        write!(formatter, " {name}{brackets};")?;
    }
    formatter.write_str(" }\n")
}
