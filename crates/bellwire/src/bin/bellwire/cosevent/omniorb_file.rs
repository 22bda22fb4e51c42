//! omniORB's configuration file and environment variables, as far as they matter to a broker.

use std::path::PathBuf;

use super::orb_options::OrbOptions;

const USUAL_FILE: &str = "/etc/omniORB.cfg";

/// The options that are taken from here. The last only matters once the command line has opened the listener.
const APPLIED: [&str; 5] =
    ["InitRef", "DefaultInitRef", "giopMaxMsgSize", "unixTransportPermission", "endPointPublish"];
/// The options that are only checked for protection.
const CHECKED: [&str; 4] = ["serverTransportRule", "clientTransportRule", "endPoint", "endPointNoPublish"];

/// Adds what the command line has left unsaid. Every program on the machine shares these, so they never open a listener.
pub fn complete(options: &mut OrbOptions) -> Result<(), String> {
    for option in APPLIED.into_iter().chain(CHECKED) {
        let variable = format!("ORB{option}");
        if let Ok(value) = std::env::var(&variable) {
            add(options, option, &value, &variable)?;
        }
    }
    read_file(options)?;
    options.transport_rules.check()
}

fn add(options: &mut OrbOptions, option: &str, value: &str, source: &str) -> Result<(), String> {
    let applied = &APPLIED[..APPLIED.len() - usize::from(options.listen.is_none())];
    if applied.iter().any(|known| known.eq_ignore_ascii_case(option)) {
        options.set(option, value, source)
    } else {
        options.check(option, value, source)
    }
}

fn read_file(options: &mut OrbOptions) -> Result<(), String> {
    let named = options.file.clone().or_else(|| std::env::var_os("OMNIORB_CONFIG").map(PathBuf::from));
    let Some(path) = named.or_else(|| Some(PathBuf::from(USUAL_FILE)).filter(|path| path.exists())) else {
        return Ok(());
    };
    let text = std::fs::read_to_string(&path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    let mut option = "";
    for (line, number) in text.trim_start_matches('\u{FEFF}').lines().flat_map(|line| line.split('\r')).zip(1..) {
        // A `#` within a word belongs to a `corbaname:`.
        let words: Vec<_> = line.split_whitespace().take_while(|word| !word.starts_with('#')).collect();
        let line = words.join(" ");
        let (name, value) = match words[..] {
            ["NAMESERVICE", reference] => ("InitRef", format!("NameService={reference}")),
            ["ORBInitRef" | "ORBDefaultInitRef", value] => (&words[0]["ORB".len()..], value.into()),
            [first, ..] => match line.split_once('=') {
                Some((_, value)) => (first.split('=').next().unwrap_or_default(), value.trim().into()),
                None => continue,
            },
            [] => continue,
        };
        // A line that starts with `=` adds to the option before.
        option = if name.is_empty() { option } else { name };
        add(options, option, &value, &format!("{}, line {number}: {option}", path.display()))?;
    }
    Ok(())
}
