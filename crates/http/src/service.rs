use std::cell::OnceCell;
use std::io;
use std::sync::Arc;

use bellwire_core::{Action, Channel, Identity, QueueLimits};
use bellwire_net::http::header::{self, HeaderValue};
use bellwire_net::http::{self, Request, Response, refusal, response};
use bellwire_net::{Acceptor, Endpoint, HostPort, Listener, Quota, STATUS_SUBJECT, Service, Shell};
use bellwire_store::Store;
use percent_encoding::percent_decode_str;

use crate::{Webhook, gate, metrics, publish, stream, webhook};

/// nats-server's monitoring port.
pub const DEFAULT_PORT: u16 = 8222;
const WIRE: &str = "http";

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

/// What a listener's connections share.
pub(crate) struct Server {
    pub(crate) shell: Shell,
    pub(crate) store: Store,
    pub(crate) options: HttpOptions,
}

/// The running listener and webhooks.
pub struct HttpService {
    listening: Option<(String, HostPort, Acceptor)>,
    store: Store,
    couriers: Quota,
}

impl HttpService {
    /// Binds the listener, if there is to be one, and starts the webhooks.
    pub fn start(shell: &Shell, store: &Store, mut options: HttpOptions) -> io::Result<Self> {
        let listener = options.listen.clone().map(|address| Listener::bind(&Endpoint::Tcp(address))).transpose()?;
        let couriers = webhook::start(shell, store, std::mem::take(&mut options.webhooks))?;
        let listening = listener.zip(options.listen.clone()).map(|(listener, address)| {
            let address = HostPort { port: listener.port(), ..address };
            let server = Arc::new(Server { shell: shell.clone(), store: store.clone(), options });
            let acceptor = http::acceptor(shell, move |client| {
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
            (format!("{}://{address}/", if shell.access().has_tls(WIRE) { "https" } else { "http" }), address, acceptor)
        });
        Ok(Self { listening, store: store.clone(), couriers })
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
    async fn answer(&self, request: Request, client: &Identity, channel: &OnceCell<Channel>) -> Outcome {
        let (path, is_get) = (request.uri().path().to_owned(), matches!(request.method().as_str(), "GET" | "HEAD"));
        if path == "/healthz" {
            let hub = self.shell.hub();
            return match (hub.failure(), hub.is_stopping()) {
                (Some(_), _) => refuse(503, "failed"),
                (None, true) => refuse(503, "stopping"),
                (None, false) => Ok(refusal(200, "ok")),
            };
        }
        let who = gate::admit(self, &request, client).await?;
        if let Some(subject) = path.strip_prefix("/events/") {
            let subject: Vec<u8> = percent_decode_str(subject).collect();
            let own = || self.shell.hub().channel(format!("HTTP client at {}", who.location), QueueLimits::default());
            return match request.method().as_str() {
                "POST" => publish::answer(self, request, &subject, &who, channel.get_or_init(own)).await,
                "GET" => stream::answer(self, request.uri().query().unwrap_or_default(), &subject, who),
                _ => Ok(allowing("GET, POST")),
            };
        }
        let file = PAGE.iter().find(|(known, ..)| *known == path);
        match (file, &*path) {
            (None, other) if other != "/status" && other != "/metrics" => {
                refuse(404, "there is /, /status, /metrics, /healthz and /events/SUBJECT")
            }
            _ if !is_get => Ok(allowing("GET")),
            _ if !self.shell.hub().allows(&who, Action::Publish, [STATUS_SUBJECT.as_bytes()]) => {
                refuse(403, format!("the status needs permission to publish on {STATUS_SUBJECT}"))
            }
            (Some(&(_, content_type, text)), _) => Ok(response(content_type, text.to_owned())),
            (_, "/status") => Ok(response("application/json", self.shell.status().to_string())),
            _ => Ok(response("text/plain; version=0.0.4; charset=utf-8", metrics::text(&self.shell, &self.store))),
        }
    }
}

fn allowing(methods: &'static str) -> Response {
    let mut answer = refusal(405, &format!("this takes {methods}"));
    answer.headers_mut().insert(header::ALLOW, HeaderValue::from_static(methods));
    answer
}

impl Service for HttpService {
    fn describe(&self) -> Option<String> {
        self.listening.as_ref().map(|(url, address, _)| format!("HTTP on {address}, status page {url}"))
    }

    fn close(&self) {
        webhook::close(&self.store);
        self.listening.iter().for_each(|(.., acceptor)| acceptor.stop());
    }

    fn is_closed(&self) -> bool {
        self.couriers.used() == 0
    }
}
