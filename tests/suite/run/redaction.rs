//! A credential that passes through a run is never stored or printed.

use std::fs;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use serde_json::json;

use crate::support::env::{CommandOutput, TestEnv};
use crate::support::fixtures::POLICY;

/// The repeating unit of the test secrets. Any 12 characters of a secret's body contain it.
const SECRET_FRAGMENT: &str = "q7Z9x2";

fn build_token() -> String {
    format!("ghp_{}", SECRET_FRAGMENT.repeat(6))
}

fn list_files_recursively(directory: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).unwrap().map(Result::unwrap);
    let paths = entries.flat_map(|entry| match entry.file_type().unwrap() {
        file_type if file_type.is_dir() => list_files_recursively(&entry.path()),
        file_type => Vec::from_iter(file_type.is_file().then(|| entry.path())),
    });
    paths.collect()
}

/// A test environment that records the output of each command, to search it for secrets.
struct LeakDetector {
    env: TestEnv,
    /// Each command line and its output.
    outputs: Vec<(String, CommandOutput)>,
}

impl LeakDetector {
    /// Creates a project whose gate prints two secrets: a GitHub token, and a value that only its
    /// variable name `DEPLOY_SECRET` identifies. The agent prints both, includes them in every
    /// field of its answer, and then runs `agent_script`.
    fn new(agent_script: &str) -> Self {
        let token = build_token();
        let env = TestEnv::with_project();
        let home = env.get_directory(env.root.join("home"));
        let gate_command = "cat ~/token; echo error: $(cat ~/token); ! grep -r BUG src";
        env.get_main_checkout().commit_files(&[(
            ".team/config.toml",
            &POLICY.replace("! grep -r BUG src", gate_command),
        )]);
        env.set_env("DEPLOY_SECRET", SECRET_FRAGMENT.repeat(3));
        // Repeat the secrets, so that truncating the line at any offset is likely to split one.
        let secret_line =
            format!("x {}", format!("{token} {} ", SECRET_FRAGMENT.repeat(3)).repeat(8));
        home.write_file("token", format!("{secret_line}\n"));
        for status in ["done", "blocked"] {
            let answer = json!({"status": status, "summary": secret_line, "tried": [secret_line], "needs": secret_line,
                "observations": [secret_line]});
            home.write_file(status, answer.to_string());
        }
        env.set_fake_agent(&format!(
            "cat ~/token; cat ~/token >&2; cp ~/done $GIT_TEAM_ANSWER\n{agent_script}"
        ));
        Self { env, outputs: Vec::new() }
    }

    fn read_secrets(&self) -> String {
        self.env.get_directory(self.env.root.join("home")).read_file("token").trim().to_owned()
    }

    /// Runs `git team` with `SECRETS` in `command_line` replaced, and asserts `expected_exit_code`.
    #[track_caller]
    fn run_and_record(&mut self, command_line: &str, expected_exit_code: i32) {
        let output = self.env.run_team(&command_line.replace("SECRETS", &self.read_secrets()));
        self.outputs.push((command_line.to_owned(), output.assert_exit_code(expected_exit_code)));
    }

    fn write_plan(&self, task: &str) {
        let plan = format!("goal = 'Deploy SECRETS'\n[[task]]\nname = 'api'\n{task}");
        self.env
            .get_directory(&self.env.root)
            .write_file("plan.toml", plan.replace("SECRETS", &self.read_secrets()));
    }

    /// Asserts that no command output, written file, git object or prompt contains a secret.
    #[track_caller]
    fn assert_no_leaks(mut self) {
        for command in ["status", "log", "report", "report --week", "stats", "recall", "note --all"]
        {
            self.run_and_record(command, 0);
            self.run_and_record(&format!("{command} --json"), 0);
        }
        let mut cat_file_command = self.env.get_main_checkout().build_command("git");
        cat_file_command.args(["cat-file", "--batch", "--batch-all-objects"]);
        let objects = CommandOutput::from_command(&mut cat_file_command).assert_success().stdout;
        let mut sources = vec![("objects".to_owned(), objects.into_bytes())];
        for (command_line, output) in self.outputs {
            sources.push((command_line, (output.stdout + &output.stderr).into()));
        }
        for name in ["repo", "repo.team", "tmp", "home/notes"] {
            let directory = self.env.root.join(name);
            if !directory.exists() {
                continue;
            }
            for path in list_files_recursively(&directory) {
                sources.push((path.display().to_string(), fs::read(&path).unwrap_or_default()));
            }
        }
        let mut leaks = Vec::new();
        for (source, bytes) in &sources {
            if let Some(offset) = bytes.to_ascii_lowercase().find(SECRET_FRAGMENT.to_lowercase()) {
                let excerpt = &bytes[offset.saturating_sub(80)..offset + SECRET_FRAGMENT.len()];
                leaks.push(format!("{source}: {:?}", excerpt.as_bstr()));
            }
        }
        assert!(leaks.is_empty(), "{}", leaks.join("\n"));
        let is_redacted_database = |(source, bytes): &(String, Vec<u8>)| {
            source.contains("state.db") && bytes.contains_str("[redacted]")
        };
        assert!(
            sources.iter().any(is_redacted_database),
            "state.db has no [redacted] marker, so the test stored no secret"
        );
    }
}

#[test]
fn secrets_are_redacted_in_plan_answer_and_gate_log() {
    let mut detector =
        LeakDetector::new("[ $GIT_TEAM_ATTEMPT = 1 ] && echo BUG > src/a || echo ok > src/a");
    detector.write_plan(
        "prompt = 'SECRETS'\ninterfaces = 'SECRETS'\ndo_not = ['SECRETS']\nallow = ['src/**']",
    );
    detector.run_and_record("start --plan ../plan.toml", 0);
    detector.run_and_record("tell api 'SECRETS'", 0);
    detector.run_and_record("resume", 0);
    for command in ["log api", "log api --json", "report api", "gate api --json", "merge"] {
        detector.run_and_record(command, 0);
    }
    detector.assert_no_leaks();
}

#[test]
fn secrets_are_redacted_in_scope_request_and_blocked_answer() {
    let mut detector = LeakDetector::new(
        "if [ -e ~/notes/quit ]; then cp ~/blocked $GIT_TEAM_ANSWER; date > src/a; else echo x > .gitattributes; fi",
    );
    detector.write_plan("prompt = 'Set it up'");
    detector.run_and_record("start --plan ../plan.toml", 3);
    detector.run_and_record("approve api --reason 'SECRETS'", 0);
    detector.env.release_barrier("quit");
    detector.run_and_record("resume", 0);
    detector.run_and_record("tell api 'go on'", 0);
    detector.run_and_record("resume", 1);
    detector.run_and_record("report api", 0);
    detector.assert_no_leaks();
}

#[test]
fn secrets_are_redacted_in_lessons_notes_goals_and_errors() {
    let mut detector = LeakDetector::new("");
    detector.run_and_record("learn --share 'SECRETS'", 0);
    detector.run_and_record("note 'SECRETS'", 0);
    detector.run_and_record("note --to 1 'SECRETS'", 0);
    detector.run_and_record("note --task 1", 0);
    detector.run_and_record("triage --json 'Rotate SECRETS'", 0);
    detector.run_and_record("learn --archive 'SECRETS'", 2);
    detector.run_and_record("status --json 'SECRETS'", 2);
    detector.write_plan("prompt = SECRETS");
    detector.run_and_record("start --plan ../plan.toml", 2);
    detector.assert_no_leaks();
}

#[test]
fn secrets_are_redacted_in_full_tier_run() {
    let mut detector = LeakDetector::new("echo ok > src/a");
    let set_role_answer = |role: &str, json: &str| {
        detector.env.set_role_script(
            role,
            &format!(
                r#"cat ~/token; answer "$(echo '{json}' | sed "s/SECRETS/$(cat ~/token)/g")""#
            ),
        );
    };
    set_role_answer(
        "researcher",
        r#"{"status":"done","summary":"SECRETS","observations":["SECRETS"]}"#,
    );
    set_role_answer(
        "architect",
        r#"{"goal":"SECRETS","task":[{"name":"api","prompt":"SECRETS","allow":["src/**"]}]}"#,
    );
    set_role_answer(
        "code-reviewer",
        r#"{"verdict":"approve","findings":[{"severity":"low","issue":"SECRETS"}]}"#,
    );
    for role in ["retro", "curator"] {
        set_role_answer(
            role,
            r#"{"status":"done","lessons":[{"title":"SECRETS","text":"SECRETS","evidence":"SECRETS"}]}"#,
        );
    }
    detector.run_and_record("start --dry-run 'T0: SECRETS'", 0);
    detector.run_and_record("start --yes --merge 'FULL: SECRETS'", 0);
    assert_eq!(detector.env.recall_lesson_ids("").len(), 2);
    detector.assert_no_leaks();
}

#[test]
fn secrets_are_redacted_in_strand_name_derived_from_goal() {
    let mut detector = LeakDetector::new("echo ok > src/a");
    detector.run_and_record("start --merge 'T0: SECRETS'", 0);
    assert!(detector.outputs[0].1.stderr.contains("appears to contain a credential"));
    detector.assert_no_leaks();
}

#[test]
fn task_command_containing_secret_is_rejected() {
    let detector = LeakDetector::new("");
    detector.write_plan("run = 'deploy SECRETS'");
    let output = detector
        .env
        .run_team("start --plan ../plan.toml")
        .assert_exit_code(2)
        .assert_stderr_contains("`run` holds a credential");
    assert!(!output.stderr.contains(SECRET_FRAGMENT), "{}", output.stderr);
}
