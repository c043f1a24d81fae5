//! Run several coding agents on one repository and trust what lands.
//!
//! The modules are layers, listed here from the top down. A module imports only from the layers
//! below it; `tests/suite/layers.rs` enforces this.

mod cli;

pub mod ui;

pub mod engine;

pub mod report;

pub mod query;

pub mod agent;
pub mod audit;
pub mod forge;
pub mod gate;
pub mod hooks;
pub mod memory;
pub mod prompt;

pub mod git;

pub mod store;

pub mod config;
pub mod spec;

pub mod sys;

pub mod model;

pub mod text;

#[cfg(test)]
#[path = "../tests/fuzz/mod.rs"]
mod fuzz;

pub use cli::{build_cli, run_cli};
