//! The domain types, and the domain rules as pure functions. This module performs no I/O.

pub mod change;
pub mod commit_message;
pub mod contract;
pub mod error;
pub mod event;
pub mod files;
pub mod gate;
pub mod install;
pub mod install_prefix;
pub mod integrity;
pub mod memory;
pub mod merge;
pub mod network;
pub mod oid;
pub mod outputs;
pub mod path;
pub mod policy;
pub mod publish;
pub mod run;
pub mod session;
pub mod strand;
pub mod worktree_root;
