//! The files in which well-known programs store credentials. A job cannot read them, except that an
//! agent reads its own login, and setup reads the credentials of package registries.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::caches::list_locations;
use super::hosts::{self, read_text};
use super::rules::is_under_any;
use super::{Sandbox, canonicalize_existing_prefix};
use crate::sys::env;
use crate::sys::process::command::Command;

/// Locations in the syntax of [`list_locations`].
const CREDENTIAL_LOCATIONS: &[&str] = &[
    // SSH, signing keys and password stores.
    "~/.ssh ~/.gnupg $GNUPGHOME ~/.password-store $DATA/keyrings $DATA/kwalletd ~/.pki \
     $CONFIG/op $CONFIG/1Password $CONFIG/Bitwarden $CONFIG/sops ~/.vault-token ~/Library/Keychains",
    // Git and forges.
    "~/.git-credentials $CONFIG/git/credentials ~/.git-credential-cache ~/.gcm ~/.netrc $NETRC \
     ~/.authinfo $CONFIG/gh $GH_CONFIG_DIR $CONFIG/hub $CONFIG/glab-cli $CONFIG/tea",
    // Clouds, containers and hosting services.
    "~/.aws $AWS_SHARED_CREDENTIALS_FILE $AWS_WEB_IDENTITY_TOKEN_FILE ~/.azure $AZURE_CONFIG_DIR \
     $CONFIG/gcloud $CLOUDSDK_CONFIG $GOOGLE_APPLICATION_CREDENTIALS ~/.boto ~/.s3cfg ~/.oci \
     ~/.kube $KUBECONFIG ~/.docker/config.json $DOCKER_CONFIG/config.json \
     $CONFIG/containers/auth.json $XDG_RUNTIME_DIR/containers/auth.json $CONFIG/helm/registry \
     ~/.terraform.d/credentials.tfrc.json ~/.pulumi/credentials.json ~/.fly/config.yml \
     $CONFIG/doctl $CONFIG/hcloud $CONFIG/rclone $CONFIG/netlify $CONFIG/.wrangler/config \
     $DATA/com.vercel.cli $CONFIG/stripe ~/.databrickscfg ~/.sentryclirc /run/secrets \
     $CACHE/huggingface/token $HF_HOME/token",
    // Databases, publishing, and shell histories.
    "~/.pgpass ~/.my.cnf ~/.mylogin.cnf ~/.pypirc ~/.gem/credentials $DATA/gem/credentials ~/.env \
     ~/.bash_history ~/.zsh_history $DATA/fish/fish_history $DATA/atuin ~/.psql_history",
    // What clean filters removed from backups, if it was saved without the current `XDG_STATE_HOME`.
    "~/.local/state/git-team/unfiltered",
    // Browsers and mail.
    "~/.mozilla $CONFIG/mozilla ~/.thunderbird $CONFIG/google-chrome $CONFIG/chromium \
     $CONFIG/BraveSoftware $CONFIG/microsoft-edge $CONFIG/vivaldi $CONFIG/opera $CONFIG/Slack \
     ~/snap/firefox ~/snap/chromium ~/.var/app ~/Library/Cookies ~/Library/Safari ~/Library/Mail \
     $LIBRARY/Google/Chrome $LIBRARY/Firefox $LIBRARY/BraveSoftware $LIBRARY/Arc",
];

/// The logins of agents, one agent each. A job that may write one location may read all of them.
const AGENT_LOGIN_LOCATIONS: &[&str] = &[
    "$CLAUDE_CONFIG_DIR ~/.claude ~/.claude.json $CONFIG/anthropic",
    "$CODEX_HOME ~/.codex",
    "$GEMINI_CLI_HOME/.gemini ~/.gemini",
    "~/.qwen",
    "~/.copilot $CONFIG/github-copilot",
    "$DATA/opencode",
    "$CONFIG/goose/secrets.yaml",
    "$CONFIG/cursor/auth.json",
];

const CARGO_CREDENTIAL_LOCATIONS: &str = "\
    $CARGO_HOME/credentials.toml $CARGO_HOME/credentials ~/.cargo/credentials.toml \
    ~/.cargo/credentials";
const INSTALLER_CREDENTIAL_LOCATIONS: &str = "\
    $CONFIG/pypoetry/auth.toml $DATA/uv/credentials $CONFIG/pnpm/auth.ini \
    $CONFIG/composer/auth.json ~/.composer/auth.json";
const NPMRC_LOCATIONS: &str = "$npm_config_userconfig $NPM_CONFIG_USERCONFIG ~/.npmrc";
const NETRC_LOCATIONS: &str = "$NETRC ~/.netrc";

/// Whose registry credentials a job can read. Each variant includes the previous ones.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum RegistryAccess {
    None,
    /// Maven and Gradle, which resolve plugins during a build even after setup.
    JvmBuildTools,
    /// Also Cargo and Go, which download during a build unless setup has done so.
    BuildTools,
    /// Also the package managers that have a separate install step.
    All,
}

impl Sandbox {
    /// Returns the credential files and directories that the job cannot read.
    pub(super) fn list_credential_paths(&self) -> Vec<PathBuf> {
        let mut paths =
            Vec::from_iter(CREDENTIAL_LOCATIONS.iter().flat_map(|group| resolve_locations(group)));
        // This directory may be created while the job runs.
        paths.extend(env::get_unfiltered_root().map(|path| canonicalize_existing_prefix(&path)));
        for group in AGENT_LOGIN_LOCATIONS {
            let mut locations = list_locations(group);
            if !locations
                .any(|path| self.writable_paths.contains(&canonicalize_existing_prefix(&path)))
            {
                paths.extend(resolve_locations(group));
            }
        }
        if self.registry_access < RegistryAccess::All {
            paths.extend(resolve_locations(INSTALLER_CREDENTIAL_LOCATIONS));
            // The token of crates.io, in the table `registry`, only publishes.
            paths.extend(resolve_locations(CARGO_CREDENTIAL_LOCATIONS).filter(|path| {
                self.registry_access < RegistryAccess::BuildTools
                    || !read_text(path).contains("registries")
            }));
            let npmrc_paths = resolve_locations(NPMRC_LOCATIONS);
            paths.extend(npmrc_paths.filter(|path| read_text(path).lines().any(is_npm_credential)));
        }
        paths.retain(|path| {
            !is_under_any(path, &self.readable_paths)
                && !self.writable_paths.contains(path)
                && !self.worktree.starts_with(path)
                // A variable disables its file by naming `/dev/null`.
                && !path.starts_with("/dev")
        });
        paths
    }

    /// Points `command` at copies of the unreadable `.npmrc` and `.netrc`, which keep the settings
    /// and only the credentials that this job may have.
    pub(super) fn configure_filtered_credentials(
        &self,
        mut command: Command,
        unreadable_paths: &[PathBuf],
        temp_directory: &Path,
    ) -> io::Result<Command> {
        let read_if_denied = |locations| {
            let path = resolve_locations(locations).next()?;
            unreadable_paths.contains(&path).then(|| read_text(&path))
        };
        if let Some(npmrc) = read_if_denied(NPMRC_LOCATIONS) {
            let path = temp_directory.join(".npmrc");
            let settings = npmrc.split_inclusive('\n').filter(|line| !is_npm_credential(line));
            fs::write(&path, String::from_iter(settings))?;
            command =
                command.env("NPM_CONFIG_USERCONFIG", &path).env("npm_config_userconfig", &path);
        }
        if let Some(netrc) = read_if_denied(NETRC_LOCATIONS) {
            let path = temp_directory.join(".netrc");
            let registries = if self.registry_access >= RegistryAccess::BuildTools {
                self.list_registry_hosts()
            } else {
                Vec::new()
            };
            fs::write(&path, filter_netrc(&netrc, &registries))?;
            command = command.env("NETRC", path);
        }
        Ok(command)
    }

    /// Returns an unreadable file that has credentials for a registry that `output` names.
    pub(super) fn find_withheld_registry_credentials(&self, output: &str) -> Option<PathBuf> {
        let mut hosts = self.list_registry_hosts();
        hosts.push("registry.npmjs.org".into());
        hosts.retain(|host| output.contains(host));
        let unreadable_paths = self.list_credential_paths();
        resolve_locations(NPMRC_LOCATIONS)
            .chain(resolve_locations(NETRC_LOCATIONS))
            .filter(|path| unreadable_paths.contains(path))
            .chain(self.list_redacted_settings().into_iter().map(|(path, _)| path))
            .find(|path| hosts.iter().any(|host| read_text(path).contains(host)))
    }

    /// Returns the hosts of the configured registries. A forge's credentials would allow a push.
    fn list_registry_hosts(&self) -> Vec<String> {
        let mut endpoints = hosts::list_user_registries();
        endpoints.extend(hosts::list_project_registries(&self.user_checkout));
        let names = endpoints.iter().map(|endpoint| endpoint.host().to_owned());
        names.filter(|name| !hosts::FORGE_HOSTS.split(' ').any(|forge| forge == name)).collect()
    }
}

pub(super) fn resolve_locations(locations: &str) -> impl Iterator<Item = PathBuf> {
    list_locations(locations).filter(|path| path.exists()).flat_map(|path| path.canonicalize())
}

fn is_npm_credential(line: &str) -> bool {
    let key = line.split('=').next().unwrap_or(line).trim();
    ["_authToken", "_auth", "_password"].iter().any(|suffix| key.ends_with(suffix))
}

/// Returns the entries of `netrc` whose machine is one of `hosts`.
fn filter_netrc(netrc: &str, hosts: &[String]) -> String {
    let lines = netrc.trim_start_matches('\u{feff}').lines();
    let mut tokens =
        lines.filter(|line| !line.trim_start().starts_with('#')).flat_map(str::split_whitespace);
    let mut filtered_netrc = String::new();
    let mut is_included = false;
    while let Some(keyword) = tokens.next() {
        if keyword == "default" {
            is_included = false;
        } else if ["machine", "login", "password", "account"].contains(&keyword) {
            let value = tokens.next().unwrap_or_default();
            if keyword == "machine" {
                is_included = hosts.iter().any(|host| host.eq_ignore_ascii_case(value));
            }
            if is_included {
                filtered_netrc += &format!("{keyword} {value}\n");
            }
        }
    }
    filtered_netrc
}
