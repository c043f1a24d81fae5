//! A reused gate checkout keeps only the state that cannot change a verdict.

use super::create_gated_project;
use crate::support::env::TestEnv;
use crate::support::fresh_clone::RandomProject;

/// Like npm, this installs from the lockfile and then runs the `prepare` script.
const FAKE_NPM_SCRIPT: &str = "[ ! -d ~/notes ] || echo run >> ~/notes/runs
    mkdir -p node_modules/lib && cp package-lock.json node_modules/lib/dep &&
    if grep -q prepare package.json; then mkdir -p out && cp src/* out; fi";

const FAKE_PROJECT: RandomProject = RandomProject {
    prepare: |env| {
        env.install_script("npm", FAKE_NPM_SCRIPT);
        env.get_main_checkout().write_file(".gitignore", "node_modules\nout\n");
    },
    files: &[
        ("package.json", &["{}", r#"{"scripts": {"prepare": "copy"}}"#]),
        ("package-lock.json", &["1", "2", "BUG"]),
        ("src/a", &["1", "2", "BUG"]),
        ("src/b", &["1", "2", ""]),
        (
            "build.sh",
            &[
                "mkdir -p out; for name in a b; do [ -e out/$name ] || cp src/$name out; done",
                "mkdir -p out && cp src/* out",
                "true",
            ],
        ),
    ],
    setup_commands: &["npm ci", "npm ci && sh build.sh"],
    test_command: "sh build.sh && cat node_modules/lib/dep out/a out/b > out/all && ! grep BUG out/all",
    output_directory: "node_modules",
    generated_file: "node_modules/lib/dep",
};

#[test]
fn verdicts_match_fresh_clones() {
    FAKE_PROJECT.assert_verdicts_match_fresh_clones(20);
}

/// Gates a new strand in which the gate runs `script`, and returns the number of setup runs.
fn count_setup_runs(env: &TestEnv, name: &str, script: &str) -> usize {
    let script = format!("{script} # {name}");
    env.create_strand_with_commit(&format!("{name} --no-setup"), &[("src/script", &script)]);
    env.run_team(&format!("gate {name}")).assert_success();
    env.take_gate_run_count()
}

#[test]
fn dependencies_are_reused_only_while_unchanged() {
    let env = create_gated_project("eval \"$(cat src/script)\"", "", "setup = 'npm ci'");
    (FAKE_PROJECT.prepare)(&env);
    env.get_main_checkout().commit_files(&[("package.json", "{}"), ("package-lock.json", "1")]);
    for (name, script, expected_count) in [
        ("adds", "mkdir node_modules/.cache out && touch out/a", 1),
        (
            "modifies",
            "test ! -e node_modules/.cache -a ! -e out && printf 2 > node_modules/lib/dep",
            0,
        ),
        ("deletes", "grep 1 node_modules/lib/dep && rm node_modules/lib/dep", 1),
        ("reads", "grep 1 node_modules/lib/dep", 1),
        ("rereads", "grep 1 node_modules/lib/dep", 0),
    ] {
        assert_eq!(count_setup_runs(&env, name, script), expected_count, "{name}");
    }
}

#[test]
fn unrecognized_setup_always_runs_and_keeps_empty_directories() {
    let setup = "setup = 'echo run >> ~/notes/runs; mkdir empty'";
    let env = create_gated_project("test -d empty", "", setup);
    assert_eq!(["a", "b"].map(|name| count_setup_runs(&env, name, "")), [1, 1]);
}

#[test]
fn only_fingerprinted_cargo_outputs_are_kept() {
    let env = create_gated_project("eval \"$(cat src/script)\"", "", "");
    let build_script = "mkdir -p target/debug/deps && cd target && \
        touch .rustc_info.json stray debug/.cargo-lock debug/app debug/deps/lib";
    count_setup_runs(&env, "builds", build_script);
    let check_script = "cd target && test -e debug/deps/lib -a ! -e debug/app -a ! -e stray";
    count_setup_runs(&env, "checks", check_script);
}

#[test]
fn leftovers_in_submodule_are_removed() {
    let env =
        create_gated_project("test -e lib/a -a ! -e lib/leftover && touch lib/leftover", "", "");
    env.get_main_checkout()
        .run_shell(
            "git init -q ../lib && touch ../lib/a && git -C ../lib add a && git -C ../lib commit -qm a &&
            git -c protocol.file.allow=always submodule -q add ../lib && git commit -qm lib",
        )
        .assert_success();
    for name in ["a", "b"] {
        count_setup_runs(&env, name, "");
    }
}

#[test]
fn build_script_outputs_of_local_packages_are_removed() {
    let env = create_gated_project("eval \"$(cat src/script)\"", "", "");
    env.get_main_checkout()
        .commit_files(&[(".gitignore", "target\n"), ("Cargo.toml", "[package]\nname = 'app'\n")]);
    let kept_paths = "build/app/1/out build/app-1 build/app-sys/2/run build/app-sys-2/out";
    let removed_paths = "build/app/2/run build/app-2/out .fingerprint/app-2";
    let build_script = format!(
        "mkdir -p target/debug && cd target/debug && touch .cargo-lock && \
         mkdir -p {kept_paths} {removed_paths}"
    );
    count_setup_runs(&env, "builds", &build_script);
    let check_script =
        format!("cd target/debug && ls -d {kept_paths} && test -z \"$(ls -d {removed_paths})\"");
    count_setup_runs(&env, "checks", &check_script);
}

#[test]
fn changed_attributes_rewrite_unchanged_blobs() {
    let env = create_gated_project("test $(wc -c < src/text) = 2", "", "");
    env.get_main_checkout().commit_files(&[("src/text", "a\n")]);
    env.create_strand_with_commit("a", &[("src/a", "a")]);
    env.create_strand_with_commit(
        "b --grant src/.gitattributes",
        &[("src/.gitattributes", "text eol=crlf\n")],
    );
    env.create_strand_with_commit("c", &[("src/c", "c")]);
    env.run_team("gate a").assert_success();
    env.run_team("gate b").assert_exit_code(1).assert_stdout_contains("fails the gate unit");
    env.run_team("gate c").assert_success();
}

#[test]
fn hard_linked_user_file_in_setup_output_is_saved() {
    let env = create_gated_project("true", "", "setup = 'mkdir -p data; touch data/.keep'");
    env.get_main_checkout().commit_files(&[(".gitignore", "data\n")]);
    env.create_strand_with_commit("a", &[("src/a", "a")]);
    env.get_worktree("a")
        .run_shell("echo unique > data/x && touch -t 202001010000 data/x && ln data/x data/y")
        .assert_success();
    assert_eq!(env.run_merge("a"), "a");
    env.run_team("undo").assert_success();
    assert_eq!(env.get_worktree("a").read_file("data/x").trim(), "unique");
}
