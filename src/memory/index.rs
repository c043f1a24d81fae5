//! Synchronizes the index with the shared and the private lessons. Only changed files are read.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result};

use super::{SHARED_DIRECTORY, lesson_file};
use crate::git::Repo;
use crate::model::change::FileMode;
use crate::model::memory::lesson::Lesson;
use crate::model::oid::Oid;
use crate::store::LessonIndex;
use crate::sys::fs::file;

/// Indexes the shared lessons in `tree`. Deletes each file in `private_directory` that is identical
/// to a shared lesson, so that it does not reappear when the shared lesson is deleted.
pub fn refresh_shared_lessons(
    index: &mut LessonIndex,
    repo: &Repo,
    tree: Option<Oid>,
    private_directory: Option<&Path>,
) -> Result<()> {
    let list_files = || {
        let entries = tree.map(|tree| repo.open_tree(tree)?.list_entries()).transpose()?;
        let files = entries.into_iter().flatten();
        let files =
            files.filter(|entry| matches!(entry.mode, FileMode::File | FileMode::Executable));
        let blob_ids = files.filter_map(|entry| {
            Some((lesson_file::parse_id(&entry.path.to_string())?.to_owned(), entry.id.to_string()))
        });
        Ok(blob_ids.collect())
    };
    let read_lesson = |id: &str, blob_id: &str| {
        let load_lesson = || -> Result<Lesson> {
            let bytes = repo.read_blob(blob_id.parse()?)?;
            let private_copy =
                private_directory.map(|directory| lesson_file::get_path(directory, id));
            if let Some(private_copy) = private_copy.filter(|private_copy| {
                file::read_regular_file(private_copy).as_ref() == Some(&bytes)
            }) {
                fs::remove_file(private_copy)?;
            }
            Ok(Lesson {
                is_shared: true,
                ..lesson_file::parse(&format!("{SHARED_DIRECTORY}/{id}.md"), &bytes)?
            })
        };
        load_lesson().map_err(|error| format!("{error:#}"))
    };
    index.refresh(
        true,
        &tree.map(|tree| tree.to_string()).unwrap_or_default(),
        list_files,
        read_lesson,
    )
}

pub fn refresh_private_lessons(index: &mut LessonIndex, directory: &Path) -> Result<()> {
    let files = read_file_versions(directory)
        .with_context(|| format!("cannot read {}", directory.display()))?;
    let combined_version = files.iter().fold(0_u64, |sum, (_, version)| sum.wrapping_add(*version));
    let list_files =
        || Ok(files.into_iter().map(|(id, version)| (id, version.to_string())).collect());
    let read_lesson = |id: &str, _: &str| {
        let path = lesson_file::get_path(directory, id);
        let display_path = path.display().to_string();
        let bytes = file::read_regular_file(&path)
            .ok_or_else(|| format!("{display_path}: cannot be read"))?;
        let lesson = lesson_file::parse(&display_path, &bytes).map_err(|error| error.message)?;
        let get_modified_time = || Some(path.metadata().ok()?.mtime());
        Ok(Lesson { date: lesson.date.or_else(get_modified_time), ..lesson })
    };
    index.refresh(false, &combined_version.to_string(), list_files, read_lesson)
}

/// Returns each lesson's id and a hash of its file metadata. An in-place edit does not change the
/// directory's mtime, so every file is checked.
fn read_file_versions(directory: &Path) -> std::io::Result<Vec<(String, u64)>> {
    let entries = match fs::read_dir(directory) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    let mut versions = Vec::new();
    for entry in entries {
        let entry = entry?;
        let name = entry.file_name();
        if let (Some(id), Ok(metadata)) =
            (name.to_str().and_then(lesson_file::parse_id), entry.metadata())
        {
            let mut hasher = DefaultHasher::new();
            (id, metadata.ino(), metadata.len(), metadata.ctime(), metadata.ctime_nsec())
                .hash(&mut hasher);
            versions.push((id.to_owned(), hasher.finish()));
        }
    }
    Ok(versions)
}
