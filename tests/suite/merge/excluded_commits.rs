//! Tests that excluding the commits that the target dropped loses no work.

use crate::support::env::TestEnv;

fn run_in_main(env: &TestEnv, script: &str) {
    env.get_main_checkout().run_shell(script).assert_success();
}

/// Returns a project whose strand `api` starts from a commit that `main` dropped, and its short id.
fn create_project_with_dropped_commit() -> (TestEnv, String) {
    let env = TestEnv::with_project();
    env.get_main_checkout().commit_files(&[("src/mine.txt", "mine\n")]);
    let commit = env.resolve_revision("main")[..7].to_owned();
    env.run_team("new api").assert_success();
    run_in_main(&env, "git reset -q --hard HEAD~");
    (env, commit)
}

/// Returns a project whose strand `api` has merged the amended `main` and resolved a conflict.
fn create_project_with_resolution() -> TestEnv {
    let env = TestEnv::with_project();
    let main = env.get_main_checkout();
    main.commit_files(&[("src/data.txt", "zero\na\nb\nc\nd\n")]);
    main.commit_files(&[("src/data.txt", "one\na\nb\nc\nd\nprivate\n")]);
    env.create_strand_with_commit("api", &[("src/api.txt", "api\n")]);
    main.write_file("src/data.txt", "two\na\nb\nc\nd\n");
    run_in_main(&env, "git commit -qa --amend -m Amended");
    env.get_worktree("api").run_shell("git merge main").assert_exit_code(1);
    env.get_worktree("api").commit_files(&[("src/data.txt", "resolved\na\nb\nc\nd\nprivate\n")]);
    env
}

#[test]
fn manually_merged_commit_lands_after_a_reset() {
    for has_reflogs in [true, false] {
        for merge_option in ["--no-ff", "--ff-only"] {
            for command in ["git team gate", "git team sync", "git merge -q --no-edit main"] {
                let env = TestEnv::with_project();
                if !has_reflogs {
                    run_in_main(&env, "git config core.logAllRefUpdates false && rm -r .git/logs");
                }
                env.get_main_checkout().commit_files(&[("private.txt", "private\n")]);
                env.create_strand_with_commit("api", &[("src/first.txt", "first\n")]);
                run_in_main(&env, &format!("git merge -q --no-edit {merge_option} team/api"));
                env.get_worktree("api").commit_files(&[("src/second.txt", "second\n")]);
                env.get_worktree("api").run_shell(command).assert_success();
                run_in_main(&env, "git reset -q --hard HEAD~2");
                assert_eq!(env.run_merge("api"), "api");
                assert_eq!(
                    ["src/first.txt", "src/second.txt", "private.txt"]
                        .map(|path| env.get_main_checkout().has_path(path)),
                    [true, true, false],
                    "{has_reflogs}, {merge_option}, {command}"
                );
            }
        }
    }
}

#[test]
fn kept_strand_lands_again_after_a_reset() {
    for strategy in ["merge", "squash"] {
        let env = TestEnv::with_project();
        env.create_strand_with_commit("api", &[("src/first.txt", "first\n")]);
        assert_eq!(env.run_merge(&format!("api --keep --strategy {strategy}")), "api");
        run_in_main(&env, "git reset -q --hard HEAD~");
        env.get_worktree("api").commit_files(&[("src/second.txt", "second\n")]);
        assert_eq!(env.run_merge("api"), "api");
        assert!(env.get_main_checkout().has_path("src/first.txt"), "{strategy}");
    }
}

#[test]
fn landing_names_an_excluded_commit_and_saves_it_until_dropped() {
    let (env, commit) = create_project_with_dropped_commit();
    env.get_worktree("api").commit_files(&[("src/api.txt", "api\n")]);
    let command = format!("cherry-pick -x {commit}");
    env.run_team("status").assert_stdout_contains(&command);
    env.run_team("gate api").assert_success().assert_stderr_contains(&command);
    env.run_team("merge api").assert_success().assert_stderr_contains(&command);
    let report = env.run_team("gc --all --json").assert_success().parse_json();
    let list_refs = || env.get_main_checkout().run_git(["for-each-ref", "--contains", &commit]);
    assert_ne!(list_refs(), "");
    let label = report["saved"][0]["label"].as_str().unwrap();
    env.run_team(&format!("gc --drop {label}")).assert_success();
    assert_eq!(list_refs(), "");
}

#[test]
fn hinted_cherry_pick_lands() {
    let (env, _) = create_project_with_dropped_commit();
    let status = env.query_strand_status("api");
    let hint = status["notes"][0]["hint"].as_str().unwrap();
    run_in_main(&env, hint);
    assert_eq!(env.run_merge("api"), "api");
    assert!(env.get_main_checkout().has_path("src/mine.txt"));
    env.run_team("gc --all").assert_success();
    assert_eq!(env.get_main_checkout().run_git(["for-each-ref", "refs/team/excluded"]), "");
}

#[test]
fn sync_and_removal_name_and_save_an_excluded_commit() {
    let (env, commit) = create_project_with_dropped_commit();
    let command = format!("cherry-pick -x {commit}");
    env.run_team("sync api")
        .assert_stdout_contains(&format!("its previous head was {commit}"))
        .assert_stderr_contains(&command);
    let output = env.run_team("rm api").assert_success().assert_stderr_contains(&command);
    assert!(!output.stdout.contains("landed"), "{}", output.stdout);
    env.run_team("gc --all").assert_success();
    assert_ne!(env.get_main_checkout().run_git(["for-each-ref", "--contains", &commit]), "");
}

#[test]
fn resolution_lands_without_the_other_dropped_hunks() {
    for should_sync in [false, true] {
        let env = create_project_with_resolution();
        if should_sync {
            env.run_team("sync api").assert_success();
        }
        assert_eq!(env.run_merge("api"), "api");
        let main = env.get_main_checkout();
        assert_eq!(main.read_file("src/data.txt"), "resolved\na\nb\nc\nd\n");
        assert_eq!(main.run_git(["log", "-m", "--oneline", "-Sprivate", "main"]), "");
    }
}

#[test]
fn hinted_rebase_keeps_an_earlier_resolution() {
    let env = create_project_with_resolution();
    env.get_main_checkout().commit_files(&[("src/api.txt", "other\n")]);
    let report = env.run_team("sync api --json").assert_exit_code(1).parse_json();
    let hint = report["strands"][0]["hint"].as_str().unwrap();
    let worktree = env.get_worktree("api");
    worktree.run_shell(hint.split_once(", then").unwrap().0).assert_exit_code(1);
    worktree
        .run_shell(
            "echo both > src/api.txt && git add src && GIT_EDITOR=true git rebase --continue",
        )
        .assert_success();
    assert_eq!(env.run_merge("api"), "api");
    assert_eq!(env.get_main_checkout().read_file("src/data.txt"), "resolved\na\nb\nc\nd\n");
}
