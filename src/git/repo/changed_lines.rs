//! Computes the line ranges that a change modifies, with the diff algorithm that merges use.

use anyhow::Result;
use gix::diff::blob::{Algorithm, Diff, InternedInput};

use super::Repo;
use crate::model::merge::changed_paths::Hunk;
use crate::model::oid::Oid;
use crate::text::digest::Digest;

/// The size limit of a blob for a line diff.
const MAX_DIFF_BLOB_BYTES: u64 = 8 << 20;

impl Repo {
    /// Returns the hunks from `old_blob` (empty if `None`) to `new_blob`, in order. Returns `None`
    /// if either blob is binary or larger than `MAX_DIFF_BLOB_BYTES`.
    pub fn compute_hunks(&self, old_blob: Option<Oid>, new_blob: Oid) -> Result<Option<Vec<Hunk>>> {
        let read_text = |id: Oid| -> Result<Option<Vec<u8>>> {
            let content = (self.read_blob_size(id)? <= MAX_DIFF_BLOB_BYTES)
                .then(|| self.read_blob(id))
                .transpose()?;
            Ok(content.filter(|bytes| !bytes.contains(&0)))
        };
        let old_text = old_blob.map_or(Ok(Some(Vec::new())), read_text)?;
        let new_text = read_text(new_blob)?;
        let (Some(old_text), Some(new_text)) = (old_text, new_text) else {
            return Ok(None);
        };
        let input = InternedInput::new(old_text.as_slice(), new_text.as_slice());
        let mut diff = Diff::compute(Algorithm::Histogram, &input);
        diff.postprocess_no_heuristic(&input);
        let hunks = diff.hunks().map(|hunk| {
            let added_tokens = &input.after[hunk.after.start as usize..hunk.after.end as usize];
            let lines: Vec<&[u8]> = added_tokens.iter().map(|line| input.interner[*line]).collect();
            Hunk { lines: hunk.before, replacement_digest: Digest::from_bytes(&lines.concat()) }
        });
        Ok(Some(hunks.collect()))
    }
}
