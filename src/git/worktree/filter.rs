//! Hashes worktree files as git would store them: after line-ending conversion and clean filters.

use std::fs::{self, File};
use std::io::{BufReader, Read, Seek};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use anyhow::{Context, Result};
use bstr::{BStr, BString, ByteSlice};
use gix::ObjectId;
use gix::filter::plumbing::Pipeline;
use gix::filter::plumbing::pipeline::CrlfRoundTripCheck;
use gix::filter::plumbing::pipeline::convert::ToGitOutcome;
use gix::index::State;
use gix::index::entry::Mode;
use gix::objs::{Find, Kind, Write};
use gix::worktree::stack::state::attributes::Source;

use super::checkout::Checkout;
use super::filter_programs::MissingFilters;
use super::untracked::ignore_not_found;
use crate::git::repo::Repo;
use crate::git::repo::file_blobs::{FileBlob, open_worktree_file};
use crate::git::repo::objects::{ObjectStore, from_gix_id, to_gix_id};
use crate::model::path::RepoPath;

impl Repo {
    /// Wraps a filter or merge driver `command` so that it runs in the main worktree. A script that
    /// it references is then the user's copy, not one that an agent could have edited.
    pub(in crate::git) fn wrap_in_main_dir(&self, command: &[u8]) -> BString {
        let quoted_directory = gix::quote::single(self.main_dir().as_os_str().as_bytes().into());
        // `git rev-parse --show-toplevel` prints `GIT_WORK_TREE` if it is set.
        let setup = b" || exit; GIT_WORK_TREE=$PWD; ";
        [b"cd ", quoted_directory.as_slice(), setup, command].concat().into()
    }

    /// Returns the `key=value` settings that make git run each filter in the main worktree.
    pub(in crate::git) fn list_filter_overrides(&self) -> Vec<Vec<u8>> {
        let settings =
            self.list_filter_commands().filter(|(key, _)| !key.starts_with("filter.lfs."));
        let format_override = |(key, command): (String, String)| {
            let command = if command.is_empty() {
                command.into()
            } else {
                self.wrap_in_main_dir(command.as_bytes())
            };
            [key.as_bytes(), b"=", &command].concat()
        };
        settings.map(format_override).collect()
    }

    pub(in crate::git) fn build_filter_pipeline(&self, worktree_dir: &Path) -> Result<Pipeline> {
        let mut options = gix::filter::Pipeline::options(&self.gix_repo)?;
        // Mixed line endings must not prevent saving a file.
        options.crlf_roundtrip_check = CrlfRoundTripCheck::Skip;
        if !self.drivers_enabled {
            options.drivers.clear();
        }
        // Git LFS runs no script from the worktree, and needs access to the file that it cleans.
        for driver in options.drivers.iter_mut().filter(|driver| driver.name != "lfs") {
            let commands = [&mut driver.clean, &mut driver.smudge, &mut driver.process];
            for command in commands.into_iter().flatten().filter(|command| !command.is_empty()) {
                *command = self.wrap_in_main_dir(command);
            }
        }
        let mut context = self.gix_repo.command_context()?;
        context.git_dir = Some(self.common_dir().into());
        context.worktree_dir = Some(worktree_dir.into());
        Ok(Pipeline::new(context, self.objects.hash_kind, options))
    }
}

/// A converter from the files of one worktree to object ids.
pub(super) struct FileHasher<'a> {
    checkout: &'a Checkout,
    index: &'a State,
    attribute_source: Source,
    /// The store that blobs are written to, or `None` to compute ids only.
    object_store: Option<&'a ObjectStore>,
    /// The attribute stack and filter pipeline, created lazily: a clean worktree needs neither.
    conversion: Option<(gix::worktree::Stack, Pipeline, MissingFilters)>,
}

impl<'a> FileHasher<'a> {
    /// Creates a hasher that uses the attribute files in the worktree.
    pub fn new(
        checkout: &'a Checkout,
        index: &'a State,
        object_store: Option<&'a ObjectStore>,
    ) -> Self {
        Self {
            checkout,
            index,
            attribute_source: Source::WorktreeThenIdMapping,
            object_store,
            conversion: None,
        }
    }

    /// Creates a hasher that uses the attribute files in `index` and ignores those in the worktree.
    pub fn with_index_attributes(checkout: &'a Checkout, index: &'a State) -> Self {
        Self { attribute_source: Source::IdMapping, ..Self::new(checkout, index, None) }
    }

    /// Returns the object id of `path`, or `None` if it was deleted or is an uninitialized
    /// submodule.
    pub fn hash_path(&mut self, path: &BStr, mode: Mode) -> Result<Option<ObjectId>> {
        let absolute_path = self.checkout.to_absolute_path(path);
        let id = match mode {
            Mode::COMMIT => read_submodule_head(&absolute_path),
            Mode::SYMLINK => self.hash_symlink(&absolute_path),
            _ => self.hash_file(path, &absolute_path),
        };
        id.with_context(|| format!("cannot read {}", absolute_path.display()))
    }

    fn hash_symlink(&self, absolute_path: &Path) -> Result<Option<ObjectId>> {
        let target = if absolute_path.is_symlink() {
            fs::read_link(absolute_path).map(|target| target.into_os_string().into_vec())
        } else {
            fs::read(absolute_path)
        };
        let hash_kind = self.checkout.repo.objects.hash_kind;
        ignore_not_found(target)?
            .map(|target| hash_blob(&target, hash_kind, self.object_store))
            .transpose()
    }

    fn hash_file(&mut self, path: &BStr, absolute_path: &Path) -> Result<Option<ObjectId>> {
        let Some(file) = ignore_not_found(open_worktree_file(absolute_path))? else {
            return Ok(None);
        };
        let checkout = self.checkout;
        let index = self.index;
        let size = file.metadata()?.len();
        let objects = &checkout.repo.objects;
        let hash_kind = objects.hash_kind;
        if !checkout.repo.drivers_enabled
            && let Some(entry) =
                index.entry_by_path(path).filter(|entry| entry.mode != Mode::COMMIT)
            && checkout.repo.is_lfs_pointer_to(from_gix_id(entry.id), &file)?
        {
            return Ok(Some(entry.id));
        }
        let file_store = self.object_store.filter(|store| store.should_leave_in_file(size));
        let hash_unconverted = |file: &File| {
            let id = hash_prefix(file, size, hash_kind)?;
            if let Some(store) = file_store {
                store.add_file_blob(id, FileBlob { path: absolute_path.into(), size });
            }
            anyhow::Ok(id)
        };
        // A conversion loads the whole file. A check needs no exact id for a file that is untracked.
        if file_store.is_some()
            && !checkout.repo.drivers_enabled
            && index.entry_by_path(path).is_none()
        {
            return hash_unconverted(&file).map(Some);
        }
        let (attributes, filters, missing_filters) = match &mut self.conversion {
            Some(conversion) => conversion,
            empty_slot => empty_slot.insert((
                checkout.build_rule_stack(
                    index,
                    checkout.repo.gix_repo.attributes_only(index, self.attribute_source)?,
                ),
                checkout.repo.build_filter_pipeline(&checkout.path)?,
                MissingFilters::load(checkout, index, self.attribute_source)?,
            )),
        };
        missing_filters.check_path(&checkout.repo, path)?;
        let attributes = attributes.at_entry(path, None, objects)?;
        let filter_output = filters.convert_to_git(
            &file,
            RepoPath::new(path).as_path(),
            &mut |_, attribute_matches| _ = attributes.matching_attributes(attribute_matches),
            &mut |buffer| match index.entry_by_path(path) {
                Some(entry) if entry.mode != Mode::COMMIT => {
                    Ok(objects.try_find(&entry.id, buffer)?.map(|_| ()))
                }
                _ => Ok(None),
            },
        )?;
        Ok(Some(match (filter_output, self.object_store) {
            (ToGitOutcome::Unchanged(file), Some(object_store)) if file_store.is_none() => {
                object_store.write_stream(Kind::Blob, size, &mut file.take(size))?
            }
            (ToGitOutcome::Unchanged(file), _) => hash_unconverted(file)?,
            (mut filter_output, object_store) => {
                let mut content = Vec::new();
                filter_output.read_to_end(&mut content)?;
                let id = hash_blob(&content, hash_kind, object_store)?;
                match index.entry_by_path(path).filter(|entry| entry.id != id) {
                    Some(entry) if is_unconverted_blob(&checkout.repo, entry.id, &file)? => {
                        entry.id
                    }
                    _ => id,
                }
            }
        }))
    }
}

/// Returns the id of a blob that has the first `size` bytes of `file`.
fn hash_prefix(file: &File, size: u64, hash_kind: gix::hash::Kind) -> Result<ObjectId> {
    let mut hasher = gix::hash::io::Write::new(std::io::sink(), hash_kind);
    hasher.hash.update(&gix::objs::encode::loose_header(Kind::Blob, size));
    std::io::copy(&mut BufReader::with_capacity(1 << 16, file.take(size)), &mut hasher)?;
    Ok(hasher.hash.try_finalize()?)
}

/// Returns true if `file` is what a checkout of `blob` writes. A blob that was committed before its
/// attributes applied does not survive the conversion back, although nobody edited the file.
fn is_unconverted_blob(repo: &Repo, blob: ObjectId, mut file: &File) -> Result<bool> {
    let blob = from_gix_id(blob);
    if !repo.has_object(blob) {
        return Ok(false);
    }
    // A checkout adds at most one CR for each LF.
    let blob_size = repo.read_blob_size(blob)?;
    if !(blob_size..=2 * blob_size).contains(&file.metadata()?.len()) {
        return Ok(false);
    }
    let mut content = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut content)?;
    let blob = repo.read_blob(blob)?;
    Ok(content == blob
        || (blob.contains_str("\r\n")
            && content == blob.replace("\r\n", "\n").replace("\n", "\r\n")))
}

fn hash_blob(
    content: &[u8],
    hash_kind: gix::hash::Kind,
    object_store: Option<&ObjectStore>,
) -> Result<ObjectId> {
    Ok(match object_store {
        Some(objects) => objects.write_buf(Kind::Blob, content)?,
        None => gix::objs::compute_hash(hash_kind, Kind::Blob, content)?,
    })
}

fn read_submodule_head(directory: &Path) -> Result<Option<ObjectId>> {
    let Some(submodule) = Repo::open_nested(directory) else { return Ok(None) };
    Ok(submodule.resolve_head(&submodule.read_head()?)?.map(to_gix_id))
}
