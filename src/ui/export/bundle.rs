//! Generated files, and how they get onto a disk. Only a file that bears our mark is ever replaced
//! or removed.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bstr::ByteSlice;
use clap::ValueEnum;
use serde::Serialize;

use super::GENERATED;
use super::manual::Page;
use crate::config::Schema;
use crate::sys::fs::file;

#[derive(Default)]
pub struct Bundle(BTreeMap<PathBuf, String>);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    Create,
    Update,
    Remove,
    /// It is up to date.
    Keep,
    /// It is somebody else's.
    Leave,
}

pub struct Step {
    pub path: PathBuf,
    pub action: Action,
}

impl Bundle {
    pub fn add(&mut self, path: PathBuf, text: String) {
        self.0.insert(path, text);
    }

    pub fn add_pages(&mut self, folder: &Path, pages: Vec<Page>) {
        pages.into_iter().for_each(|page| self.add(folder.join(page.path()), page.roff));
    }

    pub fn add_schemas(&mut self, folder: &Path) {
        for schema in Schema::value_variants() {
            let mut value = schema.value();
            value["$comment"] = GENERATED.into();
            self.add(folder.join(schema.file_name()), format!("{value:#}\n"));
        }
    }

    /// What would bring the disk into step, which takes away the pages of commands that are gone.
    pub fn installation(&self) -> Vec<Step> {
        let step = |(path, text): (&PathBuf, &String)| {
            let action = match file::read_plain(path) {
                _ if path.symlink_metadata().is_err() => Action::Create,
                Some(found) if found == text.as_bytes() => Action::Keep,
                _ if is_ours(path) => Action::Update,
                _ => Action::Leave,
            };
            Step { path: path.clone(), action }
        };
        let stale = self.removal().into_iter().filter(|step| !self.0.contains_key(&step.path));
        self.0.iter().map(step).chain(stale).collect()
    }

    pub fn removal(&self) -> Vec<Step> {
        let folders: BTreeSet<_> = self.0.keys().filter_map(|path| path.parent()).collect();
        let entries = folders.iter().flat_map(fs::read_dir).flatten().flatten();
        // A system's folder holds thousands of pages, so few are opened.
        let pages = entries.filter(|entry| {
            let name = entry.file_name();
            ["git-team-", "gitteam-"].iter().any(|it| name.as_encoded_bytes().starts_with_str(it))
        });
        let paths: BTreeSet<_> = pages.map(|it| it.path()).chain(self.0.keys().cloned()).collect();
        let ours = paths.into_iter().filter(|path| is_ours(path));
        ours.map(|path| Step { path, action: Action::Remove }).collect()
    }

    pub fn apply(&self, steps: &[Step]) -> Result<()> {
        for Step { path, action } in steps {
            match action {
                Action::Create | Action::Update => write(path, &self.0[path]),
                Action::Remove => Ok(fs::remove_file(path)?),
                Action::Keep | Action::Leave => Ok(()),
            }
            .with_context(|| format!("cannot change {}", path.display()))?;
        }
        Ok(())
    }
}

/// A link is somebody's own arrangement, wherever it leads.
fn is_ours(path: &Path) -> bool {
    file::read_plain(path).is_some_and(|text| text.contains_str(GENERATED))
}

fn write(path: &Path, text: &str) -> Result<()> {
    let folder = path.parent().context("it is in no folder")?;
    fs::create_dir_all(folder)?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    draft.write_all(text.as_bytes())?;
    draft.as_file().set_permissions(Permissions::from_mode(0o644))?;
    Ok(draft.persist(path).map(drop)?)
}
