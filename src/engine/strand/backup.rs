//! Finds and backs up the data that removing a strand would lose.
//!
//! Commits and uncommitted files are saved under one ref. Files that git does not track are moved to
//! a directory next to the worktrees, so a secret in an ignored file never becomes a git object.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::ignored_files::{IgnoredFiles, partition_ignored_paths};
use crate::engine::Engine;
use crate::git::{Checkout, ExpectedRef, Head, NewCommit, RefUpdate, Repo, WorktreeContents};
use crate::model::oid::Oid;
use crate::model::path::RepoPath;
use crate::model::strand::archive::{StrandBackup, WorktreeBackup};
use crate::model::strand::{Phase, Strand};
use crate::model::worktree_root::SAVED_DIRECTORY_NAME;
use crate::query::damage::find_last_known_head;
use crate::query::upstream::resolve_target_tip;
use crate::sys::fs::file;
use crate::text;

pub(super) const BACKUP_REF_PREFIX: &str = "refs/team/saved/";

/// The state of a strand that is about to be archived.
pub(super) struct BackupPlan {
    pub backup: StrandBackup,
    /// The strand's worktree, if it is managed and its directory exists.
    pub checkout: Option<Checkout>,
    /// Descriptions of the work in the worktree that the branch lacks. Each follows the strand's name.
    pub unsaved_work: Vec<String>,
    /// The ignored files that can be deleted, or `None` if the worktree is not reusable.
    pub disposable_paths: Option<Vec<RepoPath>>,
    /// The repository handle that can read the trees in `backup`.
    object_store: Repo,
}

pub fn format_backup_ref(strand: &Strand) -> String {
    format!("{BACKUP_REF_PREFIX}{}", format_archive_label(strand))
}

/// Returns the directory for preserved files. It is on the worktree's file system, so that they
/// can be moved by a rename.
pub fn get_saved_files_directory(strand: &Strand) -> PathBuf {
    strand.path.with_file_name(SAVED_DIRECTORY_NAME).join(format_archive_label(strand))
}

pub fn format_archive_label(strand: &Strand) -> String {
    strand.name.to_unique_label(strand.id.0)
}

/// Plans the backup of `strand`. The only side effect is writing the trees of uncommitted work to
/// `object_store`.
pub(super) fn plan_backup(
    engine: &Engine,
    strand: &Strand,
    final_phase: Phase,
    object_store: Repo,
) -> Result<BackupPlan> {
    let is_open = strand.phase == Phase::Open;
    let backup = StrandBackup {
        final_phase,
        previous_phase: strand.phase,
        head: match engine.repo().find_branch_tip(&strand.branch)? {
            _ if !is_open => None,
            None => find_last_known_head(&engine.workspace, strand)?,
            tip => tip,
        },
        contract: engine.repo().find_ref(&strand.name.to_contract_ref())?,
        draft: engine.repo().find_ref(&strand.name.to_draft_ref())?,
        turns: engine.repo().find_ref(&strand.name.to_turns_ref())?,
        worktree: None,
        has_unlanded_work: false,
    };
    let mut backup_plan = BackupPlan {
        backup,
        checkout: None,
        unsaved_work: Vec::new(),
        disposable_paths: None,
        object_store,
    };
    if is_open
        && !strand.is_adopted
        && let Some(checkout) = engine.repo().find_registered_worktree(&strand.path)?
    {
        scan_worktree(engine, strand, checkout, &mut backup_plan)?;
    }
    Ok(backup_plan)
}

fn scan_worktree(
    engine: &Engine,
    strand: &Strand,
    checkout: Checkout,
    backup_plan: &mut BackupPlan,
) -> Result<()> {
    let has_directory = strand.path.symlink_metadata().is_ok_and(|metadata| metadata.is_dir());
    let contents = if has_directory {
        checkout.read_contents(&backup_plan.object_store)?
    } else {
        // After a manual deletion of the directory, the registration still has HEAD and the index.
        WorktreeContents::from_index(&checkout, &backup_plan.object_store)?
    };
    let (branch, commit) = match checkout.read_head()? {
        Head::Branch(branch) | Head::Unborn(branch) => {
            (Some(branch.clone()), engine.repo().find_branch_tip(&branch)?)
        }
        Head::Detached(commit) => (None, Some(commit)),
    };
    let unsaved_work = &mut backup_plan.unsaved_work;
    let committed_tree = match commit.or(backup_plan.backup.head) {
        Some(head) => engine.repo().peel_to_tree(head)?,
        None => engine.repo().get_empty_tree_id(),
    };
    let mut changed_paths = BTreeSet::new();
    for tree in contents.staged_tree.into_iter().chain([contents.files_tree]) {
        let changes = backup_plan.object_store.diff_trees_without_renames(committed_tree, tree)?;
        changed_paths.extend(changes.iter().map(|change| change.get_path().clone()));
    }
    if !changed_paths.is_empty() {
        unsaved_work
            .push(format!("has uncommitted changes in {}", text::format_list(changed_paths)));
    }
    if let Some(operation) = checkout.detect_operation() {
        unsaved_work.push(format!("is in the middle of a {operation}"));
    }
    if let Some(commit) = commit.filter(|_| branch.is_none()) {
        let target_tip = resolve_target_tip(&engine.workspace, &strand.target)?;
        let excluded_tips: Vec<_> = backup_plan.backup.head.into_iter().chain(target_tip).collect();
        let commit_count = engine.repo().list_commits(commit, &excluded_tips)?.len();
        if commit_count > 0 {
            unsaved_work.push(format!(
                "has {} on a detached HEAD",
                text::format_count(commit_count, "commit")
            ));
        }
    }

    let IgnoredFiles { preserved_paths: mut preserved_files, setup_edits, disposable_paths } =
        partition_ignored_paths(&checkout, &contents);
    let mut has_submodule_data = !has_directory;
    for (path, nested_checkout) in &contents.submodules {
        let submodule_data = classify_submodule(
            nested_checkout.as_ref(),
            &engine.repo().main_dir().join(path.as_path()),
        )?;
        if submodule_data == SubmoduleData::UnsavedWork {
            unsaved_work.push(format!("has work in the submodule {path} that exists nowhere else"));
        }
        if submodule_data > SubmoduleData::Reproducible {
            has_submodule_data = true;
            preserved_files.push(path.clone());
        }
    }
    let verbatim_files = checkout.save_verbatim_files(
        contents.files_tree,
        &contents.written_paths,
        &backup_plan.object_store,
    )?;
    let is_reusable = unsaved_work.is_empty()
        && verbatim_files.is_none()
        && setup_edits.is_empty()
        && contents.submodules.is_empty()
        && checkout.has_complete_index();
    backup_plan.backup.worktree = Some(WorktreeBackup {
        branch,
        commit,
        worktree_tree: contents.files_tree,
        verbatim_files,
        index_tree: contents.staged_tree,
        preserved_files,
        setup_edits,
        has_submodules: has_submodule_data,
    });
    backup_plan.disposable_paths = is_reusable.then_some(disposable_paths);
    backup_plan.checkout = has_directory.then_some(checkout);
    Ok(())
}

/// Points the backup ref of `strand` at a commit of its files. The first parent is the branch tip,
/// and every other object in the backup is reachable from the commit.
pub(super) fn write_backup_ref(strand: &Strand, backup_plan: &BackupPlan) -> Result<()> {
    let BackupPlan { backup, object_store, checkout, .. } = backup_plan;
    let write_backup_commit = |tree, parents, content_name: &str, verbatim_files| {
        let message = format!("Back up the {content_name} of {}\n", strand.name);
        let commit = NewCommit { tree, parents, message, author: None, is_public: false };
        object_store.write_backup_commit(commit, verbatim_files)
    };
    let worktree = backup.worktree.as_ref();
    let tree = match (worktree, backup.head) {
        (Some(worktree), _) => worktree.worktree_tree,
        (None, head) => {
            object_store.peel_to_tree(head.unwrap_or(object_store.get_empty_tree_id()))?
        }
    };
    let staged_tree = worktree
        .and_then(|worktree| worktree.index_tree)
        .filter(|staged_tree| *staged_tree != tree);
    let parent_candidates = [
        backup.head,
        worktree.and_then(|worktree| worktree.commit),
        staged_tree
            .map(|staged_tree| write_backup_commit(staged_tree, Vec::new(), "index", None))
            .transpose()?,
        checkout
            .as_ref()
            .and_then(Checkout::read_autostash)
            .filter(|autostash| object_store.has_object(*autostash)),
        backup.contract,
        backup.draft,
        backup.turns,
    ];
    let mut unique_parents = HashSet::new();
    let parents: Vec<Oid> = parent_candidates
        .into_iter()
        .flatten()
        .filter(|parent| unique_parents.insert(*parent))
        .collect();
    let verbatim_files = worktree.and_then(|worktree| worktree.verbatim_files);
    let new_id = Some(write_backup_commit(tree, parents, "files", verbatim_files)?);
    let name = format_backup_ref(strand);
    let creation = RefUpdate { name: name.clone(), expected: ExpectedRef::Absent, new_id };
    let is_created = object_store.update_refs(&[creation], "team: save")?;
    ensure!(is_created, "cannot save {}: {name} already exists", strand.name);
    Ok(())
}

/// Returns the directory for the submodule repositories of an archived strand.
pub fn get_saved_modules_path(engine: &Engine, strand: &Strand) -> PathBuf {
    engine.store().directory().join("saved").join(format_archive_label(strand))
}

/// The data that deleting a submodule would lose, in increasing order of severity.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum SubmoduleData {
    Reproducible,
    IgnoredFiles,
    UnsavedWork,
}

/// Returns the data that deleting `submodule` would lose. `main_clone_path` is the same submodule
/// in the main checkout.
fn classify_submodule(
    submodule: Option<&Checkout>,
    main_clone_path: &Path,
) -> Result<SubmoduleData> {
    let Some(submodule) = submodule else { return Ok(SubmoduleData::UnsavedWork) };
    let memory_repo = submodule.repository().with_memory_store();
    let contents = submodule.read_contents(&memory_repo)?;
    let committed_tree =
        submodule.read_head_commit()?.map(|head| memory_repo.peel_to_tree(head)).transpose()?;
    if committed_tree != Some(contents.files_tree)
        || committed_tree != contents.staged_tree
        || submodule.has_unique_commits(main_clone_path)?
    {
        return Ok(SubmoduleData::UnsavedWork);
    }
    let preserved_paths = partition_ignored_paths(submodule, &contents).preserved_paths;
    let mut submodule_data = if preserved_paths.is_empty() {
        SubmoduleData::Reproducible
    } else {
        SubmoduleData::IgnoredFiles
    };
    for (path, nested_checkout) in &contents.submodules {
        submodule_data = submodule_data.max(classify_submodule(
            nested_checkout.as_ref(),
            &main_clone_path.join(path.as_path()),
        )?);
    }
    Ok(submodule_data)
}

/// Moves each of `paths` that exists in `source_root` to `destination_root`, without following
/// symlinks. Returns the paths that were not moved because their destination is occupied.
pub(super) fn move_files(
    paths: &[RepoPath],
    source_root: &Path,
    destination_root: &Path,
) -> Result<Vec<RepoPath>> {
    let mut blocked_paths = Vec::new();
    for repo_path in paths {
        let path = repo_path.as_path();
        let source = source_root.join(path);
        let destination = destination_root.join(path);
        if source.symlink_metadata().is_err() || !has_only_directory_ancestors(source_root, path) {
            continue;
        }
        // A submodule that is not checked out is an empty directory.
        let is_available = has_only_directory_ancestors(destination_root, path)
            && (destination.symlink_metadata().is_err() || fs::remove_dir(&destination).is_ok());
        if !is_available {
            blocked_paths.push(repo_path.clone());
            continue;
        }
        fs::create_dir_all(destination.parent().unwrap_or(destination_root))
            .and_then(|()| file::rename(&source, &destination))
            .with_context(|| {
                format!("cannot move {} to {}", source.display(), destination.display())
            })?;
    }
    Ok(blocked_paths)
}

/// Returns true if `root` and each existing ancestor of `path` in it are directories, not symlinks.
pub(super) fn has_only_directory_ancestors(root: &Path, path: &Path) -> bool {
    let mut ancestors = path.ancestors().skip(1).map(|ancestor| root.join(ancestor));
    ancestors.all(|ancestor| !ancestor.symlink_metadata().is_ok_and(|metadata| !metadata.is_dir()))
}
