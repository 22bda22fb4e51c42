//! The document that a topic is searched in: `<xmlBlaster>`, with its key in it.

use std::ops::Range;

use roxmltree::Node as Source;

use crate::error::Result;
use crate::xml::{self, Element};

/// Nodes are in document order, with an element's attributes between it and its children.
pub(crate) struct Tree {
    nodes: Box<[Node]>,
    /// All the names and values.
    text: Box<str>,
}

pub(super) struct Node {
    pub(super) kind: Kind,
    pub(super) parent: u32,
    /// The node after its last descendant.
    pub(super) end: u32,
    name: Range<u32>,
    value: Range<u32>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Root,
    Element,
    Attribute,
    Text,
}

#[derive(Default)]
struct Builder {
    nodes: Vec<Node>,
    text: String,
}

impl Builder {
    fn add(&mut self, kind: Kind, parent: u32, name: &str, value: &str) -> u32 {
        let [name, value] = [name, value].map(|part| {
            self.text.push_str(part);
            (self.text.len() - part.len()) as u32..self.text.len() as u32
        });
        self.nodes.push(Node { kind, parent, end: self.nodes.len() as u32 + 1, name, value });
        self.nodes.len() as u32 - 1
    }

    fn add_element(&mut self, parent: u32, element: Source<'_, '_>) -> u32 {
        let name = element.source()[1..].split(|next: char| next.is_whitespace() || "/>".contains(next)).next();
        let index = self.add(Kind::Element, parent, name.unwrap_or_default(), "");
        for attribute in element.attributes() {
            self.add(
                Kind::Attribute,
                index,
                &element.document().input_text()[attribute.range_qname()],
                attribute.value(),
            );
        }
        index
    }
}

impl Tree {
    /// The `<key>` element, which comes after the root and `<xmlBlaster>`.
    pub(super) const KEY: u32 = 2;

    pub(crate) fn of(key: &str) -> Result<Self> {
        let (document, mut builder) = (xml::parse(key, "key")?, Builder::default());
        builder.add(Kind::Root, 0, "", "");
        let mut open = vec![(document.root(), builder.add(Kind::Element, 0, "xmlBlaster", ""))];
        for node in document.root_element().descendants() {
            while open.pop_if(|(last, _)| Some(*last) != node.parent()).is_some() {}
            let parent = open.last().map_or(0, |&(_, index)| index);
            if node.is_element() {
                open.push((node, builder.add_element(parent, node)));
            } else if node.is_text() {
                builder.add(Kind::Text, parent, "", node.text().unwrap_or_default());
            }
        }
        let Builder { mut nodes, text } = builder;
        for index in (1..nodes.len()).rev() {
            let (parent, end) = (nodes[index].parent as usize, nodes[index].end);
            nodes[parent].end = nodes[parent].end.max(end);
        }
        Ok(Self { nodes: nodes.into(), text: text.into() })
    }

    /// The memory that it takes.
    pub(crate) fn bytes(&self) -> usize {
        size_of_val(&*self.nodes) + self.text.len()
    }

    /// About how many steps it takes to read.
    pub(super) fn size(&self) -> usize {
        self.nodes.len() + self.text.len() / super::eval::BYTES_PER_STEP
    }

    pub(super) fn node(&self, index: u32) -> &Node {
        &self.nodes[index as usize]
    }

    pub(super) fn name(&self, index: u32) -> &str {
        self.part(&self.node(index).name)
    }

    /// The text of an attribute or a text node.
    pub(super) fn value(&self, index: u32) -> &str {
        self.part(&self.node(index).value)
    }

    fn part(&self, range: &Range<u32>) -> &str {
        &self.text[range.start as usize..range.end as usize]
    }
}
