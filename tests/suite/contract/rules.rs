//! Table tests of which contract rule applies to a path.

use git_team::model::contract::Contract;
use git_team::model::contract::protection::{Protection, ProtectionReason};
use git_team::model::contract::rules::{PathOwner, Rules};
use git_team::model::policy::Policy;

fn assert_decisions(contract: &str, cases: &[(&str, &str)]) {
    let contract: Contract = toml::from_str(contract).unwrap();
    let policy = Policy { protected: vec!["deploy".parse().unwrap()], ..Policy::default() };
    let owners = [PathOwner {
        name: "docs".parse().unwrap(),
        allow: vec!["docs/**".parse().unwrap()],
        exempt_paths: Default::default(),
    }];
    let rules = Rules::new(&contract, &policy, &owners)
        .with_protections(&[Protection {
            path: "src/Check.sh".into(),
            reason: ProtectionReason::GateScript,
        }])
        .with_manifests(["web/app/package.json".into(), "py/a/pyproject.toml".into()]);
    for (path, expected) in cases {
        let decision = rules.decide_path(&(*path).into());
        assert_eq!(decision.to_string(), *expected, "{path}");
        let is_allowed =
            ["allowed", "granted", "shared"].iter().any(|prefix| expected.starts_with(prefix));
        assert_eq!(decision.is_allowed(), is_allowed, "{path}");
    }
}

#[test]
fn rules_apply_in_order() {
    assert_decisions(
        "allow = ['src/**']\nshared = ['docs/index.md']\nforbid = ['*.pem']\n\
         grant = ['.team/**', 'deploy/a*', '.github/workflows/x.yml']",
        &[
            (".team/config.toml", "protected as policy, which no contract can allow"),
            ("deploy/a.pem", "forbidden by *.pem"),
            ("deploy/a.sh", "granted by deploy/a*"),
            (".github/workflows/x.yml", "granted by .github/workflows/x.yml"),
            ("src/deploy/b.sh", "protected by deploy"),
            ("src/.eslintrc.json", "protected as lint settings"),
            ("src/Check.sh", "protected because a gate executes it"),
            ("src/a.rs", "allowed by src/**"),
            ("docs/index.md", "shared by docs/index.md"),
            ("docs/a.md", "owned by docs (docs/**)"),
            ("README.md", "outside src/**"),
        ],
    );
}

#[test]
fn open_contract_excludes_protected_and_owned_paths_in_any_spelling() {
    assert_decisions(
        "",
        &[
            (".teams/a", "allowed because the contract is open"),
            (".github/ISSUE_TEMPLATE/a.md", "allowed because the contract is open"),
            ("docs/a.md", "owned by docs (docs/**)"),
            (".team", "protected as policy, which no contract can allow"),
            (".Te\u{200d}am/x", "protected as policy, which no contract can allow"),
            (".GitHub/Workflows/ci.yml", "protected as CI settings"),
            (".cargo", "protected as test-runner settings"),
            ("a/.claude/settings.json", "protected as agent settings"),
            ("a/.gitattribute\u{17f}", "protected as git settings"),
            ("SRC/check.sh", "protected because a gate executes it"),
        ],
    );
}

#[test]
fn lockfile_is_allowed_when_its_manifest_is_allowed() {
    assert_decisions(
        "allow = ['web/app/**']\nshared = ['go.mod', 'crates/a/Cargo.toml']\nforbid = ['yarn.lock']",
        &[
            ("go.sum", "allowed as the lockfile of go.mod"),
            ("Cargo.lock", "allowed as the lockfile of crates/a/Cargo.toml"),
            ("web/pnpm-lock.yaml", "allowed as the lockfile of web/app/package.json"),
            ("web/yarn.lock", "forbidden by yarn.lock"),
            ("other/Cargo.lock", "outside web/app/**"),
            ("uv.lock", "outside web/app/**"),
        ],
    );
}

#[test]
fn violation_hint_quotes_path_for_shell() {
    let contract = toml::from_str("allow = ['src']").unwrap();
    let policy = Policy::default();
    let path = "-$(x) *".into();
    let name = "api".parse().unwrap();
    let decision = Rules::new(&contract, &policy, &[]).decide_path(&path);
    let hint = decision.to_violation("changed", &path, Some(&name)).unwrap().hint;
    let arguments = shlex::split(hint.split_once(", or ").unwrap().1).unwrap();
    assert_eq!(arguments, ["git", "team", "contract", "amend", "api", r"--allow=-$(x) \*"]);
}
