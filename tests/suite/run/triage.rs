//! `git team triage`, and its accuracy on the history of real repositories.

use std::path::Path;

use git_team::git::Repo;
use git_team::model::change::DiffStat;
use git_team::model::contract::manifest::is_lockfile;
use git_team::model::path::RepoPath;
use git_team::model::run::triage::{self, Assessment, Tier};
use git_team::model::session::Usage;
use git_team::query::Workspace;
use git_team::query::triage::assess_goal;
use git_team::store::Store;
use serde_json::json;

use crate::support::env::{TestDirectory, TestEnv};

fn create_sample_project() -> TestEnv {
    TestEnv::with_files(&[
        ("README.md", "hello\n"),
        ("docs/README.md", "more\n"),
        ("app/auth/check.py", "def is_fresh(at):\n    pass\n"),
        ("app/cli.py", "from check import is_fresh\ndef is_fresher(): is_fresh(1)\n"),
        ("srv/pool.go", "func (p *Pool) DrainAll() {}\n"),
    ])
}

#[test]
fn triage_prints_score_reasons_and_roles() {
    let env = create_sample_project();
    let typo_output = env.run_team("triage 'fix a typo in the README'").assert_success();
    insta::assert_snapshot!(typo_output.stdout, @"
    T0, score 0 of 14
      +0 about 1 file
      +0 about 5 lines
      +0 a change to docs
      names README.md

    build               fast-ops
    ");
    let login_output =
        env.run_team("triage 'add a rate-limited /login with tests'").assert_success();
    insta::assert_snapshot!(login_output.stdout, @"
    T2, score 5 of 14
      +1 about 3 files
      +1 about 100 lines
      +2 a change to code
      +1 security: login
      the risk floor raises T1 to T2

    plan                architect
    plan review         plan-reviewer, product-manager
    build               up to 4 builders at once
    code review         code-reviewer
    security review     security-reviewer
    verify              verifier
    ");
    assert!(!env.get_main_checkout().has_path(".git/team"));
}

#[test]
fn triage_finds_files_mentioned_in_goal() {
    let env = create_sample_project();
    for (goal, expected_paths, expected_tier) in [
        ("is_fresh is off by one", json!(["app/auth/check.py"]), "T2"),
        ("fix ./app/cli.py:2.", json!(["app/cli.py"]), "T1"),
        ("fix DrainAll (see cli.py)", json!(["app/cli.py", "srv/pool.go"]), "T1"),
        ("fix li.py, e.g. no_such_name", json!([]), "T1"),
    ] {
        let report = env.run_team(&format!("triage --json '{goal}'")).assert_success().parse_json();
        assert_eq!(
            (&report["named"], &report["tier"]),
            (&expected_paths, &json!(expected_tier)),
            "{goal}"
        );
    }
}

#[test]
fn flag_or_prefix_overrides_tier_in_empty_repository() {
    let env = TestEnv::new();
    for (arguments, expected_tier) in [
        ("'fix login in a.py'", "T2"),
        ("'T0: fix login'", "T0"),
        ("'T0: fix login' --tier 1", "T1"),
        ("fix a typo --full", "T3"),
    ] {
        assert_eq!(
            env.run_team(&format!("triage --json {arguments}")).assert_success().parse_json()["tier"],
            expected_tier,
            "{arguments}"
        );
    }
}

#[test]
fn invalid_input_is_usage_error() {
    let env = create_sample_project();
    for arguments in
        ["''", "' '", "T0:", "", "x --tier 4", "x --tier 1 --full", "x --target nowhere"]
    {
        assert!(
            env.run_team(&format!("triage --json {arguments}")).assert_exit_code(2).parse_json()["error"]
                .is_object()
        );
    }
    env.get_main_checkout().commit_files(&[(".team/roles/qa.md", "---\nclas: fast\n---\n")]);
    env.run_team("triage 'fix it'")
        .assert_exit_code(2)
        .assert_stderr_contains(".team/roles/qa.md:2: unknown key `clas`");
}

#[test]
fn similar_runs_are_reported_only_with_known_cost() {
    let env = TestEnv::with_project();
    env.set_fake_agent("echo more >> src/lib.txt");
    env.start_api_task("").assert_success();
    let query_similar_runs = |goal| {
        env.run_team(&format!("triage --json '{goal}'")).assert_success().parse_json()["similar"]
            .take()
    };
    assert_eq!(query_similar_runs("fix a typo"), json!(null));

    let store = Store::open(&env.repo.join(".git")).unwrap();
    let turns = store.list_run_turns(store.list_finished_runs(1).unwrap()[0].id).unwrap();
    for turn in &turns {
        store.set_usage(turn.id, &Usage { cost: Some(0.25), ..Usage::default() }, None).unwrap();
    }
    let cost = 0.25 * turns.len() as f64;
    assert_eq!(query_similar_runs("fix a typo"), json!({"runs": 1, "median_cost": cost}));
    assert_eq!(query_similar_runs("add a login page"), json!(null));
}

const MAX_COMMIT_COUNT: usize = 100;

/// Returns, for each recent commit in `directory`, the assessments of its subject and of its diff.
fn assess_history(directory: &TestDirectory) -> Vec<(Assessment, Assessment)> {
    let repo = Repo::open_isolated(&directory.path).unwrap();
    let workspace =
        Workspace::new(repo.clone(), Store::open_existing(Path::new("/nonexistent")).unwrap());
    let format = "--format=%x00%P%n%an%n%s";
    let log = directory.run_git([
        "log",
        "--no-merges",
        "--min-parents=1",
        "-n1000",
        "--numstat",
        "--no-renames",
        format,
    ]);
    let pairs = log.split('\0').skip(1).filter_map(|commit| {
        let mut lines = commit.lines();
        let parent = lines.next()?;
        let author = lines.next()?;
        let subject = lines.next()?;
        let mut paths = Vec::new();
        let mut size = DiffStat::default();
        for line in lines.filter(|line| !line.is_empty()) {
            let [added_count, deleted_count, path] = line.splitn(3, '\t').collect::<Vec<_>>()[..]
            else {
                panic!("{line}")
            };
            let path = RepoPath::from(path);
            let parse_line_count =
                |field: &str| if is_lockfile(&path) { 0 } else { field.parse().unwrap_or(0) };
            size = DiffStat {
                files: size.files + 1,
                added: size.added + parse_line_count(added_count),
                deleted: size.deleted + parse_line_count(deleted_count),
            };
            paths.push(path);
        }
        if author.contains("[bot]") || paths.is_empty() {
            return None;
        }
        let estimate =
            assess_goal(&workspace, subject, repo.resolve_revision(parent).unwrap()).ok()?.0;
        Some((estimate, triage::assess_diff(&paths, size, 0)))
    });
    pairs.take(MAX_COMMIT_COUNT).collect()
}

#[test]
#[ignore = "needs clones of other projects, listed in TRIAGE_REPOS as in PATH"]
fn measure_against_history() {
    let env = TestEnv::new();
    let repos = std::env::var_os("TRIAGE_REPOS").expect("TRIAGE_REPOS");
    let pairs: Vec<_> = std::env::split_paths(&repos)
        .flat_map(|path| assess_history(&env.get_directory(path)))
        .collect();
    let tiers = [Tier::T0, Tier::T1, Tier::T2, Tier::T3];
    let count_matching = |predicate: &dyn Fn(&Assessment, &Assessment) -> bool| {
        pairs.iter().filter(|(estimate, actual)| predicate(estimate, actual)).count()
    };
    for tier in tiers {
        let row = tiers.map(|estimated_tier| {
            count_matching(&|estimate, actual| {
                (estimate.tier, actual.tier) == (estimated_tier, tier)
            })
        });
        println!("the diff is {tier}; the subject gave T0 to T3: {row:?}");
    }
    let risky_diff_count = count_matching(&|_, actual| !actual.risk.is_empty());
    let detected_risk_count =
        count_matching(&|estimate, actual| !estimate.risk.is_empty() && !actual.risk.is_empty());
    println!(
        "{risky_diff_count} risky diffs; {} risky subjects; {detected_risk_count} both",
        count_matching(&|estimate, _| !estimate.risk.is_empty())
    );
    let exact_count = count_matching(&|estimate, actual| estimate.tier == actual.tier);
    let baseline_count = tiers
        .map(|tier| count_matching(&|_, actual| actual.tier == tier))
        .into_iter()
        .max()
        .unwrap();
    println!(
        "{} commits; exact {exact_count}; always the commonest tier {baseline_count}",
        pairs.len()
    );
    assert!(exact_count > baseline_count);
}
