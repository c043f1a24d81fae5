//! Files, file locks, log files, snapshots and deferred deletion.

pub mod file;
pub mod lock;
pub mod log;
pub mod snapshot;
pub mod trash;
