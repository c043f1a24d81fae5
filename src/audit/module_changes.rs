//! Finds Rust tests whose file still exists but whose `mod` declaration was removed.

use std::collections::HashSet;

use anyhow::Result;

use super::inventory::{TestFile, TestRunState};
use super::test_matcher::{TestFileVersion, TestRegression, TestRegressions};
use crate::model::files::FileReader;
use crate::model::path::RepoPath;

/// The `mod` declarations that a diff removes and adds.
#[derive(Default)]
pub struct ModuleChanges {
    removed_modules: Vec<(RepoPath, String)>,
    added_modules: HashSet<String>,
}

fn collect_enabled_modules<'a>(version: Option<&'a TestFileVersion>) -> HashSet<&'a String> {
    let modules = version.into_iter().flat_map(|version| &version.inventory.modules);
    modules
        .filter(|(_, run_state)| *run_state != TestRunState::Disabled)
        .map(|(name, _)| name)
        .collect()
}

impl ModuleChanges {
    pub fn record_change(
        &mut self,
        before: Option<&TestFileVersion>,
        after: Option<&TestFileVersion>,
    ) {
        let old_modules = collect_enabled_modules(before);
        let new_modules = collect_enabled_modules(after);
        self.added_modules.extend(new_modules.difference(&old_modules).map(|name| (*name).clone()));
        if let Some(TestFileVersion { path, .. }) = before {
            let removed_names = old_modules.difference(&new_modules);
            self.removed_modules
                .extend(removed_names.map(|name| ((*path).clone(), (*name).clone())));
        }
    }

    /// Returns the tests that are no longer reachable through a `mod` declaration. `files` is the
    /// tree after the diff.
    pub fn find_unreachable_tests(mut self, files: &dyn FileReader) -> Result<TestRegressions> {
        self.removed_modules.retain(|(_, name)| !self.added_modules.contains(name));
        let mut regressions = TestRegressions::new();
        let mut visited_paths = HashSet::new();
        while let Some((parent, name)) = self.removed_modules.pop() {
            for path in
                list_module_paths(&parent, &name).filter(|path| visited_paths.insert(path.clone()))
            {
                let Some(source) = files.read_file(&path)? else { continue };
                let path = RepoPath::new(path);
                let inventory = TestFile::from_path(&path)
                    .map(|file| file.parse_inventory(&source))
                    .unwrap_or_default();
                self.removed_modules
                    .extend(inventory.modules.into_iter().map(|(name, _)| (path.clone(), name)));
                for test in inventory
                    .tests
                    .into_iter()
                    .filter(|test| test.run_state != TestRunState::Disabled)
                {
                    regressions
                        .entry((path.clone(), TestRegression::Skipped))
                        .or_default()
                        .push(test.name);
                }
            }
        }
        Ok(regressions)
    }
}

/// Returns the two paths that `mod name;` in the file `parent` can refer to.
fn list_module_paths(parent: &RepoPath, name: &str) -> impl Iterator<Item = String> + use<> {
    let parent_path = parent.as_bstr().to_string();
    let (parent_directory, file_name) = parent.split_file_name();
    let is_root = ["mod.rs", "lib.rs", "main.rs"].iter().any(|root| file_name == *root);
    let directory = if is_root {
        parent_directory.to_string()
    } else {
        parent_path.trim_end_matches(".rs").into()
    };
    let stem = format!("{directory}/{name}").trim_start_matches('/').to_owned();
    [format!("{stem}.rs"), format!("{stem}/mod.rs")].into_iter()
}
