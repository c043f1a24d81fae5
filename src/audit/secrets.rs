//! Finds the credentials that a diff or a commit introduces. Each blob is scanned only once.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use bstr::ByteSlice;
use encoding_rs::Encoding;

use super::content::{FileContent, MAX_SCAN_BYTES};
use super::secret_stream::scan_streamed_content;
use super::{CheckInput, Checker};
use crate::git::Repo;
use crate::model::change::{Change, FileMode, TreeEntry};
use crate::model::contract::violation::{Violation, ViolationHints, ViolationKind};
use crate::model::oid::Oid;
use crate::model::path::RepoPath;
use crate::sys::{known_secrets, parallel};
use crate::text;
use crate::text::secret::{self, KnownSecret};

/// The `format` that is reported for a file too large to be scanned for credentials.
const UNSCANNED_FORMAT: &str = "unsearched";

/// The `format` that is reported for one of the user's own secrets.
const KNOWN_VALUE_FORMAT: &str = "your secret";

/// The size above which a file of the target is not searched for one of the user's own secrets.
const MAX_TARGET_FILE_BYTES: u64 = 1 << 20;
const TARGET_FILES_PER_BATCH: usize = 256;

/// The format, fingerprint and line number of a credential.
#[derive(Clone)]
pub struct SecretMatch {
    pub format: &'static str,
    pub fingerprint: String,
    pub line: usize,
    /// The byte offset in the scanned text.
    pub offset: usize,
    /// The user's own secret that matched, if no format did.
    known_secret: Option<KnownSecret>,
}

#[derive(Default)]
pub struct SecretScanner {
    matches_by_blob: HashMap<Oid, Vec<SecretMatch>>,
    /// For the fingerprint of each of the user's secrets, whether the target contains its value.
    is_on_target: HashMap<String, bool>,
}

impl SecretScanner {
    pub fn has_scanned(&self, blob: Oid) -> bool {
        self.matches_by_blob.contains_key(&blob)
    }

    pub fn store_matches(&mut self, blob: Oid, matches: Vec<SecretMatch>) {
        self.matches_by_blob.insert(blob, matches);
    }

    /// Scans each blob in `files` that has not been scanned yet, and caches the matches.
    pub fn scan_files<'a>(
        &mut self,
        repo: &Repo,
        files: impl Iterator<Item = &'a TreeEntry>,
    ) -> Result<()> {
        let mut unique_blobs = HashSet::new();
        let pending_files: Vec<_> = files
            .filter(|file| !self.has_scanned(file.id) && unique_blobs.insert(file.id))
            .collect();
        repo.prefetch_blobs(pending_files.iter().copied())?;
        let scan_file = |repo: &Repo, file: &&TreeEntry| {
            SecretMatch::scan_content(&FileContent::new(repo, Some(file)))
        };
        for (file, matches) in
            pending_files.iter().zip(parallel::map_cheap_items(&pending_files, repo, scan_file))
        {
            self.store_matches(file.id, matches?);
        }
        Ok(())
    }
}

/// Returns the entry after `change` if its content differs from the entry before.
pub fn get_new_entry(change: &Change) -> Option<&TreeEntry> {
    change.get_new_entry().filter(|new| change.get_old_entry().is_none_or(|old| old.id != new.id))
}

/// Scans `bytes` as is, and again decoded if they start with a UTF-16 byte order mark. PowerShell
/// writes UTF-16, and other tools append single-byte text to such files.
fn scan_file_content(bytes: &[u8]) -> Vec<SecretMatch> {
    let mut matches = scan_text(bytes);
    if let Some((encoding, _)) = Encoding::for_bom(bytes)
        && encoding != encoding_rs::UTF_8
    {
        matches.extend(scan_text(encoding.decode(bytes).0.as_bytes()));
    }
    matches
}

/// Returns the tokens and keys in `text`, and the user's own secrets that are not part of one.
pub fn scan_text(text: &[u8]) -> Vec<SecretMatch> {
    let credentials = secret::find_secrets(text);
    let mut located_matches = Vec::new();
    let known_secrets = known_secrets::load_known_secrets();
    for (secret, span) in known_secrets.find_matches(text) {
        let index = credentials.partition_point(|credential| credential.span.end <= span.start);
        let has_format =
            credentials.get(index).is_some_and(|credential| credential.span.start < span.end);
        if secret.is_distinctive() && !has_format {
            let fingerprint = secret.compute_fingerprint();
            located_matches.push((
                span.start,
                KNOWN_VALUE_FORMAT,
                fingerprint,
                Some(secret.clone()),
            ));
        }
    }
    for credential in credentials {
        located_matches.push((
            credential.span.start,
            credential.format,
            credential.fingerprint,
            None,
        ));
    }
    located_matches.sort_by_key(|(offset, ..)| *offset);
    let mut line = 1;
    let mut previous_offset = 0;
    let to_match = |(offset, format, fingerprint, known_secret)| {
        line += text[previous_offset..offset].find_iter("\n").count();
        previous_offset = offset;
        SecretMatch { format, fingerprint, line, offset, known_secret }
    };
    located_matches.into_iter().map(to_match).collect()
}

impl SecretMatch {
    pub fn scan_content(content: &FileContent) -> Result<Vec<Self>> {
        let Some(TreeEntry { id, .. }) = content.entry else { return Ok(Vec::new()) };
        let create_placeholder = || Self {
            format: UNSCANNED_FORMAT,
            fingerprint: id.to_string()[..16].into(),
            line: 1,
            offset: 0,
            known_secret: None,
        };
        if content.is_streamed() {
            return scan_streamed_content(content);
        }
        Ok(content.scan_bytes(scan_file_content)?.unwrap_or_else(|| vec![create_placeholder()]))
    }

    pub fn is_waived(&self, input: &CheckInput) -> bool {
        let mut waivers = input.contract.waive_secrets.iter().chain(&input.policy.waive_secrets);
        waivers.any(|waiver| waiver.trim().eq_ignore_ascii_case(&self.fingerprint))
    }

    /// Returns the violation for this match. An empty `path` denotes a commit message. `fix_hint`
    /// explains how to remove the secret from history.
    pub fn to_violation(&self, input: &CheckInput, path: &RepoPath, fix_hint: &str) -> Violation {
        let Self { format, fingerprint, line, known_secret, .. } = self;
        let location = if path.as_bstr().is_empty() {
            "a commit message".into()
        } else {
            format!("{path}:{line}")
        };
        let waiver_hint = match input.strand {
            Some(_) => ViolationHints(input.strand).format_amend_hint("waive_secret", fingerprint),
            None => format!(
                "put \"{fingerprint}\" under `waive_secrets` in .team/config.toml on the target"
            ),
        };
        let (message, hint) = match (*format, known_secret) {
            (_, Some(KnownSecret { name, .. })) => (
                format!(
                    "put a secret in {location} (the value of {}, fingerprint {fingerprint})",
                    text::escape_bytes(name.as_bytes())
                ),
                format!(
                    "read the value from its variable instead, and {fix_hint}; if it is not a secret, {waiver_hint}"
                ),
            ),
            (UNSCANNED_FORMAT, _) => (
                format!(
                    "{path} is over {} GiB, too large to search for secrets (fingerprint {fingerprint})",
                    MAX_SCAN_BYTES >> 30
                ),
                format!("{fix_hint}; if it contains no secret, {waiver_hint}"),
            ),
            _ => (
                format!("put a secret in {location} ({format}, fingerprint {fingerprint})"),
                format!("revoke it and {fix_hint}; if it is a false positive, {waiver_hint}"),
            ),
        };
        Violation {
            kind: ViolationKind::Secret,
            is_standing: false,
            path: path.clone(),
            line: (!path.as_bstr().is_empty()).then_some(*line),
            rule: format!("{format} {fingerprint}"),
            message,
            hint,
        }
    }
}

impl Checker<'_> {
    /// Returns a violation for each credential in the new content of `changes`. A credential that
    /// occurs in the old content of `baseline_changes` was only moved, and is not reported.
    pub(super) fn check_secrets<'c>(
        &mut self,
        changes: &[Change],
        baseline_changes: impl IntoIterator<Item = &'c Change>,
        fix_hint: &str,
    ) -> Result<Vec<Violation>> {
        let list_new_files = || changes.iter().filter_map(get_new_entry);
        self.secret_scanner.scan_files(self.repo, list_new_files())?;
        let mut new_matches = Vec::new();
        for file in list_new_files() {
            let matches = self.secret_scanner.matches_by_blob[&file.id]
                .iter()
                .filter(|secret_match| !secret_match.is_waived(self.input));
            new_matches.extend(matches.map(|secret_match| (&file.path, secret_match.clone())));
        }
        if new_matches.is_empty() {
            return Ok(Vec::new());
        }
        let old_files: Vec<_> =
            baseline_changes.into_iter().filter_map(Change::get_old_entry).collect();
        self.secret_scanner.scan_files(self.repo, old_files.iter().copied())?;
        let old_matches =
            old_files.iter().flat_map(|file| &self.secret_scanner.matches_by_blob[&file.id]);
        let old_fingerprints: HashSet<_> =
            old_matches.map(|secret_match| &secret_match.fingerprint).collect();
        new_matches
            .retain(|(_, secret_match)| !old_fingerprints.contains(&secret_match.fingerprint));
        let mut violations = Vec::new();
        for (path, secret_match) in new_matches {
            if !self.is_on_target(&secret_match)? {
                violations.push(secret_match.to_violation(self.input, path, fix_hint));
            }
        }
        Ok(violations)
    }

    /// Returns true if `secret_match` is one of the user's own values and the target already contains
    /// it, as it does a development password from a compose file.
    pub(super) fn is_on_target(&mut self, secret_match: &SecretMatch) -> Result<bool> {
        let Some(secret) = &secret_match.known_secret else { return Ok(false) };
        let cache = &mut self.secret_scanner.is_on_target;
        if let Some(is_found) = cache.get(&secret_match.fingerprint) {
            return Ok(*is_found);
        }
        // While a project's first gates are approved, the policy comes from the checked commit.
        let CheckInput { base, head, policy_commit, .. } = *self.input;
        let commit = if policy_commit == head { base } else { policy_commit };
        let is_found = search_tree(self.repo, commit, secret)?;
        cache.insert(secret_match.fingerprint.clone(), is_found);
        Ok(is_found)
    }
}

/// Returns true if a file in `commit` contains `secret`. The likeliest files are read first.
fn search_tree(repo: &Repo, commit: Oid, secret: &KnownSecret) -> Result<bool> {
    let mut files = repo.open_tree(commit)?.list_entries()?;
    files.retain(|file| file.mode != FileMode::Submodule);
    files.sort_by_cached_key(|file| {
        let hints = ["env", "compose", "config", "README", ".yml", ".yaml"];
        !hints.iter().any(|hint| file.path.as_bstr().contains_str(hint))
    });
    for batch in files.chunks(TARGET_FILES_PER_BATCH) {
        repo.prefetch_blobs(batch.iter())?;
        let results = parallel::map_cheap_items(batch, repo, |repo, file| -> Result<bool> {
            Ok(repo.read_blob_size(file.id)? <= MAX_TARGET_FILE_BYTES
                && secret.occurs_in(&repo.read_blob(file.id)?))
        });
        if results.into_iter().collect::<Result<Vec<_>>>()?.contains(&true) {
            return Ok(true);
        }
    }
    Ok(false)
}
