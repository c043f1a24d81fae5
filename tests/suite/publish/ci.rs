//! `check --ci` on GitHub and GitLab, and the generated workflows that run it.

use git_team::forge::InstallSource;

use crate::contract::commands::parse_violations;
use crate::support::ci_runner::{TestForge, TestPullRequest, build_pull_request};
use crate::support::env::{CommandOutput, TestEnv};

const BOT_CONTRACT_FILE: (&str, &str) =
    (".team/contracts/bots.toml", "branches = ['bot/**']\nallow = ['deps']\n");

fn build_token() -> String {
    format!("ghp_{}", "k3Jq9ZxT1mB7vLw4Rc8Yn2Hd6Fs0Pg5Ua1Ee")
}

fn create_forge_with_api_strand(files: &[(&str, &str)]) -> TestForge {
    let forge = TestForge::new(&[]);
    forge.run_team("new api --allow src").assert_success();
    forge.get_worktree("api").commit_files(files);
    forge.push_refspecs(&["team/api", "refs/team/contracts/api"]);
    forge
}

fn run_all_ci_events(forge: &TestForge, pull_request: TestPullRequest) -> Vec<CommandOutput> {
    let events = ["pull_request", "pull_request_target", "merge_group"];
    let github_outputs = events.map(|event| forge.run_github_job(event, pull_request, "--json"));
    github_outputs
        .into_iter()
        .chain([false, true].map(|use_merged_results| {
            forge.run_gitlab_job(use_merged_results, pull_request, "--json")
        }))
        .collect()
}

#[test]
fn ci_result_matches_local_check_for_every_event_after_base_advances() {
    let forge = create_forge_with_api_strand(&[("src/a", "a\n"), ("README.md", "mine\n")]);
    // Advance the base beyond the depth of the first fetch.
    forge
        .get_main_checkout()
        .run_shell("for n in $(seq 40); do git commit -q --allow-empty -m $n; done")
        .assert_success();
    let base = forge.get_main_checkout().commit_files(&[("docs/later", "l\n")]);
    forge.push_refspecs(&["main"]);
    let local_check =
        forge.run_team("check api --json").assert_exit_code(1).parse_json()["checks"][0].clone();
    for output in run_all_ci_events(&forge, build_pull_request("team/api")) {
        let output =
            output.assert_exit_code(1).assert_stdout_contains(&format!("into main at {base}"));
        assert_eq!(parse_violations(&output), ["overreach README.md"]);
        for field in ["base", "head", "violations"] {
            assert_eq!(output.parse_json()["checks"][0][field], local_check[field]);
        }
    }
    forge.run_team("contract amend api --allow README.md -m 'The <readme> too'").assert_success();
    forge.push_refspecs(&["refs/team/contracts/api"]);
    forge
        .run_github_job("merge_group", build_pull_request("team/api"), "")
        .assert_success()
        .assert_stdout_contains("amended: ")
        .assert_stdout_contains("+allow = ");
    assert!(forge.read_step_summary().contains("<b>Amended</b> by Test: The &lt;readme&gt; too"));
}

#[test]
fn team_branch_without_contract_fails_unless_enforce_is_warn() {
    let forge = TestForge::new(&[]);
    forge.push_new_branch("team/api", &[("src/a", "a\n")]);
    forge
        .run_github_job("pull_request", build_pull_request("team/api"), "")
        .assert_exit_code(2)
        .assert_stdout_contains("::error title=no-contract::");
    forge
        .get_main_checkout()
        .commit_files(&[(".team/config.toml", "ci.enforce = 'warn'\n"), BOT_CONTRACT_FILE]);
    forge.push_refspecs(&["main"]);
    forge
        .run_github_job("pull_request", build_pull_request("team/api"), "")
        .assert_success()
        .assert_stdout_contains("::warning::");
    forge.push_new_branch("bot/x", &[("src/b", "b\n")]);
    forge
        .run_github_job("pull_request", build_pull_request("bot/x"), "")
        .assert_success()
        .assert_stdout_contains("::warning file=src/b,");
    assert_eq!(
        forge
            .run_gitlab_job(false, build_pull_request("bot/x"), "--json")
            .assert_success()
            .parse_json()["ok"],
        false
    );
}

#[test]
fn standing_contract_is_read_from_base_and_does_not_apply_to_forks() {
    let forge = TestForge::new(&[BOT_CONTRACT_FILE]);
    forge.push_new_branch(
        "bot/bump",
        &[("deps/a", "2\n"), ("src/a", "a\n"), (BOT_CONTRACT_FILE.0, "branches = ['**']")],
    );
    for output in run_all_ci_events(&forge, build_pull_request("bot/bump")) {
        assert_eq!(
            parse_violations(&output.assert_exit_code(1)),
            [&format!("protected {}", BOT_CONTRACT_FILE.0), "overreach src/a"]
        );
    }
    let fork_request = TestPullRequest { is_fork: true, ..build_pull_request("bot/bump") };
    forge
        .run_github_job("pull_request", fork_request, "")
        .assert_success()
        .assert_stdout_contains("secrets only");
    let output = forge.run_github_job(
        "pull_request",
        fork_request,
        &format!("--contract {} --json", BOT_CONTRACT_FILE.0),
    );
    assert_eq!(parse_violations(&output.assert_exit_code(1)).len(), 2);

    forge
        .get_main_checkout()
        .commit_files(&[(".team/config.toml", "ci.require_contract = true\n")]);
    forge.push_refspecs(&["main"]);
    forge
        .run_gitlab_job(false, fork_request, "")
        .assert_exit_code(2)
        .assert_stderr_contains("no contract covers bot/bump of a fork");
}

#[test]
fn pull_request_without_contract_may_change_policy_but_not_add_secrets() {
    let forge = TestForge::new(&[]);
    let fork_request = TestPullRequest { is_fork: true, ..build_pull_request("team/theirs") };
    forge
        .push_new_branch(fork_request.source_branch, &[(".team/config.toml", "no_gates = true\n")]);
    forge
        .run_github_job("pull_request", fork_request, "")
        .assert_success()
        .assert_stdout_contains("::warning file=.team/config.toml,");
    assert!(forge.read_step_summary().contains("Contracts: pass"));

    forge.get_main_checkout().run_git(["switch", "-q", fork_request.source_branch]);
    forge.get_main_checkout().commit_files(&[("a.env", &format!("\nKEY={}\n", build_token()))]);
    forge.get_main_checkout().commit_files(&[("a.env", "")]);
    forge.push_refspecs(&[fork_request.source_branch]);
    let output = forge
        .run_github_job("pull_request", fork_request, "")
        .assert_exit_code(1)
        .assert_stdout_contains("::error file=a.env,title=secret,line=2::");
    assert!(forge.read_step_summary().contains("<b>secret</b>"));
    assert!(!format!("{output:?}{}", forge.read_step_summary()).contains(&build_token()));
}

#[test]
fn paths_and_branch_names_are_escaped_in_ci_output() {
    let forge = TestForge::new(&[BOT_CONTRACT_FILE]);
    let branch = "bot/$(touch${IFS}pwned)<img>";
    forge.push_new_branch(branch, &[("a,b:c%d\n::error::e ##[group]<h1>", "x\n")]);
    let output = forge
        .run_github_job("pull_request_target", build_pull_request(branch), "")
        .assert_exit_code(1);
    let lines: Vec<_> = output.stdout.lines().collect();
    let [stop_marker, .., resume_marker, annotation] = lines[..] else { panic!("{output:?}") };
    assert_eq!(
        resume_marker,
        format!("::{}::", stop_marker.strip_prefix("::stop-commands::").unwrap())
    );
    let escaped_path = "a%2Cb%3Ac%25d%0A%3A%3Aerror%3A%3Ae ##[group]<h1>";
    assert!(
        annotation
            .starts_with(&format!("::error file={escaped_path},title=overreach::{branch} added"))
    );
    assert!(
        !forge.read_step_summary().contains("<h1>") && !forge.read_step_summary().contains("<img>")
    );
    assert!(!forge.root.join("job0/pwned").exists());
}

#[test]
fn check_ci_fails_outside_pull_request() {
    let forge = create_forge_with_api_strand(&[("src/a", "a\n")]);
    forge
        .run_team("check --ci")
        .assert_exit_code(2)
        .assert_stderr_contains("neither GitHub Actions nor GitLab CI");
    forge
        .run_github_job("push", build_pull_request("team/api"), "")
        .assert_exit_code(2)
        .assert_stdout_contains("the event is push");
}

#[test]
fn init_ci_writes_workflow_with_source_or_reports_missing_source() {
    let source = format!("https://example.com/git-team.git#{}", "a1".repeat(20));
    let env = TestEnv::with_project();
    env.run_team("init --ci github --ci-source 'https://x/$(y)#main'")
        .assert_exit_code(2)
        .assert_stderr_contains("URL#COMMIT");
    env.run_team(&format!("init --ci github --yes --ci-source {source}")).assert_success();
    let workflow = env.get_main_checkout().run_git(["show", "main:.github/workflows/git-team.yml"]);
    assert!(workflow.contains(&source) && workflow.contains("permissions:\n  contents: read\n\n"));
    env.run_team("init --ci github --yes")
        .assert_success()
        .assert_stderr_contains("already exists");

    env.get_main_checkout().commit_files(&[(".gitlab-ci.yml", "mine: {}\n")]);
    let output =
        env.run_team("init --ci gitlab").assert_success().assert_stderr_contains("GIT_TEAM_SOURCE");
    output
        .assert_stderr_contains("- local: .gitlab/ci/git-team.yml")
        .assert_stderr_contains("git add :/.gitlab/ci/git-team.yml");
    assert_eq!(env.get_main_checkout().read_file(".gitlab-ci.yml"), "mine: {}\n");
}

#[test]
fn default_source_is_cargo_install_origin_if_public() {
    let env = TestEnv::new();
    let commit = "a1".repeat(20);
    let detect_source = |origin: &str| {
        let package = format!("git-team {} ({origin}#{commit})", env!("CARGO_PKG_VERSION"));
        env.get_directory(&env.root)
            .write_file(".crates.toml", format!("[v1]\n{package:?} = ['git-team']"));
        InstallSource::from_cargo_metadata(&env.root.join("bin/git-team"))
    };
    let expected = format!("https://example.com/a#{commit}").parse().unwrap();
    assert_eq!(detect_source("git+https://example.com/a?branch=main"), Some(expected));
    for private_origin in ["git+https://me:word@example.com/a", "git+file:///a", "path+file:///a"] {
        assert_eq!(detect_source(private_origin), None, "{private_origin}");
    }
}
