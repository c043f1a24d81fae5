//! Gates: a verdict is the one that a fresh clone would give.

mod caching;
mod excerpts;
mod git_commands;
mod isolation;
mod multiline;
mod narrowing;
mod shared_resources;
mod warm_state;

use crate::support::env::TestEnv;

/// Creates a project with the gate `command`. `gate_keys` and `worktree_keys` are added to the policy.
fn create_gated_project(command: &str, gate_keys: &str, worktree_keys: &str) -> TestEnv {
    let run = toml::Value::from(command);
    let env = TestEnv::with_policy(&format!(
        "sandbox.writable = ['~/notes']\n[worktree]\n{worktree_keys}\n\
         [[gate]]\nname = 'unit'\nrun = {run}\n{gate_keys}\n"
    ));
    env.get_directory(env.root.join("home/notes")).write_file("runs", "");
    env
}
