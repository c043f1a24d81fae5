//! Shared fixtures: the default project, the fake agent and status queries.

use serde_json::Value;

use crate::support::env::{CommandOutput, TestEnv, wait_until};

/// A policy with the fake agent `bot` and one gate, which fails if a file in `src` contains BUG.
pub const POLICY: &str = r#"
agent = "bot"

[sandbox]
writable = ["~/notes"]

[agents.bot]
kind = "command"
run = "bot"

[[gate]]
name = "unit"
run = "! grep -r BUG src"
"#;

impl TestEnv {
    /// Creates a project with [`POLICY`]. Agents, tasks and gates can write files to `~/notes`.
    pub fn with_project() -> Self {
        let env = Self::with_policy(POLICY);
        std::fs::create_dir(env.root.join("home/notes")).unwrap();
        env
    }

    /// Installs the fake agent `bot`, which runs `script` in builder roles.
    ///
    /// The prompt is saved to `~/notes/STRAND.ATTEMPT`. In `script`, `await NAME` blocks until the
    /// test calls [`Self::release_barrier`], and `answer JSON` writes the agent's answer. By default,
    /// judge roles approve and other read-only roles exit without an answer;
    /// [`Self::set_role_script`] overrides that.
    pub fn set_fake_agent(&self, script: &str) {
        let preamble = r#"await() { touch ~/notes/$1.waiting; until [ -e ~/notes/$1 ]; do sleep 0.02; done; }
            answer() { printf '%s' "$1" > "$GIT_TEAM_ANSWER"; }
            prompt=$(mktemp ~/notes/prompt.XXXXXX); cat > $prompt
            cp $prompt ~/notes/$GIT_TEAM_ROLE.prompt; echo $GIT_TEAM_ROLE >> ~/notes/sessions
if role_script=$(command -v bot-$GIT_TEAM_ROLE); then . $role_script; exit; fi
            case $GIT_TEAM_ROLE in
            *-reviewer|verifier|refuter|product-manager) answer '{"verdict":"approve"}'; exit ;;
            architect|researcher|retro|curator|root-cause|archaeologist|*-matcher|*-thinker|*-tester) exit ;;
            esac
            cp $prompt ~/notes/$GIT_TEAM_STRAND.$GIT_TEAM_ATTEMPT"#;
        self.install_script("bot", &format!("{preamble}\n{script}"));
    }

    /// Makes the fake agent run `script` for `role`. `$prompt` is the path of the prompt file.
    pub fn set_role_script(&self, role: &str, script: &str) {
        self.install_script(&format!("bot-{role}"), script);
    }

    /// Returns the number of turns that the fake agent has run in `role`.
    pub fn count_role_turns(&self, role: &str) -> usize {
        let session_log =
            if self.has_note("sessions") { self.read_note("sessions") } else { String::new() };
        session_log.lines().filter(|line| *line == role).count()
    }

    pub fn read_note(&self, name: &str) -> String {
        self.get_directory(self.root.join("home/notes")).read_file(name)
    }

    pub fn has_note(&self, name: &str) -> bool {
        self.get_directory(self.root.join("home/notes")).has_path(name)
    }

    /// Blocks until a script has called `await` with `name`.
    pub fn wait_for_barrier(&self, name: &str) {
        wait_until(name, || self.has_note(&format!("{name}.waiting")));
    }

    /// Unblocks every script that calls `await` with `name`.
    pub fn release_barrier(&self, name: &str) {
        self.get_directory(self.root.join("home/notes")).write_file(name, "");
    }

    /// Writes a plan with `tasks` outside the repository, and returns the command line to start it.
    pub fn write_plan(&self, tasks: &str) -> String {
        self.get_directory(&self.root).write_file("plan.toml", format!("goal = \"Test\"\n{tasks}"));
        "start --plan ../plan.toml".to_owned()
    }

    /// Runs `start` with `flags` on a plan whose only task is [`API_TASK`].
    pub fn start_api_task(&self, flags: &str) -> CommandOutput {
        self.run_team(&format!("{} {flags}", self.write_plan(API_TASK)))
    }

    #[track_caller]
    pub fn query_strand_status(&self, name: &str) -> Value {
        self.run_team(&format!("status {name} --json")).assert_success().parse_json()["strands"][0]
            .clone()
    }

    #[track_caller]
    pub fn query_strand_state(&self, name: &str) -> String {
        self.query_strand_status(name)["state"].as_str().unwrap().to_owned()
    }
}

/// The plan entry of the agent task `api`, which owns `src`.
pub const API_TASK: &str = "[[task]]\nname = 'api'\nprompt = 'Add the API.'\nallow = ['src/**']\n";
