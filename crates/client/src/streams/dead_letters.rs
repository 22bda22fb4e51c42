//! The events that durable consumers have given up, and that the broker keeps.

use bellwire_core::value::Value;
use bellwire_nats::streams::DEAD_LETTERS_PREFIX;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::parse;
use crate::{Client, Error};

/// A choice of dead letters.
#[derive(Clone, Debug, Serialize)]
pub struct DeadLetters {
    from: u64,
    to: Option<u64>,
    consumer: Option<String>,
}

impl DeadLetters {
    /// All that there are now.
    pub fn all() -> Self {
        Self { from: 1, to: None, consumer: None }
    }

    /// The one with this number.
    pub fn number(number: u64) -> Self {
        Self { from: number, to: Some(number), consumer: None }
    }

    /// Only those that `consumer` gave up. That is a letter's `consumer`, or a durable subscriber's name.
    pub fn of_consumer(self, consumer: &str) -> Self {
        Self { consumer: Some(consumer.into()), ..self }
    }
}

/// What came of retrying dead letters.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Retried {
    /// How many are back in their consumers' queues.
    pub count: u64,
    /// The numbers of those that stay dead, each with the cause.
    pub failed: Vec<(u64, String)>,
}

/// The broker's answer for one page of letters.
#[derive(Deserialize)]
struct Page {
    count: u64,
    #[serde(default)]
    letters: Vec<Box<RawValue>>,
    #[serde(default)]
    failed: Vec<Failure>,
    rest: Option<Numbers>,
}

#[derive(Deserialize)]
struct Failure {
    seq: u64,
    cause: String,
}

#[derive(Deserialize)]
struct Numbers {
    from: u64,
    to: u64,
}

impl Client {
    /// The chosen dead letters, oldest first, as `bellwire dead list` prints them. They are fetched as they are needed.
    pub fn dead_letters(&self, chosen: DeadLetters) -> impl Iterator<Item = Result<Value, Error>> {
        let parse =
            |letter: &RawValue| Value::from_json(letter.get().as_bytes()).map_err(|error| Error::Json(error.into()));
        self.pages("list", chosen).flat_map(move |page| match page {
            Ok(page) => page.letters.iter().map(|letter| parse(letter)).collect(),
            Err(error) => vec![Err(error)],
        })
    }

    /// Queues each chosen letter again, for the consumer that gave it up and no other.
    pub fn retry_dead_letters(&self, chosen: DeadLetters) -> Result<Retried, Error> {
        let mut retried = Retried::default();
        for page in self.pages("retry", chosen) {
            let Page { count, failed, .. } = page?;
            retried.count += count;
            retried.failed.extend(failed.into_iter().map(|Failure { seq, cause }| (seq, cause)));
        }
        Ok(retried)
    }

    /// Removes the chosen letters for good, and returns how many there were.
    pub fn drop_dead_letters(&self, chosen: DeadLetters) -> Result<u64, Error> {
        self.pages("drop", chosen).map(|page| Ok(page?.count)).sum()
    }

    /// Sends the request again for as long as the broker says that letters are left.
    fn pages(&self, operation: &str, chosen: DeadLetters) -> impl Iterator<Item = Result<Page, Error>> {
        let (subject, mut left) = (format!("{DEAD_LETTERS_PREFIX}{operation}"), Some(chosen));
        std::iter::from_fn(move || {
            let chosen = left.take()?;
            let page = self.administer(&subject, &chosen).and_then(|answer| parse(&answer));
            if let Ok(Page { rest: Some(Numbers { from, to }), .. }) = page {
                left = Some(DeadLetters { from, to: Some(to), ..chosen });
            }
            Some(page)
        })
    }
}
