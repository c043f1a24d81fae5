//! Finds and replaces a checkout's path in the files that an install wrote: the scripts of a virtual
//! environment, editable installs, and pnpm's shims.

use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use memchr::memmem;
use sha2::{Digest as _, Sha256};

/// A longer path could make a script's `#!` line exceed the 255 bytes that Linux reads.
const MAX_CHECKOUT_PATH_BYTES: usize = 200;

/// Returns the text by which files refer to `checkout`, or `None` if no text identifies it.
///
/// This is the longest suffix of the path that no URL, JSON or shell encoding changes. Checkouts
/// with the same parent directory differ only in that suffix.
pub fn find_path_marker(checkout: &Path) -> Option<&str> {
    let path = checkout.to_str().filter(|path| path.len() <= MAX_CHECKOUT_PATH_BYTES)?;
    let is_literal =
        |character: char| character.is_ascii_alphanumeric() || "._-/".contains(character);
    let marker = &path[path.trim_end_matches(is_literal).len()..];
    (marker == path || marker.contains(".team/")).then_some(marker)
}

/// Returns the offsets at which `marker` occurs in `content`, except as part of a longer name.
pub(super) fn find_occurrences(content: &[u8], marker: &str) -> Vec<usize> {
    let continues_name = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-".contains(byte);
    let offsets = memmem::find_iter(content, marker);
    offsets
        .filter(|offset| !content.get(offset + marker.len()).is_some_and(continues_name))
        .collect()
}

pub(super) fn replace_marker(content: &[u8], old_marker: &str, new_marker: &str) -> Vec<u8> {
    let mut result = Vec::with_capacity(content.len());
    let mut copied_length = 0;
    for offset in find_occurrences(content, old_marker) {
        result.extend(&content[copied_length..offset]);
        result.extend(new_marker.as_bytes());
        copied_length = offset + old_marker.len();
    }
    result.extend(&content[copied_length..]);
    result
}

/// Returns true if `path` lists the hashes of a Python package's files.
pub(super) fn is_python_record(path: &str) -> bool {
    path.ends_with(".dist-info/RECORD")
}

/// Returns the hash and size fields that a Python `RECORD` file has for a file with `content`.
pub(super) fn format_record_fields(content: &[u8]) -> String {
    format!("sha256={},{}", URL_SAFE_NO_PAD.encode(Sha256::digest(content)), content.len())
}
