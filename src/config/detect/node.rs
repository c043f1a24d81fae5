//! Detects the package manager that owns the lockfile, and the commands that run a script in every
//! package of a workspace.

use serde_json::Value;

use super::files::ProjectFiles;
use super::kind::GateKind;
use super::projects::Defaults;
use super::tasks::{Runner, parse_json};
use crate::text;

/// The scripts that run in every package of a workspace whose root does not define them.
const WORKSPACE_SCRIPTS: &[(GateKind, &str)] = &[
    (GateKind::Lint, "lint"),
    (GateKind::Typecheck, "typecheck"),
    (GateKind::Unit, "test"),
    (GateKind::Unit, "test:unit"),
    (GateKind::Build, "build"),
];

pub(super) fn extend_defaults(files: &ProjectFiles, defaults: &mut Defaults) {
    let package = parse_json(&files.read_text("package.json"));
    let (manager, install_arguments) = detect_package_manager(files, &package);
    let is_workspace =
        package.get("workspaces").is_some() || files.has_entry("pnpm-workspace.yaml");
    let has_dependencies = ["dependencies", "devDependencies"]
        .iter()
        .any(|key| package.get(key).is_some_and(|value| *value != serde_json::json!({})));
    let unlocked_arguments =
        (is_workspace || has_dependencies).then_some(get_unlocked_install_arguments(manager));
    defaults.setup =
        install_arguments.or(unlocked_arguments).map(|arguments| format!("{manager} {arguments}"));
    defaults.scripts = Some((Runner::Package, format!("{manager} run")));

    let launcher = match manager {
        "npm" => "npx",
        "pnpm" => "pnpm exec",
        "bun" => "bunx",
        _ => manager,
    };
    let uses_nx = files.has_entry("nx.json");
    let members = if is_workspace { files.list_members("package.json") } else { Vec::new() };
    for (kind, script) in WORKSPACE_SCRIPTS {
        let has_script = |member: &ProjectFiles| {
            member.load_recipes(Runner::Package).iter().any(|recipe| recipe.name == *script)
        };
        if !(members.iter().any(has_script) || (uses_nx && *script == "test")) {
            continue;
        }
        let command = match manager {
            _ if files.read_text("turbo.json").contains(&format!("\"{script}\"")) => {
                format!("{launcher} turbo run {script}")
            }
            _ if uses_nx => format!("{launcher} nx run-many -t {script}"),
            "pnpm" => format!(
                "pnpm -r{} run {script}",
                format_placeholder_filters(files, &members, script)
            ),
            "bun" => format!("bun run --filter '*' {script}"),
            "yarn" if files.has_entry(".yarnrc.yml") => {
                format!("yarn workspaces foreach -At run {script}")
            }
            // Yarn 1 fails on a package that lacks the script.
            _ => format!("npm run {script} --workspaces --if-present"),
        };
        defaults.gates.push((*kind, command));
    }
}

/// Returns the pnpm options that exclude the `members` whose `script` is the one that `npm init`
/// writes, which always fails.
fn format_placeholder_filters(
    files: &ProjectFiles,
    members: &[ProjectFiles],
    script: &str,
) -> String {
    let has_placeholder = |member: &&ProjectFiles| {
        let recipes = member.load_recipes(Runner::Package);
        recipes.iter().any(|recipe| {
            recipe.name == script && recipe.commands.concat().contains("no test specified")
        })
    };
    let format_filter = |member: &ProjectFiles| {
        let path = member.directory[files.directory.len()..].trim_start_matches('/');
        format!(" --filter {}", text::quote_argument(&format!("!./{path}")))
    };
    members.iter().filter(has_placeholder).map(format_filter).collect()
}

/// Returns the package manager and, if its lockfile exists, the arguments for a frozen install.
fn detect_package_manager(
    project_files: &ProjectFiles,
    package: &Value,
) -> (&'static str, Option<&'static str>) {
    let frozen_arguments = "install --frozen-lockfile";
    let yarn_arguments = if project_files.has_entry(".yarnrc.yml") {
        "install --immutable"
    } else {
        frozen_arguments
    };
    let managers: [(_, &[&str], _); 4] = [
        ("pnpm", &["pnpm-lock.yaml"], frozen_arguments),
        ("yarn", &["yarn.lock"], yarn_arguments),
        ("bun", &["bun.lock", "bun.lockb"], frozen_arguments),
        ("npm", &["package-lock.json", "npm-shrinkwrap.json"], "ci"),
    ];
    let declared_name = package["packageManager"].as_str().and_then(|text| text.split('@').next());
    let declared_manager = managers.iter().find(|manager| Some(manager.0) == declared_name);
    match declared_manager
        .or_else(|| managers.iter().find(|manager| project_files.has_any_entry(manager.1)))
    {
        Some((name, lockfiles, install_arguments)) => {
            (name, project_files.has_any_entry(lockfiles).then_some(install_arguments))
        }
        None => ("npm", None),
    }
}

/// Returns install arguments that create no lockfile, so that none appears in a strand's diff.
fn get_unlocked_install_arguments(manager: &str) -> &'static str {
    match manager {
        "npm" => "install --no-package-lock",
        "bun" => "install --no-save",
        _ => "install --no-lockfile",
    }
}
