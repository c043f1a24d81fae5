//! A fixture for the dashboard tests: a live run with a strand in each state.

use crate::support::env::{TestEnv, wait_until};
use crate::support::fixtures::POLICY;

const PLAN: &str = r#"goal = "Add a rate-limited login, with tests"
[[task]]
name = "schema"
role = "data"
agent = "priced"
prompt = "Add the table of attempts."
allow = ["db/**"]
[[task]]
name = "api"
role = "backend"
prompt = "Limit attempts for each key."
allow = ["src/api/**"]
after = ["schema"]
[[task]]
name = "form"
role = "frontend"
prompt = "Show the wait on the form."
allow = ["src/form/**"]
[[task]]
name = "format"
run = "echo 'BUG: unformatted' > src/lib.txt"
allow = ["src/lib.txt"]
[[task]]
name = "docs"
role = "writer"
prompt = "Describe the limit."
allow = ["docs/**"]
after = ["api", "form"]
"#;

const FAKE_AGENT_SCRIPT: &str = r#"case $GIT_TEAM_STRAND in
api)
    mkdir -p src/api
    printf 'def limit(key):\n    return attempts(key) < 5\n' > src/api/limit.py
    echo '<script>window.injected = 1</script><img src=x onerror="window.injected = 1">'
    printf '\033[2J\033]0;stolen\007</pre><h1>Not a heading</h1> &amp; 日本語\n'
    echo 'Writing src/api/limit.py'
    await api;;
form)
    mkdir -p src/form
    echo '<p>Try again in <b>a minute</b>.</p>' > src/form/wait.html
    echo '*.html text' > .gitattributes
    echo '{"status":"done","summary":"<b>HTML</b> needs its line endings set"}' > $GIT_TEAM_ANSWER;;
docs) mkdir -p docs; echo 'Five tries a minute.' > docs/limit.md;;
esac"#;

/// A fake agent that emits Claude Code's stream format, because a `command` agent reports no cost.
const PRICED_AGENT_SCRIPT: &str = r#"[ -n "$GIT_TEAM_STRAND" ] || exit 0
mkdir -p db; echo 'create table attempts (key text);' > db/1.sql
echo '{"type":"system","subtype":"hook_response","output":"git-team-guard-loaded"}'
echo '{"type":"system","subtype":"init","session_id":"s"}'
echo '{"type":"result","subtype":"success","is_error":false,"session_id":"s",'\
'"modelUsage":{"sonnet":{"inputTokens":9000,"outputTokens":700,"costUSD":0.31}},'\
'"structured_output":{"status":"done","summary":"Added the table."}}'"#;

/// A [`TestEnv`] whose run is stopped on drop.
pub struct LiveRun(TestEnv);

impl std::ops::Deref for LiveRun {
    type Target = TestEnv;

    fn deref(&self) -> &TestEnv {
        &self.0
    }
}

impl Drop for LiveRun {
    fn drop(&mut self) {
        self.run_team("stop");
    }
}

/// Starts the run. On return, `schema` is green, `api` is blocked at the barrier `api`, `form`
/// awaits approval for a protected file, `format` is red and `docs` waits for its dependencies.
pub fn start_live_run() -> LiveRun {
    let policy = format!("{POLICY}\n[agents.priced]\nkind = 'claude'\nrun = 'priced'\n");
    let env = LiveRun(TestEnv::with_policy(&policy));
    std::fs::create_dir(env.root.join("home/notes")).unwrap();
    env.set_fake_agent(FAKE_AGENT_SCRIPT);
    env.install_script("priced", PRICED_AGENT_SCRIPT);
    env.get_directory(&env.root).write_file("plan.toml", PLAN);
    env.run_team("start --plan ../plan.toml --detach --tier 0").assert_success();
    env.wait_for_barrier("api");
    wait_until("a question", || env.run_team("status --line").stdout.starts_with("1 needs you"));
    wait_until("a red gate", || env.query_strand_state("format") == "red");
    env
}
