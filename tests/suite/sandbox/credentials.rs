//! Which job can read which credential file.

use std::process::Command;

use super::{add_sandbox_entry, capture_agent_output, create_project, write_home_file};

#[test]
fn only_setup_reads_registry_credentials() {
    let env = create_project("[worktree]\nsetup = 'inspect > ~/notes/setup'\n");
    let npmrc = "registry=https://npm.test/\r\n//npm.test/:_authToken=npm-decoy\r\n";
    write_home_file(&env, ".npmrc", npmrc);
    write_home_file(&env, ".cargo/credentials.toml", "cargo-decoy\n");
    let netrc = "machine github.com login a password forge-decoy\nmachine npm.test\n login b\n password netrc-decoy\ndefault login c password default-decoy\n";
    write_home_file(&env, ".netrc", netrc);
    env.install_script(
        "inspect",
        "cat ~/.npmrc $NPM_CONFIG_USERCONFIG ~/.cargo/credentials.toml ~/.netrc $NETRC 2>/dev/null; true",
    );
    assert_eq!(capture_agent_output(&env, "inspect"), "registry=https://npm.test/\r\n");
    assert_eq!(
        env.read_note("setup"),
        format!("{npmrc}cargo-decoy\nmachine npm.test\nlogin b\npassword netrc-decoy\n")
    );
}

#[test]
fn credentials_are_unreadable_behind_symlinks_and_in_writable_directories() {
    let env = create_project("");
    for path in
        ["dotfiles/aws/credentials", ".config/git/credentials", ".codex/auth.json", "work/kube"]
    {
        write_home_file(&env, path, "decoy\n");
    }
    write_home_file(&env, ".config/git/ignore", "ignore\n");
    std::os::unix::fs::symlink("dotfiles/aws", env.root.join("home/.aws")).unwrap();
    env.set_env("KUBECONFIG", env.root.join("home/work/kube"));
    add_sandbox_entry(&env, "writable", "~");
    let script = "cd; cat .aws/* dotfiles/aws/credentials .config/git/* .codex/auth.json work/kube 2>/dev/null";
    assert_eq!(capture_agent_output(&env, script), "ignore\n");
}

#[test]
fn lists_of_all_layers_apply_together() {
    let env = create_project("");
    for name in ["personal", "clone", "unlisted"] {
        write_home_file(&env, &format!(".aws/{name}"), &format!("{name}\n"));
    }
    env.run_team("config set --personal sandbox.readable '~/.aws/personal'").assert_success();
    env.run_team("config set --personal sandbox.writable '~/data'").assert_success();
    add_sandbox_entry(&env, "readable", "~/.aws/clone");
    let script = "touch ~/data/new; cd ~/.aws; cat personal clone unlisted 2>/dev/null";
    assert_eq!(capture_agent_output(&env, script), "personal\nclone\n");
    assert_eq!(env.run_team("config get sandbox.writable").stdout, "~/data\n~/notes\n");
}

#[test]
fn invalid_network_entry_is_rejected() {
    let env = create_project("");
    for entry in ["https://example.test/", "localhost", "example.test:0", "*.", "a b"] {
        env.run_team(&format!("config set sandbox.network '{entry}'"))
            .assert_exit_code(2)
            .assert_stderr_contains("sandbox.network");
    }
    add_sandbox_entry(&env, "network", "example.test/path");
    env.run_team("config").assert_exit_code(2).assert_stderr_contains("is not of the form HOST");
}

#[test]
fn chats_run_in_sandbox() {
    for command_line in ["chat api --agent claude", "chat --agent claude"] {
        let env = create_project("");
        write_home_file(&env, ".ssh/id_ed25519", "decoy\n");
        write_home_file(&env, ".claude/.credentials.json", "login\n");
        env.install_script(
            "claude",
            "[ -t 0 ] || exit 0
            (cat ~/.ssh/id_ed25519 ~/.claude/.credentials.json; touch ~/new && echo wrote) > ~/notes/chat; true",
        );
        env.run_team("new api --allow 'src/**'").assert_success();
        env.get_main_checkout().spawn_on_terminal(command_line).wait_for_exit().assert_success();
        assert_eq!(env.read_note("chat"), "login\n", "{command_line}");
    }
}

#[test]
fn sandboxed_supervisor_steers_but_cannot_merge_or_write() {
    let env = create_project("");
    env.install_script(
        "claude",
        "[ -t 0 ] || exit 0
        (git team diff api; git team merge; echo merge=$?; touch new; echo touch=$?
        printf '[\"gc\"]\\n' | socket_client unix $GIT_TEAM_SUPERVISOR_SOCKET) > ~/notes/chat 2>&1; true",
    );
    env.create_strand_with_commit("api", &[("src/api.txt", "added line\n")]);
    env.get_main_checkout()
        .spawn_on_terminal("chat --agent claude")
        .wait_for_exit()
        .assert_success();
    let output = env.read_note("chat");
    for expected_text in
        ["+added line", "merge=3", "touch=1", "a supervisor cannot run this command"]
    {
        assert!(output.contains(expected_text), "{expected_text:?} is not in:\n{output}");
    }
}

#[test]
fn gate_without_setup_reads_only_the_credentials_of_build_tools() {
    for (cargo_table, expected_output) in
        [("registries.work", "[registries.work]\n"), ("registry", "")]
    {
        let env = create_project("[[gate]]\nname = 'inspect'\nrun = 'inspect > ~/notes/gate'\n");
        env.set_env("GOPROXY", "https://go.test");
        write_home_file(&env, ".npmrc", "//npm.test/:_authToken=npm-decoy\n");
        write_home_file(&env, ".cargo/credentials.toml", &format!("[{cargo_table}]\n"));
        let netrc = "machine github.com password forge-decoy\nmachine go.test password go-decoy\n";
        write_home_file(&env, ".netrc", netrc);
        env.install_script(
            "inspect",
            "cat ~/.npmrc ~/.cargo/credentials.toml ~/.netrc $NETRC 2>/dev/null; true",
        );
        assert_eq!(capture_agent_output(&env, "inspect"), "");
        assert_eq!(
            env.read_note("gate"),
            format!("{expected_output}machine go.test\npassword go-decoy\n")
        );
    }
}

#[test]
fn passwords_in_settings_files_are_redacted() {
    let env = create_project(
        "[[gate]]\nname = 'inspect'\nrun = 'inspect > ~/notes/gate'\n\
         [worktree]\nsetup = 'inspect > ~/notes/setup'\n",
    );
    let files = [
        (".m2/settings.xml", "<id>é</id><password>decoy</password><password>${env.A}</password>\n"),
        (".gradle/gradle.properties", "useToken=true\r\nrepoPassword decoy\r\n"),
        (".config/pip/pip.conf", "index-url = https://user:decoy@pypi.test:8443/simple\n"),
        (".yarnrc.yml", "\u{feff}npmAuthToken: decoy\nnodeLinker: pnp\na: {npmAuthToken: decoy}\n"),
    ];
    files.iter().for_each(|(path, content)| write_home_file(&env, path, content));
    env.install_script("inspect", &format!("cd; cat {}", files.map(|(path, _)| path).join(" ")));
    let content = files.map(|(_, content)| content).concat();
    let agent_output = capture_agent_output(&env, "inspect");
    assert_eq!(env.read_note("setup"), content);
    if !Command::new("unshare").args(["-rmn", "true"]).status().is_ok_and(|status| status.success())
    {
        return eprintln!("skipped: namespaces are unavailable");
    }
    let redacted_content = content.replace("decoy", "redacted");
    assert_eq!(agent_output, redacted_content);
    assert_eq!(env.read_note("gate"), redacted_content.replacen("redacted", "decoy", 2));
}
