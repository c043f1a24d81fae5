//! Merge queue types and rules: bisection, evidence and the journal.

pub mod additions;
pub mod admission;
pub mod bisect;
pub mod changed_paths;
mod entries;
pub mod evidence;
pub mod journal;
