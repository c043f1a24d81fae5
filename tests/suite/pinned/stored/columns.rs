//! The database schema, and the values written to each column that holds JSON or an enum word.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{open_database, query_strings};
use crate::pinned::assert_snapshot_file;
use crate::pinned::fixtures::{
    REJECTING_REVIEW, SCRIPT_TASKS, create_project, create_project_with_forge,
    create_project_with_spec, create_project_with_usage, create_strand,
};
use crate::pinned::normalize::{format_json, normalize_json};
use crate::support::env::{TestEnv, wait_until};
use crate::support::fixtures::{API_TASK, POLICY};

/// Records every write to some columns with triggers, so that transient values are seen too.
struct WriteLog<'a> {
    env: &'a TestEnv,
    columns: Vec<&'a str>,
}

impl<'a> WriteLog<'a> {
    /// `columns` is a list of `table.column`, separated by whitespace.
    fn new(env: &'a TestEnv, columns: &'a str) -> Self {
        // Any write creates the database.
        env.run_team("trust --revoke").assert_success();
        let columns: Vec<_> = columns.split_whitespace().collect();
        let mut sql = "BEGIN; CREATE TABLE write_log (name TEXT, value TEXT);".to_owned();
        for name in &columns {
            let (table, column) = name.split_once('.').unwrap();
            for event in ["INSERT".to_owned(), format!("UPDATE OF {column}")] {
                sql += &format!(
                    r#"CREATE TRIGGER "{name} {event}" AFTER {event} ON {table}
                    WHEN new.{column} NOT NULL
                    BEGIN INSERT INTO write_log VALUES ('{name}', new.{column}); END;"#
                );
            }
        }
        open_database(env).execute_batch(&format!("{sql} COMMIT;")).unwrap();
        Self { env, columns }
    }

    /// Compares the distinct normalized values of each column with the snapshot `name`.
    fn assert_snapshot(self, name: &str) {
        let database = open_database(self.env);
        let mut text = String::new();
        for column in self.columns {
            let query = format!("SELECT value FROM write_log WHERE name = '{column}'");
            let mut values = BTreeSet::new();
            for stored in query_strings(&database, &query) {
                let mut value = serde_json::from_str(&stored).unwrap_or(Value::String(stored));
                normalize_json(&mut value, &self.env.root);
                values.insert(format_json(&value) + "\n");
            }
            assert!(!values.is_empty(), "nothing was written to {column}");
            text += &format!("# {column}\n{}\n", String::from_iter(values));
        }
        assert_snapshot_file(&format!("columns_{name}"), &text);
    }
}

#[test]
fn schema_format_is_stable() {
    let env = create_project();
    env.run_team("note Cache the schema").assert_success();
    let database = open_database(&env);
    let version: u32 = database.pragma_query_value(None, "user_version", |row| row.get(0)).unwrap();
    let query =
        "SELECT sql FROM sqlite_schema WHERE sql NOT NULL ORDER BY tbl_name, type DESC, name";
    let statements = query_strings(&database, query).join(";\n");
    assert_snapshot_file("schema", &format!("PRAGMA user_version = {version};\n{statements};"));
}

#[test]
fn merge_sync_and_undo_format_is_stable() {
    let env = create_project();
    let log = WriteLog::new(
        &env,
        "runs.plan strands.phase strands.after strands.restack journal.stage journal.intent
        departures.stage departures.keepsake",
    );
    env.run_team(&format!("{} -j 1", env.write_plan(SCRIPT_TASKS))).assert_success();
    env.get_worktree("schema").commit_files(&[("src/schema.txt", "changed\n")]);
    env.run_team("sync").assert_success();
    env.run_team("merge schema api").assert_success();
    env.run_team("undo").assert_success();
    env.get_main_checkout().write_file(".git/info/exclude", "*.local\n");
    env.get_worktree("api").write_file("settings.local", "ignored\n");
    env.run_team("rm api --force").assert_success();
    env.run_team("undo").assert_success();
    log.assert_snapshot("merge_sync_and_undo");
}

#[test]
fn gate_records_and_rejections_format_is_stable() {
    let env = create_project();
    let gate = r#"[[gate]]
        name = "report"
        junit = "junit.xml"
        only_new_failures = true
        run = """echo '<testsuite><testcase name="a"><failure/></testcase></testsuite>' > junit.xml
        false""""#;
    env.get_main_checkout().commit_files(&[(".team/config.toml", &format!("{POLICY}{gate}"))]);
    let log = WriteLog::new(&env, "strands.verdict strands.rejection gates.result gates.tests");
    create_strand(&env, "api", &[("src/lib.txt", "api\n")]);
    create_strand(&env, "conflict", &[("src/lib.txt", "conflict\n")]);
    create_strand(&env, "broken", &[("src/broken.txt", "BUG\n")]);
    env.run_team("gate api").assert_success();
    env.run_team("gate broken").assert_exit_code(1);
    env.run_team("merge api conflict").assert_exit_code(1);
    env.run_team("merge broken").assert_exit_code(1);
    log.assert_snapshot("verdicts_and_rejections");
}

#[test]
fn planned_run_format_is_stable() {
    let env = create_project_with_spec();
    let log = WriteLog::new(
        &env,
        "runs.tier runs.options runs.plan turns.purpose turns.ending turns.answer turns.outcome
        approvals.subject approvals.decision events.tone outlines.signatures",
    );
    env.run_team("start --spec ../spec.md --tier 2 -j 1").assert_exit_code(3);
    env.run_team("approve").assert_success();
    env.run_team("resume").assert_success();
    log.assert_snapshot("planned_run");
}

#[test]
fn stopped_and_blocked_run_format_is_stable() {
    let env = create_project();
    env.set_fake_agent("await api; touch .gitattributes src/api.txt");
    let log = WriteLog::new(
        &env,
        "runs.halt strands.hold turns.ending turns.outcome approvals.subject approvals.decision",
    );
    let run = env
        .get_main_checkout()
        .spawn_team(&format!("{} --max-attempts 1", env.write_plan(API_TASK)));
    env.wait_for_barrier("api");
    for command in ["pause api", "stop api"] {
        env.run_team(command).assert_success();
    }
    run.wait_for_output().assert_exit_code(3);
    let run = env.get_main_checkout().spawn_team("resume api");
    wait_until("the second turn", || env.count_role_turns("developer") == 2);
    for command in ["pause", "stop"] {
        env.run_team(command).assert_success();
    }
    run.wait_for_output().assert_exit_code(3);
    env.release_barrier("api");
    env.run_team("resume").assert_exit_code(3);
    env.run_team("deny api").assert_success();
    env.run_team("resume").assert_exit_code(1);
    log.assert_snapshot("stopped_and_blocked_run");
}

#[test]
fn usage_and_quotas_format_is_stable() {
    let env = create_project_with_usage();
    let log = WriteLog::new(&env, "turns.memo turns.answer quotas.short quotas.weekly");
    env.start_api_task("--agent stream --tier 0").assert_success();
    log.assert_snapshot("usage_and_quotas");
}

#[test]
fn overridden_review_format_is_stable() {
    let env = create_project();
    let policy = format!("{POLICY}\n[review]\nalways = ['security']\n");
    env.get_main_checkout().commit_files(&[(".team/config.toml", &policy)]);
    env.set_role_script("security-reviewer", REJECTING_REVIEW);
    let log = WriteLog::new(&env, "turns.purpose turns.answer approvals.subject");
    create_strand(&env, "api", &[("src/api.txt", "api\n")]);
    env.run_team("review api").assert_exit_code(1);
    env.run_team("approve api --override 'The input is trusted'").assert_success();
    log.assert_snapshot("overridden_review");
}

#[test]
fn issue_and_pull_request_format_is_stable() {
    let env = create_project_with_forge();
    let log = WriteLog::new(&env, "runs.options strands.shipped");
    create_strand(&env, "api --allow src/api.txt", &[("src/api.txt", "api\n")]);
    env.run_team("ship api").assert_success();
    env.run_team("start --issue 8 --tier 0 --eco").assert_success();
    log.assert_snapshot("issue_and_pull_request");
}

#[test]
fn notes_format_is_stable() {
    let env = create_project();
    let log = WriteLog::new(&env, "notes.kind notes.replies");
    for flag in ["", "--decision", "--thread", "--to 3"] {
        env.run_team(&format!("note {flag} Cache the schema")).assert_success();
    }
    log.assert_snapshot("notes");
}
