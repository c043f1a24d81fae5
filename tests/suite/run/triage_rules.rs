//! Table-driven tests of the triage rules: scoring, the risk floor, goal kinds and overrides.

use git_team::model::change::DiffStat;
use git_team::model::path::RepoPath;
use git_team::model::run::triage::Tier::{T0, T1, T2, T3};
use git_team::model::run::triage::{self, GoalKind, TierOverride};
use git_team::model::session::answer::PlanAnswer;
use serde_json::json;

fn parse_paths(path_list: &str) -> Vec<RepoPath> {
    path_list.split_whitespace().map(RepoPath::from).collect()
}

#[test]
fn goal_text_determines_tier() {
    for (goal, mentioned_paths, expected_tier) in [
        ("fix a typo", "", T0),
        ("Fix the typo in README.md", "README.md", T0),
        ("fix the typo in the error message of parse_date", "src/date.py", T0),
        ("add a note on proxies to the README", "README.md", T0),
        ("document the --since flag", "", T0),
        ("add tests for the parser", "", T0),
        ("fix the crash on an empty file", "", T1),
        ("add a --since flag to export", "", T1),
        ("add a spelling checker", "", T1),
        ("fix a typo and add a --since flag to export", "", T1),
        ("add a --since flag and document it in the README", "README.md", T1),
        ("add a rate-limited /login with tests", "", T2),
        ("fix the off-by-one in check", "src/auth/check.rs", T2),
        ("build a notification service", "", T2),
        ("rewrite storage on S3, add the AWS SDK and drop support for local disks", "", T3),
    ] {
        let assessment = triage::assess_goal_text(goal, &parse_paths(mentioned_paths));
        assert_eq!(assessment.tier, expected_tier, "{goal}: {:?}", assessment.reasons);
    }
}

#[test]
fn risk_keywords_match_whole_words_and_inflections() {
    let risky_goals = "Authentication|re-authenticate|unauthorised access|use OAuth2|rotate API tokens|\
        let users log in|the sign-up form|refunded twice|migrating rows|resetPassword|PERMISSIONS|\
        redeploy it|export personal data|encrypted at rest";
    for goal in risky_goals.split('|') {
        let assessment = triage::assess_goal_text(goal, &[]);
        assert!(assessment.tier >= T2 && !assessment.risk.is_empty(), "{goal}");
    }
    let safe_goals = "update AUTHORS|show the author|add a design token|the tokenizer|striped rows|\
        the secretary's name|a larger payload|write the log in JSON|a permissive parser";
    for goal in safe_goals.split('|') {
        assert_eq!(triage::assess_goal_text(goal, &[]).risk, [""; 0], "{goal}");
    }
}

#[test]
fn paths_are_classified_as_risky_or_user_facing() {
    let risky_paths = "src/auth/mod.rs app/LoginForm.tsx JWTVerifier.java db/migrate/1.rb main.tf .env \
        .env.local Dockerfile .github/workflows/ci.yml billing.go secrets.txt docs/auth.py";
    for path in parse_paths(risky_paths) {
        assert!(triage::is_risky_path(&path), "{path}");
    }
    for path in parse_paths("AUTHORS src/author.rs docs/auth.md src/lexer/token.rs src/env.rs") {
        assert!(!triage::is_risky_path(&path), "{path}");
    }
    let changed_paths = parse_paths("web/App.vue web/App.test.tsx docs/index.html src/main.rs");
    assert_eq!(
        changed_paths.iter().map(triage::is_user_facing_path).collect::<Vec<_>>(),
        [true, false, false, false]
    );
}

#[test]
fn diff_score_changes_at_each_threshold() {
    for (changed_paths, file_count, line_count, dependency_count, expected_score, expected_tier) in [
        ("README.md", 1, 49, 0, 0, T0),
        ("tests/a.py", 1, 50, 0, 2, T0),
        ("a.py", 1, 49, 0, 2, T0),
        ("a.py", 2, 49, 0, 3, T1),
        ("a.py", 3, 150, 0, 5, T1),
        ("a.py", 4, 299, 0, 6, T2),
        ("a.py", 7, 300, 1, 9, T2),
        ("a.py", 7, 300, 5, 10, T3),
        ("a/a.c b/a.c c/a.c d/a.c e/a.c f/a.c", 6, 6, 0, 5, T1),
        ("auth.py", 1, 1, 0, 3, T2),
    ] {
        let diff_stat = DiffStat { files: file_count, added: line_count - 1, deleted: 1 };
        let assessment =
            triage::assess_diff(&parse_paths(changed_paths), diff_stat, dependency_count);
        assert_eq!(
            (assessment.score, assessment.tier),
            (expected_score, expected_tier),
            "{:?}",
            assessment.reasons
        );
    }
}

#[test]
fn contract_bounds_task_tier_and_plan_score_combines_tasks() {
    let build_task = |name, allow| json!({"name": name, "prompt": "Add export", "allow": [allow]});
    let tasks =
        [build_task("a", "docs/**"), build_task("b", "src/**"), build_task("c", "lib/payments/**")];
    let plan = PlanAnswer::parse(&json!({"task": tasks})).unwrap().plan;
    let tiers: Vec<_> = plan.tasks.iter().map(|task| triage::assess_task(task).tier).collect();
    assert_eq!(tiers, [T0, T1, T2]);
    let assessment = triage::assess_plan(&plan);
    assert_eq!((assessment.score, assessment.risk), (9, vec!["lib/payments/**".to_owned()]));
}

#[test]
fn hard_bugs_and_vague_goals_are_detected() {
    for (goal, expected_kind, is_vague) in [
        ("the export test is flaky", GoalKind::HardBug, false),
        ("critical: crash on start", GoalKind::HardBug, false),
        ("fix the crash on an empty file", GoalKind::Regular, false),
        ("add a critical error level", GoalKind::Regular, false),
        ("make it better", GoalKind::Regular, true),
        ("improve performance", GoalKind::Regular, true),
        ("improve security", GoalKind::Regular, false),
        ("fix a typo", GoalKind::Regular, false),
    ] {
        let assessment = triage::assess_goal_text(goal, &[]);
        assert_eq!(
            (assessment.goal_kind, assessment.is_vague),
            (expected_kind, is_vague),
            "{goal}"
        );
    }
}

#[test]
fn override_sets_tier_and_only_low_tier_clears_risk() {
    assert_eq!(triage::strip_override(" T0: a: b"), (Some(TierOverride::Tier(T0)), "a: b"));
    assert_eq!(triage::strip_override("FULL:x"), (Some(TierOverride::Full), "x"));
    for goal in ["fix: x", "1: x", "T9: x"] {
        assert_eq!(triage::strip_override(goal), (None, goal));
    }
    let assess_login = |tier_override| {
        triage::assess_goal_text("fix login", &[]).with_override(Some(tier_override))
    };
    let t0_assessment = assess_login(TierOverride::Tier(T0));
    let full_assessment = assess_login(TierOverride::Full);
    assert_eq!((t0_assessment.tier, t0_assessment.risk.len()), (T0, 0));
    assert_eq!((full_assessment.tier, full_assessment.risk.len()), (T3, 1));
}
