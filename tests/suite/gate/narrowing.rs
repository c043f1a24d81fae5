//! `GIT_TEAM_BASE`: a strand's gate may run only the affected tests, and a landing runs them all.

use super::create_gated_project;

#[test]
fn narrowed_pass_is_not_reused_for_landing() {
    let command = "echo ${GIT_TEAM_BASE:-all} >> ~/notes/runs; \
        test -n \"$GIT_TEAM_BASE\" || ! grep -r BUG src";
    let env = create_gated_project(command, "", "");
    env.set_env("GIT_TEAM_BASE", "inherited");
    env.create_strand_with_commit("a", &[("src/a", "BUG")]);
    env.run_team("gate a").assert_success();
    assert_eq!(env.read_note("runs").trim(), env.resolve_revision("main"));
    env.take_gate_run_count();
    assert_eq!(env.run_merge(""), "; a:gate");
    assert_eq!(env.read_note("runs"), "all\nall\n");
}

#[test]
fn script_gets_base_only_if_its_gate_names_the_variable() {
    for (gate_keys, is_narrowed) in [("env = ['GIT_TEAM_BASE']", true), ("", false)] {
        let env = create_gated_project("runtests", gate_keys, "");
        env.install_script("runtests", "echo ${GIT_TEAM_BASE:-all} >> ~/notes/runs");
        env.create_strand_with_commit("a", &[("src/a", "a")]);
        let base = env.resolve_revision("main");
        env.run_team("gate a").assert_success();
        assert_eq!(env.run_merge(""), "a");
        let expected_log = if is_narrowed { format!("{base}\nall\n") } else { "all\n".into() };
        assert_eq!(env.read_note("runs"), expected_log);
    }
}
