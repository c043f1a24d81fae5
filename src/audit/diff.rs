//! Checks the diff between the base commit and one tree.

use std::collections::BTreeSet;

use anyhow::Result;

use super::content::{ContentPair, FileContent};
use super::file_analysis::FileAnalysis;
use super::module_changes::ModuleChanges;
use super::settings::SettingsFormat;
use super::test_matcher::{TestMatcher, TestRegression};
use super::{CheckResult, Checker};
use crate::model::change::{Change, DiffStat, FileMode, TreeEntry};
use crate::model::contract::manifest;
use crate::model::contract::pattern::Pattern;
use crate::model::contract::rules::{PathDecision, Rules};
use crate::model::contract::violation::{Violation, ViolationHints, ViolationKind};
use crate::model::files::FileReader;
use crate::model::oid::Oid;
use crate::model::path::RepoPath;
use crate::sys::parallel;
use crate::text::{self, secret};

/// Returns each path in `change`, paired with the verb that describes the change to that path.
pub fn list_changed_paths(change: &Change) -> impl Iterator<Item = (&'static str, &RepoPath)> {
    let verbs: &[_] = match change {
        Change::Added(_) => &["added"],
        Change::Deleted(_) => &["deleted"],
        Change::Modified { .. } => &["changed"],
        Change::Renamed { .. } => &["moved away", "moved a file to"],
    };
    verbs.iter().copied().zip(change.iter_paths())
}

impl<'a> Checker<'a> {
    pub(super) fn check_diff(&mut self, tree: Oid) -> Result<CheckResult> {
        let input = self.input;
        let changes = self.repo.diff_trees(input.base, tree)?;
        let rules =
            self.create_rules().with_manifests(self.find_workspace_members(&changes, tree)?);
        let mut violations = Vec::new();
        let mut test_matcher = TestMatcher::default();
        let mut module_changes = ModuleChanges::default();
        let mut size = DiffStat { files: changes.len(), ..DiffStat::default() };
        // Line counts are needed only for the most recent tree, or to enforce `max_lines`.
        let should_count_lines =
            tree == input.uncommitted.unwrap_or(input.head) || input.contract.max_lines.is_some();
        let scanner = &self.secret_scanner;
        let analyses = parallel::map_cheap_items(&changes, self.repo, |repo, change| {
            FileAnalysis::load(repo, change, should_count_lines, scanner)
        });
        for (change, analysis) in changes.iter().zip(analyses) {
            let FileAnalysis {
                line_counts: (added_count, deleted_count),
                secret_matches,
                test_files: tests,
            } = analysis?;
            for (verb, path) in list_changed_paths(change) {
                violations.extend(match rules.decide_path(path) {
                    PathDecision::Granted(_) => None,
                    PathDecision::Builtin { .. } | PathDecision::Derived(_)
                        if self.is_approved(path) =>
                    {
                        None
                    }
                    decision if decision.is_allowed() => {
                        self.check_allowed_path(&rules, path, change, tree)?
                    }
                    decision => decision.to_violation(verb, path, input.strand),
                });
            }
            size = DiffStat {
                added: size.added + added_count,
                deleted: size.deleted + deleted_count,
                ..size
            };
            if let Some((entry, secret_matches)) = change.get_new_entry().zip(secret_matches) {
                self.secret_scanner.store_matches(entry.id, secret_matches);
            }
            if let Some([before, after]) = tests {
                module_changes.record_change(before.as_ref(), after.as_ref());
                test_matcher.record_change(before, after);
            }
        }
        violations.extend(self.check_approved_files(tree)?);
        for violation in self.check_detected_gates(&changes)? {
            if violations.iter().all(|other| other.path != violation.path) {
                violations.push(violation);
            }
        }
        let mut regressions = test_matcher.into_regressions();
        regressions.extend(module_changes.find_unreachable_tests(&self.repo.open_tree(tree)?)?);
        violations.extend(regressions.iter().filter_map(|((path, regression), tests)| {
            self.check_weakened_tests(path, *regression, tests)
        }));
        violations.extend(self.check_secrets(&changes, &changes, "remove it from every commit")?);
        violations.extend(self.check_size(size));
        Ok(CheckResult { violations, size, changes })
    }

    pub(super) fn create_rules(&self) -> Rules<'a> {
        Rules::new(self.input.contract, self.input.policy, self.input.owners)
            .with_protections(&self.protections)
    }

    pub(super) fn is_granted(&self, path: &RepoPath) -> bool {
        self.input.contract.grant.iter().any(|pattern| pattern.matches(path))
    }

    /// Returns true if `path` is compared with its approved content instead of with the base.
    pub(super) fn is_approved(&self, path: &RepoPath) -> bool {
        self.input.contract.approved.iter().any(|file| file.path == *path)
    }

    pub(super) fn list_settings_formats(&self, path: &RepoPath) -> Vec<SettingsFormat> {
        SettingsFormat::list_for_path(path, &self.protections)
    }

    /// Returns a violation if the content that `change` gives to the allowed `path` needs a grant.
    fn check_allowed_path(
        &self,
        rules: &Rules,
        path: &RepoPath,
        change: &Change,
        tree: Oid,
    ) -> Result<Option<Violation>> {
        if self.is_approved(path) {
            return Ok(None);
        }
        let settings_violation = self.check_settings(path, change)?;
        let new_entry = change.get_new_entry().filter(|entry| entry.path == *path);
        let Some(entry) = new_entry.filter(|_| settings_violation.is_none()) else {
            return Ok(settings_violation);
        };
        if entry.mode == FileMode::Symlink
            && let Some(protection) = rules.find_protection_inside(path)
        {
            let message =
                format!("made {path} a symlink, which redirects the protected {}", protection.path);
            return Ok(Some(self.create_grant_violation(
                path,
                &protection.path.to_string(),
                message,
            )));
        }
        self.check_accidental_file(change, tree)
    }

    /// Creates a violation that a grant for `path` resolves.
    pub(super) fn create_grant_violation(
        &self,
        path: &RepoPath,
        rule: &str,
        message: String,
    ) -> Violation {
        let trim_hint = ViolationHints(self.input.strand).format_trim_hint();
        let grant_hint = self.format_amend_hint("grant", &Pattern::escape_literal(path));
        Violation {
            kind: ViolationKind::Protected,
            path: path.clone(),
            line: None,
            rule: rule.to_owned(),
            message,
            hint: format!("{trim_hint}, or {grant_hint}"),
            is_standing: false,
        }
    }

    /// Returns the changed manifests that have no sibling lockfile and therefore use one in an
    /// ancestor directory.
    fn find_workspace_members(&self, changes: &[Change], tree: Oid) -> Result<Vec<RepoPath>> {
        let list_paths = || changes.iter().flat_map(Change::iter_paths);
        let lockfiles = list_paths().filter(|path| manifest::is_lockfile(path));
        let mut lockfile_names: Vec<_> = lockfiles.map(|path| path.split_file_name().1).collect();
        lockfile_names.sort();
        lockfile_names.dedup();
        let files = self.repo.open_tree(tree)?;
        let mut members = Vec::new();
        for path in
            list_paths().filter(|path| !lockfile_names.is_empty() && manifest::is_manifest(path))
        {
            let mut candidates =
                lockfile_names.iter().map(|name| manifest::get_sibling_path(path, name));
            let has_lockfile =
                match candidates.find(|lockfile| manifest::pins_manifest(lockfile, path)) {
                    Some(lockfile) => files.find_entry(&lockfile)?.is_some(),
                    None => false,
                };
            if !has_lockfile {
                members.push(path.clone());
            }
        }
        Ok(members)
    }

    /// Returns a violation if `change` modifies test or lint settings in `path`, a file that the
    /// contract otherwise allows.
    pub(super) fn check_settings(
        &self,
        path: &RepoPath,
        change: &Change,
    ) -> Result<Option<Violation>> {
        let formats = self.list_settings_formats(path);
        if formats.is_empty() {
            return Ok(None);
        }
        let sides = ContentPair::from_change(self.repo, change);
        let [before, after] = [&sides.before, &sides.after]
            .map(|side| side.entry.is_some_and(|entry| entry.path == *path).then_some(side));
        // The settings of a package in a new directory affect only that package. The exceptions are
        // `conftest.py`, whose hooks can affect other directories, and a file that a gate reads.
        let directory = path.split_file_name().0.to_string();
        if before.is_none()
            && !formats.contains(&SettingsFormat::Conftest)
            && self.protections.iter().all(|protection| protection.path != *path)
            && !self.repo.open_tree(self.input.base)?.exists(&directory)?
        {
            return Ok(None);
        }
        let changed_sections = match after.and_then(|side| side.entry) {
            Some(TreeEntry { mode: FileMode::Symlink, .. }) => {
                BTreeSet::from(["all settings".into()])
            }
            _ => {
                let before = before.map(FileContent::load_bytes).transpose()?;
                let after = after.map(FileContent::load_bytes).transpose()?;
                formats
                    .iter()
                    .flat_map(|format| format.find_changed_sections(before, after))
                    .collect()
            }
        };
        let rule = text::escape_bytes(text::format_list(&changed_sections).as_bytes());
        Ok((!changed_sections.is_empty()).then(|| Violation {
            is_standing: false,
            kind: ViolationKind::Protected,
            path: path.clone(),
            line: None,
            message: format!(
                "changed {rule} in {path}, protected because it configures tests or linters"
            ),
            hint: format!(
                "revert those settings, or {}",
                self.format_amend_hint("grant", &Pattern::escape_literal(path))
            ),
            rule,
        }))
    }

    fn check_weakened_tests(
        &self,
        path: &RepoPath,
        regression: TestRegression,
        test_names: &[String],
    ) -> Option<Violation> {
        if self.input.contract.may_remove_tests.iter().any(|pattern| pattern.matches(path)) {
            return None;
        }
        let names = text::format_list(
            test_names.iter().map(|name| text::truncate_to_line(&secret::redact(name), 60)),
        );
        let count = text::format_count(test_names.len(), "test");
        let (message, fix_hint) = match regression {
            TestRegression::Deleted => {
                (format!("deleted {count} from {path}: {names}"), "restore it")
            }
            TestRegression::Skipped => {
                (format!("skipped {count} in {path}: {names}"), "re-enable it")
            }
            TestRegression::Focused => {
                (format!("narrowed {path} with .only to {names}"), "remove .only")
            }
        };
        let hint = format!(
            "{fix_hint}, or {}",
            self.format_amend_hint("may_remove_tests", &Pattern::escape_literal(path))
        );
        Some(Violation {
            kind: ViolationKind::WeakenedTest,
            path: path.clone(),
            line: None,
            rule: regression.to_string(),
            message,
            hint,
            is_standing: false,
        })
    }

    fn check_size(&self, size: DiffStat) -> impl Iterator<Item = Violation> {
        let contract = self.input.contract;
        let limits = [
            ("max_files", "file", contract.max_files, size.files),
            ("max_lines", "line", contract.max_lines, size.added + size.deleted),
        ];
        limits.into_iter().filter_map(|(key, noun, limit, actual_count)| {
            let limit = limit.filter(|limit| actual_count > *limit)?;
            Some(Violation {
                kind: ViolationKind::Size,
                is_standing: false,
                path: RepoPath::default(),
                line: None,
                rule: format!("{key} = {limit}"),
                message: format!(
                    "changed {}, over the limit of {limit}",
                    text::format_count(actual_count, noun)
                ),
                hint: format!(
                    "split the work, or {}",
                    self.format_amend_hint(key, &actual_count.to_string())
                ),
            })
        })
    }

    pub(super) fn format_amend_hint(&self, key: &str, value: &str) -> String {
        ViolationHints(self.input.strand).format_amend_hint(key, value)
    }
}
