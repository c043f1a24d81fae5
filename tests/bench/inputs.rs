//! Creates the repositories that the benchmark measures.

use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::Stdio;

use crate::support::env::TestEnv;

pub const NO_GATES_CONFIG: (&str, &str) = (".team/config.toml", "no_gates = true\n");

pub fn format_source_path(file_index: usize) -> String {
    format!("src/part{}/unit{}/file{file_index}.py", file_index / 1000, file_index / 20 % 50)
}

/// Generates `file_count` source files and `commit_count` commits. Each commit after the first
/// changes one file.
pub fn generate_repository(file_count: usize, commit_count: usize) -> TestEnv {
    let env = TestEnv::new();
    let mut command = env.get_main_checkout().build_command("git");
    let mut importer =
        command.args(["fast-import", "--quiet"]).stdin(Stdio::piped()).spawn().unwrap();
    let mut stream = BufWriter::new(importer.stdin.take().unwrap());
    for commit_index in 0..commit_count {
        let timestamp = 1_600_000_000 + commit_index * 60;
        let header =
            format!("committer Test <test@example.com> {timestamp} +0000\ndata 7\nChange\n");
        write!(stream, "commit refs/heads/main\n{header}").unwrap();
        let mut write_file = |path: &str, content: &str| {
            writeln!(stream, "M 100644 inline {path}\ndata {}\n{content}", content.len()).unwrap();
        };
        let generate_source = |file_index| {
            format!("def job_{file_index}(value):\n    return value + {commit_index}\n\n")
                .repeat(30)
        };
        if commit_index == 0 {
            write_file(NO_GATES_CONFIG.0, NO_GATES_CONFIG.1);
            for file_index in 0..file_count {
                write_file(&format_source_path(file_index), &generate_source(file_index));
            }
        } else {
            write_file(
                &format_source_path(commit_index % file_count),
                &generate_source(commit_index % file_count),
            );
        }
    }
    drop(stream);
    assert!(importer.wait().unwrap().success());
    env.get_main_checkout().run_git(["reset", "-q", "--hard"]);
    env
}

/// Clones `source` onto a branch `main`, with no remote and no gates.
pub fn clone_repository(source: &Path) -> TestEnv {
    let env = TestEnv::new();
    std::fs::remove_dir_all(&env.repo).unwrap();
    env.get_directory(&env.root).run_git(["clone", "-q", source.to_str().unwrap(), "repo"]);
    env.get_main_checkout().run_git(["checkout", "-q", "-B", "main"]);
    env.get_main_checkout().run_git(["remote", "remove", "origin"]);
    commit_files(&env, &[NO_GATES_CONFIG]);
    env
}

/// Writes and commits `files`, even if the repository ignores them.
pub fn commit_files(env: &TestEnv, files: &[(&str, &str)]) {
    for (path, content) in files {
        env.get_main_checkout().write_file(path, content);
        env.get_main_checkout().run_git(["add", "-f", path]);
    }
    env.get_main_checkout().run_git(["commit", "-q", "--allow-empty", "-m", "Set up"]);
}

/// Returns `count` evenly spaced source files, excluding tests and configuration files.
pub fn select_files_to_edit(env: &TestEnv, count: usize) -> Vec<String> {
    let listing = env
        .get_main_checkout()
        .run_git(["ls-files", "--", "*.c", "*.py", "*.rs", "*.go", "*.js", "*.rst"]);
    let is_source_file = |path: &&str| {
        path.contains('/')
            && !["test", "conf", "/."].iter().any(|fragment| path.contains(fragment))
            && !path.starts_with('.')
    };
    let source_files: Vec<_> = listing.lines().filter(is_source_file).collect();
    assert!(source_files.len() >= count, "need {count} source files, found {}", source_files.len());
    source_files
        .iter()
        .step_by(source_files.len() / count)
        .take(count)
        .map(|path| path.to_string())
        .collect()
}
