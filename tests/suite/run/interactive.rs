//! Terminal prompts during planning, and how the user's answers are applied.

use crate::support::env::TestEnv;
use crate::support::fixtures::API_TASK;

const QUESTIONS_SCRIPT: &str = r#"answer '{"verdict":"approve","criteria":["One row per order"],"assumptions":["UTF-8"],
    "questions":["Which separator? It should be a comma.","With a header? I recommend one."]}'"#;

fn create_project() -> TestEnv {
    let env = TestEnv::with_project();
    env.set_fake_agent("echo fine > src/$GIT_TEAM_STRAND.txt");
    env.set_role_script("product-manager", QUESTIONS_SCRIPT);
    env.set_role_script(
        "architect",
        r#"answer '{"goal":"Export","task":[{"name":"api","prompt":"Add it.","allow":["src"]},
            {"name":"tests","role":"qa","prompt":"Test it.","after":["api"],"allow":["src"]}]}'"#,
    );
    env
}

#[test]
fn answers_reach_architect_and_empty_plan_edit_is_not_approved() {
    let env = create_project();
    env.set_env("GIT_EDITOR", "sed -i '/^#/!d'");
    let terminal = env.get_main_checkout().spawn_on_terminal("start --full 'export orders'");
    let terminal =
        terminal.answer_prompt("Which separator?", "Semicolon").answer_prompt("With a header?", "");
    let terminal = terminal.wait_for_text("assumed: UTF-8").answer_prompt("Approve?", "edit");
    terminal
        .wait_for_exit()
        .assert_exit_code(3)
        .assert_stdout_contains("the plan is still pending approval");
    let prompt = env.read_note("architect.prompt");
    assert!(prompt.contains("1. Semicolon") && prompt.contains("2. As recommended."), "{prompt}");

    env.set_env("GIT_EDITOR", "sed -i 's/Add it/Add CSV/'");
    env.run_team("approve --edit")
        .assert_success()
        .assert_stderr_contains("the run has its plan approved");
    env.run_team("resume").assert_success();
    assert!(env.read_note("api.1").contains("Add CSV"));
}

#[test]
fn answered_question_is_not_counted_as_open_or_as_requirement() {
    let env = create_project();
    let terminal = env.get_main_checkout().spawn_on_terminal("spec --interview 'export orders'");
    terminal
        .answer_prompt("Which separator?", "Semicolon")
        .answer_prompt("With a header?", "")
        .wait_for_exit()
        .assert_success();
    assert!(env.get_main_checkout().read_file("specs/export-orders.md").contains("A: Semicolon"));
    let output = env.run_team("spec specs/export-orders.md").assert_success();
    output.assert_stdout_contains("1 requirement (1 unstated), 0 open questions");
}

#[test]
fn suggested_goal_can_be_accepted_or_rejected() {
    for (reply, expected_goal) in [("yes", "Fix the typo in README.md"), ("no", "make it better")] {
        let env = create_project();
        let answer_json = r#"{"status":"done","summary":"","sharper":"Fix the typo in README.md"}"#;
        env.set_role_script("product-manager", &format!("answer '{answer_json}'"));
        let terminal = env.get_main_checkout().spawn_on_terminal("start 'make it better'");
        terminal.answer_prompt("Use it?", reply).wait_for_exit().assert_success();
        env.run_team("report").assert_success().assert_stdout_contains(expected_goal);
    }
}

#[test]
fn message_sent_during_approval_prompt_is_processed() {
    let env = TestEnv::with_project();
    env.set_fake_agent(
        "case $GIT_TEAM_STRAND in api) echo '* text' > .gitattributes;; *) echo x >> README.md;; esac",
    );
    let docs_task = "[[task]]\nname = 'docs'\nprompt = 'Write.'\nallow = ['README.md']\n";
    let terminal = env
        .get_main_checkout()
        .spawn_on_terminal(&env.write_plan(&format!("{API_TASK}{docs_task}")))
        .wait_for_text("Approve?");
    env.run_team("tell docs 'once more'").assert_success();
    // The first `later` lets `docs` run a turn. The second answers the repeated prompt.
    terminal.answer_prompt("Approve?", "later\nlater").wait_for_exit().assert_exit_code(3);
    assert_eq!(env.get_worktree("docs").read_file("README.md"), "hello\nx\nx\n");
}
