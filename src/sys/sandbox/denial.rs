//! Detects that the sandbox caused a job's failure, and words the command that allows the access.
//!
//! A Landlock denial looks like any other "permission denied" error. It is attributed to the
//! sandbox only if the rules deny the path in the message and this unsandboxed process can use it.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use rustix::fs::Access;
use rustix::io::Errno;

use super::rules::is_under_any;
use super::{Refusal, Sandbox, canonicalize_existing_prefix};
use crate::sys::platform;
use crate::sys::process::job::TEMP_DIRECTORY_PREFIX;
use crate::sys::{env, sandbox_backend};
use crate::text;

/// The maximum number of lines before an error in which some tools print the path.
const MAX_CONTEXT_LINES: usize = 4;

const QUOTES: [char; 10] = ['\'', '"', '`', '‘', '’', '„', '“', '”', '«', '»'];
/// How clients report that a registry requires credentials.
const UNAUTHORIZED_ERRORS: [&str; 7] = [
    "E401",
    "ENEEDAUTH",
    "401 Unauthorized",
    "FETCH_401",
    "status code 401",
    "status code: 401",
    "status: 401",
];

/// An access that the sandbox denied.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SandboxDenial {
    Write(PathBuf),
    /// A write to a path, such as the repository, that no setting can make writable.
    ProtectedWrite(PathBuf),
    Read(PathBuf),
    /// A read or write of a file in the user's checkout or in another worktree.
    OtherCheckout(PathBuf),
    Refusal(Refusal),
}

impl SandboxDenial {
    pub fn format_reason(&self) -> String {
        match self {
            Self::Write(path) | Self::ProtectedWrite(path) => {
                format!("the sandbox refused a write to {}", escape_path(path))
            }
            Self::Read(path) => format!("the sandbox refused a read of {}", escape_path(path)),
            Self::OtherCheckout(path) => {
                format!(
                    "the sandbox refused access to {}, which is in another checkout",
                    escape_path(path)
                )
            }
            Self::Refusal(refusal) => refusal.format_reason(),
        }
    }

    pub fn format_hint(&self) -> String {
        match self {
            Self::Write(path) => format_write_hint(path),
            Self::ProtectedWrite(_) => {
                "change the command to write in its own worktree and to leave \
                commits to git team; sandbox.writable cannot grant access to the repository"
                    .into()
            }
            Self::Read(path) => format_allow_command("readable", &format_setting_path(path)),
            Self::OtherCheckout(path) => format!(
                "list the file in worktree.copy and use the copy, or {}",
                format_allow_command("readable", &format_setting_path(path))
            ),
            Self::Refusal(refusal) => refusal.format_hint(),
        }
    }
}

fn format_write_hint(path: &Path) -> String {
    // Suggest the parent directory, unless that would make the whole home directory writable.
    let home = env::get_home_dir().map(|home| canonicalize_existing_prefix(&home));
    let excludes_home =
        |directory: &&Path| home.as_ref().is_none_or(|home| !home.starts_with(directory));
    let parent = path.parent().filter(|_| !path.is_dir()).filter(excludes_home);
    let grant_path = parent.unwrap_or(path);
    let command = format_allow_command("writable", &format_setting_path(grant_path));
    if parent.is_some() || grant_path.exists() {
        command
    } else {
        format!("create that file or directory, and {command}")
    }
}

/// Returns the advice to add `value` to the list `sandbox.{key}` of this clone.
pub(super) fn format_allow_command(key: &str, value: &str) -> String {
    format!("allow it with: git config --add team.sandbox.{key} '{}'", value.replace('\'', r"'\''"))
}

/// Formats `path` with `~`, so that it is also valid in a policy that other users share.
pub(super) fn format_setting_path(path: &Path) -> String {
    let home = env::get_home_dir().map(|home| canonicalize_existing_prefix(&home));
    let tilde_path = home.and_then(|home| Some(Path::new("~").join(path.strip_prefix(home).ok()?)));
    escape_path(tilde_path.as_deref().unwrap_or(path))
}

pub(super) fn escape_path(path: &Path) -> String {
    text::escape_bytes(path.as_os_str().as_encoded_bytes())
}

impl Sandbox {
    /// Returns the denial that explains the `output` of a failed job that ran in this sandbox.
    pub fn find_denial(&self, output: &str) -> Option<SandboxDenial> {
        if !Self::is_available() {
            return None;
        }
        let is_unauthorized = UNAUTHORIZED_ERRORS.iter().any(|error| output.contains(error));
        let find_credentials =
            || is_unauthorized.then(|| self.find_withheld_registry_credentials(output))?;
        self.find_read_denial(output)
            .or_else(|| self.find_write_denial(output))
            .or_else(|| self.refusals.find_cause(output).map(SandboxDenial::Refusal))
            .or_else(|| find_credentials().map(SandboxDenial::Read))
    }

    /// Returns the connections that were refused to the jobs of this sandbox, oldest first.
    pub fn list_refusals(&self) -> Vec<Refusal> {
        self.refusals.list_entries()
    }

    /// Returns the last unreadable path in an error in `output`. One in a hidden directory is
    /// reported as missing.
    pub(super) fn find_read_denial(&self, output: &str) -> Option<SandboxDenial> {
        let is_error = |line: &&str| is_permission_error(line) || is_missing_file_error(line);
        let mut error_lines = output.lines().rev().filter(is_error).peekable();
        if error_lines.peek().is_none() || !Self::is_available() {
            return None;
        }
        let mut rules = self.build_read_rules();
        rules
            .unreadable_paths
            .extend(self.list_redacted_settings().into_iter().map(|(path, _)| path));
        let candidates = error_lines.flat_map(|line| {
            let words = line.split(QUOTES).flat_map(|phrase| phrase.split([' ', ':']));
            find_last_path(line).into_iter().chain(words)
        });
        // A relative path may be a symlink to another checkout.
        let path = candidates
            .filter_map(|path| self.worktree.join(path).canonicalize().ok())
            .find(|path| !rules.is_readable(path))?;
        let is_in_checkout = is_under_any(&path, &self.list_unreadable_checkouts());
        Some(if is_in_checkout {
            SandboxDenial::OtherCheckout(path)
        } else {
            SandboxDenial::Read(path)
        })
    }

    fn find_write_denial(&self, output: &str) -> Option<SandboxDenial> {
        let lines: Vec<&str> = output.lines().collect();
        let mut error_indices =
            (0..lines.len()).rev().filter(|&index| is_permission_error(lines[index])).peekable();
        error_indices.peek()?;
        let granted_paths = self.prepare_extra_writable_paths();
        let protected_paths = self.list_protected_paths();
        let path = error_indices.find_map(|index| {
            let context_lines = lines[index.saturating_sub(MAX_CONTEXT_LINES)..=index].iter().rev();
            // Only a bare cause, as Rust programs print it, may have its path on an earlier line.
            let line_count = if lines[index].contains("(os error 13)")
                || lines[index].contains("(os error 1)")
            {
                MAX_CONTEXT_LINES + 1
            } else {
                1
            };
            let path = context_lines.take(line_count).find_map(|line| find_last_path(line))?;
            Some(canonicalize_existing_prefix(&self.worktree.join(path)))
                .filter(|path| self.is_write_denied(path, &granted_paths))
        })?;
        let is_protected = is_under_any(&path, &protected_paths);
        Some(if is_protected {
            SandboxDenial::ProtectedWrite(path)
        } else {
            SandboxDenial::Write(path)
        })
    }

    fn is_write_denied(&self, path: &Path, granted_paths: &[PathBuf]) -> bool {
        let is_temporary = path.iter().any(|component| {
            component.as_encoded_bytes().starts_with(TEMP_DIRECTORY_PREFIX.as_bytes())
        });
        let is_granted = granted_paths.iter().any(|prefix| path.starts_with(prefix))
            || (path.starts_with(&self.worktree) && !self.is_read_only);
        let existing_ancestor = path.ancestors().find(|path| path.exists());
        let is_user_writable = existing_ancestor
            .is_some_and(|path| rustix::fs::access(path, Access::WRITE_OK).is_ok());
        is_user_writable && !is_granted && !is_temporary
    }
}

fn is_permission_error(line: &str) -> bool {
    static MARKERS: LazyLock<Vec<String>> = LazyLock::new(|| {
        let markers = [
            "ermission denied",
            "EACCES",
            "insufficient permission",
            "AccessDeniedException",
            "ead-only file system",
            "EROFS",
        ];
        let markers = [&markers, platform::SANDBOX_ERROR_MARKERS].concat();
        list_error_markers(&markers, &[Errno::ACCESS, Errno::ROFS])
    });
    MARKERS.iter().any(|marker| line.contains(marker))
}

fn is_missing_file_error(line: &str) -> bool {
    static MARKERS: LazyLock<Vec<String>> = LazyLock::new(|| {
        let markers =
            ["o such file", "ENOENT", "NoSuchFileException", "Cannot find module", ": not found"];
        list_error_markers(&markers, &[Errno::NOENT])
    });
    MARKERS.iter().any(|marker| line.contains(marker))
}

/// Returns `markers`, and the message for each of `errnos` in the user's locale.
fn list_error_markers(markers: &[&str], errnos: &[Errno]) -> Vec<String> {
    let translations = errnos.iter().filter_map(|errno| sandbox_backend::translate_error(*errno));
    markers.iter().map(|marker| (*marker).to_owned()).chain(translations).collect()
}

/// Returns the last path in `line` that may be outside the worktree.
fn find_last_path(line: &str) -> Option<&str> {
    let is_external = |word: &&str| word.starts_with('/') || word.starts_with("../");
    let quoted_path =
        line.split(QUOTES).skip(1).step_by(2).map(str::trim).filter(is_external).last();
    // A shell prefixes its error message with its own path.
    let message = match line.split_once(": ") {
        Some((program, suffix)) if is_external(&program) && suffix.contains(": ") => suffix,
        _ => line,
    };
    let find_unquoted_path = || message.split(": ").filter_map(find_path_suffix).last();
    quoted_path.or_else(find_unquoted_path)
}

/// Returns the suffix of `phrase` from its first path: `/a b/c` for `cannot create /a b/c`.
fn find_path_suffix(phrase: &str) -> Option<&str> {
    let word_offsets =
        [0].into_iter().chain(phrase.match_indices(' ').map(|(offset, _)| offset + 1));
    let mut suffixes = word_offsets.map(|offset| &phrase[offset..]);
    let path = suffixes.find(|suffix| suffix.starts_with('/') || suffix.starts_with("../"));
    path.map(|path| {
        path.trim_end_matches(" (Permission denied)")
            .trim_end_matches(" (Operation not permitted)")
            .trim_end()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn extracts_path_from_each_error_format() {
        for (line, expected_path) in [
            ("/bin/sh: 1: cannot create /a b/c: Permission denied", Some("/a b/c")),
            ("/bin/bash: line 1: ../x: Permission denied", Some("../x")),
            ("touch: cannot touch '/a/b': Permission denied", Some("/a/b")),
            ("mkdir: cannot create directory ‘/a/b’: Permission denied", Some("/a/b")),
            ("PermissionError: [Errno 13] Permission denied: '/a/b'", Some("/a/b")),
            ("Error: EACCES: permission denied, mkdir '/a/b'", Some("/a/b")),
            ("open /a/b: permission denied", Some("/a/b")),
            ("error: failed to create directory `/a/b`", Some("/a/b")),
            ("java.io.FileNotFoundException: /a/b (Permission denied)", Some("/a/b")),
            ("/bin/sh: 1: ./build.sh: Permission denied", None),
            ("git@example.com: Permission denied (publickey).", None),
        ] {
            assert_eq!(find_last_path(line), expected_path, "{line}");
        }
    }
}
