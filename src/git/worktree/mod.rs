//! Worktrees: creating, finding and unregistering them, and the operations of a
//! [`Checkout`](checkout::Checkout) on its HEAD, index and files.
//!
//! An agent may have written any file in a linked worktree, so a worktree is identified by its
//! administrative directory (`<common dir>/worktrees/ID`), not by its `.git` file. Status queries
//! write nothing to a worktree, and `reset_hard` and `apply_changes` reject the main worktree.

mod apply;
mod branch_update;
pub mod checkout;
pub mod contents;
pub mod excludes;
mod filter;
mod filter_programs;
mod fsmonitor;
mod ignore;
mod index;
mod lfs;
pub mod operation;
pub mod ownership;
mod precompose;
mod recovery;
mod registry;
pub(super) mod registry_index;
mod reset;
mod restore;
mod root;
mod scan;
mod status;
mod submodule;
mod unfiltered;
mod untracked;
mod untracked_cache;
mod verbatim;
