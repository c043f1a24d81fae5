//! Every line of a multi-line gate, setup or `done_when` command counts.

use super::create_gated_project;

#[test]
fn gate_fails_at_first_failing_line() {
    for (command, expected_code) in [
        ("false\ntrue", 1),
        ("! true\ntrue", 1),
        ("false && true\n\n# comment\ntrue\n", 1),
        ("if true; then\nfalse\ntrue\nfi", 1),
        ("cat <<END\ntext\nEND\n! true\ntrue", 1),
        ("false ||\ntrue\ntest a \\\n= a\n", 0),
        ("echo 'a\nb' |\ngrep -x b\ncase a in\na) true ;;\nesac", 0),
        ("f()\n{\ntrue\n}\ntest \"$(cat <<END\na\nEND\n)\" = a\nf", 0),
        ("cat > $TMPDIR/a <<END\na\nb\nEND\ntest $(wc -c < $TMPDIR/a) = 4", 0),
        ("set +e\nfalse\ntest $? = 1", 0),
        ("false; true", 0),
        ("[ -f .env ] && . ./.env\n\ntrue", 0),
        ("[ -f .env ] && set -a && . ./.env # é\ntrue", 0),
        ("[ -d src ] && cd missing && true\ntrue", 1),
        ("[ -d src ] && false\ntrue", 1),
        ("test -f missing && test -d src\ntrue", 1),
        ("true\ntest -f missing && echo found\n", 1),
        ("grep -r TODO src && exit 1\nfalse && { echo é; exit 1; }\ntrue", 0),
        ("grep -r a src && exit 1\ntrue", 1),
        ("for f in src/*; do\ngrep TODO $f && exit 1\ndone\ntrue", 0),
        ("sleep 9 &\necho é; trap \"kill $!; wait $!\" EXIT\nexit 0", 0),
        ("trap true EXIT\nfalse\ntrue", 1),
    ] {
        let env = create_gated_project(command, "", "");
        env.create_strand_with_commit("a", &[("src/a", "a")]);
        let output = env.run_team("gate a");
        assert_eq!(output.exit_code, Some(expected_code), "{command}\n{}", output.stdout);
    }
}

#[test]
fn setup_and_done_when_fail_at_first_failing_line() {
    let env = create_gated_project("true", "", r#"setup = "test ! -e src/bad\ntrue""#);
    env.create_strand_with_commit("a", &[("src/bad", "a")]);
    env.run_team("gate a").assert_exit_code(1).assert_stdout_contains("setup");
    env.create_strand_with_commit("b --done-when 'false\ntrue'", &[("src/b", "b")]);
    env.run_team("gate b").assert_exit_code(1).assert_stdout_contains("done_when");
}

#[test]
fn failure_names_line_number() {
    for first_line in ["true", "trap 'echo cleanup' EXIT"] {
        let command = format!("{first_line}\n\necho 'error: text'\ncd missing && true\ntrue");
        let env = create_gated_project(&command, "", "");
        env.create_strand_with_commit("a", &[("src/a", "a")]);
        env.run_team("gate a")
            .assert_exit_code(1)
            .assert_stdout_contains("failed at line 4")
            .assert_stdout_contains("append `|| true`");
    }
}
