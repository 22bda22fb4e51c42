use std::cell::OnceCell;
use std::io;
use std::sync::Arc;

use bellwire_core::{Action, Channel, Identity, QueueLimits};
use bellwire_net::http::header::{self, HeaderName, HeaderValue};
use bellwire_net::http::{self, Request, Response, no_content, refusal, response};
use bellwire_net::{Acceptor, Endpoint, HostPort, Listener, Runtime, STATUS_SUBJECT, Service};
use bellwire_store::Store;
use percent_encoding::percent_decode_str;

use crate::webhook::{self, Webhooks};
use crate::{Webhook, gate, metrics, publish, stream};

/// nats-server's monitoring port.
pub const DEFAULT_PORT: u16 = 8222;
const WIRE: &str = "http";
pub(crate) const EVENT_METHODS: &str = "GET, HEAD, POST, OPTIONS";
const PAGE_METHODS: &str = "GET, HEAD, OPTIONS";
/// Any other is answered with 501, and not with 405.
const KNOWN_METHODS: [&str; 9] = ["GET", "HEAD", "POST", "OPTIONS", "PUT", "PATCH", "DELETE", "CONNECT", "TRACE"];

const PAGE: [(&str, &str, &str); 3] = [
    ("/", "text/html; charset=utf-8", include_str!("../page/index.html")),
    ("/page.css", "text/css", include_str!("../page/page.css")),
    ("/page.js", "text/javascript", include_str!("../page/page.js")),
];
const SAFEGUARDS: [(&str, &str); 4] = [
    ("content-security-policy", "default-src 'self'; img-src data:; frame-ancestors 'none'"),
    ("cross-origin-resource-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("cache-control", "no-store"),
];

/// How HTTP is served.
#[derive(Clone, Debug)]
pub struct HttpOptions {
    /// Where to listen. Webhooks are called even with none.
    pub listen: Option<HostPort>,
    /// The largest body that a client may post.
    pub body_bytes_max: usize,
    /// The names that clients with no login may know the broker by, besides its addresses and the machine's name.
    pub hosts: Vec<String>,
    /// Whom to call with events.
    pub webhooks: Vec<Webhook>,
}

impl Default for HttpOptions {
    fn default() -> Self {
        Self { listen: None, body_bytes_max: 1 << 20, hosts: Vec::new(), webhooks: Vec::new() }
    }
}

impl HttpOptions {
    /// Says what is wrong with the webhooks, if anything.
    pub fn check(&self) -> io::Result<()> {
        webhook::check(&self.webhooks)
    }
}

/// What a listener's connections share.
pub(crate) struct Server {
    pub(crate) runtime: Runtime,
    pub(crate) store: Store,
    pub(crate) options: HttpOptions,
}

/// The running listener and webhooks.
pub struct HttpService {
    listening: Option<(String, HostPort, Acceptor)>,
    webhooks: Webhooks,
}

impl HttpService {
    /// Binds the listener, if there is to be one, and starts the webhooks.
    pub fn start(runtime: &Runtime, store: &Store, mut options: HttpOptions) -> io::Result<Self> {
        options.check()?;
        let listener = options.listen.clone().map(|address| Listener::bind(&Endpoint::Tcp(address))).transpose()?;
        let webhooks = Webhooks::new(runtime, store);
        webhooks.set(&std::mem::take(&mut options.webhooks))?;
        let listening = listener.zip(options.listen.clone()).map(|(listener, address)| {
            let address = HostPort { port: listener.port(), ..address };
            let server = Arc::new(Server { runtime: runtime.clone(), store: store.clone(), options });
            let acceptor = http::acceptor(runtime, move |client| {
                let (server, channel) = (server.clone(), OnceCell::new());
                async move |request| {
                    let mut answer = server.answer(request, &client, &channel).await.unwrap_or_else(|refusal| *refusal);
                    for (name, value) in SAFEGUARDS {
                        answer.headers_mut().insert(name, HeaderValue::from_static(value));
                    }
                    answer
                }
            });
            let acceptor = acceptor.with_login().with_tls_of(WIRE);
            listener.accept(&acceptor);
            (
                format!("{}://{address}/", if runtime.access().has_tls(WIRE) { "https" } else { "http" }),
                address,
                acceptor,
            )
        });
        Ok(Self { listening, webhooks })
    }

    /// Calls just these webhooks from now on, and resumes those that a 410 has paused. Queues are kept.
    /// If one cannot be started, the rest still are.
    pub fn set_webhooks(&self, webhooks: &[Webhook]) -> io::Result<()> {
        self.webhooks.set(webhooks)
    }

    /// Where it listens, with the real port if 0 was asked for.
    pub fn address(&self) -> Option<&HostPort> {
        self.listening.as_ref().map(|(_, address, _)| address)
    }

    /// The status page's address.
    pub fn url(&self) -> Option<&str> {
        self.listening.as_ref().map(|(url, ..)| url.as_str())
    }
}

/// An answer, or one that refuses.
pub(crate) type Outcome<T = Response> = Result<T, Box<Response>>;

pub(crate) fn refuse<T>(status: u16, why: impl AsRef<str>) -> Outcome<T> {
    Err(refusal(status, why.as_ref()).into())
}

impl Server {
    /// `channel` is the connection's, so that its events keep their order.
    async fn answer(&self, mut request: Request, client: &Identity, channel: &OnceCell<Channel>) -> Outcome {
        let (path, method) = (request.uri().path().to_owned(), request.method().clone());
        if !KNOWN_METHODS.contains(&method.as_str()) {
            return refuse(501, format!("the methods are {EVENT_METHODS}"));
        }
        if path == "/healthz" {
            let hub = self.runtime.hub();
            return match (hub.failure(), hub.is_stopping() || hub.is_stop_announced()) {
                (Some(_), _) => refuse(503, "failed"),
                (None, true) => refuse(503, "stopping"),
                (None, false) => Ok(refusal(200, "ok")),
            };
        }
        if matches!(method.as_str(), "POST" | "OPTIONS") {
            take_access_token(&mut request)?;
        }
        let login = gate::admit(self, &request, client).await?;
        let who = login.identity();
        if let Some(subject) = path.strip_prefix("/events/") {
            let subject: Vec<u8> = percent_decode_str(subject).collect();
            let own = || self.runtime.hub().channel(format!("HTTP client at {}", who.location), QueueLimits::default());
            return match method.as_str() {
                "POST" => publish::answer(self, request, &subject, &who, channel.get_or_init(own)).await,
                "OPTIONS" => publish::handshake(self, &request, &subject, &who),
                "GET" | "HEAD" => stream::answer(self, &request, &subject, login),
                _ => Ok(allowing(EVENT_METHODS)),
            };
        }
        let file = PAGE.iter().find(|(known, ..)| *known == path);
        match (file, &*path) {
            (_, "*") if method == "OPTIONS" => Ok(no_content()),
            (None, other) if other != "/status" && other != "/metrics" => {
                refuse(404, "there is /, /status, /metrics, /healthz and /events/SUBJECT")
            }
            _ if method == "OPTIONS" => Ok(with_header(no_content(), header::ALLOW, PAGE_METHODS)),
            _ if method != "GET" && method != "HEAD" => Ok(allowing(PAGE_METHODS)),
            _ if self.runtime.hub().check(&who, Action::Publish, STATUS_SUBJECT.as_bytes()).is_err() => {
                refuse(403, format!("the status needs permission to publish on {STATUS_SUBJECT}"))
            }
            (Some(&(_, content_type, text)), _) => Ok(response(content_type, text.to_owned())),
            (_, "/status") => Ok(response("application/json", self.runtime.status().to_string())),
            _ => Ok(response("text/plain; version=0.0.4; charset=utf-8", metrics::text(&self.runtime, &self.store))),
        }
    }
}

/// Some senders of CloudEvents can give their bearer token only in the query. This makes it an `Authorization` header.
fn take_access_token(request: &mut Request) -> Outcome<()> {
    let mut query = form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
    let Some((_, token)) = query.find(|(name, _)| name == "access_token") else { return Ok(()) };
    let value = format!("Bearer {token}").parse().or_else(|_| refuse(400, "access_token is no token"))?;
    match request.headers_mut().insert(header::AUTHORIZATION, value) {
        Some(_) => refuse(400, "log in with Authorization or with access_token, and not with both"),
        None => Ok(()),
    }
}

fn allowing(methods: &'static str) -> Response {
    with_header(refusal(405, &format!("this takes {methods}")), header::ALLOW, methods)
}

pub(crate) fn with_header(mut answer: Response, name: HeaderName, value: &'static str) -> Response {
    answer.headers_mut().insert(name, HeaderValue::from_static(value));
    answer
}

impl Service for HttpService {
    fn describe(&self) -> Option<String> {
        self.listening.as_ref().map(|(url, address, _)| format!("HTTP on {address}, status page {url}"))
    }

    fn close(&self) {
        self.webhooks.close();
        if let Some((.., acceptor)) = &self.listening {
            acceptor.stop();
        }
    }

    fn is_closed(&self) -> bool {
        self.webhooks.is_closed()
    }
}
