//! Atomic compare-and-swap ref updates. A process that is killed during a transaction leaves git
//! lock files, which the next transaction identifies through `team/refs.pending` and removes.

use std::fmt::Write;
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Result, bail, ensure};
use gix::lock::acquire::Fail;
use gix::refs::FullName;
use gix::refs::transaction::{PreviousValue, RefEdit};

use super::Repo;
use super::objects::{from_gix_id, to_gix_id};
use crate::git::binary;
use crate::model::error::{CommandError, ErrorCode};
use crate::model::oid::Oid;
use crate::sys::fs::lock::Lock;

/// The maximum wait for a ref lock that another process holds.
const REF_LOCK_TIMEOUT: Duration = Duration::from_secs(3);

/// The wait after which an unchanged lock is stale. A running git releases a ref lock much sooner.
const STALE_LOCK_TIMEOUT: Duration = Duration::from_millis(500);

/// The precondition on a ref's current value for an update.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ExpectedRef {
    Any,
    Absent,
    Equals(Oid),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RefUpdate {
    pub name: String,
    pub expected: ExpectedRef,
    /// The new target, or `None` to delete the ref.
    pub new_id: Option<Oid>,
}

impl Repo {
    /// Applies `updates` atomically. Returns false if a ref did not have its expected value.
    ///
    /// Updating a checked-out branch does not update its index or files: see
    /// [`Checkout::fast_forward`](crate::git::Checkout::fast_forward).
    pub fn update_refs(&self, updates: &[RefUpdate], reflog_message: &str) -> Result<bool> {
        self.persist_objects()?;
        for RefUpdate { name, new_id, .. } in updates {
            let is_valid = name.starts_with("refs/") && FullName::try_from(name.as_str()).is_ok();
            ensure!(
                is_valid,
                CommandError::usage(
                    ErrorCode::BadName,
                    format!("{name:?} is not a valid ref name")
                )
            );
            if let Some(id) = new_id {
                ensure!(self.has_object(*id), "cannot point {name} at {id}, which is missing");
            }
        }
        let reflog_message = reflog_message.replace(['\n', '\0'], " ");
        tracing::debug!(?updates, "updating refs");
        let result = if self.layout.refs_require_git_binary {
            self.update_with_git_binary(updates, &reflog_message)
        } else {
            self.update_in_process(updates, &reflog_message)
        };
        match result {
            Err(_) if !self.check_preconditions(updates)? => Ok(false),
            Err(error) => Err(self.find_name_conflict(updates)?.map_or(error, Into::into)),
            Ok(is_updated) => Ok(is_updated),
        }
    }

    fn check_preconditions(&self, updates: &[RefUpdate]) -> Result<bool> {
        for RefUpdate { name, expected: expected_ref, .. } in updates {
            let is_satisfied = match expected_ref {
                ExpectedRef::Any => true,
                ExpectedRef::Absent => self.find_ref(name)?.is_none(),
                ExpectedRef::Equals(id) => self.find_ref(name)? == Some(*id),
            };
            if !is_satisfied {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Returns an error for the first directory/file conflict: refs `a` and `a/b` cannot coexist.
    fn find_name_conflict(&self, updates: &[RefUpdate]) -> Result<Option<CommandError>> {
        let may_create = |update: &&RefUpdate| {
            update.new_id.is_some()
                && matches!(update.expected, ExpectedRef::Any | ExpectedRef::Absent)
        };
        for RefUpdate { name, .. } in updates.iter().filter(may_create) {
            let mut conflicting_refs: Vec<_> = self.list_refs(&format!("{name}/"))?;
            for (slash_index, _) in name.match_indices('/').skip(1) {
                conflicting_refs.extend(
                    self.find_ref(&name[..slash_index])?
                        .map(|id| (name[..slash_index].to_owned(), id)),
                );
            }
            if let Some((conflicting_ref, _)) = conflicting_refs.first() {
                let message = format!("cannot create {name} while {conflicting_ref} exists");
                let branch_name = conflicting_ref.trim_start_matches("refs/heads/");
                let hint = format!("rename it: git branch -m {branch_name} NEW-NAME");
                return Ok(Some(CommandError::fatal(ErrorCode::RefClash, message).with_hint(hint)));
            }
        }
        Ok(None)
    }

    fn update_in_process(&self, updates: &[RefUpdate], reflog_message: &str) -> Result<bool> {
        // gix does not detect name conflicts with packed refs.
        if let Some(conflict_error) = self.find_name_conflict(updates)? {
            bail!(conflict_error);
        }
        let to_ref_edit = |RefUpdate { name, expected: expected_ref, new_id }: &RefUpdate| {
            let expected = match expected_ref {
                ExpectedRef::Equals(id) => PreviousValue::MustExistAndMatch(to_gix_id(*id).into()),
                ExpectedRef::Any | ExpectedRef::Absent => PreviousValue::Any,
            };
            let name = FullName::try_from(name.as_str())?;
            let edit = match new_id {
                Some(id) => RefEdit::update(name, to_gix_id(*id), expected, reflog_message),
                None => RefEdit::delete(name, expected),
            };
            anyhow::Ok(RefEdit { deref: true, ..edit })
        };
        let edits = updates.iter().map(to_ref_edit).collect::<Result<Vec<_>>>()?;
        // `Absent` is checked here, under the locks: gix treats a ref that already has the new
        // value as absent, so two concurrent creations would both succeed.
        self.run_ref_transaction(edits, || self.check_preconditions(updates))
    }

    /// Acquires git's locks for `edits`, and commits them if `precondition` then returns true.
    pub(super) fn run_ref_transaction(
        &self,
        edits: Vec<RefEdit>,
        precondition: impl FnOnce() -> Result<bool>,
    ) -> Result<bool> {
        let _transaction_lock = Lock::acquire(&self.common_dir().join("team/refs.lock"))?;
        let marker_path = self.common_dir().join("team/refs.pending");
        self.recover_stale_locks(&marker_path)?;
        let names = edits.iter().map(|edit| format!("{}\n", edit.name));
        fs::write(&marker_path, names.collect::<String>())?;
        let apply_edits = || {
            let lock_mode = Fail::AfterDurationWithBackoff(REF_LOCK_TIMEOUT);
            let transaction =
                self.gix_repo.refs.transaction().prepare(edits, lock_mode, lock_mode)?;
            if !precondition()? {
                return Ok(false);
            }
            let committer = self.resolve_committer_or_default();
            transaction.commit(Some(committer.to_ref(&mut Default::default())))?;
            Ok(true)
        };
        let result = apply_edits();
        fs::remove_file(marker_path)?;
        result
    }

    /// Removes the locks of a process that died during a transaction and left `marker_path`. A lock
    /// is stale if the marker lists its ref, it was created just after the marker, and it persists.
    fn recover_stale_locks(&self, marker_path: &Path) -> Result<()> {
        let Some(start_time) = read_mtime(marker_path) else { return Ok(()) };
        let names = fs::read_to_string(marker_path)?;
        let names = names.lines().map(|name| name.trim_start_matches("main-worktree/"));
        let files = names.chain(["packed-refs"]).map(|name| self.common_dir().join(name));
        remove_stale_locks(files, start_time..start_time + REF_LOCK_TIMEOUT * 2)
    }

    fn update_with_git_binary(&self, updates: &[RefUpdate], reflog_message: &str) -> Result<bool> {
        let null_id = from_gix_id(self.objects.hash_kind.null());
        let mut script = String::new();
        for RefUpdate { name, expected: expected_ref, new_id } in updates {
            write!(script, "update {name} {}", new_id.unwrap_or(null_id))?;
            match expected_ref {
                ExpectedRef::Any => writeln!(script)?,
                ExpectedRef::Absent => writeln!(script, " {null_id}")?,
                ExpectedRef::Equals(id) => writeln!(script, " {id}")?,
            }
        }
        let timeout_config = format!("reftable.lockTimeout={}", REF_LOCK_TIMEOUT.as_millis());
        let command =
            self.binary.build_command()?.args(["-c", &timeout_config, "update-ref", "--stdin"]);
        let command =
            if reflog_message.is_empty() { command } else { command.args(["-m", reflog_message]) };
        binary::run_git(command.stdin(script))?;
        Ok(true)
    }
}

fn read_mtime(path: &Path) -> Option<SystemTime> {
    path.symlink_metadata().and_then(|metadata| metadata.modified()).ok()
}

/// Removes the `.lock` file of each of `files` if its mtime is in `time_range` and it is not
/// released within `STALE_LOCK_TIMEOUT`.
pub(in crate::git) fn remove_stale_locks(
    files: impl Iterator<Item = PathBuf>,
    time_range: Range<SystemTime>,
) -> Result<()> {
    let locks = files.filter_map(|file| {
        let lock = file.with_added_extension("lock");
        read_mtime(&lock)
            .filter(|lock_time| time_range.contains(lock_time))
            .map(|lock_time| (lock, lock_time))
    });
    let locks: Vec<_> = locks.collect();
    if !locks.is_empty() {
        std::thread::sleep(STALE_LOCK_TIMEOUT);
    }
    let mut stale_locks =
        locks.iter().filter(|(lock, lock_time)| read_mtime(lock) == Some(*lock_time));
    Ok(stale_locks.try_for_each(|(lock, _)| fs::remove_file(lock))?)
}
