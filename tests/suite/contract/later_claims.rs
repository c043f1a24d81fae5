//! Tests that a contract's claim does not apply to paths that another strand had already changed.

use crate::support::env::TestEnv;

#[test]
fn later_claim_leaves_finished_work_green() {
    for claim_command in ["plan", "new later --allow src", "contract amend older --allow src"] {
        let env = TestEnv::with_project();
        env.run_team("new older --allow docs").assert_success();
        env.create_strand_with_commit("api", &[("src/api.txt", "api\n")]);
        env.run_team("gate api").assert_success();
        let command_line = match claim_command {
            "plan" => {
                env.write_plan("[[task]]\nname = 'later'\nrun = 'touch src/b'\nallow = ['src']")
            }
            command_line => command_line.to_owned(),
        };
        env.run_team(&command_line).assert_success();
        assert_eq!(env.query_strand_state("api"), "green", "{claim_command}");

        let worktree = env.get_worktree("api");
        worktree.write_file("src/new.txt", "new\n");
        assert_eq!(env.query_strand_status("api")["violations"][0]["path"], "src/new.txt");
        worktree.run_shell("rm src/new.txt").assert_success();
        assert_eq!(env.run_merge("api"), "api");
    }
}

#[test]
fn existing_collision_survives_an_amendment_of_the_owner() {
    let env = TestEnv::with_project();
    env.run_team("new owner --allow src").assert_success();
    env.create_strand_with_commit("api", &[("src/api.txt", "api\n")]);
    env.run_team("contract amend owner --allow docs").assert_success();
    assert_eq!(env.query_strand_status("api")["violations"][0]["kind"], "collision");
}

#[test]
fn undo_restores_a_strand_whose_paths_were_claimed_after_it_landed() {
    let env = TestEnv::with_project();
    env.create_strand_with_commit("api", &[("src/api.txt", "api\n")]);
    assert_eq!(env.run_merge("api"), "api");
    env.run_team("new later --allow src").assert_success();
    env.run_team("undo").assert_success();
    assert_eq!(env.run_merge("api"), "api");
}
