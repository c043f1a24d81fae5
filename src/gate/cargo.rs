//! Removes the build script outputs of a project's own packages. Cargo does not empty `OUT_DIR`
//! before it reruns a build script, so a file that the script no longer writes would remain.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use crate::model::change::TreeEntry;
use crate::sys::fs::file;

/// Returns the names of the packages that the manifests among `entries` define, and of the path
/// dependencies in the lockfiles.
pub(super) fn list_local_packages(checkout: &Path, entries: &[TreeEntry]) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for path in entries.iter().map(|entry| entry.path.as_path()) {
        if !path.ends_with("Cargo.toml") && !path.ends_with("Cargo.lock") {
            continue;
        }
        let bytes = file::read_regular_file(&checkout.join(path)).unwrap_or_default();
        let table = String::from_utf8_lossy(&bytes).parse::<toml::Table>().unwrap_or_default();
        let packages = match table.get("package") {
            Some(toml::Value::Array(packages)) => &packages[..],
            Some(package) => std::slice::from_ref(package),
            None => continue,
        };
        let local_packages = packages.iter().filter(|package| package.get("source").is_none());
        names.extend(
            local_packages.filter_map(|package| Some(package.get("name")?.as_str()?.to_owned())),
        );
    }
    names
}

/// Removes the build script runs of `packages` from `profile_directory`, such as `target/debug`.
pub(super) fn remove_build_script_outputs(
    profile_directory: &Path,
    packages: &BTreeSet<String>,
) -> io::Result<()> {
    for directory in list_subdirectories(&profile_directory.join("build")) {
        let name = directory.file_name().unwrap_or_default().to_string_lossy();
        if packages.contains(name.as_ref()) {
            // Since Cargo 1.100, `build/PACKAGE/HASH` contains a unit and its fingerprint.
            for unit_directory in list_subdirectories(&directory) {
                if unit_directory.join("run").is_dir() {
                    file::remove(&unit_directory)?;
                }
            }
        } else if name.rsplit_once('-').is_some_and(|(package, _)| packages.contains(package))
            && directory.join("out").is_dir()
        {
            // Earlier versions use `build/PACKAGE-HASH` and `.fingerprint/PACKAGE-HASH`.
            let fingerprint_root = profile_directory.join(".fingerprint");
            if !fingerprint_root.is_symlink() {
                file::remove(&fingerprint_root.join(name.as_ref()))?;
            }
            file::remove(&directory)?;
        }
    }
    Ok(())
}

/// Returns the subdirectories of `directory`. Symlinks are not followed.
pub(super) fn list_subdirectories(directory: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_type().is_ok_and(|file_type| file_type.is_dir()))
        .filter(|_| !directory.is_symlink())
        .map(|entry| entry.path())
        .collect()
}
