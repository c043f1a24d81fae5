//! Parses Markdown, plain text, DOCX and PDF files into text blocks with source locations.
//!
//! `document` is the entry point: it reads a file, selects the parser and extracts the
//! requirements. `layout` and `headers_footers` serve PDF and plain text, which have no paragraph
//! markup.

pub mod document;
mod docx;
mod headers_footers;
mod layout;
mod markdown;
pub mod pdf;
mod plain;
