//! Estimates the size of planned work from its description and the paths that it mentions.
//!
//! A goal is split into clauses. Each clause is classified and given a typical size, and the sizes
//! are summed.

use super::score::{ScoreFactors, WorkKind};
use super::{GoalKind, Tier, risk};
use crate::model::path::RepoPath;
use crate::model::run::plan::{Task, TaskWork};
use crate::text::words::WordList;

const ADD_VERBS: &str = "add, implement, create, build, introduce, support, feat, feature, allow, \
    enable, provide, expose, integrate, write, let, new!";
const CHANGE_VERBS: &str = "fix, remove, delete, update, change, make, rename, replace, move, \
    refactor, rewrite, document, correct, handle, show, convert, split, extract, port, redesign";
const MINOR_CHANGE_VERBS: &str = "update, remove, drop, delete, use, change, set, clarify, reword, correct, pin, \
    increase, decrease, upgrade, format, chore, style, revert";
const TRIVIAL_KEYWORDS: &str = "typo, misspel*, spelling, grammar, wording, whitespace, indentation, \
    comment, docstring, formatting, clippy, broken link, dead link, copyright, bump, unused import, lint warning";
const DOCS_KEYWORDS: &str = "readme, doc, documentation, document!, changelog, release note, tutorial, \
    guide, faq, man page, license, contributing";
const DOCS_TARGET_PHRASES: &str = "to readme, to the readme, in readme, in the readme, to doc, to the doc, \
    in doc, in the doc, to the documentation, in the documentation, to the changelog";
const TEST_KEYWORDS: &str = "test, coverage, benchmark, e2e";
const BUG_KEYWORDS: &str = "fix, bug, crash, panic, fail, failure, error, broken, regression, hang, leak, \
    wrong, debug, deadlock, race, segfault";
const HARD_BUG_KEYWORDS: &str = "stuck, critical, intermittent*, sporadic*, randomly, sometimes, \
    occasionally, keeps!, still, outage, deadlock, race condition";
const ARCHITECTURE_KEYWORDS: &str = "rewrite, redesign, rearchitect, re architect, architecture, restructure, \
    overhaul, rework, from scratch, monorepo, microservice, multi tenan*, plugin system";
const CODEBASE_WIDE_KEYWORDS: &str = "everywhere, throughout, across, codebase, entire, whole, all files, \
    every file, all modules, every module, all callers";
const LARGE_FEATURE_KEYWORDS: &str = "system, subsystem, framework, engine, dashboard, service, pipeline, platform, \
    app, application, integration, backend, frontend, crud, real time, realtime";
const DEPENDENCY_KEYWORDS: &str = "dependency, library, crate, sdk, npm package, gem";
const INTEGRATION_KEYWORDS: &str = "integrate, integration with, webhook, third party, external api, \
    external service, stripe!, paypal, twilio, sendgrid, slack, s3, aws, gcp, azure, kafka, redis, \
    rabbitmq, elasticsearch, smtp, oauth*, oidc, ldap, openai, github api";
const BREAKING_KEYWORDS: &str = "breaking!, backward incompatible, backwards incompatible, drop support, \
    remove support, remove deprecated, major version";
const UI_KEYWORDS: &str = "ui, ux, page, screen, button, form!, modal, dialog, menu, navbar, sidebar, \
    dashboard, layout, theme, dark mode, css, frontend, tooltip";
const VAGUE_KEYWORDS: &str = "improve, better, nicer, faster, clean, cleanup, tidy, polish, optimize, \
    optimise, enhance, modernize, modernise, somehow, stuff, thing, something";
const STOP_WORDS: &str = "a, an, the, it, this, that, my, our, some, all, up, of, in, to, and, more, \
    bit, please, make, fix, refactor, work, code, codebase, app, project, everything, bug, issue";

const DOCS_EXTENSIONS: &str = "md!, mdx!, rst!, adoc!";
/// The words that, before a mention of documentation, make it an addition to other work or the
/// source of that work.
const NON_DOCS_SUBJECT_KEYWORDS: &str = "and, with, plus, including, see, per, as!, according, \
    described, specified, following, when, if, so!, implement, refactor, bug, crash, panic, hang";

/// Returns true if `goal` mentions documentation, and also asks for other work.
pub fn has_incidental_documentation(goal: &str) -> bool {
    let is_docs_word =
        |words: &WordList| words.matches_any(DOCS_KEYWORDS) || words.matches_any(DOCS_EXTENSIONS);
    let is_docs_clause = |clause: &WordList| {
        let mut words = clause.as_slice().iter().map(|word| WordList::from_text(word));
        let first_match =
            words.find(|word| is_docs_word(word) || word.matches_any(NON_DOCS_SUBJECT_KEYWORDS));
        match first_match {
            Some(word) => is_docs_word(&word),
            None => is_docs_word(clause) || clause.matches_any(TRIVIAL_KEYWORDS),
        }
    };
    is_docs_word(&WordList::from_text(goal)) && !split_clauses(goal).iter().all(is_docs_clause)
}

/// Returns the typical file count, line count and kind of a clause. `path_kind` is that of its
/// paths.
fn estimate_clause(words: &WordList, path_kind: Option<WorkKind>) -> (usize, usize, WorkKind) {
    let take_words = |count: usize| {
        WordList::from_text(&words.as_slice()[..words.as_slice().len().min(count)].join(" "))
    };
    let first_two_words = take_words(2);
    let first_four_words = take_words(4);
    let is_addition = first_two_words.matches_any(ADD_VERBS);
    let has_path_kind = |kind| path_kind == Some(kind);
    let mentions_docs =
        first_four_words.matches_any(DOCS_KEYWORDS) || words.matches_any(DOCS_TARGET_PHRASES);
    if !is_addition && words.matches_any(TRIVIAL_KEYWORDS) {
        (
            1,
            5,
            if words.matches_any(DOCS_KEYWORDS) {
                WorkKind::Docs
            } else {
                path_kind.unwrap_or(WorkKind::Code)
            },
        )
    } else if has_path_kind(WorkKind::Docs) && !is_addition
        || mentions_docs && path_kind <= Some(WorkKind::Docs)
    {
        (1, 30, WorkKind::Docs)
    } else if has_path_kind(WorkKind::Tests)
        || first_four_words.matches_any(TEST_KEYWORDS) && !first_four_words.matches_any("with, and")
    {
        (1, if is_addition { 80 } else { 20 }, WorkKind::Tests)
    } else if words.matches_any(ARCHITECTURE_KEYWORDS) {
        (10, 500, WorkKind::Architecture)
    } else if words.matches_any(CODEBASE_WIDE_KEYWORDS) {
        (8, 200, WorkKind::Code)
    } else if is_addition && words.matches_any(LARGE_FEATURE_KEYWORDS) {
        (6, 250, WorkKind::Code)
    } else if is_addition || words.matches_any("refactor") {
        (3, 100, WorkKind::Code)
    } else if first_two_words.matches_any(MINOR_CHANGE_VERBS) && !words.matches_any(BUG_KEYWORDS) {
        (1, 20, WorkKind::Code)
    } else {
        (2, 30, WorkKind::Code)
    }
}

/// Splits `goal` at punctuation and conjunctions. Only an add or change verb starts a new clause.
fn split_clauses(goal: &str) -> Vec<WordList> {
    let mut split_goal = goal.to_owned();
    for separator in [", ", "; ", ". ", " and ", " then ", " also "] {
        split_goal = split_goal.replace(separator, "\n ");
    }
    let mut clauses: Vec<String> = Vec::new();
    for part in split_goal.lines().filter(|part| part.contains(char::is_alphanumeric)) {
        let first_word = part.split(|c: char| !c.is_alphabetic()).find(|word| !word.is_empty());
        let verb = WordList::from_text(first_word.unwrap_or(""));
        match clauses.last_mut() {
            Some(last_clause)
                if !verb.matches_any(ADD_VERBS) && !verb.matches_any(CHANGE_VERBS) =>
            {
                *last_clause += &format!(" and {part}")
            }
            _ => clauses.push(part.into()),
        }
    }
    clauses.iter().map(|clause| WordList::from_text(clause)).collect()
}

pub fn estimate_goal(goal: &str, mentioned_paths: &[RepoPath]) -> ScoreFactors {
    let words = WordList::from_text(goal);
    let path_factors = ScoreFactors::from_paths(mentioned_paths);
    let path_kind = (!mentioned_paths.is_empty()).then_some(path_factors.kind);
    let mut factors = ScoreFactors { is_estimated: true, ..path_factors };
    for clause in split_clauses(goal) {
        let (files, lines, kind) = estimate_clause(&clause, path_kind);
        let dependencies = usize::from(
            clause.matches_any(DEPENDENCY_KEYWORDS)
                && clause.matches_any("add, use, adopt, switch"),
        );
        factors = factors.merge(ScoreFactors {
            file_count: files,
            line_count: lines,
            kind,
            new_dependency_count: dependencies,
            ..ScoreFactors::default()
        });
    }
    factors.file_count = factors.file_count.max(mentioned_paths.len()).max(1);
    factors.risk.extend(risk::find_keywords(&words));
    if factors.kind >= WorkKind::Code && factors.file_count > 1 {
        factors.integration_keyword = words.find_matches(INTEGRATION_KEYWORDS).next();
        factors.breaking_keyword = words.find_matches(BREAKING_KEYWORDS).next();
        factors.is_user_facing |= words.matches_any(UI_KEYWORDS);
    }
    factors
}

/// Estimates `task` from its text, bounded by its contract: by `max_files`, by `max_lines`, and by
/// an `allow` list of individual files.
pub fn estimate_task(task: &Task) -> ScoreFactors {
    let contract = &task.contract;
    let patterns = contract.allow.iter().flatten().chain(&contract.grant);
    let allowed_paths: Vec<RepoPath> = patterns.map(|pattern| pattern.as_str().into()).collect();
    let (TaskWork::Prompt(task_text) | TaskWork::Run(task_text)) = &task.work;
    // Only the first line is sized, because the later lines are details of the same work.
    let mut factors = estimate_goal(task_text.trim().lines().next().unwrap_or(""), &allowed_paths);
    factors.risk.extend(risk::find_keywords(&WordList::from_text(task_text)));
    let is_file = |path: &RepoPath| {
        path.split_file_name().1.contains(&b'.')
            && !path.as_bstr().iter().any(|c| b"*{".contains(c))
    };
    if contract.allow.is_some() && contract.shared.is_empty() {
        factors.kind = match ScoreFactors::from_paths(&allowed_paths).kind {
            WorkKind::Code | WorkKind::Architecture => factors.kind,
            path_kind => path_kind,
        };
        if allowed_paths.iter().all(is_file) {
            factors.file_count = allowed_paths.len();
        }
    }
    factors.file_count = factors.file_count.min(contract.max_files.unwrap_or(usize::MAX));
    factors.line_count = factors.line_count.min(contract.max_lines.unwrap_or(usize::MAX));
    factors
}

pub fn classify_goal(goal: &str, score: u8) -> GoalKind {
    // Only the first line is classified, because the rest of a long goal usually mentions errors.
    let words = WordList::from_text(goal.trim().lines().next().unwrap_or(""));
    let is_addition = WordList::from_text(words.as_slice().first().map_or("", String::as_str))
        .matches_any(ADD_VERBS);
    let is_hard = words.matches_any(HARD_BUG_KEYWORDS) || Tier::from_score(score) == Tier::T3;
    let is_bug =
        words.matches_any("flaky, flakiness") || words.matches_any(BUG_KEYWORDS) && is_hard;
    if is_bug && !is_addition && !words.matches_any(TRIVIAL_KEYWORDS) {
        GoalKind::HardBug
    } else {
        GoalKind::Regular
    }
}

/// Returns true if `goal` has no specific word, or asks for a generic improvement and has only one.
pub fn is_vague(goal: &str) -> bool {
    let words = WordList::from_text(goal);
    let single_words = words.as_slice().iter().map(|word| WordList::from_text(word));
    let specific_word_count = single_words
        .filter(|word| !word.matches_any(VAGUE_KEYWORDS) && !word.matches_any(STOP_WORDS))
        .take(2)
        .count();
    specific_word_count
        <= usize::from(words.matches_any(VAGUE_KEYWORDS) && !words.matches_any(TRIVIAL_KEYWORDS))
}
