//! All four of xmlBlaster's wires lead to one engine. SOCKET has a connection that lasts, and XML-RPC has none.

use super::*;

const NOT_AUTHORIZED: &str = "authorization.notAuthorized";
const TOPIC: &str = "<key oid='a'/>";
const ALL_TOPICS: &str = "<key queryType='XPATH'>//key</key>";
const HISTORY: &str = "<key oid='__cmd:topic/a/?historyQueueEntries'/>";
const CALLBACK: &str = "<queue relating='callback'><callback type='SOCKET' oneway='true' pingInterval='0'/></queue>";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Wire {
    Socket,
    XmlRpc,
}

struct Session {
    /// With none, each call is an XML-RPC request.
    socket: Option<Tap>,
    secret: String,
    /// What was said while it was being set up, for the first try to report.
    earlier: String,
}

impl Session {
    fn log_in(stage: &Stage, wire: Wire, name: &str, qos: &str) -> Self {
        let socket = (wire == Wire::Socket).then(|| Tap::open(&stage.site.socket));
        let callback = if socket.is_some() { CALLBACK } else { "" };
        let mut session = Self { socket, secret: String::new(), earlier: String::new() };
        let user = name.split('/').next().unwrap();
        let security = format!("<securityService><user>{user}</user><passwd>{user}-token</passwd></securityService>");
        session.prepare(stage, "connect", "", &format!("{security}<session name='{name}'/>{callback}{qos}"));
        if let Some(start) = session.earlier.find("sessionId:") {
            session.secret = session.earlier[start..][.."sessionId:".len() + 32].into();
        }
        session
    }

    fn prepare(&mut self, stage: &Stage, method: &str, key: &str, qos: &str) {
        self.earlier = self.call(stage, method, key, "", qos);
    }

    /// Returns all that the client has been sent, up to the answer.
    fn call(&mut self, stage: &Stage, method: &str, key: &str, content: &str, qos: &str) -> String {
        let (qos, earlier) = (format!("<qos>{qos}</qos>"), std::mem::take(&mut self.earlier));
        let Some(socket) = &mut self.socket else {
            return earlier
                + &match method {
                    "connect" => post(stage, "authenticate.connect", &[&qos]),
                    "publish" => post(stage, "xmlBlaster.publish", &[&self.secret, key, content, &qos]),
                    _ => post(stage, &format!("xmlBlaster.{method}"), &[&self.secret, key, &qos]),
                };
        };
        // A oneway call has no answer, so a ping follows it.
        let request = stage.mark();
        let calls =
            if method == "publishOneway" { &[("0", method), (&*request, "ping")][..] } else { &[(&*request, method)] };
        for (request, method) in calls {
            let frame =
                format!("\0\0I\0\01{request}\0{method}\0{}\0\0{qos}\0{key}\0{}\0{content}", self.secret, content.len());
            socket.send(&format!("{:10}{frame}", frame.len() + 10));
        }
        socket.hears(&request, PATIENCE);
        earlier + &socket.take()
    }

    fn sees_update(&mut self, stage: &Stage, mark: &str) -> Outcome {
        let socket = self.socket.as_mut().unwrap();
        socket.put_back(&std::mem::take(&mut self.earlier));
        Outcome { took_effect: socket.hears(mark, stage.wait.get()), told: socket.take() }
    }
}

fn post(stage: &Stage, method: &str, parameters: &[&str]) -> String {
    let parameter = |text: &&str| format!("<param><value><string><![CDATA[{text}]]></string></value></param>");
    let parameters: String = parameters.iter().map(parameter).collect();
    let body = format!("<methodCall><methodName>{method}</methodName><params>{parameters}</params></methodCall>");
    let mut client = Tap::open(&stage.site.xmlrpc);
    client.send(&format!("POST / HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}", body.len()));
    client.hears("</methodResponse>", PATIENCE);
    client.take()
}

fn roots(stage: &Stage, method: &str, key: &str) -> String {
    Session::log_in(stage, Wire::Socket, "root", "").call(stage, method, key, "", "<history numEntries='-1'/>")
}

fn in_session(
    wire: Wire,
    name: &str,
    needs: &[Right],
    attempt: impl Fn(&Stage, &mut Session) -> Outcome + Clone + Sync + 'static,
) -> Operation {
    Operation::new(&format!("{name} over {wire:?}"), needs, NOT_AUTHORIZED, move |stage| {
        let (mut session, attempt) = (Session::log_in(stage, wire, "ann", ""), attempt.clone());
        Box::new(move |stage| attempt(stage, &mut session))
    })
}

/// What an XPath may not have is left out, and is no error.
fn quiet(operation: Operation) -> Operation {
    Operation { refusal: "", revocation: "", ..operation }
}

fn publishing(wire: Wire, method: &'static str) -> Operation {
    in_session(wire, method, &[Publish("xb.a")], move |stage, session| {
        let mark = stage.mark();
        let told = session.call(stage, method, TOPIC, &mark, "");
        Outcome { took_effect: roots(stage, "get", TOPIC).contains(&mark), told }
    })
}

fn getting(key: &'static str) -> Operation {
    in_session(Wire::Socket, &format!("get {key}"), &[Subscribe("xb.a")], move |stage, session| {
        let mark = stage.publish("xb.a");
        let told = session.call(stage, "get", key, "", "");
        Outcome { took_effect: told.contains(&mark), told }
    })
}

/// A call that takes the topic's latest message away.
fn removing(wire: Wire, needs: &[Right], method: &'static str, key: &'static str, qos: &'static str) -> Operation {
    in_session(wire, &format!("{method} {key} {qos}"), needs, move |stage, session| {
        let mark = stage.publish("xb.a");
        let told = session.call(stage, method, key, "", qos);
        Outcome { took_effect: !roots(stage, "get", TOPIC).contains(&mark), told }
    })
}

fn subscribing(key: &'static str, login: &'static str) -> Operation {
    Operation::new(&format!("subscribe {key} {login}"), &[Subscribe("xb.a")], NOT_AUTHORIZED, move |stage| {
        let mut session = Session::log_in(stage, Wire::Socket, "ann/1", login);
        session.prepare(stage, "subscribe", key, login);
        Box::new(move |stage| session.sees_update(stage, &stage.publish("xb.a")))
    })
}

/// Subscribing again gives the latest message again.
fn resubscribing(key: &'static str) -> Operation {
    Operation::new(&format!("subscribe again {key}"), &[Subscribe("xb.a")], NOT_AUTHORIZED, move |stage| {
        let mut session = Session::log_in(stage, Wire::Socket, "ann/1", "<persistent/>");
        Box::new(move |stage| {
            let mark = stage.publish("xb.a");
            for _ in 0..2 {
                session.prepare(stage, "subscribe", key, "<multiSubscribe>false</multiSubscribe>");
            }
            session.sees_update(stage, &mark)
        })
    })
}

/// An XPath's subscriber hears when a topic is erased.
fn hearing_of_an_erase() -> Operation {
    Operation::new("an erase notice", &[Subscribe("xb.a")], "", |stage| {
        let mut session = Session::log_in(stage, Wire::Socket, "ann/1", "<persistent/>");
        session.prepare(stage, "subscribe", ALL_TOPICS, "");
        Box::new(move |stage| {
            stage.publish("xb.a");
            roots(stage, "erase", TOPIC);
            session.sees_update(stage, "__eraseKey")
        })
    })
}

fn commanding_anothers_session() -> Operation {
    let key = "<key oid='__cmd:client/bob/1/?dispatcherActive=false'/>";
    in_session(Wire::Socket, "a command", &[Publish("xb.*"), Publish("$BW.admin")], move |stage, session| {
        let mut bob = Session::log_in(stage, Wire::Socket, "bob/1", "");
        bob.prepare(stage, "subscribe", TOPIC, "<multiSubscribe>false</multiSubscribe>");
        let told = session.call(stage, "publish", key, "", "");
        let was_accepted = told.contains("<isPublish/>");
        stage.wait.set(if was_accepted { QUIET } else { PATIENCE });
        Outcome { took_effect: !bob.sees_update(stage, &stage.publish("xb.a")).took_effect, told }
    })
}

fn sending_point_to_point() -> Operation {
    in_session(Wire::Socket, "point to point", &[Publish("xb.a")], |stage, session| {
        let (mut bob, mark) = (Session::log_in(stage, Wire::Socket, "bob/1", ""), stage.mark());
        let told = session.call(stage, "publish", TOPIC, &mark, "<destination>bob</destination>");
        Outcome { told, ..bob.sees_update(stage, &mark) }
    })
}

fn listing_topics() -> Operation {
    let operation = in_session(Wire::Socket, "the topic list", &[Subscribe("xb.listed")], |stage, session| {
        stage.publish("xb.listed");
        let told = session.call(stage, "get", "<key oid='__cmd:?topicList'/>", "", "");
        Outcome { took_effect: told.contains("listed"), told }
    });
    Operation { keeps: vec![Subscribe("xb.__cmd:?topicList")], ..quiet(operation) }
}

pub fn operations() -> Vec<Operation> {
    let consuming = "<querySpec type='QueueQuery'>maxEntries=1&amp;consumable=true</querySpec>";
    let withdrawn = "<state id='ERASED' info='user.security.authorization.notAuthorized'/>";
    vec![
        publishing(Wire::Socket, "publish"),
        publishing(Wire::Socket, "publishArr"),
        quiet(publishing(Wire::Socket, "publishOneway")),
        publishing(Wire::XmlRpc, "publish"),
        sending_point_to_point(),
        getting(TOPIC),
        getting(HISTORY),
        quiet(getting(ALL_TOPICS)),
        listing_topics(),
        removing(Wire::Socket, &[Publish("xb.a"), Subscribe("xb.a")], "get", HISTORY, consuming),
        removing(Wire::Socket, &[Publish("xb.a")], "erase", TOPIC, ""),
        removing(Wire::XmlRpc, &[Publish("xb.a")], "erase", TOPIC, ""),
        quiet(removing(Wire::Socket, &[Publish("xb.a")], "erase", ALL_TOPICS, "")),
        subscribing(TOPIC, "").ending_with(withdrawn),
        subscribing(TOPIC, "<persistent/>").suspended_with(""),
        quiet(subscribing(ALL_TOPICS, "")).suspended_with(withdrawn),
        quiet(subscribing(ALL_TOPICS, "<persistent/>")),
        resubscribing(TOPIC),
        quiet(resubscribing(ALL_TOPICS)),
        hearing_of_an_erase(),
        commanding_anothers_session(),
    ]
}
