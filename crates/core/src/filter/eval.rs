//! Works a filter out for one event. Any failure is `None`, and spreads to the whole: the event does not
//! match, or if the evaluator has given up, it is undecided.

use std::borrow::Cow;
use std::cmp::Ordering;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

use super::{Binary, Constant, Expression, Function, Step, Unary, Undecided};
use crate::Event;
use crate::value::Value;

/// The work that one filter may do on any event, in bytes of text and fields passed over.
const FUEL_MIN: usize = 16 << 20;
/// It may also pass over the body this often, which is about as many tests as the longest filter has.
const PASSES_MAX: usize = 128;

#[derive(Clone)]
enum Operand<'a> {
    Bool(bool),
    Integer(i128),
    /// A float field. It compares with a literal as the shortest text for it does.
    Single(f32),
    Float(f64),
    Char(char),
    Text(Cow<'a, str>),
    Time(Timestamp),
}

use Operand::{Bool, Char, Float, Integer, Single, Text, Time};

struct Evaluator<'a, 'v> {
    event: &'a Event<'a>,
    body: &'a dyn Fn() -> Option<&'v Value>,
    fuel: usize,
    has_given_up: bool,
}

pub(super) fn is_true<'v>(
    root: &Expression,
    event: &Event<'_>,
    body: &dyn Fn() -> Option<&'v Value>,
) -> Result<bool, Undecided> {
    let mut evaluator = Evaluator::new(event, body);
    let is_true = matches!(evaluator.evaluate(root), Some(Bool(true)));
    if evaluator.has_given_up { Err(Undecided) } else { Ok(is_true) }
}

/// The value of an expression that does not refer to the event.
pub(super) fn constant(expression: &Expression) -> Option<Constant> {
    Some(match Evaluator::new(&Event::default(), &|| None).evaluate(expression)? {
        Bool(flag) => Constant::Bool(flag),
        Integer(number) => Constant::Integer(number),
        Char(letter) => Constant::Char(letter),
        Text(text) => Constant::Text(text.into_owned()),
        Time(time) => Constant::Time(time),
        number @ (Single(_) | Float(_)) => Constant::Float(number.float()?),
    })
}

pub(super) fn may_be_boolean(expression: &Expression) -> bool {
    use Binary::*;
    match expression {
        Expression::Constant(constant) => matches!(constant, Constant::Bool(_)),
        Expression::Field(_) | Expression::Matches(..) | Expression::Unary(Unary::Not, _) => true,
        Expression::Chain(_, rest) => {
            matches!(rest[0].0, Or | And | Equal | NotEqual | Less | LessOrEqual | Greater | GreaterOrEqual)
        }
        Expression::Call(function, _) => {
            matches!(function, Function::StartsWith | Function::EndsWith | Function::Contains)
        }
        Expression::Subject | Expression::Reply | Expression::Header { .. } | Expression::Unary(..) => false,
    }
}

impl<'a, 'v: 'a> Evaluator<'a, 'v> {
    fn new(event: &'a Event<'a>, body: &'a dyn Fn() -> Option<&'v Value>) -> Self {
        let fuel = FUEL_MIN.saturating_add(event.body.len().saturating_mul(PASSES_MAX));
        Self { event, body, fuel, has_given_up: false }
    }

    /// Passes `outcome` on, and gives up if there is none.
    fn or_give_up<T>(&mut self, outcome: Option<T>) -> Option<T> {
        self.has_given_up |= outcome.is_none();
        outcome
    }

    fn spend(&mut self, work: usize) -> Option<()> {
        self.fuel = self.or_give_up(self.fuel.checked_sub(work))?;
        Some(())
    }

    fn chain(&mut self, first: &'a Expression, rest: &'a [(Binary, Expression)]) -> Option<Operand<'a>> {
        let mut left = self.evaluate(first)?;
        for (operator, right) in rest {
            // A chain has one operator of these two, so this settles all of it.
            if let (Binary::And, Bool(false)) | (Binary::Or, Bool(true)) = (operator, &left) {
                break;
            }
            left = binary(*operator, left, self.evaluate(right)?)?;
            if let Text(joined) = &left {
                let fits = joined.len() <= FUEL_MIN + 2 * self.event.body.len();
                self.or_give_up(fits.then_some(()))?;
            }
        }
        Some(left)
    }

    fn evaluate(&mut self, expression: &'a Expression) -> Option<Operand<'a>> {
        let utf_8 = |bytes| str::from_utf8(bytes).ok();
        let operand = match expression {
            Expression::Constant(Constant::Bool(flag)) => Bool(*flag),
            Expression::Constant(Constant::Integer(number)) => Integer(*number),
            Expression::Constant(Constant::Float(number)) => Float(*number),
            Expression::Constant(Constant::Char(letter)) => Char(*letter),
            Expression::Constant(Constant::Text(text)) => Text(text.into()),
            Expression::Constant(Constant::Time(time)) => Time(*time),
            Expression::Field(steps) => self.field(steps)?,
            Expression::Subject => Text(utf_8(self.event.subject)?.into()),
            Expression::Reply => Text(utf_8(self.event.reply)?.into()),
            Expression::Header { name, as_number } => {
                self.spend(self.event.headers.len())?;
                let text = utf_8(self.event.header(name)?)?;
                text.parse().ok().filter(|_| *as_number).map_or(Text(text.into()), Integer)
            }
            Expression::Unary(operator, operand) => unary(*operator, self.evaluate(operand)?)?,
            Expression::Chain(first, rest) => self.chain(first, rest)?,
            Expression::Call(function, arguments) => {
                let arguments = arguments.iter().map(|argument| self.evaluate(argument)).collect::<Option<Vec<_>>>()?;
                call(*function, &arguments)?
            }
            Expression::Matches(text, regex) => {
                let Text(text) = self.evaluate(text)? else { return None };
                Bool(self.or_give_up(regex.is_match(&text).ok())?)
            }
        };
        if let Text(text) = &operand {
            self.spend(text.len())?;
        }
        Some(operand)
    }

    fn field(&mut self, steps: &[Step]) -> Option<Operand<'a>> {
        let mut value = self.or_give_up((self.body)())?;
        for step in steps {
            value = match (step, value) {
                (Step::Name(name), Value::Fields(fields)) => self.spend(fields.len()).and(value.field(name))?,
                (Step::Index(index), Value::List(items)) => items.get(*index)?,
                (Step::Index(index), Value::Bytes(bytes)) if std::ptr::eq(step, steps.last()?) => {
                    return bytes.get(*index).map(|&byte| Integer(byte.into()));
                }
                _ => return None,
            };
        }
        Some(match value {
            Value::Bool(flag) => Bool(*flag),
            Value::F32(number) => Single(*number),
            Value::F64(number) => Float(*number),
            Value::Decimal(text) => text.parse().map(Integer).or_else(|_| text.parse().map(Float)).ok()?,
            Value::Char(letter) => Char(*letter),
            Value::Time(date) if !date.contains(':') => Text(format!("{date}T00:00:00Z").into()),
            Value::Text(text) | Value::Time(text) => Text(text.into()),
            Value::Bytes(bytes) => Text(str::from_utf8(bytes).ok()?.into()),
            Value::Ip(address) => Text(address.to_string().into()),
            _ => Integer(value.as_integer()?),
        })
    }
}

impl Operand<'_> {
    fn integer(&self) -> Option<i128> {
        match *self {
            Integer(number) => Some(number),
            Char(letter) => Some(u32::from(letter).into()),
            _ => None,
        }
    }

    fn float(&self) -> Option<f64> {
        match *self {
            Float(number) => Some(number),
            Single(number) => zmij::Buffer::new().format(number).parse().ok(),
            _ => self.integer().map(|number| number as f64),
        }
    }

    fn text(&self) -> Option<&str> {
        if let Text(text) = self { Some(text) } else { None }
    }

    fn index(&self) -> Option<usize> {
        self.integer()?.try_into().ok()
    }
}

fn unary(operator: Unary, operand: Operand<'_>) -> Option<Operand<'_>> {
    Some(match (operator, &operand) {
        (Unary::Not, Bool(flag)) => Bool(!flag),
        (Unary::Not, _) => return None,
        (Unary::Complement, _) => Integer(!operand.integer()?),
        (Unary::Negate, Single(_) | Float(_)) => Float(-operand.float()?),
        (Unary::Negate, _) => Integer(operand.integer()?.checked_neg()?),
    })
}

/// How two operands compare, which for NaN is not at all. JSON has only text for times and
/// characters, so text compares with those too.
fn compare(left: &Operand<'_>, right: &Operand<'_>) -> Option<Option<Ordering>> {
    Some(Some(match (left, right) {
        (Text(left), Text(right)) => left.cmp(right),
        (Time(left), Time(right)) => left.cmp(right),
        (Text(left), Time(right)) => left.parse::<Timestamp>().ok()?.cmp(right),
        (Text(left), Char(right)) => left.chars().cmp([*right]),
        (Time(_) | Char(_), Text(_)) => compare(right, left)??.reverse(),
        _ => match left.integer().zip(right.integer()) {
            Some((left, right)) => left.cmp(&right),
            None => return Some(left.float()?.partial_cmp(&right.float()?)),
        },
    }))
}

fn binary<'a>(operator: Binary, left: Operand<'a>, right: Operand<'a>) -> Option<Operand<'a>> {
    let order = |holds: fn(Ordering) -> bool| Some(compare(&left, &right)?.is_some_and(holds));
    Some(Bool(match (operator, &left, &right) {
        (Binary::Or, Bool(left), Bool(right)) => left | right,
        (Binary::And, Bool(left), Bool(right)) => left & right,
        (Binary::Equal, Bool(left), Bool(right)) => left == right,
        (Binary::NotEqual, Bool(left), Bool(right)) => left != right,
        (Binary::Equal, ..) => order(Ordering::is_eq)?,
        (Binary::NotEqual, ..) => !order(Ordering::is_eq)?,
        (Binary::Less, ..) => order(Ordering::is_lt)?,
        (Binary::LessOrEqual, ..) => order(Ordering::is_le)?,
        (Binary::Greater, ..) => order(Ordering::is_gt)?,
        (Binary::GreaterOrEqual, ..) => order(Ordering::is_ge)?,
        _ => return arithmetic(operator, left, &right),
    }))
}

fn arithmetic<'a>(operator: Binary, left: Operand<'a>, right: &Operand<'a>) -> Option<Operand<'a>> {
    if let Some((left, right)) = left.integer().zip(right.integer()) {
        let shift = || u32::try_from(right).ok().filter(|&bits| bits < 64);
        return Some(Integer(match operator {
            Binary::Add => left.checked_add(right)?,
            Binary::Subtract => left.checked_sub(right)?,
            Binary::Multiply => left.checked_mul(right)?,
            Binary::Divide => left.checked_div(right)?,
            Binary::Remainder => left.checked_rem(right)?,
            Binary::ShiftLeft => left.checked_mul(1 << shift()?)?,
            Binary::ShiftRight => left >> shift()?,
            Binary::BitAnd => left & right,
            Binary::BitOr => left | right,
            Binary::BitXor => left ^ right,
            _ => return None,
        }));
    }
    let left = match (operator, left) {
        (Binary::Add, Text(left)) => return Some(Text((left.into_owned() + right.text()?).into())),
        (_, left) => left.float()?,
    };
    Some(Float(match (operator, right.float()?) {
        (Binary::Add, right) => left + right,
        (Binary::Subtract, right) => left - right,
        (Binary::Multiply, right) => left * right,
        (Binary::Divide, right) if right != 0.0 => left / right,
        (Binary::Remainder, right) if right != 0.0 => left % right,
        _ => return None,
    }))
}

fn call<'a>(function: Function, arguments: &[Operand<'a>]) -> Option<Operand<'a>> {
    let (first, text) = (&arguments[0], |index: usize| arguments[index].text());
    Some(match function {
        Function::CharAt => Char(text(0)?.chars().nth(arguments[1].index()?)?),
        Function::Substring => {
            let text = text(0)?;
            let place =
                |index: usize| text.char_indices().map(|(at, _)| at).chain([text.len()]).nth(arguments[index].index()?);
            Text(text.get(place(1)?..place(2)?)?.to_owned().into())
        }
        Function::StartsWith => Bool(text(0)?.starts_with(text(1)?)),
        Function::EndsWith => Bool(text(0)?.ends_with(text(1)?)),
        Function::Contains => Bool(text(0)?.contains(text(1)?)),
        Function::ToUpperCase => Text(text(0)?.to_uppercase().into()),
        Function::ToLowerCase => Text(text(0)?.to_lowercase().into()),
        Function::ToString => Text(match first {
            Text(text) => text.clone(),
            Bool(flag) => flag.to_string().into(),
            Integer(number) => number.to_string().into(),
            Char(letter) => letter.to_string().into(),
            Time(time) => time.to_string().into(),
            Single(_) | Float(_) => format!("{:?}", first.float()?).into(),
        }),
        Function::ToDouble => Float(text(0).map_or_else(|| first.float(), |text| text.trim().parse().ok())?),
        Function::ToLong => Integer(i64::try_from(whole(first)?).ok()?.into()),
        Function::ToInt => Integer(i32::try_from(whole(first)?).ok()?.into()),
        Function::Date => {
            let part = |index: usize| i16::try_from(arguments.get(index).map_or(Some(0), Operand::integer)?).ok();
            let small = |index| i8::try_from(part(index)?).ok();
            let nanoseconds = i32::from(part(6)?).checked_mul(1_000_000)?;
            let civil =
                DateTime::new(part(0)?, small(1)?, small(2)?, small(3)?, small(4)?, small(5)?, nanoseconds).ok()?;
            Time(Offset::UTC.to_timestamp(civil).ok()?)
        }
    })
}

fn whole(operand: &Operand<'_>) -> Option<i128> {
    match operand {
        Text(text) => text.trim().parse().ok(),
        Single(_) | Float(_) => operand.float().filter(|number| number.is_finite()).map(|number| number as i128),
        _ => operand.integer(),
    }
}
