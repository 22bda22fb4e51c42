use bellwire_core::Spread;
use bellwire_core::filter::Filter;
use bellwire_http::{HttpOptions, Webhook};
use bellwire_net::http::Client;

use super::table::{Item, Read, Table};
use super::{MESSAGE_BYTES_MAX, pattern};

pub(super) fn read(root: &mut Table<'_>, options: &mut HttpOptions) -> Read<()> {
    root.section("http", |table| {
        table.set("listen", &mut options.listen, |item| item.parsed().map(Some))?;
        table.set("max_body", &mut options.body_bytes_max, |item| item.size(MESSAGE_BYTES_MAX))?;
        table.set("hosts", &mut options.hosts, |list| list.list(|item| item.text().map(|name| name.trim().into())))
    })?;
    for (name, item) in root.get("webhooks").map(Item::named).transpose()?.into_iter().flatten() {
        if name.is_empty() {
            return Err(item.error("a webhook needs a name"));
        }
        options.webhooks.push(item.table(|table| read_webhook(name, table))?);
    }
    Ok(())
}

fn read_webhook(name: &str, table: &mut Table<'_>) -> Read<Webhook> {
    let (subject, list, secret) = (table.require("subject")?, table.require("urls")?, table.require("secret")?);
    let url = |item: Item<'_>| {
        item.text()
            .map(str::trim)
            .and_then(|url| Client::check(url).map(|()| url.into()).map_err(|cause| item.error_unquoted(cause)))
    };
    let urls =
        Some(list.list(url)?).filter(|urls| !urls.is_empty()).ok_or_else(|| list.error("expected at least one URL"))?;
    let key = secret.text()?.trim().parse().map_err(|cause| secret.error_unquoted(cause))?;
    let mut webhook = Webhook::new(name, pattern(subject).and(subject.text())?, urls, key);
    table.set("filter", &mut webhook.filter, |item| {
        Filter::new(item.text()?)
            .map_err(|error| item.error_within(&error))
            .and(item.text().map(|text| Some(text.into())))
    })?;
    table.set("call", &mut webhook.spread, |item| item.choice(&[("in-turn", Spread::InTurn), ("all", Spread::All)]))?;
    table.set("durable", &mut webhook.durable, Item::flag)?;
    table.set("backlog", &mut webhook.backlog_bytes, |item| item.size(usize::MAX))?;
    table.set("call_timeout", &mut webhook.call_timeout, Item::duration).map(|()| webhook)
}
