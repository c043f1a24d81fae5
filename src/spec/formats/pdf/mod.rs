//! Parses a PDF into text blocks.
//!
//! `pdf_extract` can panic, loop forever or allocate without bound on malformed files. It therefore
//! runs in a resource-limited child process of this executable, which returns the lines as JSON.

mod glyphs;
mod simplify;

use std::io::{Read, Write};
use std::process::ExitCode;

use anyhow::Result;
use bstr::ByteSlice;
use serde::{Deserialize, Serialize};

use super::document::{DocumentError, ParsedDocument};
use super::headers_footers;
use super::layout::{self, DocumentMetrics, PageLines};
use crate::sys::process::isolate::{self, ResourceLimits};

const DECODER_FLAG: &str = "--read-pdf";
const MAX_MEMORY_BYTES: u64 = 1 << 30;

/// The output of the decoder process.
#[derive(Default, Serialize, Deserialize)]
struct DecodedPdf {
    pages: Vec<PageLines>,
    /// The numbers of the pages that have an image and no text.
    scanned_pages: Vec<u32>,
}

fn compute_limits(bytes: &[u8]) -> ResourceLimits {
    ResourceLimits {
        cpu_seconds: (10 + bytes.len() as u64 / 50_000).min(120),
        memory_bytes: MAX_MEMORY_BYTES,
    }
}

/// Parses `bytes` in a child process. An invalid PDF causes a usage error that names `file_name`.
pub(super) fn parse(bytes: Vec<u8>, file_name: &str) -> Result<ParsedDocument> {
    let limits = compute_limits(&bytes);
    let output = isolate::run(DECODER_FLAG, bytes)?;
    let result = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| {
        Err(if isolate::is_cpu_limit_exceeded(output.status) {
            DocumentError::Corrupt(format!(
                "reading it takes more than the limit of {} s",
                limits.cpu_seconds
            ))
        } else if output.stderr.contains_str("memory allocation") {
            DocumentError::TooLarge(format!(
                "unpacks to more than the limit of {} MiB",
                MAX_MEMORY_BYTES >> 20
            ))
        } else {
            DocumentError::Corrupt("the PDF structure cannot be parsed".into())
        })
    });
    let DecodedPdf { mut pages, scanned_pages } =
        result.map_err(|error| error.into_command_error(file_name))?;
    headers_footers::strip_pages(&mut pages);
    let blocks = layout::group_lines(&pages, Some(&DocumentMetrics::from_pages(&pages)));
    Ok(ParsedDocument { blocks, scanned_pages })
}

/// Decodes the PDF on stdin if the first argument is `--read-pdf`. Returns `None` otherwise.
pub fn run_decoder_if_requested() -> Option<ExitCode> {
    std::env::args_os().nth(1).filter(|argument| argument == DECODER_FLAG)?;
    Some(decode_stdin().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS))
}

fn decode_stdin() -> Result<()> {
    let mut bytes = Vec::new();
    std::io::stdin().read_to_end(&mut bytes)?;
    compute_limits(&bytes).apply()?;
    let json = serde_json::to_vec(&glyphs::decode_pdf(&bytes))?;
    Ok(std::io::stdout().write_all(&json)?)
}
