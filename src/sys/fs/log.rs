//! A log file of a job's output. Its size is bounded, escape sequences are stripped and secrets are
//! redacted.
//!
//! The head of the output is written immediately. Later lines go to a bounded tail buffer that is
//! written on drop, so very large output costs little more than reading it.

use std::borrow::Cow;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result};

use crate::sys::known_secrets;
use crate::sys::personal_data::insert_placeholders;
use crate::text;
use crate::text::personal_data;
use crate::text::secret::Redactor;

const MAX_HEAD_BYTES: usize = 4 << 20;
const MAX_HEAD_LINES: usize = 40_000;
const MAX_TAIL_BYTES: usize = 256 << 10;
const MAX_LINE_BYTES: usize = 16 << 10;

/// A log writer. The file is complete after drop. Write errors lose lines but do not fail the job.
pub struct Log {
    file: File,
    head_bytes: usize,
    head_line_count: usize,
    tail: Vec<u8>,
    omitted_bytes: usize,
    redactor: Redactor,
    masks_personal_data: bool,
}

impl Log {
    /// Creates the log at `path`, truncating an existing file.
    pub fn create(path: &Path) -> Result<Self> {
        let log = Self::append(path)?;
        log.file.set_len(0).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(log)
    }

    /// Opens the log at `path` for appending.
    pub fn append(path: &Path) -> Result<Self> {
        let open_file = || {
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            File::options().create(true).append(true).mode(0o600).open(path)
        };
        Ok(Self {
            file: open_file().with_context(|| format!("cannot write {}", path.display()))?,
            head_bytes: 0,
            head_line_count: 0,
            tail: Vec::new(),
            omitted_bytes: 0,
            redactor: create_redactor(),
            masks_personal_data: false,
        })
    }

    /// Also masks personal data. A gate's log keeps it, because an agent must see the values of a
    /// failed assertion.
    pub fn with_masked_personal_data(mut self) -> Self {
        self.masks_personal_data = true;
        self
    }

    pub fn write_line(&mut self, line: &[u8]) {
        let is_truncated = line.len() > MAX_LINE_BYTES;
        let line = if is_truncated {
            &[trim_partial_word(&line[..MAX_LINE_BYTES]), b" [...]"].concat()
        } else {
            line
        };
        if self.head_bytes < MAX_HEAD_BYTES && self.head_line_count < MAX_HEAD_LINES {
            self.head_bytes += line.len();
            self.head_line_count += 1;
            return self.write_sanitized(line);
        }
        self.tail.extend_from_slice(line);
        self.tail.push(b'\n');
        if self.tail.len() > 2 * MAX_TAIL_BYTES {
            self.trim_tail();
        }
    }

    fn trim_tail(&mut self) {
        let excess_bytes = self.tail.len().saturating_sub(MAX_TAIL_BYTES);
        let drain_length =
            memchr::memrchr(b'\n', &self.tail[..excess_bytes]).map_or(0, |index| index + 1);
        self.tail.drain(..drain_length);
        self.omitted_bytes += drain_length;
    }

    fn write_sanitized(&mut self, bytes: &[u8]) {
        let mut sanitized_text = String::new();
        for line in String::from_utf8_lossy(bytes).split('\n') {
            let line = text::strip_control_characters(line);
            let line = self.redactor.redact(&line);
            sanitized_text += &if self.masks_personal_data {
                personal_data::mask_values(&line)
            } else {
                Cow::from(&*line)
            };
            sanitized_text.push('\n');
        }
        let _ = self.file.write_all(sanitized_text.as_bytes());
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        self.trim_tail();
        if self.omitted_bytes > 0 {
            self.write_sanitized(format!("[{} bytes omitted]", self.omitted_bytes).as_bytes());
        }
        if let Some(tail) = std::mem::take(&mut self.tail).strip_suffix(b"\n") {
            self.write_sanitized(tail);
        }
    }
}

/// Removes the last word of `prefix`, because the redactor would not detect a truncated secret.
fn trim_partial_word(prefix: &[u8]) -> &[u8] {
    let is_word_byte = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_.+/=".contains(byte);
    let last_word_length =
        prefix.iter().rev().take(2048).take_while(|byte| is_word_byte(byte)).count();
    &prefix[..prefix.len() - last_word_length]
}

fn create_redactor() -> Redactor {
    Redactor::new(known_secrets::load_known_secrets())
}

/// Returns `text` with credentials redacted, including the user's own secrets.
pub fn redact(text: &str) -> String {
    create_redactor().redact(text).into_owned()
}

/// Like [`redact`], and replaces personal data with placeholders that a prompt restores.
pub fn redact_goal(text: &str) -> String {
    insert_placeholders(&redact(text))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn capture_log(write: impl FnOnce(&mut Log)) -> String {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("logs/job.log");
        write(&mut Log::create(&path).unwrap());
        fs::read_to_string(path).unwrap()
    }

    #[test]
    fn large_output_retains_head_and_tail() {
        let text = capture_log(|log| {
            log.write_line(b"first");
            for _ in 0..20_000 {
                log.write_line(&[b'~'; 1000]);
            }
            assert!(log.tail.len() <= 2 * MAX_TAIL_BYTES);
            log.write_line(b"last");
        });
        assert!(text.starts_with("first\n") && text.ends_with("~\nlast\n"));
        assert!(text.contains(" bytes omitted]\n") && text.len() < 5 << 20);
    }

    #[test]
    fn redacts_secret_split_by_escape_sequence_or_truncation() {
        let token = ["ghp_", &"a1B2c3".repeat(6)].concat();
        let (token_prefix, token_suffix) = token.split_at(20);
        let text = capture_log(|log| {
            log.write_line(
                format!("\x1b]0;title\x07{token_prefix}\x1b[0m{token_suffix}").as_bytes(),
            );
            log.write_line(format!("{}{token}", " ".repeat(MAX_LINE_BYTES - 30)).as_bytes());
        });
        assert!(!text.contains("a1B2c3") && !text.contains(['\x1b', '\x07']), "{text}");
    }
}
