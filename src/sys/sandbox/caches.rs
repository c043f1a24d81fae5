//! The download and build caches of well-known toolchains. Their executables and configuration
//! (`~/.cargo/bin`, `~/.cargo/config.toml`, `~/go/bin`, `~/.npmrc`) are never included.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use super::pnpm::{self, PNPM_CACHE_LOCATION, PNPM_PROGRAMS};
use crate::sys::env;

/// The programs that use a cache, its candidate locations, and its writable entries.
///
/// The first location whose variable is set is used. `$CACHE` is the user's cache directory. An
/// entry that ends in `/` is a directory, and an empty entry list means the whole cache.
type Cache = (&'static str, &'static str, &'static str);

/// The caches from which their programs install packages, and the installers themselves.
const PACKAGE_CACHES: &[Cache] = &[
    ("cargo", "$CARGO_HOME ~/.cargo", "registry/ git/ .package-cache .package-cache-mutate"),
    ("npm", "$npm_config_cache $NPM_CONFIG_CACHE ~/.npm", ""),
    ("yarn", "$YARN_CACHE_FOLDER $CACHE/yarn", ""),
    ("yarn", "$YARN_GLOBAL_FOLDER ~/.yarn/berry", ""),
    ("bun", "$BUN_INSTALL_CACHE_DIR $BUN_INSTALL/install/cache ~/.bun/install/cache", ""),
    ("pip python3", "$PIP_CACHE_DIR $CACHE/pip", ""),
    // The auto-detected setup command installs uv into the checkout if uv is not on `PATH`.
    ("uv python3", "$UV_CACHE_DIR $CACHE/uv", ""),
    ("corepack pnpm yarn", "$COREPACK_HOME $CACHE/node/corepack", ""),
    (PNPM_PROGRAMS, PNPM_CACHE_LOCATION, ""),
    ("uv python3", "$UV_PYTHON_INSTALL_DIR $DATA/uv/python", ""),
    ("poetry", "$POETRY_CACHE_DIR $CACHE/pypoetry", ""),
    ("pdm", "$PDM_CACHE_DIR $CACHE/pdm", ""),
    ("go", "$GOMODCACHE $GOPATH/pkg/mod ~/go/pkg/mod", ""),
    ("dotnet", "$NUGET_PACKAGES ~/.nuget/packages", ""),
    ("composer", "$COMPOSER_CACHE_DIR $CACHE/composer", ""),
];

const TOOL_CACHES: &[Cache] = &[
    ("sccache", "$SCCACHE_DIR $CACHE/sccache", ""),
    ("ccache", "$CCACHE_DIR $CACHE/ccache", ""),
    ("npm", "$CACHE/node-gyp", ""),
    ("npm python3", "$PLAYWRIGHT_BROWSERS_PATH $CACHE/ms-playwright", ""),
    ("npm", "$CACHE/prisma", ""),
    ("npm", "$CACHE/standard", ""),
    ("npm", "$CACHE/semistandard", ""),
    ("npm", "$CACHE/ts-standard", ""),
    ("bundle rubocop", "$RUBOCOP_CACHE_ROOT/rubocop_cache $CACHE/rubocop_cache", ""),
    ("npm", "$CYPRESS_CACHE_FOLDER $CACHE/Cypress", ""),
    ("npm", "$electron_config_cache $CACHE/electron", ""),
    ("npm", "$PUPPETEER_CACHE_DIR ~/.cache/puppeteer", ""),
    ("deno", "$DENO_DIR $CACHE/deno", ""),
    ("pre-commit uv python3", "$PRE_COMMIT_HOME $CACHE/pre-commit", ""),
    ("prek", "$PREK_HOME $CACHE/prek", ""),
    // The programs that mise installs are on the user's `PATH`, and its state also records trust.
    ("mise", "$MISE_CACHE_DIR $CACHE/mise", ""),
    ("mise", "$MISE_STATE_DIR $XDG_STATE_HOME/mise ~/.local/state/mise", "tracked-configs/"),
    ("go", "$GOCACHE $CACHE/go-build", ""),
    ("go", "$GOPATH ~/go", "pkg/sumdb/"),
    ("golangci-lint", "$GOLANGCI_LINT_CACHE $CACHE/golangci-lint", ""),
    ("staticcheck", "$STATICCHECK_CACHE $CACHE/staticcheck", ""),
    ("mvn java", "~/.m2", "repository/ wrapper/"),
    (
        "gradle java",
        "$GRADLE_USER_HOME ~/.gradle",
        "caches/ daemon/ native/ workers/ wrapper/ .tmp/",
    ),
    ("zig", "$ZIG_GLOBAL_CACHE_DIR $CACHE/zig", ""),
];

/// The caches that tools keep elsewhere on macOS.
const MACOS_CACHES: &[Cache] = &[
    ("sccache", "~/Library/Caches/Mozilla.sccache", ""),
    ("ccache", "~/Library/Caches/ccache", ""),
    ("npm", "~/Library/Caches/node-gyp", ""),
    ("npm python3", "~/Library/Caches/ms-playwright", ""),
    ("npm", "~/Library/Caches/Cypress", ""),
    ("npm", "~/Library/Caches/electron", ""),
    (PNPM_PROGRAMS, "~/Library/Caches/pnpm", ""),
    ("mise", "~/Library/Caches/mise", ""),
    ("yarn", "~/Library/Caches/Yarn", ""),
    ("deno", "~/Library/Caches/deno", ""),
    ("python3 pip", "~/Library/Caches/pip", ""),
    ("poetry", "~/Library/Caches/pypoetry", ""),
    ("pdm", "~/Library/Caches/pdm", ""),
    ("go", "~/Library/Caches/go-build", ""),
    ("golangci-lint", "~/Library/Caches/golangci-lint", ""),
    ("staticcheck", "~/Library/Caches/staticcheck", ""),
    ("composer", "~/Library/Caches/composer", ""),
    ("swift", "~/Library/Caches/org.swift.swiftpm", ""),
];

/// The caches to which a job's writes are kept. The others get an overlay, where that is possible.
#[derive(Debug, Clone)]
pub(super) enum SharedCaches {
    None,
    All,
    /// All except the packages that this setup command installs.
    ExceptInstalledBy(String),
}

impl SharedCaches {
    /// Returns the caches whose changes are discarded when the job ends.
    pub fn list_private_paths(&self) -> Vec<PathBuf> {
        match self {
            Self::None => prepare_cache_paths().to_vec(),
            Self::All => Vec::new(),
            Self::ExceptInstalledBy(setup) => {
                let words = setup.split(|character: char| !character.is_ascii_alphabetic());
                let words = Vec::from_iter(words);
                let is_installer =
                    |programs: &str| programs.split(' ').any(|program| words.contains(&program));
                prepare_paths(PACKAGE_CACHES.iter(), is_installer)
            }
        }
    }
}

/// Returns the cache paths of the toolchains on `PATH`. Creates missing ones, because a sandboxed
/// job could not.
pub fn prepare_cache_paths() -> &'static [PathBuf] {
    static CACHE_PATHS: LazyLock<Vec<PathBuf>> = LazyLock::new(|| {
        let has_library = env::expand_home("~/Library/Caches").is_dir();
        let macos_caches = MACOS_CACHES.iter().filter(|_| has_library);
        let caches = PACKAGE_CACHES.iter().chain(TOOL_CACHES).chain(macos_caches);
        prepare_paths(caches, is_any_installed)
    });
    &CACHE_PATHS
}

/// Returns the paths of the `caches`, and of pnpm's store, whose programs satisfy `is_selected`.
fn prepare_paths<'a>(
    caches: impl Iterator<Item = &'a Cache>,
    is_selected: impl Fn(&str) -> bool,
) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for (programs, locations, entries) in caches {
        if is_selected(programs)
            && let Some(root) = locations.split(' ').find_map(expand_location)
        {
            paths.extend(entries.split(' ').filter_map(|name| create_cache_entry(&root, name)));
        }
    }
    if is_selected(PNPM_PROGRAMS) {
        paths.extend(pnpm::find_store().and_then(|store| create_cache_entry(&store, "")));
    }
    paths
}

fn is_any_installed(programs: &str) -> bool {
    programs.split(' ').any(|program| which::which(program).is_ok())
}

/// Expands each of the `locations`, which are separated by whitespace. See [`expand_location`].
pub fn list_locations(locations: &str) -> impl Iterator<Item = PathBuf> {
    locations.split_whitespace().filter_map(expand_location)
}

/// Expands the first component of `location`: `~`, a variable, or the user's `$CACHE`, `$CONFIG`,
/// `$DATA` or `$LIBRARY` directory. Returns `None` if the variable is not an absolute path.
fn expand_location(location: &str) -> Option<PathBuf> {
    let (prefix, relative_path) = location.split_once('/').unwrap_or((location, ""));
    let root = match prefix {
        "~" => env::get_home_dir()?,
        "$CACHE" => expand_location("$XDG_CACHE_HOME").or_else(|| expand_location("~/.cache"))?,
        "$CONFIG" => {
            expand_location("$XDG_CONFIG_HOME").or_else(|| expand_location("~/.config"))?
        }
        "$DATA" => {
            expand_location("$XDG_DATA_HOME").or_else(|| expand_location("~/.local/share"))?
        }
        "$LIBRARY" => expand_location("~/Library/Application Support")?,
        "" => "/".into(),
        variable => std::env::split_paths(&env::get_var(&variable[1..])?).next()?,
    };
    // Joining an empty path would append a slash, which the path of a file must not have.
    root.is_absolute()
        .then(|| if relative_path.is_empty() { root } else { root.join(relative_path) })
}

fn create_cache_entry(root: &Path, name: &str) -> Option<PathBuf> {
    let path = root.join(name);
    if name.is_empty() || name.ends_with('/') {
        fs::create_dir_all(&path).ok()?;
    } else {
        File::options().create(true).append(true).open(&path).ok()?;
    }
    path.canonicalize().ok()
}
