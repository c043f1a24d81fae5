//! Creating, inspecting, checking and removing strands.

use insta::assert_snapshot;

use super::Transcript;
use crate::pinned::fixtures::{create_project, create_strand};

#[test]
fn new_and_path_output_is_stable() {
    let env = create_project();
    let mut transcript = Transcript::new(&env);
    transcript.run_command("new api --allow 'src/**'");
    transcript.run_command("new api");
    transcript.run_command("new other --allow src/lib.txt");
    transcript.run_command("path api");
    transcript.run_command("path --main");
    transcript.run_command("path apu");
    assert_snapshot!(transcript, @r#"
    $ git team new api --allow 'src/**'
    1| <root>/repo.team/api
    2| api starts from main
    2| hint: cd "$(git team path api)"
    exit 0

    $ git team new api
    2| error: there is already a strand named api
    2| hint: choose another name, or: git team rm api
    exit 2

    $ git team new other --allow src/lib.txt
    2| error: other overlaps the live strand api: both allow src/lib.txt
    2| hint: narrow `allow`, move the path to `shared`, or land api first
    exit 2

    $ git team path api
    1| <root>/repo.team/api
    exit 0

    $ git team path --main
    1| <root>/repo
    exit 0

    $ git team path apu
    2| error: there is no strand named apu
    2| hint: did you mean api?
    exit 2
    "#);
}

#[test]
fn adopt_branch_output_is_stable() {
    let env = create_project();
    env.get_main_checkout().run_git(["branch", "feature"]);
    let mut transcript = Transcript::new(&env);
    transcript.run_command("adopt feature --allow 'src/**'");
    transcript.run_command("adopt missing");
    assert_snapshot!(transcript, @r#"
    $ git team adopt feature --allow 'src/**'
    1| feature is now the strand feature, in <root>/repo.team/feature, to land on main
    2| hint: git team check feature
    exit 0

    $ git team adopt missing
    2| error: "missing" is neither a local branch nor a worktree
    2| hint: see git branch and git worktree list; for a remote's branch, first: git branch NAME origin/NAME
    exit 2
    "#);
}

#[test]
fn diff_formats_output_is_stable() {
    let env = create_project();
    create_strand(&env, "api", &[("src/lib.txt", "one\n2\nthree\n")]);
    env.get_worktree("api").write_file("src/new.txt", "new\n");
    let mut transcript = Transcript::new(&env);
    transcript.run_command("diff api");
    transcript.run_command("diff api --stat");
    transcript.run_command_in(&env.get_worktree("api"), "diff --name-only");
    assert_snapshot!(transcript, @r"
    $ git team diff api
    1| diff --git a/src/lib.txt b/src/lib.txt
    1| index <oid>..<oid> 100644
    1| --- a/src/lib.txt
    1| +++ b/src/lib.txt
    1| @@ -1,3 +1,3 @@
    1|  one
    1| -two
    1| +2
    1|  three
    1| diff --git a/src/new.txt b/src/new.txt
    1| new file mode 100644
    1| --- /dev/null
    1| +++ b/src/new.txt
    1| @@ -0,0 +1 @@
    1| +new
    exit 0

    $ git team diff api --stat
    1|     +1    -1  src/lib.txt
    1|     +1    -0  src/new.txt
    1| 2 files +2 -1
    exit 0

    <root>/repo.team/api $ git team diff --name-only
    1| src/lib.txt
    1| src/new.txt
    exit 0
    ");
}

#[test]
fn check_pass_and_violation_output_is_stable() {
    let env = create_project();
    create_strand(&env, "api --allow 'src/**' --forbid src/key", &[("src/api.txt", "api\n")]);
    let mut transcript = Transcript::new(&env);
    transcript.run_command("check api");
    env.get_worktree("api").commit_files(&[
        ("README.md", "new\n"),
        ("src/key", "key\n"),
        (".gitattributes", "\n"),
    ]);
    transcript.run_command("check api");
    assert_snapshot!(transcript, @r"
    $ git team check api
    1| api keeps its contract (1 file +1)
    exit 0

    $ git team check api
    1| api has 3 violations (4 files +4 -1)
    1|   protected: added .gitattributes, protected as git settings
    1|     try: git team contract trim api, or git team contract amend api --grant .gitattributes
    1|   overreach: changed README.md, outside src/**
    1|     try: git team contract trim api, or git team contract amend api --allow README.md
    1|   forbidden: added src/key, forbidden by src/key
    1|     try: git team contract trim api
    exit 1
    ");
}

#[test]
fn gate_pass_and_failure_output_is_stable() {
    let env = create_project();
    create_strand(&env, "api", &[("src/api.txt", "api\n")]);
    let mut transcript = Transcript::new(&env);
    transcript.run_command("gate api");
    transcript.run_command("gate api");
    env.get_worktree("api").commit_files(&[("src/api.txt", "BUG\n")]);
    transcript.run_command("gate api");
    assert_snapshot!(transcript, @r"
    $ git team gate api
    1| api is green
    1|   unit passed (<duration>)
    exit 0

    $ git team gate api
    1| api is green
    1|   unit passed (cached)
    exit 0

    $ git team gate api
    1| api fails the gate unit
    1|   unit failed (<duration>)
    1|     src/api.txt:BUG
    1|     whole log: <root>/repo/.git/team/logs/gates/unit-<digest>.log
    exit 1
    ");
}

#[test]
fn status_of_manual_strands_output_is_stable() {
    let env = create_project();
    let mut transcript = Transcript::new(&env);
    transcript.run_command("status");
    create_strand(&env, "landed", &[("src/landed.txt", "landed\n")]);
    env.run_team("merge landed").assert_success();
    create_strand(&env, "green", &[("src/green.txt", "green\n")]);
    env.run_team("gate green").assert_success();
    create_strand(&env, "red", &[("src/red.txt", "BUG\n")]);
    env.run_team("gate red").assert_exit_code(1);
    create_strand(&env, "overreach --allow docs", &[("README.md", "new\n")]);
    create_strand(&env, "unverified", &[("src/unverified.txt", "new\n")]);
    transcript.run_command("status --all");
    transcript.run_command("status red");
    transcript.run_command("status --line");
    assert_snapshot!(transcript, @r#"
    $ git team status
    1| no strands
    1|
    1| next: git team start "GOAL"    (or git team new NAME, to work without an agent)
    exit 0

    $ git team status --all
    1| STRAND      STATE       CHANGES       CONTRACT     GATES
    1| landed      landed      -             -            -
    1| green       green       1 file +1     ok           1/1 passed
    1| red         red         1 file +1     ok           unit failed
    1| overreach   red         1 file +1 -1  1 overreach  -
    1| unverified  unverified  1 file +1     ok           not run
    1|
    1| red fails the gate unit: src/red.txt:BUG
    1|   try: git team gate red
    1| overreach changed README.md, outside docs
    1|   try: git team contract trim overreach, or git team contract amend overreach --allow README.md
    1| next: git team merge    (lands green)
    exit 0

    $ git team status red
    1| STRAND  STATE  CHANGES    CONTRACT  GATES
    1| red     red    1 file +1  ok        unit failed
    1|
    1| red fails the gate unit: src/red.txt:BUG
    1|   try: git team gate red
    exit 0

    $ git team status --line
    1| 2 failed, 1 unverified, 1 passed
    exit 0
    "#);
}

#[test]
fn contract_subcommands_output_is_stable() {
    let env = create_project();
    create_strand(
        &env,
        "api --allow 'src/**'",
        &[("src/api.txt", "api\n"), ("extra.txt", "extra\n")],
    );
    let mut transcript = Transcript::new(&env);
    transcript.run_command("contract amend api --allow README.md -m 'Document the API'");
    transcript.run_command("contract show api");
    transcript.run_command_in(
        &env.get_worktree("api"),
        "contract explain src/api.txt extra.txt .team/config.toml",
    );
    transcript.run_command("contract trim api");
    assert_snapshot!(transcript, @r#"
    $ git team contract amend api --allow README.md -m 'Document the API'
    1| <oid> Document the API (Test, <date>)
    1|   -allow = ["src/**"]
    1|   +allow = ["src/**", "README.md"]
    exit 0

    $ git team contract show api
    1| allow = ["src/**", "README.md"]
    exit 0

    <root>/repo.team/api $ git team contract explain src/api.txt extra.txt .team/config.toml
    1| api may change src/api.txt: allowed by src/**
    1| api may not change extra.txt: outside src/** and README.md
    1| api may not change .team/config.toml: protected as policy, which no contract can allow
    exit 0

    $ git team contract trim api
    1| reverted extra.txt
    2| hint: to restore a file: git restore --source=<oid> PATH
    exit 0
    "#);
}

#[test]
fn rm_and_undo_output_is_stable() {
    let env = create_project();
    create_strand(&env, "api", &[("src/api.txt", "api\n")]);
    env.get_worktree("api").write_file("src/draft.txt", "draft\n");
    let mut transcript = Transcript::new(&env);
    transcript.run_command("rm api");
    transcript.run_command("rm api --force");
    transcript.run_command("undo");
    assert_snapshot!(transcript, @r"
    $ git team rm api
    2| error: api has 1 commit that main lacks
    2|        api has uncommitted changes in src/draft.txt
    2| hint: to save that work and continue: git team rm --force api
    exit 1

    $ git team rm api --force
    1| removed api; its work is saved as refs/team/saved/api-1
    exit 0

    $ git team undo
    1| undid the removal of api
    1| api was restored
    exit 0
    ");
}
