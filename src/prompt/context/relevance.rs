//! Ranks files by relevance to a goal. Scores are integers and ties are broken by path, so the
//! order is the same on every machine.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashSet};

use bstr::ByteSlice;
use memchr::memmem::Finder;

use crate::model::change::{FileMode, TreeEntry};
use crate::model::contract::manifest;
use crate::model::contract::pattern::Pattern;
use crate::model::path::RepoPath;
use crate::model::run::plan::{Plan, TaskWork};
use crate::spec::outline::{DeclarationSignature, SourceLanguage};
use crate::text;
use crate::text::words::WordList;

const MAX_CANDIDATES: usize = 200;
/// The maximum number of files that have no outline, and that neither the goal nor the plan names.
/// A common word such as "json" can match hundreds of data files.
const MAX_UNPARSED_FILES: usize = 30;
/// The same limit for files with one of `AUXILIARY_MARKERS`, which are counted separately.
const MAX_UNPARSED_FIXTURES: usize = 5;
/// Each term is one bit of a `u32` mask.
const MAX_TERMS: usize = u32::BITS as usize;

const MENTIONED_FILE_SCORE: u32 = 1000;
const PLANNED_FILE_SCORE: u32 = 300;
const SIBLING_FILE_SCORE: u32 = 20;

const STOP_WORDS: &str = "add all also and any are but can code each file fix for from get has have \
    into its make must new not now only our set shall should src test tests that the their them \
    then there they this use was when where which will with you";
const VENDORED_OR_GENERATED_MARKERS: &[&str] =
    &["vendor/", "node_modules/", "third_party/", "dist/", ".min.", ".pb.", "_pb2", "generated"];
const AUXILIARY_MARKERS: &[&str] = &["test", "spec.", "fixture", "example", "bench", "mock"];

/// The inputs that determine which files a context pack includes.
pub struct ContextQuery<'a> {
    pub goal: &'a str,
    pub plan: Option<&'a Plan>,
    /// The files that the goal mentions, by path or by symbol.
    pub mentioned_paths: &'a [RepoPath],
}

pub struct CandidateFile<'a> {
    pub entry: &'a TreeEntry,
    pub outline: Vec<DeclarationSignature>,
    pub is_relevant: bool,
    score: u32,
    is_auxiliary: bool,
    kind: CandidateKind,
}

/// Selects the limit on the number of candidates that applies to a file.
#[derive(Clone, Copy)]
enum CandidateKind {
    ParsedOrNamed,
    Unparsed,
    UnparsedFixture,
}

/// The stems of the keywords in the goal and the plan.
pub struct SearchTerms(Vec<Finder<'static>>);

impl SearchTerms {
    fn from_query(query: &ContextQuery) -> Self {
        let mut query_text = query.goal.to_owned();
        for task in query.plan.iter().flat_map(|plan| &plan.tasks) {
            let (TaskWork::Prompt(description) | TaskWork::Run(description)) = &task.work;
            query_text += &format!(" {}", text::truncate_to_line(description, 200));
        }
        let words = WordList::from_text(&query_text);
        let is_keyword = |word: &&String| {
            word.len() > 2 && !STOP_WORDS.split(' ').any(|stop_word| stop_word == *word)
        };
        let stems = words.subwords().iter().filter(is_keyword).map(|word| stem_word(word));
        let mut unique_stems = HashSet::new();
        let stems = stems.filter(|stem| unique_stems.insert(*stem)).take(MAX_TERMS);
        Self(stems.map(|stem| Finder::new(stem).into_owned()).collect())
    }

    /// Returns a bit mask of the terms that are a prefix of a word in `text`.
    pub fn compute_match_mask(&self, text: &[u8]) -> u32 {
        let lowercase_text = text.to_ascii_lowercase();
        let starts_word = |offset: usize| {
            offset == 0
                || !text[offset - 1].is_ascii_alphabetic()
                || text[offset].is_ascii_uppercase()
        };
        let matches = self.0.iter().map(|term| term.find_iter(&lowercase_text).any(starts_word));
        matches.zip(0..).map(|(is_match, bit)| u32::from(is_match) << bit).sum()
    }

    /// Returns a score for each of `masks`. Terms are weighted by inverse document frequency.
    fn score_masks(&self, masks: &[u32]) -> Vec<u32> {
        let compute_rarity = |bit| {
            let match_count = masks.iter().filter(|mask| *mask >> bit & 1 == 1).count();
            (2 * masks.len() / match_count.max(1)).max(1).ilog2()
        };
        let rarities: Vec<_> = (0..self.0.len()).map(compute_rarity).collect();
        let score_mask = |mask: &u32| {
            rarities.iter().zip(0..).map(|(rarity, bit)| rarity * (mask >> bit & 1)).sum()
        };
        masks.iter().map(score_mask).collect()
    }
}

fn stem_word(word: &str) -> &str {
    let stems =
        ["ing", "ies", "ed", "es", "er", "s", "e", "y"].map(|suffix| word.strip_suffix(suffix));
    stems.into_iter().flatten().find(|stem| stem.len() > 3).unwrap_or(word)
}

/// Returns the candidate files by descending path score, and the search terms of `query`.
pub fn rank_by_path<'a>(
    entries: &'a [TreeEntry],
    query: &ContextQuery,
) -> (Vec<CandidateFile<'a>>, SearchTerms) {
    let terms = SearchTerms::from_query(query);
    let masks: Vec<_> =
        entries.iter().map(|entry| terms.compute_match_mask(entry.path.as_bstr())).collect();
    let term_scores = terms.score_masks(&masks);
    let plan_scores = compute_plan_scores(entries, query.plan);
    let mentioned_paths: HashSet<_> = query.mentioned_paths.iter().collect();
    let mentioned_directories: HashSet<_> =
        mentioned_paths.iter().map(|path| path.split_file_name().0).collect();
    let mut files = Vec::new();
    for ((entry, term_score), plan_score) in entries.iter().zip(term_scores).zip(plan_scores) {
        let TreeEntry { path, mode, .. } = entry;
        let explicit_score =
            plan_score + if mentioned_paths.contains(path) { MENTIONED_FILE_SCORE } else { 0 };
        let score = explicit_score + 10 * term_score;
        let is_source = SourceLanguage::from_path(path).is_some();
        if !matches!(mode, FileMode::File | FileMode::Executable) || (score == 0 && !is_source) {
            continue;
        }
        let lowercase_path = path.as_bstr().to_ascii_lowercase();
        let has_marker =
            |markers: &[&str]| markers.iter().any(|marker| lowercase_path.contains_str(marker));
        if explicit_score < PLANNED_FILE_SCORE
            && (has_marker(VENDORED_OR_GENERATED_MARKERS) || manifest::is_lockfile(path))
        {
            continue;
        }
        let sibling_score = if mentioned_directories.contains(path.split_file_name().0) {
            SIBLING_FILE_SCORE
        } else {
            0
        };
        let kind = if is_source || explicit_score >= PLANNED_FILE_SCORE {
            CandidateKind::ParsedOrNamed
        } else if has_marker(AUXILIARY_MARKERS) {
            CandidateKind::UnparsedFixture
        } else {
            CandidateKind::Unparsed
        };
        files.push(CandidateFile {
            kind,
            entry,
            outline: Vec::new(),
            is_relevant: score > 0,
            score: score + sibling_score,
            is_auxiliary: has_marker(AUXILIARY_MARKERS) || !is_source,
        });
    }
    sort_by_score(&mut files);
    let (mut unparsed_count, mut fixture_count) = (0, 0);
    files.retain(|file| {
        let (count, max_count) = match file.kind {
            CandidateKind::ParsedOrNamed => return true,
            CandidateKind::Unparsed => (&mut unparsed_count, MAX_UNPARSED_FILES),
            CandidateKind::UnparsedFixture => (&mut fixture_count, MAX_UNPARSED_FIXTURES),
        };
        *count += 1;
        *count <= max_count
    });
    files.truncate(MAX_CANDIDATES);
    (files, terms)
}

/// Adds the scores of the signatures in each file's outline, and sorts `files` again.
pub fn rank_by_outline(files: &mut [CandidateFile], terms: &SearchTerms) {
    let compute_mask = |file: &CandidateFile| {
        file.outline
            .iter()
            .fold(0, |mask, signature| mask | terms.compute_match_mask(signature.text.as_bytes()))
    };
    let term_scores = terms.score_masks(&files.iter().map(compute_mask).collect::<Vec<_>>());
    for (file, term_score) in files.iter_mut().zip(term_scores) {
        file.score += 5 * term_score;
        file.is_relevant |= term_score > 0;
    }
    sort_by_score(files);
}

fn sort_by_score(files: &mut [CandidateFile]) {
    files.sort_by_cached_key(|file| {
        let path = &file.entry.path;
        let score = if file.is_auxiliary { file.score / 2 } else { file.score };
        (Reverse(score), file.is_auxiliary, path.as_bstr().find_iter("/").count(), path)
    });
}

/// Returns each entry's score from the path patterns in `plan`. A pattern that matches more files
/// gives each a lower score.
fn compute_plan_scores(entries: &[TreeEntry], plan: Option<&Plan>) -> Vec<u32> {
    let iter_contracts = || plan.iter().flat_map(|plan| &plan.tasks).map(|task| &task.contract);
    let writable_patterns = iter_contracts()
        .flat_map(|contract| contract.allow.iter().flatten().chain(&contract.shared));
    let read_patterns =
        iter_contracts().flat_map(|contract| contract.read.iter().map(String::as_str));
    let patterns: BTreeSet<_> =
        writable_patterns.map(Pattern::as_str).chain(read_patterns).collect();
    let mut scores = vec![0; entries.len()];
    for pattern in patterns.into_iter().filter_map(|pattern| pattern.parse::<Pattern>().ok()) {
        let mut matching_indexes = Vec::new();
        for prefix in pattern.list_literal_prefixes() {
            let start_index = entries.partition_point(|entry| entry.path < prefix);
            let has_prefix =
                |index: &usize| entries[*index].path.as_bstr().starts_with(prefix.as_bstr());
            let prefixed_indexes = (start_index..entries.len()).take_while(has_prefix);
            matching_indexes
                .extend(prefixed_indexes.filter(|index| pattern.matches(&entries[*index].path)));
        }
        let score = PLANNED_FILE_SCORE
            / (matching_indexes.len() / 8 + 1).min(PLANNED_FILE_SCORE as usize) as u32;
        for index in matching_indexes {
            scores[index] = scores[index].max(score);
        }
    }
    scores
}
