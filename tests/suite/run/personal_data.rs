//! Personal data in a goal reaches the agent, and is masked in what is stored.

use std::fs;

use bstr::ByteSlice;

use crate::support::env::TestEnv;

#[test]
fn address_in_goal_reaches_agent_but_not_database_logs_or_history() {
    const ADDRESS: &str = "support.team@domain.org";
    let env = TestEnv::with_project();
    env.set_fake_agent("grep -o '[a-z.]*@domain.org' $prompt | head -1 | tee src/contact");
    env.run_team(&format!("start 'Set the contact to {ADDRESS}' --tier T0 --yes")).assert_success();
    env.run_team("merge").assert_success();
    let checkout = env.get_main_checkout();
    assert_eq!(checkout.read_file("src/contact"), format!("{ADDRESS}\n"));
    env.run_team("report").assert_stdout_contains("Set the contact to [personal:");
    let transcripts = checkout.run_shell("cat $(find .git/team/logs -type f)").assert_success();
    assert!(transcripts.stdout.contains("s***@domain.org"), "{transcripts:?}");
    let history = checkout.run_git(["log", "--notes=team", "main"]);
    assert!(!history.contains("[personal:"), "{history}");
    let database = ["state.db", "state.db-wal"]
        .map(|name| fs::read(env.repo.join(".git/team").join(name)).unwrap_or_default());
    for stored_bytes in [transcripts.stdout.into(), history.into(), database.concat()] {
        assert!(!stored_bytes.contains_str(ADDRESS));
    }
}
