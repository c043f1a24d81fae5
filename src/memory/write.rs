//! Adds, merges, archives and shares lessons. A replaced lesson is moved to the archive, so no text
//! is lost.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::{LessonStore, MAX_LESSON_BYTES, SHARED_DIRECTORY, index, lesson_file};
use crate::model::error::{CommandError, ErrorCode};
use crate::model::memory::lesson::{self, Lesson};
use crate::sys::clock;
use crate::sys::fs::log::redact;

impl LessonStore {
    /// Stores `new_lesson` as a private lesson and archives those in `replaced_ids`. If it duplicates
    /// an existing lesson, the two are merged and the `seen` count is incremented.
    pub fn add_lesson(&mut self, new_lesson: Lesson, replaced_ids: &[String]) -> Result<Lesson> {
        let title = redact(&new_lesson.title).split_whitespace().collect::<Vec<_>>().join(" ");
        let mut new_lesson =
            Lesson { title, date: Some(clock::now()), occurrence_count: 1, ..new_lesson };
        let size_bytes = lesson_file::render(&new_lesson).len();
        if new_lesson.title.is_empty() || size_bytes > MAX_LESSON_BYTES {
            let message = if size_bytes > MAX_LESSON_BYTES {
                format!("the lesson is longer than {} KiB", MAX_LESSON_BYTES >> 10)
            } else {
                "the lesson is empty".to_owned()
            };
            let hint = "git team learn \"Run make client after editing the API schema\"";
            return Err(CommandError::usage(ErrorCode::BadLesson, message).with_hint(hint).into());
        }
        new_lesson = lesson_file::parse("the lesson", lesson_file::render(&new_lesson).as_bytes())?;
        let (id, duplicate) = self.allocate_id(&new_lesson)?;
        let mut replaced_lessons = Vec::new();
        for id in replaced_ids.iter().filter(|replaced_id| **replaced_id != id) {
            replaced_lessons.extend(
                self.find_lesson(id)?.filter(|old_lesson| !replaced_lessons.contains(old_lesson)),
            );
        }
        for old_lesson in duplicate.iter().chain(&replaced_lessons) {
            new_lesson.occurrence_count =
                new_lesson.occurrence_count.saturating_add(old_lesson.occurrence_count);
            new_lesson.pain = new_lesson.pain.max(old_lesson.pain);
        }
        if let Some(duplicate) = duplicate {
            new_lesson.paths.retain(|path| !duplicate.paths.contains(path));
            new_lesson.paths.splice(..0, duplicate.paths);
            if new_lesson.evidence.is_empty() {
                new_lesson.evidence = duplicate.evidence;
            }
            new_lesson.is_shared = duplicate.is_shared;
        }
        new_lesson.id = id;
        if !new_lesson.is_shared {
            write_atomically(
                &self.get_private_path(&new_lesson.id),
                lesson_file::render(&new_lesson).as_bytes(),
            )?;
        }
        for old_lesson in &replaced_lessons {
            self.move_to_archive(old_lesson)?;
        }
        index::refresh_private_lessons(&mut self.index, &self.private_directory)?;
        Ok(new_lesson)
    }

    /// Returns the id for `new_lesson`, and the existing lesson with that id if it is a duplicate.
    fn allocate_id(&self, new_lesson: &Lesson) -> Result<(String, Option<Lesson>)> {
        let base_id = lesson::slugify(&new_lesson.title, "lesson");
        for number in 1.. {
            let id = if number == 1 { base_id.clone() } else { format!("{base_id}-{number}") };
            match self.find_lesson(&id)? {
                Some(old_lesson) if old_lesson.is_duplicate(new_lesson) => {
                    return Ok((id, Some(old_lesson)));
                }
                None if !self.get_private_path(&id).exists()
                    && !self.get_archive_path(&id).exists() =>
                {
                    return Ok((id, None));
                }
                _ => {}
            }
        }
        unreachable!("the range is unbounded")
    }

    /// Excludes the lesson `id` from searches in this clone. Returns the path of its archived copy.
    pub fn archive_lesson(&mut self, id: &str) -> Result<PathBuf> {
        self.move_to_archive(&self.load_lesson(id)?)?;
        index::refresh_private_lessons(&mut self.index, &self.private_directory)?;
        Ok(self.get_archive_path(id))
    }

    fn move_to_archive(&self, lesson: &Lesson) -> Result<()> {
        let private_path = self.get_private_path(&lesson.id);
        let archive_path = self.get_archive_path(&lesson.id);
        if !private_path.exists() {
            return write_atomically(&archive_path, lesson_file::render(lesson).as_bytes());
        }
        fs::create_dir_all(self.private_directory.join("archive"))?;
        if archive_path.exists() {
            fs::rename(&archive_path, archive_path.with_added_extension(clock::now().to_string()))?;
        }
        fs::rename(&private_path, &archive_path)
            .with_context(|| format!("cannot archive {}", private_path.display()))
    }

    /// Writes the lesson `id` into `checkout` for the user to commit. Returns its path relative to
    /// the repository root.
    pub fn share_lesson(&self, id: &str, checkout: &Path) -> Result<PathBuf> {
        let lesson = self.load_lesson(id)?;
        let relative_path = lesson_file::get_path(Path::new(SHARED_DIRECTORY), id);
        if lesson.is_shared {
            return Ok(relative_path);
        }
        // Run ids are local to a clone.
        let text = lesson_file::render(&Lesson { run: None, ..lesson });
        let path = checkout.join(&relative_path);
        let has_symlink = path.ancestors().take(3).any(Path::is_symlink);
        if has_symlink
            || fs::read(&path).is_ok_and(|existing_content| existing_content != text.as_bytes())
        {
            let message =
                format!("a different file or a symlink is at {}", relative_path.display());
            return Err(CommandError::refused(ErrorCode::InTheWay, message)
                .with_hint("move it, and try again")
                .into());
        }
        fs::create_dir_all(checkout.join(SHARED_DIRECTORY))
            .and_then(|()| fs::write(&path, &text))
            .with_context(|| format!("cannot write {}", path.display()))?;
        write_atomically(&self.get_private_path(id), text.as_bytes())?;
        Ok(relative_path)
    }
}

/// Writes `bytes` to a temporary file and renames it to `path`.
fn write_atomically(path: &Path, bytes: &[u8]) -> Result<()> {
    let write_file = || -> Result<()> {
        let directory = path.parent().context("the path has no parent directory")?;
        fs::create_dir_all(directory)?;
        let mut file = tempfile::NamedTempFile::new_in(directory)?;
        file.write_all(bytes)?;
        Ok(file.persist(path).map(drop)?)
    };
    write_file().with_context(|| format!("cannot write {}", path.display()))
}
