//! Fixtures for the git layer's tests: a repository handle that ignores global configuration, and
//! seeded random edits to a checkout.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use git_team::git::{Checkout, Head, Repo};
use git_team::model::oid::Oid;
use git_team::model::path::RepoPath;
use git_team::model::strand::name::Branch;

use crate::support::env::{TestDirectory, TestEnv};

/// Opens the repository at `directory` without global configuration, after setting a local
/// identity.
pub fn open_repo(directory: &TestDirectory) -> Repo {
    directory
        .run_shell("git config user.name Test && git config user.email test@example.com")
        .assert_success();
    Repo::open_isolated(&directory.path).unwrap()
}

pub fn parse_oid(hex: impl AsRef<str>) -> Oid {
    hex.as_ref().trim().parse().unwrap()
}

pub fn rev_parse(directory: &TestDirectory, revision: &str) -> Oid {
    parse_oid(directory.run_git(["rev-parse", revision]))
}

pub fn paths_to_strings(paths: Vec<RepoPath>) -> Vec<String> {
    paths.iter().map(|path| path.as_bstr().to_string()).collect()
}

/// Adds a worktree on a new branch `name`, using the git layer under test.
pub fn add_linked_worktree<'a>(
    env: &'a TestEnv,
    repo: &Repo,
    name: &str,
) -> (Checkout, TestDirectory<'a>) {
    env.get_directory(repo.main_dir()).run_git(["branch", name]);
    let directory = env.get_directory(env.root.join(name));
    (repo.add_checkout(&directory.path, &Head::Branch(Branch::new(name))).unwrap(), directory)
}

/// Returns the paths that `git status` reports, sorted.
pub fn list_git_status_paths(directory: &TestDirectory) -> Vec<String> {
    let output = directory
        .run_shell("git --no-optional-locks status --porcelain -z -uall --no-renames")
        .assert_success();
    let mut paths: Vec<_> = output.stdout.split_terminator('\0').map(|line| &line[3..]).collect();
    paths.sort();
    paths.dedup();
    paths.into_iter().map(Into::into).collect()
}

/// Returns the tree that `git add -A` would stage, computed in a copy of the index.
pub fn write_git_snapshot(directory: &TestDirectory) -> Oid {
    let script = r#"cp -p "$(git rev-parse --git-path index)" "$TMPDIR/index" &&
        export GIT_INDEX_FILE="$TMPDIR/index" && git add -A && git write-tree"#;
    parse_oid(directory.run_shell(script).assert_success().stdout)
}

/// A small set of names, so that file and directory paths often collide.
const PATH_COMPONENTS: &[&str] = &["a", "b", "a.b", "a-b", "c d", "é", "x.log"];

pub struct RandomEditor {
    pub rng: fastrand::Rng,
}

impl RandomEditor {
    pub fn new(seed: u64) -> Self {
        Self { rng: fastrand::Rng::with_seed(seed) }
    }

    pub fn generate_path(&mut self) -> String {
        let depth = self.rng.usize(1..=3);
        let components: Vec<_> =
            (0..depth).map(|_| PATH_COMPONENTS[self.rng.usize(..PATH_COMPONENTS.len())]).collect();
        components.join("/")
    }

    pub fn generate_text(&mut self) -> String {
        (0..12).map(|_| format!("line {:016x}\n", self.rng.u64(..))).collect()
    }

    /// Applies `count` random edits: content and mode changes, deletions, renames, symlinks and new
    /// files.
    pub fn apply_edits(&mut self, directory: &TestDirectory, count: usize) {
        for _ in 0..count {
            let existing_path = self.rng.choice(list_paths_recursively(directory, ""));
            match (self.rng.u8(..12), existing_path.map(|path| directory.path.join(path))) {
                (0..=3, Some(file)) if !file.is_symlink() && file.is_file() => {
                    // The size is unchanged, so only the timestamps reveal the edit.
                    let mut content = fs::read(&file).unwrap();
                    let offset = self.rng.usize(..12) * 22 + 5;
                    content[offset..offset + 8].fill_with(|| self.rng.lowercase() as u8);
                    fs::write(file, content).unwrap();
                }
                (4, Some(file)) if !file.is_symlink() && file.is_file() => {
                    let mode = file.metadata().unwrap().permissions().mode() ^ 0o111;
                    fs::set_permissions(file, fs::Permissions::from_mode(mode)).unwrap();
                }
                (5, Some(path)) => remove_path(&path),
                (6 | 7, Some(source)) => {
                    let temporary_path = directory.path.join("aside");
                    fs::rename(source, &temporary_path).unwrap();
                    fs::rename(temporary_path, self.prepare_vacant_path(directory)).unwrap();
                }
                (8, _) => {
                    symlink(format!("to-{}", self.rng.u32(..)), self.prepare_vacant_path(directory))
                        .unwrap()
                }
                _ => fs::write(self.prepare_vacant_path(directory), self.generate_text()).unwrap(),
            }
        }
    }

    /// Returns a random path, after creating its parent directories and deleting anything at the
    /// path.
    fn prepare_vacant_path(&mut self, directory: &TestDirectory) -> std::path::PathBuf {
        let mut path = directory.path.clone();
        for name in self.generate_path().split('/') {
            if path.is_symlink() || !path.is_dir() {
                remove_path(&path);
                fs::create_dir(&path).unwrap();
            }
            path.push(name);
        }
        remove_path(&path);
        path
    }
}

fn remove_path(path: &std::path::Path) {
    let _ = fs::remove_file(path).or_else(|_| fs::remove_dir_all(path));
}

/// Returns every file and directory under `prefix` except dotfiles, sorted.
pub fn list_paths_recursively(directory: &TestDirectory, prefix: &str) -> Vec<String> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(directory.path.join(prefix)).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        if !name.starts_with('.') {
            if entry.file_type().unwrap().is_dir() {
                paths.extend(list_paths_recursively(directory, &format!("{prefix}{name}/")));
            }
            paths.push(format!("{prefix}{name}"));
        }
    }
    paths.sort();
    paths
}
