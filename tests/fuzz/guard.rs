//! Fuzzes the guard's event parser and shell parser. The commands are only parsed, never run.

use std::path::Path;

use serde_json::json;

use crate::model::session::guard::{Guard, PathPolicy, ToolAction, ToolCall};
use crate::text::shell::parse_lenient;

const SAMPLE_COMMANDS: &[&str] = &[
    "cargo test && git -C . -c a=b status --short | head -n 3",
    "cd ../other; rm -rf build \"$TMPDIR/x\" 2>&1 > ~/log",
    "env A=1 timeout 5 sh -c 'echo \"$(git rev-parse HEAD)\" `date`' >> out.txt",
    "cat <<'END' > src/a.txt\nit's text\nEND\ngit restore src",
    "for f in *.rs; do if [ -f ${f%.rs} ]; then (mv $f a\\ b) & fi; done # note",
    "find . -name '*.o' | xargs -n 1 rm; eval \"git team status\"; diff <(ls) <(ls -a)",
    "f() { case $1 in a|b) [[ -n ${x[1]} && $y =~ (a|b) ]];; esac; }; f $'a\\x41' $((1 << 2))",
    "cat <<END | sh\necho \"$(cat <<-'E'\n\t(a)\n\tE\n)\" ${HOME:-`pwd`}\nEND",
];

fn create_guard() -> Guard {
    let path_policy = PathPolicy {
        worktree: "/r.team/api".into(),
        forbidden_directories: vec!["/r".into(), "/r.team".into()],
        writable_directories: vec!["/tmp".into()],
        home: Some("/home/u".into()),
    };
    Guard {
        path_policy,
        read_only: false,
        tools: Vec::new(),
        is_interactive: false,
        resolve_path: Path::to_owned,
    }
}

#[test]
fn event_paths_stay_inside_worktree() {
    let patch = "*** Begin Patch\n*** Update File: src/a.rs\n*** Move to: ../b.rs\n*** End Patch";
    let events = [
        ("Write", json!({"file_path": "/r.team/api/src/a.rs", "content": "text"})),
        ("NotebookEdit", json!({"notebook_path": "~/a/../b.ipynb"})),
        ("apply_patch", json!({"command": patch})),
        ("Bash", json!({"command": SAMPLE_COMMANDS[1]})),
    ];
    let events = events.map(|(tool, input)| {
        json!({"cwd": "/r.team/api/src", "tool_name": tool, "tool_input": input}).to_string()
    });
    super::run_fuzzer("events", &events, |input, _| {
        let Ok(Some(call)) = ToolCall::parse(input) else { return };
        for path in create_guard().check_call(&call).unwrap_or_default() {
            assert!(!path.as_bstr().starts_with(b"/"), "{path} is not inside the worktree");
        }
    });
}

#[test]
fn shell_input_never_hides_a_push() {
    super::run_fuzzer("shell", SAMPLE_COMMANDS, |input, _| {
        let check_command = |command: String| {
            create_guard().check_call(&ToolCall {
                cwd: Default::default(),
                action: ToolAction::Shell(command),
            })
        };
        let command = String::from_utf8_lossy(input);
        drop(check_command(command.to_string()));
        drop(parse_lenient(&command, "~"));
        assert!(
            check_command(format!("git push\n{command}")).is_err(),
            "`git push` on the first line was not refused"
        );
    });
}
