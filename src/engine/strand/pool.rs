//! The pool of reusable worktrees, and the disposal of those that cannot be reused.
//!
//! A pool entry is a directory next to the worktrees. Its index and untracked cache are stored in
//! the state directory. It is not registered with git, and contains only tracked files and
//! relocatable build caches.
//!
//! Deleting a large directory takes seconds, so it is renamed into the trash and a background
//! process deletes it.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::engine::Engine;
use crate::gate::has_run_job;
use crate::git::{Checkout, Head, PooledWorktree, is_build_cache};
use crate::model::path::RepoPath;
use crate::model::strand::Strand;
use crate::model::worktree_root::POOL_DIRECTORY_NAME;
use crate::sys::clock;
use crate::sys::fs::lock::Lock;
use crate::sys::fs::{file, trash};

/// Returns true if `cache_path` is a build cache that the next strand can use. Installed packages
/// are not kept, because they may have been edited.
fn is_reusable_cache(cache_path: &Path) -> bool {
    let name = cache_path.file_name().unwrap_or_default();
    is_build_cache(cache_path)
        && (name == ".gradle" || cache_path.join(".rustc_info.json").exists())
}

pub fn get_pool_index_directory(engine: &Engine) -> PathBuf {
    engine.store().directory().join("pool")
}

pub fn lock_pool(engine: &Engine) -> Result<Lock> {
    Lock::acquire(&engine.store().get_lock_path(".pool"))
}

/// Lists the directory and index path of each pool entry under `worktree_root`, newest first.
fn list_pooled_worktrees(engine: &Engine, worktree_root: &Path) -> Vec<(PathBuf, PathBuf)> {
    let index_files =
        fs::read_dir(get_pool_index_directory(engine)).into_iter().flatten().flatten();
    let entries = index_files.map(|index_file| {
        (worktree_root.join(POOL_DIRECTORY_NAME).join(index_file.file_name()), index_file.path())
    });
    let mut entries: Vec<_> = entries.filter(|(directory, _)| directory.is_dir()).collect();
    entries.sort_by(|left, right| right.cmp(left));
    entries
}

fn get_untracked_cache_path(engine: &Engine, pooled_directory: &Path) -> PathBuf {
    get_pool_index_directory(engine)
        .join(pooled_directory.file_name().unwrap_or_default())
        .with_extension("listings")
}

/// Moves the clean `directory`, the former worktree of `registration`, into the pool. Discards it
/// if the pool is full, the directory is in use, or the move fails.
pub(super) fn recycle_worktree(
    engine: &Engine,
    strand: &Strand,
    directory: &Path,
    registration: &Checkout,
    disposable_paths: &[RepoPath],
) -> Result<()> {
    let worktree_root = strand.path.with_file_name("");
    let settings = engine
        .workspace
        .load_target(&strand.target)
        .and_then(|target| engine.workspace.load_settings(&target));
    let _pool_lock = lock_pool(engine)?;
    let pool_size = settings.map_or(0, |settings| settings.pool_size);
    // A shell or server still running in the old worktree must not end up inside a new one.
    if list_pooled_worktrees(engine, &worktree_root).len() >= pool_size
        || trash::is_in_use_as_cwd(directory)
    {
        return discard_path(&worktree_root, directory);
    }
    let move_to_pool = || {
        let absolute_paths = disposable_paths.iter().map(|path| directory.join(path.as_path()));
        // An agent's edit to a dependency's source could be compiled into a cache.
        let keeps_caches = !has_run_job(registration);
        for path in absolute_paths.filter(|path| !(keeps_caches && is_reusable_cache(path))) {
            discard_path(&worktree_root, &path)?;
            // Remove parent directories that are now empty, so that the next strand does not inherit them.
            let _ = path.ancestors().skip(1).try_for_each(fs::remove_dir);
        }
        let name = format!("{}-{}", clock::now(), uuid::Uuid::new_v4().simple());
        fs::create_dir_all(worktree_root.join(POOL_DIRECTORY_NAME))?;
        fs::create_dir_all(get_pool_index_directory(engine))?;
        fs::rename(
            registration.git_dir().join("index"),
            get_pool_index_directory(engine).join(&name),
        )?;
        let pooled_directory = worktree_root.join(POOL_DIRECTORY_NAME).join(name);
        let _ = fs::rename(
            registration.get_untracked_cache_path(),
            get_untracked_cache_path(engine, &pooled_directory),
        );
        file::remove(&directory.join(".git"))?;
        anyhow::Ok(fs::rename(directory, pooled_directory)?)
    };
    move_to_pool().or_else(|_| discard_path(&worktree_root, directory))
}

/// Deletes `path` in the background. It must be on the same file system as `worktree_root`.
pub fn discard_path(worktree_root: &Path, path: &Path) -> Result<()> {
    trash::discard(worktree_root, path).with_context(|| format!("cannot remove {}", path.display()))
}

/// Creates the worktree of `strand` at `head`, reusing a pool entry if there is one.
pub(super) fn add_worktree(engine: &Engine, strand: &Strand, head: &Head) -> Result<Checkout> {
    let checkout = add_pooled_or_new_checkout(engine, strand, head)?;
    checkout.mark_populated()?;
    Ok(checkout)
}

fn add_pooled_or_new_checkout(engine: &Engine, strand: &Strand, head: &Head) -> Result<Checkout> {
    let worktree_root = strand.path.with_file_name("");
    let Some((pooled_directory, index_path)) = take_from_pool(engine, strand, &worktree_root)?
    else {
        return engine.repo().add_checkout(&strand.path, head);
    };
    let untracked_cache_path = get_untracked_cache_path(engine, &pooled_directory);
    let pooled_worktree = PooledWorktree {
        directory: &pooled_directory,
        index_path: &index_path,
        untracked_cache_path: &untracked_cache_path,
    };
    let checkout_result = engine.repo().add_checkout_from_pool(
        &strand.path,
        head,
        pooled_worktree,
        trash::CAN_LIST_PROCESSES,
    );
    file::remove(&index_path)?;
    file::remove(&untracked_cache_path)?;
    discard_path(&worktree_root, &pooled_directory)?;
    match checkout_result {
        Ok(checkout) => invalidate_cargo_builds(engine, &checkout).map(|()| checkout),
        Err(_) => engine.repo().add_checkout(&strand.path, head),
    }
}

fn take_from_pool(
    engine: &Engine,
    strand: &Strand,
    worktree_root: &Path,
) -> Result<Option<(PathBuf, PathBuf)>> {
    let _pool_lock = lock_pool(engine)?;
    let Some((pooled_directory, index_path)) =
        list_pooled_worktrees(engine, worktree_root).into_iter().next()
    else {
        return Ok(None);
    };
    let reserved_index_path =
        get_pool_index_directory(engine).join(format!("taken-by-{}", strand.name));
    fs::rename(index_path, &reserved_index_path)?;
    Ok(Some((pooled_directory, reserved_index_path)))
}

/// Touches every `.rs` file, so that Cargo rebuilds the project's packages but not their
/// dependencies. Cargo embeds a package's path in its artifacts, and does not detect a move.
fn invalidate_cargo_builds(engine: &Engine, checkout: &Checkout) -> Result<()> {
    let has_cargo_build = checkout.path().join("target/.rustc_info.json").exists();
    let Some(head) = checkout.read_head_commit()?.filter(|_| has_cargo_build) else {
        return Ok(());
    };
    for entry in engine.repo().open_tree(head)?.list_entries()? {
        let path = checkout.path().join(entry.path.as_path());
        if entry.path.as_bstr().ends_with(b".rs") {
            file::touch(&path)?;
        }
    }
    checkout.reset_index(head)
}
