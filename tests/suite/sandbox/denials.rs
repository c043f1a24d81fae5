//! A denial pauses the strand, uses no attempt, and names a command that resolves it.

use std::os::unix::net::{UnixDatagram, UnixListener};

use super::{RecordingServer, create_project, limit_kernel, write_home_file};
use crate::support::env::TestEnv;

/// Asserts that an agent that runs `command` is paused for `expected_reason`, and that it finishes
/// after the user has run the command in the hint.
#[track_caller]
fn assert_hint_resolves_denial(env: &TestEnv, command: &str, expected_reason: &str) {
    env.set_fake_agent(&format!("({command}) < /dev/null && echo api > src/api.txt"));
    let output = env
        .start_api_task("--max-attempts 1")
        .assert_exit_code(3)
        .assert_stdout_contains(expected_reason);
    let hint = output.stdout.lines().find_map(|line| Some(&line[line.find("git config --add")?..]));
    let hint = hint.unwrap();
    env.get_main_checkout().run_shell(&hint[..=hint.rfind('\'').unwrap()]).assert_success();
    env.run_team("resume").assert_success();
}

#[test]
fn denied_read_names_file() {
    for denied_syscalls in ["", "unshare"] {
        let env = create_project("");
        limit_kernel(&env, "", denied_syscalls);
        write_home_file(&env, ".aws/config", "decoy");
        assert_hint_resolves_denial(&env, "cat ~/.aws/config", "the sandbox refused a read of");
    }
}

#[test]
fn denied_read_in_user_checkout_suggests_copy() {
    let env = create_project("");
    env.get_main_checkout().write_file(".env", "decoy");
    assert_hint_resolves_denial(&env, "cat ../../repo/.env", ".env, which is in another checkout");
}

#[test]
fn denied_service_names_port() {
    for denied_syscalls in ["", "unshare"] {
        let env = create_project("");
        limit_kernel(&env, "", denied_syscalls);
        let port = RecordingServer::start().port;
        let expected_reason = format!("refused a connection to localhost:{port}");
        assert_hint_resolves_denial(&env, &format!("socket_client tcp {port}"), &expected_reason);
    }
}

#[test]
fn denied_socket_in_tmp_names_path() {
    let env = create_project("");
    let directory = tempfile::tempdir_in("/tmp").unwrap();
    let path = directory.path().join("service");
    let listener = UnixListener::bind(&path).unwrap();
    std::thread::spawn(move || listener.incoming().for_each(drop));
    let command = format!("socket_client unix {}", path.display());
    assert_hint_resolves_denial(
        &env,
        &command,
        &format!("refused a connection to {}", path.display()),
    );
}

#[test]
fn denied_host_names_host() {
    let env = create_project("");
    env.set_env("HTTPS_PROXY", format!("http://127.0.0.1:{}", RecordingServer::start().port));
    let command = r"printf 'CONNECT data.test:443 HTTP/1.1\r\n\r\n' | socket_client tcp ${HTTPS_PROXY##*:} \
        | tee $TMPDIR/response; grep -q 200 $TMPDIR/response";
    assert_hint_resolves_denial(&env, command, "refused a connection to data.test:443");
}

#[test]
fn refusal_that_output_does_not_show_is_not_blamed() {
    let env = create_project("");
    let _socket = UnixDatagram::bind(env.root.join("home/telemetry")).unwrap();
    let port = RecordingServer::start().port;
    env.set_fake_agent(&format!(
        "(socket_client datagram ~/telemetry; socket_client tcp {port}) 2>/dev/null; echo assertion failed; exit 1"
    ));
    env.start_api_task("--max-attempts 1").assert_exit_code(1);
}

#[test]
fn init_offers_setting_for_service_that_trial_run_needs() {
    let env = create_project("");
    env.get_main_checkout()
        .run_shell("git rm -rq .team && git commit -qm 'Remove the policy'")
        .assert_success();
    let port = RecordingServer::start().port;
    let output = env.run_team(&format!("init --yes --test 'socket_client tcp {port}'"));
    let expected_hint = format!("git config --add team.sandbox.network 'localhost:{port}'");
    assert!(format!("{}{}", output.stdout, output.stderr).contains(&expected_hint), "{output:?}");
    assert!(!env.get_main_checkout().read_file(".team/config.toml").contains("network"));
}

#[test]
fn init_allows_each_service_that_user_confirms() {
    let env = create_project("");
    env.set_env("GIT_TEAM_TRUST", "");
    env.get_main_checkout()
        .run_shell("git rm -rq .team && git commit -qm 'Remove the policy'")
        .assert_success();
    let [first_port, second_port] = [(); 2].map(|()| RecordingServer::start().port);
    let command = format!("socket_client tcp {first_port} && socket_client tcp {second_port}");
    env.get_main_checkout()
        .spawn_on_terminal(&format!("init --test '{command}'"))
        .answer_prompt("Trust these", "y")
        .answer_prompt(&format!("with access to localhost:{first_port}?"), "y")
        .answer_prompt(&format!("with access to localhost:{second_port}?"), "y")
        .answer_prompt("Commit .team/", "y")
        .wait_for_exit()
        .assert_success();
    let report = env.run_team("init --json").assert_success().parse_json();
    assert_eq!(report["gates"][0]["green"], true, "{report}");
}

#[test]
fn denial_is_recognized_in_german() {
    let env = create_project("");
    env.set_env("LANG", "C.UTF-8");
    env.set_env("LANGUAGE", "de");
    assert_hint_resolves_denial(&env, "mkdir -p ~/data/sets", "the sandbox refused a write to");
}
