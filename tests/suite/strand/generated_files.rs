//! Tests which untracked files are committed, preserved or deleted.

use crate::strand::remove::create_strand;
use crate::support::env::TestEnv;

const SETUP_POLICY: &str = r#"
[worktree]
setup = """
mkdir -p vendor/lib generated node_modules/lib
echo one | tee vendor/lib/a.txt vendor/lib/b.txt generated/a.txt node_modules/lib/index.js
touch node_modules/.package-lock.json
echo setup >> vendor/state.txt
"""

[[gate]]
name = "unit"
run = "true"
"#;

fn create_project_with_setup() -> TestEnv {
    let env = TestEnv::with_policy(SETUP_POLICY);
    env.get_main_checkout().commit_files(&[(".gitignore", "vendor/\nnode_modules/\n")]);
    env
}

/// Returns the files in all backup directories, sorted, one per line.
fn list_saved_files(env: &TestEnv) -> String {
    let script = "cd ../repo.team/.saved 2>/dev/null || exit 0; find . -type f | LC_ALL=C sort";
    env.get_main_checkout().run_shell(script).assert_success().stdout
}

#[test]
fn source_beside_cache_marker_blocks_rm_and_is_saved() {
    for marker_name in ["pyvenv.cfg", "CACHEDIR.TAG", ".rustc_info.json", ".package-lock.json"] {
        let env = TestEnv::with_project();
        let worktree = create_strand(&env, "api");
        worktree.write_file(&format!("service/{marker_name}"), "");
        worktree.write_file("service/app.py", "source\n");
        env.run_team("rm api").assert_exit_code(1).assert_stderr_contains("service/app.py");
        env.run_team("rm api --force").assert_success();
        let saved_file = "refs/team/saved/api-1:service/app.py";
        assert_eq!(env.get_main_checkout().run_git(["show", saved_file]), "source");
    }
}

#[test]
fn unignored_build_cache_is_preserved_but_not_committed() {
    let env = TestEnv::with_project();
    env.set_fake_agent(
        "mkdir -p target/debug src/__pycache__ src/service/bin
         touch target/CACHEDIR.TAG target/debug/app src/__pycache__/app.pyc
         touch src/service/pyvenv.cfg src/service/bin/python src/service/app.py",
    );
    env.start_api_task("").assert_success();
    let changed_paths =
        env.get_main_checkout().run_git(["diff", "--name-only", "main", "team/api"]);
    assert_eq!(changed_paths, "src/service/app.py");
    env.run_team("merge api").assert_success();
    assert_eq!(
        list_saved_files(&env),
        "./api-1/src/__pycache__/app.pyc\n./api-1/src/service/bin/python\n\
         ./api-1/src/service/pyvenv.cfg\n./api-1/target/CACHEDIR.TAG\n./api-1/target/debug/app\n"
    );
}

#[test]
fn ignored_file_beside_cache_marker_is_preserved() {
    let env = TestEnv::with_project();
    env.get_main_checkout().commit_files(&[(".gitignore", ".venv/\n")]);
    let worktree = create_strand(&env, "api");
    for path in [".venv/pyvenv.cfg", ".venv/lib/module.py", ".venv/notes.txt"] {
        worktree.write_file(path, "");
    }
    env.run_team("rm api").assert_success();
    assert_eq!(list_saved_files(&env), "./api-1/.venv/notes.txt\n");
}

#[test]
fn landing_does_not_save_setup_outputs() {
    let env = create_project_with_setup();
    let worktree = create_strand(&env, "api");
    worktree.run_shell("echo new > src/lib.txt && git commit -qam change").assert_success();
    worktree.write_file("node_modules/.cache/entry", "");
    assert!(worktree.has_path("vendor/lib/a.txt"));
    env.run_team("merge api").assert_success();
    assert!(!worktree.has_path(""));
    assert_eq!(list_saved_files(&env), "");
}

#[test]
fn edits_to_setup_outputs_are_saved_and_restored() {
    let env = create_project_with_setup();
    let worktree = create_strand(&env, "api");
    let edited_paths =
        ["generated/a.txt", "node_modules/lib/index.js", "vendor/lib/a.txt", "vendor/new.txt"];
    for path in edited_paths {
        worktree.write_file(path, "edited\n");
    }
    env.run_team("rm api").assert_success();
    assert_eq!(
        list_saved_files(&env),
        edited_paths.map(|path| format!("./api-1/{path}\n")).concat()
    );
    env.run_team("undo").assert_success();
    for path in edited_paths {
        assert_eq!(worktree.read_file(path), "edited\n", "{path}");
    }
    assert_eq!(worktree.read_file("vendor/lib/b.txt"), "one\n");
    assert_eq!(list_saved_files(&env), "");
    env.run_team("rm api").assert_success();
    assert_eq!(list_saved_files(&env).lines().count(), edited_paths.len());
}

#[test]
fn edit_is_saved_after_setup_modifies_the_file_again() {
    let env = create_project_with_setup();
    create_strand(&env, "api").write_file("vendor/state.txt", "edited\n");
    env.get_main_checkout().commit_files(&[("package.json", "{}\n")]);
    env.run_team("sync api").assert_success();
    env.run_team("rm api").assert_success();
    assert_eq!(list_saved_files(&env), "./api-1/vendor/state.txt\n");
    assert_eq!(env.get_worktree(".saved/api-1").read_file("vendor/state.txt"), "edited\nsetup\n");
}
