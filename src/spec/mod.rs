//! Extracts requirements from documents, and declaration signatures from source files.

pub mod formats;
pub mod outline;
pub mod requirements;
