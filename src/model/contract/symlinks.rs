//! Resolves paths in the files of one commit, following symlinks as the kernel does.

use anyhow::Result;

use crate::model::files::FileReader;

/// The maximum number of symlinks in one path, as on Linux.
const MAX_SYMLINK_COUNT: usize = 40;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct PathResolution {
    /// The symlinks that were followed, in order.
    pub symlinks: Vec<String>,
    /// The resolved path, which may not exist, or `None` if it is outside the repository. For a
    /// symlink loop, this is a symlink in the loop.
    pub path: Option<String>,
}

/// Resolves `path`, which is relative to the root of `files`.
pub fn resolve_path(files: &dyn FileReader, path: &str) -> Result<PathResolution> {
    let mut pending_names: Vec<String> = path.rsplit('/').map(str::to_owned).collect();
    let mut resolved_names = Vec::new();
    let mut symlinks = Vec::new();
    while let Some(name) = pending_names.pop() {
        match name.as_str() {
            "" | "." => {}
            ".." if resolved_names.is_empty() => {
                return Ok(PathResolution { symlinks, path: None });
            }
            ".." => drop(resolved_names.pop()),
            _ => {
                resolved_names.push(name);
                let prefix = resolved_names.join("/");
                let Some(target) = files.read_link(&prefix)? else { continue };
                if symlinks.len() == MAX_SYMLINK_COUNT {
                    break;
                }
                symlinks.push(prefix);
                if target.starts_with('/') {
                    return Ok(PathResolution { symlinks, path: None });
                }
                resolved_names.pop();
                pending_names.extend(target.rsplit('/').map(str::to_owned));
            }
        }
    }
    Ok(PathResolution { symlinks, path: Some(resolved_names.join("/")) })
}
