//! Parses YAML into a tree of strings, with limits on nesting and on the expansion of aliases.

use std::collections::HashMap;
use std::rc::Rc;

use yaml_rust2::parser::{Event, Parser};

use super::files::Repository;

const MAX_DEPTH: usize = 32;
/// The maximum number of nodes in a document, with every alias expanded.
const MAX_NODES: usize = 100_000;
const MAX_INDENTED_LINES: usize = 30;
const INDENTATION_ERROR: &str = "invalid indentation";

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) enum Node {
    #[default]
    Null,
    Scalar(Rc<str>),
    List(Rc<[Node]>),
    Map(Rc<[(Rc<str>, Node)]>),
    /// GitLab's `!reference [job, key]`.
    Reference(Rc<[Node]>),
}

impl Node {
    pub fn from_text(text: &str) -> Self {
        Self::Scalar(text.into())
    }

    /// Returns the value of `key`, or `Null`. The last of duplicate keys takes precedence.
    pub fn get(&self, key: &str) -> Self {
        let entry = self.as_entries().iter().rfind(|(name, _)| **name == *key);
        entry.map(|(_, value)| value.clone()).unwrap_or_default()
    }

    pub fn as_text(&self) -> &str {
        if let Self::Scalar(text) = self { text } else { "" }
    }

    pub fn as_entries(&self) -> &[(Rc<str>, Self)] {
        if let Self::Map(entries) = self { entries } else { &[] }
    }

    /// Returns the items of a list. Any other value except `Null` is a list of one item.
    pub fn as_items(&self) -> &[Self] {
        match self {
            Self::List(items) => items,
            Self::Null => &[],
            _ => std::slice::from_ref(self),
        }
    }

    pub fn is_null(&self) -> bool {
        *self == Self::Null
    }

    /// Returns a map with the entries of both maps. Those of `overrides` take precedence.
    pub fn merge_map(&self, overrides: &Self) -> Self {
        let inherited = self.as_entries().iter().filter(|(key, _)| overrides.get(key).is_null());
        Self::Map(inherited.chain(overrides.as_entries()).take(1000).cloned().collect())
    }
}

/// Returns the document at `path`, or `Null` with a warning if it is invalid or over a limit.
pub(super) fn read_yaml(repository: &Repository, path: &str) -> Node {
    let text = repository.read_text(path);
    let result = parse_yaml(&text).or_else(|reason| {
        if reason.contains(INDENTATION_ERROR) {
            parse_yaml(&indent_flow_lines(&text))
        } else {
            Err(reason)
        }
    });
    result.unwrap_or_else(|reason| {
        repository.add_warning(format!("{path}, which {reason}"));
        Node::Null
    })
}

/// Indents the lines of `[...]` and `{...}` that start left of their key. The YAML specification
/// forbids such lines, but GitHub and GitLab accept them.
fn indent_flow_lines(text: &str) -> String {
    let mut lines: Vec<String> = text.lines().map(str::to_owned).collect();
    for _ in 0..MAX_INDENTED_LINES {
        let text = lines.join("\n");
        let mut parser = Parser::new_from_str(&text);
        let events = std::iter::repeat_with(|| parser.next_token()).take(MAX_NODES);
        let mut events = events.take_while(|event| !matches!(event, Ok((Event::StreamEnd, _))));
        let error = events
            .find_map(Result::err)
            .filter(|error| error.info().starts_with(INDENTATION_ERROR));
        let Some(line) =
            error.and_then(|error| lines.get_mut(error.marker().line().checked_sub(1)?))
        else {
            break;
        };
        line.insert_str(0, &" ".repeat(2 * MAX_DEPTH));
    }
    lines.join("\n")
}

/// A node with its expanded size and its height.
#[derive(Clone, Default)]
struct MeasuredNode {
    node: Node,
    size: usize,
    height: usize,
}

/// Parses the last document in `text`, since a GitLab file may start with a header document.
pub(super) fn parse_yaml(text: &str) -> Result<Node, String> {
    let mut parser = Parser::new_from_str(text);
    let mut anchors: HashMap<usize, MeasuredNode> = HashMap::new();
    let mut open_collections: Vec<(usize, bool, Vec<MeasuredNode>)> = Vec::new();
    let mut document = Node::Null;
    let mut node_count = 0;
    let depth_error = || format!("nests over {MAX_DEPTH} levels deep");
    loop {
        let (event, _) =
            parser.next_token().map_err(|error| format!("is invalid YAML: {error}"))?;
        node_count += 1;
        let (anchor, measured) = match event {
            Event::StreamEnd => return Ok(document),
            Event::SequenceStart(anchor, tag) | Event::MappingStart(anchor, tag) => {
                if open_collections.len() == MAX_DEPTH {
                    return Err(depth_error());
                }
                let is_reference = tag.is_some_and(|tag| tag.suffix == "reference");
                open_collections.push((anchor, is_reference, Vec::new()));
                continue;
            }
            Event::SequenceEnd | Event::MappingEnd => {
                let (anchor, is_reference, children) = open_collections.pop().unwrap_or_default();
                let size = 1 + children.iter().map(|child| child.size).sum::<usize>();
                let height = 1 + children.iter().map(|child| child.height).max().unwrap_or(0);
                let nodes: Vec<_> = children.into_iter().map(|child| child.node).collect();
                let node = match event {
                    Event::MappingEnd => build_map(&nodes),
                    _ if is_reference => Node::Reference(nodes.into()),
                    _ => Node::List(nodes.into()),
                };
                (anchor, MeasuredNode { node, size, height })
            }
            Event::Scalar(text, _, anchor, _) => {
                let size = 1 + text.len() / 64;
                let node = Node::from_text(if text == "~" { "" } else { &text });
                (anchor, MeasuredNode { node, size, height: 0 })
            }
            Event::Alias(anchor) => {
                let measured = anchors.get(&anchor).cloned().unwrap_or_default();
                node_count += measured.size;
                (0, measured)
            }
            _ => continue,
        };
        if node_count > MAX_NODES {
            return Err(format!("expands to over {MAX_NODES} nodes"));
        }
        if measured.height > MAX_DEPTH {
            return Err(depth_error());
        }
        if anchor != 0 {
            anchors.insert(anchor, measured.clone());
        }
        match open_collections.last_mut() {
            Some((_, _, children)) => children.push(measured),
            None => document = measured.node,
        }
    }
}

/// Builds a map from alternating keys and values, and applies its merge keys (`<<`).
fn build_map(nodes: &[Node]) -> Node {
    let (merges, pairs): (Vec<_>, Vec<_>) =
        nodes.as_chunks().0.iter().partition(|[key, _]| key.as_text() == "<<");
    let inherited = merges.iter().flat_map(|[_, value]| value.as_items().iter().rev());
    let entries = pairs.iter().map(|[key, value]| (key.as_text().into(), value.clone()));
    Node::Map(inherited.flat_map(Node::as_entries).cloned().chain(entries).collect())
}
