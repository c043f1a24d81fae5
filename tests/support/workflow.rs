//! The end-to-end workflow from `start --plan` to `git fsck`, for any repository layout.

use std::path::PathBuf;

use crate::support::env::{TestDirectory, TestEnv};

/// A policy whose gate also runs `layout.sh`, the layout-specific check for a complete checkout.
const POLICY: &str = r#"
sandbox.writable = ["~/notes"]

[[gate]]
name = "unit"
run = """
! grep -r BUG src && grep -q guide docs/guide.md && sh layout.sh &&
test -z "$(git status --short)" && git rev-parse HEAD^{tree} >> ~/notes/passed
"""
"#;

const PLAN: &str = r#"
goal = "Serve the schema"

[[task]]
name = "schema"
run = "sh layout.sh && sh edit.sh 1 one && mkdir -p db && echo table > db/schema.txt"
allow = ["db/**"]
shared = ["src/lib.txt"]

[[task]]
name = "api"
after = ["schema"]
run = "grep -q one src/lib.txt && git mv src/old.txt src/api.txt && git diff --quiet"
allow = ["src/{old,api}.txt"]

[[task]]
name = "stray"
run = "echo stray >> README.md"
allow = ["docs/**"]
"#;

/// A script that replaces the text `$1` with `$2` in `src/lib.txt` and preserves line endings.
const EDIT_SCRIPT: &str = r#"sed "s/^$1/$2/" src/lib.txt > edited && mv edited src/lib.txt #"#;

/// Creates the project's two commits in `directory`. `layout_check` is a shell command that
/// succeeds only in a complete checkout.
pub fn commit_project_files(directory: &TestDirectory, layout_check: &str) {
    directory.commit_files(&[
        (".team/config.toml", POLICY),
        ("README.md", "hello\n"),
        ("src/lib.txt", "0\n"),
    ]);
    directory.commit_files(&[
        // The trailing `#` comments out the carriage return that `autocrlf` adds.
        ("layout.sh", &format!("{layout_check} #\n")),
        ("edit.sh", EDIT_SCRIPT),
        ("docs/guide.md", "guide\n"),
        ("packages/app/package.json", "{}\n"),
        ("src/lib.txt", "1\n2\n3\n4\n5\n6\n7\n8\n9\n"),
        ("src/old.txt", "moves\n"),
    ]);
}

/// Creates an environment with the project in its default repository.
pub fn create_workflow_project(layout_check: &str) -> TestEnv {
    let env = TestEnv::new();
    commit_project_files(&env.get_main_checkout(), layout_check);
    env
}

pub struct WorkflowScenario<'a> {
    env: &'a TestEnv,
    /// The checkout of `main`.
    checkout: TestDirectory<'a>,
    /// The directory in which `git team` commands run.
    working_directory: TestDirectory<'a>,
    /// An additional shell command to run in the manually edited strand.
    manual_command: &'a str,
}

impl<'a> WorkflowScenario<'a> {
    pub fn new(env: &'a TestEnv, checkout_path: &str) -> Self {
        let path = env.root.join(checkout_path);
        Self {
            env,
            checkout: env.get_directory(&path),
            working_directory: env.get_directory(&path),
            manual_command: "true",
        }
    }

    pub fn with_working_directory(self, relative_path: &str) -> Self {
        Self {
            working_directory: self.env.get_directory(self.env.root.join(relative_path)),
            ..self
        }
    }

    #[allow(dead_code, reason = "used only by the `clients` test binary")]
    pub fn with_manual_command(self, manual_command: &'a str) -> Self {
        Self { manual_command, ..self }
    }

    pub fn run_workflow(&self) {
        let initial_config = self.checkout.run_git(["config", "--list"]);
        self.start_plan();
        self.edit_manual_strand();
        let main_before_merge = self.checkout.run_git(["rev-parse", "main"]);
        self.merge_and_verify("merge");

        self.working_directory.run_team("undo").assert_success();
        assert_eq!(self.checkout.run_git(["rev-parse", "main"]), main_before_merge);
        assert_eq!(self.query_strand_states(), "api green, mine green, schema green, stray red");
        self.assert_clean_checkout(&self.checkout, "1 2 3 4 five 6 7 8 9");
        self.assert_clean_checkout(&self.find_worktree("mine"), "1 2 3 4 five 6 7 8 nine");

        self.merge_and_verify("squash");
        let rejected_worktree = self.find_worktree("stray");
        self.working_directory.run_team("rm stray").assert_exit_code(1);
        self.working_directory.run_team("rm stray --force").assert_success();
        assert!(!rejected_worktree.path.exists());
        self.working_directory.run_team("gc").assert_success();
        assert_eq!(self.query_strand_states(), "");
        assert_eq!(self.checkout.run_git(["branch", "--list", "team/*"]), "");
        assert!(!self.checkout.run_git(["worktree", "list"]).contains(".team/"));
        assert_eq!(self.checkout.run_git(["config", "--list"]), initial_config);
        self.checkout.run_git(["fsck", "--strict", "--no-dangling"]);
    }

    fn start_plan(&self) {
        let plan_path = self.env.root.join("plan.toml");
        std::fs::write(&plan_path, PLAN).unwrap();
        self.working_directory.run_shell("mkdir ~/notes").assert_success();
        self.working_directory
            .run_team(&format!("start --plan {}", plan_path.display()))
            .assert_exit_code(1);
        assert_eq!(self.query_strand_states(), "api green, schema green, stray red");
        let report =
            self.working_directory.run_team("check stray --json").assert_exit_code(1).parse_json();
        let violation = &report["checks"][0]["violations"][0];
        assert_eq!([&violation["kind"], &violation["path"]], ["overreach", "README.md"]);
        self.assert_clean_checkout(&self.find_worktree("api"), "one 2 3 4 5 6 7 8 9");
    }

    /// Creates the strand `mine`. It, the target and `schema` each change one line of `src/lib.txt`.
    fn edit_manual_strand(&self) {
        self.working_directory.run_team("new mine").assert_success();
        let manual_worktree = self.find_worktree("mine");
        manual_worktree
            .run_shell(&format!("sh layout.sh && sh edit.sh 9 nine && {}", self.manual_command))
            .assert_success();
        assert_eq!(
            self.working_directory.run_team("status mine --json").assert_success().parse_json()["strands"]
                [0]["dirty"],
            true
        );
        manual_worktree.commit_files(&[]);
        self.checkout.run_shell("sh edit.sh 5 five && git commit -qam Five").assert_success();
        self.working_directory.run_team("sync mine").assert_success();
        self.assert_clean_checkout(&manual_worktree, "1 2 3 4 five 6 7 8 nine");
        assert_eq!(
            self.query_strand_states(),
            "api green, mine unverified, schema green, stray red"
        );
        manual_worktree.run_team("gate").assert_success();
    }

    fn merge_and_verify(&self, strategy: &str) {
        let report = self
            .working_directory
            .run_team(&format!("merge --json --strategy {strategy}"))
            .assert_success()
            .parse_json();
        assert_eq!(report["landed"], serde_json::json!(["schema", "api", "mine"]));
        assert_eq!(self.query_strand_states(), "stray red");
        let checkout = &self.checkout;
        checkout
            .run_shell("grep -q $(git rev-parse 'main^{tree}') ~/notes/passed")
            .assert_success();
        self.assert_clean_checkout(checkout, "one 2 3 4 five 6 7 8 nine");
        assert!(checkout.has_path("src/api.txt") && !checkout.has_path("src/old.txt"));
        assert_eq!(
            checkout.run_git(["show", "main:db/schema.txt", "main:README.md"]),
            "table\nhello"
        );
        assert_eq!(
            checkout.run_git(["show", "main:src/lib.txt"]),
            "one\n2\n3\n4\nfive\n6\n7\n8\nnine"
        );
        checkout.run_git(["notes", "--ref=team", "show", "main"]);
    }

    fn find_worktree(&self, name: &str) -> TestDirectory<'a> {
        let path = self.working_directory.run_team(&format!("path {name}")).assert_success().stdout;
        self.env.get_directory(PathBuf::from(path.trim_end()))
    }

    fn query_strand_states(&self) -> String {
        let status = self.working_directory.run_team("status --json").assert_success().parse_json();
        let format_state = |strand: &serde_json::Value| {
            format!("{} {}", strand["name"].as_str().unwrap(), strand["state"].as_str().unwrap())
        };
        let strands = status["strands"].as_array().unwrap();
        let mut states: Vec<_> = strands.iter().map(format_state).collect();
        states.sort();
        states.join(", ")
    }

    #[track_caller]
    fn assert_clean_checkout(&self, directory: &TestDirectory, expected_lines: &str) {
        assert_eq!(
            directory.read_file("src/lib.txt").lines().collect::<Vec<_>>().join(" "),
            expected_lines
        );
        assert_eq!(directory.run_git(["status", "--short"]), "");
        directory.run_shell("sh layout.sh").assert_success();
    }
}
