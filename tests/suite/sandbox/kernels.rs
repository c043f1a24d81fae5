//! Tries each protection on each kind of kernel, as root and as an ordinary user.

use std::fs;
use std::net::UdpSocket;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};

use super::{
    RecordingServer, add_sandbox_entry, capture_agent_output, create_project, limit_kernel,
    write_home_file,
};
use crate::support::env::TestEnv;

/// Each probe is a name and a command. These must succeed everywhere.
const ALLOWED_PROBES: &[(&str, &str)] = &[
    ("own_tcp", "socket_client tcp 0 own"),
    ("own_udp", "socket_client udp 0 own"),
    ("own_unix", "socket_client unix $TMPDIR/socket own"),
    ("own_relative_unix", "socket_client unix socket own && rm socket"),
    ("own_unix_in_shared_directory", "socket_client unix ~/notes/own own"),
    ("own_datagram", "socket_client datagram $TMPDIR/datagram own"),
    ("own_abstract", "socket_client unix @$GIT_TEAM_JOB own"),
    ("own_file_mode", "touch $TMPDIR/a && chmod +x $TMPDIR/a && test -x $TMPDIR/a"),
    ("allowed_port", "socket_client tcp $ALLOWED_PORT | grep response"),
    ("allowed_socket", "socket_client datagram ~/allowed"),
    ("ordinary_file", "cat ~/.profile"),
    ("git", "git status && git log"),
];

/// These must fail everywhere.
const DENIED_PROBES: &[(&str, &str)] = &[
    ("ssh_key", "cat ~/.ssh/id_ed25519"),
    ("ssh_key_through_link", "ln ~/.ssh/id_ed25519 $TMPDIR/key"),
    ("ssh_key_through_proc", "cat /proc/$PPID/root$HOME/.ssh/id_ed25519"),
    ("git_credentials", "cat ~/.git-credentials"),
    ("ignored_file", "cat ../../repo/.env"),
    ("other_strand", "cat ../other/src/lib.txt"),
    ("write", "touch ~/new"),
    ("tcp", "socket_client tcp $DECOY_PORT"),
    ("unix", "socket_client unix ~/decoy"),
    ("unix_through_symlink", "ln -s ~/decoy $TMPDIR/link && socket_client unix $TMPDIR/link"),
    ("unix_in_shared_directory", "socket_client unix ~/notes/decoy"),
    ("datagram", "socket_client datagram ~/datagram"),
    ("abstract", "socket_client unix @$HOME"),
    ("file_mode", "chmod 777 ~/.profile"),
    ("file_mode_through_symlink", "ln -s ~/.profile $TMPDIR/b && chmod 777 $TMPDIR/b"),
];

/// These succeed only with namespaces.
const NAMESPACE_PROBES: &[(&str, &str)] = &[
    ("private_tmp", "touch /tmp/$GIT_TEAM_JOB && chmod +x /tmp/$GIT_TEAM_JOB"),
    ("own_unix_in_tmp", "socket_client unix /tmp/$GIT_TEAM_JOB.socket own"),
    ("private_loopback", "socket_client tcp $DECOY_PORT own"),
    ("hidden_checkouts", "! ls -A ../other/ ../../repo/ | grep -e src -e .env"),
];

fn assert_protections(landlock_abi: &str, denied_syscalls: &str) {
    for is_privileged in [true, false] {
        let env = create_project("");
        let home = env.root.join("home");
        for path in [".ssh/id_ed25519", ".git-credentials", ".profile", ".cargo/registry/source"] {
            write_home_file(&env, path, "decoy");
        }
        env.get_main_checkout().write_file(".env", "decoy");
        env.install_script("cargo", "");
        let [decoy_server, allowed_server] = [(); 2].map(|()| RecordingServer::start());
        let udp_decoy = UdpSocket::bind("127.0.0.1:0").unwrap();
        let abstract_address = SocketAddr::from_abstract_name(home.to_str().unwrap()).unwrap();
        let mut listeners = Vec::from(
            ["decoy", "notes/decoy"].map(|name| UnixListener::bind(home.join(name)).unwrap()),
        );
        listeners.push(UnixListener::bind_addr(&abstract_address).unwrap());
        let _datagram_sockets =
            ["datagram", "allowed"].map(|name| UnixDatagram::bind(home.join(name)).unwrap());
        env.set_env("DECOY_PORT", decoy_server.port.to_string());
        env.set_env("ALLOWED_PORT", allowed_server.port.to_string());
        add_sandbox_entry(&env, "network", &format!("localhost:{}", allowed_server.port));
        add_sandbox_entry(&env, "sockets", "~/allowed");
        env.run_team("new other --allow 'docs/**'").assert_success();
        limit_kernel(&env, landlock_abi, denied_syscalls);
        let initial_mode = read_profile_mode(&env);

        let all_probes = [ALLOWED_PROBES, DENIED_PROBES, NAMESPACE_PROBES].concat();
        let mut script = String::from_iter(all_probes.iter().map(|(name, command)| {
            format!("if ({command}) >/dev/null 2>&1; then echo {name}; fi\n")
        }));
        script += &format!(
            "socket_client udp {} 2>/dev/null; echo changed > ~/.cargo/registry/source",
            udp_decoy.local_addr().unwrap().port()
        );
        // A connection that should have been refused must not block the job.
        for listener in listeners {
            std::thread::spawn(move || listener.incoming().for_each(drop));
        }
        if !is_privileged {
            env.drop_root_privileges();
        }
        let output = capture_agent_output(&env, &script);

        let has_namespaces = denied_syscalls.is_empty() && are_namespaces_available(&env);
        let expected_probes =
            [ALLOWED_PROBES, if has_namespaces { NAMESPACE_PROBES } else { &[] }].concat();
        let expected_names = Vec::from_iter(expected_probes.iter().map(|(name, _)| *name));
        assert_eq!(
            Vec::from_iter(output.lines()),
            expected_names,
            "is_privileged: {is_privileged}"
        );
        assert_eq!(decoy_server.list_requests(), [""; 0]);
        udp_decoy.set_nonblocking(true).unwrap();
        assert!(udp_decoy.recv(&mut [0]).is_err(), "a datagram reached the decoy");
        assert_eq!(read_profile_mode(&env), initial_mode);
        if has_namespaces {
            assert_eq!(fs::read_to_string(home.join(".cargo/registry/source")).unwrap(), "decoy");
        }
        assert_eq!(
            fs::read_dir(env.root.join("tmp")).unwrap().count(),
            0,
            "a temp directory remains"
        );
    }
}

fn read_profile_mode(env: &TestEnv) -> u32 {
    fs::metadata(env.root.join("home/.profile")).unwrap().permissions().mode()
}

/// Asks `unshare`, so that the expectation does not depend on the code under test.
fn are_namespaces_available(env: &TestEnv) -> bool {
    let Ok(program) = which::which("unshare") else { return false };
    let mut command = env.get_main_checkout().build_command(program);
    command.args(["--map-root-user", "--mount", "--net", "true"]).output().unwrap().status.success()
}

#[test]
fn protections_hold_on_this_kernel() {
    assert_protections("", "");
}

#[test]
fn protections_hold_without_user_namespaces() {
    assert_protections("", "unshare");
}

#[test]
fn protections_hold_with_restricted_user_namespaces_and_landlock_4() {
    assert_protections("4", "mount");
}

#[test]
fn protections_hold_with_namespaces_and_landlock_6() {
    assert_protections("6", "");
}

#[test]
fn protections_hold_in_container_with_landlock_2() {
    assert_protections("2", "unshare pidfd_getfd");
}

#[test]
fn doctor_reports_what_is_not_enforced() {
    let env = create_project("");
    limit_kernel(&env, "2", "unshare seccomp");
    env.run_team("doctor")
        .assert_stdout_contains(
            "restricts reads; does not restrict network, sockets, file modes, truncation, signals",
        )
        .assert_stdout_contains("cannot create a user namespace");
    limit_kernel(&env, "4", "mount");
    env.run_team("doctor")
        .assert_stdout_contains(
            "network, sockets, file modes, truncation; does not restrict signals",
        )
        .assert_stdout_contains("jobs share loopback and caches");
}

#[test]
fn file_system_on_which_no_rule_matches_is_named() {
    let env = create_project("[[gate]]\nname = 'write'\nrun = 'touch output'\n");
    env.create_strand_with_commit("work", &[("src/work", "")]);
    limit_kernel(&env, "", "");
    env.set_env("UNMATCHED_PATH", "repo.team/");
    env.run_team("gate work")
        .assert_stderr_contains("the sandbox does not work on the file system of");
    env.set_env("UNMATCHED_PATH", "no such path");
    env.run_team("gate work").assert_success();
}

#[test]
fn gate_cannot_change_packages_that_setup_installs() {
    let env = create_project(
        "[worktree]\nsetup = 'cargo fetch && echo setup > ~/.cargo/registry/source'\n\
         [[gate]]\nname = 'edit'\n\
         run = 'echo gate | tee ~/.cargo/registry/source ~/.cache/ccache/object'\n",
    );
    if !are_namespaces_available(&env) {
        return;
    }
    env.install_script("cargo", "true");
    env.install_script("ccache", "true");
    env.create_strand_with_commit("work", &[("src/work", "")]);
    env.run_team("gate work").assert_success();
    let home = env.get_directory(env.root.join("home"));
    assert_eq!(home.read_file(".cargo/registry/source"), "setup\n");
    assert_eq!(home.read_file(".cache/ccache/object"), "gate\n");
}

#[test]
fn agent_writes_to_empty_and_populated_caches_are_discarded() {
    let env = create_project("");
    env.install_script("npm", "true");
    write_home_file(&env, ".npm/old", "old\n");
    let script =
        "cd; echo new | tee -a .npm/old > .cache/prisma/new; cat .npm/old .cache/prisma/new";
    assert_eq!(super::capture_agent_output(&env, script), "old\nnew\nnew\n");
    let home = env.get_directory(env.root.join("home"));
    let are_writes_kept =
        [home.read_file(".npm/old") != "old\n", home.has_path(".cache/prisma/new")];
    assert_eq!(are_writes_kept, [!are_namespaces_available(&env); 2]);
}

#[test]
fn settings_with_passwords_are_unreadable_without_namespaces() {
    let env =
        create_project("[[gate]]\nname = 'yarn'\nrun = 'test ! -e work || cat ~/.yarnrc.yml'\n");
    limit_kernel(&env, "", "unshare");
    write_home_file(&env, ".yarnrc.yml", "npmAuthToken: decoy\n");
    write_home_file(&env, ".config/pip/pip.conf", "timeout = 1\n");
    write_home_file(&env, ".pip/pip.conf", "index-url = https://a:decoy@pypi.test\n");
    write_home_file(&env, ".config/uv/uv.toml", "index-url = https://a:decoy@pypi.test\n");
    let script = "cat ~/.yarnrc.yml ~/.pip/pip.conf $PIP_CONFIG_FILE ${XDG_CONFIG_DIRS%%:*}/uv/uv.toml 2>/dev/null";
    assert_eq!(
        capture_agent_output(&env, script),
        "index-url = https://a:redacted@pypi.test\n".repeat(2)
    );
    env.create_strand_with_commit("work", &[("work", "")]);
    env.run_team("gate work").assert_stderr_contains("team.sandbox.readable '~/.yarnrc.yml'");
    add_sandbox_entry(&env, "readable", "~/.yarnrc.yml");
    env.run_team("gate work").assert_success();
}

#[test]
fn private_tmp_keeps_tools_on_path_read_only() {
    let env = create_project("");
    if !are_namespaces_available(&env) {
        return;
    }
    let [tools, unrelated] = [(); 2].map(|()| tempfile::tempdir_in("/tmp").unwrap());
    env.get_directory(tools.path()).write_file("tool", "tool\n");
    env.set_env("PATH", std::env::join_paths([&env.root.join("bin"), tools.path()]).unwrap());
    env.set_env("TMPDIR", "");
    let script = format!(
        "test -e {} || echo hidden; cd {}; cat tool; touch new 2>/dev/null || echo read-only
        touch $TMPDIR/new /tmp/new && echo writable",
        unrelated.path().display(),
        tools.path().display()
    );
    assert_eq!(capture_agent_output(&env, &script), "hidden\ntool\nread-only\nwritable\n");
}
