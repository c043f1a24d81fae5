//! Lessons and notes.

pub mod lesson;
pub mod note;
