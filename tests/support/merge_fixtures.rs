//! Shared fixtures for the tests of `merge` and `undo`.

use serde_json::Value;

use crate::support::env::{CommandOutput, TestEnv};

/// A policy whose gate logs each run to `~/notes/runs`. The gate fails if files in `src` contain
/// BUG, or both LEFT and RIGHT. If `~/notes/hold` exists, it first blocks until the test calls
/// [`TestEnv::release_barrier`] with `gate`.
const COUNTING_GATE_POLICY: &str = r#"
[sandbox]
writable = ["~/notes"]

[[gate]]
name = "unit"
run = """
echo run >> ~/notes/runs
if [ -e ~/notes/hold ]; then
  touch ~/notes/gate.waiting; until [ -e ~/notes/gate ]; do sleep 0.02; done
fi
! grep -r BUG src && ! { grep -r LEFT src && grep -r RIGHT src; }
"""
"#;

impl TestEnv {
    pub fn with_counting_gate() -> Self {
        let env = Self::with_policy(COUNTING_GATE_POLICY);
        env.get_directory(env.root.join("home/notes")).write_file("runs", "");
        env
    }

    /// Returns the number of gate runs since the previous call, and resets the count.
    pub fn take_gate_run_count(&self) -> usize {
        let run_count = self.read_note("runs").lines().count();
        self.get_directory(self.root.join("home/notes")).write_file("runs", "");
        run_count
    }

    /// Creates a strand, commits `files` in its worktree, and returns the commit id.
    /// `name_and_flags` is passed to `git team new`.
    pub fn create_strand_with_commit(
        &self,
        name_and_flags: &str,
        files: &[(&str, &str)],
    ) -> String {
        self.run_team(&format!("new {name_and_flags}")).assert_success();
        let name = name_and_flags.split(' ').next().unwrap();
        self.get_worktree(name).commit_files(files)
    }

    pub fn resolve_revision(&self, revision: &str) -> String {
        self.get_main_checkout().run_git(["rev-parse", revision])
    }

    #[track_caller]
    pub fn run_merge(&self, flags: &str) -> String {
        self.run_team(&format!("merge --json {flags}")).summarize_merge()
    }
}

impl CommandOutput {
    /// Summarizes the output of `merge --json` and asserts the matching exit code. `a b; c:gate+a`
    /// means that a and b landed, and that a gate rejected c in combination with a.
    #[track_caller]
    pub fn summarize_merge(self) -> String {
        let report = self.parse_json();
        assert!(report["error"].is_null(), "{report}");
        let to_strings = |array: &Value| -> Vec<String> {
            array.as_array().unwrap().iter().map(|name| name.as_str().unwrap().to_owned()).collect()
        };
        let format_rejection = |rejection: &Value| {
            let name = rejection["name"].as_str().unwrap();
            let reason = rejection["reason"].as_str().unwrap();
            let other_strands: String =
                to_strings(&rejection["with"]).iter().map(|name| format!("+{name}")).collect();
            format!("; {name}:{reason}{other_strands}")
        };
        let rejections: String =
            report["rejected"].as_array().unwrap().iter().map(format_rejection).collect();
        self.assert_exit_code(i32::from(!rejections.is_empty()));
        to_strings(&report["landed"]).join(" ") + &rejections
    }
}
