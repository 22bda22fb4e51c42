//! Works out an expression's value, counting each node that it visits and the text that it handles.

use std::borrow::Cow;

use smallvec::{SmallVec, smallvec};

use super::tree::{Kind, Tree};
use super::{Axis, Expression, Operator, Start, Step, Test, TooCostly};

pub(super) const BYTES_PER_STEP: usize = 16;

/// In document order, unless they are a step's and its axis runs backwards.
pub(super) type Nodes = SmallVec<[u32; 8]>;
pub(super) type Evaluated<T> = Result<T, TooCostly>;

pub(super) enum Value<'a> {
    Nodes(Nodes),
    Number(f64),
    Text(Cow<'a, str>),
    Truth(bool),
}

#[derive(Clone, Copy)]
pub(super) struct Context {
    pub(super) node: u32,
    pub(super) position: usize,
    pub(super) size: usize,
}

impl Context {
    pub(super) const ROOT: Self = Self { node: 0, position: 1, size: 1 };
}

impl Value<'_> {
    pub(super) fn is_true(&self) -> bool {
        match self {
            Self::Nodes(nodes) => !nodes.is_empty(),
            Self::Number(number) => *number != 0.0 && !number.is_nan(),
            Self::Text(text) => !text.is_empty(),
            Self::Truth(truth) => *truth,
        }
    }
}

pub(super) struct Evaluator<'a> {
    pub(super) tree: &'a Tree,
    pub(super) steps_left: usize,
}

impl<'a> Evaluator<'a> {
    pub(super) fn spend(&mut self, steps: usize) -> Evaluated<()> {
        let left = self.steps_left.checked_sub(steps);
        self.steps_left = left.unwrap_or(0);
        left.map(drop).ok_or(TooCostly)
    }

    pub(super) fn value(&mut self, expression: &'a Expression, context: Context) -> Evaluated<Value<'a>> {
        self.spend(1)?;
        Ok(match expression {
            Expression::Number(number) => Value::Number(*number),
            Expression::Text(text) => Value::Text(text.into()),
            Expression::Negative(inner) => {
                Value::Number(-self.value(inner, context).and_then(|value| self.number(&value))?)
            }
            Expression::Chain(first, rest) => {
                let first = self.value(first, context)?;
                rest.iter().try_fold(first, |left, (operator, right)| self.operate(&left, *operator, right, context))?
            }
            Expression::Call(function, arguments) => self.call(*function, arguments, context)?,
            Expression::Union(parts) => {
                let mut all = Nodes::new();
                parts.iter().try_for_each(|part| self.nodes(part, context).map(|nodes| all.extend(nodes)))?;
                Value::Nodes(in_order(all))
            }
            Expression::Path(start, steps) => {
                let start = match start {
                    Start::Root => smallvec![0],
                    Start::Here => smallvec![context.node],
                    Start::Filtered(set, predicates) => {
                        self.nodes(set, context).and_then(|set| self.filter(set, predicates))?
                    }
                };
                Value::Nodes(steps.iter().try_fold(start, |from, step| self.step(&from, step))?)
            }
        })
    }

    /// The parser lets only sets of nodes come here.
    pub(super) fn nodes(&mut self, expression: &'a Expression, context: Context) -> Evaluated<Nodes> {
        Ok(if let Value::Nodes(nodes) = self.value(expression, context)? { nodes } else { Nodes::new() })
    }

    fn step(&mut self, from: &Nodes, Step { axis, test, predicates }: &'a Step) -> Evaluated<Nodes> {
        let (tree, mut all) = (self.tree, Nodes::new());
        let principal = if *axis == Axis::Attribute { Kind::Attribute } else { Kind::Element };
        for &node in from {
            let (mut found, mut visited) = (Nodes::new(), 1);
            walk(tree, node, *axis, |index| {
                let kind = tree.node(index).kind;
                let passes = match test {
                    Test::Named(name) => kind == principal && tree.name(index) == name,
                    Test::Starting(prefix) => kind == principal && tree.name(index).starts_with(prefix),
                    Test::AnyNode => kind != Kind::Attribute || index == node || principal == kind,
                    Test::Text => kind == Kind::Text,
                    Test::Nothing => false,
                };
                found.extend(passes.then_some(index));
                visited += 1;
            });
            self.spend(visited)?;
            all.extend(self.filter(found, predicates)?);
        }
        Ok(in_order(all))
    }

    fn filter(&mut self, mut nodes: Nodes, predicates: &'a [Expression]) -> Evaluated<Nodes> {
        for predicate in predicates {
            let (size, mut kept) = (nodes.len(), Nodes::new());
            for (node, position) in nodes.into_iter().zip(1..) {
                let holds = match self.value(predicate, Context { node, position, size })? {
                    Value::Number(number) => number == position as f64,
                    other => other.is_true(),
                };
                kept.extend(holds.then_some(node));
            }
            nodes = kept;
        }
        Ok(nodes)
    }

    fn operate(
        &mut self,
        left: &Value<'a>,
        operator: Operator,
        right: &'a Expression,
        context: Context,
    ) -> Evaluated<Value<'a>> {
        let arithmetic: fn(f64, f64) -> f64 = match operator {
            Operator::Or => return Ok(Value::Truth(left.is_true() || self.value(right, context)?.is_true())),
            Operator::And => return Ok(Value::Truth(left.is_true() && self.value(right, context)?.is_true())),
            Operator::Add => |a, b| a + b,
            Operator::Subtract => |a, b| a - b,
            Operator::Multiply => |a, b| a * b,
            Operator::Divide => |a, b| a / b,
            Operator::Remainder => |a, b| a % b,
            _ => {
                return self
                    .value(right, context)
                    .and_then(|right| self.compare(left, operator, &right))
                    .map(Value::Truth);
            }
        };
        let right = self.value(right, context)?;
        Ok(Value::Number(arithmetic(self.number(left)?, self.number(&right)?)))
    }

    /// A set compares as any one of its nodes, except with a boolean.
    fn compare(&mut self, left: &Value<'a>, operator: Operator, right: &Value<'a>) -> Evaluated<bool> {
        let is_equality = matches!(operator, Operator::Equal | Operator::NotEqual);
        let (a, b) = match (left, right) {
            (Value::Nodes(_), Value::Truth(_)) | (Value::Truth(_), Value::Nodes(_)) => {
                (left.is_true().into(), right.is_true().into())
            }
            (Value::Truth(_), _) | (_, Value::Truth(_)) if is_equality => {
                (left.is_true().into(), right.is_true().into())
            }
            (Value::Nodes(nodes), _) | (_, Value::Nodes(nodes)) => {
                for &node in nodes {
                    let text = Value::Text(self.text_of(node)?);
                    let (left, right) = if let Value::Nodes(_) = left { (&text, right) } else { (left, &text) };
                    if self.compare(left, operator, right)? {
                        return Ok(true);
                    }
                }
                return Ok(false);
            }
            (Value::Text(a), Value::Text(b)) if is_equality => return Ok((a == b) == (operator == Operator::Equal)),
            _ => (self.number(left)?, self.number(right)?),
        };
        Ok(match operator {
            Operator::Equal => a == b,
            Operator::NotEqual => a != b,
            Operator::Less => a < b,
            Operator::LessOrEqual => a <= b,
            Operator::Greater => a > b,
            _ => a >= b,
        })
    }

    pub(super) fn text_of(&mut self, node: u32) -> Evaluated<Cow<'a, str>> {
        let tree = self.tree;
        let text: Cow<'a, str> = match tree.node(node).kind {
            Kind::Attribute | Kind::Text => tree.value(node).into(),
            _ => (node..tree.node(node).end)
                .filter(|&index| tree.node(index).kind == Kind::Text)
                .map(|index| tree.value(index))
                .collect(),
        };
        self.spend((tree.node(node).end - node) as usize + text.len() / BYTES_PER_STEP).map(|()| text)
    }

    pub(super) fn text(&mut self, value: &Value<'a>) -> Evaluated<Cow<'a, str>> {
        let text = match value {
            Value::Nodes(nodes) => return nodes.first().map_or(Ok("".into()), |&first| self.text_of(first)),
            Value::Text(text) => text.clone(),
            Value::Truth(truth) => truth.to_string().into(),
            Value::Number(number) => (number + 0.0).to_string().replace("inf", "Infinity").into(),
        };
        self.spend(text.len() / BYTES_PER_STEP).map(|()| text)
    }

    pub(super) fn number(&mut self, value: &Value<'a>) -> Evaluated<f64> {
        Ok(match value {
            Value::Number(number) => *number,
            Value::Truth(truth) => (*truth).into(),
            _ => {
                let text = self.text(value)?;
                let is_plain = text.trim().bytes().all(|byte| byte.is_ascii_digit() || b".-".contains(&byte));
                text.trim().parse().ok().filter(|_| is_plain).unwrap_or(f64::NAN)
            }
        })
    }
}

fn in_order(mut nodes: Nodes) -> Nodes {
    nodes.sort_unstable();
    nodes.dedup();
    nodes
}

/// Visits the nodes on `axis`, nearest first. Attributes may be among them on any axis.
fn walk(tree: &Tree, node: u32, axis: Axis, mut visit: impl FnMut(u32)) {
    let (parent, end, last) = (tree.node(node).parent, tree.node(node).end, tree.node(0).end);
    let is_attribute = |index: &u32| tree.node(*index).kind == Kind::Attribute;
    let ancestors = || std::iter::successors(Some(node), |&index| (index > 0).then(|| tree.node(index).parent));
    let from = |first: u32, end: u32| {
        std::iter::successors(Some(first).filter(|&first| first < end), move |&index| {
            Some(tree.node(index).end).filter(|&next| next < end)
        })
    };
    let has_siblings = node > 0 && !is_attribute(&node);
    match axis {
        Axis::Itself => visit(node),
        Axis::Parent => ancestors().skip(1).take(1).for_each(visit),
        Axis::Ancestor => ancestors().skip(1).for_each(visit),
        Axis::AncestorOrSelf => ancestors().for_each(visit),
        Axis::Attribute => (node + 1..end).take_while(is_attribute).for_each(visit),
        Axis::Child => from(node + 1, end).for_each(visit),
        Axis::Descendant => (node + 1..end).for_each(visit),
        Axis::DescendantOrSelf => (node..end).for_each(visit),
        Axis::Following => (end..last).for_each(visit),
        Axis::Preceding => (0..node).rev().filter(|&index| tree.node(index).end <= node).for_each(visit),
        Axis::FollowingSibling if has_siblings => from(end, tree.node(parent).end).for_each(visit),
        Axis::PrecedingSibling if has_siblings => {
            from(parent + 1, node).collect::<Nodes>().into_iter().rev().for_each(visit)
        }
        Axis::FollowingSibling | Axis::PrecedingSibling | Axis::Namespace => {}
    }
}
