//! Status output, statistics and the web dashboard.

mod hints;
mod stats;
mod status_line;
pub mod web;
