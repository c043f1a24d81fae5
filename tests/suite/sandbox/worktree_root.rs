//! A job cannot reach the backups of other strands, and its own worktree stays on the caches' mount.

use git_team::sys::sandbox::Sandbox;

use super::{add_sandbox_entry, capture_agent_output, create_project, limit_kernel};
use crate::support::env::TestEnv;

/// Removes a strand that has a secret in an ignored file, and one that a clean filter strips.
fn save_secrets(env: &TestEnv) {
    let checkout = env.get_main_checkout();
    checkout.run_git(["config", "filter.strip.clean", "sed /^secret/d"]);
    checkout.commit_files(&[(".gitattributes", "*.nb filter=strip\n")]);
    env.run_team("new old").assert_success();
    let worktree = env.get_worktree("old");
    worktree.write_file(".env", "secret 1\n");
    worktree.write_file("src/a.nb", "code\nsecret 2\n");
    env.run_team("rm old --force").assert_success();
}

#[test]
fn job_cannot_read_or_write_the_saved_files_of_other_strands() {
    if !Sandbox::is_available() {
        return;
    }
    for (denied_syscalls, state_home) in
        [("", ".local/state"), ("unshare", ".local/state"), ("", "other")]
    {
        let env = create_project("");
        save_secrets(&env);
        env.set_env("XDG_STATE_HOME", env.root.join("home").join(state_home));
        add_sandbox_entry(&env, "writable", "..");
        limit_kernel(&env, "", denied_syscalls);
        let script = "cat ../repo.team/.saved/*/.env ~/.local/state/git-team/unfiltered/*/*/a.nb; \
            grep -rhs '^secret' .git";
        let checkout = env.get_main_checkout();
        let expected_output = "secret 1\ncode\nsecret 2\n";
        assert_eq!(checkout.run_shell(script).stdout, expected_output);
        let output = capture_agent_output(
            &env,
            &format!("echo x > ../.saved/old-1/.env; cd ../../repo; {script}"),
        );
        assert!(!output.contains("secret"), "{output}");
        assert_eq!(checkout.run_shell(script).stdout, expected_output);
    }
}

#[test]
fn setup_can_hard_link_from_a_package_cache() {
    let setup = "touch ~/.npm/package && ln -f ~/.npm/package $PWD/.env";
    let env = create_project(&format!("[worktree]\nsetup = '{setup}'\n"));
    env.install_script("npm", "true");
    env.run_team("new api").assert_success();
    assert!(env.get_worktree("api").has_path(".env"));
}
