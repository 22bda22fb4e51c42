//! `bellwire status`.

use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use bellwire::Value;
use bellwire_net::STATUS_SUBJECT;

use crate::Failure;
use crate::connect::Server;
use crate::terminal::tame;

const TIMEOUT: Duration = Duration::from_secs(5);

/// Each table's field in the status, and its columns' fields and headings.
const TABLES: [(&str, &[(&str, &str)]); 4] = [
    (
        "subscribers",
        &[
            ("name", "SUBSCRIBER"),
            ("protocol", "PROTOCOL"),
            ("active", "ACTIVE"),
            ("address", "CALLBACK"),
            ("rate", "PER SECOND"),
            ("queued", "QUEUED"),
            ("fill", "FILL"),
            ("lag_s", "LAG, S"),
            ("dropped", "DROPPED"),
            ("blocking", "HOLDING UP"),
            ("suspended", "SUSPENDED"),
            ("failure", "FAILURE"),
        ],
    ),
    (
        "channels",
        &[
            ("name", "CHANNEL"),
            ("rate", "PER SECOND"),
            ("queued", "QUEUED"),
            ("unmatched", "UNWANTED"),
            ("dropped", "DROPPED"),
        ],
    ),
    ("subjects", &[("subject", "SUBJECT"), ("rate", "PER SECOND")]),
    (
        "recent_drops",
        &[
            ("by", "DROPPED BY"),
            ("age_s", "AGO, S"),
            ("reason", "REASON"),
            ("events", "EVENTS"),
            ("subject", "FIRST SUBJECT"),
            ("detail", "DETAIL"),
        ],
    ),
];

#[derive(clap::Args)]
pub struct Arguments {
    /// Print it as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    server: Server,
}

pub fn run(Arguments { json, server }: Arguments) -> Result<ExitCode, Failure> {
    let client = server.connect()?;
    let ask = || client.request(STATUS_SUBJECT, "", TIMEOUT);
    // Rates and lags are measured between two requests.
    ask()?;
    std::thread::sleep(Duration::from_secs(1));
    let status = ask()?.value()?;
    std::io::stdout().write_all(if json { format!("{status}\n") } else { describe(&status) }.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}

fn show(value: Option<&Value>) -> String {
    let joined = |parts: Vec<String>| if parts.is_empty() { "-".into() } else { parts.join(", ") };
    match value {
        None | Some(Value::Null) => "-".into(),
        Some(Value::Text(text)) => tame(text),
        Some(Value::Bool(flag)) => if *flag { "yes" } else { "no" }.into(),
        Some(Value::F64(number)) if *number >= 10.0 || number.fract() == 0.0 => format!("{number:.0}"),
        Some(Value::List(items)) => joined(items.iter().map(|item| show(Some(item))).collect()),
        Some(Value::Fields(counts)) => {
            joined(counts.iter().map(|(name, count)| format!("{count} {}", tame(name))).collect())
        }
        Some(other) => other.to_string(),
    }
}

fn describe(status: &Value) -> String {
    let [version, uptime, connections, queued] =
        ["version", "uptime_s", "connections", "queued"].map(|name| show(status.field(name)));
    let mut text =
        format!("Bellwire {version}, up {uptime} s, with {connections} connection(s) and {queued} event(s) queued\n");
    for name in ["accepted", "delivered", "dropped"] {
        let [rate, total] = ["rate", "total"].map(|part| show(status.field(name).and_then(|flow| flow.field(part))));
        text += &format!("{name:9} {rate:>10} a second, {total} in all\n");
    }
    for (name, columns) in TABLES {
        let Some(Value::List(items)) = status.field(name).filter(|list| **list != Value::List(Vec::new())) else {
            continue;
        };
        let headings = columns.iter().map(|(_, heading)| heading.to_string()).collect();
        let rows = items.iter().map(|item| columns.iter().map(|(field, _)| show(item.field(field))).collect());
        let rows: Vec<Vec<String>> = [headings].into_iter().chain(rows).collect();
        let widths: Vec<_> = (0..columns.len())
            .map(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0))
            .collect();
        text += "\n";
        for row in rows {
            let cells: Vec<_> = row.iter().zip(&widths).map(|(cell, &width)| format!("{cell:width$}")).collect();
            text += &format!("{}\n", cells.join("  ").trim_end());
        }
    }
    text
}
