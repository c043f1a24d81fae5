//! The worktree scan that every status query starts with: one stat per tracked path, and a listing
//! of each directory that may have changed. It opens no regular file and follows no symlink.

use std::collections::HashSet;
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result, ensure};
use bstr::{BStr, BString, ByteSlice};
use gix::glob::pattern::Case;
use gix::index::State;
use gix::index::entry::{Mode, Stat, stat::Time};
use rustix::fs::{AtFlags, Dir, FileType, OFlags};
use rustix::io::Errno;

use super::checkout::Checkout;
use super::index::{self, DirectoryChild};
use super::precompose::NameComposer;
use super::untracked_cache::{self, DirectoryFingerprint};
use crate::git::repo::tree::{is_safe_name, join_path};
use crate::sys::fs::file::has_reliable_directory_ctime;
use crate::sys::parallel;

/// The number of directories below which an additional thread costs more than it saves.
const MIN_DIRECTORIES_PER_THREAD: usize = 48;
const MAX_THREAD_COUNT: usize = 8;

const OPEN_DIRECTORY_FLAGS: OFlags =
    OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// A tracked path whose stat data does not prove that it is unmodified.
pub(in crate::git) struct MaybeModified {
    /// The position of the entry in the index.
    pub entry_index: usize,
    /// The mode that git would assign to the file on disk.
    pub mode: Mode,
    pub stat: Stat,
}

#[derive(Default)]
pub(in crate::git) struct WorktreeScan {
    pub candidates: Vec<MaybeModified>,
    /// The index positions of tracked paths that do not exist on disk.
    pub missing_indices: Vec<usize>,
    /// The entries of tracked directories that are not in the index.
    pub unindexed_paths: Vec<BString>,
    /// The paths that are a directory on disk and a file in the index, or the reverse.
    pub type_conflicts: Vec<BString>,
    /// The fingerprint and stat data of each directory that contains only tracked entries.
    fully_tracked_directories: Vec<(DirectoryFingerprint, Stat)>,
}

type IndexDirectory<'a> = (&'a BStr, Range<usize>);

struct Scanner<'a> {
    root_fd: OwnedFd,
    index: &'a State,
    mode_support: FileModeSupport,
    case: Case,
    name_composer: NameComposer,
    cached_fingerprints: HashSet<DirectoryFingerprint>,
    should_stat_files: bool,
}

/// The file mode features that the file system supports, per `core.fileMode` and `core.symlinks`.
#[derive(Clone, Copy)]
pub(super) struct FileModeSupport {
    has_executable_bit: bool,
    has_symlinks: bool,
}

impl FileModeSupport {
    /// Returns the mode that git would assign to a file, or `None` if git cannot track its type.
    pub fn resolve_mode(
        self,
        raw_mode: rustix::fs::RawMode,
        tracked_mode: Option<Mode>,
    ) -> Option<Mode> {
        Some(match (FileType::from_raw_mode(raw_mode), tracked_mode) {
            (FileType::Symlink, _) => Mode::SYMLINK,
            (FileType::Directory, Some(Mode::COMMIT)) => Mode::COMMIT,
            (FileType::RegularFile, Some(Mode::SYMLINK)) if !self.has_symlinks => Mode::SYMLINK,
            (FileType::RegularFile, _) if self.has_executable_bit && raw_mode & 0o100 != 0 => {
                Mode::FILE_EXECUTABLE
            }
            (FileType::RegularFile, Some(Mode::FILE_EXECUTABLE)) if !self.has_executable_bit => {
                Mode::FILE_EXECUTABLE
            }
            (FileType::RegularFile, _) => Mode::FILE,
            _ => return None,
        })
    }
}

impl Checkout {
    pub(super) fn get_mode_support(&self) -> FileModeSupport {
        let is_enabled = |key| self.repo.get_config_bool(key).unwrap_or(true);
        FileModeSupport {
            has_executable_bit: is_enabled("core.fileMode"),
            has_symlinks: is_enabled("core.symlinks"),
        }
    }

    pub(in crate::git) fn get_case_sensitivity(&self) -> Case {
        if self.repo.get_config_bool("core.ignoreCase") == Some(true) {
            Case::Fold
        } else {
            Case::Sensitive
        }
    }

    pub(in crate::git) fn scan_worktree(&self, index: &State) -> Result<WorktreeScan> {
        self.run_scan(index, true)
    }

    /// Writes the untracked cache, so that later scans do not list unchanged directories.
    /// `clock_stat` is the stat data of a file that was just written.
    pub(super) fn write_untracked_cache(&self, index: &State, clock_stat: &Stat) -> Result<()> {
        if !has_reliable_directory_ctime(&self.path) || self.get_case_sensitivity() == Case::Fold {
            return Ok(());
        }
        let directories = self.run_scan(index, false)?.fully_tracked_directories.into_iter();
        // A change could go undetected in a directory that was modified in this clock tick, is on
        // another device, or has only whole-second timestamps.
        let cacheable_directories = directories.filter(|(_, Stat { dev, ctime, .. })| {
            *dev == clock_stat.dev && *ctime < clock_stat.mtime && ctime.nsecs != 0
        });
        let fingerprints: Vec<_> =
            cacheable_directories.map(|(fingerprint, _)| fingerprint).collect();
        Ok(untracked_cache::write_fingerprints(&self.get_untracked_cache_path(), &fingerprints)?)
    }

    fn run_scan(&self, index: &State, should_stat_files: bool) -> Result<WorktreeScan> {
        let root_fd = rustix::fs::open(&self.path, OPEN_DIRECTORY_FLAGS, rustix::fs::Mode::empty())
            .with_context(|| format!("cannot open {}", self.path.display()))?;
        let mode_support = self.get_mode_support();
        let case = self.get_case_sensitivity();
        let cached_fingerprints = if self.uses_untracked_cache {
            untracked_cache::read_fingerprints(&self.get_untracked_cache_path())
        } else {
            HashSet::new()
        };
        let scanner = Scanner {
            root_fd,
            index,
            mode_support,
            case,
            name_composer: self.create_name_composer(),
            cached_fingerprints,
            should_stat_files,
        };
        let mut scan = WorktreeScan::default();
        // Breadth-first, so that a directory is opened only after its parents proved not to be
        // symlinks.
        let mut current_level: Vec<IndexDirectory<'_>> =
            vec![(b"".into(), 0..index.entries().len())];
        while !current_level.is_empty() {
            for (partial_scan, subdirectories) in
                scanner.scan_level(&std::mem::take(&mut current_level))?
            {
                scan.candidates.extend(partial_scan.candidates);
                scan.missing_indices.extend(partial_scan.missing_indices);
                scan.unindexed_paths.extend(partial_scan.unindexed_paths);
                scan.type_conflicts.extend(partial_scan.type_conflicts);
                scan.fully_tracked_directories.extend(partial_scan.fully_tracked_directories);
                current_level.extend(subdirectories);
            }
        }
        Ok(scan)
    }
}

impl<'a> Scanner<'a> {
    fn scan_level(
        &self,
        directories: &[IndexDirectory<'a>],
    ) -> Result<Vec<(WorktreeScan, Vec<IndexDirectory<'a>>)>> {
        let next_index = AtomicUsize::new(0);
        let run_worker = || {
            let mut scan = WorktreeScan::default();
            let mut subdirectories = Vec::new();
            while let Some((directory, range)) =
                directories.get(next_index.fetch_add(1, Ordering::Relaxed))
            {
                self.scan_directory(directory, range, &mut scan, &mut subdirectories)
                    .with_context(|| format!("cannot read the directory {directory:?}"))?;
            }
            Ok((scan, subdirectories))
        };
        let thread_count = match directories.len() / MIN_DIRECTORIES_PER_THREAD {
            0 | 1 => 1,
            max_useful_threads => parallel::get_core_count().min(max_useful_threads),
        };
        std::thread::scope(|scope| {
            let worker_threads: Vec<_> = (1..thread_count.min(MAX_THREAD_COUNT))
                .map(|_| parallel::spawn_on_idle_core(scope, run_worker))
                .collect();
            let local_result = run_worker();
            worker_threads.into_iter().map(parallel::join).chain([local_result]).collect()
        })
    }

    fn scan_directory(
        &self,
        directory: &BStr,
        range: &Range<usize>,
        scan: &mut WorktreeScan,
        subdirectories: &mut Vec<IndexDirectory<'a>>,
    ) -> Result<()> {
        let path = if directory.is_empty() { b"." } else { directory.as_bytes() };
        let open_result = rustix::fs::openat(
            &self.root_fd,
            path,
            OPEN_DIRECTORY_FLAGS,
            rustix::fs::Mode::empty(),
        );
        let directory_fd = match open_result {
            Err(error @ (Errno::NOENT | Errno::NOTDIR | Errno::LOOP)) => {
                if error != Errno::NOENT {
                    scan.type_conflicts.push(directory.into());
                }
                self.record_missing(range.clone(), scan);
                return Ok(());
            }
            open_result => open_result?,
        };
        let children: Vec<_> = index::list_children(self.index, directory, range.clone()).collect();
        for child in &children {
            ensure!(
                is_safe_name(child.name),
                "the index contains the invalid path {:?}",
                child.path
            );
            if child.is_directory {
                subdirectories.push((child.path, child.entry_range.clone()));
            } else if self.should_stat_files {
                self.scan_file(&directory_fd, child, scan)?;
            }
        }
        if self.should_stat_files && self.cached_fingerprints.is_empty() {
            return self.collect_unindexed_paths(directory_fd, directory, &children, scan);
        }
        let raw_stat = rustix::fs::fstat(&directory_fd)?;
        let previous_unindexed_count = scan.unindexed_paths.len();
        let fingerprint = DirectoryFingerprint::new(
            &raw_stat,
            children.iter().map(|child| child.name.as_bytes()),
        );
        if !self.cached_fingerprints.contains(&fingerprint) {
            self.collect_unindexed_paths(directory_fd, directory, &children, scan)?;
        }
        if scan.unindexed_paths.len() == previous_unindexed_count {
            scan.fully_tracked_directories.push((fingerprint, to_index_stat(&raw_stat)));
        }
        Ok(())
    }

    fn collect_unindexed_paths(
        &self,
        directory_fd: OwnedFd,
        directory: &BStr,
        children: &[DirectoryChild],
        scan: &mut WorktreeScan,
    ) -> Result<()> {
        let mut tracked_names =
            Vec::from_iter(children.iter().map(|child| self.normalize_case(child.name)));
        tracked_names.sort();
        for entry in Dir::new(directory_fd)? {
            let entry = entry?;
            let name = &*self.name_composer.compose_name(directory, entry.file_name().to_bytes());
            let is_root_git_entry = directory.is_empty() && name == b".git";
            if !(matches!(name, b"." | b"..")
                || is_root_git_entry
                || tracked_names.binary_search(&self.normalize_case(name)).is_ok())
            {
                scan.unindexed_paths.push(join_path(directory, name));
            }
        }
        Ok(())
    }

    fn scan_file(
        &self,
        parent_fd: impl AsFd,
        child: &DirectoryChild,
        scan: &mut WorktreeScan,
    ) -> Result<()> {
        let raw_stat =
            match rustix::fs::statat(parent_fd, child.name.as_bytes(), AtFlags::SYMLINK_NOFOLLOW) {
                Err(Errno::NOENT) => {
                    self.record_missing(child.entry_range.clone(), scan);
                    return Ok(());
                }
                stat_result => stat_result?,
            };
        let entry = &self.index.entries()[child.entry_range.start];
        let Some(mode) = self.mode_support.resolve_mode(raw_stat.st_mode, Some(entry.mode)) else {
            scan.type_conflicts.push(child.path.into());
            self.record_missing(child.entry_range.clone(), scan);
            return Ok(());
        };
        let stat = to_index_stat(&raw_stat);
        let is_unmodified = mode == entry.mode
            && mode != Mode::COMMIT
            && index::is_staged(entry)
            && is_same_stat(&stat, &entry.stat)
            && !index::is_racy(self.index, &stat)
            // git sets the size of a racily clean entry to 0 when it detects a modification.
            && (stat.size != 0 || entry.id.is_empty_blob());
        if !is_unmodified {
            scan.candidates.push(MaybeModified {
                entry_index: child.entry_range.start,
                mode,
                stat,
            });
        }
        Ok(())
    }

    fn record_missing(&self, entry_range: Range<usize>, scan: &mut WorktreeScan) {
        scan.missing_indices.extend(
            entry_range
                .filter(|entry_index| !index::is_skipped(&self.index.entries()[*entry_index])),
        );
    }

    fn normalize_case<'n>(&self, name: &'n [u8]) -> std::borrow::Cow<'n, [u8]> {
        match self.case {
            Case::Sensitive => name.into(),
            Case::Fold => name.to_ascii_lowercase().into(),
        }
    }
}

/// Converts `raw_stat` to index stat data, which stores the low 32 bits of each field.
#[allow(clippy::unnecessary_cast, reason = "the widths differ between systems")]
pub(super) fn to_index_stat(raw_stat: &rustix::fs::Stat) -> Stat {
    Stat {
        mtime: Time { secs: raw_stat.st_mtime as u32, nsecs: raw_stat.st_mtime_nsec as u32 },
        ctime: Time { secs: raw_stat.st_ctime as u32, nsecs: raw_stat.st_ctime_nsec as u32 },
        dev: raw_stat.st_dev as u32,
        ino: raw_stat.st_ino as u32,
        uid: raw_stat.st_uid,
        gid: raw_stat.st_gid,
        size: raw_stat.st_size as u32,
    }
}

fn is_same_stat(left: &Stat, right: &Stat) -> bool {
    (left.mtime, left.ctime, left.ino, left.size)
        == (right.mtime, right.ctime, right.ino, right.size)
}
