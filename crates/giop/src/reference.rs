//! Object references: reading them into addresses to dial, and making our own.

use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::str::FromStr;

use bellwire_net::{Endpoint, HostPort};
use rustorb_cdr::ByteOrder;
use rustorb_giop::{
    AlternateIiopAddress, CodeSetComponentInfo, Ior, ObjectUrl, TAG_INTERNET_IOP, TaggedComponent, TaggedProfile,
    component_tag,
};

use crate::codeset::{self, Choice};
use crate::{Charset, Malformed, Reader, Writer};

/// TAO's profile for Unix sockets. It is IIOP's, with a path in place of the host and port.
const TAG_TAO_UIOP: u32 = 0x5441_4F00;
/// The component with a port for TLS. It offers and demands integrity and confidentiality, and offers to prove the server.
const TAG_SSL: u32 = 20;
const SSL_OFFERS: u16 = 0x26;
const SSL_DEMANDS: u16 = 0x06;
/// The most bytes in a reference that we keep. Real ones have a few hundred.
const REFERENCE_BYTES_MAX: usize = 16 << 10;
/// How many of a reference's addresses are tried.
const ROUTES_MAX: usize = 32;

/// A reference to a CORBA object. It prints as `IOR:…`, and parses from that or `corbaloc:…`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ObjectRef(Ior);

/// One way to reach an object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Route {
    pub(crate) endpoint: Endpoint,
    pub(crate) key: Box<[u8]>,
    /// The highest GIOP 1.x that may be sent.
    pub(crate) minor: u8,
    /// Which of the reference's profiles this came from.
    pub(crate) profile: usize,
    /// The code sets to ask for, and whether the other charset would do too.
    pub(crate) choice: Choice,
    pub(crate) takes_both_charsets: bool,
}

impl ObjectRef {
    /// Reads a reference; `None` is nil.
    pub fn read(reader: &mut Reader<'_>) -> Result<Option<Self>, Malformed> {
        let start = reader.position();
        // Some ORBs send nil's empty id with no NUL.
        let type_id = reader.octets()?;
        let mut profiles = Vec::new();
        for _ in 0..reader.u32()? {
            let (tag, data) = (reader.u32()?, reader.octets()?);
            if reader.position() - start > REFERENCE_BYTES_MAX {
                return Err(Malformed("an object reference is larger than the limit"));
            }
            profiles.push(TaggedProfile { tag, profile_data: data.to_vec() });
        }
        let type_id = || String::from_utf8_lossy(type_id.strip_suffix(&[0]).unwrap_or(type_id)).into_owned();
        Ok((!profiles.is_empty()).then(|| Self(Ior { type_id: type_id(), profiles })))
    }

    /// Writes nil.
    pub fn write_nil(writer: &mut Writer<'_>) {
        writer.string("").u32(0);
    }

    /// Writes the reference, with every profile that it came with.
    pub fn write(&self, writer: &mut Writer<'_>) {
        writer.string(&self.0.type_id).u32(self.0.profiles.len() as u32);
        for index in 0..self.0.profiles.len() {
            self.write_profile(index, writer);
        }
    }

    pub(crate) fn write_profile(&self, index: usize, writer: &mut Writer<'_>) {
        let profile = &self.0.profiles[index];
        writer.u32(profile.tag).octets(&profile.profile_data);
    }

    /// A reference to our own object `key`, served at `endpoints`. `native` is the charset that
    /// clients are asked to prefer.
    pub(crate) fn local(type_id: &str, key: &[u8], endpoints: &[Endpoint], native: Charset, has_tls: bool) -> Self {
        let profile = |tag, fill: &dyn Fn(&mut Writer<'_>)| {
            let mut profile_data = Vec::new();
            fill(Writer::new(&mut profile_data, true, 0).raw(&[1, 1, 2]));
            TaggedProfile { tag, profile_data }
        };
        let code_sets = |writer: &mut Writer<'_>| {
            writer.u32(component_tag::CODE_SETS).encapsulation(|sets| {
                sets.u32(native.id()).u32(1).u32(native.other().id()).u32(codeset::UTF_16).u32(0);
            });
        };
        let mut profiles = Vec::new();
        for endpoint in endpoints {
            // TAO tries profiles in order, so its local one comes first.
            if let Endpoint::Unix(path) = endpoint {
                let path = path.as_os_str().as_bytes();
                profiles.push(profile(TAG_TAO_UIOP, &|writer| code_sets(writer.string(path).octets(key).u32(1))));
            }
        }
        let first_tcp = endpoints.iter().find_map(|endpoint| Some((endpoint, endpoint.as_tcp()?)));
        profiles.extend(first_tcp.map(|(first, HostPort { host, port })| {
            let others: Vec<_> =
                endpoints.iter().filter(|&other| other != first && !(has_tls && other.as_tcp().is_some())).collect();
            profile(TAG_INTERNET_IOP, &|writer| {
                let count = 1 + others.len() as u32 + u32::from(has_tls);
                code_sets(writer.string(host).u16(if has_tls { 0 } else { *port }).octets(key).u32(count));
                if has_tls {
                    writer.u32(TAG_SSL).encapsulation(|ssl| _ = ssl.u16(SSL_OFFERS).u16(SSL_DEMANDS).u16(*port));
                }
                for other in &others {
                    write_address_component(other, writer);
                }
            })
        }));
        Self(Ior { type_id: type_id.into(), profiles })
    }

    /// Every way to reach the object that we know how to use, in the order to try them.
    pub(crate) fn routes(&self) -> Vec<Route> {
        let shared: Vec<_> = self.0.profiles.iter().flat_map(TaggedProfile::multiple_components).flatten().collect();
        let mut routes = Vec::new();
        for (index, profile) in self.0.profiles.iter().enumerate() {
            let Ok(Profile { endpoint, minor, key, components: own }) = read_profile(profile) else { continue };
            let components = || own.iter().chain(&shared);
            let code_sets = components().filter(|component| minor > 0 && component.tag == component_tag::CODE_SETS);
            let offered = code_sets.flat_map(CodeSetComponentInfo::from_component).next();
            let (choice, takes_both_charsets) = offered.as_ref().map_or((Choice::NONE, false), choose_code_sets);
            for endpoint in [endpoint].into_iter().chain(components().filter_map(read_address_component)) {
                // Port 0 marks a server that speaks only TLS.
                if !matches!(endpoint, Endpoint::Tcp(HostPort { port: 0, .. })) && routes.len() < ROUTES_MAX {
                    routes.push(Route {
                        endpoint,
                        key: key.into(),
                        minor,
                        profile: index,
                        choice,
                        takes_both_charsets,
                    });
                }
            }
        }
        routes.sort_by_key(|route| matches!(route.endpoint, Endpoint::Tcp(_)));
        routes.shrink_to_fit();
        routes
    }

    /// The addresses at which the object may be reached.
    pub fn endpoints(&self) -> Vec<Endpoint> {
        self.routes().into_iter().map(|route| route.endpoint).collect()
    }

    /// The repository id that it was made with. It may be a base of the object's, or empty.
    pub fn type_id(&self) -> &str {
        &self.0.type_id
    }

    /// The object key in the first profile that we understand.
    pub fn key(&self) -> Option<&[u8]> {
        self.0.profiles.iter().find_map(|profile| key_of_profile(profile.tag, &profile.profile_data).ok())
    }
}

fn write_address_component(endpoint: &Endpoint, writer: &mut Writer<'_>) {
    match endpoint {
        Endpoint::Tcp(HostPort { host, port }) => {
            writer.u32(component_tag::ALTERNATE_IIOP_ADDRESS).encapsulation(|address| {
                address.string(host).u16(*port);
            })
        }
        Endpoint::Unix(path) => writer.u32(component_tag::OMNIORB_UNIX_TRANS).encapsulation(|address| {
            address.string(rustix::system::uname().nodename().to_bytes()).string(path.as_os_str().as_bytes());
        }),
    };
}

fn read_address_component(component: &TaggedComponent) -> Option<Endpoint> {
    match component.tag {
        component_tag::ALTERNATE_IIOP_ADDRESS => {
            let AlternateIiopAddress { host, port } = AlternateIiopAddress::from_component(component).ok()?;
            Some(Endpoint::Tcp(HostPort { host, port }))
        }
        component_tag::OMNIORB_UNIX_TRANS => {
            let mut reader = Reader::encapsulation(&component.component_data).ok()?;
            let (host, path) = (reader.string().ok()?, reader.string().ok()?);
            (host == rustix::system::uname().nodename().to_bytes()).then(|| unix_endpoint(path))
        }
        _ => None,
    }
}

fn unix_endpoint(path: &[u8]) -> Endpoint {
    Endpoint::Unix(OsStr::from_bytes(path).into())
}

/// Reads a profile's address and version, and leaves the reader at its key.
fn open_profile(tag: u32, data: &[u8]) -> Result<(Endpoint, u8, Reader<'_>), Malformed> {
    let mut reader = Reader::encapsulation(data)?;
    let (major, minor, place) = (reader.u8()?, reader.u8()?, reader.string()?);
    let endpoint = match (tag, major) {
        (TAG_INTERNET_IOP, 1) => {
            Endpoint::Tcp(HostPort { host: String::from_utf8_lossy(place).into(), port: reader.u16()? })
        }
        (TAG_TAO_UIOP, 1) => unix_endpoint(place),
        _ => return Err(Malformed("the profile is not IIOP")),
    };
    Ok((endpoint, minor.min(2), reader))
}

pub(crate) fn key_of_profile(tag: u32, data: &[u8]) -> Result<&[u8], Malformed> {
    open_profile(tag, data)?.2.octets()
}

struct Profile<'a> {
    endpoint: Endpoint,
    minor: u8,
    key: &'a [u8],
    components: Vec<TaggedComponent>,
}

fn read_profile(profile: &TaggedProfile) -> Result<Profile<'_>, Malformed> {
    let (endpoint, minor, mut reader) = open_profile(profile.tag, &profile.profile_data)?;
    let key = reader.octets()?;
    let components = (0..if minor > 0 { reader.u32()? } else { 0 })
        .map(|_| Ok(TaggedComponent { tag: reader.u32()?, component_data: reader.octets()?.to_vec() }))
        .collect::<Result<_, _>>()?;
    Ok(Profile { endpoint, minor, key, components })
}

/// The server's own charset if we know it, so that it converts nothing. UTF-8 and UTF-16 are the
/// standard's fallbacks.
fn choose_code_sets(offered: &CodeSetComponentInfo) -> (Choice, bool) {
    let [narrow, wide] = [&offered.for_char_data, &offered.for_wchar_data]
        .map(|sets| [sets.native_code_set].into_iter().chain(sets.conversion_code_sets.iter().copied()));
    let charset = narrow.clone().find_map(Charset::from_id).unwrap_or(Charset::Utf8);
    let fallback = if wide.clone().any(|id| id != 0) { codeset::UTF_16 } else { 0 };
    let choice =
        Choice { narrow: charset.id(), wide: wide.clone().find(|&id| codeset::is_utf_16(id)).unwrap_or(fallback) };
    (choice, narrow.clone().any(|id| id == charset.other().id()))
}

impl fmt::Display for ObjectRef {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl FromStr for ObjectRef {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let ior = match ObjectUrl::parse(text.trim()).map_err(|error| error.to_string())? {
            ObjectUrl::Ior(ior) => ior,
            ObjectUrl::Corbaloc(url) => url.to_ior(ByteOrder::Little).map_err(|error| error.to_string())?,
            _ => return Err("expected IOR:… or corbaloc:…".into()),
        };
        Ok(Self(ior))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tcp(address: &str) -> Endpoint {
        Endpoint::Tcp(address.parse().unwrap())
    }

    #[test]
    fn our_references_name_every_endpoint_with_unix_first() {
        let unix = Endpoint::Unix("/run/events".into());
        let endpoints = [tcp("192.0.2.1:9"), tcp("[::1]:9"), unix.clone()];
        let made = ObjectRef::local("IDL:T:1.0", b"key", &endpoints, Charset::Utf8, false);
        let read: ObjectRef = made.to_string().parse().unwrap();
        assert_eq!(read.endpoints(), [unix.clone(), unix, tcp("192.0.2.1:9"), tcp("[::1]:9")]);
        let choice = Choice { narrow: Charset::Utf8.id(), wide: codeset::UTF_16 };
        assert!(read.routes().iter().all(|route| route.choice == choice && route.takes_both_charsets));
        assert_eq!(read.key(), Some(&b"key"[..]));
    }

    #[test]
    fn corbaloc_gives_each_address_and_giop_1_0_unless_it_says_more() {
        let routes = "corbaloc::a,iiop:[::1]:7/k%00".parse::<ObjectRef>().unwrap().routes();
        let seen: Vec<_> = routes.iter().map(|route| (route.endpoint.to_string(), route.minor, &*route.key)).collect();
        assert_eq!(seen, [("a:2809".into(), 0, &b"k\0"[..]), ("[::1]:7".into(), 0, b"k\0")]);
        assert_eq!("corbaloc::1.2@a/k".parse::<ObjectRef>().unwrap().routes()[0].minor, 2);
        assert!("http://a/k".parse::<ObjectRef>().is_err());
    }
}
