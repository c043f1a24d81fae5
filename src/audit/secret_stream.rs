//! Scans a large worktree file for credentials in overlapping windows, in constant memory.

use anyhow::Result;
use encoding_rs::Encoding;

use super::content::FileContent;
use super::secrets::{SecretMatch, scan_text};

/// The text on each side of a window that is scanned with it. It exceeds the size of any credential.
const CONTEXT_BYTES: usize = 32 << 10;

#[derive(Default)]
struct WindowScanner {
    buffer: Vec<u8>,
    /// The length of the prefix of `buffer` whose matches are already in `matches`.
    reported_length: usize,
    /// The number of lines that ended before `buffer`.
    line_offset: usize,
    matches: Vec<SecretMatch>,
}

impl WindowScanner {
    fn push_chunk(&mut self, chunk: &[u8]) {
        self.buffer.extend_from_slice(chunk);
        let Some(dropped_length) = self.buffer.len().checked_sub(2 * CONTEXT_BYTES) else { return };
        self.report_matches(dropped_length + CONTEXT_BYTES);
        self.line_offset += memchr::memchr_iter(b'\n', &self.buffer[..dropped_length]).count();
        self.buffer.drain(..dropped_length);
        self.reported_length = CONTEXT_BYTES;
    }

    /// Stores the matches in `buffer` that start between `reported_length` and `end_offset`.
    fn report_matches(&mut self, end_offset: usize) {
        for mut secret_match in scan_text(&self.buffer) {
            if (self.reported_length..end_offset).contains(&secret_match.offset) {
                secret_match.line += self.line_offset;
                self.matches.push(secret_match);
            }
        }
    }

    fn into_matches(mut self) -> Vec<SecretMatch> {
        self.report_matches(self.buffer.len());
        self.matches
    }
}

/// Scans `content` as is, and again decoded if it starts with a UTF-16 byte order mark.
pub fn scan_streamed_content(content: &FileContent) -> Result<Vec<SecretMatch>> {
    let [mut raw_scanner, mut decoded_scanner] = <[WindowScanner; 2]>::default();
    let mut decoder = None;
    content.read_chunks(|chunk| {
        raw_scanner.push_chunk(chunk);
        let decoder = decoder.get_or_insert_with(|| {
            let (encoding, _) = Encoding::for_bom(chunk)?;
            (encoding != encoding_rs::UTF_8).then(|| encoding.new_decoder())
        });
        if let Some(decoder) = decoder {
            let capacity = decoder.max_utf8_buffer_length(chunk.len()).unwrap_or_default();
            let mut text = String::with_capacity(capacity);
            let _ = decoder.decode_to_string(chunk, &mut text, false);
            decoded_scanner.push_chunk(text.as_bytes());
        }
    })?;
    Ok([raw_scanner.into_matches(), decoded_scanner.into_matches()].concat())
}
