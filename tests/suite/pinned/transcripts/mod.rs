//! Terminal sessions: each command line, its stdout (`1|`), its stderr (`2|`) and its exit code.

mod configuration;
mod merging;
mod runs;
mod strands;

use std::fmt;

use super::normalize::normalize_text;
use crate::support::env::{CommandOutput, TestDirectory, TestEnv};

struct Transcript<'a> {
    env: &'a TestEnv,
    text: String,
}

impl<'a> Transcript<'a> {
    fn new(env: &'a TestEnv) -> Self {
        Self { env, text: String::new() }
    }

    /// Runs `git team {arguments}` in the main checkout.
    fn run_command(&mut self, arguments: &str) {
        self.append_output(&format!("$ git team {arguments}"), &self.env.run_team(arguments));
    }

    /// Runs `git team {arguments}` in `directory`.
    fn run_command_in(&mut self, directory: &TestDirectory, arguments: &str) {
        let header = format!("{} $ git team {arguments}", directory.path.display());
        self.append_output(&header, &directory.run_team(arguments));
    }

    fn append_output(&mut self, header: &str, output: &CommandOutput) {
        self.text += &format!("{header}\n");
        for (descriptor, stream) in [(1, &output.stdout), (2, &output.stderr)] {
            for line in stream.lines() {
                self.text += format!("{descriptor}| {line}").trim_end();
                self.text.push('\n');
            }
        }
        self.text += &format!("exit {}\n\n", output.exit_code.expect("a signal ended the command"));
    }
}

impl fmt::Display for Transcript<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&normalize_text(&self.text, &self.env.root))
    }
}
