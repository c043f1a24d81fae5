//! Splits a pipe's bytes into lines, in bounded memory.

use std::io::{self, PipeReader, Read};
use std::os::fd::{AsFd, BorrowedFd};

use super::OutputStream;

/// The length at which an unterminated line is emitted in chunks.
const MAX_LINE_BYTES: usize = 4 << 20;
/// The default capacity of a pipe.
const CHUNK_BYTES: usize = 64 << 10;

pub struct LineReader {
    stream: OutputStream,
    pipe: PipeReader,
    partial_line: Vec<u8>,
}

impl LineReader {
    pub fn new(stream: OutputStream, pipe: PipeReader) -> Self {
        Self { stream, pipe, partial_line: Vec::new() }
    }

    /// Reads once and returns the byte count. The pipe must be readable, or this blocks.
    pub fn read(&mut self, on_line: &mut dyn FnMut(OutputStream, &[u8])) -> io::Result<usize> {
        let mut chunk = [0; CHUNK_BYTES];
        let length = self.pipe.read(&mut chunk)?;
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', &chunk[..length]) {
            if self.partial_line.is_empty() {
                self.emit_line(&chunk[start..end], on_line);
            } else {
                self.partial_line.extend_from_slice(&chunk[start..end]);
                self.flush(on_line);
            }
            start = end + 1;
        }
        self.partial_line.extend_from_slice(&chunk[start..length]);
        if self.partial_line.len() >= MAX_LINE_BYTES {
            self.flush(on_line);
        }
        Ok(length)
    }

    /// Emits the bytes that are buffered in the pipe now. Does not wait for end of file, because an
    /// unrelated process that received the write end may never close it.
    pub fn drain(&mut self, on_line: &mut dyn FnMut(OutputStream, &[u8])) -> io::Result<()> {
        let mut remaining_bytes = rustix::io::ioctl_fionread(&self.pipe)?;
        while remaining_bytes > 0 {
            remaining_bytes = remaining_bytes.saturating_sub(self.read(on_line)?.max(1) as u64);
        }
        if !self.partial_line.is_empty() {
            self.flush(on_line);
        }
        Ok(())
    }

    fn flush(&mut self, on_line: &mut dyn FnMut(OutputStream, &[u8])) {
        let line = std::mem::take(&mut self.partial_line);
        self.emit_line(&line, on_line);
    }

    fn emit_line(&self, line: &[u8], on_line: &mut dyn FnMut(OutputStream, &[u8])) {
        on_line(self.stream, line.strip_suffix(b"\r").unwrap_or(line));
    }
}

impl AsFd for LineReader {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.pipe.as_fd()
    }
}
