//! Detects changes to the gates that are not in the target's config: the gates that are detected
//! from its files, and the files that the user approved with a new project's first gates.

use anyhow::Result;

use super::Checker;
use crate::config::detect::{Detection, detect_gates};
use crate::model::change::{Change, TreeEntry};
use crate::model::contract::pattern::Pattern;
use crate::model::contract::protection::ApprovedFile;
use crate::model::contract::violation::Violation;
use crate::model::oid::Oid;
use crate::text;

/// The maximum number of changes that one check reports as changing the detected gates.
const MAX_REPORTED_CHANGES: usize = 20;

/// The flags that detection adds for a new `Cargo.lock` or workspace. They only make a gate stricter.
const STRICTER_FLAGS: &[&str] = &[" --locked", " --workspace"];

/// Returns a phrase that describes how the gates differ, or `None` if they are equivalent.
fn format_gate_difference(before: &Detection, after: &Detection) -> Option<String> {
    let [old_commands, new_commands]: [Vec<_>; 2] = [before, after]
        .map(|detection| detection.gates.iter().map(|gate| gate.run.clone()).collect());
    let is_equivalent = |old: &String, new: &String| {
        let added_flags = STRICTER_FLAGS.iter().filter(|flag| !old.contains(**flag));
        added_flags.fold(new.clone(), |command, flag| command.replace(flag, "")) == *old
    };
    let removed =
        old_commands.iter().filter(|old| !new_commands.iter().any(|new| is_equivalent(old, new)));
    let added =
        new_commands.iter().filter(|new| !old_commands.iter().any(|old| is_equivalent(old, new)));
    let quote_command = |command: &String| format!("`{}`", text::escape_bytes(command.as_bytes()));
    let removed: Vec<_> = removed.map(quote_command).collect();
    let added: Vec<_> = added.map(quote_command).collect();
    match (&removed[..], &added[..]) {
        // Detection skips a recipe that does nothing, but people and CI would run it as the gate.
        ([], []) => {
            let old_placeholders = before.list_placeholders();
            let mut new_placeholders = after.list_placeholders().into_iter();
            let command = new_placeholders.find(|command| !old_placeholders.contains(command))?;
            Some(format!("defines `{command}` to do nothing"))
        }
        ([], _) => Some(format!("adds {}", text::format_list(&added))),
        (_, []) => Some(format!("removes {}", text::format_list(&removed))),
        _ => Some(format!(
            "replaces {} with {}",
            text::format_list(&removed),
            text::format_list(&added)
        )),
    }
}

impl Checker<'_> {
    /// Returns a violation for each of `changes` that would change which gates are detected.
    pub(super) fn check_detected_gates(&self, changes: &[Change]) -> Result<Vec<Violation>> {
        if !self.input.policy.is_detected {
            return Ok(Vec::new());
        }
        let repo = self.repo.with_memory_store();
        let (granted_changes, mut pending_changes): (Vec<_>, Vec<_>) = changes
            .iter()
            .partition(|change| change.iter_paths().any(|path| self.is_granted(path)));
        let detect_after = |applied_changes: &[&Change]| {
            let edits = granted_changes.iter().chain(applied_changes).flat_map(|change| {
                let removal = change.get_old_entry().map(|entry| (entry.path.clone(), None));
                let addition = change
                    .get_new_entry()
                    .map(|entry| (entry.path.clone(), Some((entry.mode, entry.id))));
                removal.into_iter().chain(addition)
            });
            let files = repo.open_tree(repo.edit_tree(self.input.base, edits)?)?;
            detect_gates(&files)
        };
        let expected = detect_after(&[])?;
        let find_difference = |applied_changes: &[&Change]| {
            anyhow::Ok(format_gate_difference(&expected, &detect_after(applied_changes)?))
        };
        let mut violations = Vec::new();
        // Without gates nothing can land, and the user approves the first ones separately.
        while !expected.gates.is_empty()
            && violations.len() < MAX_REPORTED_CHANGES
            && let Some(mut difference) = find_difference(&pending_changes)?
        {
            // Bisect for a prefix of the changes whose last element causes a difference.
            let (mut equal_length, mut different_length) = (0, pending_changes.len());
            while different_length - equal_length > 1 {
                let length = usize::midpoint(equal_length, different_length);
                match find_difference(&pending_changes[..length])? {
                    Some(prefix_difference) => {
                        (different_length, difference) = (length, prefix_difference)
                    }
                    None => equal_length = length,
                }
            }
            let path = pending_changes.remove(equal_length).get_path();
            let message = format!("changed the detected gates: {path} {difference}");
            violations.push(self.create_grant_violation(path, "detected gates", message));
        }
        Ok(violations)
    }

    /// Returns a violation for each approved file whose protected content differs in `tree`.
    pub(super) fn check_approved_files(&self, tree: Oid) -> Result<Vec<Violation>> {
        let mut violations = Vec::new();
        for ApprovedFile { path, blob } in &self.input.contract.approved {
            let entry = self.repo.open_tree(tree)?.find_entry(path)?;
            let base_entry = self.repo.open_tree(self.input.base)?.find_entry(path)?;
            let is_unchanged = entry
                .as_ref()
                .is_some_and(|entry| entry.id == *blob || Some(entry) == base_entry.as_ref());
            if is_unchanged || self.is_granted(path) {
                continue;
            }
            let is_partly_protected = !self.list_settings_formats(path).is_empty()
                && self.create_rules().decide_path(path).is_allowed()
                && self.repo.has_object(*blob);
            match entry {
                Some(new) if is_partly_protected => {
                    let old = TreeEntry { id: *blob, ..new.clone() };
                    violations.extend(self.check_settings(path, &Change::Modified { old, new })?);
                }
                _ => {
                    let verb = if entry.is_some() { "changed" } else { "deleted" };
                    let message = format!("{verb} {path} after it was approved with the gates");
                    let hint = format!(
                        "git cat-file blob {} > {}, or {}",
                        blob.to_short_hex(),
                        text::quote_path(path.as_path()),
                        self.format_amend_hint("grant", &Pattern::escape_literal(path))
                    );
                    violations.push(Violation {
                        hint,
                        ..self.create_grant_violation(path, "approved gates", message)
                    });
                }
            }
        }
        Ok(violations)
    }
}
