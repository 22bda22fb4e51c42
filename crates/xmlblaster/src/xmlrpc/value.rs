//! XML-RPC's calls and responses, with the few types that xmlBlaster uses.

use std::borrow::Cow;
use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use roxmltree::Node;

use crate::Unit;
use crate::error::{Error, Result, code};
use crate::xml::{self, Element, Escaped};

const DEPTH_MAX: usize = 8;
const DECLARATION: &str = "<?xml version='1.0' encoding='UTF-8'?>";

#[derive(Debug, PartialEq)]
pub(super) enum Value<'a> {
    /// Any scalar but bytes, as it is written. Nil is empty.
    Text(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
    Array(Vec<Value<'a>>),
}

fn malformed(cause: &str) -> Error {
    Error::new(code::MALFORMED, format_args!("this is not XML-RPC: {cause}"))
}

impl<'a> Value<'a> {
    fn read(value: Node<'_, '_>, depth: usize) -> Result<Self> {
        match value.first_element_child() {
            None => Ok(Self::Text(value.own_text().into())),
            Some(bytes) if bytes.is("base64") => {
                let digits: Vec<_> = bytes.own_text().bytes().filter(|byte| !byte.is_ascii_whitespace()).collect();
                BASE64_STANDARD
                    .decode(digits)
                    .map(|bytes| Self::Bytes(bytes.into()))
                    .map_err(|_| malformed("some base64 is not valid"))
            }
            Some(array) if array.is("array") && depth < DEPTH_MAX => {
                let items = array.all("data").flat_map(|data| data.all("value"));
                items.map(|item| Self::read(item, depth + 1)).collect::<Result<_>>().map(Self::Array)
            }
            Some(other) if other.is("array") || other.is("struct") => {
                Err(Error::illegal("no call takes a struct, or arrays so deep"))
            }
            Some(scalar) => Ok(Self::Text(scalar.own_text().into())),
        }
    }

    /// A key, a content and a QoS.
    pub(super) fn of_unit(Unit { key, content, qos }: &'a Unit<'_>, content_as_text: bool) -> [Self; 3] {
        let content = xml::as_text(content)
            .filter(|_| content_as_text)
            .map_or(Self::Bytes((**content).into()), |text| Self::Text(text.into()));
        [Self::Text((**key).into()), content, Self::Text((**qos).into())]
    }

    pub(super) fn as_unit(parts: &'a [Self]) -> Option<Unit<'a>> {
        let [Self::Text(key), content, Self::Text(qos)] = parts else { return None };
        let content = match content {
            Self::Text(text) => text.as_bytes(),
            Self::Bytes(bytes) => bytes,
            Self::Array(_) => return None,
        };
        Some(Unit { key: (**key).into(), content: content.into(), qos: (**qos).into() })
    }
}

impl fmt::Display for Value<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => write!(formatter, "<value><string>{}</string></value>", Escaped(text)),
            Self::Bytes(bytes) => write!(
                formatter,
                "<value><base64>{}</base64></value>",
                base64::display::Base64Display::new(bytes, &BASE64_STANDARD)
            ),
            Self::Array(items) => {
                formatter.write_str("<value><array><data>")?;
                items.iter().try_for_each(|item| item.fmt(formatter))?;
                formatter.write_str("</data></array></value>")
            }
        }
    }
}

/// A document's text. Older libraries declare Latin-1.
fn decode(body: &[u8]) -> Result<Cow<'_, str>> {
    let declaration = body.split(|&byte| byte == b'>').next().unwrap_or_default().to_ascii_lowercase();
    if memchr::memmem::find(&declaration, b"iso-8859-1").is_some() {
        return Ok(body.iter().map(|&byte| char::from(byte)).collect());
    }
    str::from_utf8(body).map(Into::into).map_err(|_| malformed("it is neither UTF-8 nor ISO-8859-1"))
}

/// The method's name, and its parameters.
pub(super) fn read_call(body: &[u8]) -> Result<(String, Vec<Value<'static>>)> {
    let text = decode(body)?;
    let document = xml::parse(&text, "request")?;
    let call = document.root_element();
    let name = call.child("methodName").ok_or_else(|| malformed("it names no method"))?.own_text();
    let values = call.all("params").flat_map(|list| list.all("param")).flat_map(|parameter| parameter.all("value"));
    Ok((name.trim().into(), values.map(|value| Value::read(value, 0)).collect::<Result<_>>()?))
}

pub(super) fn write_call(method: &str, parameters: &[Value<'_>]) -> String {
    let parameters =
        fmt::from_fn(|formatter| parameters.iter().try_for_each(|value| write!(formatter, "<param>{value}</param>")));
    format!("{DECLARATION}<methodCall><methodName>{method}</methodName><params>{parameters}</params></methodCall>")
}

/// The code and the text of a response's fault, if it has one.
pub(super) fn read_fault(body: &[u8]) -> Result<Option<[String; 2]>> {
    let text = decode(body)?;
    let document = xml::parse(&text, "response")?;
    if !document.root_element().is("methodResponse") {
        return Err(malformed("it is no response"));
    }
    Ok(document.root_element().child("fault").map(|fault| {
        ["faultCode", "faultString"].map(|wanted| {
            let mut members =
                fault.descendants().filter(|member| member.child("name").is_some_and(|name| name.own_text() == wanted));
            let value = members.find_map(|member| member.child("value"));
            value.map(|value| value.first_element_child().unwrap_or(value).own_text()).unwrap_or_default()
        })
    }))
}

pub(super) fn write_response(outcome: Result<Value<'_>, (i32, Error)>) -> String {
    match outcome {
        Ok(value) => format!("{DECLARATION}<methodResponse><params><param>{value}</param></params></methodResponse>"),
        Err((code, error)) => format!(
            "{DECLARATION}<methodResponse><fault><value><struct><member><name>faultCode</name><value><i4>{code}</i4></value></member>\
             <member><name>faultString</name>{}</member></struct></value></fault></methodResponse>",
            Value::Text(error.to_string().into())
        ),
    }
}
