//! Extracts the declaration signatures of a source file with its tree-sitter grammar.
//!
//! An outline contains no bodies, comments or values, so it cannot leak a credential. It depends
//! only on the language and the source bytes: parsing has a step limit, not a timeout.

use std::ops::{ControlFlow, Range};

use bstr::ByteSlice;
use serde::{Deserialize, Serialize};
use tree_sitter::{Node, ParseOptions, ParseState, Parser};

use crate::model::path::RepoPath;
use crate::text::{self, secret};

/// Part of the outline cache key. Increment it whenever the output for the same source changes.
pub const FORMAT_VERSION: u32 = 1;

const MAX_DEPTH: u8 = 3;
const MAX_SIGNATURE_WIDTH: usize = 200;
const MAX_SIGNATURE_COUNT: usize = 1000;
/// The parser calls back every 100 steps, and typical code takes less than one step per byte.
const MAX_PROGRESS_CALLBACKS: usize = 20_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
pub enum SourceLanguage {
    Rust,
    Python,
    Go,
    TypeScript,
    /// TSX, and also JavaScript with or without JSX.
    Tsx,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeclarationSignature {
    pub line: usize,
    /// The number of enclosing declarations.
    pub depth: u8,
    #[serde(rename = "public")]
    pub is_public: bool,
    pub text: String,
}

impl SourceLanguage {
    pub fn from_path(path: &RepoPath) -> Option<Self> {
        Some(match path.as_bstr().rsplit_once_str(".")?.1 {
            b"rs" => Self::Rust,
            b"py" | b"pyi" => Self::Python,
            b"go" => Self::Go,
            b"ts" | b"mts" | b"cts" => Self::TypeScript,
            b"tsx" | b"js" | b"jsx" | b"mjs" | b"cjs" => Self::Tsx,
            _ => return None,
        })
    }

    /// Returns the signatures in `source`, in file order. Syntax errors give a partial result.
    pub fn parse_outline(self, source: &[u8]) -> Vec<DeclarationSignature> {
        let grammar = match self {
            Self::Rust => tree_sitter_rust::LANGUAGE,
            Self::Python => tree_sitter_python::LANGUAGE,
            Self::Go => tree_sitter_go::LANGUAGE,
            Self::TypeScript => tree_sitter_typescript::LANGUAGE_TYPESCRIPT,
            Self::Tsx => tree_sitter_typescript::LANGUAGE_TSX,
        };
        let mut parser = Parser::new();
        parser.set_language(&grammar.into()).expect("the grammar's ABI version is supported");
        let mut callback_count = 0;
        let mut on_progress = |_: &ParseState| {
            callback_count += 1;
            if callback_count > MAX_PROGRESS_CALLBACKS {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            }
        };
        let options = ParseOptions::new().progress_callback(&mut on_progress);
        let mut read_source = |offset: usize, _| source.get(offset..).unwrap_or_default();
        let mut collector = SignatureCollector { language: self, source, signatures: Vec::new() };
        if let Some(tree) = parser.parse_with_options(&mut read_source, None, Some(options)) {
            collector.visit_members(tree.root_node(), 0, true);
        }
        collector.signatures
    }
}

struct SignatureCollector<'a> {
    language: SourceLanguage,
    source: &'a [u8],
    signatures: Vec<DeclarationSignature>,
}

/// The byte offset at which a declaration's signature ends, and the node with its members.
struct DeclarationParts<'t> {
    signature_end: usize,
    members: Option<Node<'t>>,
}

impl SignatureCollector<'_> {
    fn visit_members(&mut self, parent: Node, depth: u8, is_parent_public: bool) {
        for child in parent.named_children(&mut parent.walk()) {
            if depth < MAX_DEPTH && self.signatures.len() < MAX_SIGNATURE_COUNT {
                self.visit_declaration(child, "", depth, is_parent_public);
            }
        }
    }

    /// Adds the signatures of `node`. `prefix` contains the keywords of its wrappers, such as
    /// `export `.
    fn visit_declaration(&mut self, node: Node, prefix: &str, depth: u8, is_parent_public: bool) {
        if let Some(keyword) = self.get_wrapper_keyword(node) {
            let prefix = format!("{prefix}{keyword}");
            // The limit bounds the recursion on input such as `declare declare ...`.
            if prefix.len() < 40 {
                for child in node.named_children(&mut node.walk()) {
                    self.visit_declaration(child, &prefix, depth, is_parent_public);
                }
            }
            return;
        }
        let Some(DeclarationParts { signature_end: end, members }) = self.split_declaration(node)
        else {
            return;
        };
        let text = format!("{prefix}{}", self.format_header(node, end));
        if self.language == SourceLanguage::Rust && text == "mod tests" {
            return;
        }
        let is_public = is_parent_public && self.is_public(node, &text, depth);
        let text = text::truncate_to_line(&secret::redact(&text), MAX_SIGNATURE_WIDTH);
        self.signatures.push(DeclarationSignature {
            line: node.start_position().row + 1,
            depth,
            is_public,
            text,
        });
        if let Some(members) = members {
            self.visit_members(members, depth + 1, is_public);
        }
    }

    fn get_wrapper_keyword(&self, node: Node) -> Option<&'static str> {
        Some(match (self.language, node.kind()) {
            (_, "decorated_definition" | "expression_statement" | "var_spec_list") => "",
            (SourceLanguage::Go, "type_declaration") => "type ",
            (SourceLanguage::Go, "const_declaration") => "const ",
            (SourceLanguage::Go, "var_declaration") | (_, "variable_declaration") => "var ",
            (_, "lexical_declaration") if self.get_source(node).starts_with(b"let") => "let ",
            (_, "lexical_declaration") => "const ",
            (_, "ambient_declaration") => "declare ",
            (_, "export_statement") if self.get_source(node).starts_with(b"export default") => {
                "export default "
            }
            (_, "export_statement") => "export ",
            _ => return None,
        })
    }

    fn split_declaration<'t>(&self, node: Node<'t>) -> Option<DeclarationParts<'t>> {
        let get_field = |name| node.child_by_field_name(name);
        let compute_end = |excluded_node: Option<Node>| {
            excluded_node.map_or(node.end_byte(), |excluded_node| excluded_node.start_byte())
        };
        let build_leaf = |excluded_node| {
            Some(DeclarationParts { signature_end: compute_end(excluded_node), members: None })
        };
        match node.kind() {
            "function_item"
            | "function_signature_item"
            | "function_definition"
            | "function_declaration"
            | "generator_function_declaration"
            | "function_signature"
            | "function_expression"
            | "arrow_function"
            | "method_declaration"
            | "method_definition"
            | "method_signature"
            | "abstract_method_signature"
            | "method_elem" => build_leaf(get_field("body")),
            "struct_item"
                if get_field("body").is_some_and(|body| body.kind().starts_with("ordered")) =>
            {
                build_leaf(None)
            }
            "struct_item"
            | "enum_item"
            | "union_item"
            | "trait_item"
            | "impl_item"
            | "mod_item"
            | "class_definition"
            | "class_declaration"
            | "abstract_class_declaration"
            | "class"
            | "interface_declaration"
            | "enum_declaration"
            | "internal_module" => Some(DeclarationParts {
                signature_end: compute_end(get_field("body")),
                members: get_field("body"),
            }),
            "const_item" | "static_item" | "enum_variant" | "const_spec" | "var_spec"
            | "enum_assignment" => build_leaf(get_field("value")),
            "field_declaration" => build_leaf(get_field("tag")),
            "type_item"
            | "associated_type"
            | "type_alias"
            | "type_alias_declaration"
            | "type_alias_statement"
            | "property_signature"
            | "property_identifier" => build_leaf(None),
            "macro_definition" => Some(DeclarationParts {
                signature_end: get_field("name")?.end_byte(),
                members: None,
            }),
            "type_spec" => {
                let type_node = get_field("type")?;
                let members = match type_node.kind() {
                    "struct_type" => type_node.named_child(0),
                    "interface_type" => Some(type_node),
                    _ => return build_leaf(None),
                };
                Some(DeclarationParts { signature_end: type_node.child(0)?.end_byte(), members })
            }
            "assignment" => {
                let is_constant =
                    !self.get_source(get_field("left")?).iter().any(u8::is_ascii_lowercase);
                build_leaf(get_field("right"))
                    .filter(|_| is_constant || get_field("type").is_some())
            }
            "variable_declarator" | "public_field_definition" | "assignment_expression" => {
                let value = get_field("value").or(get_field("right"));
                let is_import =
                    value.is_some_and(|value| self.get_source(value).starts_with(b"require("));
                match value.filter(|value| {
                    matches!(value.kind(), "arrow_function" | "function_expression")
                }) {
                    Some(function) => build_leaf(function.child_by_field_name("body")),
                    None if is_import || node.kind() == "assignment_expression" => None,
                    None => build_leaf(value),
                }
            }
            _ => None,
        }
    }

    fn is_public(&self, node: Node, header: &str, depth: u8) -> bool {
        let name = node.child_by_field_name("name").or(node.child_by_field_name("left"));
        let name = self.get_source(name.unwrap_or(node));
        match self.language {
            SourceLanguage::Rust => {
                let container = node.parent().and_then(|list| list.parent());
                let is_trait_member = container.is_some_and(|container| {
                    container.kind() == "trait_item"
                        || container.child_by_field_name("trait").is_some()
                });
                header.starts_with("pub")
                    || is_trait_member
                    || matches!(node.kind(), "impl_item" | "enum_variant")
            }
            SourceLanguage::Python => !name.starts_with(b"_") || name.ends_with(b"__"),
            SourceLanguage::Go => name.chars().next().is_some_and(char::is_uppercase),
            _ if depth > 0 => !header.starts_with("private ") && !name.starts_with(b"#"),
            _ => header.starts_with("export") || node.kind() == "assignment_expression",
        }
    }

    /// Returns the source of `node` up to offset `end` as one line, without comments or default
    /// values.
    fn format_header(&self, node: Node, end: usize) -> String {
        let mut header = Vec::new();
        let mut offset = node.start_byte();
        for (range, replacement) in collect_replacements(node, end) {
            header.extend(&self.source[offset..range.start]);
            header.extend(replacement.bytes());
            offset = range.end.min(end);
        }
        header.extend(&self.source[offset..end]);
        let line = header.to_str_lossy().split_whitespace().collect::<Vec<_>>().join(" ");
        let line = line.trim_end_matches("=>").trim_end_matches([' ', ':', '=', ';', ',']);
        line.replace("( ", "(").replace(", )", ")").replace(" )", ")")
    }

    fn get_source(&self, node: Node) -> &[u8] {
        &self.source[node.byte_range()]
    }
}

/// Returns the sorted byte ranges of the comments, decorators and default values before offset
/// `end`, each with its replacement text.
fn collect_replacements(node: Node, end: usize) -> Vec<(Range<usize>, &'static str)> {
    let mut replacements = Vec::new();
    let mut stack = vec![node];
    while let Some(node) = stack.pop() {
        let has_default =
            node.kind().ends_with("_parameter") || node.kind().ends_with("assignment_pattern");
        let default_value = node.child_by_field_name("value").or(node.child_by_field_name("right"));
        let default_value = default_value.filter(|_| has_default);
        let mut cursor = node.walk();
        for child in node.named_children(&mut cursor).take_while(|child| child.start_byte() < end) {
            let kind = child.kind();
            if kind.ends_with("comment") || matches!(kind, "decorator" | "attribute_item") {
                replacements.push((child.byte_range(), ""));
            } else if Some(child) == default_value
                && !matches!(kind, "true" | "false" | "none" | "null")
            {
                replacements.push((child.byte_range(), "..."));
            } else {
                stack.push(child);
            }
        }
    }
    replacements.sort_by_key(|(range, _)| range.start);
    replacements
}
