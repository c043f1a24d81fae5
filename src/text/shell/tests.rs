use super::*;

/// Renders `steps` with `,` between words, `?` for an unknown value and `( )` for a subshell scope.
fn render_steps(steps: &[ShellStep]) -> String {
    let render_step = |step: &ShellStep| {
        let command = match step {
            ShellStep::EnterSubshell => return "(".to_owned(),
            ShellStep::ExitSubshell => return ")".to_owned(),
            ShellStep::Command(command) => command,
        };
        let mut parts = Vec::new();
        parts.extend(command.assignments.iter().map(|assignment| format!("set:{assignment}")));
        parts.extend(command.words.iter().cloned());
        parts.extend(command.redirections.iter().map(|redirection| match redirection {
            Redirection::Read { descriptor, path } => format!("{descriptor}<{path}"),
            Redirection::Write { descriptor, path } => format!("{descriptor}>{path}"),
        }));
        parts.extend(command.stdin_text.iter().map(|text| format!("stdin:{text}")));
        parts.join(",").replace(UNKNOWN, "?")
    };
    steps.iter().map(render_step).collect::<Vec<_>>().join(" ")
}

fn parse(source: &str) -> Result<Vec<ShellStep>, ShellError> {
    Parser::new("/home/u").parse(source)
}

#[track_caller]
fn assert_steps(cases: &[(&str, &str)]) {
    for (source, expected) in cases {
        let rendered = parse(source).map(|steps| render_steps(&steps));
        assert_eq!(rendered.as_deref(), Ok(*expected), "{source}");
    }
}

#[test]
fn separates_words_assignments_and_redirections() {
    assert_steps(&[
        ("", ""),
        ("git 2>/dev/null push", "git,push,2>/dev/null"),
        (">out A=1 <in B='x y' a 2>&1 b=c >>log", "set:A=1,set:B=x y,a,b=c,1>out,0<in,1>log"),
        ("a &>log b", "a,b,1>log,2>log"),
        ("{fd}>log a", "a,1>log"),
        ("a 2 > b", "a,2,1>b"),
        ("list=(if 'a b'\ndone) x", "set:list=(if a b done),x"),
        ("a b\\\nc \\\n d # e; f\ng#h", "a,bc,d g#h"),
        ("a\r\nb\r\n", "a b"),
        ("echo if done { [[ a[1] ''", "echo,if,done,{,[[,a[1],"),
    ]);
}

#[test]
fn lists_the_commands_of_compound_commands() {
    assert_steps(&[
        ("a; b && c || ! d\ne", "a b c d e"),
        ("a | b |& c", "( a ) ( b ) ( c )"),
        ("a && b & c", "( a b ) c"),
        ("(cd a; (b)); { cd c; d; } >log", "( cd,a ( b ) ) 1>log cd,c d"),
        ("((a) ; b); !(c) >x", "( ( a ) b ) ( c ) 1>x"),
        ("if a; then b; elif c; then d; else e; fi", "a b c d e"),
        ("for x in a $(b); do c; done; for y do d; done", "( b ) c d"),
        ("for ((i=$(a); i<3; i++)); do b; done; select x in c; do d; done", "( a ) b d"),
        ("while a; do b; done; until c; do { d; } done", "a b c d"),
        ("case $(a) in b|if) c;; ($(d)) e;& done) ;; *) f; esac", "( a ) c ( d ) e f"),
        ("(case a in b) c;; esac); case a in esac | d", "( c ) ( ) ( d )"),
        ("if [[ -n $(a) && ( b < c ) ]] then d; fi", "( a ) [[,-n,?,b,c d"),
        ("(( x = $(a) << 2 )); time -p { b; }; coproc name { c; }", "( a ) b ( c )"),
        ("f() { cd a; }; function g { f; }; g", "( cd,a ) ( f cd,a ) g f cd,a"),
        ("f() { f; }; f", "( f ) f f"),
    ]);
}

#[test]
fn lists_substitutions_before_their_command() {
    assert_steps(&[
        ("a $(b $(c)) `d \\`e\\``", "( ( c ) b,? ) ( ( e ) d,? ) a,?,?"),
        ("a \"x $(b \")\") `c`\" '$(d)' \\$e \"\\$(f)\"", "( b,) ) ( c ) a,x ? ?,$(d),$e,$(f)"),
        ("x=$(a) y=(`b`) c >$(d)", "( a ) ( b ) ( d ) set:x=?,set:y=(?),c,1>?"),
        ("a <(b) >(c) done < <(d)", "( b ) ( c ) ( d ) a,?,?,done,0<?"),
        ("a ${x:-$(b)} \"${x:-'$(c)'}\" ${x:-'$(d)}'}", "( b ) ( c ) a,?,?,?"),
        ("a $((1 << $(b))) $((c) | (d)) ${ e; }", "( b ) ( ( ( c ) ) ( ( d ) ) ) ( e ) a,?,?,?"),
        ("a $(b # )\n) $(case x in (y) c;; esac)", "( b ) ( c ) a,?,?"),
    ]);
}

#[test]
fn here_document_bodies_are_data() {
    assert_steps(&[
        ("a <<'E'\nit's $(b)\nE\nc", "a,stdin:it's $(b)\n c"),
        ("a <<done\n'$(b)' \\$(c) `d`\ndone", "( b ) ( d ) a,stdin:'?' $(c) ?\n"),
        ("a <<-E && b <<F\n\tx\n\tE\ny\nF", "a,stdin:x\n b,stdin:y\n"),
        ("a \"$(b <<'E'\n1) it's (x\nE\n)\"", "( b,stdin:1) it's (x\n ) a,?"),
        ("a <<<\"$x y\" 3<<<z", "a,stdin:? y"),
        ("{ a; b <c; } <<<x; d", "a,stdin:x b,0<c d"),
        ("cat <<<x | a | b", "( cat,stdin:x ) ( a,stdin:x ) ( b )"),
    ]);
}

#[test]
fn expands_only_quotes_and_the_home_directory() {
    assert_steps(&[
        ("a $HOME \"${HOME}/b\" ${HOME:?} ~ ~/c", "a,/home/u,/home/u/b,/home/u,/home/u,/home/u/c"),
        ("a $HOMEBREW_CACHE/b $HOME2 ${HOME_} ${HOME%/*} ~root/c ~+", "a,?/b,?,?,?,?/c,?"),
        ("a '$HOME' \\$HOME '~' \"~\" \\~ b~ ~'c'", "a,$HOME,$HOME,~,~,~,b~,~c"),
        ("a $1x $@ $$ $ \"$\" $\"b\"", "a,?x,?,?,$,$,b"),
        (r#"g"i"'t' p\ush "a\b\"" 'c\'"#, r#"git,push,a\b",c\"#),
        (r"$'\x67\151t' $'it\'s\n' $'\u00e9\xc3\xa9\q' $'a\0b'c", "git,it's\n,éé\\q,ac"),
    ]);
}

#[test]
fn syntax_errors_name_their_cause() {
    for (source, expected) in [
        ("a\nb )\nc", "line 2 col 3, in `b )`"),
        ("a\nif b; then", "end of input, in `if b; then`"),
        ("a; fi", "syntax error"),
        ("a 'b", "unterminated single quote"),
        ("a <<E\nb", "unterminated here document"),
        ("[[ a", "no closing `]]`"),
        ("a <<E\n$(b\nE", "`$(b` has no closing `)`"),
        ("a <<E\n`b\nE", "backquote before `b`"),
        ("a <<E\nSee `f(x)`\nE", "in `f(x)` (inside `$(...)` or backquotes)"),
    ] {
        let message = parse(source).unwrap_err().to_string();
        assert!(message.contains(expected), "{source}: {message}");
    }
}

#[test]
fn lenient_parsing_recovers_commands() {
    for (source, expected) in [
        ("(cd a); b", "( cd,a ) b"),
        ("if ! \"$(a)/b\" 2>c <d; then", "( a ) ?/b,0<d"),
        ("$(if a,b,c) d; e", "( a,b,c ) ?,d e"),
        ("(a)\nb 'c; ${d}/e\nf", "( a ) b,c ?/e f"),
        (&format!("{}a", "(".repeat(100)), "a"),
    ] {
        assert_eq!(render_steps(&parse_lenient(source, "~")), expected, "{source}");
    }
}

#[test]
fn nesting_is_limited() {
    for (opener, closer) in
        [("{ ", "; }"), ("if a; then ", "; fi"), ("a \"$(", ")\""), ("${a:-", "}")]
    {
        let nest = |depth| format!("{}a{}", opener.repeat(depth), closer.repeat(depth));
        assert!(parse(&nest(MAX_NESTING_DEPTH)).is_ok(), "{opener}");
        assert_eq!(parse(&nest(MAX_NESTING_DEPTH + 1)), Err(ShellError::TooDeep), "{opener}");
    }
}

#[test]
fn long_ordinary_input_is_within_the_limits() {
    let code = "    out << f(\"it's\", a[i]) << 1; // don't ${x:-\"y\"}\n".repeat(4500);
    for source in [
        format!("cat <<'EOF' > \"$d/a.cc\"\n{code}EOF"),
        format!("cat <<EOF > a.cc\n{code}EOF"),
        format!("a -m \"$(cat <<'EOF'\n{code}EOF\n)\""),
        "if a; then case $b in c) (d \"$(e)\");; esac; fi\n".repeat(2000),
    ] {
        assert_eq!(parse(&source).err(), None, "{}", &source[..40]);
    }
}

/// Each input targets unbounded recursion, backtracking or copying.
#[test]
fn pathological_input_terminates() {
    for (prefix, repeated, count, suffix) in [
        ("", "(", 30, "a;"),
        ("", "( ", 20_000, ""),
        ("", "case a in a) ", 30, "b"),
        ("", "case a in a) ;; esac) ", 2000, ""),
        ("", "if a=1 then ", 5000, ""),
        ("", "if a <(b) fi; then ", 2000, ""),
        ("", "if a | time fi; then ", 2000, ""),
        ("", "coproc ", 10_000, "a"),
        ("[[ ", "! ", 20_000, "a ]]"),
        ("[[ a =~ ", "(", 100, " ]]"),
        ("", "a[", 20_000, ""),
        ("a <<E\n", "$((a[", 30, "\nE"),
        ("a <<E\n", "${a:-", 20_000, "}\nE"),
        ("a <<E ", "()", 100_000, "\nE\n"),
        ("a <\\\n<E 'b\n' ", "()", 100_000, "\nE\n"),
        ("f() { a; }; ", "f() { f; f; }; ", 100, "f"),
    ] {
        let source = format!("{prefix}{}{suffix}", repeated.repeat(count));
        drop(parse(&source));
        drop(parse_lenient(&source, "~"));
    }
}

#[test]
fn classifies_shell_input() {
    for (arguments, expected) in [
        ("-lc code name", ShellInput::Code("code")),
        ("--norc -euo pipefail -c -- code", ShellInput::Code("code")),
        ("-e script.sh -c code", ShellInput::File),
        ("-o pipefail", ShellInput::Stdin),
        ("-s argument", ShellInput::Stdin),
    ] {
        let words: Vec<String> = arguments.split(' ').map(String::from).collect();
        assert_eq!(classify_shell_input(&words), expected, "{arguments}");
    }
}
