//! Copies the compiled dependencies of a Cargo project into a new strand, from the checkout that has
//! the most of them. Cargo checks each against its fingerprint, and compiles the project's own
//! packages, whose artifacts contain their path.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Result;

use super::cargo::{list_local_packages, list_subdirectories};
use super::record::{CheckoutRecord, resolve_in_checkout};
use super::{GateRunner, sharing};
use crate::git::Checkout;
use crate::model::change::TreeEntry;
use crate::sys::fs::{file, trash};
use crate::sys::parallel;

/// The most recently built checkouts that are considered as a source.
const MAX_SOURCE_COUNT: usize = 8;
/// A long-lived target directory has many obsolete units, so only the newest are copied.
const MAX_COPIED_BYTES: u64 = 4 << 30;

const BUILD_DIRECTORY: &str = "debug/build";
/// The files by which a target directory is recognized as a build cache.
const MARKER_FILES: &[&str] = &[".rustc_info.json", "CACHEDIR.TAG"];

/// One compilation or build script run, in `debug/build/PACKAGE/HASH`.
struct Unit {
    /// The directories and files, relative to the target directory. Parents come first.
    directories: Vec<PathBuf>,
    files: Vec<PathBuf>,
    byte_count: u64,
    completion_time: SystemTime,
}

impl GateRunner<'_> {
    /// Copies compiled dependencies to each Cargo workspace among `manifests` that has no target
    /// directory in `checkout`. Does so only once for a checkout.
    pub(super) fn copy_cargo_dependencies(
        &self,
        checkout: &Checkout,
        manifests: &[TreeEntry],
    ) -> Result<()> {
        let paths = manifests.iter().map(|entry| entry.path.as_path());
        let target_paths: BTreeSet<_> = paths
            .filter(|path| path.ends_with("Cargo.lock") || *path == Path::new("Cargo.toml"))
            .map(|path| path.with_file_name("target"))
            .collect();
        if target_paths.is_empty() || CheckoutRecord::load(checkout).has_cargo_dependencies {
            return Ok(());
        }
        CheckoutRecord::update(checkout, |record| record.has_cargo_dependencies = true)?;
        let checkouts = self.repo.list_registered_checkouts()?;
        // An agent's edit to a dependency's source could be compiled into its strand's artifacts.
        let source_checkouts = checkouts.iter().filter(|source| !sharing::has_run_job(source));
        let source_roots =
            BTreeSet::from_iter(source_checkouts.map(Checkout::path).chain([self.repo.main_dir()]));
        for target_path in target_paths {
            let destination = resolve_in_checkout(checkout, &target_path);
            let Some(destination) = destination.filter(|path| path.symlink_metadata().is_err())
            else {
                continue;
            };
            let sources = source_roots.iter().map(|root| root.join(&target_path)).collect();
            let list_packages = || list_local_packages(checkout.path(), manifests);
            if let Err(error) = self.copy_from_best_source(sources, &destination, list_packages) {
                tracing::debug!("no compiled dependencies were copied: {error:#}");
                trash::discard(self.worktree_root, &destination)?;
            }
        }
        Ok(())
    }

    fn copy_from_best_source(
        &self,
        mut sources: Vec<PathBuf>,
        destination: &Path,
        list_local_packages: impl Fn() -> BTreeSet<String>,
    ) -> Result<()> {
        let read_build_time = |source: &PathBuf| {
            source.join("debug").metadata().and_then(|data| data.modified()).ok()
        };
        sources.retain(|source| source.join(BUILD_DIRECTORY).is_dir() && !source.is_symlink());
        sources.sort_by_cached_key(read_build_time);
        let mut best_source = None;
        let mut best_score = 0;
        for source in sources.iter().rev().take(MAX_SOURCE_COUNT) {
            let Some(build_lock) = try_lock_build(source) else { continue };
            // A library may not commit its lockfile.
            let lockfiles = [destination, source].map(|path| path.with_file_name("Cargo.lock"));
            let packages = lockfiles.iter().find_map(|path| list_locked_packages(path));
            let packages = &packages.unwrap_or_default() - &list_local_packages();
            let score = packages.iter().filter(|package| is_compiled(source, package)).count();
            if score > best_score {
                best_score = score;
                best_source = Some((source, packages, build_lock));
            }
        }
        let Some((source, packages, _build_lock)) = best_source else { return Ok(()) };
        (self.on_activity)("copying the compiled dependencies");
        copy_units(source, destination, &packages)
    }
}

/// Takes Cargo's lock on the profile in `target`. Returns `None` while a build is running there.
fn try_lock_build(target: &Path) -> Option<File> {
    let lock_path = target.join("debug/.cargo-build-lock");
    let lock_file = lock_path.is_file().then(|| File::open(lock_path).ok())??;
    lock_file.try_lock_shared().is_ok().then_some(lock_file)
}

/// Returns the names of the registry and git packages in the lockfile at `path`.
fn list_locked_packages(path: &Path) -> Option<BTreeSet<String>> {
    let lockfile: toml::Table =
        String::from_utf8(file::read_regular_file(path)?).ok()?.parse().ok()?;
    let packages = lockfile.get("package")?.as_array()?.iter();
    let names = packages
        .filter(|package| package.get("source").is_some())
        .filter_map(|package| package.get("name")?.as_str());
    Some(names.filter(|name| !name.contains(['/', '.'])).map(str::to_owned).collect())
}

fn list_unit_directories(target: &Path, package: &str) -> Vec<PathBuf> {
    list_subdirectories(&target.join(BUILD_DIRECTORY).join(package))
}

/// Returns true if `target` has a library of `package`. `cargo check` writes only its metadata.
fn is_compiled(target: &Path, package: &str) -> bool {
    let is_library = |path: PathBuf| {
        ["rlib", "so", "dylib"].iter().any(|extension| path.extension() == Some(extension.as_ref()))
    };
    let units = list_unit_directories(target, package);
    let mut outputs = units.iter().flat_map(|unit| fs::read_dir(unit.join("out"))).flatten();
    outputs.any(|entry| entry.is_ok_and(|entry| is_library(entry.path())))
}

fn copy_units(source: &Path, destination: &Path, packages: &BTreeSet<String>) -> Result<()> {
    let directories = packages.iter().flat_map(|package| list_unit_directories(source, package));
    let mut units = Vec::from_iter(directories.filter_map(|path| scan_unit(source, &path)));
    units.sort_by_key(|unit| std::cmp::Reverse(unit.completion_time));
    let mut total_bytes = 0;
    units.retain(|unit| {
        total_bytes += unit.byte_count;
        total_bytes <= MAX_COPIED_BYTES
    });
    fs::create_dir(destination)?;
    for name in MARKER_FILES.iter().filter(|name| source.join(name).is_file()) {
        file::copy_with_mtime(&source.join(name), &destination.join(name))?;
    }
    let results = parallel::map(&units, &(), |_, unit| {
        unit.directories.iter().try_for_each(|path| fs::create_dir_all(destination.join(path)))?;
        let copy_file =
            |path: &PathBuf| file::copy_with_mtime(&source.join(path), &destination.join(path));
        unit.files.iter().try_for_each(copy_file)
    });
    Ok(results.into_iter().collect::<Result<(), _>>()?)
}

/// Returns the unit in `directory`, unless it is incomplete, has a symlink, or has an output that was
/// modified after Cargo wrote the fingerprint.
fn scan_unit(target: &Path, directory: &Path) -> Option<Unit> {
    let (mut directories, mut files) = (Vec::new(), Vec::new());
    let (mut completion_time, mut output_time) = (None, None);
    let mut byte_count = 0;
    let fingerprint_directory = directory.join("fingerprint");
    let mut pending_paths = vec![directory.to_owned()];
    while let Some(path) = pending_paths.pop() {
        let metadata = path.symlink_metadata().ok()?;
        let relative_path = path.strip_prefix(target).ok()?.to_owned();
        if metadata.is_dir() {
            for entry in fs::read_dir(&path).ok()? {
                pending_paths.push(entry.ok()?.path());
            }
            directories.push(relative_path);
            continue;
        }
        let mtime = Some(metadata.modified().ok().filter(|_| metadata.is_file())?);
        let is_fingerprint = path.starts_with(&fingerprint_directory);
        let latest_time = if is_fingerprint { &mut completion_time } else { &mut output_time };
        *latest_time = mtime.max(*latest_time);
        byte_count += metadata.len();
        files.push((is_fingerprint, relative_path));
    }
    // The fingerprint is copied last, so Cargo rebuilds a unit whose copy was interrupted.
    files.sort();
    let files = files.into_iter().map(|(_, path)| path).collect();
    let completion_time = completion_time.filter(|_| output_time <= completion_time)?;
    Some(Unit { directories, files, byte_count, completion_time })
}
