//! The directories in which `git team` stores files beside the worktrees. Their names are unlikely to
//! collide with the user's files, whatever the worktree root is.

pub const POOL_DIRECTORY_NAME: &str = ".team-pool";
pub const SAVED_DIRECTORY_NAME: &str = ".saved";
pub const SNAPSHOTS_DIRECTORY_NAME: &str = ".team-snapshots";
pub const STAGING_DIRECTORY_NAME: &str = ".leaving";
pub const TRASH_DIRECTORY_NAME: &str = ".team-trash";

/// Each of these has files of other checkouts, so a job can neither read nor write it.
pub const STORAGE_DIRECTORY_NAMES: [&str; 5] = [
    POOL_DIRECTORY_NAME,
    SAVED_DIRECTORY_NAME,
    SNAPSHOTS_DIRECTORY_NAME,
    STAGING_DIRECTORY_NAME,
    TRASH_DIRECTORY_NAME,
];
