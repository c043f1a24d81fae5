//! SHA-1 and SHA-256 git object ids, independent of `gix`.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, ensure};

#[derive(
    Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
)]
#[serde(into = "String", try_from = "String")]
pub struct Oid {
    bytes: [u8; 32],
    len: u8,
}

impl Oid {
    /// # Panics
    /// If `raw_bytes` is longer than a SHA-256 hash.
    pub fn from_bytes(raw_bytes: &[u8]) -> Self {
        let mut bytes = [0; 32];
        bytes[..raw_bytes.len()].copy_from_slice(raw_bytes);
        Self { bytes, len: raw_bytes.len() as u8 }
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..usize::from(self.len)]
    }

    /// Returns the first 8 hex digits, for display only. They may be ambiguous, so never pass them
    /// to git.
    pub fn to_short_hex(&self) -> String {
        hex::encode(&self.bytes[..4])
    }
}

impl FromStr for Oid {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let format_error = || format!("{text:?} is not a full object id");
        let raw_bytes = hex::decode(text).with_context(format_error)?;
        ensure!(matches!(raw_bytes.len(), 20 | 32), format_error());
        Ok(Self::from_bytes(&raw_bytes))
    }
}

impl TryFrom<String> for Oid {
    type Error = anyhow::Error;

    fn try_from(text: String) -> anyhow::Result<Self> {
        text.parse()
    }
}

impl From<Oid> for String {
    fn from(id: Oid) -> Self {
        hex::encode(id.as_bytes())
    }
}

impl fmt::Display for Oid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&String::from(*self))
    }
}

impl fmt::Debug for Oid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
