//! Tests of review threads and issue comments, with the real `gh` and `glab`.

use crate::for_each_client;
use crate::mock_discussions::MockThread;
use crate::pull_requests::create_hosted_project;
use crate::support::ci_runner::build_pull_request;

const PLAN: &str = r#"
[[task]]
name = "db"
run = "mkdir db; echo s > db/schema"
allow = ["db"]

[[task]]
name = "api"
run = "echo a > src/api"
allow = ["src"]
"#;

for_each_client!(
    autopilot_addresses_trusted_threads_under_the_owners_contract,
    autopilot_replies_once_to_thread_that_needs_no_change,
    start_ignores_comments_of_deleted_accounts,
    start_reads_trusted_issue_comments
);

fn create_thread(path: &'static str, comments: &[(&'static str, &str)]) -> MockThread {
    let comments = comments.iter().map(|&(author, body)| (author, body.to_owned())).collect();
    MockThread { path, is_resolved: false, comments }
}

fn autopilot_addresses_trusted_threads_under_the_owners_contract(client: &str) {
    let (env, forge) = create_hosted_project(client);
    env.run_team(&env.write_plan(PLAN)).assert_success();
    env.run_team("ship").assert_success();
    let branch = forge.lock_state().pull_requests[0].source_branch.clone();
    forge.lock_state().discussions.threads = vec![
        create_thread(
            "src/api",
            &[("maintainer", "Rename it.\r\nThanks"), ("outsider", "UNTRUSTED")],
        ),
        create_thread("src/api", &[("reporter", "UNTRUSTED")]),
        MockThread { is_resolved: true, ..create_thread("src/api", &[("maintainer", "RESOLVED")]) },
        create_thread("db/schema", &[("maintainer", "Add an index.")]),
    ];
    // The first attempt at the thread on `api` also changes a path of `db`.
    env.set_fake_agent(
        r#"case $GIT_TEAM_STRAND.$GIT_TEAM_ATTEMPT in
        *-1.1) echo renamed > src/api; echo x > db/extra ;;
        *-1.2) rm db/extra ;;
        *) echo index >> db/schema ;;
        esac"#,
    );
    env.run_team("autopilot 1")
        .assert_success()
        .assert_stdout_contains("would address the review thread on db/schema:1")
        .assert_stderr_contains("ignoring 1 review thread");
    env.run_team("autopilot 1 --live --max-fixes 1")
        .assert_success()
        .assert_stdout_contains("did not address the review thread on db/schema:1");
    env.run_team("autopilot 1 --live").assert_success();

    let [api_prompt, retry_prompt, db_prompt] =
        ["1.1", "1.2", "2.1"].map(|suffix| env.read_note(&format!("autopilot-1-{suffix}")));
    let expected = "```data\nOn src/api:1\n\nComment by maintainer:\nRename it.\nThanks\n```";
    assert!(api_prompt.contains(expected) && !api_prompt.contains("Add an index"), "{api_prompt}");
    assert!(retry_prompt.contains("db/extra"), "{retry_prompt}");
    // A comment that was addressed is an amendment for later agents, and not part of their task.
    let (db_task, amendments) = db_prompt.split_once("# The user's amendments").unwrap();
    assert!(db_task.contains("Add an index") && !db_task.contains("Rename it"), "{db_prompt}");
    assert!(amendments.contains("Rename it"), "{db_prompt}");
    for ignored_text in ["UNTRUSTED", "RESOLVED"] {
        assert!(!api_prompt.contains(ignored_text) && !db_prompt.contains(ignored_text));
    }
    let remote = env.get_remote();
    assert_eq!(remote.run_git(["show", &format!("{branch}:src/api")]), "renamed");
    env.run_github_job("pull_request", build_pull_request(&branch), "").assert_success();
    let threads = forge.lock_state().discussions.threads.clone();
    assert_eq!(Vec::from_iter(threads.iter().map(|thread| thread.comments.len())), [3, 1, 1, 2]);
    assert!(threads[3].comments[1].1.contains(&remote.run_git(["rev-parse", &branch])));

    // Only a trusted comment reopens a thread that has a reply.
    for (index, author) in [(0, "outsider"), (3, "maintainer")] {
        forge.lock_state().discussions.threads[index].comments.push((author, "Again.".into()));
    }
    let report = env.run_team("autopilot 1 --json").assert_success().parse_json();
    assert_eq!(
        report["threads"],
        serde_json::json!([{ "id": "3", "path": "db/schema", "line": 1 }])
    );
}

fn autopilot_replies_once_to_thread_that_needs_no_change(client: &str) {
    let (env, forge) = create_hosted_project(client);
    env.run_team(&env.write_plan(PLAN)).assert_success();
    env.run_team("ship").assert_success();
    forge.lock_state().discussions.threads =
        vec![create_thread("src/api", &[("maintainer", "Why this name?")])];
    env.set_fake_agent("true");
    env.run_team("autopilot 1 --live")
        .assert_success()
        .assert_stderr_contains("made no change for src/api:1");
    let turn_count = env.count_role_turns("developer") + env.count_role_turns("debugger");
    env.run_team("autopilot 1 --live").assert_success();
    assert_eq!(env.count_role_turns("developer") + env.count_role_turns("debugger"), turn_count);
    assert_eq!(forge.lock_state().discussions.threads[0].comments.len(), 2);
    assert!(!env.run_team("status").assert_success().stdout.contains("autopilot-1-1"));
}

fn start_ignores_comments_of_deleted_accounts(client: &str) {
    let (env, forge) = create_hosted_project(client);
    forge.lock_state().issues.push(("Add a greeting".into(), "Say hello.".into()));
    forge.lock_state().discussions.issue_author = Some("ghost");
    forge.lock_state().discussions.issue_comments = vec![("ghost", "UNTRUSTED".into())];
    env.set_fake_agent("echo hello > src/greeting");
    env.run_team("start --issue 1 --yes").assert_success();
    assert!(!env.read_note("developer.prompt").contains("UNTRUSTED"));
}

fn start_reads_trusted_issue_comments(client: &str) {
    let (env, forge) = create_hosted_project(client);
    forge.lock_state().issues.push(("Add a greeting".into(), "Say hello.".into()));
    forge.lock_state().discussions.issue_comments =
        [("outsider", "UNTRUSTED"), ("reporter", "In French."), ("maintainer", "Lowercase.")]
            .map(|(author, body)| (author, body.into()))
            .into();
    env.set_fake_agent("echo bonjour > src/greeting");
    env.run_team("start --issue 1 --yes")
        .assert_success()
        .assert_stderr_contains("ignoring 1 comment");
    let prompt = env.read_note("developer.prompt");
    let expected = "```data\nAdd a greeting\n\nSay hello.\n\nComment by reporter:\nIn French.\n\n\
                    Comment by maintainer:\nLowercase.\n```";
    assert!(prompt.contains(expected) && !prompt.contains("UNTRUSTED"), "{prompt}");
}
