//! The OMG Naming Service: `NamingContextExt` and `BindingIterator`.

mod graph;
mod name;
mod outside;

use std::sync::Arc;

use bellwire_giop::{Exception, Invocation, ObjectRef, Orb, Response, Servant, TextEncoding, Writer};
use bellwire_store::Store;
use parking_lot::Mutex;

use crate::idl;
use crate::iterator::{Entry, Iterators};
use crate::objects;
use crate::stored_reference::{StoredReference, write_reference};
use graph::{ContextId, Graph, ROOT, Target};
use name::INVALID_NAME;
pub use name::Name;
pub(crate) use name::{Component, read_name, write_name};
pub(crate) use outside::Registrar;
pub use outside::{NamingService, OutsideNaming};

/// The root context's object key.
pub const NAMING_KEY: &str = "NameService";
/// Followed by the id, in any other context's key.
const KEY_PREFIX: &[u8] = b"BWn1";

const INTERFACES: [&str; 2] = ["IDL:omg.org/CosNaming/NamingContextExt:1.0", "IDL:omg.org/CosNaming/NamingContext:1.0"];
const BINDING_ITERATOR: &str = "IDL:omg.org/CosNaming/BindingIterator:1.0";
const NOT_FOUND: &str = "IDL:omg.org/CosNaming/NamingContext/NotFound:1.0";
const CANNOT_PROCEED: &str = "IDL:omg.org/CosNaming/NamingContext/CannotProceed:1.0";
const ALREADY_BOUND: Exception = Exception::user("IDL:omg.org/CosNaming/NamingContext/AlreadyBound:1.0");
const NOT_EMPTY: Exception = Exception::user("IDL:omg.org/CosNaming/NamingContext/NotEmpty:1.0");
const INVALID_ADDRESS: Exception = Exception::user("IDL:omg.org/CosNaming/NamingContextExt/InvalidAddress:1.0");

/// How naming is set up.
#[derive(Clone, Debug, PartialEq)]
pub struct NamingOptions {
    /// The most bindings and contexts.
    pub bindings_max: usize,
    /// The factory's name.
    pub factory: Name,
    /// The default channel's name.
    pub default_channel: Name,
    /// Another naming service to bind the broker's objects in.
    pub outside: Option<OutsideNaming>,
}

impl Default for NamingOptions {
    fn default() -> Self {
        let (factory, default_channel) = (Name::simple(objects::FACTORY_NAME), Name::simple(objects::DEFAULT_CHANNEL));
        Self { bindings_max: 262_144, factory, default_channel, outside: None }
    }
}

/// One of the broker's own objects, and the name to bind it under.
#[derive(Clone)]
pub(crate) struct Listing {
    pub(crate) name: Name,
    pub(crate) interface: String,
    pub(crate) key: String,
}

pub(crate) struct Naming {
    orb: Orb,
    iterators: Arc<Iterators>,
    graph: Mutex<Graph>,
}

struct Context {
    naming: Arc<Naming>,
    id: ContextId,
}

/// Why an operation on a name failed. An index says where the rest of the name starts.
enum Failure {
    Missing(usize),
    NotContext(usize),
    /// The rest is for another context to resolve.
    Elsewhere(Target, usize),
    Raised(Exception),
}

impl From<Exception> for Failure {
    fn from(exception: Exception) -> Self {
        Self::Raised(exception)
    }
}

fn key_of(context: ContextId) -> Vec<u8> {
    if context == ROOT { NAMING_KEY.into() } else { [KEY_PREFIX, &context.to_be_bytes()].concat() }
}

/// The context that has the last component of `name`, and that component.
fn walk<'n>(
    graph: &Graph,
    mut context: ContextId,
    name: &'n [Component],
) -> Result<(ContextId, &'n Component), Failure> {
    let (last, path) = name.split_last().ok_or(INVALID_NAME)?;
    for (index, component) in path.iter().enumerate() {
        context = match graph.bindings(context).and_then(|bindings| bindings.get(component)) {
            Some(&Target::Context(inner)) if graph.bindings(inner).is_some() => inner,
            Some(other) if other.is_context() => return Err(Failure::Elsewhere(other.clone(), index + 1)),
            Some(_) => return Err(Failure::NotContext(index)),
            None => return Err(Failure::Missing(index)),
        };
    }
    Ok((context, last))
}

impl Naming {
    /// Serves the stored contexts. A listing gives way to what a client has bound under its name.
    pub(crate) fn start(
        orb: &Orb,
        store: &Store,
        iterators: &Arc<Iterators>,
        bindings_max: usize,
        listings: &[Listing],
    ) -> Arc<Self> {
        let graph = Graph::open(store, bindings_max).into();
        let naming = Arc::new(Self { orb: orb.clone(), iterators: iterators.clone(), graph });
        let graph = &mut *naming.graph.lock();
        for id in graph.contexts() {
            naming.serve(id);
        }
        for Listing { name, interface, key } in listings.iter().cloned() {
            for length in 1..name.0.len() {
                let _ = naming.bind(graph, ROOT, &name.0[..length], false, None);
            }
            let _ = naming.bind(graph, ROOT, &name.0, false, Some(Target::Own { interface, key }));
        }
        naming.clone()
    }

    pub(crate) fn close(&self) {
        for id in self.graph.lock().contexts() {
            self.orb.deactivate(&key_of(id));
        }
    }

    fn serve(self: &Arc<Self>, id: ContextId) {
        self.orb.activate(&key_of(id), Arc::new(Context { naming: self.clone(), id }));
    }

    fn new_context(self: &Arc<Self>, graph: &mut Graph) -> Result<Target, Exception> {
        graph.make_room(1, None)?;
        let id = objects::secret()?;
        graph.add_context(id);
        self.serve(id);
        Ok(Target::Context(id))
    }

    /// With no `target`, it binds a new context. It returns what it has bound.
    fn bind(
        self: &Arc<Self>,
        graph: &mut Graph,
        from: ContextId,
        name: &[Component],
        replaces: bool,
        target: Option<Target>,
    ) -> Result<Target, Failure> {
        let (context, last) = walk(graph, from, name)?;
        let is_bound = graph.bindings(context).is_some_and(|bindings| bindings.contains_key(last));
        if is_bound && !replaces {
            return Err(ALREADY_BOUND.into());
        }
        graph.make_room(usize::from(!is_bound) + usize::from(target.is_none()), Some(last))?;
        let target = target.map_or_else(|| self.new_context(graph), Ok)?;
        graph.set(context, last, Some(target.clone()));
        Ok(target)
    }

    /// One of its own contexts is known by its key. Every naming service's root may have the same one.
    fn context_target(&self, graph: &Graph, reference: &ObjectRef) -> Target {
        let own = match reference.key() {
            Some(key) if key == NAMING_KEY.as_bytes() => self.orb.is_reached_by(reference).then_some(ROOT),
            key => key.and_then(|key| key.strip_prefix(KEY_PREFIX)?.try_into().ok()).map(ContextId::from_be_bytes),
        };
        own.filter(|&id| graph.bindings(id).is_some())
            .map_or_else(|| Target::Foreign(StoredReference::of(Some(reference))), Target::Context)
    }
}

fn give(call: &mut Invocation<'_, '_>, target: &Target) -> Result<Response, Exception> {
    match target {
        Target::Object(reference) | Target::Foreign(reference) => {
            write_reference(call.results, reference.get().as_ref());
            Ok(Response::Done)
        }
        Target::Context(id) => call.return_reference(INTERFACES[0], &key_of(*id)),
        Target::Own { interface, key } => call.return_reference(interface, key.as_bytes()),
    }
}

impl Context {
    /// Performs an operation whose first argument is `name`.
    fn on_name(
        &self,
        graph: &mut Graph,
        call: &mut Invocation<'_, '_>,
        name: &[Component],
    ) -> Result<Response, Failure> {
        let (naming, replaces) = (&self.naming, call.operation.starts_with(b"rebind"));
        let mut reference = || ObjectRef::read(&mut call.arguments).map_err(Exception::from);
        match call.operation {
            b"bind" | b"rebind" => {
                let target = Target::Object(StoredReference::of(reference()?.as_ref()));
                naming.bind(graph, self.id, name, replaces, Some(target))?;
            }
            b"bind_context" | b"rebind_context" => {
                let target = naming.context_target(graph, &reference()?.ok_or(Exception::system("BAD_PARAM"))?);
                naming.bind(graph, self.id, name, replaces, Some(target))?;
            }
            b"bind_new_context" => _ = give(call, &naming.bind(graph, self.id, name, false, None)?)?,
            operation => {
                let (context, last) = walk(graph, self.id, name)?;
                let target = graph.bindings(context).and_then(|bindings| bindings.get(last));
                let target = target.ok_or(Failure::Missing(name.len() - 1))?;
                if operation != b"unbind" {
                    return Ok(give(call, target)?);
                }
                graph.set(context, last, None);
            }
        }
        Ok(graph.once_stored())
    }
}

fn raise(call: &mut Invocation<'_, '_>, name: &[Component], failure: Failure) -> Result<Response, Exception> {
    let rest = match failure {
        Failure::Raised(exception) => return Err(exception),
        Failure::Missing(rest) | Failure::NotContext(rest) => {
            call.results.string(NOT_FOUND).u32(matches!(failure, Failure::NotContext(_)).into());
            rest
        }
        Failure::Elsewhere(context, rest) => {
            call.results.string(CANNOT_PROCEED);
            give(call, &context).map(|_| rest)?
        }
    };
    write_name(call.results, &name[rest..], call.text).map(|()| Response::Raised)
}

/// The operations that only convert a name.
fn convert(call: &mut Invocation<'_, '_>) -> Result<Response, Exception> {
    match call.operation {
        b"to_string" => {
            let name = Some(read_name(call)?).filter(|name| !name.is_empty()).ok_or(INVALID_NAME)?;
            call.results.string(call.text.charset.encode(&name::to_text(&name))?);
        }
        b"to_name" => name::parse(&call.read_text()?).and_then(|name| write_name(call.results, &name, call.text))?,
        b"to_url" => {
            let (address, text) = (call.read_text()?, call.read_text()?);
            if address != "rir:" && format!("corbaloc:{address}").parse::<ObjectRef>().is_err() {
                return Err(INVALID_ADDRESS);
            }
            let mut url = format!("corbaname:{address}");
            if !text.is_empty() {
                name::parse(&text)?;
                url = format!("{url}#{}", name::escape_for_url(&call.text.charset.encode(&text)?));
            }
            call.results.string(call.text.charset.encode(&url)?);
        }
        _ => return Err(idl::BAD_OPERATION),
    }
    Ok(Response::Done)
}

impl Servant for Context {
    fn interfaces(&self) -> &[&str] {
        &INTERFACES
    }

    fn invoke(self: Arc<Self>, call: &mut Invocation<'_, '_>) -> Result<Response, Exception> {
        let changes = "bind rebind bind_context rebind_context bind_new_context new_context unbind destroy";
        objects::permit_changes(&self.naming.orb, call, changes)?;
        let graph = &mut *self.naming.graph.lock();
        let bindings = graph.bindings(self.id).ok_or(idl::OBJECT_NOT_EXIST)?;
        let name = match call.operation {
            b"bind" | b"rebind" | b"bind_context" | b"rebind_context" | b"bind_new_context" | b"resolve"
            | b"unbind" => read_name(call)?,
            b"resolve_str" => name::parse(&call.read_text()?)?,
            b"new_context" => return give(call, &self.naming.new_context(graph)?).map(|_| graph.once_stored()),
            b"list" => {
                let listed =
                    bindings.iter().map(|(component, target)| Binding(Some(component.clone()), target.is_context()));
                return self.naming.iterators.list(call, BINDING_ITERATOR, listed.collect());
            }
            b"destroy" if !bindings.is_empty() => return Err(NOT_EMPTY),
            b"destroy" if self.id == ROOT => return Err(Exception::system("NO_PERMISSION")),
            b"destroy" => {
                self.naming.orb.deactivate(&key_of(self.id));
                graph.remove_context(self.id);
                return Ok(graph.once_stored());
            }
            _ => return convert(call),
        };
        self.on_name(graph, call, &name).or_else(|failure| raise(call, &name, failure))
    }
}

/// A name, and whether it is bound to a context.
#[derive(Default)]
struct Binding(Option<Component>, bool);

impl Entry for Binding {
    fn write(&self, writer: &mut Writer<'_>, text: TextEncoding) -> Result<(), Exception> {
        write_name(writer, self.0.as_slice(), text).map(|()| _ = writer.u32(self.1.into()))
    }

    fn bytes(&self) -> usize {
        size_of::<Self>() + self.0.as_ref().map_or(0, |Component { id, kind }| id.len() + kind.len())
    }
}
