//! Locates a repository and the files that store a ref, without opening the repository.

use std::path::{Path, PathBuf};

use crate::git::Repo;
use crate::sys::env;

/// Returns the common directory of the current repository, without reading its configuration.
pub fn find_common_dir() -> Option<PathBuf> {
    if env::get_var("GIT_DIR").or_else(|| env::get_var("GIT_COMMON_DIR")).is_some() {
        return Some(Repo::discover().ok()?.common_dir().to_owned());
    }
    let current_dir = std::env::current_dir().ok()?;
    let discovery_options = gix::discover::upwards::Options {
        match_ceiling_dir_or_error: false,
        current_dir: Some(&current_dir),
        ..Default::default()
    };
    let repo_path =
        gix::discover::upwards_opts(&current_dir, discovery_options.apply_environment()).ok()?;
    let (git_dir, _) = repo_path.into_repository_and_work_tree_directories();
    let commondir_content = gix::discover::path::from_plain_file(&git_dir.join("commondir"));
    let relative_common_dir = commondir_content.transpose().ok()?;
    Some(relative_common_dir.map_or(git_dir.clone(), |path| git_dir.join(path)))
}

/// Returns paths, relative to the common directory, at least one of which is modified whenever the
/// ref `ref_name` changes.
pub fn list_ref_storage_paths(ref_name: &str) -> [PathBuf; 3] {
    // A loose ref is written by a rename, which modifies its parent directory.
    let directory = Path::new(ref_name).parent().unwrap_or(Path::new("refs"));
    [directory.to_owned(), "packed-refs".into(), "reftable".into()]
}
