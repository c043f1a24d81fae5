//! Refs, git objects and files on disk.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::pinned::assert_snapshot_file;
use crate::pinned::fixtures::{
    FULL_CONTRACT, SCRIPT_TASKS, create_project, create_project_with_forge,
    create_project_with_spec, create_strand,
};
use crate::pinned::normalize::{format_json, normalize_json, normalize_text};
use crate::support::env::TestEnv;
use crate::support::fixtures::{API_TASK, POLICY};

/// The comment by which `hooks` recognizes a script that an earlier release installed.
const HOOK_SIGNATURE: &str = "# Written by `git team hooks install`";

/// Returns the sorted paths of the files under `directory`, relative to `directory`.
fn list_files(directory: &Path) -> BTreeSet<String> {
    let mut paths = BTreeSet::new();
    for entry in fs::read_dir(directory).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        if entry.file_type().unwrap().is_dir() {
            paths.extend(list_files(&entry.path()).iter().map(|path| format!("{name}/{path}")));
        } else {
            paths.insert(name);
        }
    }
    paths
}

/// Runs each script in the main checkout, and returns the scripts with their normalized stdout.
fn capture_scripts(env: &TestEnv, scripts: &[&str]) -> String {
    let mut text = String::new();
    for script in scripts {
        text += &format!(
            "$ {script}\n{}\n",
            env.get_main_checkout().run_shell(script).assert_success().stdout
        );
    }
    normalize_text(&text, &env.root)
}

fn normalize_and_format(env: &TestEnv, mut value: Value) -> String {
    normalize_json(&mut value, &env.root);
    format_json(&value)
}

#[test]
fn refs_and_state_directory_format_is_stable() {
    let env = create_project();
    env.get_main_checkout().write_file(".git/info/exclude", "*.local\n");
    env.start_api_task("").assert_success();
    env.get_main_checkout().run_git(["branch", "feature"]);
    env.run_team("adopt feature --allow feature").assert_success();
    create_strand(&env, "docs --allow docs", &[("docs/a.md", "a\n"), ("extra.txt", "extra\n")]);
    env.run_team("contract trim docs").assert_success();
    env.get_worktree("docs").write_file("settings.local", "ignored\n");
    env.run_team("rm docs --force").assert_success();
    create_strand(&env, "landed --allow landed", &[("landed", "landed\n")]);
    env.run_team("merge landed").assert_success();

    let mut text = capture_scripts(
        &env,
        &[
            "git for-each-ref --format='%(refname) %(objecttype)'",
            "LC_ALL=C ls -A ../repo.team ../repo.team/.saved/*",
        ],
    );
    // SQLite's temporary files and the pool's untracked cache depend on timing.
    let paths = list_files(&env.repo.join(".git/team"));
    let paths =
        paths.iter().filter(|path| !path.starts_with("state.db-") && !path.ends_with(".listings"));
    let paths = paths.map(|path| normalize_text(path, &env.root) + "\n");
    text += &format!("# .git/team\n{}", String::from_iter(BTreeSet::from_iter(paths)));
    assert_snapshot_file("files_layout", &text);
}

#[test]
fn contract_and_evidence_note_format_is_stable() {
    let env = create_project();
    env.get_directory(&env.root).write_file("contract.toml", FULL_CONTRACT);
    create_strand(&env, "api --contract ../contract.toml", &[("src/api.txt", "api\n")]);
    let mut text = capture_scripts(
        &env,
        &[
            "git ls-tree -r --name-only refs/team/contracts/api",
            "git show refs/team/contracts/api:contract.toml",
        ],
    );
    env.run_team("merge api --strategy squash").assert_success();
    text += &capture_scripts(&env, &["git notes --ref team show"]);
    assert_snapshot_file("files_contract_and_evidence", &text);
}

#[test]
fn combined_pull_request_format_is_stable() {
    let env = create_project_with_forge();
    env.run_team(&format!("{} -j 1", env.write_plan(SCRIPT_TASKS))).assert_success();
    let report = env.run_team("ship --json").assert_success().parse_json();
    let branch = report["shipped"][0]["branch"].as_str().unwrap();
    let name = branch.strip_prefix("team/").unwrap();
    let remote = env.get_directory(env.root.join("remote.git"));
    let refs = remote.run_git(["for-each-ref", "--format=%(refname)"]).replace(name, "<name>");
    let parts = remote.run_git(["show", &format!("refs/team/contracts/{name}:parts.toml")]);
    let text = normalize_text(&format!("{refs}\n\n{parts}"), &env.root);
    assert_snapshot_file("files_combined_pull_request", &text);
}

#[test]
fn lesson_files_format_is_stable() {
    let env = create_project_with_spec();
    env.run_team("start --yes --spec ../spec.md --tier 2 --merge").assert_success();
    env.run_team("learn Regenerate the client --path 'src/**' --share").assert_success();
    env.run_team("learn Use the old client").assert_success();
    env.run_team("learn --archive use-the-old-client").assert_success();
    let mut text = String::new();
    for directory in [".git/team/lessons", ".team/lessons"] {
        for path in list_files(&env.repo.join(directory)) {
            let path = format!("{directory}/{path}");
            text += &format!("==> {path}\n{}\n", env.get_main_checkout().read_file(&path));
        }
    }
    assert_snapshot_file("files_lessons", &normalize_text(&text, &env.root));
}

#[test]
fn gate_checkout_record_format_is_stable() {
    let env = create_project();
    let worktree = "[worktree]\nsetup = 'touch product.local'\ncopy = ['settings.local']\n";
    let build = "[[gate]]\nname = 'build'\nrun = 'touch output.local'\n";
    let policy = format!("{POLICY}{build}{worktree}");
    env.get_main_checkout()
        .commit_files(&[(".team/config.toml", &policy), (".gitignore", "*.local\n")]);
    env.get_main_checkout().write_file("settings.local", "ignored\n");
    create_strand(&env, "api", &[("src/api.txt", "api\n")]);
    env.run_team("gate api").assert_success();
    let mut text = String::new();
    for path in list_files(&env.repo.join(".git/worktrees")) {
        if path.ends_with("/team-record") {
            let record = env.get_main_checkout().read_file(&format!(".git/worktrees/{path}"));
            let record = normalize_and_format(&env, serde_json::from_str(&record).unwrap());
            text += &format!("==> {path}\n{record}\n");
        }
    }
    assert_snapshot_file("files_gate_checkout_record", &text);
}

/// Replaces each serialized `OsString` and byte array in `value` with a placeholder.
fn replace_byte_arrays(value: &mut Value) {
    match value {
        Value::Array(items) if items.first().is_some_and(Value::is_number) => {
            *value = "<bytes>".into();
        }
        Value::Array(items) => items.iter_mut().for_each(replace_byte_arrays),
        Value::Object(fields) => fields.values_mut().for_each(replace_byte_arrays),
        _ => {}
    }
}

/// The record has a `loan` only in the sandbox, which only Linux has.
#[test]
#[cfg(target_os = "linux")]
fn job_record() {
    let env = create_project();
    env.set_fake_agent("await api; echo api > src/api.txt");
    let run = env.get_main_checkout().spawn_team(&env.write_plan(API_TASK));
    env.wait_for_barrier("api");
    let jobs = env.get_directory(env.repo.join(".git/team/jobs"));
    let mut entries = BTreeSet::new();
    for path in list_files(&jobs.path) {
        let extension = path.rsplit('.').next().unwrap();
        let mut entry = format!("==> *.{extension}\n");
        if extension == "json" {
            let mut record = serde_json::from_str(&jobs.read_file(&path)).unwrap();
            replace_byte_arrays(&mut record);
            entry += &(normalize_and_format(&env, record) + "\n");
        }
        entries.insert(entry);
    }
    env.release_barrier("api");
    run.wait_for_output().assert_success();
    assert_snapshot_file("files_job_record", &String::from_iter(entries));
}

#[test]
fn hook_scripts_format_is_stable() {
    let env = create_project();
    env.get_main_checkout().run_shell("rm -rf .git/hooks && mkdir .git/hooks").assert_success();
    env.get_main_checkout()
        .run_shell("echo true > .git/hooks/pre-push && chmod +x .git/hooks/pre-push")
        .assert_success();
    env.run_team("hooks install").assert_success();
    let hooks = env.get_directory(env.repo.join(".git/hooks"));
    let mut text = String::new();
    for path in list_files(&hooks.path) {
        text += &format!("==> {path}\n");
        for line in hooks.read_file(&path).lines() {
            if line.starts_with(HOOK_SIGNATURE) {
                text += &format!("{HOOK_SIGNATURE}\n");
            } else if line.starts_with("#!") || !line.trim_start().starts_with('#') {
                text += &format!("{line}\n");
            }
        }
    }
    let binary = env.root.join("bin/git-team").canonicalize().unwrap();
    let text = text.replace(binary.to_str().unwrap(), "<binary>");
    assert_snapshot_file("files_hooks", &normalize_text(&text, &env.root));
}
