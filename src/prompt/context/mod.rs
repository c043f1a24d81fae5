//! The context pack: a directory summary and the signatures of the files relevant to a goal.
//!
//! It is a pure function of the commit, the goal and the plan, because all prompts of a run must
//! start with the same bytes. Files are preselected by path, so a large tree costs only one pass
//! over its paths.

mod relevance;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;
use bstr::ByteSlice;

pub use self::relevance::ContextQuery;
use self::relevance::{CandidateFile, SearchTerms};
use crate::git::Repo;
use crate::model::change::TreeEntry;
use crate::model::oid::Oid;
use crate::spec::outline::{DeclarationSignature, SourceLanguage};
use crate::store::Store;
use crate::sys::parallel;
use crate::text::{self, secret};

pub const DEFAULT_TOKEN_BUDGET: usize = 3000;

/// The estimate for source code. Prose has about four bytes per token.
const BYTES_PER_TOKEN: usize = 3;
const MAX_FILE_BYTES: u64 = 256 << 10;
const MAX_PARSED_BYTES: u64 = 3 << 20;
const MAX_LISTED_NAMES: usize = 30;

pub fn render_context_pack(
    repo: &Repo,
    store: &Store,
    commit: Oid,
    query: &ContextQuery,
    token_budget: usize,
) -> Result<String> {
    let entries = repo.open_tree(commit)?.list_entries()?;
    let (mut files, terms) = relevance::rank_by_path(&entries, query);
    read_outlines(repo, store, &mut files)?;
    relevance::rank_by_outline(&mut files, &terms);

    let byte_budget = token_budget * BYTES_PER_TOKEN;
    let mut pack = render_directory_summary(&entries, byte_budget / 6);
    let mut remaining_bytes = byte_budget - pack.len();
    let mut sections = BTreeMap::new();
    for file in files {
        // Irrelevant files only provide an overview. They are limited to the first third of the
        // budget, so that they do not raise the cost of a small task.
        let max_bytes = if file.is_relevant {
            (byte_budget / 8).min(remaining_bytes)
        } else {
            (byte_budget / 24).min(remaining_bytes.saturating_sub(byte_budget / 3 * 2))
        };
        let section = render_file_section(&file, &terms, max_bytes);
        remaining_bytes -= section.len();
        sections.insert(&file.entry.path, section);
    }
    pack.extend(sections.into_values());
    Ok(pack)
}

fn read_outlines(repo: &Repo, store: &Store, files: &mut [CandidateFile]) -> Result<()> {
    let mut uncached_files = Vec::new();
    let mut total_bytes = 0;
    for (index, file) in files.iter_mut().enumerate() {
        let TreeEntry { path, id, .. } = file.entry;
        // Skip missing blobs, so that a partial clone does not fetch them.
        let Some(language) = SourceLanguage::from_path(path).filter(|_| repo.has_object(*id))
        else {
            continue;
        };
        let size = repo.read_blob_size(*id)?;
        // Cached files count toward the limit too, so that the pack does not depend on the cache.
        if size <= MAX_FILE_BYTES && total_bytes + size <= MAX_PARSED_BYTES {
            total_bytes += size;
            match store.find_outline(*id, language)? {
                Some(outline) => file.outline = outline,
                None => uncached_files.push((index, *id, language)),
            }
        }
    }
    let outlines = parallel::map(&uncached_files, repo, |repo, (_, id, language)| {
        repo.read_blob(*id).map(|source| language.parse_outline(&source))
    });
    for ((index, id, language), outline) in uncached_files.into_iter().zip(outlines) {
        files[index].outline = outline?;
        store.set_outline(id, language, &files[index].outline)?;
    }
    Ok(())
}

/// Returns one line with the largest directories, up to two levels deep, and the root files.
fn render_directory_summary(entries: &[TreeEntry], max_bytes: usize) -> String {
    let mut file_counts = BTreeMap::<&[u8], usize>::new();
    let mut root_files = Vec::new();
    for path in entries.iter().map(|entry| entry.path.as_bstr()) {
        match path.find_iter("/").take(2).last() {
            Some(slash_index) => *file_counts.entry(&path[..=slash_index]).or_default() += 1,
            None => root_files.push(text::escape_bytes(path)),
        }
    }
    let mut largest_directories: Vec<_> = file_counts.into_iter().collect();
    largest_directories.sort_by_key(|(_, file_count)| Reverse(*file_count));
    largest_directories.truncate(MAX_LISTED_NAMES);
    largest_directories.sort();
    let directories = largest_directories
        .iter()
        .map(|(name, file_count)| format!("{} ({file_count})", text::escape_bytes(name)));
    let names: Vec<_> = directories.chain(root_files.into_iter().take(MAX_LISTED_NAMES)).collect();
    if names.is_empty() || max_bytes < 2 {
        return String::new();
    }
    let line = format!("{}: {}", text::format_count(entries.len(), "file"), names.join(", "));
    let line = secret::redact(&line);
    format!("{}\n", &line[..line.floor_char_boundary(max_bytes - 1)])
}

/// Returns the path of `file` and the signatures that fit in `max_bytes`, each with its enclosing
/// signatures. Those that match `terms` have priority, then public ones, then outer ones.
fn render_file_section(file: &CandidateFile, terms: &SearchTerms, max_bytes: usize) -> String {
    const TRUNCATION_MARKER: &str = "  ...\n";
    let mut section = format!("\n{}\n", secret::redact(&file.entry.path.to_string()));
    let Some(mut remaining_bytes) = max_bytes.checked_sub(section.len() + TRUNCATION_MARKER.len())
    else {
        return String::new();
    };
    let outline = &file.outline;
    let format_line = |DeclarationSignature { line, depth, text, .. }: &DeclarationSignature| {
        format!("{}{line}: {text}\n", "  ".repeat(usize::from(*depth) + 1))
    };
    let mut ranked_indexes: Vec<_> = (0..outline.len()).collect();
    ranked_indexes.sort_by_cached_key(|index| {
        let DeclarationSignature { text, is_public: public, depth, .. } = &outline[*index];
        (Reverse(terms.compute_match_mask(text.as_bytes()).count_ones()), !public, *depth)
    });
    let find_parent = |index: &usize| match outline[*index].depth {
        0 => None,
        depth => outline[..*index].iter().rposition(|signature| signature.depth < depth),
    };
    let mut selected_lines = BTreeMap::new();
    for index in
        ranked_indexes.into_iter().filter(|index| file.is_relevant || outline[*index].is_public)
    {
        let missing_indexes = std::iter::successors(Some(index), find_parent)
            .filter(|index| !selected_lines.contains_key(index));
        let lines: Vec<_> =
            missing_indexes.map(|index| (index, format_line(&outline[index]))).collect();
        let Some(bytes_left) =
            remaining_bytes.checked_sub(lines.iter().map(|(_, line)| line.len()).sum())
        else {
            break;
        };
        remaining_bytes = bytes_left;
        selected_lines.extend(lines);
    }
    if selected_lines.is_empty() && !(file.is_relevant && outline.is_empty()) {
        return String::new();
    }
    let marker = if selected_lines.len() < outline.len() { TRUNCATION_MARKER } else { "" };
    section.extend(selected_lines.into_values());
    section + marker
}
