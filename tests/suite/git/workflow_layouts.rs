//! The end-to-end workflow in each repository layout that requires only git. The other layouts are
//! tested in `tests/clients/layouts.rs`.

use crate::support::env::TestEnv;
use crate::support::workflow::{WorkflowScenario, commit_project_files, create_workflow_project};

/// Creates the project in `directory` with `git init {options}`. Returns `None` if that fails.
fn init_project(options: &str, directory: &str) -> Option<TestEnv> {
    let env = TestEnv::new();
    let output =
        env.get_directory(&env.root).run_shell(&format!("git init -q {options} \"{directory}\""));
    if output.exit_code != Some(0) {
        return None;
    }
    commit_project_files(&env.get_directory(env.root.join(directory)), "true");
    Some(env)
}

fn clone_project(options: &str, directory: &str) -> TestEnv {
    let env = create_workflow_project("true");
    env.get_main_checkout().run_git(["config", "uploadpack.allowFilter", "true"]);
    env.get_directory(&env.root)
        .run_shell(&format!("git clone -q {options} \"file://$PWD/repo\" {directory}"))
        .assert_success();
    env
}

#[test]
fn workflow_succeeds_with_reftable() {
    let Some(env) = init_project("--ref-format=reftable", "tables") else {
        return eprintln!("skipped: this git has no reftable");
    };
    WorkflowScenario::new(&env, "tables").run_workflow();
}

#[test]
fn workflow_succeeds_with_sha256() {
    WorkflowScenario::new(&init_project("--object-format=sha256", "long").unwrap(), "long")
        .run_workflow();
}

#[test]
fn workflow_succeeds_in_path_with_spaces_accents_and_quote() {
    let directory = "Zoë's projets/mon dépôt";
    WorkflowScenario::new(&init_project("", directory).unwrap(), directory).run_workflow();
}

#[test]
fn workflow_succeeds_from_bare_repository_directory() {
    let env = clone_project("--bare", "app.git");
    env.get_directory(env.root.join("app.git"))
        .run_git(["worktree", "add", "-q", "../main", "main"]);
    WorkflowScenario::new(&env, "main").with_working_directory("app.git").run_workflow();
}

#[test]
fn workflow_succeeds_with_bare_repository_next_to_worktrees() {
    let env = clone_project("--bare", "app/.bare");
    let script = "echo 'gitdir: ./.bare' > .git && git worktree add -q main main";
    env.get_directory(env.root.join("app")).run_shell(script).assert_success();
    WorkflowScenario::new(&env, "app/main").run_workflow();
}

#[test]
fn workflow_succeeds_in_shallow_clone() {
    WorkflowScenario::new(&clone_project("--depth=1", "clone"), "clone").run_workflow();
}

/// The clone is also sparse, so that the gate's checkout needs blobs that have not been fetched.
#[test]
fn workflow_succeeds_in_blobless_clone() {
    let env = clone_project("--filter=blob:none --sparse", "clone");
    env.get_directory(env.root.join("clone")).run_git(["sparse-checkout", "set", "src"]);
    WorkflowScenario::new(&env, "clone").run_workflow();
}

/// Runs the workflow after `git sparse-checkout set {options}`. The plan writes, and the gate
/// reads, paths outside the sparse patterns.
fn run_sparse_workflow(options: &str) {
    let env = create_workflow_project("true");
    env.get_main_checkout()
        .run_shell(&format!("git sparse-checkout set {options}"))
        .assert_success();
    WorkflowScenario::new(&env, "repo").run_workflow();
    assert!(!env.get_main_checkout().has_path("docs") && !env.get_main_checkout().has_path("db"));
}

#[test]
fn workflow_succeeds_in_sparse_checkout() {
    run_sparse_workflow("--no-cone '/*' '!/*/' /src/");
}

#[test]
fn workflow_succeeds_with_sparse_index() {
    run_sparse_workflow("--cone --sparse-index src");
}

#[test]
fn workflow_succeeds_with_submodule() {
    let env = create_workflow_project("test -f vendor/lib/part.txt");
    env.get_directory(&env.root).run_git(["init", "-q", "lib"]);
    env.get_directory(env.root.join("lib")).commit_files(&[("part.txt", "part\n")]);
    let add_command = "git -c protocol.file.allow=always submodule -q add ../lib vendor/lib";
    env.get_main_checkout()
        .run_shell(&format!("{add_command} && git commit -qm 'Add a submodule'"))
        .assert_success();
    WorkflowScenario::new(&env, "repo").run_workflow();
}

#[test]
fn workflow_succeeds_with_autocrlf() {
    let env = clone_project("-c core.autocrlf=true", "clone");
    WorkflowScenario::new(&env, "clone").run_workflow();
    assert_eq!(env.get_directory(env.root.join("clone")).read_file("db/schema.txt"), "table\r\n");
}

#[test]
fn workflow_succeeds_from_monorepo_subdirectory() {
    WorkflowScenario::new(&create_workflow_project("true"), "repo")
        .with_working_directory("repo/packages/app")
        .run_workflow();
}

/// Root bypasses permission checks, so a read-only directory affects only an unprivileged user.
#[test]
fn workflow_succeeds_as_unprivileged_user() {
    let env = create_workflow_project("mkdir -p cache/deep && chmod 555 cache/deep cache");
    env.get_main_checkout().commit_files(&[(".gitignore", "cache\n")]);
    env.drop_root_privileges();
    WorkflowScenario::new(&env, "repo").run_workflow();
    env.get_main_checkout().run_shell("chmod -R u+w . ../repo.team").assert_success();
}

#[test]
fn unsupported_git_version_is_rejected_before_creating_worktrees() {
    let env = create_workflow_project("true");
    env.install_script("git", "echo 'git version 2.32.7'");
    env.run_team(&env.write_plan("[[task]]\nname = 'api'\nrun = 'true'"))
        .assert_exit_code(128)
        .assert_stderr_contains("git 2.33 or later is required");
    assert!(!env.root.join("repo.team").exists());
}
