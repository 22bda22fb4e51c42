//! How the XML-RPC and SOAP drivers judge an answer.

use bellwire_net::http::{Answer, StatusCode};

use super::Failure;
use crate::error::{Error, code};

/// What a status that is no success means. Only 413 is about the updates, and not about the address.
pub(crate) fn failure_of(answer: &Answer<'_>) -> Failure {
    match answer.status() {
        StatusCode::PAYLOAD_TOO_LARGE => Failure::Raised(Error::new(code::UPDATE_ERROR, answer)),
        _ => Failure::unreachable(answer),
    }
}

/// Whether XML that may be cut short starts an element called `name`, with any prefix.
pub(crate) fn starts_element(xml: &str, name: &str) -> bool {
    let mut tags = xml.split('<').skip(1).filter_map(|tag| tag.split(['>', '/', ' ', '\t', '\r', '\n']).next());
    tags.any(|tag| tag.rsplit(':').next() == Some(name))
}
