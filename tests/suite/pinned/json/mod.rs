//! The `--json` output and exit code of each command, with prose replaced by `<text>`.

mod configuration;
mod runs;
mod strands;

use serde_json::Value;

use super::assert_snapshot_file;
use super::normalize::{format_json, normalize_json};
use crate::support::env::{TestDirectory, TestEnv};

struct JsonOutputs<'a> {
    env: &'a TestEnv,
    text: String,
}

impl<'a> JsonOutputs<'a> {
    fn new(env: &'a TestEnv) -> Self {
        Self { env, text: String::new() }
    }

    /// Runs `git team {arguments} --json` in the main checkout.
    fn run_command(&mut self, arguments: &str) {
        self.run_command_in(&self.env.get_main_checkout(), arguments);
    }

    fn run_command_in(&mut self, directory: &TestDirectory, arguments: &str) {
        self.append_output(directory, arguments, |_| {});
    }

    /// Like [`Self::run_command`], but `filter` first removes what the snapshot must not contain.
    fn run_command_with_filter(&mut self, arguments: &str, filter: fn(&mut Value)) {
        self.append_output(&self.env.get_main_checkout(), arguments, filter);
    }

    fn append_output(
        &mut self,
        directory: &TestDirectory,
        arguments: &str,
        filter: fn(&mut Value),
    ) {
        let output = directory.run_team(&format!("{arguments} --json"));
        let mut report = output.parse_json();
        filter(&mut report);
        normalize_json(&mut report, &self.env.root);
        let exit_code = output.exit_code.expect("a signal ended the command");
        let report = format_json(&report);
        self.text += &format!("$ git team {arguments} --json\n{report}\nexit {exit_code}\n\n");
    }

    fn assert_snapshot(self, name: &str) {
        assert_snapshot_file(&format!("json_{name}"), &self.text);
    }
}
