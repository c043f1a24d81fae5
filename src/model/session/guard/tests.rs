use serde_json::json;

use super::*;

fn create_guard() -> Guard {
    let resolve_path = |path: &Path| {
        let target =
            path.strip_prefix("/r.team/api/src/link").map(|rest| Path::new("/r").join(rest));
        path_policy::normalize_path(&target.unwrap_or_else(|_| path.to_owned()))
    };
    let path_policy = PathPolicy {
        worktree: "/r.team/api".into(),
        forbidden_directories: vec!["/r".into(), "/r.team".into()],
        writable_directories: vec!["/tmp".into(), "/dev".into()],
        home: Some("/home/u".into()),
    };
    Guard { path_policy, read_only: false, tools: Vec::new(), is_interactive: false, resolve_path }
}

fn check_action(guard: &Guard, action: ToolAction) -> String {
    match guard.check_call(&ToolCall { cwd: PathBuf::new(), action }) {
        Ok(paths) => format!("ok {}", text::format_list(paths)),
        Err(reason) => reason,
    }
}

#[test]
fn write_is_checked_at_its_resolved_path() {
    for (path, expected) in [
        ("src/a.rs", "ok src/a.rs"),
        ("/r.team/api/src/../infra/x", "ok infra/x"),
        ("/tmp/scratch", "ok "),
        ("src/link/README.md", "/r/README.md is not among"),
        ("src/link/../x", "/x is not among"),
        ("../other/x", "/r.team/other/x is not among"),
        ("/r.team/api-2/x", "/r.team/api-2/x is not among"),
        (".GIT", "/r.team/api/.GIT is not among"),
        ("~/.bashrc", "/home/u/.bashrc is not among"),
    ] {
        let verdict = check_action(&create_guard(), ToolAction::Write(vec![path.into()]));
        assert!(verdict.starts_with(expected), "{path}: {verdict}");
    }
}

#[test]
fn role_is_limited_to_its_tools() {
    let create_write = || ToolAction::Write(vec!["src/a.rs".into()]);
    assert!(
        check_action(&Guard { read_only: true, ..create_guard() }, create_write())
            .contains("changes no files")
    );
    let editor = Guard { tools: vec!["Read".into(), "Edit(src/**)".into()], ..create_guard() };
    assert_eq!(check_action(&editor, create_write()), "ok src/a.rs");
    assert_eq!(check_action(&editor, ToolAction::Shell("ls".into())), "your role has no shell");
}

#[test]
fn refuses_harmful_commands_inside_wrappers() {
    for (expected, commands) in [
        (
            "to the forge",
            &[
                "git push",
                "cargo test && /usr/bin/git -C . -c a=b push origin HEAD",
                "A=1 timeout 5 bash -lc 'git \"push\"'",
                "echo $(git push)",
                "/usr/bin/env git push",
                "eval git push",
                "sh <<EOF\ngit push\nEOF",
                "cat <<EOF\nit's text\nEOF\ngit push",
                "echo $((1 << n))\ngit push",
                "gh -R a/b pr merge 3",
            ][..],
        ),
        (
            "deploys",
            &[
                "npm publish",
                "make -j 4 deploy",
                "npx vercel@latest --prod",
                "cargo +nightly publish",
                "kubectl -n prod delete pod x",
                "terraform -chdir=infra apply",
                "make deploy",
                "uv run twine upload dist/*",
            ],
        ),
        (
            "would destroy work",
            &["rm -rf .", "rm -rf *", "rm -rf /*", "rm -rf \"$HOME\"", "cd src; rm -r .."],
        ),
        (
            "is not among",
            &["rm -rf .git", "rm -r ../b", "rm -r src/link/x", "chmod -R 777 /r", "find ~ -delete"],
        ),
        (
            "discards uncommitted",
            &[
                "git reset --hard",
                "git clean -fdx 2>&1",
                "cd $(dirname $PWD) && git reset --hard",
                "git checkout -f",
            ],
        ),
        (
            "destroys",
            &["git branch -D main", "git stash clear", "mkfs.ext4 disk", "dd if=x of=/dev/sda"],
        ),
        (
            "makes the commits",
            &["git add -A", "git commit -m x", "git stash", "git config user.name x"],
        ),
        ("by name", &["pkill -f node"]),
        (
            "needs root",
            &[
                "sudo apt-get install x",
                "sudo exec x",
                "bin/bundle exec sudo x",
                "exec sudo exec x",
                "env -u A -C src sudo x",
                "timeout -s KILL 5 sudo x",
                "xargs -I {} sudo x {}",
            ],
        ),
        (
            "requires the user's decision",
            &[
                "git team approve api",
                "git-team --json contract amend api --allow x",
                "env -u GIT_TEAM_CONFINED git team tell a b",
                "GIT_TEAM_TRUST=1 git team start x",
            ],
        ),
        ("nests shells", &["eval eval eval eval eval eval eval eval eval eval true"]),
    ] {
        for command in commands {
            let verdict = check_action(&create_guard(), ToolAction::Shell((*command).into()));
            assert!(verdict.contains(expected), "{command}: {verdict}");
        }
    }
}

#[test]
fn allows_ordinary_commands() {
    for command in [
        "cargo test push 2>&1 | tail -n 20",
        "grep -rn 'git push' docs; echo npm publish",
        "cat > docs/release.md <<'EOF'\ngit push\nnpm publish\nEOF",
        "rm -rf target node_modules src/link *.log \"$TMPDIR/x\" /tmp/x > /dev/null 2>&1",
        "cd \"$TMPDIR\" && git init && git add . && git commit -m x && rm -rf *",
        "find . -name '*.pyc' -delete; chmod +x src/run.sh; chmod -R u+w .",
        "git status; git diff; git log --grep push; git restore x; git mv a b; git rm c",
        "git stash list; git config user.name; git branch -a; git checkout -- x; git clean -fd src/tmp",
        "cargo publish --dry-run; kubectl get pods; terraform plan; gh pr view 3; npm test deploy",
        "git team status --json; git team contract show api; grep -r GIT_TEAM_TRUST src",
        "command -v sudo; git config user.name 2>/dev/null; echo 'a > b' >> halt",
        "(cd /usr/include && ls); rm out.o",
        "sh -c 'cd /usr'; rm out.o",
        "",
    ] {
        assert_eq!(
            check_action(&create_guard(), ToolAction::Shell(command.into())),
            "ok ",
            "{command}"
        );
    }
}

fn check_shell_command(command: &str) -> String {
    check_action(&create_guard(), ToolAction::Shell(command.into()))
}

#[test]
fn finds_push_in_every_syntactic_position() {
    for command in [
        "git 2>/dev/null push",
        ">log 2>&1 git <in push",
        "A=1 B=\"$(date) x\" git push",
        "true | git push & wait",
        "(true; { git push; })",
        "if true; then :; else git push; fi",
        "for x in a; do while :; do git push; done; done",
        "case $x in a) git push;; esac",
        "release() { git push; }",
        "echo \"a $(git push) b\"",
        "echo \"`git push`\"",
        "x=$(git push)",
        "echo ${x:-$(git push)} $((1))",
        "[[ -n $(git push) ]]",
        "diff <(git push) a",
        "cat > \"$(git push)\"",
        "cat <<EOF\n'$(git push)'\nEOF",
        "cat <<'EOF' | bash -euo pipefail\ngit push\nEOF",
        "bash <<< 'git push'",
        "true # it's a comment\ngit push",
        "git \\\n  pu\\\nsh",
        "git $'pu\\x73h'",
        "\"$prefix/bin/git\" push \"$remote\"",
        "git push command -v",
    ] {
        let verdict = check_shell_command(command);
        assert!(verdict.contains("to the forge"), "{command}: {verdict}");
    }
}

#[test]
fn tracks_directories_and_variables() {
    for (command, expected) in [
        ("rm -rf $HOMEBREW_CACHE ${HOME_DIR}/x $HOME$x ~other '$HOME' '~' ''", "ok "),
        ("rm -rf \"${HOME:?}\"", "removing /home/u would destroy work"),
        ("rm ~/x", "/home/u/x is not among"),
        ("sh -c 'rm $HOME/x'", "/home/u/x is not among"),
        ("sh -c \"rm -rf '$x/..'\"", "ok "),
        ("cd; rm x", "/home/u/x is not among"),
        ("(cd /tmp); rm -rf .", "would destroy work"),
        ("(cd /r && rm x)", "/r/x is not among"),
        ("x=$(cd /r); cd /r | cat; cd /r & rm x", "ok "),
        ("{ cd /r; }; rm x", "/r/x is not among"),
        ("eval cd /r; rm x", "/r/x is not among"),
        ("f() { cd /r; }; rm x", "ok "),
        ("f() { cd /r; }; f; rm x", "/r/x is not among"),
        ("f() { rm x; }; cd /r; f", "/r/x is not among"),
        ("git push $remote", "`git push $`"),
        ("if GIT_TEAM_TRUST=1 git team start x; then :; fi", "`GIT_TEAM_TRUST=1 git team start x`"),
        ("timeout 5 env -u GIT_TEAM_CONFINED git team tell a b", "GIT_TEAM_CONFINED"),
        ("LC_ALL=C grep GIT_TEAM_TRUST src", "ok "),
    ] {
        let verdict = check_shell_command(command);
        assert!(verdict.contains(expected), "{command}: {verdict}");
    }
}

#[test]
fn allows_commands_that_appear_only_as_data() {
    for command in [
        "echo '$(git push)' \"\\$(git push)\" # ; git push",
        "cat <<EOF\ngit push\nEOF",
        "cat <<'EOF'\n$(git push) `git push`\nEOF",
        "echo \"$(cat <<'EOF'\n1) don't\ngit push\nEOF\n)\"",
        "sh script.sh <<EOF\ngit push\nEOF",
        "case $x in sudo) ;; halt|reboot) ;; esac",
        "names=(sudo halt); for x in pkill; do :; done",
    ] {
        assert_eq!(check_shell_command(command), "ok ", "{command}");
    }
}

#[test]
fn refuses_unparsable_commands_with_the_cause() {
    for (command, expected) in [
        ("git push\n)", "the command cannot be checked: syntax error at line 2 col 1, in `)`"),
        ("git push\necho 'a", "unterminated single quote"),
        ("sh -c 'git push\nfi'", "passed to a shell or to `eval` cannot be checked: syntax error"),
        (&"{ ".repeat(1000), "nests over 32 levels deep"),
        (&"case a in a) ".repeat(30), "too complex"),
    ] {
        let verdict = check_shell_command(command);
        assert!(verdict.contains(expected), "{command}: {verdict}");
    }
}

#[test]
fn interactive_session_may_commit_but_not_push_or_write_the_checkout() {
    let interactive_guard = Guard { is_interactive: true, ..create_guard() };
    assert_eq!(
        check_action(&interactive_guard, ToolAction::Shell("git commit -am x".into())),
        "ok "
    );
    assert_eq!(
        check_action(&interactive_guard, ToolAction::Write(vec!["~/notes.md".into()])),
        "ok "
    );
    assert!(
        check_action(&interactive_guard, ToolAction::Shell("git push".into())).contains("forge")
    );
    assert!(
        check_action(&interactive_guard, ToolAction::Write(vec!["/r/x".into()]))
            .contains("not among")
    );
}

#[test]
fn parses_events_and_rejects_malformed_ones() {
    let parse_event = |tool: &str, input| {
        let event = json!({"tool_name": tool, "tool_input": input}).to_string();
        ToolCall::parse(event.as_bytes()).map(|call| call.map(|call| call.action))
    };
    let patch = "*** Begin Patch\n*** Update File: a b\n*** Move to: c\n+*** Add File: d\n  *** Delete File: e\r\n";
    let paths = ["a b", "c", "e"].map(String::from).to_vec();
    assert_eq!(
        parse_event("apply_patch", json!({"command": patch})),
        Ok(Some(ToolAction::Write(paths)))
    );
    assert_eq!(parse_event("Read", json!({"file_path": "x"})), Ok(None));
    assert!(parse_event("Write", json!({})).unwrap_err().contains("file_path"));
    assert!(
        parse_event("Bash", json!({"command": "x".repeat(300_000)})).unwrap_err().contains("KiB")
    );
    assert!(ToolCall::parse(b"{").is_err() && ToolCall::parse(&[b'['; 10_000]).is_err());
}
