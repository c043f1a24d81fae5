//! Commands on enough strands that the worktree registry is indexed.

use crate::support::env::TestEnv;

const TASK_COUNT: usize = 30;

#[test]
fn long_stack_lands_and_is_restored() {
    let env = TestEnv::with_policy("no_gates = true");
    let format_task = |index: usize| {
        let dependencies = Vec::from_iter(index.checked_sub(1).map(|index| format!("t{index}")));
        format!(
            "[[task]]\nname = 't{index}'\nrun = 'echo > src/{index}'\n\
             allow = ['src/{index}']\nafter = {dependencies:?}\n"
        )
    };
    env.run_team(&env.write_plan(&(0..TASK_COUNT).map(format_task).collect::<String>()))
        .assert_success();
    let checkout = env.get_main_checkout();
    checkout.run_shell("echo inner >> .git/info/exclude").assert_success();
    env.get_worktree("t1").run_git(["worktree", "add", "-q", "--detach", "inner"]);
    checkout.run_git(["worktree", "add", "-qf", "../elsewhere", "team/t2"]);
    env.run_team("merge")
        .assert_success()
        .assert_stderr_contains("t1 contains another worktree")
        .assert_stderr_contains("t2 keeps its branch");
    assert_eq!(checkout.run_git(["worktree", "list"]).lines().count(), 4);
    env.run_team("undo").assert_success();
    assert_eq!(checkout.run_git(["worktree", "list"]).lines().count(), TASK_COUNT + 3);
    assert_eq!(env.query_strand_state("t29"), "green");
}
