//! Builds a tree that has the code of one commit and the tests of another.
//!
//! Added test code is removed as well, so that it can neither patch the old tests nor make up for
//! tests that no longer run. Added test data is kept, because the old tests may need it for new code.

mod assertions;
mod edits;
mod inline;
mod pair;
mod refactoring;
mod removals;

use std::collections::{BTreeMap, HashSet};

use anyhow::Result;

pub use self::assertions::find_changed_assertions;
pub use self::edits::list_test_edits;
use self::pair::{FilePair, load_file_pairs};
use self::refactoring::Refactoring;
use super::tokens::Language;
use crate::git::Repo;
use crate::model::change::FileMode;
use crate::model::contract::manifest;
use crate::model::contract::pattern::Pattern;
use crate::model::integrity::paths::{AcceptedPaths, is_code_file};
use crate::model::oid::Oid;
use crate::model::path::RepoPath;

const BUILD_FILE_NAMES: [&str; 5] =
    ["CMakeLists.txt", "Makefile", "meson.build", "BUILD", "BUILD.bazel"];

type TreeEdits = BTreeMap<RepoPath, Option<(FileMode, Oid)>>;

/// The diff between two commits, with its files classified as tests or source.
pub struct TestDiff<'a> {
    repo: &'a Repo,
    pub head: Oid,
    files: Vec<FilePair>,
    refactoring: Refactoring,
}

impl<'a> TestDiff<'a> {
    /// Loads the diff from `base` to `head`. `test_paths` adds to the naming conventions.
    pub fn load(repo: &'a Repo, base: Oid, head: Oid, test_paths: &[Pattern]) -> Result<Self> {
        let files = load_file_pairs(repo, (base, head), test_paths)?;
        let refactoring = Refactoring::infer(files.iter().filter(|file| !file.is_test));
        Ok(Self { repo, head, files, refactoring })
    }

    /// Returns the tree of `commit` with the test files that the diff adds or changes, or `None` if
    /// there are none.
    pub fn copy_test_files(&self, commit: Oid) -> Result<Option<Oid>> {
        let entries = self.files.iter().filter(|file| file.is_test).flat_map(|file| &file.new);
        let edits =
            Vec::from_iter(entries.map(|entry| (entry.path.clone(), Some((entry.mode, entry.id)))));
        (!edits.is_empty()).then(|| self.repo.edit_tree(commit, edits)).transpose()
    }

    /// Returns true if the diff adds a function, a type or a constant to a source file.
    pub fn adds_declarations(&self) -> bool {
        self.refactoring.adds_declarations
    }

    /// Returns true if the diff changes code outside of test files and inline tests.
    pub fn changes_source_code(&self) -> bool {
        self.iter_source_files().any(|file| {
            let strip_tests = |text| inline::restore_test_items("", text);
            file.language != Some(Language::Rust)
                || strip_tests(&file.old_text).trim() != strip_tests(&file.new_text).trim()
        })
    }

    fn iter_source_files(&self) -> impl Iterator<Item = &FilePair> {
        self.files.iter().filter(|file| !file.is_test && is_code_file(file.get_path()))
    }

    /// Returns the tree of `head` with the tests of `base`, adapted to the diff's renames and moves.
    /// The files that match `accepted_paths` keep their new version.
    pub fn restore_adapted_tests(&self, accepted_paths: &AcceptedPaths) -> Result<Oid> {
        let relocated_paths = self.find_relocated_tests();
        let (accepted_files, other_files): (Vec<_>, Vec<_>) =
            self.files.iter().partition(|file| file.is_accepted(accepted_paths));
        let build_files =
            Vec::from_iter(self.files.iter().filter(|file| is_build_file(file.get_path())));
        // An added data file may belong with a renamed one, which returns to its old path.
        let keeps_added_data = self.refactoring.has_moved_directory
            || !other_files.iter().any(|file| {
                file.is_test && !is_code_file(file.get_path()) && file.get_renamed_paths().is_some()
            });
        let mut edits = TreeEdits::new();
        for file in other_files {
            let path = file.get_path();
            let stem = path.as_path().file_stem().unwrap_or_default().to_string_lossy();
            let is_newly_named_in = |referrers: &[&FilePair]| {
                referrers.iter().any(|referrer| {
                    referrer.new_text.matches(&*stem).count()
                        > referrer.old_text.matches(&*stem).count()
                })
            };
            let keeps_tests = relocated_paths.contains(path)
                || file.is_test
                    && match (&file.old, &file.new) {
                        // Only Cargo and the build systems of C and C++ list test files by name.
                        (None, _) => {
                            (keeps_added_data && !is_code_file(path))
                                || is_newly_named_in(&accepted_files)
                                || (matches!(file.language, None | Some(Language::Rust))
                                    && is_newly_named_in(&build_files))
                        }
                        // The dependencies of the tests must remain consistent with the lockfile.
                        (_, Some(_)) => {
                            (manifest::is_manifest(path) || manifest::is_lockfile(path))
                                && !is_code_file(path)
                                && path.as_path().iter().count() <= 2
                        }
                        _ => false,
                    };
            if !file.is_test {
                self.restore_source_file(file, &self.refactoring, !keeps_tests, &mut edits)?;
            } else if !keeps_tests {
                self.restore_test_file(file, &self.refactoring, &mut edits)?;
            }
        }
        self.repo.edit_tree(self.head, edits)
    }

    /// Returns the tree of `head` with exactly the tests of `base`.
    pub fn restore_exact_tests(&self) -> Result<Oid> {
        let mut edits = TreeEdits::new();
        for file in &self.files {
            if file.is_test {
                self.restore_test_file(file, &Refactoring::default(), &mut edits)?;
            } else {
                self.restore_source_file(file, &Refactoring::default(), true, &mut edits)?;
            }
        }
        self.repo.edit_tree(self.head, edits)
    }

    fn restore_test_file(
        &self,
        file: &FilePair,
        refactoring: &Refactoring,
        edits: &mut TreeEdits,
    ) -> Result<()> {
        if let Some(new) = &file.new {
            edits.entry(new.path.clone()).or_insert(None);
        }
        let Some(old) = &file.old else { return Ok(()) };
        let id = if file.language.is_some() && !file.old_text.is_empty() {
            self.repo.write_blob(refactoring.adapt_old_text(file).as_bytes())?
        } else {
            old.id
        };
        // A test that moved with its package works only in the new directory.
        let path = if refactoring.has_moved_directory { file.get_path() } else { &old.path };
        edits.insert(path.clone(), Some((old.mode, id)));
        Ok(())
    }

    /// Restores the doctests of `file` and, if `restores_items` is true, its Rust test items.
    fn restore_source_file(
        &self,
        file: &FilePair,
        refactoring: &Refactoring,
        restores_items: bool,
        edits: &mut TreeEdits,
    ) -> Result<()> {
        let new = file.new.as_ref().filter(|new| new.mode != FileMode::Symlink);
        let (Some(new), Some(language @ (Language::Rust | Language::Python))) =
            (new, file.language)
        else {
            return Ok(());
        };
        let old_text = refactoring.adapt_old_text(file);
        let mut text = inline::restore_doctests(&old_text, &file.new_text, language);
        if language == Language::Rust && restores_items {
            text = inline::restore_test_items(&old_text, &text);
        }
        if text != file.new_text {
            edits
                .insert(new.path.clone(), Some((new.mode, self.repo.write_blob(text.as_bytes())?)));
        }
        Ok(())
    }

    /// Returns the Rust files between which inline tests moved without any other change. Those tests
    /// may not compile in their old file, because the code that they call moved with them.
    fn find_relocated_tests(&self) -> HashSet<&RepoPath> {
        let rust_files = self.files.iter().filter(|file| file.language == Some(Language::Rust));
        let definitions = Vec::from_iter(rust_files.map(|file| {
            let collect = |text: &str| -> HashSet<String> {
                inline::list_test_definitions(text, file.is_test).into_iter().collect()
            };
            let (old, new) =
                (collect(&self.refactoring.apply_renames(file)), collect(&file.new_text));
            (file, &old - &new, &new - &old)
        }));
        let all_removed: HashSet<_> =
            definitions.iter().flat_map(|(_, removed, _)| removed).collect();
        // A new macro or function could shadow one that the moved tests call.
        let is_harmless = |text: &String| all_removed.contains(text) || text.starts_with("#[test]");
        let candidates =
            Vec::from_iter(definitions.iter().filter(|(.., added)| added.iter().all(is_harmless)));
        let all_added: HashSet<_> = candidates.iter().flat_map(|(.., added)| added).collect();
        let relocated_files = candidates.iter().filter(|(_, removed, added)| {
            removed.iter().all(|text| all_added.contains(text))
                && (!removed.is_empty() || added.iter().any(|text| all_removed.contains(text)))
        });
        relocated_files.map(|(file, ..)| file.get_path()).collect()
    }
}

fn is_build_file(path: &RepoPath) -> bool {
    manifest::is_manifest(path)
        || BUILD_FILE_NAMES.iter().any(|name| path.split_file_name().1 == *name)
}
