//! The worktree pool, the trash directory and `git team gc`.

use std::fs;
use std::os::unix::fs::MetadataExt;

use serde_json::{Value, json};

use crate::strand::remove::{create_project_with_ignored_files, create_strand};
use crate::support::env::{TestEnv, wait_until};

fn count_entries(env: &TestEnv, directory: &str) -> usize {
    fs::read_dir(env.get_worktree(directory).path).map_or(0, Iterator::count)
}

/// Returns `[freed, kept]`, the item counts for `category` in the `gc --json` output `report`.
fn get_freed_and_kept_counts(report: &Value, category: &str) -> Value {
    let usage =
        report["uses"].as_array().unwrap().iter().find(|usage| usage["what"] == category).unwrap();
    json!([usage["freed"]["count"], usage["kept"]["count"]])
}

#[test]
fn pooled_worktree_retains_only_build_caches() {
    let env = create_project_with_ignored_files();
    let old_worktree = create_strand(&env, "old");
    old_worktree.commit_files(&[("src/old.txt", "old\n")]);
    for path in [
        "target/.rustc_info.json",
        "node_modules/.package-lock.json",
        ".venv/pyvenv.cfg",
        "gone/x.pyc",
        "data/x",
    ] {
        old_worktree.write_file(path, "");
    }
    old_worktree
        .run_shell(
            "git update-ref refs/worktree/mark @ && git update-index --assume-unchanged README.md",
        )
        .assert_success();
    old_worktree.run_shell("mkdir -p hollow/inner && mkfifo src/pipe").assert_success();
    let read_inode =
        |name: &str| env.get_worktree(name).path.join("README.md").metadata().unwrap().ino();
    let original_inode = read_inode("old");
    env.run_team("merge old").assert_success();
    assert_eq!(count_entries(&env, ".team-pool"), 1);
    assert!(!env.get_main_checkout().run_git(["worktree", "list"]).contains("pool"));
    env.get_main_checkout()
        .run_shell("git rm -q src/old.txt && echo new > src/lib.txt && git commit -qam next")
        .assert_success();

    env.run_team("new new --no-setup").assert_success();
    let new_worktree = env.get_worktree("new");
    assert_eq!((read_inode("new"), count_entries(&env, ".team-pool")), (original_inode, 0));
    assert_eq!(new_worktree.run_git(["status", "-s", "--ignored"]), "!! target/");
    assert!(
        ["gone", "hollow", "src/pipe", "src/old.txt"]
            .iter()
            .all(|path| !new_worktree.has_path(path))
    );
    assert_eq!(new_worktree.read_file("src/lib.txt"), "new\n");
    assert_eq!(new_worktree.run_git(["for-each-ref", "refs/worktree"]), "");
    assert_eq!(new_worktree.run_git(["ls-files", "-v", "README.md"]), "H README.md");
}

#[test]
fn worktree_in_use_as_working_directory_is_not_pooled() {
    let env = create_project_with_ignored_files();
    let mut process = create_strand(&env, "old").build_command("sleep").arg("60").spawn().unwrap();
    env.run_team("rm old").assert_success();
    process.kill().and_then(|()| process.wait()).unwrap();
    assert_eq!(count_entries(&env, ".team-pool"), 0);
}

#[test]
fn pool_size_is_limited_and_excess_worktrees_are_deleted_in_background() {
    let env = create_project_with_ignored_files();
    env.get_main_checkout()
        .run_shell("mkdir many && cd many && seq 250 | xargs touch")
        .assert_success();
    env.get_main_checkout().commit_files(&[]);
    env.get_main_checkout().run_git(["config", "team.poolSize", "2"]);
    for name in ["a", "b", "c", "d"] {
        create_strand(&env, name);
    }
    env.run_team("rm a b c d").assert_success();
    assert_eq!(count_entries(&env, ".team-pool"), 2);
    assert!(env.get_worktree(".team-trash").has_path(""));
    wait_until("the trash to be emptied", || count_entries(&env, ".team-trash") == 0);

    let processes = ["e", "f", "g"]
        .map(|name| (name, env.get_main_checkout().spawn_team(&format!("new {name}"))));
    for (name, process) in processes {
        process.wait_for_output().assert_success();
        assert_eq!(env.get_worktree(name).run_git(["status", "-s"]), "");
    }
}

#[test]
fn status_does_not_block_concurrent_git_add() {
    let env = create_project_with_ignored_files();
    let worktree = create_strand(&env, "api");
    let script = "for n in $(seq 40); do echo $n > src/f$n && git add -A || exit 1; done";
    let mut agent = worktree.build_command("sh").args(["-c", script]).spawn().unwrap();
    while agent.try_wait().unwrap().is_none() {
        assert_eq!(env.query_strand_status("api")["violations"], json!([]));
    }
    assert!(agent.wait().unwrap().success());
}

#[test]
fn gc_deletes_reproducible_data_and_keeps_unlanded_work() {
    let env = create_project_with_ignored_files();
    env.run_team("gc").assert_success().assert_stderr_contains("nothing to free");
    for name in ["landed", "env", "reset", "spike", "live"] {
        create_strand(&env, name).commit_files(&[(&format!("src/{name}.txt"), "x\n")]);
    }
    env.get_worktree("env").write_file(".env", "KEY=2\n");
    env.run_team("merge landed env").assert_success();
    env.run_team("merge reset").assert_success();
    env.get_main_checkout().run_git(["reset", "-q", "--hard", "@^"]);
    env.run_team("rm --force spike").assert_success();

    let dry_run_report = env.run_team("gc --dry-run --json").assert_success().parse_json();
    assert_eq!(
        get_freed_and_kept_counts(&dry_run_report, "pooled worktrees"),
        json!([count_entries(&env, ".team-pool"), 0])
    );
    let report = env.run_team("gc --json").assert_success().parse_json();
    assert_eq!(report, dry_run_report);
    assert_eq!(get_freed_and_kept_counts(&report, "steps to undo"), json!([0, 3]));
    assert_eq!([count_entries(&env, ".team-pool"), count_entries(&env, ".team-trash")], [0, 0]);
    assert_eq!(env.get_main_checkout().run_git(["worktree", "list"]).lines().count(), 2);

    let output = env
        .run_team("gc --all")
        .assert_success()
        .assert_stdout_contains("spike-4 has unlanded work in refs/team/saved/");
    output
        .assert_stdout_contains("reset-3 has unlanded work")
        .assert_stdout_contains("env-2 has files in");
    let list_backup_refs = || {
        env.get_main_checkout().run_git([
            "for-each-ref",
            "--format=%(refname:lstrip=3)",
            "refs/team/saved",
            "refs/team/undo",
        ])
    };
    assert_eq!(list_backup_refs(), "env-2\nreset-3\nspike-4");
    env.run_team("gc --drop spike").assert_exit_code(2);
    env.run_team("gc --drop spike-4 env-2").assert_success();
    assert_eq!((list_backup_refs().as_str(), count_entries(&env, ".saved")), ("reset-3", 0));
    env.run_team("merge live").assert_success();
}

#[test]
fn gc_keeps_checkout_of_running_gate() {
    let gate_command =
        "touch ~/notes/go.waiting; until [ -e ~/notes/go ]; do sleep 0.02; done; ls src";
    let env = TestEnv::with_project();
    let policy =
        format!("sandbox.writable = ['~/notes']\n[[gate]]\nname = 'unit'\nrun = '{gate_command}'");
    env.get_main_checkout().commit_files(&[(".team/config.toml", &policy)]);
    create_strand(&env, "api").commit_files(&[("src/a.txt", "a\n")]);
    let gate_process = env.get_main_checkout().spawn_team("gate");
    env.wait_for_barrier("go");
    assert_eq!(
        get_freed_and_kept_counts(
            &env.run_team("gc --all --json").assert_success().parse_json(),
            "gate checkouts"
        ),
        json!([0, 1])
    );
    env.release_barrier("go");
    gate_process.wait_for_output().assert_success();
}
