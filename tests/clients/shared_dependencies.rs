//! Tests that the dependencies which a further strand gets work with the real package managers.

use crate::agent_env::{get_installed_path, link_system_program};
use crate::real_projects::{CARGO_PROJECT, PIP_PROJECT};
use crate::support::env::{TestDirectory, TestEnv};
use crate::toolchains::link_program;

/// Creates two strands, removes the first, and returns the second, whose setup must not have run.
fn create_further_strand<'a>(env: &'a TestEnv, setup: &str) -> TestDirectory<'a> {
    let policy = format!("no_gates = true\nworktree.setup = {}\n", toml::Value::from(setup));
    env.get_main_checkout().commit_files(&[(".team/config.toml", &policy)]);
    env.run_team("new first --allow first").assert_success();
    let log_directory = env.repo.join(".git/team/logs/gates");
    std::fs::remove_dir_all(&log_directory).unwrap();
    env.run_team("new further --allow further").assert_success();
    assert!(!log_directory.exists(), "setup ran again");
    env.run_team("rm first").assert_success();
    assert!(!env.get_worktree(".saved").path.exists());
    let worktree = env.get_worktree("further");
    assert_eq!(worktree.run_shell("grep -rIl repo.team/first .").stdout, "");
    worktree
}

#[test]
fn workspace_programs_run_the_strands_own_code() {
    let pnpm_setup = "pnpm install --offline --no-frozen-lockfile";
    for (pnpm_directory, setup, specifier) in [
        ("pnpm-10", "npm install --offline", "*"),
        ("pnpm-10", pnpm_setup, "workspace:*"),
        ("pnpm-12", pnpm_setup, "workspace:*"),
    ] {
        let root_manifest =
            format!(r#"{{"workspaces": ["tool"], "dependencies": {{"tool": "{specifier}"}}}}"#);
        let env = TestEnv::with_files(&[
            (".gitignore", "node_modules\n"),
            ("package.json", &root_manifest),
            ("pnpm-workspace.yaml", "packages: [tool]\n"),
            ("tool/package.json", r#"{"name": "tool", "version": "1.0.0", "bin": "cli.js"}"#),
            ("tool/cli.js", "#!/usr/bin/env node\nconsole.log(__dirname)\n"),
        ]);
        env.get_main_checkout().run_shell("chmod +x tool/cli.js").assert_success();
        link_system_program(&env, "node");
        link_system_program(&env, "npm");
        link_program(
            &env,
            &get_installed_path(&format!("{pnpm_directory}/node_modules/.bin/pnpm")),
        );
        let worktree = create_further_strand(&env, setup);
        worktree
            .run_shell("node_modules/.bin/tool")
            .assert_success()
            .assert_stdout_contains("further/tool");
    }
}

/// Prints the location of a dependency, after checking the `RECORD` hash of each script.
const PYTHON_CHECK_SCRIPT: &str = "
import base64, hashlib, importlib.metadata, dep
for distribution in importlib.metadata.distributions():
    for file in filter(lambda file: 'bin' in file.parts, distribution.files):
        digest = base64.urlsafe_b64encode(hashlib.sha256(file.read_binary()).digest())
        assert digest.decode().rstrip('=') == file.hash.value, file
print(dep.__file__)
";

#[test]
fn pip_environment_refers_to_the_strand() {
    let env = PIP_PROJECT.create_repository();
    let worktree = create_further_strand(&env, PIP_PROJECT.setup_commands[0]);
    worktree.write_file("check.py", PYTHON_CHECK_SCRIPT);
    for script in [". .venv/bin/activate && python check.py", ".venv/bin/pip --version"] {
        worktree.run_shell(script).assert_success().assert_stdout_contains("further/.venv/lib");
    }
}

#[test]
fn uv_editable_install_imports_the_strands_own_code() {
    let env = PIP_PROJECT.create_repository();
    link_program(&env, &get_installed_path("uv/bin/uv"));
    let pyproject = "project = {name = 'app', version = '1', scripts.app = 'app:main'}\n\
        build-system = {requires = ['uv_build'], build-backend = 'uv_build'}\n";
    env.get_main_checkout().commit_files(&[
        ("pyproject.toml", pyproject),
        ("src/app/__init__.py", "def main(): print(__file__)\n"),
    ]);
    let worktree = create_further_strand(&env, "uv sync --offline");
    for script in [".venv/bin/app", "uv run --offline app"] {
        worktree.run_shell(script).assert_success().assert_stdout_contains("further/src/app");
    }
}

#[test]
fn first_cargo_build_compiles_only_the_project() {
    let env = TestEnv::new();
    (CARGO_PROJECT.prepare)(&env);
    let dependency = env.get_directory(env.root.join("library"));
    dependency.write_file("Cargo.toml", "package = {name = 'library', edition = '2024'}\n");
    dependency.write_file("build.rs", "fn main() {}\n");
    dependency.write_file("src/lib.rs", "");
    dependency.run_shell("git init -q && git add -A && git commit -qm Create").assert_success();
    let manifest = format!(
        "package = {{name = 'app', edition = '2024'}}\ndependencies.library.git = 'file://{}'\n",
        dependency.path.display()
    );
    env.get_main_checkout().commit_files(&[
        ("Cargo.toml", &manifest),
        ("src/main.rs", "fn main() { println!(env!(\"CARGO_MANIFEST_DIR\")) }\n"),
    ]);
    let build_strand = |name: &str| {
        env.run_team(&format!("new {name} --allow {name}")).assert_success();
        let output = env.get_worktree(name).run_shell("cargo run").assert_success();
        output.assert_stdout_contains(name).stderr.matches("Compiling").count()
    };
    assert_eq!(["first", "further"].map(build_strand), [2, 1]);
}
