//! Runs planned by the architect: plan approval, verification, the simplifier and writer tasks, and
//! crash recovery.

use std::collections::BTreeSet;

use rustix::process::Signal;

use crate::support::env::{TestEnv, wait_until};
use crate::support::fixtures::POLICY;

const GOAL: &str = "'add a rate-limited login'";
const API_AND_TEST_TASKS: &str = r#"{"name":"api","prompt":"Add it.","allow":["src/api.txt"]},
    {"name":"tests","role":"qa","prompt":"Test it.","after":["api"],"allow":["src/tests.txt"]}"#;
const API_TASK_JSON: &str = r#"{"name":"api","prompt":"p","allow":["src/api.txt"]}"#;
const APPROVE_SCRIPT: &str = r#"answer '{"verdict":"approve"}'"#;

fn build_architect_script(tasks: &str) -> String {
    format!(r#"answer '{{"goal":"Log in","task":[{tasks}]}}'"#)
}

fn create_project() -> TestEnv {
    let env = TestEnv::with_project();
    env.set_fake_agent("echo fine > src/$GIT_TEAM_STRAND.txt");
    env.set_role_script("architect", &build_architect_script(API_AND_TEST_TASKS));
    env
}

#[test]
fn risky_goal_lands_after_plan_approval_and_security_fix() {
    let env = create_project();
    env.set_fake_agent(
        "if grep -q 'logs the password' $prompt; then echo safe; else echo leaky; fi > src/$GIT_TEAM_STRAND.txt
         echo $GIT_TEAM_MODEL $GIT_TEAM_ATTEMPT >> ~/notes/$GIT_TEAM_STRAND.turns",
    );
    env.get_main_checkout().run_git(["config", "team.models.bot.strong", "big"]);
    env.set_role_script(
        "product-manager",
        r#"answer '{"verdict":"approve","criteria":["The sixth try is refused"]}'"#,
    );
    env.set_role_script(
        "security-reviewer",
        r#"if grep -q leaky src/api.txt; then
          answer '{"verdict":"approve","findings":[{"severity":"high","path":"src/api.txt","issue":"logs the password"}]}'
        else answer '{"verdict":"approve"}'; fi"#,
    );
    env.run_team(&format!("start --merge {GOAL}"))
        .assert_exit_code(3)
        .assert_stdout_contains("owns src/api.txt")
        .assert_stdout_contains("git team approve");
    assert!(!env.has_note("api.1"));
    env.run_team("approve").assert_success();
    env.run_team("resume")
        .assert_success()
        .assert_stderr_contains("is vetoed by the security review");
    assert_eq!(env.get_main_checkout().read_file("src/api.txt"), "safe\n");
    assert_eq!(env.read_note("api.turns"), "big 1\nbig 1\n");
    assert!(env.read_note("verifier.prompt").contains("The sixth try is refused"));

    let read_prompt_prefix =
        |note: &str| env.read_note(note).split("\n# Your role").next().unwrap().to_owned();
    assert!(read_prompt_prefix("api.1").contains("# Plan"));
    for note in ["tests.1", "code-reviewer.prompt", "security-reviewer.prompt", "verifier.prompt"] {
        assert_eq!(read_prompt_prefix(note), read_prompt_prefix("api.1"), "{note}");
    }
}

#[test]
fn invalid_plan_is_retried_with_errors_and_fails_after_three_attempts() {
    let env = create_project();
    let invalid_tasks = r#"{"name":"a","prompt":"p","allow":["src"]},{"name":"b","role":"verifier","prompt":"p","allow":["src/x"]}"#;
    env.set_role_script("architect", &build_architect_script(invalid_tasks));
    env.run_team(&format!("start --yes {GOAL}"))
        .assert_exit_code(1)
        .assert_stdout_contains("no valid plan in three tries");
    let last_prompt = env.read_note("architect.prompt");
    assert!(
        last_prompt.contains("tasks a and b both own src/x")
            && last_prompt.contains("which is not a builder role")
    );
    env.run_team("resume --run 1").assert_exit_code(1);
    assert_eq!(env.count_role_turns("architect"), 3);
    assert_eq!(env.get_main_checkout().run_git(["branch", "--list", "team/*"]), "");
}

#[test]
fn plan_only_applies_review_and_prints_runnable_plan() {
    let env = create_project();
    env.set_role_script(
        "plan-reviewer",
        r#"if [ -e ~/notes/seen ]; then answer '{"verdict":"approve"}'; else touch ~/notes/seen
          answer '{"verdict":"changes","findings":[{"severity":"high","issue":"api: forgets the route"}]}'; fi"#,
    );
    let plan_toml = env.run_team(&format!("start --plan-only {GOAL}")).assert_success().stdout;
    assert!(env.read_note("architect.prompt").contains("forgets the route"));
    assert!(!env.has_note("api.1"));
    env.get_directory(&env.root).write_file("plan.toml", plan_toml);
    env.run_team("start --plan ../plan.toml").assert_success();
    assert_eq!(env.query_strand_state("tests"), "green");
}

#[test]
fn approve_edit_runs_edited_plan() {
    let env = create_project();
    env.run_team(&format!("start {GOAL}")).assert_exit_code(3);
    env.set_env("GIT_EDITOR", "sed -i s/allow/alow/");
    env.run_team("approve --edit").assert_exit_code(2).assert_stderr_contains("unknown key");
    env.set_env("GIT_EDITOR", "sed -i 's/Add it/Add it twice/'");
    env.run_team("approve --edit").assert_success();
    env.run_team("resume").assert_success();
    assert!(env.read_note("api.1").contains("Add it twice."));
}

#[test]
fn grant_requires_approval_despite_yes_flag_and_denial_creates_nothing() {
    let env = create_project();
    env.set_role_script(
        "architect",
        &build_architect_script(
            r#"{"name":"a","prompt":"p","allow":["src"],"grant":["Makefile"]}"#,
        ),
    );
    env.run_team(&format!("start --yes {GOAL}"))
        .assert_exit_code(3)
        .assert_stdout_contains("may change the protected Makefile");
    env.run_team("deny").assert_success();
    env.run_team("resume").assert_success().assert_stdout_contains("nothing to resume");
    env.run_team("status").assert_success().assert_stdout_contains("no strands");
}

#[test]
fn full_flag_runs_optional_stages_and_discards_failing_simplification() {
    let env = create_project();
    env.set_role_script(
        "researcher",
        r#"answer '{"status":"done","summary":"Routes live in api.txt."}'"#,
    );
    env.set_role_script(
        "product-manager",
        r#"answer '{"verdict":"approve","questions":["Per user or per address?"]}'"#,
    );
    env.set_role_script("simplifier", "echo BUG > src/api.txt");
    env.set_role_script("writer", "echo 'How to log in' >> README.md");
    env.run_team(&format!("start --full --merge {GOAL}"))
        .assert_exit_code(3)
        .assert_stdout_contains("Per user or per address?");
    env.run_team("approve -m 'Per address.'").assert_success();
    env.run_team("resume").assert_exit_code(3).assert_stdout_contains("simplify-1");
    let architect_prompt = env.read_note("architect.prompt");
    assert!(
        architect_prompt.contains("Routes live in api.txt.")
            && architect_prompt.contains("Per address.")
    );
    env.run_team("approve").assert_success();
    env.run_team("resume")
        .assert_success()
        .assert_stderr_contains("is dropped: it fails the gate unit");
    assert_eq!(env.count_role_turns("refuter"), 9);
    assert_eq!(env.get_main_checkout().read_file("src/api.txt"), "fine\n");
    assert!(env.get_main_checkout().read_file("README.md").contains("How to log in"));

    // Only the merge can be undone. Discarding the simplifier's strand was not a user operation.
    env.run_team("undo").assert_success();
    env.run_team("undo").assert_success().assert_stdout_contains("nothing to undo");
    // The writer does not own documentation paths exclusively, and cannot change other paths.
    env.run_team("new guide --allow docs").assert_success();
    env.get_worktree("document-1").write_file("stray.txt", "");
    env.run_team("check document-1")
        .assert_exit_code(1)
        .assert_stdout_contains("stray.txt, outside **/*.{md");
}

/// Creates a project whose gate requires `limit` in `src/api.txt` once `src/tests.txt` exists.
fn create_project_with_test_gate() -> TestEnv {
    let gate_command = "! test -e src/tests.txt || grep -H limit src/api.txt || { echo src/api.txt has no limit; false; }";
    let env = TestEnv::with_policy(&POLICY.replace("! grep -r BUG src", gate_command));
    std::fs::create_dir(env.root.join("home/notes")).unwrap();
    env.set_role_script("architect", &build_architect_script(API_AND_TEST_TASKS));
    env
}

#[test]
fn qa_failure_persists_after_sync_and_contract_amendment() {
    let env = create_project_with_test_gate();
    env.set_fake_agent("grep -q 'tests that tests wrote' $prompt && await never; echo none > src/$GIT_TEAM_STRAND.txt");
    let run = env.get_main_checkout().spawn_team(&format!("start --yes {GOAL}"));
    env.wait_for_barrier("never");
    env.run_team("stop").assert_success();
    run.wait_for_output();
    env.get_main_checkout().commit_files(&[("README.md", "moved on\n")]);
    env.run_team("sync api").assert_success();
    env.run_team("merge api")
        .assert_exit_code(1)
        .assert_stdout_contains("fails the tests that tests wrote");
    env.run_team("contract amend api --max-files 50").assert_success();
    env.run_team("gate api").assert_exit_code(1);
    env.run_team("merge api")
        .assert_exit_code(1)
        .assert_stdout_contains("fails the tests that tests wrote");
}

#[test]
fn qa_failure_is_assigned_to_task_owning_code() {
    let env = create_project_with_test_gate();
    env.set_fake_agent("if grep -q 'tests that tests wrote' $prompt; then echo limit; else echo none; fi > src/$GIT_TEAM_STRAND.txt");
    env.run_team(&format!("start --yes --merge {GOAL}")).assert_success();
    assert!(env.read_note("api.2").contains("src/api.txt has no limit"));
    assert_eq!(
        (env.count_role_turns("qa"), env.get_main_checkout().read_file("src/api.txt").as_str()),
        (1, "limit\n")
    );
}

#[test]
fn verifier_finding_is_assigned_to_owner_and_blocks_merge() {
    let env = create_project();
    env.set_role_script("verifier", r#"answer '{"verdict":"changes","findings":[{"severity":"high","path":"src/api.txt","issue":"not wired in"}]}'"#);
    env.run_team(&format!("start --yes --merge {GOAL}"))
        .assert_exit_code(1)
        .assert_stdout_contains("is sent back by the verifier: not wired in");
    assert_eq!((env.count_role_turns("verifier"), env.count_role_turns("qa")), (3, 1));
    assert_eq!(
        env.run_team("merge api --json").assert_exit_code(1).parse_json()["rejected"][0]["reason"],
        "review"
    );

    env.run_team("approve api --override 'wired in by the next change'").assert_success();
    env.run_team("resume").assert_success();
    assert!(
        env.get_main_checkout().has_path("src/api.txt")
            && env.get_main_checkout().has_path("src/tests.txt")
    );
}

#[test]
fn merge_before_verifier_approval_is_rejected_and_run_can_resume() {
    let env = create_project();
    env.set_role_script("verifier", "await look");
    let run = env.get_main_checkout().spawn_team(&format!("start --yes --merge {GOAL}"));
    env.wait_for_barrier("look");
    assert_eq!(env.query_strand_state("api"), "working");
    env.release_barrier("look");
    run.wait_for_output()
        .assert_exit_code(3)
        .assert_stdout_contains("which does not count as approval");
    env.run_team("merge --all").assert_success().assert_stdout_contains("api is paused");
    env.run_team("merge api --no-verify")
        .assert_exit_code(1)
        .assert_stdout_contains("verifier")
        .assert_stdout_contains("git team resume api");

    env.set_role_script("verifier", APPROVE_SCRIPT);
    env.run_team("resume").assert_success();
    assert!(
        env.get_main_checkout().has_path("src/api.txt")
            && env.get_main_checkout().has_path("src/tests.txt")
    );
}

#[test]
fn verifier_rejection_persists_and_approval_expires_on_change() {
    let env = create_project();
    env.set_fake_agent("date +%N > src/api.txt");
    env.set_role_script("architect", &build_architect_script(API_TASK_JSON));
    env.set_role_script("verifier", r#"answer '{"verdict":"changes"}'"#);
    env.run_team(&format!("start --yes {GOAL}")).assert_exit_code(1);
    env.get_main_checkout().commit_files(&[("README.md", "moved on\n")]);
    env.run_team("sync").assert_success();
    env.run_team("merge api")
        .assert_exit_code(1)
        .assert_stdout_contains("git team gate api, then: git team resume api");
    env.run_team("gate api").assert_exit_code(1).assert_stdout_contains("verifier");
    env.run_team("resume api")
        .assert_exit_code(1)
        .assert_stdout_contains("is sent back by the verifier");
    assert_eq!(env.count_role_turns("verifier"), 3);

    let rerun_task = |expected_exit_code| {
        env.run_team("tell api again").assert_success();
        env.run_team("resume api").assert_exit_code(expected_exit_code);
    };
    rerun_task(1);
    env.set_role_script("verifier", APPROVE_SCRIPT);
    rerun_task(0);
    rerun_task(0);
    assert_eq!(env.count_role_turns("verifier"), 6);
    env.run_team("merge").assert_success().assert_stdout_contains("api landed");
}

#[test]
fn reviewer_override_does_not_apply_to_verifier() {
    let env = create_project();
    env.set_role_script("architect", &build_architect_script(API_TASK_JSON));
    for role in ["code-reviewer", "verifier"] {
        env.set_role_script(role, r#"answer '{"verdict":"changes"}'"#);
    }
    env.run_team(&format!("start --yes --merge {GOAL}")).assert_exit_code(1);
    env.run_team("approve api --override 'a matter of taste'").assert_success();
    env.run_team("resume").assert_exit_code(1);
    assert!(
        env.count_role_turns("verifier") > 0 && !env.get_main_checkout().has_path("src/api.txt")
    );
}

#[test]
fn pending_task_defers_auto_merge_and_verifier_sees_manual_merge() {
    let env = create_project();
    let second_task = r#"{"name":"two","prompt":"p","allow":["src/two.txt"],"shared":[".npmrc"]}"#;
    env.set_role_script(
        "architect",
        &build_architect_script(&format!("{API_TASK_JSON},{second_task}")),
    );
    env.set_fake_agent(
        "echo fine > src/$GIT_TEAM_STRAND.txt; [ $GIT_TEAM_STRAND = api ] || echo > .npmrc",
    );
    env.set_role_script("verifier", &format!("cat src/api.txt src/two.txt && {APPROVE_SCRIPT}"));
    env.run_team(&format!("start --yes --merge {GOAL}")).assert_exit_code(3);
    env.run_team("merge").assert_success().assert_stdout_contains("api waits for two");
    env.run_team("merge api --strategy squash")
        .assert_success()
        .assert_stdout_contains("api landed");
    env.run_team("approve").assert_success();
    env.run_team("resume").assert_success().assert_stderr_contains("two landed");
}

#[test]
fn strict_requires_approval_for_each_planning_role() {
    let env = create_project();
    let run = env.get_main_checkout().spawn_team(&format!("start --strict {GOAL}"));
    for expected_turn_count in 0..2 {
        wait_until("an approval request", || {
            env.run_team("status").stdout.contains("run 1 asks to run `bot`")
        });
        assert_eq!(env.count_role_turns("architect"), expected_turn_count);
        let approval_id = env.run_team("status --json").parse_json()["approvals"][0]["id"].clone();
        env.run_team(&format!("approve --id {approval_id}")).assert_success();
    }
    env.run_team("stop").assert_success();
    run.wait_for_output().assert_exit_code(3);
}

#[test]
fn sibling_conflicts_are_resolved_before_verification() {
    let env = create_project();
    let format_task = |name| {
        format!(r#"{{"name":"{name}","prompt":"p","allow":["{name}"],"shared":["README.md"]}}"#)
    };
    env.set_role_script(
        "architect",
        &build_architect_script(&["one", "two"].map(format_task).join(",")),
    );
    env.set_fake_agent("if grep -q '^<<<<<<<' README.md; then echo both; else echo $GIT_TEAM_STRAND; fi > $TMPDIR/x; cp $TMPDIR/x README.md");
    env.set_role_script("verifier", r#"grep -q both README.md && answer '{"verdict":"approve"}'"#);
    env.run_team(&format!("start --yes {GOAL}"))
        .assert_success()
        .assert_stderr_contains("conflicts with one");
    env.run_team("merge").assert_success();
    assert_eq!(env.get_main_checkout().read_file("README.md"), "both\n");
}

#[test]
fn architect_proposes_splitting_blocked_task() {
    let env = create_project();
    env.set_fake_agent(r#"answer '{"status":"blocked","summary":"Too big.","tried":["all at once"],"needs":"less"}'"#);
    let split_script =
        build_architect_script(r#"{"name":"half","prompt":"Half of it.","allow":["src/api.txt"]}"#);
    env.set_role_script(
        "architect",
        &format!(
            "if grep -q 'is blocked' $prompt; then {split_script}; else {}; fi",
            build_architect_script(API_AND_TEST_TASKS)
        ),
    );
    let output = env
        .run_team(&format!("start --yes {GOAL}"))
        .assert_exit_code(1)
        .assert_stdout_contains("proposes smaller tasks in place of api");
    let plan_path = output.stdout.split("--plan ").nth(1).unwrap().lines().next().unwrap();
    assert!(std::fs::read_to_string(plan_path).unwrap().contains("Half of it."));
}

#[test]
fn resume_after_sigkill_in_any_phase_repeats_no_finished_session() {
    let env = create_project();
    let phases = [
        ("researcher", r#"answer '{"status":"done","summary":"s"}'"#.to_owned()),
        ("architect", build_architect_script(API_TASK_JSON)),
        ("plan-reviewer", APPROVE_SCRIPT.to_owned()),
        ("developer", "echo fine > src/api.txt".to_owned()),
        ("security-reviewer", APPROVE_SCRIPT.to_owned()),
        ("writer", "echo more >> README.md".to_owned()),
        ("verifier", APPROVE_SCRIPT.to_owned()),
    ];
    for (role, script) in &phases {
        env.set_role_script(
            role,
            &format!("await {role}; {script}; echo {role} $GIT_TEAM_STRAND >> ~/notes/finished"),
        );
    }
    env.set_role_script("simplifier", "");
    let mut command_line = format!("start --full --yes --merge {GOAL}");
    for (role, _) in &phases {
        let run = env.get_main_checkout().spawn_team(&command_line);
        env.wait_for_barrier(role);
        run.send_signal(Signal::KILL);
        run.wait_for_output();
        // Any state-changing command kills the orphaned processes of the killed driver.
        env.run_team("pause").assert_success();
        env.release_barrier(role);
        command_line = "resume".to_owned();
    }
    env.run_team("resume").assert_success();
    assert_eq!(env.get_main_checkout().read_file("src/api.txt"), "fine\n");
    let session_log = env.read_note("finished");
    let unique_sessions: BTreeSet<_> = session_log.lines().collect();
    assert_eq!((session_log.lines().count(), unique_sessions.len()), (8, 8), "{session_log}");
    assert!(!env.get_main_checkout().run_git(["worktree", "list"]).contains(".read"));
}
