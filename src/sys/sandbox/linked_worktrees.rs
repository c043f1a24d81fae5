//! Lists a repository's worktrees and the storage beside them, which each job needs in order to hide
//! them. A run starts a job for each worktree, so this makes one system call for each.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex, PoisonError};

use rustix::fs::{AtFlags, statat};

use super::canonicalize_existing_prefix;
use super::private_index::parse_path_line;
use crate::model::worktree_root::STORAGE_DIRECTORY_NAMES;

/// The inode, size and ctime of a `gitdir` file.
type FileVersion = [i128; 4];

/// The worktree that each `gitdir` file names. Only changed files are read again.
static WORKTREE_PATHS: LazyLock<Mutex<HashMap<OsString, (FileVersion, PathBuf)>>> =
    LazyLock::new(Mutex::default);

/// A directory that contains worktrees.
struct ParentDirectory {
    canonical_path: PathBuf,
    symlink_names: HashSet<OsString>,
}

impl ParentDirectory {
    fn read(path: &Path) -> Self {
        let entries = fs::read_dir(path).into_iter().flatten().flatten();
        let symlinks =
            entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()));
        Self {
            canonical_path: canonicalize_existing_prefix(path),
            symlink_names: symlinks.map(|entry| entry.file_name()).collect(),
        }
    }
}

/// Returns the canonical paths of the worktrees that are registered in `common_dir`, and of the
/// storage directories beside them and in `worktree_root`, even if those do not exist yet.
pub(super) fn list_linked_directories(
    common_dir: &Path,
    worktree_root: Option<&Path>,
) -> Vec<PathBuf> {
    let mut parents = HashMap::new();
    let mut directories = read_worktree_paths(&common_dir.join("worktrees"));
    for path in &mut directories {
        let Some((parent_path, name)) = path.parent().zip(path.file_name()) else {
            *path = canonicalize_existing_prefix(path);
            continue;
        };
        let parent = parents
            .entry(parent_path.as_os_str().to_owned())
            .or_insert_with(|| ParentDirectory::read(parent_path));
        *path = if parent.symlink_names.contains(name) {
            canonicalize_existing_prefix(path)
        } else {
            parent.canonical_path.join(name)
        };
    }
    let roots = parents.values().map(|parent| parent.canonical_path.as_path());
    for root in HashSet::<&Path>::from_iter(roots.chain(worktree_root)) {
        let paths = STORAGE_DIRECTORY_NAMES.map(|name| root.join(name));
        let is_configured_root = Some(root) == worktree_root;
        directories.extend(paths.into_iter().filter(|path| is_configured_root || path.is_dir()));
    }
    directories
}

fn read_worktree_paths(registry_path: &Path) -> Vec<PathBuf> {
    let Ok(registry) = File::open(registry_path) else { return Vec::new() };
    let mut cached_paths = WORKTREE_PATHS.lock().unwrap_or_else(PoisonError::into_inner);
    let read_path = |entry: fs::DirEntry| {
        let relative_path = Path::new(&entry.file_name()).join("gitdir");
        let stat = statat(&registry, &relative_path, AtFlags::empty()).ok()?;
        let version: FileVersion = [
            stat.st_ino.into(),
            stat.st_size.into(),
            stat.st_ctime.into(),
            stat.st_ctime_nsec.into(),
        ];
        let admin_dir = entry.path();
        if let Some((cached_version, path)) = cached_paths.get(admin_dir.as_os_str())
            && *cached_version == version
        {
            return Some(path.clone());
        }
        let git_file = parse_path_line(&fs::read(admin_dir.join("gitdir")).ok()?);
        let path = admin_dir.join(git_file).parent()?.to_owned();
        cached_paths.insert(admin_dir.into(), (version, path.clone()));
        Some(path)
    };
    fs::read_dir(registry_path).into_iter().flatten().flatten().filter_map(read_path).collect()
}
