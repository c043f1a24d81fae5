//! Detects that a Git LFS file is unchanged without running Git LFS, for handles that have filters
//! disabled.

use std::fs::File;
use std::io::{Read, Seek};

use anyhow::Result;
use bstr::ByteSlice;
use sha2::{Digest, Sha256};

use crate::git::repo::Repo;
use crate::model::oid::Oid;

/// The pointer size limit in the Git LFS specification.
const MAX_POINTER_BYTES: u64 = 1024;

impl Repo {
    /// Returns true if `blob` is an LFS pointer to the content of `file`. Rewinds `file` if it is
    /// read.
    pub(super) fn is_lfs_pointer_to(&self, blob: Oid, mut file: &File) -> Result<bool> {
        if !self.has_object(blob) || self.read_blob_size(blob)? > MAX_POINTER_BYTES {
            return Ok(false);
        }
        let pointer = self.read_blob(blob)?;
        let has_line = |expected: String| pointer.lines().any(|line| line == expected.as_bytes());
        if !pointer.starts_with(b"version https://git-lfs.github.com/spec/")
            || !has_line(format!("size {}", file.metadata()?.len()))
        {
            return Ok(false);
        }
        let mut hasher = Sha256::new();
        let mut buffer = vec![0; 1 << 16];
        while let byte_count @ 1.. = file.read(&mut buffer)? {
            hasher.update(&buffer[..byte_count]);
        }
        file.rewind()?;
        Ok(has_line(format!("oid sha256:{}", hex::encode(hasher.finalize()))))
    }
}
