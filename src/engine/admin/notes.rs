//! The user's changes to notes: adding, closing, filing as an issue, and accepting as a rule.

use std::fs;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};

use crate::engine::Engine;
use crate::engine::publish::fetch::{get_default_branch, require_forge_client};
use crate::model::error::{CommandError, ErrorCode};
use crate::model::memory::note::{Note, NoteKind};
use crate::query::strands::find_current_strand;
use crate::text::digest::Digest;
use crate::text::{self, markdown};

/// The rules file to which accepted notes are appended.
pub const LEARNT_RULES_PATH: &str = ".team/rules/learnt.md";

const ISSUE_REPLY_PREFIX: &str = "Filed as ";

pub fn add_note(engine: &Engine, kind: NoteKind, text: &str) -> Result<Note> {
    engine.store().add_note(kind, text, None, None)
}

pub fn reply_to_note(engine: &Engine, id: i64, text: &str) -> Result<Note> {
    engine.store().reply_to_note(id, text)
}

pub fn close_note(engine: &Engine, id: i64) -> Result<Note> {
    engine.store().close_note(id)
}

/// Creates an issue from the note `id`, unless one exists, and closes the note. Returns the note
/// and the URL of the issue.
pub fn file_note_as_issue(engine: &Engine, id: i64) -> Result<(Note, String)> {
    let note = engine.store().load_note(id)?;
    if let Some(url) =
        note.replies.iter().find_map(|reply| reply.text.strip_prefix(ISSUE_REPLY_PREFIX))
    {
        return Ok((engine.store().close_note(id)?, url.to_owned()));
    }
    let forge = require_forge_client(engine, &get_default_branch(engine))?;
    let digest = Digest::from_value(&(note.id, note.created_at, &note.text));
    let marker = format!("<!-- git team note {:.12} -->", digest.as_str());
    let recent_issues = forge.list_recent_issues()?;
    let issue = match recent_issues.into_iter().find(|issue| issue.body.starts_with(&marker)) {
        Some(existing_issue) => existing_issue,
        None => {
            // An agent's text is quoted, so that it cannot mention users or run forge commands.
            let is_from_agent = note.strand.is_some() || note.run.is_some();
            let description = if is_from_agent {
                markdown::format_block_quote(&note.to_task_prompt())
            } else {
                note.to_task_prompt()
            };
            let body = markdown::truncate_document(&format!("{marker}\n{description}"));
            forge.create_issue(&text::truncate_to_line(&note.text, 120), &body)?
        }
    };
    engine.store().reply_to_note(id, &format!("{ISSUE_REPLY_PREFIX}{}", issue.url))?;
    Ok((engine.store().close_note(id)?, issue.url))
}

/// Returns the checkout in which to write policy files. Fails inside a strand, since a strand may
/// never change the policy.
pub(super) fn get_policy_checkout(engine: &Engine) -> Result<&Path> {
    let current_strand = find_current_strand(&engine.workspace)?;
    match engine.repo().workdir() {
        Some(checkout) if current_strand.is_none() => Ok(checkout),
        _ => {
            let message = "cannot change .team/ inside a strand or outside a checkout";
            let error = CommandError::usage(ErrorCode::NoCheckout, message);
            Err(error.with_hint("run it in your own checkout, outside any strand").into())
        }
    }
}

/// Appends the note `id` to `LEARNT_RULES_PATH` without committing it, and closes the note.
pub fn accept_note(engine: &Engine, id: i64) -> Result<Note> {
    let note = engine.store().load_note(id)?;
    let path = get_policy_checkout(engine)?.join(LEARNT_RULES_PATH);
    let line = format!("- {}", note.text.split_whitespace().collect::<Vec<_>>().join(" "));
    let append_rule = || -> Result<()> {
        let has_symlink = path.ancestors().take(3).any(Path::is_symlink);
        anyhow::ensure!(!has_symlink, "the path contains a symbolic link");
        if let Some(directory) = path.parent() {
            fs::create_dir_all(directory)?;
        }
        let mut file = fs::File::options().create(true).append(true).open(&path)?;
        let content = fs::read_to_string(&path)?;
        let prefix = match content.as_bytes() {
            [] => "# Learnt from earlier runs\n\n",
            [.., b'\n'] => "",
            _ => "\n",
        };
        if !content.lines().any(|existing_line| existing_line == line) {
            writeln!(file, "{prefix}{line}")?;
        }
        Ok(())
    };
    append_rule().with_context(|| format!("cannot write {}", path.display()))?;
    engine.store().close_note(id)
}
