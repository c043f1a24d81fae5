//! Adds, shares and archives lessons for the user.

use std::path::PathBuf;

use anyhow::Result;

use super::notes::get_policy_checkout;
use crate::engine::Engine;
use crate::model::contract::pattern::Pattern;
use crate::model::memory::lesson::{self, Lesson};
use crate::query::lessons::{open_lesson_store, resolve_policy_commit};
use crate::sys::fs::log::redact;

pub enum LessonSource<'a> {
    /// The id of a stored lesson.
    Existing(&'a str),
    /// The text of a new lesson, and the paths to which it applies.
    New { text: &'a str, paths: Vec<Pattern> },
}

/// Stores a lesson that replaces those in `replaced_ids`. If `should_share` is true, also writes it
/// to the user's checkout. Returns the lesson and the path of its file.
pub fn save_lesson(
    engine: &Engine,
    source: LessonSource,
    replaced_ids: &[String],
    should_share: bool,
) -> Result<(Lesson, PathBuf)> {
    let workspace = &engine.workspace;
    let mut lesson_store = open_lesson_store(workspace, resolve_policy_commit(workspace, None)?)?;
    for id in replaced_ids {
        lesson_store.load_lesson(id)?;
    }
    let lesson = match source {
        LessonSource::Existing(id) => lesson_store.load_lesson(id)?,
        LessonSource::New { text, paths } => {
            let (title, text) = lesson::split_title(&redact(text));
            lesson_store
                .add_lesson(Lesson { title, text, paths, ..Lesson::default() }, replaced_ids)?
        }
    };
    let path = if should_share || lesson.is_shared {
        lesson_store.share_lesson(&lesson.id, get_policy_checkout(engine)?)?
    } else {
        lesson_store.get_private_path(&lesson.id)
    };
    Ok((lesson, path))
}

/// Archives the lesson `id`, and returns its new path.
pub fn archive_lesson(engine: &Engine, id: &str) -> Result<PathBuf> {
    let workspace = &engine.workspace;
    open_lesson_store(workspace, resolve_policy_commit(workspace, None)?)?.archive_lesson(id)
}
