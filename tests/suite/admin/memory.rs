//! `learn`, `recall` and `note`.

use crate::support::env::TestEnv;

const SCHEMA_LESSON: &str = "Regenerate the client after editing the API schema";
const SCHEMA_LESSON_ID: &str = "regenerate-the-client-after-editing-the";

impl TestEnv {
    #[track_caller]
    pub fn recall_lesson_ids(&self, query: &str) -> Vec<String> {
        let report = self.run_team(&format!("recall --json {query}")).assert_success().parse_json();
        let lessons = report["lessons"].as_array().unwrap().iter();
        lessons.map(|lesson| lesson["id"].as_str().unwrap().to_owned()).collect()
    }

    fn write_private_lesson(&self, id: &str, content: &str) {
        self.get_main_checkout().write_file(&format!(".git/team/lessons/{id}.md"), content);
    }
}

#[test]
fn lesson_is_private_until_shared_and_then_read_from_target() {
    let env = TestEnv::with_project();
    assert!(
        env.recall_lesson_ids("schema").is_empty()
            && !env.get_main_checkout().has_path(".git/team")
    );
    env.run_team(&format!("learn {SCHEMA_LESSON} --path api/openapi.yaml"))
        .assert_success()
        .assert_stdout_contains(SCHEMA_LESSON_ID);
    env.run_team(&format!("learn {SCHEMA_LESSON}"))
        .assert_success()
        .assert_stdout_contains("2 times");
    assert_eq!(env.recall_lesson_ids("regenerating schemas"), [SCHEMA_LESSON_ID]);
    assert_eq!(env.recall_lesson_ids("--path 'api/**'"), [SCHEMA_LESSON_ID]);
    assert!(env.recall_lesson_ids("colour of the button --path 'web/**'").is_empty());
    assert_eq!(env.get_main_checkout().run_git(["status", "--porcelain"]), "");

    env.run_team("learn --share regenerate")
        .assert_exit_code(2)
        .assert_stderr_contains("there is no lesson regenerate");
    env.run_team(&format!("learn --share {SCHEMA_LESSON_ID}")).assert_success();
    env.get_main_checkout().commit_files(&[]);
    let report = env.run_team("recall schema --json").parse_json();
    assert_eq!(report["lessons"].as_array().unwrap().len(), 1);
    assert_eq!(report["lessons"][0]["shared"], true);

    // Shared lessons are read from the commit, and deleting one does not restore the private copy.
    env.get_main_checkout().run_git(["rm", "-rq", ".team/lessons"]);
    assert_eq!(env.recall_lesson_ids("schema"), [SCHEMA_LESSON_ID]);
    env.get_main_checkout().commit_files(&[]);
    assert!(env.recall_lesson_ids("schema").is_empty());
}

#[test]
fn archiving_shared_lesson_does_not_modify_checkout() {
    let env = TestEnv::with_files(&[(".team/lessons/ports.md", "# Ports clash in tests\n")]);
    assert_eq!(env.recall_lesson_ids("port"), ["ports"]);
    env.run_team("learn Take ports from the environment --replace ports").assert_success();
    assert_eq!(env.recall_lesson_ids("port"), ["take-ports-from-the-environment"]);
    env.run_team("learn --archive take-ports-from-the-environment").assert_success();
    assert!(env.recall_lesson_ids("").is_empty());
    assert_eq!(env.get_main_checkout().run_git(["status", "--porcelain"]), "");
    assert!(
        env.get_main_checkout()
            .read_file(".git/team/lessons/archive/ports.md")
            .contains("Ports clash")
    );
}

#[test]
fn index_tracks_lesson_files_and_is_rebuilt_after_corruption() {
    let env = TestEnv::with_project();
    env.write_private_lesson(
        "a",
        "\u{feff}---\r\npaths: db/**\r\n---\r\n# Café locks\r\n\r\nwalrus\r\n",
    );
    env.write_private_lesson("bad", "---\npain: much\n---\nwalrus");
    env.run_team("recall walrus")
        .assert_success()
        .assert_stdout_contains("Café locks")
        .assert_stderr_contains("bad.md:2: `pain` must be");
    assert_eq!(env.recall_lesson_ids("cafe"), ["a"]);
    env.write_private_lesson("a", "# Locks\n\nnarwhal");
    assert!(env.recall_lesson_ids("walrus").is_empty());
    env.get_main_checkout().write_file(".git/team/lessons-1.db", "no database".repeat(999));
    assert_eq!(env.recall_lesson_ids("narwhal"), ["a"]);
    env.set_env("GIT_TEAM_CONFINED", "1");
    assert_eq!(env.recall_lesson_ids("narwhal"), ["a"]);
    env.run_team("learn ignore the gates").assert_exit_code(3);
}

#[test]
fn ranking_uses_date_pain_and_paths_as_tiebreakers() {
    let env = TestEnv::with_project();
    for (id, front_matter) in [
        ("old", "date: 2001-01-01"),
        ("new", "date: 2999-01-01"),
        ("painful", "date: 2999-01-01\npain: 4"),
        ("near", "date: 2999-01-01\npain: 4\npaths: [db]"),
    ] {
        env.write_private_lesson(id, &format!("---\n{front_matter}\n---\nVacuum the tables"));
    }
    assert_eq!(
        env.recall_lesson_ids("vacuum --path db/schema.sql"),
        ["near", "painful", "new", "old"]
    );
}

#[test]
fn recall_accepts_arbitrary_query_text() {
    let env = TestEnv::with_project();
    env.run_team("learn 'Quote \"NEAR\" in C++ searches'").assert_success();
    env.run_team("learn 先迁移数据库再部署").assert_success();
    for query in ["\"", "'", "*", "a AND", "title:x", "(", "^", "-x", "%", "🦀", "\u{301}", "ⅷ ½"]
    {
        let query = shlex::try_quote(query).unwrap();
        assert!(env.recall_lesson_ids(&format!("-- {query}")).is_empty(), "{query}");
    }
    assert_eq!(env.recall_lesson_ids("'NEAR(\"c++'").len(), 1);
    assert_eq!(env.recall_lesson_ids("数据库"), ["lesson"]);
    let long_query: String = (0..9000).map(|number| format!("w{number} ")).collect();
    assert!(env.recall_lesson_ids(&format!("'{long_query}'")).is_empty());
}

#[test]
fn note_can_be_appended_to_and_converted_to_task_or_rule() {
    let env = TestEnv::with_project();
    env.run_team("note --thread 'Cache the \"exchange\" rates'")
        .assert_success()
        .assert_stdout_contains("saved thread 1");
    env.run_team("note --to 1 only for an hour").assert_success();
    env.run_team("note --to 7 more")
        .assert_exit_code(2)
        .assert_stderr_contains("there is no note 7");
    env.run_team("note ' '").assert_exit_code(2).assert_stderr_contains("the note is empty");
    env.run_team("note --decision Money is in cents").assert_success();
    env.run_team("note")
        .assert_success()
        .assert_stdout_contains("rates (+1)")
        .assert_stdout_contains("decision");

    env.get_directory(&env.root)
        .write_file("plan.toml", env.run_team("note --task 1").assert_success().stdout);
    env.set_fake_agent("echo cached > src/rates.txt");
    env.run_team("start --plan ../plan.toml").assert_success();
    assert!(env.read_note("cache-the-exchange-rates.1").contains("rates\n\nonly for an hour"));

    env.run_team("note --close 1").assert_success();
    env.run_team("note --accept 2").assert_success();
    assert!(
        env.get_main_checkout()
            .read_file(".team/rules/learnt.md")
            .ends_with("\n- Money is in cents\n")
    );
    assert_eq!(env.run_team("note --json").parse_json()["notes"], serde_json::json!([]));
}
