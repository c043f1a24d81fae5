//! Lessons: Markdown files that are private to the clone, or shared in the target's commit.
//!
//! The files are authoritative, and the index is refreshed from them whenever it is opened. Only
//! [`LessonStore::share_lesson`] writes outside the state directory.

mod index;
mod lesson_file;
mod write;

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Serialize;

pub use self::lesson_file::MAX_LESSON_BYTES;
use crate::git::Repo;
use crate::model::error::{CommandError, ErrorCode};
use crate::model::memory::lesson::{Lesson, LessonQuery};
use crate::model::oid::Oid;
use crate::store::LessonIndex;
use crate::sys::fs::lock::Lock;
use crate::sys::{clock, env};

/// The directory of shared lessons, relative to the repository root.
pub const SHARED_DIRECTORY: &str = ".team/lessons";

/// The maximum number of search results that are examined for a `related_only` query.
const MAX_RELATED_CANDIDATES: usize = 200;

/// The lessons that apply to one commit. A lock restricts it to one process at a time.
pub struct LessonStore {
    index: LessonIndex,
    /// The directory of the private lessons.
    private_directory: PathBuf,
    _lock: Option<Lock>,
}

#[derive(Debug, Clone, Serialize)]
pub struct ScoredLesson {
    #[serde(flatten)]
    pub lesson: Lesson,
    pub score: f64,
}

impl LessonStore {
    /// Opens the private lessons in `state_directory` and the shared lessons in `commit`.
    pub fn open(repo: &Repo, state_directory: &Path, commit: Option<Oid>) -> Result<Self> {
        let private_directory = state_directory.join("lessons");
        let shared_tree = commit
            .map(|commit| repo.open_tree(commit)?.find_subtree(SHARED_DIRECTORY))
            .transpose()?;
        let shared_tree = shared_tree.flatten();
        // A sandboxed agent cannot write the state directory, and a read must not create it.
        let is_read_only =
            env::get_var(env::CONFINED_VAR).is_some_and(|value| value != env::SUPERVISOR_MODE);
        let can_write_index = !is_read_only && (state_directory.exists() || shared_tree.is_some());
        let index_directory = can_write_index.then_some(state_directory);
        let lock = index_directory
            .map(|directory| Lock::acquire(&directory.join("locks/lessons")))
            .transpose()?;
        let open_index = || -> Result<LessonIndex> {
            let mut index = LessonIndex::open(index_directory)?;
            index::refresh_shared_lessons(
                &mut index,
                repo,
                shared_tree,
                index_directory.map(|_| private_directory.as_path()),
            )?;
            index::refresh_private_lessons(&mut index, &private_directory)?;
            Ok(index)
        };
        let index = open_index().or_else(|_| {
            if let Some(directory) = index_directory {
                LessonIndex::delete(directory)?;
            }
            open_index()
        })?;
        Ok(Self { index, private_directory, _lock: lock })
    }

    /// Returns up to `limit` lessons that match `query`, by descending score.
    pub fn search_lessons(&self, query: &LessonQuery, limit: usize) -> Result<Vec<ScoredLesson>> {
        let mut matches = Vec::new();
        let max_candidates = if query.related_only { MAX_RELATED_CANDIDATES } else { usize::MAX };
        for search_result in self.index.search(query, clock::now())?.take(max_candidates) {
            let (lesson, score) = search_result?;
            if matches.len() == limit {
                break;
            }
            let is_match = !query.related_only || query.is_related(&lesson);
            if is_match
                && self
                    .find_lesson(&lesson.id)?
                    .is_some_and(|active_lesson| active_lesson.is_shared == lesson.is_shared)
            {
                matches.push(ScoredLesson { lesson, score });
            }
        }
        Ok(matches)
    }

    /// Returns the lesson `id` unless it is archived. A shared lesson cannot be removed from its
    /// commit, so an archived copy hides it.
    pub fn find_lesson(&self, id: &str) -> Result<Option<Lesson>> {
        Ok(self
            .index
            .find_lesson(id)?
            .filter(|lesson| !(lesson.is_shared && self.get_archive_path(id).exists())))
    }

    pub fn load_lesson(&self, id: &str) -> Result<Lesson> {
        let build_missing_error = || {
            CommandError::usage(ErrorCode::NoLesson, format!("there is no lesson {id}"))
                .with_hint("git team recall")
        };
        Ok(self.find_lesson(id)?.ok_or_else(build_missing_error)?)
    }

    /// Returns the error message for each file that could not be parsed as a lesson.
    pub fn list_parse_errors(&self) -> Result<Vec<String>> {
        self.index.list_parse_errors()
    }

    /// Returns the path of the private lesson `id`.
    pub fn get_private_path(&self, id: &str) -> PathBuf {
        lesson_file::get_path(&self.private_directory, id)
    }

    fn get_archive_path(&self, id: &str) -> PathBuf {
        lesson_file::get_path(&self.private_directory.join("archive"), id)
    }
}
