//! What one job may access, independent of the platform that enforces it.
//!
//! Every path is absolute and has its symlinks resolved. A job may read what no rule denies, and
//! may write and connect only where a rule allows it.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct JobRules {
    /// Files, and directories that are writable recursively. They are also readable, except for the
    /// `unreadable_paths` in them.
    #[serde(with = "path_list")]
    pub writable_paths: Vec<PathBuf>,
    /// Directories that may contain regular files, but no symlink for an unsandboxed git to follow.
    #[serde(with = "path_list")]
    pub regular_file_directories: Vec<PathBuf>,
    /// The `writable_paths` that are package caches, and whose changes a backend discards when the
    /// job ends, if it can.
    #[serde(with = "path_list")]
    pub copy_on_write_paths: Vec<PathBuf>,
    /// Files and directories that cannot be read: credentials and other checkouts.
    #[serde(with = "path_list")]
    pub unreadable_paths: Vec<PathBuf>,
    /// Paths that are readable although they are under one of `unreadable_paths`.
    #[serde(with = "path_list")]
    pub read_exceptions: Vec<PathBuf>,
    /// Files that a backend replaces with their redacted copies, or else makes unreadable.
    #[serde(with = "path_list")]
    pub redacted_files: Vec<PathBuf>,
    /// The Unix sockets of other processes to which the job may connect, or directories of them.
    #[serde(with = "path_list")]
    pub allowed_sockets: Vec<PathBuf>,
    /// The directories that only this job writes: its temp directory, then its worktree. Any socket
    /// in them is the job's own.
    #[serde(with = "path_list")]
    pub private_directories: Vec<PathBuf>,
    /// Whether a backend may replace `/tmp` with an empty directory that the job can write.
    pub allows_private_tmp: bool,
    /// The entries of `/tmp` that stay readable if it is replaced.
    #[serde(with = "path_list")]
    pub shared_tmp_paths: Vec<PathBuf>,
    pub network: NetworkRules,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub enum NetworkRules {
    /// The job uses the host's network directly.
    #[default]
    Unrestricted,
    /// The job may connect only to its own servers and to these ports on the loopback interface.
    Proxied {
        /// The port of the HTTP proxy on 127.0.0.1, which enforces the allowlist of hosts.
        proxy_port: u16,
        /// The ports of the user's services.
        loopback_ports: Vec<u16>,
    },
}

impl JobRules {
    pub fn get_temp_directory(&self) -> &Path {
        &self.private_directories[0]
    }

    pub fn get_worktree(&self) -> &Path {
        &self.private_directories[1]
    }

    /// Returns the path of the copy of `redacted_files[index]`.
    pub fn get_redacted_copy_path(&self, index: usize) -> PathBuf {
        self.get_temp_directory().join(format!(".redacted-{index}"))
    }

    /// Returns true if the job may read `path`. The rule with the longest path decides.
    pub fn is_readable(&self, path: &Path) -> bool {
        let find_depth = |prefixes: &[PathBuf]| {
            let matches = prefixes.iter().filter(|prefix| path.starts_with(prefix));
            matches.map(|prefix| prefix.iter().count()).max()
        };
        find_depth(&self.unreadable_paths)
            <= find_depth(&self.read_exceptions).max(find_depth(&self.writable_paths))
    }

    pub fn is_writable(&self, path: &Path) -> bool {
        is_under_any(path, &self.writable_paths)
            || is_under_any(path, &self.regular_file_directories)
    }
}

pub(in crate::sys) fn is_under_any(path: &Path, prefixes: &[PathBuf]) -> bool {
    prefixes.iter().any(|prefix| path.starts_with(prefix))
}

/// Serializes NUL-terminated paths in Base64, because serde rejects a `PathBuf` that is not UTF-8.
mod path_list {
    use std::ffi::OsStr;
    use std::os::unix::ffi::OsStrExt;
    use std::path::PathBuf;

    use base64::prelude::{BASE64_STANDARD, Engine};
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(paths: &[PathBuf], serializer: S) -> Result<S::Ok, S::Error> {
        let parts = paths.iter().flat_map(|path| [path.as_os_str().as_bytes(), b"\0"]);
        if paths.iter().any(|path| path.as_os_str().as_bytes().contains(&0)) {
            return Err(serde::ser::Error::custom("a sandbox path contains a NUL byte"));
        }
        serializer.serialize_str(&BASE64_STANDARD.encode(bstr::concat(parts)))
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(deserializer: D) -> Result<Vec<PathBuf>, D::Error> {
        let text = String::deserialize(deserializer)?;
        let bytes = BASE64_STANDARD.decode(text).map_err(D::Error::custom)?;
        let paths = bytes.split_inclusive(|byte| *byte == 0);
        Ok(paths.map(|path| OsStr::from_bytes(&path[..path.len() - 1]).into()).collect())
    }
}
