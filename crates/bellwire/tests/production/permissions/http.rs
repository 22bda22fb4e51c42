use super::*;
use crate::bearer;

fn open(stage: &Stage, line: &str, headers: &str) -> Tap {
    let mut client = Tap::open(&stage.site.http);
    client.send(&format!("{line} HTTP/1.1\r\nHost: {}\r\n{}{headers}\r\n", stage.site.http, bearer("ann")));
    client.hears("\r\n\r\n", PATIENCE);
    client
}

fn post(stage: &Stage) -> Outcome {
    stage.sees_published("a", |mark| {
        // A refusal must come before the body is asked for.
        let mut client =
            open(stage, "POST /events/a", &format!("Expect: 100-continue\r\nContent-Length: {}\r\n", mark.len()));
        let told = client.take();
        client.send(mark);
        client.hears("\r\n\r\n", stage.wait.get());
        told
    })
}

pub fn requests() -> Vec<Operation> {
    let mut all = vec![Operation::new("POST", &[Publish("a")], "403 Forbidden", |_| Box::new(post))];
    for line in ["GET /", "GET /status", "GET /metrics"] {
        all.push(Operation::new(line, &[Publish("$BW.status")], "403 Forbidden", move |_| {
            Box::new(move |stage| {
                let told = open(stage, line, "").take();
                Outcome { took_effect: told.contains("200 OK"), told }
            })
        }));
    }
    all
}

pub fn stream(path: &'static str, subject: &'static str) -> Operation {
    let operation = Operation::new("a stream", &[Subscribe(subject)], "403 Forbidden", move |stage| {
        let mut client = open(stage, &format!("GET /events/{path}"), "");
        Box::new(move |stage| stage.sees_received(subject, &mut client))
    });
    operation.ending_with("event: denied")
}
