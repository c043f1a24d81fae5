//! Caches the directories of a worktree that contained only tracked entries.
//!
//! Listing a directory costs about as much as a stat of each file in it. Adding or removing an
//! entry always updates the directory's ctime, which programs cannot reset. A fingerprint hashes
//! the ctime and the entry names, so it stays valid regardless of later changes to the files or the
//! index.

use std::collections::HashSet;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::checkout::Checkout;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct DirectoryFingerprint(u64);

impl DirectoryFingerprint {
    pub fn new<'a>(
        directory_stat: &rustix::fs::Stat,
        names: impl Iterator<Item = &'a [u8]>,
    ) -> Self {
        let mut hasher = DefaultHasher::new();
        (
            directory_stat.st_dev,
            directory_stat.st_ino,
            directory_stat.st_ctime,
            directory_stat.st_ctime_nsec,
        )
            .hash(&mut hasher);
        for name in names {
            name.hash(&mut hasher);
        }
        Self(hasher.finish())
    }
}

impl Checkout {
    /// Returns the cache path. It is in the git directory, which jobs cannot write to. A missing or
    /// corrupt cache only slows down scans.
    pub fn get_untracked_cache_path(&self) -> PathBuf {
        self.git_dir.join("team-listings")
    }
}

pub(in crate::git) fn read_fingerprints(cache_path: &Path) -> HashSet<DirectoryFingerprint> {
    let bytes = fs::read(cache_path).unwrap_or_default();
    bytes
        .as_chunks()
        .0
        .iter()
        .map(|chunk| DirectoryFingerprint(u64::from_le_bytes(*chunk)))
        .collect()
}

pub(in crate::git) fn write_fingerprints(
    cache_path: &Path,
    fingerprints: &[DirectoryFingerprint],
) -> io::Result<()> {
    let bytes: Vec<u8> =
        fingerprints.iter().flat_map(|fingerprint| fingerprint.0.to_le_bytes()).collect();
    // The file is overwritten without truncation, since freeing a block can block on disk I/O.
    let mut file = File::options().write(true).create(true).truncate(false).open(cache_path)?;
    file.write_all(&bytes)?;
    file.set_len(bytes.len() as u64)
}
