//! Paths inside a repository. They are stored as bytes, and converted to text only for display.

use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bstr::{BStr, BString, ByteSlice};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::text;

/// A `/`-separated path relative to the repository root.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RepoPath(BString);

impl RepoPath {
    pub fn new(bytes: impl Into<BString>) -> Self {
        Self(bytes.into())
    }

    pub fn as_bstr(&self) -> &BStr {
        self.0.as_bstr()
    }

    pub fn as_path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.0))
    }

    /// Returns the parent directory, which is empty at the root, and the file name.
    pub fn split_file_name(&self) -> (&BStr, &BStr) {
        let (directory, file_name) = self.0.rsplit_once_str("/").unwrap_or((b"", &self.0));
        (directory.as_bstr(), file_name.as_bstr())
    }
}

impl From<&str> for RepoPath {
    fn from(path: &str) -> Self {
        Self::new(path)
    }
}

/// Formats the path as one line, with control characters and invalid UTF-8 escaped.
impl fmt::Display for RepoPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&text::escape_bytes(&self.0))
    }
}

/// Serializes a UTF-8 path unchanged, and any other path in its escaped form.
impl Serialize for RepoPath {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0.to_str() {
            Ok(path) => serializer.serialize_str(path),
            Err(_) => serializer.collect_str(self),
        }
    }
}

impl<'de> Deserialize<'de> for RepoPath {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(Self::new)
    }
}
