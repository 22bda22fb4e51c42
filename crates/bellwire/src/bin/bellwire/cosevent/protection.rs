//! ORB settings that ask for protection which these commands cannot give. Ignoring one would leave
//! the channel more open than its settings say, so each is an error.

use std::path::Path;

const NO_TLS: &str = "it asks for TLS or CORBA security, which Bellwire's CORBA listener does not have";
const NO_RULES: &str = "Bellwire cannot apply transport rules that forbid plain TCP to anybody; \
                        `bellwire serve` can limit clients and callbacks by network";

/// Checks omniORB's `giop:ssl:…` and `giop:http:https://…`, and TAO's `ssliop://…` and `iiop://…/ssl_port=N`.
pub fn check_endpoints(endpoints: &str) -> Result<(), String> {
    let marks = ["giop:ssl:", "giop:http:https:", "giop:http:wss:", "ssliop:", "ssl_port="];
    let endpoints = endpoints.to_ascii_lowercase();
    if marks.iter().any(|mark| endpoints.contains(mark)) { Err(NO_TLS.into()) } else { Ok(()) }
}

/// Checks a directive to TAO's service configurator, in either of its syntaxes.
pub fn check_service_directive(directive: &str) -> Result<(), String> {
    if ["SSLIOP", "TAO_Security"].iter().any(|library| directive.contains(library)) {
        return Err(NO_TLS.into());
    }
    Ok(())
}

/// Checks a file of such directives.
pub fn check_service_file(path: &Path) -> Result<(), String> {
    let bytes = std::fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    for (line, number) in String::from_utf8_lossy(&bytes).lines().zip(1..) {
        if !line.trim_start().starts_with('#') {
            check_service_directive(line).map_err(|cause| format!("{}, line {number}: {cause}", path.display()))?;
        }
    }
    Ok(())
}

/// omniORB's rules for who may call it, and whom it may call.
#[derive(Default)]
pub struct TransportRules {
    pub server: RuleList,
    pub client: RuleList,
}

/// Rules such as `10.0.0.0/8 ssl,tcp`. Once there are any, a peer that none matches is refused.
#[derive(Default)]
pub struct RuleList {
    /// Where the first was given.
    source: Option<String>,
    matches_everybody: bool,
}

impl RuleList {
    pub fn add(&mut self, rule: &str, source: &str) -> Result<(), String> {
        let (mask, transports) =
            rule.trim().split_once(char::is_whitespace).ok_or("expected a rule such as \"* tcp\"")?;
        if !transports.split(',').any(|transport| transport.trim() == "tcp") {
            return Err(NO_RULES.into());
        }
        self.source.get_or_insert_with(|| source.into());
        // A `^` discards the rules before it.
        self.matches_everybody =
            mask.trim_start_matches('^') == "*" || self.matches_everybody && !mask.starts_with('^');
        Ok(())
    }
}

impl TransportRules {
    /// Checks, once all have been added, that they leave nobody out.
    pub fn check(&self) -> Result<(), String> {
        for list in [&self.server, &self.client] {
            if let Some(source) = list.source.as_ref().filter(|_| !list.matches_everybody) {
                return Err(format!("{source}: {NO_RULES}"));
            }
        }
        Ok(())
    }
}
