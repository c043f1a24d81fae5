//! Reads and writes git notes, in the `git notes` layout: a tree of blobs named by commit id.

use anyhow::{Result, ensure};

use super::Repo;
use super::commit::NewCommit;
use super::transaction::{ExpectedRef, RefUpdate};
use crate::model::change::FileMode;
use crate::model::files::FileReader;
use crate::model::oid::Oid;
use crate::model::path::RepoPath;

/// Returns the possible paths of the note on `commit`. git adds fanout levels as notes accumulate.
fn list_note_paths(commit: Oid) -> [String; 3] {
    let hex_id = commit.to_string();
    let one_level_path = format!("{}/{}", &hex_id[..2], &hex_id[2..]);
    let two_level_path = format!("{}/{}/{}", &hex_id[..2], &hex_id[2..4], &hex_id[4..]);
    [one_level_path, hex_id, two_level_path]
}

impl Repo {
    pub fn read_note(&self, notes_ref: &str, commit: Oid) -> Result<Option<Vec<u8>>> {
        let Some(notes_commit) = self.find_ref(notes_ref)? else { return Ok(None) };
        let files = self.open_tree(notes_commit)?;
        list_note_paths(commit)
            .iter()
            .find_map(|path| files.read_file(path).transpose())
            .transpose()
    }

    /// Sets the note of each commit in `notes`, or removes it if the text is `None`.
    pub fn set_notes(
        &self,
        notes_ref: &str,
        notes: &[(Oid, Option<String>)],
        message: &str,
    ) -> Result<()> {
        let old_commit = self.find_ref(notes_ref)?;
        let old_tree = self.peel_to_tree(old_commit.unwrap_or(self.get_empty_tree_id()))?;
        let mut edits = Vec::new();
        for (commit, text) in notes {
            let blob = text.as_ref().map(|text| self.write_blob(text.as_bytes())).transpose()?;
            let entries = [blob.map(|blob| (FileMode::File, blob)), None, None];
            edits.extend(list_note_paths(*commit).map(RepoPath::new).into_iter().zip(entries));
        }
        let tree = self.edit_tree(old_tree, edits)?;
        if tree == old_tree {
            return Ok(());
        }
        let parents = Vec::from_iter(old_commit);
        let commit = NewCommit {
            tree,
            parents,
            message: message.to_owned(),
            author: None,
            is_public: false,
        };
        let update = RefUpdate {
            name: notes_ref.to_owned(),
            expected: old_commit.map_or(ExpectedRef::Absent, ExpectedRef::Equals),
            new_id: Some(self.write_commit(&commit)?),
        };
        ensure!(
            self.update_refs(&[update], &commit.message)?,
            "{notes_ref} was updated concurrently"
        );
        Ok(())
    }
}
