//! Tests that a save never replaces an earlier one, including one that the database does not
//! record, and that it omits no file.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;

use crate::strand::remove::{create_project_with_ignored_files, create_strand};
use crate::support::env::TestEnv;

/// Creates and removes the strand `api`, with `content` in an untracked and in an ignored file.
fn save_api_strand(env: &TestEnv, content: &str) {
    let worktree = create_strand(env, "api");
    worktree.write_file("src/api.txt", content);
    worktree.write_file("data/notes.txt", content);
    env.run_team("rm api --force").assert_success();
}

#[track_caller]
fn assert_saved(env: &TestEnv, label: &str, expected: &str) {
    let saved_file = format!("refs/team/saved/{label}:src/api.txt");
    assert_eq!(env.get_main_checkout().run_git(["show", &saved_file]), expected);
    assert_eq!(env.get_worktree(".saved").read_file(&format!("{label}/data/notes.txt")), expected);
}

#[test]
fn new_database_keeps_earlier_saves_and_undo_refs() {
    let env = create_project_with_ignored_files();
    let land_strand = |name: &str| {
        create_strand(&env, name).commit_files(&[("src/lib.txt", name)]);
        env.run_team(&format!("merge {name}")).assert_success();
    };
    let list_undo_refs = || env.get_main_checkout().run_git(["for-each-ref", "refs/team/undo"]);
    save_api_strand(&env, "first");
    land_strand("one");
    let undo_refs = list_undo_refs();
    fs::rename(env.repo.join(".git/team"), env.repo.join(".git/team.broken")).unwrap();
    save_api_strand(&env, "second");
    land_strand("two");
    env.run_team("gc --all").assert_success().assert_stdout_contains("api-1");
    assert_saved(&env, "api-1", "first");
    assert_saved(&env, "api-3", "second");
    assert!(!undo_refs.is_empty());
    assert_eq!(list_undo_refs(), undo_refs);

    env.run_team("gc --drop api-1").assert_success();
    assert!(!env.get_worktree(".saved").has_path("api-1"));
    assert_eq!(env.get_main_checkout().run_git(["for-each-ref", "refs/team/saved/api-1"]), "");
    assert_saved(&env, "api-3", "second");
}

#[test]
fn new_clone_keeps_earlier_backup_directory() {
    let env = create_project_with_ignored_files();
    env.get_worktree(".saved").write_file("api-1/data/notes.txt", "first");
    save_api_strand(&env, "second");
    assert_eq!(env.get_worktree(".saved").read_file("api-1/data/notes.txt"), "first");
    assert_saved(&env, "api-2", "second");
}

#[test]
fn colliding_save_is_renamed_and_reported() {
    let env = create_project_with_ignored_files();
    let worktree = create_strand(&env, "api");
    let earlier_commit = worktree.commit_files(&[("src/api.txt", "first")]);
    worktree.run_git(["update-ref", "refs/team/saved/api-1", &earlier_commit]);
    env.get_worktree(".saved").write_file("api-1/data/notes.txt", "first");
    worktree.write_file("src/api.txt", "second");
    worktree.write_file("data/notes.txt", "second");
    env.run_team("rm api --force").assert_success().assert_stderr_contains("renamed to api-1.1");
    assert_saved(&env, "api-1.1", "first");
    assert_saved(&env, "api-1", "second");
}

#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
#[test]
fn rm_finds_file_that_stale_untracked_cache_omits() {
    let env = create_project_with_ignored_files();
    let worktree = create_strand(&env, "api");
    worktree.write_file("src/draft.txt", "draft\n");
    env.run_team("diff api").assert_stdout_contains("src/draft.txt");
    // Simulate a file system that does not update a directory's ctime when an entry is added.
    let metadata = worktree.path.join("src").metadata().unwrap();
    let mut hasher = DefaultHasher::new();
    (metadata.dev(), metadata.ino(), metadata.ctime(), metadata.ctime_nsec()).hash(&mut hasher);
    b"lib.txt"[..].hash(&mut hasher);
    fs::write(env.repo.join(".git/worktrees/api/team-listings"), hasher.finish().to_le_bytes())
        .unwrap();
    assert!(!env.run_team("diff api").assert_success().stdout.contains("src/draft.txt"));
    env.run_team("rm api").assert_exit_code(1).assert_stderr_contains("src/draft.txt");
}
