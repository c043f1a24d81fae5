//! Decides which secret variables each kind of job inherits: those that the user names, and those
//! that a package manager needs in order to download from a private registry.

use std::fs;
use std::path::PathBuf;

use super::GateRunner;
use super::relock::RELOCK_STEP_NAME;
use crate::model::gate::{Gate, SETUP_GATE_NAME};
use crate::sys::env;
use crate::sys::process::command::Command;
use crate::sys::sandbox::RegistryAccess;
use crate::sys::variable_filter::{VariableFilter, list_referenced_names};

/// The variables that locate a registry, and may contain a password in a URL.
const REGISTRY_URL_VARIABLES: &str = "\
    BUN_CONFIG_REGISTRY CARGO_REGISTRIES_*_INDEX COREPACK_NPM_REGISTRY GOPROXY NPM_CONFIG_REGISTRY \
    PDM_PYPI_URL PIP_*INDEX_URL PIP_FIND_LINKS UV_*INDEX UV_*INDEX_URL YARN_*REGISTRY* \
    npm_config_registry";

/// The credentials of the package managers that download in a separate install step. Variables that
/// only publish, such as `UV_PUBLISH_TOKEN` and `CARGO_REGISTRY_TOKEN`, are not listed.
const INSTALL_VARIABLES: &str = "\
    BUNDLE_* BUN_CONFIG_* COMPOSER_AUTH CONAN_PASSWORD* COREPACK_NPM_* NODE_AUTH_TOKEN NPM_CONFIG_* \
    NPM_TOKEN PIP_* POETRY_HTTP_BASIC_* UV_INDEX_* YARN_NPM_* npm_config_*";

/// The credentials of the build tools that download while they build.
const BUILD_TOOL_VARIABLES: &str = "\
    CARGO_REGISTRIES_* DENO_AUTH_TOKENS GOPROXY MVNW_PASSWORD NuGetPackageSourceCredentials_* \
    ORG_GRADLE_PROJECT_*Password ORG_GRADLE_PROJECT_*Token VSS_NUGET_*";

/// The files of those two kinds of tool that take credentials from variables of any name. A relative
/// path is in the user's checkout, never in a strand, whose agent could reference any variable.
const INSTALL_CONFIG_FILES: &str = "\
    .npmrc .yarnrc .yarnrc.yml Pipfile bunfig.toml pdm.toml requirements-dev.txt requirements.txt \
    ~/.bunfig.toml ~/.npmrc ~/.yarnrc ~/.yarnrc.yml";
const BUILD_TOOL_CONFIG_FILES: &str = "\
    .mvn/settings.xml NuGet.Config NuGet.config nuget.config ~/.m2/settings.xml \
    ~/.nuget/NuGet/NuGet.Config";

fn split_list(list: &str) -> impl Iterator<Item = String> {
    list.split(' ').map(str::to_owned)
}

impl GateRunner<'_> {
    /// Removes from an agent's `command` the secret variables that neither the user nor its
    /// `provider_patterns` allow. Without the sandbox, an agent inherits all of them.
    pub fn withhold_from_agent(&self, command: Command, provider_patterns: Vec<String>) -> Command {
        if !self.settings.sandbox {
            return command;
        }
        self.build_variable_filter(provider_patterns).apply(command)
    }

    /// Returns the filter that allows `sandbox.env` and `extra_patterns`.
    pub(super) fn build_variable_filter(&self, extra_patterns: Vec<String>) -> VariableFilter {
        VariableFilter {
            is_limited_to_provider_keys: !self.settings.sandbox,
            allowed_patterns: [self.settings.sandbox_access.env.clone(), extra_patterns].concat(),
            defined_patterns: split_list(REGISTRY_URL_VARIABLES)
                .chain(self.list_config_references(INSTALL_CONFIG_FILES))
                .collect(),
        }
    }

    pub(super) fn is_install_step(&self, step: &Gate) -> bool {
        [SETUP_GATE_NAME, RELOCK_STEP_NAME].contains(&step.name.as_str())
            && !self.policy.gates.contains(step)
    }

    pub(super) fn get_registry_access(&self, step: &Gate) -> RegistryAccess {
        if self.is_install_step(step) {
            RegistryAccess::All
        } else if self.policy.worktree.setup.is_none() {
            // Without setup, the gate's own build tool downloads the dependencies.
            RegistryAccess::BuildTools
        } else {
            RegistryAccess::JvmBuildTools
        }
    }

    /// Returns the patterns of the secret variables that `step` inherits.
    pub(super) fn list_step_patterns(&self, step: &Gate) -> Vec<String> {
        match self.get_registry_access(step) {
            RegistryAccess::All => self.list_install_patterns(),
            RegistryAccess::BuildTools => {
                [step.env.clone(), self.list_build_tool_patterns()].concat()
            }
            RegistryAccess::JvmBuildTools | RegistryAccess::None => step.env.clone(),
        }
    }

    pub(super) fn list_install_patterns(&self) -> Vec<String> {
        let setup = self.policy.worktree.setup.as_deref().unwrap_or_default();
        [REGISTRY_URL_VARIABLES, INSTALL_VARIABLES]
            .into_iter()
            .flat_map(split_list)
            .chain(self.list_config_references(INSTALL_CONFIG_FILES))
            .chain(self.list_build_tool_patterns())
            .chain(list_referenced_names(setup).map(str::to_owned))
            .collect()
    }

    fn list_build_tool_patterns(&self) -> Vec<String> {
        let references = self.list_config_references(BUILD_TOOL_CONFIG_FILES);
        split_list(BUILD_TOOL_VARIABLES).chain(references).collect()
    }

    /// Returns the variables that the files in the list `paths` reference.
    fn list_config_references(&self, paths: &str) -> Vec<String> {
        let resolve_path = |path| -> PathBuf { self.repo.main_dir().join(env::expand_home(path)) };
        let mut names = Vec::new();
        for path in paths.split(' ').map(resolve_path).filter(|path| path.is_file()) {
            let bytes = fs::read(path).unwrap_or_default();
            let text = encoding_rs::UTF_8.decode(&bytes).0;
            let lines = text.lines().filter(|line| !line.trim_start().starts_with(['#', ';']));
            names.extend(lines.flat_map(list_referenced_names).map(str::to_owned));
        }
        names
    }
}
