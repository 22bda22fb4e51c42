//! Logins over CORBA. A session's `Server` object has the session's secret as its key.

use std::io;
use std::sync::Arc;

use bellwire_core::value::ValueError;
use bellwire_giop::any::Encoder;
use bellwire_giop::{Exception, Invocation, ObjectRef, Orb, OrbOptions, Response, Servant, TextEncoding, Writer};
use bellwire_net::{Acceptor, Listener, Runtime, http};

use crate::engine::{Engine, Method, Visitor};
use crate::error::{Error, Result};
use crate::{Unit, qos};

const AUTH_SERVER: &str = "IDL:org.xmlBlaster.protocol.corba/authenticateIdl/AuthServer:1.0";
const SERVER: &str = "IDL:org.xmlBlaster.protocol.corba/serverIdl/Server:1.0";
const EXCEPTION: &str = "IDL:org.xmlBlaster.protocol.corba/serverIdl/XmlBlasterException:1.0";
const AUTH_KEY: &[u8] = b"AuthenticationService";
const IOR_PATH: &str = "/AuthenticationService.ior";
/// A message can be twelve bytes long, and takes far more as an answer.
const UNITS_MAX: u32 = 1 << 17;

/// Returns the reference that clients start from too.
pub(crate) fn acceptor(engine: Arc<Engine>, listener: &Listener) -> io::Result<(Acceptor, ObjectRef)> {
    let options = OrbOptions { message_bytes_max: engine.options.message_bytes_max, ..OrbOptions::default() };
    let orb = Orb::new(&engine.runtime, std::slice::from_ref(listener), options)?;
    orb.activate(AUTH_KEY, Arc::new(AuthServer(engine.clone())));
    orb.activate_default(Arc::new(Server(engine)));
    Ok((orb.acceptor(), orb.reference(AUTH_SERVER, AUTH_KEY)))
}

pub(crate) fn bootstrap_acceptor(runtime: &Runtime, ior: String) -> Acceptor {
    http::acceptor(runtime, move |_| {
        let ior = ior.clone();
        async move |request: http::Request| match request.uri().path() {
            IOR_PATH => http::response("text/plain; charset=utf-8", ior.clone()),
            _ => http::refusal(404, &format!("there is only {IOR_PATH} here")),
        }
    })
}

pub(crate) fn write_units(encoder: &mut Encoder<'_>, units: &[Unit<'_>]) -> Result<(), ValueError> {
    encoder.writer().u32(units.len() as u32);
    units.iter().try_for_each(|Unit { key, content, qos }| {
        encoder.text(key)?;
        encoder.writer().octets(content);
        encoder.text(qos)
    })
}

enum Results {
    Nothing,
    Text(String),
    Texts(Vec<Unit<'static>>),
    Units(Vec<Unit<'static>>),
    Reference(ObjectRef),
}

/// Replies with what `results` gives.
fn later(
    engine: Arc<Engine>,
    call: &Invocation<'_, '_>,
    results: impl Future<Output = Result<Results>> + 'static,
) -> Response {
    let (text, little_endian) = (call.text, call.arguments.is_little_endian());
    Response::Encoded(Box::pin(async move {
        let encode = |write: &dyn Fn(&mut Encoder<'_>) -> Result<(), ValueError>, text: TextEncoding| {
            let mut bytes = Vec::new();
            write(&mut Encoder::new(Writer::new(&mut bytes, little_endian, 0), text)).map(|()| bytes)
        };
        let written = results.await.and_then(|results| {
            let write = |encoder: &mut Encoder<'_>| match &results {
                Results::Nothing => Ok(()),
                Results::Text(text) => encoder.text(text),
                Results::Texts(answers) => {
                    encoder.writer().u32(answers.len() as u32);
                    answers.iter().try_for_each(|answer| encoder.text(&answer.qos))
                }
                Results::Units(units) => write_units(encoder, units),
                Results::Reference(reference) => {
                    reference.write(encoder.writer());
                    Ok(())
                }
            };
            encode(&write, text).map_err(|error| {
                Error::illegal(format_args!("the call was made, but its answer cannot be sent: {error}"))
            })
        });
        written.map_err(|error| {
            let members = error
                .members(&engine.options.node_id)
                .map(|member| member.replace(|letter: char| !letter.is_ascii(), "?"));
            encode(
                &|encoder| {
                    [EXCEPTION]
                        .into_iter()
                        .chain(members.iter().map(String::as_str))
                        .try_for_each(|member| encoder.text(member))
                },
                text,
            )
            .unwrap_or_default()
        })
    }))
}

fn perform(
    engine: &Arc<Engine>,
    call: &Invocation<'_, '_>,
    secret: &[u8],
    method: Method,
    units: &[Unit<'_>],
) -> Response {
    let answers = engine.perform(engine.session(&String::from_utf8_lossy(secret)), method, units);
    later(engine.clone(), call, async move {
        let mut answers = answers.await?;
        Ok(match method {
            Method::PublishOneway | Method::Disconnect => Results::Nothing,
            Method::Publish | Method::Subscribe => Results::Text(answers.pop().unwrap_or_default().qos.into()),
            Method::PublishArray | Method::Unsubscribe | Method::Erase => Results::Texts(answers),
            Method::Get => Results::Units(answers),
        })
    })
}

fn pong(call: &mut Invocation<'_, '_>) -> Result<Response, Exception> {
    call.results.string(qos::OK);
    Ok(Response::Done)
}

struct AuthServer(Arc<Engine>);

impl Servant for AuthServer {
    fn interfaces(&self) -> &[&str] {
        &[AUTH_SERVER]
    }

    fn invoke(self: Arc<Self>, call: &mut Invocation<'_, '_>) -> Result<Response, Exception> {
        let credentials = match call.operation {
            b"ping" => return pong(call),
            b"connect" => None,
            b"login" => Some((call.read_text()?.into(), call.read_text()?.into())),
            b"disconnect" => {
                let (secret, qos) = (call.read_text()?, call.read_text()?);
                return Ok(perform(
                    &self.0,
                    call,
                    secret.as_bytes(),
                    Method::Disconnect,
                    &[Unit { qos, ..Unit::default() }],
                ));
            }
            b"logout" => {
                let server = ObjectRef::read(&mut call.arguments)?;
                return Ok(perform(
                    &self.0,
                    call,
                    server.as_ref().and_then(ObjectRef::key).unwrap_or_default(),
                    Method::Disconnect,
                    &[],
                ));
            }
            _ => return Err(Exception::system("BAD_OPERATION")),
        };
        let (is_login, refer) = (credentials.is_some(), call.referrer());
        let connecting = self
            .0
            .clone()
            .connect(call.read_text()?.into(), Visitor { credentials, ..Visitor::at(call.caller.location) });
        Ok(later(self.0.clone(), call, async move {
            let welcome = connecting.await?;
            let server = refer(SERVER, welcome.session.secret().as_bytes());
            Ok(if is_login {
                Results::Reference(server)
            } else {
                Results::Text(welcome.qos(&format!("<serverRef type='IOR'>{server}</serverRef>")))
            })
        }))
    }
}

struct Server(Arc<Engine>);

impl Servant for Server {
    fn interfaces(&self) -> &[&str] {
        &[SERVER]
    }

    fn invoke(self: Arc<Self>, call: &mut Invocation<'_, '_>) -> Result<Response, Exception> {
        let method = match str::from_utf8(call.operation).ok().and_then(Method::named) {
            None if call.operation == b"ping" => return pong(call),
            None | Some(Method::Disconnect) => return Err(Exception::system("BAD_OPERATION")),
            Some(method) => method,
        };
        let count =
            if matches!(method, Method::PublishArray | Method::PublishOneway) { call.arguments.u32()? } else { 1 };
        if count > UNITS_MAX {
            return Err(Exception::because("IMP_LIMIT", "the call has too many messages"));
        }
        let read = |_| {
            let key = call.read_text()?;
            let content = if method.right() == Method::Publish { call.arguments.octets()? } else { &[] };
            Ok(Unit { key, content: content.into(), qos: call.read_text()? })
        };
        let units = (0..count).map(read).collect::<Result<Vec<_>, Exception>>()?;
        Ok(perform(&self.0, call, call.key, method, &units))
    }
}
