//! Identifies, by name, the files that a build can regenerate. Any other file may be the user's
//! only copy.

/// Names that are always the output of a tool, in any directory.
const OUTPUT_NAMES: &[&str] = &[
    ".DS_Store",
    ".coverage",
    ".eslintcache",
    ".hypothesis",
    ".mypy_cache",
    ".next",
    ".nuxt",
    ".nyc_output",
    ".parcel-cache",
    ".pytest_cache",
    ".ruff_cache",
    ".svelte-kit",
    ".turbo",
    "__pycache__",
    "htmlcov",
    "node_modules",
];

const OUTPUT_EXTENSIONS: &[&str] = &[".class", ".o", ".pyc", ".tsbuildinfo"];

/// Names that are build output only if one of the listed manifests is in the same directory.
const OUTPUT_MANIFESTS: &[(&str, &[&str])] = &[
    ("Cargo.lock", &["Cargo.toml"]),
    ("build", &["CMakeLists.txt", "build.gradle", "build.gradle.kts", "package.json", "setup.py"]),
    ("coverage", &["package.json"]),
    ("dist", &["package.json", "pyproject.toml", "setup.py"]),
    ("target", &["Cargo.toml", "pom.xml"]),
];

/// Returns true if the entry `name` is build output. `has_sibling` tests whether a file with the
/// given name is in the same directory.
pub fn is_build_output(name: &str, has_sibling: impl Fn(&str) -> bool) -> bool {
    OUTPUT_NAMES.contains(&name)
        || OUTPUT_EXTENSIONS.iter().any(|extension| name.ends_with(extension))
        || OUTPUT_MANIFESTS.iter().any(|(output_name, manifests)| {
            *output_name == name && manifests.iter().any(|manifest| has_sibling(manifest))
        })
}

/// The size from which a program or module in a virtual environment is not a generated script.
const MIN_BINARY_BYTES: u64 = 256 << 10;

/// Returns true if the file at `path` is part of an installed package. Tools replace such a file,
/// but write in place to their metadata and to generated code, as in `node_modules/.prisma`.
pub fn is_linkable_dependency(path: &str, byte_count: u64) -> bool {
    let find_suffix = |directory: &str| {
        let (prefix, suffix) = path.rsplit_once(directory)?;
        (prefix.is_empty() || prefix.ends_with('/')).then_some(suffix)
    };
    let is_binary = byte_count >= MIN_BINARY_BYTES;
    match (find_suffix("node_modules/"), find_suffix("site-packages/")) {
        (Some(suffix), _) => suffix.contains('/') && !suffix.starts_with('.'),
        (None, Some(suffix)) => suffix.contains('/') || is_binary,
        (None, None) => path.contains("venv/bin/") && is_binary,
    }
}

/// File names with which a tool marks a directory that it generated.
pub const CACHE_MARKER_FILES: &[&str] = &[
    "CACHEDIR.TAG",
    ".rustc_info.json",
    "pyvenv.cfg",
    ".package-lock.json",
    ".modules.yaml",
    ".yarn-integrity",
    ".yarn-state.yml",
];

const VIRTUAL_ENVIRONMENT_ENTRIES: &[&str] = &[
    ".lock",
    "CACHEDIR.TAG",
    "bin",
    "etc",
    "include",
    "lib",
    "lib64",
    "man",
    "pyvenv.cfg",
    "share",
];

const CARGO_TARGET_ENTRIES: &[&str] =
    &[".future-incompat-report.json", ".rustc_info.json", "CACHEDIR.TAG", "doc", "package", "tmp"];

/// Returns true if a tool generates every entry of a cache directory named `directory_name`.
pub fn is_fully_generated(directory_name: &str) -> bool {
    ["node_modules", ".tox", ".nox", ".gradle"].contains(&directory_name)
        || directory_name.ends_with(".egg-info")
}

/// Returns true if a tool generated the entry `entry_name` of the directory `directory_name`.
/// `has_path` tests whether a path relative to that directory exists. A marker file alone does not
/// make the other entries generated, since they may be source.
pub fn is_cache_entry(
    directory_name: &str,
    entry_name: &str,
    is_directory: bool,
    has_path: impl Fn(&str) -> bool,
) -> bool {
    if directory_name == "__pycache__" {
        return entry_name.contains(".pyc");
    }
    let has_cache_name = ["target", "venv", ".venv", ".build"].contains(&directory_name)
        || (directory_name.starts_with('.') && directory_name.contains("cache"));
    let has_generated_name =
        is_directory || entry_name.starts_with('.') || CACHE_MARKER_FILES.contains(&entry_name);
    if has_cache_name && has_generated_name && CACHE_MARKER_FILES.iter().any(|name| has_path(name))
    {
        return true;
    }
    if VIRTUAL_ENVIRONMENT_ENTRIES.contains(&entry_name)
        && has_path("pyvenv.cfg")
        && has_path("bin/python")
    {
        return true;
    }
    let is_cargo_entry = CARGO_TARGET_ENTRIES.contains(&entry_name);
    (is_cargo_entry || is_directory)
        && has_path(".rustc_info.json")
        && (is_cargo_entry
            || has_path(&format!("{entry_name}/.cargo-lock"))
            || has_path(&format!("{entry_name}/CACHEDIR.TAG")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn is_cache_entry_excludes_source_beside_a_marker() {
        let cases = [
            ("service", "app.py", false, "pyvenv.cfg bin/python", false),
            ("service", "tests", true, "pyvenv.cfg bin/python", false),
            ("service", "bin", true, "pyvenv.cfg bin/python", true),
            ("service", "lib", true, "pyvenv.cfg", false),
            (".venv", "lib", true, "pyvenv.cfg", true),
            (".venv", "app.py", false, "pyvenv.cfg", false),
            ("target", "debug", true, "CACHEDIR.TAG", true),
            ("target", "debug", true, "", false),
            ("out", "debug", true, ".rustc_info.json debug/.cargo-lock", true),
            ("out", "src", true, ".rustc_info.json", false),
            ("data", "raw", true, "CACHEDIR.TAG", false),
            ("__pycache__", "app.cpython-314.pyc", false, "", true),
            ("__pycache__", "notes.txt", false, "", false),
        ];
        for (directory_name, entry_name, is_directory, paths, expected) in cases {
            let has_path = |path: &str| paths.split(' ').any(|existing_path| existing_path == path);
            let actual = is_cache_entry(directory_name, entry_name, is_directory, has_path);
            assert_eq!(actual, expected, "{directory_name}/{entry_name}");
        }
    }

    #[test]
    fn is_build_output_matches_only_known_names() {
        let cases = [
            ("main.pyc", "", true),
            (".next", "", true),
            ("dist", "package.json", true),
            ("dist", "README.md", false),
            ("build", "Cargo.toml", false),
            (".env", "package.json", false),
            ("dev.sqlite3", "setup.py", false),
        ];
        for (name, sibling, expected) in cases {
            assert_eq!(is_build_output(name, |file_name| file_name == sibling), expected, "{name}");
        }
    }
}
