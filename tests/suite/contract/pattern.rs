//! Table tests of patterns, and property tests against git's ignore matching.

use std::collections::BTreeSet;

use fastrand::Rng;
use git_team::model::contract::Contract;
use git_team::model::contract::pattern::Pattern;
use git_team::model::error::Exit;
use git_team::model::path::RepoPath;

use crate::support::env::TestEnv;

fn parse_pattern(text: &str) -> Pattern {
    text.parse().unwrap()
}

fn build_contract(allow: &str, forbid: &str) -> Contract {
    let parse_list = |text: &str| text.split_whitespace().map(parse_pattern).collect();
    Contract { allow: Some(parse_list(allow)), forbid: parse_list(forbid), ..Contract::default() }
}

#[test]
fn pattern_matches_anchored_and_unanchored() {
    for (text, path, expected_anchored, expected_anywhere) in [
        ("src", "src/a/b.rs", true, true),
        ("src", "lib/src/a.rs", false, true),
        ("/src", "lib/src/a.rs", false, false),
        ("./src/", "src/a.rs", true, true),
        ("vendor/lib/", "vendor/lib", true, true),
        ("src/*/", "src/a.rs", false, false),
        ("src/**", "src", false, false),
        ("src/**", "srcs/a", false, false),
        ("*.pem", "a/b.PEM", false, true),
        ("keys/**", "\u{212a}ey\u{200c}s/a", false, true),
        ("app/[id]/**", "app/[id]/page.tsx", true, true),
        ("app/[id]/**", "app/i/page.tsx", false, false),
        ("{*.pem,keys/x}", "a/b.pem", false, true),
        ("src/{a, b{1,2}}.rs", "src/b2.rs", true, true),
        ("{{name}}/**", "{{name}}/x", true, true),
        (r"a\*", "ab", false, false),
        (" docs \r", "docs/a", true, true),
        (".", "a/b", true, true),
        ("???.pem", "\u{212a}.pem", true, true),
    ] {
        let pattern = parse_pattern(text);
        let path = RepoPath::from(path);
        let actual = (pattern.matches(&path), pattern.matches_anywhere(&path));
        assert_eq!(actual, (expected_anchored, expected_anywhere), "{text} on {path}");
        assert_eq!(serde_json::to_value(&pattern).unwrap(), text);
    }
}

#[test]
fn literal_pattern_matches_any_path() {
    for bytes in [&b"!a/{b,c}*?\\ "[..], b"caf\xc3\xa9/\"x\"\n\xff", b" [id]"] {
        let path = RepoPath::new(bytes);
        assert!(parse_pattern(&Pattern::escape_literal(&path)).matches(&path), "{path}");
    }
    assert!(!parse_pattern(&Pattern::escape_literal(&"a*".into())).matches(&"ab".into()));
}

#[test]
fn malformed_pattern_error_reports_cause() {
    for (text, expected_cause) in [
        ("", "empty"),
        ("{,a}", "empty"),
        ("!src", "forbid"),
        ("{a,b", "never closed"),
        ("a}", "closes nothing"),
        ("src/../x", "'..'"),
        (r"src\api", "separate directories"),
        ("a\\", "escapes nothing"),
        (&"a".repeat(1025), "1024"),
        (&"{a,b}".repeat(9), "256"),
        (&"{".repeat(1024), "never closed"),
    ] {
        let error = text.parse::<Pattern>().unwrap_err();
        assert!(error.exit == Exit::Usage && error.message.contains(expected_cause), "{error}");
    }
}

#[test]
fn matching_avoids_exponential_backtracking() {
    assert!(!parse_pattern(&("*a".repeat(100) + "b")).matches(&"a".repeat(2000).as_str().into()));
    assert!(
        !parse_pattern(&("**/a/".repeat(100) + "b")).matches(&"a/".repeat(999).as_str().into())
    );
}

#[test]
fn overlap_returns_readable_example_path() {
    for (first_allow, forbid, second_allow, example_path) in [
        ("src/**", "", "**/*.rs", Some("src/x.rs")),
        ("src", "", "src/api/**", Some("src/api/x")),
        ("t/test_*", "", "t/*.py", Some("t/test_x.py")),
        ("docs README.md", "", "*.md", Some("README.md")),
        ("src/*.rs", "", "src/*.py", None),
        ("src/**", "src/api/**", "src/api/**", None),
        ("src/**", "*.md", "**/*.md docs", None),
        ("src/**", "src/api/x", "src/api/**", Some("src/api/y")),
    ] {
        let first_contract = build_contract(first_allow, forbid);
        let second_contract = build_contract(second_allow, "");
        assert_eq!(
            first_contract.find_overlap(&second_contract),
            example_path.map(RepoPath::from),
            "{first_contract:?}"
        );
        assert_eq!(
            second_contract.find_overlap(&first_contract),
            example_path.map(RepoPath::from),
            "{first_contract:?}"
        );
    }
    assert_eq!(Contract::default().find_overlap(&build_contract("**", "")), None);
}

fn generate_pattern(rng: &mut Rng) -> String {
    const COMPONENTS: &[&str] = &[
        "a", "b", "ab", "a.b", "*", "**", "**", "?", "a*", "*b", "*.*", "?b", "*a*b", "??*", r"\*",
    ];
    let components: Vec<_> =
        (0..rng.usize(1..=4)).map(|_| *rng.choice(COMPONENTS).unwrap()).collect();
    components.join("/")
}

fn generate_paths(rng: &mut Rng, count: usize) -> Vec<String> {
    const COMPONENTS: &[&str] = &["a", "b", "ab", "ba", "a.b", "aab", ".b", "*", "é"];
    let mut generate_path = || {
        let components: Vec<_> =
            (0..rng.usize(1..=5)).map(|_| *rng.choice(COMPONENTS).unwrap()).collect();
        components.join("/")
    };
    (0..count).map(|_| generate_path()).collect()
}

#[test]
fn matching_agrees_with_git_check_ignore() {
    let env = TestEnv::new();
    let mut rng = Rng::with_seed(1);
    let paths = generate_paths(&mut rng, 60);
    let patterns: Vec<_> = (0..150).map(|_| generate_pattern(&mut rng)).collect();
    // Each pattern gets one directory per matching mode, so that git runs only once.
    let mut cases = Vec::new();
    for (index, text) in patterns.iter().enumerate() {
        let text =
            if text.ends_with("/*") && rng.bool() { format!("{text}/") } else { text.clone() };
        env.get_main_checkout()
            .write_file(&format!("root{index}/.gitignore"), format!("/{text}\n"));
        env.get_main_checkout().write_file(&format!("any{index}/.gitignore"), format!("{text}\n"));
        let pattern = parse_pattern(&text);
        for path in &paths {
            let anchored_path = format!("root{index}/{path}");
            let unanchored_path = format!("any{index}/{path}");
            cases.push((anchored_path, text.clone(), pattern.matches(&path.as_str().into())));
            cases.push((
                unanchored_path,
                text.clone(),
                pattern.matches_anywhere(&path.as_str().into()),
            ));
        }
    }
    cases.sort();
    env.get_main_checkout()
        .write_file("paths", cases.iter().map(|case| format!("{}\0", case.0)).collect::<String>());
    let git_output = env
        .get_main_checkout()
        .run_shell("git check-ignore --no-index --stdin -z < paths")
        .assert_success()
        .stdout;
    let ignored_paths: BTreeSet<_> = git_output.split('\0').collect();
    assert!(ignored_paths.len() > 1000);
    for (path, text, is_match) in &cases {
        assert_eq!(*is_match, ignored_paths.contains(path.as_str()), "{text} on {path}");
    }
}

#[test]
fn overlap_has_no_false_negatives() {
    let mut rng = Rng::with_seed(2);
    let paths: Vec<_> = generate_paths(&mut rng, 300).into_iter().map(RepoPath::new).collect();
    let is_allowed = |contract: &Contract, path: &RepoPath| {
        contract.allow.iter().flatten().any(|pattern| pattern.matches(path))
            && !contract.forbid.iter().any(|pattern| pattern.matches_anywhere(path))
    };
    let mut disjoint_count = 0;
    for _ in 0..600 {
        let [first_contract, second_contract] = [(); 2].map(|()| {
            let forbid = if rng.bool() { generate_pattern(&mut rng) } else { String::new() };
            build_contract(&generate_pattern(&mut rng), &forbid)
        });
        let is_shared = |path: &&RepoPath| {
            is_allowed(&first_contract, path) && is_allowed(&second_contract, path)
        };
        match first_contract.find_overlap(&second_contract) {
            Some(example_path) => assert!(
                is_shared(&&example_path),
                "{example_path} for {first_contract:?} and {second_contract:?}"
            ),
            None => {
                disjoint_count += 1;
                assert_eq!(
                    paths.iter().find(is_shared),
                    None,
                    "{first_contract:?} and {second_contract:?}"
                );
            }
        }
    }
    assert!((100..500).contains(&disjoint_count), "{disjoint_count} pairs were disjoint");
}
