//! The sets of commands that the user has trusted in this clone, keyed by content digest.

use anyhow::Result;

use super::Store;
use super::column::Scalar;
use crate::text::digest::Digest;

impl Store {
    pub fn is_trusted(&self, content_digest: &Digest) -> Result<bool> {
        let row = self.query_optional_row(
            "SELECT 1 FROM trust WHERE content = ?",
            [Scalar(content_digest)],
            |_| Ok(()),
        );
        Ok(row?.is_some())
    }

    pub fn add_trust(&self, content_digest: &Digest) -> Result<()> {
        self.execute("INSERT OR IGNORE INTO trust (content) VALUES (?)", [Scalar(content_digest)])
            .map(drop)
    }

    pub fn revoke_trust(&self) -> Result<()> {
        self.execute("DELETE FROM trust", []).map(drop)
    }
}
