//! A planned goal is shown, lands and ships as one change.

use super::amendments::{START_COMMAND, create_goal_project, install_goal_agents};
use crate::support::ci_runner::TestForge;
use crate::support::env::TestEnv;
use crate::support::fixtures::POLICY;

const BLOCKED_SCRIPT: &str =
    r#"answer '{"status":"blocked","summary":"No.","tried":["one"],"needs":"a key"}'"#;

fn create_green_goal() -> TestEnv {
    let env = create_goal_project();
    env.run_team(&format!("{START_COMMAND} --yes")).assert_success();
    env
}

#[test]
fn blocked_task_holds_goal_unless_strand_is_named() {
    let env = create_goal_project();
    env.set_role_script("developer", BLOCKED_SCRIPT);
    let output = env
        .run_team(&format!("{START_COMMAND} --yes --merge"))
        .assert_exit_code(1)
        .assert_stdout_contains("manual waits for the rest of its goal");
    assert!(!output.stdout.contains("next: git team merge"));
    env.run_team("merge --all").assert_success().assert_stdout_contains("manual waits for code");
    assert!(!env.get_main_checkout().has_path("docs/g.md"));
    env.run_team("merge manual").assert_success();
    assert!(env.get_main_checkout().has_path("docs/g.md"));
}

#[test]
fn queue_rejection_holds_goal_and_other_strands_land() {
    let env = create_green_goal();
    env.get_main_checkout().commit_files(&[("src/g.txt", "other\n")]);
    env.run_team("new notes").assert_success();
    env.get_worktree("notes").commit_files(&[("NOTES", "text\n")]);
    let report = env.run_team("merge --all --json").assert_exit_code(1).parse_json();
    assert_eq!(report["landed"], serde_json::json!(["notes"]));
    let rejected = &report["rejected"];
    assert_eq!([&rejected[0]["reason"], &rejected[1]["reason"]], ["conflict", "dependency"]);
    assert_eq!(rejected[1]["with"][0], "code");

    env.set_fake_agent("echo both > src/g.txt");
    env.run_team("resume code").assert_success();
    assert_eq!(
        env.run_team("merge --json").parse_json()["landed"],
        serde_json::json!(["code", "manual"])
    );
}

#[test]
fn automatic_merge_submits_goal_again_after_fix() {
    let env = create_goal_project();
    env.set_role_script("verifier", r#"await verify; answer '{"verdict":"approve"}'"#);
    let run = env.get_main_checkout().spawn_team(&format!("{START_COMMAND} --yes --merge"));
    env.wait_for_barrier("verify");
    env.get_main_checkout().commit_files(&[("src/g.txt", "other\n")]);
    env.set_role_script("developer", "echo both > src/g.txt");
    env.release_barrier("verify");
    run.wait_for_output().assert_success().assert_stderr_contains("waits for code");
    env.run_team("undo").assert_success().assert_stdout_contains("the landing of code and manual");
}

#[test]
fn finding_on_unowned_path_adds_task_after_approval() {
    let env = create_goal_project();
    env.set_role_script(
        "verifier",
        r#"[ -e cli.txt ] && answer '{"verdict":"approve"}' || answer '{"verdict":"changes",
        "findings":[{"severity":"high","path":"cli.txt","issue":"g is not wired in"}]}'"#,
    );
    env.run_team(&format!("{START_COMMAND} --merge")).assert_exit_code(3);
    env.set_role_script(
        "architect",
        r#"answer '{"goal":"Wire","task":[{"name":"cli","role":"backend","prompt":"Wire g.","allow":["cli.txt"]}]}'"#,
    );
    env.set_role_script("backend", "cat src/g.txt docs/g.md > cli.txt");
    env.run_team("approve").assert_success();
    env.run_team("resume").assert_exit_code(3).assert_stdout_contains("asks to add 1 task");
    assert!(env.read_note("architect.prompt").contains("g is not wired in"));
    env.run_team("merge").assert_success().assert_stdout_contains("nothing to merge");
    env.run_team("approve").assert_success();
    env.run_team("resume").assert_success();
    assert_eq!(env.get_main_checkout().read_file("cli.txt"), "g\ng\n");
    assert_eq!(["writer", "verifier"].map(|role| env.count_role_turns(role)), [1, 2]);
}

#[test]
fn goal_lands_as_one_commit_and_revert_restores_each_strand() {
    let env = create_green_goal();
    let checkout = env.get_main_checkout();
    env.run_team("merge --run 1 --one-commit").assert_success();
    assert_eq!(checkout.run_git(["log", "--format=%s"]), "Add the function g\nChange files");
    assert_eq!(env.run_team("log manual --json").parse_json()["evidence"][0]["strand"], "manual");
    assert_eq!(env.run_team("diff --run 1 --name-only").stdout, "docs/g.md\nsrc/g.txt\n");
    checkout.commit_files(&[("README.md", "later\n")]);
    env.run_team("undo --revert").assert_success();
    assert_eq!(env.run_team("diff code --name-only").stdout, "src/g.txt\n");
    assert_eq!(env.run_team("diff manual --name-only").stdout, "docs/g.md\n");
}

#[test]
fn diff_and_checkout_combine_landed_and_open_strands() {
    let env = create_green_goal();
    env.get_main_checkout().commit_files(&[("README.md", "later\n")]);
    env.run_team("merge manual").assert_success();
    assert_eq!(env.run_team("diff --run 1 --name-only").stdout, "docs/g.md\nsrc/g.txt\n");
    let path = env.run_team("path --run 1").assert_success().stdout;
    let checkout = env.get_directory(path.trim_end());
    assert_eq!(checkout.read_file("src/g.txt") + &checkout.read_file("docs/g.md"), "g\ng\n");

    env.get_worktree("code").commit_files(&[("src/g.txt", "second\n")]);
    checkout.write_file("scratch.txt", "mine");
    env.run_team("path --run 1").assert_success().assert_stderr_contains("has your changes");
    assert_eq!(checkout.read_file("src/g.txt"), "g\n");
    checkout.run_git(["clean", "-f"]);
    assert_eq!(env.run_team("path --run 1 --json").parse_json()["current"], true);
    assert_eq!(checkout.read_file("src/g.txt"), "second\n");
    env.run_team("rm code --force").assert_success();
    env.run_team("gc").assert_success();
    assert!(!checkout.has_path("src/g.txt"));
}

#[test]
fn commit_subject_comes_from_builder_or_changed_paths() {
    let env = TestEnv::with_project();
    env.get_main_checkout().run_git(["commit", "--allow-empty", "-m", "cache: evict old keys"]);
    env.set_fake_agent("echo g >> src/g.txt");
    env.run_team("start --yes --tier 0 'Rename tti. Can you?'").assert_success();
    let read_subject =
        || env.get_worktree("rename-tti-can-you").run_git(["log", "-1", "--format=%s"]);
    assert_eq!(read_subject(), "Update src/g.txt");
    assert!(env.read_note("developer.prompt").contains("- cache: evict old keys"));
    env.set_fake_agent(
        r#"echo g >> src/g.txt; answer '{"status":"done","summary":"s","subject":"cache: rename tti.\nx"}'"#,
    );
    env.run_team("tell --run 1 again").assert_success();
    env.run_team("resume").assert_success();
    assert_eq!(read_subject(), "cache: rename tti");
}

#[test]
fn goal_ships_whole_and_findings_survive_truncation() {
    let forge = TestForge::new(&[(".team/config.toml", &format!("land = 'pr'\n{POLICY}"))]);
    std::fs::create_dir_all(forge.root.join("home/notes")).unwrap();
    install_goal_agents(&forge);
    forge.set_role_script("developer", BLOCKED_SCRIPT);
    forge.run_team(&format!("{START_COMMAND} --yes")).assert_exit_code(1);
    forge.run_team("ship").assert_success().assert_stdout_contains("manual waits for code");
    assert_eq!(forge.get_remote().run_git(["branch", "--format=%(refname:short)"]), "main");

    forge.set_role_script("developer", "mkdir -p src; echo g > src/g.txt");
    let format_finding = |issue: &str| format!(r#"{{"severity":"low","issue":"{issue}"}}"#);
    let findings = [format_finding(&"long ".repeat(12_000)), format_finding("LAST")].join(",");
    forge.set_role_script(
        "verifier",
        &format!(r#"answer '{{"verdict":"approve","findings":[{findings}]}}'"#),
    );
    forge.run_team(&format!("tell code '{}'", "key ".repeat(15_000))).assert_success();
    forge.run_team("resume").assert_success();
    let shipped = forge.run_team("ship --json").assert_success().parse_json()["shipped"][0].clone();
    assert_eq!(shipped["strands"], serde_json::json!(["code", "manual"]));
    let body = shipped["body"].as_str().unwrap();
    assert!(body.contains("LAST") && body.ends_with("The rest is left out.\n"));
}

#[test]
fn status_hint_for_rejected_strand_names_whole_goal() {
    let env = create_green_goal();
    let policy = "[[gate]]\nname = 'unit'\nrun = 'test ! -e src/g.txt'\n";
    env.get_main_checkout().commit_files(&[(".team/config.toml", policy)]);
    env.run_team("merge --all").assert_exit_code(1);
    env.run_team("status").assert_stdout_contains("git team merge code manual");
}

#[test]
fn hint_after_sync_lands_whole_goal() {
    let env = create_green_goal();
    env.get_main_checkout().commit_files(&[("README.md", "later\n")]);
    env.run_team("sync code").assert_success();
    env.run_team("merge").assert_stdout_contains("try: git team gate code, then: git team merge\n");
    env.run_team("gate code").assert_success();
    let report = env.run_team("merge --json").parse_json();
    assert_eq!(report["landed"], serde_json::json!(["code", "manual"]));
}

#[test]
fn merge_inside_strand_of_goal_lands_that_goal_only() {
    let env = create_green_goal();
    env.create_strand_with_commit("notes", &[("NOTES", "text\n")]);
    env.run_team("gate notes").assert_success();
    let report = env.get_worktree("manual").run_team("merge --json").parse_json();
    assert_eq!(report["landed"], serde_json::json!(["code", "manual"]));
}

#[test]
fn hint_names_whole_goal_if_each_strand_is_rejected() {
    let env = create_green_goal();
    env.get_worktree("code").write_file("src/g.txt", "edit\n");
    env.get_worktree("manual").write_file("docs/g.md", "edit\n");
    env.run_team("merge")
        .assert_exit_code(1)
        .assert_stdout_contains("git team merge code manual -m");
}

#[test]
fn unsent_comment_holds_whole_goal() {
    let env = create_green_goal();
    env.run_team("comment code src/g.txt:1 'Rename it'").assert_success();
    let output = env.run_team("status").assert_stdout_contains("manual waits for the rest");
    assert!(!output.stdout.contains("next: git team merge"), "{}", output.stdout);
    let rows = serde_json::json!(crate::report::web::load_dashboard_rows(&env, 2));
    assert!(!format!("{}{}", rows[0]["actions"], rows[1]["actions"]).contains("merge"));
    let report = env.run_team("merge --json").assert_exit_code(1).parse_json();
    assert_eq!(report["landed"], serde_json::json!([]));
    env.run_team("comment code --clear").assert_success();
    env.run_team("status").assert_stdout_contains("lands code and manual");
    env.run_team("merge").assert_success();
}

#[test]
fn status_does_not_suggest_merging_goal_with_uncommitted_changes() {
    let env = create_green_goal();
    env.get_worktree("code").write_file("src/g.txt", "edited\n");
    let output = env.run_team("status").assert_stdout_contains("manual waits for the rest");
    assert!(!output.stdout.contains("next: git team merge"), "{}", output.stdout);
    assert_eq!(env.run_team("merge --json").parse_json()["landed"], serde_json::json!([]));
}

#[test]
fn status_keeps_findings_of_landed_goal_until_next_run() {
    let env = create_goal_project();
    let answer =
        r#"answer '{"verdict":"approve","findings":[{"severity":"low","issue":"Vague"}]}'"#;
    env.set_role_script("verifier", answer);
    env.run_team(&format!("{START_COMMAND} --yes --merge")).assert_success();
    env.run_team("status")
        .assert_stdout_contains("no strands")
        .assert_stdout_contains("low: Vague")
        .assert_stdout_contains("git team tell --run 1 --findings");
    env.set_role_script("developer", "echo fine > src/api.txt");
    env.start_api_task("--tier 0").assert_success();
    assert!(!env.run_team("status").stdout.contains("run 1"));
}
