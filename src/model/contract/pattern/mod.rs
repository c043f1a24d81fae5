//! Path patterns: gitignore syntax, anchored at the repository root, with literal brackets and with
//! brace expansion. A pattern that matches a directory matches its contents.
//!
//! A `Pattern` is always valid, and matching takes time proportional to at most its length times
//! the path's.

mod syntax;

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use bstr::ByteSlice;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::error::CommandError;
use crate::model::path::RepoPath;
use crate::text;
use crate::text::glob::{Glob, overlap};

/// A path pattern, which is displayed and serialized as its source text.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(into = "String", try_from = "String")]
#[schemars(description = "A gitignore pattern, anchored at the repository's root.")]
pub struct Pattern(Arc<CompiledPattern>);

/// The globs for both matching modes. Each list has one glob for each brace alternative.
#[derive(PartialEq, Eq)]
struct CompiledPattern {
    source: String,
    anchored_globs: Vec<Glob>,
    unanchored_globs: Vec<Glob>,
}

impl Pattern {
    /// Returns a pattern for exactly `path`. A byte that a pattern cannot contain becomes `?`.
    pub fn escape_literal(path: &RepoPath) -> String {
        syntax::escape_path(path.as_bstr())
    }

    pub fn as_str(&self) -> &str {
        &self.0.source
    }

    /// Returns true if the pattern, anchored at the root, matches `path`.
    pub fn matches(&self, path: &RepoPath) -> bool {
        self.0.anchored_globs.iter().any(|glob| glob.matches(path.as_bstr(), |byte| byte))
    }

    /// Matches `path` in the mode for `forbid` and `protected`, which fails closed: a pattern
    /// without a slash matches at any depth, and case is ignored, as on some file systems.
    pub fn matches_anywhere(&self, path: &RepoPath) -> bool {
        let bytes = path.as_bstr().as_bytes();
        // Case folding can change a component's length, which `?` depends on, or reduce it to a
        // dot.
        if !bytes.is_ascii() && self.matches(path) {
            return true;
        }
        let path =
            if bytes.is_ascii() { Cow::Borrowed(bytes) } else { Cow::Owned(fold_case(bytes)) };
        self.0
            .unanchored_globs
            .iter()
            .any(|glob| glob.matches(&path, |byte| byte.to_ascii_lowercase()))
    }

    /// Returns a path that both patterns match, if one exists.
    pub fn find_overlap(&self, other: &Self) -> Option<RepoPath> {
        self.find_overlap_excluding(other, &[])
    }

    /// Returns a path that both patterns match and that none of `forbidden_patterns` matches
    /// anywhere.
    pub(super) fn find_overlap_excluding(
        &self,
        other: &Self,
        forbidden_patterns: &[&Self],
    ) -> Option<RepoPath> {
        let is_valid = |path: &[u8]| {
            let path = &RepoPath::new(path);
            self.matches(path)
                && other.matches(path)
                && !forbidden_patterns.iter().any(|pattern| pattern.matches_anywhere(path))
        };
        for left in &self.0.anchored_globs {
            for right in
                other.0.anchored_globs.iter().filter(|right| !left.has_disjoint_prefix(right))
            {
                let exclusions: Vec<_> = forbidden_patterns
                    .iter()
                    .flat_map(|pattern| &pattern.0.unanchored_globs)
                    .collect();
                if let Some(path) = overlap::find_shortest_path(left, right, &exclusions) {
                    return Some(RepoPath::new(overlap::make_realistic_path(path, is_valid)));
                }
            }
        }
        None
    }

    /// Returns, for each alternative, the literal components before its first wildcard.
    pub fn list_literal_prefixes(&self) -> impl Iterator<Item = RepoPath> {
        self.0.anchored_globs.iter().map(|glob| RepoPath::new(glob.to_literal_prefix()))
    }
}

/// Returns a canonical form that is equal for all names that a case-insensitive file system treats
/// as the same.
pub fn fold_case(name: &[u8]) -> Vec<u8> {
    if name.is_ascii() {
        return name.to_ascii_lowercase();
    }
    // HFS+ ignores these characters when it compares names.
    let is_ignorable = |character: &char| matches!(character, '\u{200c}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{206a}'..='\u{206f}' | '\u{feff}');
    let mut canonical_name = Vec::with_capacity(name.len());
    for chunk in name.utf8_chunks() {
        let chars = chunk.valid().chars().filter(|character| !is_ignorable(character));
        let text: String =
            chars.flat_map(char::to_uppercase).flat_map(char::to_lowercase).collect();
        canonical_name.extend(text.bytes().chain(chunk.invalid().iter().copied()));
    }
    canonical_name
}

impl TryFrom<String> for Pattern {
    type Error = CommandError;

    fn try_from(source: String) -> Result<Self, CommandError> {
        let mut anchored_globs = Vec::new();
        let mut unanchored_globs = Vec::new();
        for alternative in syntax::expand_alternatives(&source)? {
            anchored_globs.push(Glob::new(&alternative));
            let folded_glob = Glob::new(&fold_case(&alternative));
            unanchored_globs.push(if alternative.contains(&b'/') {
                folded_glob
            } else {
                folded_glob.with_any_depth()
            });
        }
        Ok(Self(Arc::new(CompiledPattern { source, anchored_globs, unanchored_globs })))
    }
}

impl FromStr for Pattern {
    type Err = CommandError;

    fn from_str(text: &str) -> Result<Self, CommandError> {
        text.to_owned().try_into()
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.as_str().to_owned()
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&text::escape_bytes(self.as_str().as_bytes()))
    }
}

impl fmt::Debug for Pattern {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self.as_str(), formatter)
    }
}
