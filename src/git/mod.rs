//! Repository access. Only this module uses gix and the git binary, and it exposes no gix type.
//!
//! Operations run in process, except those that gix does not support: reftable refs, writes under
//! an unknown repository extension, fetching missing objects in a partial clone, and updating a
//! worktree that is in use. Results never depend on the current directory, replace refs or diff
//! configuration.

mod binary;
mod editor;
pub mod preference;
pub mod repo;
mod worktree;

pub use self::repo::Repo;
pub use self::repo::commit::{Commit, CommitAuthor, NewCommit};
pub use self::repo::contributions::Contribution;
pub use self::repo::history_cache::Divergence;
pub use self::repo::hooks::CHAINED_HOOKS_EXTENSION;
pub use self::repo::locate::{find_common_dir, list_ref_storage_paths};
pub use self::repo::merge::MergeOutcome;
pub use self::repo::refs::Head;
pub use self::repo::remote::{MANAGED_PUSH_VARIABLE, PushLease, Upstream};
pub use self::repo::transaction::{ExpectedRef, RefUpdate};
pub use self::repo::tree::Tree;
pub use self::worktree::checkout::{Checkout, FastForwardOutcome};
pub use self::worktree::contents::{PooledWorktree, WorktreeContents};
pub use self::worktree::excludes::{is_build_cache, is_cache_content};
pub use self::worktree::operation::GitOperation;
pub use self::worktree::ownership::WorktreeLink;
