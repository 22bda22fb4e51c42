//! XPath's core functions.

use std::borrow::Cow;

use smallvec::{SmallVec, smallvec};

use super::Expression;
use super::eval::{BYTES_PER_STEP, Context, Evaluated, Evaluator, Nodes, Value};

macro_rules! functions {
    ($($variant:ident $name:literal $arguments:expr,)*) => {
        #[derive(Clone, Copy, PartialEq)]
        pub(super) enum Function {
            $($variant,)*
        }

        impl Function {
            pub(super) fn named(name: &str, arguments: usize) -> Result<Self, String> {
                match name {
                    $($name if ($arguments).contains(&arguments) => Ok(Self::$variant),)*
                    _ => Err(format!("there is no function {name} of {arguments} argument(s)")),
                }
            }
        }
    };
}

functions! {
    Last "last" 0..=0, Position "position" 0..=0, Count "count" 1..=1, Id "id" 1..=1,
    LocalName "local-name" 0..=1, Name "name" 0..=1, String "string" 0..=1, Concat "concat" 2..,
    StartsWith "starts-with" 2..=2, Contains "contains" 2..=2, Before "substring-before" 2..=2,
    After "substring-after" 2..=2, Substring "substring" 2..=3, Length "string-length" 0..=1,
    Normalize "normalize-space" 0..=1, Translate "translate" 3..=3, Boolean "boolean" 1..=1, Not "not" 1..=1,
    True "true" 0..=0, False "false" 0..=0, Number "number" 0..=1, Sum "sum" 1..=1, Floor "floor" 1..=1,
    Ceiling "ceiling" 1..=1, Round "round" 1..=1,
}

impl Function {
    pub(super) fn takes_nodes(self) -> bool {
        matches!(self, Self::Count | Self::LocalName | Self::Name | Self::Sum)
    }
}

fn round(number: f64) -> f64 {
    (number + 0.5).floor()
}

impl<'a> Evaluator<'a> {
    pub(super) fn call(
        &mut self,
        function: Function,
        arguments: &'a [Expression],
        context: Context,
    ) -> Evaluated<Value<'a>> {
        let mut values: SmallVec<[_; 3]> =
            arguments.iter().map(|argument| self.value(argument, context)).collect::<Evaluated<_>>()?;
        values.extend(values.is_empty().then(|| Value::Nodes(smallvec![context.node])));
        let nodes = if let Value::Nodes(nodes) = &values[0] { &nodes[..] } else { &[] };
        let name = nodes.first().map_or("", |&first| self.tree.name(first));
        Ok(match function {
            Function::Last => Value::Number(context.size as f64),
            Function::Position => Value::Number(context.position as f64),
            Function::Count => Value::Number(nodes.len() as f64),
            // With no DTD, no attribute is an ID.
            Function::Id => Value::Nodes(Nodes::new()),
            Function::Name => Value::Text(name.into()),
            Function::LocalName => Value::Text(name.rsplit(':').next().unwrap_or(name).into()),
            Function::Boolean => Value::Truth(values[0].is_true()),
            Function::Not => Value::Truth(!values[0].is_true()),
            Function::True | Function::False => Value::Truth(function == Function::True),
            Function::Number => Value::Number(self.number(&values[0])?),
            Function::Floor => Value::Number(self.number(&values[0])?.floor()),
            Function::Ceiling => Value::Number(self.number(&values[0])?.ceil()),
            Function::Round => Value::Number(round(self.number(&values[0])?)),
            Function::Sum => {
                let number = |&node| self.number(&Value::Nodes(smallvec![node]));
                Value::Number(nodes.iter().map(number).sum::<Evaluated<f64>>()?)
            }
            Function::Substring => {
                let (text, first) = (self.text(&values[0])?, round(self.number(&values[1])?));
                let end = values
                    .get(2)
                    .map(|length| self.number(length))
                    .transpose()?
                    .map_or(f64::INFINITY, |length| first + round(length));
                let letters = text.chars().zip(1_u32..).filter(|&(_, place)| (first..end).contains(&place.into()));
                Value::Text(letters.map(|(letter, _)| letter).collect())
            }
            _ => {
                let texts = values.iter().map(|value| self.text(value)).collect::<Evaluated<SmallVec<[_; 3]>>>()?;
                self.on_texts(function, &texts)?
            }
        })
    }

    fn on_texts(&mut self, function: Function, texts: &[Cow<'a, str>]) -> Evaluated<Value<'a>> {
        let [text, second, third] = [0, 1, 2].map(|index| texts.get(index).map_or("", |text| &**text));
        let made = |text: String| Value::Text(text.into());
        Ok(match function {
            Function::StartsWith => Value::Truth(text.starts_with(second)),
            Function::Contains => Value::Truth(text.contains(second)),
            Function::Length => Value::Number(text.chars().count() as f64),
            Function::Before => made(text.split_once(second).unwrap_or_default().0.into()),
            Function::After => made(text.split_once(second).unwrap_or_default().1.into()),
            Function::Normalize => made(text.split_ascii_whitespace().collect::<Vec<_>>().join(" ")),
            Function::Translate => {
                self.spend(text.len() * second.len() / BYTES_PER_STEP / 4)?;
                let translate = |letter| {
                    second
                        .chars()
                        .position(|from| from == letter)
                        .map_or(Some(letter), |place| third.chars().nth(place))
                };
                made(text.chars().filter_map(translate).collect())
            }
            _ => made(texts.concat()),
        })
    }
}
