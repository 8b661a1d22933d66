//! All YAML goes through here. A document becomes a tree whose nodes know their lines and whose
//! scalars stay text until a reader asks for a type, so `N` is never taken for false.

use std::{borrow::Cow, collections::HashMap, fmt, rc::Rc, str::FromStr};

use macrotile_runtime::Error;
use serde::Serialize;
pub use serde_saphyr::FlowMap as OneLine;
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle};

use crate::{
    limits,
    source::{Fault, Parsed, nearest, quote, rule_of},
};

#[derive(Clone, Debug)]
pub(crate) struct Node<'a> {
    pub line: u64,
    value: Value<'a>,
}

#[derive(Clone, Debug)]
enum Value<'a> {
    Null,
    Text(Cow<'a, str>),
    List(Rc<[Node<'a>]>),
    /// Keys and values in turn. A later key overrides an earlier one.
    Map(Rc<[Node<'a>]>),
    /// A mapping's own entries, and the mappings that its `<<` key brings in.
    Merged(Rc<[Node<'a>]>, usize),
}

/// How large a node would be with its aliases written out.
#[derive(Clone, Copy)]
struct Extent {
    values: u64,
    depth: u32,
}

/// A list or mapping whose end has not come yet.
struct Open {
    line: u64,
    anchor: usize,
    first_child: usize,
    values_before: u64,
    depth: u32,
}

/// Parses a file of one document, and hands its root to `read`.
pub fn parse<T>(text: &str, read: impl FnOnce(&Node) -> Parsed<T>) -> Parsed<T> {
    // PyYAML takes `[1]#[2]` for a list and a comment, and Tensile's configs rely on that.
    match tree(text) {
        Err(_) if text.contains("]#") => read(&tree(&text.replace("]#", "] #"))?),
        root => read(&root?),
    }
}

fn tree(text: &str) -> Parsed<Node<'_>> {
    let (mut nodes, mut open) = (Vec::<Node>::new(), Vec::<Open>::new());
    let mut anchors = HashMap::<usize, (Node, Extent)>::new();
    let mut values = 0;
    for item in Parser::new_from_str(text) {
        let (event, span) = item.map_err(|error| {
            Fault::at(error.marker().line() as u64, format!("not valid YAML: {}", error.info()))
        })?;
        let line = span.start.line() as u64;
        let (node, extent, anchor) = match event {
            Event::Scalar { value, style, anchor_id, .. } => {
                // Long text counts for more, so that aliases cannot multiply it.
                let extent = Extent { values: 1 + value.len() as u64 / 64, depth: 0 };
                let null = matches!(style, ScalarStyle::Plain { .. })
                    && matches!(&*value, "" | "~" | "null" | "Null" | "NULL");
                let value = if null { Value::Null } else { Value::Text(value) };
                (Node { line, value }, extent, anchor_id)
            }
            Event::Alias { anchor_id, .. } => {
                let target = anchors.get(&anchor_id).cloned();
                let (node, extent) =
                    target.ok_or_else(|| Fault::at(line, "an alias stands inside its anchor"))?;
                (node, extent, 0)
            }
            Event::SequenceStart { anchor_id: anchor, .. }
            | Event::MappingStart { anchor_id: anchor, .. } => {
                let (first_child, values_before) = (nodes.len(), values);
                open.push(Open { line, anchor, first_child, values_before, depth: 0 });
                continue;
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                let Some(parent) = open.pop() else { continue };
                let children = nodes.drain(parent.first_child..).collect();
                let list = matches!(event, Event::SequenceEnd { .. });
                let value = if list { Value::List(children) } else { mapping(children) };
                let extent =
                    Extent { values: 1 + values - parent.values_before, depth: parent.depth + 1 };
                values = parent.values_before;
                (Node { line: parent.line, value }, extent, parent.anchor)
            }
            _ => continue,
        };
        values += extent.values;
        check_size(line, values, extent.depth)?;
        if let Some(parent) = open.last_mut() {
            parent.depth = parent.depth.max(extent.depth);
        }
        if anchor != 0 {
            anchors.insert(anchor, (node.clone(), extent));
        }
        nodes.push(node);
    }
    let mut documents = nodes.into_iter().filter(|node| !node.is_null());
    match (documents.next(), documents.next()) {
        (None, _) => Err(Fault::whole("it is empty")),
        (Some(root), None) => Ok(root),
        (_, Some(second)) => Err(second.fault("a second YAML document begins; a file holds one")),
    }
}

fn check_size(line: u64, values: u64, depth: u32) -> Parsed<()> {
    let (limit, unit) = match (values > limits::YAML_VALUES, depth > limits::YAML_DEPTH) {
        (true, _) => (limits::YAML_VALUES, "values"),
        (_, true) => (limits::YAML_DEPTH.into(), "levels"),
        _ => return Ok(()),
    };
    Err(Fault::at(
        line,
        format!("with aliases written out, it is over the limit of {limit} {unit}"),
    ))
}

/// A mapping of these keys and values, with what `<<` names put in front of its own entries.
fn mapping(children: Rc<[Node<'_>]>) -> Value<'_> {
    let is_merge = |pair: &&[Node]| pair[0].as_text() == Some("<<");
    let pairs = || children.chunks_exact(2);
    if !pairs().any(|pair| is_merge(&pair)) {
        return Value::Map(children);
    }
    let sources = pairs().filter(is_merge).flat_map(|pair| pair[1].one_or_many().iter().rev());
    let mut all: Vec<_> = sources.flat_map(Node::keys_and_values).cloned().collect();
    let inherited = all.len() / 2;
    all.extend(pairs().filter(|pair| !is_merge(pair)).flatten().cloned());
    Value::Merged(all.into(), inherited)
}

impl<'a> Node<'a> {
    pub fn fault(&self, rule: impl fmt::Display) -> Fault {
        Fault::at(self.line, rule)
    }

    /// Says that this node is not what a reader wants.
    pub fn expected(&self, wanted: &str) -> Fault {
        let found = match &self.value {
            Value::Null => "nothing".into(),
            Value::Text(text) => quote(text),
            Value::List(items) => format!("a list of {}", items.len()),
            Value::Map(_) | Value::Merged(..) => "a mapping".into(),
        };
        self.fault(format!("expected {wanted}, found {found}"))
    }

    pub fn is_null(&self) -> bool {
        matches!(self.value, Value::Null)
    }

    pub fn is_map(&self) -> bool {
        matches!(self.value, Value::Map(_) | Value::Merged(..))
    }

    pub fn as_text(&self) -> Option<&str> {
        if let Value::Text(text) = &self.value { Some(text) } else { None }
    }

    pub fn as_list(&self) -> Option<&[Self]> {
        if let Value::List(items) = &self.value { Some(items) } else { None }
    }

    /// A list's items. An empty value is an empty list.
    pub fn list(&self) -> Parsed<&[Self]> {
        self.as_list().or(self.is_null().then_some(&[])).ok_or_else(|| self.expected("a list"))
    }

    /// A list's items, or this node alone.
    pub fn one_or_many(&self) -> &[Self] {
        self.as_list().unwrap_or(std::slice::from_ref(self))
    }

    fn keys_and_values(&self) -> &[Self] {
        match &self.value {
            Value::Map(nodes) | Value::Merged(nodes, _) => nodes,
            _ => &[],
        }
    }

    /// A mapping's entries in order, repeats included. Any other node has none.
    pub fn entries(&self) -> impl DoubleEndedIterator<Item = (&str, &Self)> {
        let pairs = self.keys_and_values().chunks_exact(2);
        pairs.map(|pair| (pair[0].as_text().unwrap_or_default(), &pair[1]))
    }

    /// The items of a key's list. A key that is left out has none.
    pub fn items(&self, key: &str) -> Parsed<&[Self]> {
        self.get(key).map_or(Ok(&[][..]), Self::list).map_err(|fault| fault.of(key))
    }

    /// The last value of a key, in any letter case. An empty value counts as not given.
    pub fn get(&self, key: &str) -> Option<&Self> {
        let last = self.entries().rfind(|(name, _)| name.eq_ignore_ascii_case(key));
        last.map(|(_, value)| value).filter(|value| !value.is_null())
    }

    pub fn require(&self, key: &str) -> Parsed<&Self> {
        self.get(key).ok_or_else(|| self.fault(format!("{key} is missing")))
    }

    pub fn read<T: FromNode>(&self) -> Parsed<T> {
        T::from_node(self)
    }

    /// The value of a key that may be left out.
    pub fn optional<T: FromNode>(&self, key: &str) -> Parsed<Option<T>> {
        self.get(key).map(Self::read).transpose().map_err(|fault| fault.of(key))
    }

    /// The value of a key that must be there.
    pub fn required<T: FromNode>(&self, key: &str) -> Parsed<T> {
        self.require(key)?.read().map_err(|fault| fault.of(key))
    }

    /// Checks that this is a mapping of known keys, each given once.
    pub fn check_keys(&self, known: &[&str]) -> Parsed<()> {
        let inherited = match self.value {
            Value::Map(_) => 0,
            Value::Merged(_, inherited) => inherited,
            _ => return Err(self.expected(&format!("a mapping with keys such as {}", known[0]))),
        };
        let mut seen = 0u64;
        for (index, key) in self.keys_and_values().iter().step_by(2).enumerate() {
            let name = key.as_text().ok_or_else(|| key.expected("a key"))?;
            let Some(place) = known.iter().position(|known| known.eq_ignore_ascii_case(name))
            else {
                let (_, meant) = nearest(name, known).unwrap_or_default();
                let (name, all) = (quote(name), known.join(", "));
                let rule = format!("unknown key {name}; did you mean {meant}? The keys are {all}");
                return Err(key.fault(rule));
            };
            if seen >> place & 1 == 1 {
                return Err(key.fault(format!("{name} is given twice")));
            }
            seen |= u64::from(index >= inherited) << place;
        }
        Ok(())
    }

    /// Parses a scalar with the runtime's own spelling and message.
    pub fn word<T: FromStr<Err = Error>>(&self) -> Parsed<T> {
        let text = self.as_text().ok_or_else(|| self.expected("a word"))?;
        text.parse().map_err(|error| self.fault(rule_of(error)))
    }

    fn number<T: FromStr>(&self, wanted: &str) -> Parsed<T> {
        let number = self.as_text().and_then(|text| text.trim().parse().ok());
        number.ok_or_else(|| self.expected(wanted))
    }
}

/// A type that a node can be read as.
pub(crate) trait FromNode: Sized {
    /// Whether one value is itself written as a list.
    const IS_LIST: bool = false;

    fn from_node(node: &Node) -> Parsed<Self>;
}

macro_rules! from_node {
    ($($type:ty => $read:expr,)*) => {
        $(impl FromNode for $type {
            fn from_node(node: &Node) -> Parsed<Self> {
                let read: fn(&Node) -> Parsed<Self> = $read;
                read(node)
            }
        })*
    };
}
pub(crate) use from_node;

from_node! {
    u32 => |node| node.number("a whole number from 0 to 4294967295"),
    i32 => |node| node.number("a whole number"),
    i64 => |node| node.number("a whole number"),
    f32 => |node| {
        let number = node.number("a number").ok().filter(|number: &f32| number.is_finite());
        number.ok_or_else(|| node.expected("a finite number"))
    },
    String => |node| node.as_text().map(str::to_owned).ok_or_else(|| node.expected("text")),
    bool => |node| match node.as_text().map(str::to_ascii_lowercase).as_deref() {
        Some("true" | "yes" | "on" | "1") => Ok(true),
        Some("false" | "no" | "off" | "0") => Ok(false),
        _ => Err(node.expected("true or false")),
    },
}

impl<T: FromNode> FromNode for Option<T> {
    const IS_LIST: bool = T::IS_LIST;

    fn from_node(node: &Node) -> Parsed<Self> {
        (!node.is_null()).then(|| node.read()).transpose()
    }
}

impl<T: FromNode> FromNode for Vec<T> {
    const IS_LIST: bool = true;

    fn from_node(node: &Node) -> Parsed<Self> {
        node.list()?.iter().map(Node::read).collect()
    }
}

impl<T: FromNode, const N: usize> FromNode for [T; N] {
    const IS_LIST: bool = true;

    fn from_node(node: &Node) -> Parsed<Self> {
        let wrong = || node.expected(&format!("a list of {N} numbers"));
        node.as_list().filter(|items| items.len() == N).ok_or_else(wrong)?;
        node.read::<Vec<T>>()?.try_into().map_err(|_| wrong())
    }
}

/// Writes a document. The crate's own plain data always serialises.
pub fn write(value: &impl Serialize) -> String {
    serde_saphyr::to_string(value).unwrap_or_default()
}
