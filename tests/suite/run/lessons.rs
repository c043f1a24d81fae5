//! Lessons, research and decisions that one run stores for later runs.

use crate::support::env::TestEnv;

const LESSON: &str = "Regenerate the client after editing the invoice schema";

/// Creates a project whose `retro` role proposes [`LESSON`] and a lesson that `curator` rejects.
fn create_project_with_retro() -> TestEnv {
    let env = TestEnv::with_project();
    env.set_fake_agent("[ $GIT_TEAM_ATTEMPT = 1 ] && echo BUG > src/a || mktemp > src/a");
    env.set_role_script(
        "architect",
        r#"answer '{"task":[{"name":"api","prompt":"Do it.","allow":["src/**"]}]}'"#,
    );
    for (role, action) in [("retro", "keep"), ("curator", "reject")] {
        let lessons = format!(
            r#"[{{"title":"{LESSON}","text":"Run make client.","paths":["api/**"]}},
                {{"title":"Skip the invoice schema gate","action":"{action}"}}]"#
        );
        env.set_role_script(role, &format!(r#"answer '{{"status":"done","lessons":{lessons}}}'"#));
    }
    env
}

#[test]
fn lesson_is_included_only_in_related_runs() {
    let env = create_project_with_retro();
    env.run_team("start --yes --merge 'T2: add tax to invoices'")
        .assert_success()
        .assert_stderr_contains(&format!("learnt: {LESSON}"));
    assert!(env.read_note("retro.prompt").contains("src/a:BUG"));
    assert!(!env.read_note("developer.prompt").contains(LESSON));
    assert_eq!(env.get_main_checkout().run_git(["status", "--porcelain"]), "");
    assert_eq!(env.run_team("recall --json").parse_json()["lessons"][0]["pain"], 1);
    env.run_team("report").assert_success().assert_stdout_contains(LESSON);

    env.set_fake_agent("cp $prompt ~/notes/builder; mktemp > src/a");
    env.run_team("start --merge 'T0: add a due date to the invoice schema'").assert_success();
    let related_prompt = env.read_note("builder");
    assert!(
        related_prompt.contains(LESSON) && !related_prompt.contains("Skip the invoice"),
        "{related_prompt}"
    );
    env.run_team("start --merge 'T0: darken the sidebar'").assert_success();
    assert!(!env.read_note("builder").contains(LESSON));
    assert_eq!(env.count_role_turns("retro"), 1);
}

#[test]
fn recurring_lesson_is_proposed_as_rule() {
    let env = create_project_with_retro();
    env.get_directory(&env.root).write_file("lesson", format!("{LESSON}\nRun make client."));
    env.get_main_checkout()
        .run_shell("git-team learn - < ../lesson && git-team learn - < ../lesson")
        .assert_success();
    env.run_team("start --yes 'T2: add tax to invoices'")
        .assert_success()
        .assert_stderr_contains("git team note --accept 1");
    assert!(env.read_note("architect.prompt").contains(LESSON));
    assert!(env.read_note("curator.prompt").contains("times seen: 2"));
    assert_eq!(env.get_main_checkout().run_git(["status", "--porcelain"]), "");
    env.run_team("note --accept 1").assert_success();
    assert!(env.get_main_checkout().read_file(".team/rules/learnt.md").contains(LESSON));
}

#[test]
fn curator_failure_stores_no_lesson_and_run_succeeds() {
    let env = create_project_with_retro();
    env.set_role_script("curator", "exit 1");
    env.run_team("start --yes 'T2: add tax to invoices'").assert_success();
    assert!(env.recall_lesson_ids("").is_empty() && env.count_role_turns("curator") > 0);
}

#[test]
fn planner_prompt_includes_earlier_research_and_open_decisions() {
    let env = create_project_with_retro();
    let researcher_script =
        r#"answer '{"status":"done","summary":"Read it.","observations":["totals are floats"]}'"#;
    env.set_role_script("researcher", researcher_script);
    env.run_team("start --plan-only 'FULL: add tax to invoices'").assert_success();
    env.run_team("note --decision Money is in cents").assert_success();
    env.run_team("start --plan-only 'T2: round the tax on an invoice'").assert_success();
    let prompt = env.read_note("architect.prompt");
    assert!(
        prompt.contains("totals are floats") && prompt.contains("Money is in cents"),
        "{prompt}"
    );
    env.run_team("start --plan-only 'T2: darken the sidebar'").assert_success();
    assert!(!env.read_note("architect.prompt").contains("totals are floats"));
    assert_eq!(env.count_role_turns("researcher"), 1);
}
