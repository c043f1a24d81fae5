//! A new strand gets copies of the Cargo dependencies that another checkout has compiled.

use crate::support::env::TestEnv;

const LOCKFILE: &str = "package = [{name = 'app'}, {name = 'dep', source = 'registry'}, \
    {name = 'edited', source = 'registry'}]\n";

/// Writes units in Cargo's layout. The output of `edited` is newer than its fingerprint.
const BUILD_SCRIPT: &str = "mkdir -p target/debug && cd target
    touch .rustc_info.json debug/.cargo-build-lock
    for name in app dep edited obsolete; do
        unit=debug/build/$name/1; mkdir -p $unit/out $unit/fingerprint
        touch -t 202001010000 $unit/out/lib.rlib $unit/fingerprint/lib
    done
    touch debug/build/edited/1/out/lib.rlib";

fn create_cargo_project() -> TestEnv {
    let env = TestEnv::with_policy("no_gates = true\n");
    env.get_main_checkout().commit_files(&[
        (".gitignore", "target\n"),
        ("Cargo.toml", "package.name = 'app'\n"),
        ("Cargo.lock", LOCKFILE),
    ]);
    env
}

#[test]
fn only_unmodified_locked_dependencies_are_copied() {
    let env = create_cargo_project();
    env.run_team("new a --allow src").assert_success();
    env.get_worktree("a").run_shell(BUILD_SCRIPT).assert_success();
    env.run_team("new b --allow docs").assert_success();
    let script = "find target/debug -type f -links 1 ! -newer Cargo.toml | sort";
    assert_eq!(
        env.get_worktree("b").run_shell(script).stdout,
        "target/debug/build/dep/1/fingerprint/lib\ntarget/debug/build/dep/1/out/lib.rlib\n"
    );
}

#[test]
fn artifacts_of_a_task_reach_no_later_strand() {
    let env = create_cargo_project();
    let run = toml::Value::from(format!("echo > src/a\n{BUILD_SCRIPT}"));
    let start_command =
        env.write_plan(&format!("[[task]]\nname = 'a'\nallow = ['src']\nrun = {run}\n"));
    env.run_team(&start_command).assert_success();
    assert!(env.get_worktree("a").has_path("target/debug/build/dep"));
    env.run_team("new sibling --allow docs").assert_success();
    env.run_team("merge a").assert_success();
    env.run_team("new pooled --allow src").assert_success();
    assert!(["sibling", "pooled"].iter().all(|name| !env.get_worktree(name).has_path("target")));
}
