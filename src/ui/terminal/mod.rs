//! Terminal rendering. Results go to stdout and progress to stderr.

pub mod check;
pub mod color;
pub mod disk;
pub mod init;
pub mod input;
pub mod log;
pub mod memory;
pub mod menubar;
pub mod merge;
pub mod output;
pub mod pager;
pub mod patch;
pub mod progress;
pub mod report;
pub mod run_summary;
pub mod ship;
pub mod stats;
pub mod status;
pub mod table;
