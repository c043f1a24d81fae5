//! Extracts requirements and open questions from the text blocks of a document. Also detects a
//! specification path in a goal (`mention`) and renders an interview as a specification (`draft`).
//!
//! Nothing here does I/O or depends on the file format.

pub mod draft;
pub mod extractor;
pub mod mention;
pub mod patterns;
pub mod section;
pub mod sentence;
pub mod text_block;
