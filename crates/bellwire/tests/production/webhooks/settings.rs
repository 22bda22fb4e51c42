//! Settings that are refused, and settings that change.

use super::*;

fn read(settings: &str) -> Result<bellwire::Config, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, settings).unwrap();
    bellwire::Config::from_file(file.path()).map_err(|error| error.to_string())
}

#[test]
fn what_cannot_be_sent_is_refused_without_being_quoted() {
    for (url, headers, cause) in [
        ("http://host:99999/private", "", "invalid port"),
        ("http://host/a private", "", "blank"),
        ("http://ann:private@host/", "Authorization = 'private'", "not in both"),
        ("http://host/", "Content-Length = '1'", "the broker decides"),
        ("http://host/", "Webhook-Id = 'private'", "the broker decides"),
        ("http://host/", "'a b' = 'private'", "a header's name"),
        ("http://host/", r#"A = "private\r\nB: 1""#, "one line"),
        ("http://host/", "A = 'private', a = 'private'", "twice"),
    ] {
        let error = read(&hook(&[url], &format!("headers = {{ {headers} }}"))).err().expect(cause);
        assert!(error.contains(cause) && !error.contains("private"), "{error}");
    }
}

#[test]
fn the_manuals_example_works_only_with_a_secret_of_ones_own() {
    let page = include_str!("../../../../../docs/http.md");
    let example = &page[page.find("[webhooks.billing]").unwrap()..].split("```").next().unwrap();
    let with = |secret| read(&example.replace("YOUR-SECRET", secret));
    for secret in ["YOUR-SECRET", "MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw", "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw"] {
        assert!(with(secret).err().unwrap().contains("make one with `bellwire token`"));
    }
    assert_eq!(with(SECRET).unwrap().http.webhooks.len(), 1);
}

#[test]
fn a_reload_changes_removes_and_adds_a_webhook_and_keeps_its_queue() {
    let [old, new] = [(); 2].map(|()| Scripted::new());
    let site = Site::start(&hook(&[&old.url], ""));
    post(&site, &["1", "2"]);
    assert_eq!(old.answer("429 Later\r\nRetry-After: 600"), "1");
    site.process.stderr.find("429");
    assert!(site.reload(&hook(&["http://host:0"], "")).contains("kept the old"));
    assert!(site.reload("").contains("2 event(s) wait"));
    site.process.stderr.find("reloaded");
    post(&site, &["missed"]);

    site.reload(&hook(&[&new.url], "headers.User-Agent = 'one'"));
    let call = new.call();
    assert_eq!(call.header("user-agent"), Some("one"));
    site.reload(&hook(&[&new.url], "headers.User-Agent = 'two'"));
    assert!(new.is_left_alone(), "the call in progress is not overtaken");
    let id = call.header("webhook-id").map(String::from);
    assert_eq!(call.finish("401 Old"), "1");
    let call = new.call();
    assert_eq!([call.header("user-agent"), call.header("webhook-id")], [Some("two"), id.as_deref()]);
    assert_eq!(call.finish("200 OK"), "1");
    post(&site, &["3"]);
    assert_eq!([(); 2].map(|()| new.answer("200 OK")), ["2", "3"]);
    assert!(old.is_left_alone());
}

#[test]
fn a_reload_changes_a_webhooks_backlog() {
    let receiver = Scripted::new();
    let site = Site::start(&hook(&[&receiver.url], ""));
    post(&site, &["1"]);
    receiver.answer("429 Later\r\nRetry-After: 600");
    site.reload(&hook(&[&receiver.url], "backlog = '1 KiB'"));
    post(&site, &[&"2".repeat(2000)]);
    site.process.stderr.find("dropped 1 event(s), queue-full");
}

#[test]
fn a_reload_that_changes_nothing_does_not_cut_a_retry_after_short() {
    let receiver = Scripted::new();
    let site = Site::start(&hook(&[&receiver.url], ""));
    post(&site, &["1"]);
    receiver.answer("429 Later\r\nRetry-After: 600");
    site.reload(&hook(&[&receiver.url], ""));
    assert!(receiver.is_left_alone());
}
