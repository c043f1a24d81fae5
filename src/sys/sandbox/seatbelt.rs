//! Translates a job's rules to a profile for Seatbelt, the sandbox of macOS. It performs no I/O, so
//! it is tested on every system.
//!
//! A path never appears in the profile's text. It is a parameter, so no name needs escaping. Of the
//! rules for one operation, Seatbelt applies the last that matches.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::rules::{JobRules, NetworkRules};

/// The launcher, by its absolute path, so that no entry of `PATH` can replace it.
const LAUNCHER_PATH: &str = "/usr/bin/sandbox-exec";

/// What every job may do. The services that start programs outside the sandbox (launchd, Launch
/// Services and Apple events) and the pasteboard are not listed, so they are denied. Hiding the
/// environment of other processes takes both explicit denials, of `process-info` and of the sysctl.
const BASE_RULES: &str = r#"(version 1)
(deny default)
(allow process-fork process-exec file-read*)
(deny process-info* process-info-pidinfo)
(allow signal process-info* process-info-pidinfo mach-priv-task-port (target same-sandbox))
(allow ipc-posix-sem ipc-posix-shm pseudo-tty user-preference-read iokit-get-properties)
(allow iokit-open (iokit-registry-entry-class "RootDomainUserClient"))
(allow sysctl-read)
(deny sysctl-read (sysctl-name-prefix "kern.procargs"))
(allow sysctl-write (sysctl-name "kern.grade_cputype" "kern.tcsm_enable"))
(allow system-socket)
(allow mach-lookup
  (global-name "com.apple.FSEvents")
  (global-name "com.apple.PowerManagement.control")
  (global-name "com.apple.SecurityServer")
  (global-name "com.apple.SystemConfiguration.DNSConfiguration")
  (global-name "com.apple.SystemConfiguration.configd")
  (global-name "com.apple.bsd.dirhelper")
  (global-name "com.apple.fonts")
  (global-name "com.apple.logd")
  (global-name "com.apple.system.logger")
  (global-name "com.apple.system.notification_center")
  (global-name "com.apple.system.opendirectoryd.libinfo")
  (global-name "com.apple.system.opendirectoryd.membership")
  (global-name "com.apple.trustd")
  (global-name "com.apple.trustd.agent"))
(allow file-write-data file-ioctl
  (subpath "/dev/fd")
  (regex #"^/dev/(dtracehelper|null|ptmx|stderr|stdout|tty|ttys[0-9]+)$"))
(deny file-ioctl (ioctl-command TIOCSTI))
; mktemp prefers the user's system temp directory to TMPDIR.
(allow file-write* (regex #"^/private/var/folders/[^/]+/[^/]+/T/tmp\."))
(allow network-bind network-inbound (local ip "*:*"))
"#;

const UNRESTRICTED_NETWORK_RULES: &str = r#"(allow network-outbound (remote ip "*:*"))
(allow network-outbound (remote unix-socket (subpath "/private/var/run/mDNSResponder")))
(allow mach-lookup (global-name "com.apple.dnssd.service") (global-name "com.apple.networkd"))
"#;

/// What a rule gives a path. Of two rules for the same path, the later variant decides.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum PathAccess {
    Denied,
    Readable,
    Writable,
}

pub struct SeatbeltProfile {
    pub text: String,
    /// The value of the parameter `P{index}`, for each index.
    pub parameters: Vec<PathBuf>,
}

impl SeatbeltProfile {
    /// Builds the profile for `rules`. A job shares the loopback interface, so `service_ports`, on
    /// which other processes listen, are closed one by one.
    pub fn new(rules: &JobRules, service_ports: &BTreeSet<u16>) -> Self {
        let mut profile = Self { text: BASE_RULES.to_owned(), parameters: Vec::new() };
        profile.add_file_rules(rules);
        profile.add_socket_rules(rules);
        profile.add_network_rules(&rules.network, service_ports);
        profile
    }

    /// Returns the command line that runs `argv` under this profile.
    pub fn wrap_command(&self, argv: Vec<OsString>) -> Vec<OsString> {
        let definitions = self.parameters.iter().enumerate().map(|(index, path)| {
            let mut definition = OsString::from(format!("-DP{index}="));
            definition.push(path);
            definition
        });
        let launcher = [LAUNCHER_PATH, "-p", &self.text].map(OsString::from);
        launcher.into_iter().chain(definitions).chain(["--".into()]).chain(argv).collect()
    }

    /// Appends `template`, with `PATH` replaced by the parameter for `path`.
    fn add_path_rule(&mut self, template: &str, path: &Path) {
        let index = self.parameters.iter().position(|parameter| parameter == path);
        let index = index.unwrap_or_else(|| {
            // Seatbelt compares text, so a trailing slash would never match.
            self.parameters.push(path.components().collect());
            self.parameters.len() - 1
        });
        self.text += &template.replace("PATH", &format!("(param \"P{index}\")"));
        self.text.push('\n');
    }

    fn add_file_rules(&mut self, rules: &JobRules) {
        let mut path_rules = BTreeSet::new();
        for (paths, access) in [
            (&rules.unreadable_paths, PathAccess::Denied),
            (&rules.redacted_files, PathAccess::Denied),
            (&rules.read_exceptions, PathAccess::Readable),
            (&rules.writable_paths, PathAccess::Writable),
        ] {
            path_rules.extend(paths.iter().map(|path| (path.as_path(), access)));
        }
        // A path sorts after its ancestors, so the rule with the longest path decides.
        for &(path, access) in &path_rules {
            let template = match access {
                PathAccess::Denied => {
                    "(deny file-read-data process-exec file-write* (subpath PATH))"
                }
                PathAccess::Readable => "(allow file-read-data process-exec (subpath PATH))",
                PathAccess::Writable => {
                    "(allow file-read-data process-exec file-write* (subpath PATH))"
                }
            };
            self.add_path_rule(template, path);
        }
        // Many tools list every ancestor of their working directory.
        self.text += "(allow file-read-data (vnode-type DIRECTORY))\n";
        for directory in &rules.regular_file_directories {
            self.add_path_rule(
                "(allow file-read-data file-write* (require-all (subpath PATH) (vnode-type REGULAR-FILE)))",
                directory,
            );
        }
        for path in list_pinned_paths(rules) {
            self.add_path_rule("(deny file-write-unlink (literal PATH))", path);
        }
    }

    fn add_socket_rules(&mut self, rules: &JobRules) {
        for directory in &rules.private_directories {
            let template =
                "(allow network-bind network-inbound (local unix-socket (subpath PATH)))";
            self.add_path_rule(template, directory);
        }
        for path in rules.private_directories.iter().chain(&rules.allowed_sockets) {
            self.add_path_rule(
                "(allow network-outbound (remote unix-socket (subpath PATH)))",
                path,
            );
        }
    }

    fn add_network_rules(&mut self, network: &NetworkRules, service_ports: &BTreeSet<u16>) {
        let NetworkRules::Proxied { proxy_port, loopback_ports } = network else {
            self.text += UNRESTRICTED_NETWORK_RULES;
            return;
        };
        let is_closed = |port: &&u16| *port != proxy_port && !loopback_ports.contains(port);
        self.text += "(allow network-outbound (remote ip \"localhost:*\"))\n";
        for port in service_ports.iter().filter(is_closed) {
            self.text += &format!("(deny network-outbound (remote ip \"localhost:{port}\"))\n");
        }
    }
}

/// Returns the paths that a job must not rename, because the rules apply by name: each outermost
/// writable path, which a symlink could replace, and the writable ancestors of each unreadable path.
fn list_pinned_paths(rules: &JobRules) -> BTreeSet<&Path> {
    let roots = rules.writable_paths.iter().map(PathBuf::as_path);
    let roots = roots.filter(|path| !path.parent().is_some_and(|parent| rules.is_writable(parent)));
    let ancestors = rules.unreadable_paths.iter().flat_map(|path| path.ancestors());
    roots.chain(ancestors.filter(|path| rules.is_writable(path))).collect()
}

/// Returns the listening ports in the output of macOS's `netstat -an -p tcp`, which writes an address
/// as `127.0.0.1.5432`.
pub fn parse_listening_ports(output: &str) -> BTreeSet<u16> {
    let parse_line = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, _, _, address, _, "LISTEN", ..] => address.rsplit('.').next()?.parse().ok(),
        _ => None,
    };
    output.lines().filter_map(parse_line).collect()
}
