//! Reads and edits tree objects.

use std::collections::HashMap;

use anyhow::{Result, bail, ensure};
use bstr::{BString, ByteSlice};
use gix::ObjectId;
use gix::objs::tree::{Editor, EntryKind, EntryMode};
use gix::objs::{CommitRefIter, FindExt, Kind, Write};

use super::Repo;
use super::objects::{ObjectStore, from_gix_id, to_gix_id};
use crate::model::change::{FileMode, TreeEntry};
use crate::model::files::FileReader;
use crate::model::oid::Oid;
use crate::model::path::RepoPath;

/// A read-only view of the files in a tree.
#[derive(Clone)]
pub struct Tree {
    objects: ObjectStore,
    root: ObjectId,
}

/// Converts a gix tree entry. Returns `None` for a directory.
pub(in crate::git) fn to_file_entry(
    path: impl Into<BString>,
    mode: EntryMode,
    id: ObjectId,
) -> Option<TreeEntry> {
    let mode = match mode.kind() {
        EntryKind::Tree => return None,
        EntryKind::Blob => FileMode::File,
        EntryKind::BlobExecutable => FileMode::Executable,
        EntryKind::Link => FileMode::Symlink,
        EntryKind::Commit => FileMode::Submodule,
    };
    Some(TreeEntry { path: RepoPath::new(path), mode, id: from_gix_id(id) })
}

pub(in crate::git) fn to_entry_kind(mode: FileMode) -> EntryKind {
    match mode {
        FileMode::File => EntryKind::Blob,
        FileMode::Executable => EntryKind::BlobExecutable,
        FileMode::Symlink => EntryKind::Link,
        FileMode::Submodule => EntryKind::Commit,
    }
}

/// Joins `directory`, which is empty for the root, and `name`.
pub(in crate::git) fn join_path(directory: &[u8], name: &[u8]) -> BString {
    if directory.is_empty() { name.into() } else { [directory, b"/", name].concat().into() }
}

/// Returns true if `name` is safe to check out: it neither escapes its directory nor creates a
/// nested repository.
pub(in crate::git) fn is_safe_name(name: &[u8]) -> bool {
    !(matches!(name, b"" | b"." | b"..") || name.eq_ignore_ascii_case(b".git"))
}

impl Tree {
    fn lookup_path(&self, path: &[u8]) -> Result<Option<(EntryMode, ObjectId)>> {
        let mut mode = EntryMode::from(EntryKind::Tree);
        let mut id = self.root;
        let mut buffer = Vec::new();
        for name in path.split_str("/").filter(|name| !name.is_empty()) {
            if !mode.is_tree() {
                return Ok(None);
            }
            let directory = self.objects.find_tree(&id, &mut buffer)?;
            let Some(child) = directory.entries.iter().find(|child| child.filename == name) else {
                return Ok(None);
            };
            mode = child.mode;
            id = child.oid.to_owned();
        }
        Ok(Some((mode, id)))
    }

    /// Returns the file, symlink or submodule at `path`, or `None` if it is missing or a directory.
    pub fn find_entry(&self, path: &RepoPath) -> Result<Option<TreeEntry>> {
        Ok(self
            .lookup_path(path.as_bstr())?
            .and_then(|(mode, id)| to_file_entry(path.as_bstr(), mode, id)))
    }

    /// Calls [`Self::find_entry`] for each of `paths`, but parses each directory only once.
    pub fn find_entries(&self, paths: &[RepoPath]) -> Result<Vec<Option<TreeEntry>>> {
        let mut directories = HashMap::new();
        let mut entries = Vec::new();
        for path in paths {
            let (directory, name) =
                path.as_bstr().rsplit_once_str("/").unwrap_or((b"", path.as_bstr()));
            if !directories.contains_key(directory) {
                let mut children = HashMap::new();
                if let Some((_, id)) =
                    self.lookup_path(directory)?.filter(|(mode, _)| mode.is_tree())
                {
                    for child in self.objects.find_tree(&id, &mut Vec::new())?.entries {
                        children
                            .insert(child.filename.to_vec(), (child.mode, child.oid.to_owned()));
                    }
                }
                directories.insert(directory, children);
            }
            let child = directories[directory].get(name);
            entries.push(child.and_then(|(mode, id)| to_file_entry(path.as_bstr(), *mode, *id)));
        }
        Ok(entries)
    }

    /// Returns the tree id of the directory at `path`.
    pub fn find_subtree(&self, path: &str) -> Result<Option<Oid>> {
        let lookup_result = self.lookup_path(path.as_bytes())?;
        Ok(lookup_result.filter(|(mode, _)| mode.is_tree()).map(|(_, id)| from_gix_id(id)))
    }

    /// Returns true if `path` is a directory. Returns false on a read error.
    pub fn has_directory(&self, path: &RepoPath) -> bool {
        matches!(self.lookup_path(path.as_bstr()), Ok(Some((mode, _))) if mode.is_tree())
    }

    /// Returns all files, symlinks and submodules, sorted by path.
    pub fn list_entries(&self) -> Result<Vec<TreeEntry>> {
        let mut entries = Vec::new();
        let mut buffer = Vec::new();
        let mut pending_directories = vec![(BString::default(), self.root)];
        while let Some((directory, id)) = pending_directories.pop() {
            for child in self.objects.find_tree(&id, &mut buffer)?.entries {
                let path = join_path(&directory, child.filename);
                let id = child.oid.to_owned();
                if child.mode.is_tree() {
                    pending_directories.push((path, id));
                } else {
                    entries.extend(to_file_entry(path, child.mode, id));
                }
            }
        }
        entries.sort_unstable_by(|left, right| left.path.cmp(&right.path));
        Ok(entries)
    }
}

impl FileReader for Tree {
    fn read_file(&self, path: &str) -> Result<Option<Vec<u8>>> {
        let Some((_, id)) = self.lookup_path(path.as_bytes())?.filter(|(mode, _)| mode.is_blob())
        else {
            return Ok(None);
        };
        Ok(Some(self.objects.find_blob(&id, &mut Vec::new())?.data.to_vec()))
    }

    fn read_link(&self, path: &str) -> Result<Option<String>> {
        let Some((_, id)) = self.lookup_path(path.as_bytes())?.filter(|(mode, _)| mode.is_link())
        else {
            return Ok(None);
        };
        Ok(Some(self.objects.find_blob(&id, &mut Vec::new())?.data.to_str_lossy().into()))
    }

    fn exists(&self, path: &str) -> Result<bool> {
        Ok(self.lookup_path(path.as_bytes())?.is_some())
    }

    fn list_directory(&self, directory: &str) -> Result<Vec<String>> {
        self.list_entry_names(directory, false)
    }

    fn list_subdirectories(&self, directory: &str) -> Result<Vec<String>> {
        self.list_entry_names(directory, true)
    }
}

impl Tree {
    fn list_entry_names(&self, directory: &str, only_directories: bool) -> Result<Vec<String>> {
        let Some((_, id)) =
            self.lookup_path(directory.as_bytes())?.filter(|(mode, _)| mode.is_tree())
        else {
            return Ok(Vec::new());
        };
        let mut buffer = Vec::new();
        let entries = self.objects.find_tree(&id, &mut buffer)?.entries;
        let entries = entries.iter().filter(|entry| !only_directories || entry.mode.is_tree());
        Ok(entries.map(|entry| entry.filename.to_string()).collect())
    }
}

impl Repo {
    pub fn get_empty_tree_id(&self) -> Oid {
        from_gix_id(ObjectId::empty_tree(self.objects.hash_kind))
    }

    /// Returns the tree of a commit, or `commit_or_tree` itself if it is a tree.
    pub fn peel_to_tree(&self, commit_or_tree: Oid) -> Result<Oid> {
        let mut buffer = Vec::new();
        let object = self.objects.find(&to_gix_id(commit_or_tree), &mut buffer)?;
        match object.kind {
            Kind::Tree => Ok(commit_or_tree),
            Kind::Commit => Ok(from_gix_id(
                CommitRefIter::from_bytes(object.data, self.objects.hash_kind).tree_id()?,
            )),
            object_kind => bail!("{commit_or_tree} is a {object_kind}, not a commit or a tree"),
        }
    }

    pub fn open_tree(&self, commit_or_tree: Oid) -> Result<Tree> {
        Ok(Tree {
            objects: self.objects.clone(),
            root: to_gix_id(self.peel_to_tree(commit_or_tree)?),
        })
    }

    /// Applies `edits` to `tree` and returns the new tree; a `None` edit removes its path. Removals
    /// are applied first, so a file can replace a directory, or the reverse, in any edit order.
    pub fn edit_tree(
        &self,
        tree: Oid,
        edits: impl IntoIterator<Item = (RepoPath, Option<(FileMode, Oid)>)>,
    ) -> Result<Oid> {
        let tree = self.peel_to_tree(tree)?;
        let mut edits: Vec<_> = edits.into_iter().collect();
        if edits.is_empty() {
            return Ok(tree);
        }
        edits.sort_by_key(|(_, edit)| edit.is_some());
        let root = self.objects.find_tree(&to_gix_id(tree), &mut Vec::new())?.into();
        let mut editor = Editor::new(root, &self.objects, self.objects.hash_kind);
        for (path, edit) in edits {
            let split_components = || path.as_bstr().split_str("/").map(ByteSlice::as_bstr);
            match edit {
                Some((mode, id)) => {
                    ensure!(
                        split_components().all(|name| is_safe_name(name)),
                        "{path} is not a valid path in a git tree"
                    );
                    editor.upsert(split_components(), to_entry_kind(mode), to_gix_id(id))?
                }
                None => editor.remove(split_components())?,
            };
        }
        Ok(from_gix_id(editor.write(|tree| self.objects.write(tree))?))
    }
}
