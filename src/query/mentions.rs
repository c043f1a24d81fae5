//! Finds the files that a goal mentions, by path or by a symbol that they define.
//!
//! The symbol search reads a bounded number of files, best candidates first. Its duration does not
//! grow with the repository, and its result depends only on the goal and the commit.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use anyhow::Result;
use bstr::ByteSlice;

use crate::git::Repo;
use crate::model::change::{FileMode, TreeEntry};
use crate::model::oid::Oid;
use crate::model::path::RepoPath;
use crate::text::words::WordList;

/// The limit on each of: paths, symbols, and words that rank the files for the symbol search.
const MAX_MENTION_COUNT: usize = 32;
/// A mention that matches more files than this, such as `mod.rs`, is ambiguous and is ignored.
const MAX_MATCHES_PER_MENTION: usize = 3;
const MAX_FILES_READ: usize = 2000;
const MAX_BYTES_READ: u64 = 16 << 20;
const MAX_FILE_BYTES: u64 = 1 << 20;

const SOURCE_EXTENSIONS: &[&str] = &[
    "rs", "go", "py", "ts", "tsx", "js", "jsx", "mjs", "vue", "svelte", "rb", "java", "kt",
    "swift", "c", "h", "cc", "cpp", "cs", "php", "ex", "dart", "scala", "sh", "lua", "zig",
];
const DEFINITION_KEYWORDS: &[&str] = &[
    "fn",
    "def",
    "func",
    "fun",
    "function",
    "class",
    "struct",
    "enum",
    "trait",
    "interface",
    "type",
    "const",
    "static",
    "module",
    "#define",
];

/// Returns the files in `commit` that `goal` mentions, sorted by path.
pub fn find_mentioned_files(repo: &Repo, goal: &str, commit: Oid) -> Result<Vec<RepoPath>> {
    let paths = extract_paths(goal);
    let symbols = extract_symbols(goal);
    if paths.is_empty() && symbols.is_empty() {
        return Ok(Vec::new());
    }
    let entries = repo.open_tree(commit)?.list_entries()?;
    let mut mentioned_files: BTreeSet<_> =
        paths.iter().flat_map(|path| find_matching_files(&entries, path)).collect();
    if !symbols.is_empty() {
        mentioned_files.extend(find_definitions(repo, rank_source_files(&entries, goal), symbols)?);
    }
    Ok(mentioned_files.into_iter().cloned().collect())
}

/// Returns the words of `goal` that may be paths, such as `src/a.rs:40`, `./a.rs` or `README`.
fn extract_paths(goal: &str) -> BTreeSet<&str> {
    let words = goal.split(|character: char| {
        character.is_whitespace() || "`'\",;:()<>#!?“”‘’".contains(character)
    });
    let words = words.map(|word| word.trim_end_matches('.').trim_start_matches("./"));
    let is_file_name = |word: &str| {
        word.len() > 3
            && (word.ends_with("file") || word.bytes().all(|byte| byte.is_ascii_uppercase()))
    };
    let candidates = words.filter(|word| word.contains(['/', '.']) || is_file_name(word));
    candidates.take(MAX_MENTION_COUNT).collect()
}

/// Returns the file whose path is `mention`, or else the files whose paths end with `mention`. The
/// extension is optional. The result is empty if `mention` is ambiguous.
fn find_matching_files<'a>(entries: &'a [TreeEntry], mention: &str) -> Vec<&'a RepoPath> {
    let find_parent_directory = |path: &'a RepoPath| {
        let path = path.as_bstr().as_bytes();
        let strip_stem = || path.rsplit_once_str(".")?.0.strip_suffix(mention.as_bytes());
        let directory = path.strip_suffix(mention.as_bytes()).or_else(strip_stem)?;
        (directory.is_empty() || directory.ends_with(b"/")).then_some(directory)
    };
    let matches =
        entries.iter().filter_map(|entry| Some((find_parent_directory(&entry.path)?, &entry.path)));
    let (root_matches, nested_matches): (Vec<_>, Vec<_>) =
        matches.partition(|(directory, _)| directory.is_empty());
    let matches = if root_matches.is_empty() { nested_matches } else { root_matches };
    if matches.len() > MAX_MATCHES_PER_MENTION {
        Vec::new()
    } else {
        matches.iter().map(|(_, path)| *path).collect()
    }
}

fn is_identifier_character(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// Returns the identifiers in `goal`: `snake_case`, `camelCase`, `call()` or a word in backticks.
fn extract_symbols(goal: &str) -> BTreeSet<&str> {
    let tokens = goal.split_inclusive(|character| !is_identifier_character(character));
    let symbols = tokens.filter_map(|token| {
        let word = token.trim_end_matches(|character| !is_identifier_character(character));
        let is_camel_case = word
            .chars()
            .zip(word.chars().skip(1))
            .any(|(current, next)| current.is_lowercase() && next.is_uppercase());
        (word.len() > 2 && (is_camel_case || word.contains('_') || token.ends_with(['(', '`'])))
            .then_some(word)
    });
    symbols.take(MAX_MENTION_COUNT).collect()
}

/// Returns the source files in search order: test files last, then by the number of words of `goal`
/// in the path (descending), then by depth.
fn rank_source_files<'a>(entries: &'a [TreeEntry], goal: &str) -> Vec<&'a TreeEntry> {
    let words = WordList::from_text(goal);
    let words = words.subwords().iter().filter(|word| word.len() > 3).take(MAX_MENTION_COUNT);
    let finders: Vec<_> = words.map(memchr::memmem::Finder::new).collect();
    let is_source = |entry: &&TreeEntry| {
        let extension = entry.path.as_path().extension().and_then(|extension| extension.to_str());
        matches!(entry.mode, FileMode::File | FileMode::Executable)
            && extension.is_some_and(|extension| SOURCE_EXTENSIONS.contains(&extension))
    };
    let mut sources: Vec<_> = entries.iter().filter(is_source).collect();
    sources.sort_by_cached_key(|entry| {
        let path = entry.path.as_bstr().to_ascii_lowercase();
        let match_count = finders.iter().filter(|finder| finder.find(&path).is_some()).count();
        (path.contains_str("test"), Reverse(match_count), path.find_iter("/").count())
    });
    sources
}

/// Returns the first file in `sources` that defines each symbol. Missing blobs are skipped, so a
/// partial clone fetches nothing.
fn find_definitions<'a>(
    repo: &Repo,
    sources: Vec<&'a TreeEntry>,
    mut symbols: BTreeSet<&str>,
) -> Result<Vec<&'a RepoPath>> {
    let mut defining_files = Vec::new();
    let mut bytes_read = 0;
    for entry in sources.into_iter().take(MAX_FILES_READ).filter(|entry| repo.has_object(entry.id))
    {
        if symbols.is_empty() || bytes_read > MAX_BYTES_READ {
            break;
        }
        let size = repo.read_blob_size(entry.id)?;
        if size <= MAX_FILE_BYTES {
            bytes_read += size;
            let source = repo.read_blob(entry.id)?;
            if symbols.extract_if(.., |symbol| has_definition(&source, symbol)).count() > 0 {
                defining_files.push(&entry.path);
            }
        }
    }
    Ok(defining_files)
}

fn has_definition(source: &[u8], symbol: &str) -> bool {
    source.find_iter(symbol).any(|offset| {
        let next_byte = source.get(offset + symbol.len());
        let ends_at_boundary = next_byte.is_none_or(|&byte| !is_identifier_character(byte.into()));
        let preceding_text = &source[offset.saturating_sub(120)..offset];
        let line_prefix = preceding_text.rsplit_str("\n").next().unwrap_or_default();
        let is_go_method = line_prefix.starts_with(b"func (") && line_prefix.ends_with(b") ");
        let previous_word = line_prefix.strip_suffix(b" ").and_then(|text| text.fields().last());
        let follows_keyword = previous_word.is_some_and(|word| {
            DEFINITION_KEYWORDS.iter().any(|keyword| keyword.as_bytes() == word)
        });
        ends_at_boundary && (is_go_method || follows_keyword)
    })
}
