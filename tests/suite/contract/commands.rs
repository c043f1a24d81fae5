//! `contract` and `adopt`.

use serde_json::{Value, json};

use crate::support::env::{CommandOutput, TestEnv};

/// Returns each violation in the `output` of `check --json` as `KIND PATH`.
pub fn parse_violations(output: &CommandOutput) -> Vec<String> {
    let checks =
        output.parse_json()["checks"].as_array().unwrap_or_else(|| panic!("{output:?}")).clone();
    let violations = checks.iter().flat_map(|check| check["violations"].as_array().unwrap());
    let format_violation = |violation: &Value| {
        format!("{} {}", violation["kind"].as_str().unwrap(), violation["path"].as_str().unwrap())
    };
    violations.map(format_violation).collect()
}

fn create_project_with_api_strand() -> TestEnv {
    let env = TestEnv::with_project();
    env.run_team("new api --allow 'src/**'").assert_success();
    env
}

#[test]
fn amend_creates_commit_and_prints_diff() {
    let env = create_project_with_api_strand();
    env.get_worktree("api").commit_files(&[("docs/a.md", "a\n")]);
    env.run_team("check api")
        .assert_exit_code(1)
        .assert_stdout_contains("git team contract amend api --allow docs/a.md");
    env.run_team("contract amend api --allow docs/a.md --max-files 3 -m 'It needs a page'")
        .assert_success()
        .assert_stdout_contains("-allow = [\"src/**\"]\n  +allow = [\"src/**\", \"docs/a.md\"]");
    env.run_team("check api").assert_success();
    env.run_team("contract amend api --max-files 3")
        .assert_success()
        .assert_stdout_contains("unchanged");
    env.get_worktree("api")
        .run_team("contract amend --drop max-files --drop 'allow=src/**'")
        .assert_success();
    let report = env.run_team("contract show api --json").assert_success().parse_json();
    assert_eq!(report["contract"], json!({ "allow": ["docs/a.md"] }));
    env.run_team("contract log api")
        .assert_success()
        .assert_stdout_contains("It needs a page")
        .assert_stdout_contains("-max_files = 3");
    assert_eq!(
        env.get_main_checkout().run_git(["rev-list", "--count", "refs/team/contracts/api"]),
        "3"
    );

    env.run_team("contract amend api --drop forbid")
        .assert_exit_code(2)
        .assert_stderr_contains("has no forbid");
    env.run_team("contract amend api --drop allow=docs/a.md")
        .assert_exit_code(2)
        .assert_stderr_contains("`allow` is empty");
    env.run_team("new web --allow web").assert_success();
    env.run_team("contract amend api --allow 'web/*.js'")
        .assert_exit_code(2)
        .assert_stderr_contains("overlaps");
}

#[test]
fn agent_cannot_amend_adopt_or_uninstall_hooks() {
    let env = TestEnv::with_project();
    env.set_fake_agent(
        "for line in 'contract amend api --allow README.md' 'adopt main' 'hooks uninstall'; do
           git-team $line; echo $? >> ~/notes/statuses
         done; echo x > src/x",
    );
    env.start_api_task("").assert_success();
    assert_eq!(env.read_note("statuses"), "3\n3\n3\n");
    assert_eq!(
        env.get_main_checkout().run_git(["rev-list", "--count", "refs/team/contracts/api"]),
        "1"
    );
}

#[test]
fn explain_reports_matching_rule() {
    let env = create_project_with_api_strand();
    env.run_team("new web --allow web --allow package.json --forbid '*.pem'").assert_success();
    env.run_team("contract explain web/a.pem")
        .assert_success()
        .assert_stdout_contains("api may not change web/a.pem: owned by web");
    env.run_team("contract explain web/a.pem --strand web")
        .assert_success()
        .assert_stdout_contains("forbidden by *.pem");
    env.run_team("contract explain package.json --strand web")
        .assert_success()
        .assert_stdout_contains("except for the settings");
    let subdirectory = env.get_directory(env.get_worktree("api").path.join("src"));
    let report = subdirectory
        .run_team("contract explain new.rs ../.team/x --json")
        .assert_success()
        .parse_json();
    assert_eq!(report["rulings"][0]["rule"], "src/**");
    assert_eq!(report["rulings"][1]["kind"], "protected");
    env.run_team("contract explain ../elsewhere")
        .assert_exit_code(2)
        .assert_stderr_contains("outside this checkout");
}

#[test]
fn trim_reverts_only_out_of_scope_changes_and_backs_them_up() {
    let env = create_project_with_api_strand();
    let worktree = env.get_worktree("api");
    let user_commit =
        worktree.commit_files(&[("src/a", "a\n"), ("README.md", "mine\n"), ("docs/x/y", "y\n")]);
    worktree.write_file(".gitignore", "*.env\n");
    worktree.write_file("src/local.env", "precious\n");
    worktree.write_file("notes.txt", "staged\n");
    worktree
        .run_shell(
            "echo b > src/b && git add src/b notes.txt && echo c >> src/a && echo n > notes.txt",
        )
        .assert_success();
    worktree.run_git(["mv", "src/lib.txt", "moved.txt"]);

    let status_before = worktree.run_git(["status", "--porcelain"]);
    worktree
        .run_team("contract trim --dry-run")
        .assert_success()
        .assert_stdout_contains("would revert README.md");
    assert_eq!(worktree.run_git(["status", "--porcelain"]), status_before);
    let backup_commit =
        worktree.run_team("contract trim --json").assert_success().parse_json()["saved"]
            .as_str()
            .unwrap()
            .to_owned();
    assert_eq!(worktree.run_git(["status", "--porcelain"]), " M src/a\nA  src/b\n?? src/local.env");
    assert_eq!(worktree.run_git(["diff", "--name-only", "main", "HEAD"]), "src/a");
    assert_eq!(
        worktree.run_git(["rev-parse", "HEAD^"]),
        user_commit,
        "trim must not rewrite a user's commit"
    );
    assert!(!worktree.has_path("docs") && worktree.has_path("src/lib.txt"));
    assert_eq!(worktree.run_git(["show", &format!("{backup_commit}:notes.txt")]), "n");
    assert_eq!(worktree.run_git(["show", &format!("{backup_commit}^2:notes.txt")]), "staged");
    env.run_team("check api").assert_success();
    worktree.run_team("contract trim").assert_success().assert_stdout_contains("no file to revert");
    worktree.run_git(["restore", "--source=refs/team/trimmed/api", "README.md"]);
    assert_eq!(worktree.read_file("README.md"), "mine\n");
}

#[test]
fn trim_rewrites_task_commit_to_remove_forbidden_file_from_history() {
    let env = TestEnv::with_project();
    let task = "[[task]]\nname = 'api'\nrun = 'touch src/a a.pem'\nforbid = ['*.pem']\n";
    env.run_team(&env.write_plan(task)).assert_exit_code(1);
    env.run_team("contract trim api").assert_success().assert_stdout_contains("reverted a.pem");
    assert_eq!(
        env.get_main_checkout().run_git(["log", "--format=", "--name-only", "main..team/api"]),
        "src/a"
    );
    env.run_team("merge api").assert_success();
}

#[test]
fn trim_reports_unfixable_violations_and_preserves_unsaved_files() {
    let env = TestEnv::with_project();
    env.get_main_checkout()
        .commit_files(&[("package.json", r#"{"scripts":{"test":"jest"}}"#), ("a.cfg", "old\n")]);
    env.run_team("new api --allow package.json --allow .gitignore --forbid keys").assert_success();
    let worktree = env.get_worktree("api");
    worktree
        .commit_files(&[("package.json", r#"{"scripts":{},"version":"2"}"#), ("keys/k", "k\n")]);
    worktree
        .run_team("contract trim")
        .assert_exit_code(1)
        .assert_stdout_contains("reverted keys/k")
        .assert_stdout_contains("git rebase -i")
        .assert_stdout_contains("scripts");
    assert!(worktree.read_file("package.json").contains("version"));

    worktree
        .run_shell("git rm -q --cached a.cfg && echo a.cfg > .gitignore && echo mine > a.cfg")
        .assert_success();
    worktree.run_team("contract trim").assert_exit_code(128).assert_stderr_contains("a.cfg");
    assert_eq!(worktree.read_file("a.cfg"), "mine\n");
}

#[test]
fn adopt_uses_existing_worktree_at_its_path() {
    let env = TestEnv::with_project();
    env.get_main_checkout().run_git([
        "worktree",
        "add",
        "-q",
        "-b",
        "worktree-login",
        ".claude/worktrees/login",
    ]);
    let worktree = env.get_directory(env.repo.join(".claude/worktrees/login"));
    let head = worktree.commit_files(&[("src/a", "a\n")]);
    worktree.write_file("stray", "x\n");
    let report = worktree.run_team("adopt --allow src --json").assert_success().parse_json();
    assert_eq!([&report["name"], &report["target"]], ["login", "main"]);
    assert_eq!(
        parse_violations(&env.run_team("check login --json").assert_exit_code(1)),
        ["overreach stray"]
    );
    assert_eq!(worktree.run_git(["rev-parse", "HEAD"]), head);
    env.run_team("adopt .claude/worktrees/login")
        .assert_exit_code(2)
        .assert_stderr_contains("already the strand login");
    worktree.run_shell("rm stray").assert_success();
    env.run_team("gate login").assert_success();
    env.run_team("merge login").assert_success();
    assert!(env.get_main_checkout().has_path("src/a") && worktree.has_path("src/a"));
}

#[test]
fn adopt_creates_worktree_for_branch_and_nothing_on_error() {
    let env = create_project_with_api_strand();
    let checkout = env.get_main_checkout();
    checkout.run_git(["switch", "-qc", "feature/docs"]);
    checkout.commit_files(&[("docs/a", "a\n")]);
    env.run_team("adopt --target main")
        .assert_exit_code(2)
        .assert_stderr_contains("git switch main && git team adopt feature/docs");
    checkout.run_git(["switch", "-q", "main"]);
    env.run_team("adopt").assert_exit_code(2).assert_stderr_contains("cannot land on itself");
    env.run_team("adopt nothing")
        .assert_exit_code(2)
        .assert_stderr_contains("neither a local branch nor a worktree");
    env.run_team("adopt feature/docs --allow src/a")
        .assert_exit_code(2)
        .assert_stderr_contains("overlaps");
    env.run_team("adopt feature/docs --name api")
        .assert_exit_code(2)
        .assert_stderr_contains("--name");
    assert!(!env.get_worktree("feature-docs").has_path(""));
    env.run_team("adopt feature/docs --allow docs").assert_success();
    assert_eq!(env.get_worktree("feature-docs").read_file("docs/a"), "a\n");
    env.run_team("check feature-docs").assert_success().assert_stdout_contains("1 file");
}

#[test]
fn fetched_contract_keeps_restrictions_and_drops_grants_and_commands() {
    let remote_env = TestEnv::with_project();
    let env = TestEnv::with_project();
    remote_env.get_main_checkout().run_git([
        "pull",
        "-q",
        "--rebase",
        env.repo.to_str().unwrap(),
        "main",
    ]);
    remote_env
        .run_team("new api --allow src --grant AGENTS.md --done-when 'touch ran'")
        .assert_success();
    remote_env.get_worktree("api").commit_files(&[
        ("src/a", "a\n"),
        ("AGENTS.md", "a\n"),
        ("stray", "a\n"),
    ]);
    let remote_path = remote_env.repo.to_str().unwrap();
    env.get_main_checkout().run_git([
        "fetch",
        "-q",
        remote_path,
        "team/api:team/api",
        "refs/team/*:refs/team/*",
    ]);

    env.run_team("adopt team/api").assert_success().assert_stderr_contains("takes no grant");
    let output = env.run_team("check api --json").assert_exit_code(1);
    assert_eq!(parse_violations(&output), ["protected AGENTS.md", "overreach stray"]);
    env.run_team("contract log api").assert_success().assert_stdout_contains("-done_when");
}

#[test]
fn standing_contract_applies_to_local_strand() {
    let env = TestEnv::with_project();
    let standing_contract = "branches = ['team/**']\nforbid = ['src/billing']\n";
    env.get_main_checkout().commit_files(&[(".team/contracts/agents.toml", standing_contract)]);
    env.run_team("new api --allow src").assert_success();
    env.get_worktree("api").write_file("src/billing/x", "x\n");
    env.run_team("check api")
        .assert_exit_code(1)
        .assert_stdout_contains("forbidden by src/billing (.team/contracts/agents.toml)");
    env.run_team("contract trim api")
        .assert_success()
        .assert_stdout_contains("reverted src/billing/x");
}

#[test]
fn scope_request_is_rejected_if_standing_contract_disallows_path() {
    let env = TestEnv::with_project();
    env.get_main_checkout()
        .commit_files(&[(".team/contracts/agents.toml", "branches = ['team/**']\n")]);
    let scope_request = r#"{"id":1,"method":"tools/call","params":{"name":"request_scope","arguments":{"paths":[".npmrc"],"why":"x"}}}"#;
    env.set_fake_agent(&format!(
        "echo > .npmrc; echo '{scope_request}' | sh -c \"$GIT_TEAM_MCP\" > ~/notes/responses"
    ));
    env.start_api_task("--max-attempts 2").assert_exit_code(1);
    assert_eq!(env.query_strand_state("api"), "blocked");
    assert!(env.read_note("responses").contains("agents.toml), and cannot be requested"));
}

#[test]
fn standing_contract_rejects_done_when() {
    let env = TestEnv::with_project();
    env.create_strand_with_commit("api", &[("src/a", "a\n")]);
    let standing_contract = "branches = ['team/**']\ndone_when = 'false'\n";
    env.get_main_checkout().commit_files(&[(".team/contracts/agents.toml", standing_contract)]);
    env.run_team("merge api")
        .assert_exit_code(2)
        .assert_stderr_contains("agents.toml:2")
        .assert_stderr_contains("[[gate]]");
}
