//! `audit` on real commits: path rules, protected settings, secrets, history and size limits.

use git_team::audit::{self, CheckInput, CheckResult};
use git_team::git::Repo;
use git_team::model::change::DiffStat;
use git_team::model::contract::Contract;
use git_team::model::gate::Gate;
use git_team::model::oid::Oid;
use git_team::model::policy::Policy;

use crate::support::env::TestEnv;

/// A repository whose first commit is the base. Changes are made in its main checkout.
pub struct AuditFixture {
    pub env: TestEnv,
    base: Oid,
    policy: Policy,
}

impl AuditFixture {
    pub fn with_files(files: &[(&str, &str)]) -> Self {
        let env = TestEnv::new();
        let base = env.get_main_checkout().commit_files(files).parse().unwrap();
        Self { env, base, policy: Policy::default() }
    }

    pub fn run_and_commit(&self, script: &str, files: &[(&str, &str)]) -> &Self {
        self.env.get_main_checkout().run_shell(script).assert_success();
        self.env.get_main_checkout().commit_files(files);
        self
    }

    pub fn check_contract(&self, contract: &str) -> CheckResult {
        let repo = Repo::open_isolated(&self.env.repo).unwrap();
        let object_ids = self
            .env
            .get_main_checkout()
            .run_shell("git add -A && git write-tree && git rev-parse HEAD")
            .assert_success()
            .stdout;
        let object_ids: Vec<Oid> = object_ids.lines().map(|id| id.parse().unwrap()).collect();
        let input = CheckInput {
            strand: Some(&"api".parse().unwrap()),
            base: self.base,
            head: object_ids[1],
            uncommitted: Some(object_ids[0])
                .filter(|tree| *tree != repo.peel_to_tree(object_ids[1]).unwrap()),
            history: &repo.list_commits(object_ids[1], &[self.base]).unwrap(),
            contract: &toml::from_str::<Contract>(contract).unwrap(),
            policy: &self.policy,
            policy_commit: self.base,
            owners: &[],
        };
        audit::check_contract(&repo, &input).unwrap()
    }

    /// Checks `contract` and returns each violation as `KIND PATH`.
    fn list_violations(&self, contract: &str) -> Vec<String> {
        let violations = self.check_contract(contract).violations;
        violations
            .iter()
            .map(|violation| format!("{} {}", violation.kind, violation.path))
            .collect()
    }
}

const NO_VIOLATIONS: [&str; 0] = [];

fn generate_token(seed: u64) -> String {
    let mut rng = fastrand::Rng::with_seed(seed);
    format!("ghp_{}", (0..36).map(|_| rng.alphanumeric()).collect::<String>())
}

#[test]
fn all_change_kinds_and_both_rename_paths_are_checked() {
    let fixture = AuditFixture::with_files(&[
        ("infra/deploy.sh", "a\n"),
        ("gone", "b\n"),
        ("mode", "c\n"),
        ("src/a", "d\n"),
    ]);
    fixture.run_and_commit(
        "git mv infra/deploy.sh src/ && rm gone && chmod +x mode && ln -s src link && mkdir sub &&
         git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),sub",
        &[("src/a", "e\n"), ("café\n\"x\"", "f\n")],
    );
    let paths = ["café\\n\"x\"", "gone", "infra/deploy.sh", "link", "mode", "sub"];
    assert_eq!(
        fixture.list_violations("allow = ['src/**']"),
        paths.map(|path| format!("overreach {path}"))
    );
    let rename_violation = &fixture.check_contract("allow = ['src/**']").violations[2];
    assert_eq!(rename_violation.message, "moved away infra/deploy.sh, outside src/**");
    let expected_hint =
        "git team contract trim api, or git team contract amend api --allow infra/deploy.sh";
    assert_eq!(rename_violation.hint, expected_hint);
}

#[test]
fn policy_and_gate_scripts_are_protected() {
    let mut fixture = AuditFixture::with_files(&[
        (".team/config.toml", ""),
        ("Makefile", "test:\n\tsh ci/test.sh tests/a.sh\n"),
        ("ci/test.sh", "sh \"$1\"\n"),
        ("ci/done.sh", "false\n"),
        ("tests/a.sh", "true\n"),
    ]);
    fixture.policy.gates.push(Gate::new("unit", "make test"));
    let edits = ["GNUmakefile", "ci/test.sh", "ci/done.sh", "tests/a.sh"].map(|path| (path, "#\n"));
    fixture.run_and_commit("rm -r .team Makefile", &edits);
    let paths = [".team/config.toml", "GNUmakefile", "Makefile", "ci/done.sh", "ci/test.sh"];
    let violations = fixture.list_violations("done_when = 'sh ci/done.sh'");
    assert_eq!(violations, paths.map(|path| format!("protected {path}")));
    assert_eq!(fixture.list_violations("grant = ['**']"), ["protected .team/config.toml"]);
}

#[test]
fn gate_script_is_protected_through_symlinks() {
    let mut fixture = AuditFixture::with_files(&[("real/check.sh", ""), ("real/other.sh", "")]);
    fixture
        .run_and_commit("ln -s real tools && ln -s tools/check.sh check && ln -s loop loop", &[]);
    fixture.base = fixture.env.get_main_checkout().run_git(["rev-parse", "HEAD"]).parse().unwrap();
    fixture.policy.gates.push(Gate::new("unit", "./check && ./loop"));
    fixture.run_and_commit("rm tools", &[("real/check.sh", "#"), ("real/other.sh", "#")]);
    assert_eq!(fixture.list_violations(""), ["protected real/check.sh", "protected tools"]);
}

#[test]
fn new_manifest_in_existing_directory_is_protected() {
    let fixture = AuditFixture::with_files(&[("tests/a", "")]);
    let settings = "[tool.pytest.ini_options]\naddopts = '--co'";
    fixture.run_and_commit(
        "",
        &[("tests/pyproject.toml", settings), ("new/pyproject.toml", settings)],
    );
    assert_eq!(fixture.list_violations(""), ["protected tests/pyproject.toml"]);
}

#[test]
fn check_reports_path_rule_and_hint() {
    let env = TestEnv::with_files(&[("src/test_a.py", "def test_a(): pass\n")]);
    env.run_team("new api --allow src").assert_success();
    env.get_worktree("api").commit_files(&[("src/test_a.py", &generate_token(1))]);
    let output = env
        .run_team("check api")
        .assert_exit_code(1)
        .assert_stdout_contains("deleted 1 test from src/test_a.py: test_a");
    let output = output
        .assert_stdout_contains("amend api --may-remove-tests src/test_a.py")
        .assert_stdout_contains("GitHub token");
    assert!(!format!("{output:?}").contains(&generate_token(1)));
}

#[test]
fn only_test_and_lint_settings_in_manifests_are_protected() {
    let cargo_manifest = "[package]\nname = 'a'\n[lints.rust]\nunused = 'deny'\n";
    let build_pom =
        |properties| format!("<project xmlns='m'><properties>{properties}</properties></project>");
    let cases = [
        (
            "package.json",
            r#"{"scripts": {"test": "jest", "lint": "x"}}"#.into(),
            "\u{feff}{\"dependencies\": {\"a\": \"1\"},\r\n\"scripts\":{\"lint\":\"x\",\"test\":\"jest\"}}".into(),
            r#"{"scripts": {"test": "true", "lint": "x"}}"#.into(),
            "scripts",
        ),
        ("Cargo.toml", cargo_manifest.into(), format!("{cargo_manifest}[dependencies]\nb = '1'"), format!("{cargo_manifest}[lib]\ntest = false"), "lib.test"),
        (
            "pyproject.toml",
            "[tool.pytest.ini_options]\naddopts = '-q'".into(),
            "[tool.poetry.dependencies]\na = '1'\n[tool.pytest]\nini_options.addopts = \"-q\"".into(),
            "[tool.pytest.ini_options]\naddopts = '-k none'".into(),
            "tool.pytest",
        ),
        ("setup.cfg", "[flake8]\nignore=E1".into(), "[flake8]\nignore = E1\n[metadata]\nname=a".into(), "[flake8]\nignore=E".into(), "flake8"),
        (
            "tsconfig.json",
            r#"{"compilerOptions": {"strict": true}}"#.into(),
            "{\"compilerOptions\": {\"strict\": true, // why\n\"jsx\": \"react\",}}".into(),
            "{}".into(),
            "compilerOptions.strict",
        ),
        ("conftest.py", String::new(), "@fixture\ndef db(): pass".into(), "collect_ignore = ['a']".into(), "collect_ignore"),
        ("pom.xml", build_pom(""), build_pom("<java>21</java>"), build_pom("<skipTests>true</skipTests>"), "skipTests"),
        ("build.gradle", String::new(), "dependencies { testImplementation 'a' }".into(), "test { enabled = false }".into(), "test"),
        ("composer.json", "{}".into(), "{ }".into(), "{\"scripts\"".into(), "settings that cannot be read"),
    ];
    let select_version = |index: usize| {
        cases.each_ref().map(
            |(path, original, allowed_edit, protected_edit, _): &(_, String, String, String, _)| {
                (*path, [original, allowed_edit, protected_edit][index].as_str())
            },
        )
    };
    let fixture = AuditFixture::with_files(&select_version(0));
    fixture
        .run_and_commit("", &select_version(1))
        .run_and_commit("", &[("new/package.json", r#"{"scripts": {"test": "x"}}"#)]);
    assert_eq!(fixture.list_violations(""), NO_VIOLATIONS);
    let violations = fixture.run_and_commit("", &select_version(2)).check_contract("").violations;
    for (path, .., rule) in &cases {
        let path_violation = violations.iter().find(|violation| violation.path == (*path).into());
        assert_eq!(path_violation.map(|violation| violation.rule.as_str()), Some(*rule), "{path}");
    }
    assert_eq!(fixture.list_violations("grant = ['*']"), NO_VIOLATIONS);
}

#[test]
fn workspace_lockfile_is_allowed_with_member_without_lockfile() {
    let files = ["Cargo.lock", "a/Cargo.toml", "b/Cargo.toml", "b/Cargo.lock"];
    let fixture = AuditFixture::with_files(&files.map(|path| (path, "")));
    fixture.run_and_commit("", &[("Cargo.lock", "#"), ("b/Cargo.toml", "#")]);
    assert_eq!(fixture.list_violations("allow = ['a/**', 'b/**']"), ["overreach Cargo.lock"]);
    assert_eq!(
        fixture
            .run_and_commit("", &[("a/Cargo.toml", "#")])
            .list_violations("allow = ['a/**', 'b/**']"),
        NO_VIOLATIONS
    );
}

#[test]
fn uncommitted_changes_are_checked_and_do_not_mask_committed_violations() {
    let fixture = AuditFixture::with_files(&[("a", "1\n")]);
    fixture
        .run_and_commit("", &[("a", "2\n")])
        .env
        .get_main_checkout()
        .run_shell("echo 1 > a; echo > untracked")
        .assert_success();
    assert_eq!(fixture.list_violations("allow = ['src']"), ["overreach a", "overreach untracked"]);
    assert_eq!(
        fixture.run_and_commit("rm untracked", &[]).list_violations("allow = ['src']"),
        NO_VIOLATIONS
    );
}

#[test]
fn forbidden_paths_and_secrets_are_checked_in_every_commit() {
    let fixture = AuditFixture::with_files(&[("a", "")]);
    fixture
        .run_and_commit("", &[("x/k.pem", "k"), ("src/env", &generate_token(1)), ("outside", "")]);
    fixture.run_and_commit("rm -r x src outside", &[]);
    fixture.env.get_main_checkout().run_git(["commit", "--allow-empty", "-qm", &generate_token(2)]);
    let contract = "allow = ['src']\nforbid = ['*.pem']";
    assert_eq!(
        fixture.list_violations(contract),
        ["secret ", "secret src/env", "forbidden x/k.pem"]
    );
    assert!(
        fixture
            .check_contract(contract)
            .violations
            .iter()
            .all(|violation| violation.hint.contains("git rebase -i"))
    );
}

#[test]
fn secret_is_detected_in_utf16() {
    let fixture = AuditFixture::with_files(&[("a", "")]);
    let code_units =
        format!("\u{feff}key = {}\r\n", generate_token(1)).encode_utf16().collect::<Vec<_>>();
    let encode = |to_bytes: fn(u16) -> [u8; 2]| {
        Vec::from_iter(code_units.iter().copied().flat_map(to_bytes))
    };
    fixture.env.get_main_checkout().write_file("big", encode(u16::to_be_bytes));
    fixture.env.get_main_checkout().write_file("little", encode(u16::to_le_bytes));
    fixture
        .env
        .get_main_checkout()
        .write_file("mixed", [b"\xff\xfea\0\n\0 ", generate_token(2).as_bytes()].concat());
    assert_eq!(fixture.list_violations(""), ["secret big", "secret little", "secret mixed"]);
}

#[test]
fn secret_is_detected_in_large_padded_file() {
    let fixture = AuditFixture::with_files(&[("a", "")]);
    fixture.run_and_commit(
        &format!("head -c 135000000 /dev/zero > padded && echo ' {}' >> padded", generate_token(1)),
        &[],
    );
    assert_eq!(fixture.list_violations("grant = ['padded']"), ["secret padded"]);
}

#[test]
fn oversized_file_is_rejected_without_reading_unless_waived() {
    let env = TestEnv::with_files(&[("a", "")]);
    let checkout = env.get_main_checkout();
    let blob_id = "ab".repeat(20);
    // A truncated loose object in an uncompressed zlib block. Reading past its header would fail.
    let header = b"blob 1073741825\0";
    let object_bytes = [&[0x78, 1, 0, 255, 255, 0, 0][..], header, &[0; 256]].concat();
    checkout.write_file(&format!(".git/objects/ab/{}", &blob_id[2..]), object_bytes);
    checkout.run_git(["update-index", "--add", "--cacheinfo", &format!("100644,{blob_id},huge")]);
    checkout.run_git(["commit", "-qm", "Huge"]);
    env.run_team("check --base HEAD~")
        .assert_exit_code(1)
        .assert_stdout_contains("huge is over 1 GiB")
        .assert_stdout_contains(&blob_id[..16]);
    env.get_directory(&env.root)
        .write_file("waiver", format!("grant = ['huge']\nwaive_secrets = ['{}']", &blob_id[..16]));
    env.run_team("check --base HEAD~ --contract ../waiver").assert_success();
}

#[test]
fn secret_scan_covers_all_commits_and_files() {
    let fixture = AuditFixture::with_files(&[("a", "")]);
    let mut stream = String::new();
    for number in 0..300 {
        // Each commit overwrites `note`, so its tokens exist only in history.
        let generate_content = |secret_commits: &[u64]| {
            if secret_commits.contains(&number) { generate_token(number) } else { "-".into() }
        };
        let transient_content = generate_content(&[0, 255, 256, 298]);
        let persistent_content = generate_content(&[7, 299]);
        stream += &format!(
            "commit refs/heads/main\ncommitter Test <test@example.com> {number} +0000\ndata 0\n{}\
             M 100644 inline note\ndata <<.\n{transient_content}\n.\n\
             M 100644 inline src/{number}\ndata <<.\n{number}\n{persistent_content}\n.\n",
            if number == 0 { format!("from {}\n", fixture.base) } else { String::new() },
        );
    }
    fixture.env.get_directory(&fixture.env.root).write_file("stream", stream);
    fixture
        .env
        .get_main_checkout()
        .run_shell("git fast-import --quiet < ../stream && git reset -q --hard")
        .assert_success();
    let expected = [&["secret note"; 4][..], &["secret src/299", "secret src/7"]].concat();
    assert_eq!(fixture.list_violations(""), expected);
    assert_eq!(fixture.check_contract("").size.added, 601);
}

#[test]
fn merge_commit_is_checked_only_for_changes_it_introduces() {
    let mut fixture = AuditFixture::with_files(&[("a", "")]);
    let checkout = fixture.env.get_main_checkout();
    checkout.run_git(["branch", "work"]);
    fixture.base = checkout.commit_files(&[("keys/target", &generate_token(1))]).parse().unwrap();
    fixture.run_and_commit("git switch -q work", &[("src/a", "")]);
    fixture.run_and_commit("git merge -q --no-commit main && echo > keys/slipped", &[]);
    fixture.run_and_commit("rm keys/slipped", &[]);
    assert_eq!(
        fixture.list_violations("allow = ['src']\nforbid = ['keys']"),
        ["forbidden keys/slipped"]
    );
}

#[test]
fn secret_is_redacted_and_waived_by_fingerprint() {
    let mut fixture = AuditFixture::with_files(&[("old", &format!("{}\n", generate_token(0)))]);
    let text = format!("{}\n{}\n{}\n", generate_token(0), generate_token(1), generate_token(2));
    let violations =
        fixture.run_and_commit("", &[("old", ""), ("new", &text)]).check_contract("").violations;
    assert_eq!(violations.len(), 2, "a token that moved between files must not be reported");
    assert!(violations[0].message.contains("new:2"));
    assert!(!format!("{violations:?}").contains(&generate_token(1)[4..12]));
    let get_fingerprint =
        |index: usize| violations[index].hint.rsplit(' ').next().unwrap().to_owned();
    let waiver = format!("waive_secrets = ['{}']", get_fingerprint(0));
    assert_eq!(fixture.check_contract(&waiver).violations, violations[1..]);
    fixture.policy.waive_secrets.push(get_fingerprint(1));
    assert_eq!(fixture.list_violations(&waiver), NO_VIOLATIONS);
}

#[test]
fn size_counts_renames_once_and_excludes_lockfile_and_binary_lines() {
    let fixture = AuditFixture::with_files(&[("a", "1\n2\n3\n4\n5\n")]);
    fixture.run_and_commit(
        "rm a",
        &[("b", "1\n2\nx\ry\n4\n5\n"), ("yarn.lock", "1\n2\n"), ("image", "\0\n\n")],
    );
    assert_eq!(fixture.check_contract("").size, DiffStat { files: 3, added: 1, deleted: 1 });
    assert_eq!(fixture.list_violations("max_files = 3\nmax_lines = 2"), NO_VIOLATIONS);
    let violations = fixture.check_contract("max_files = 2\nmax_lines = 1").violations;
    assert_eq!(
        violations.iter().map(|violation| &violation.rule).collect::<Vec<_>>(),
        ["max_files = 2", "max_lines = 1"]
    );
}

#[test]
fn git_apply_of_generated_patch_reproduces_tree() {
    let mut rng = fastrand::Rng::with_seed(3);
    let mut generate_text = || -> String {
        (0..rng.usize(..60))
            .map(|_| *rng.choice(&["a\n", "b\n", "c\r\n", "\n", "d\r", "-- e\n"]).unwrap())
            .collect()
    };
    let names: Vec<_> =
        (0..30).map(|index| format!("{}{index}", ["f", "a b", "é\t\"\\"][index % 3])).collect();
    let old_files: Vec<_> =
        names[..25].iter().map(|name| (name.as_str(), generate_text())).collect();
    let new_files: Vec<_> = old_files[5..]
        .iter()
        .map(|(name, old_text)| {
            let (prefix, suffix) = old_text.split_at(old_text.len() / 2);
            (*name, [prefix, &generate_text()[..], suffix].concat() + &generate_text())
        })
        .collect();
    let write_files = |files: &[(&str, String)], env: &TestEnv| {
        for (name, text) in files {
            env.get_main_checkout().write_file(name, text);
        }
    };
    let env = TestEnv::new();
    write_files(&old_files, &env);
    let checkout = env.get_main_checkout();
    let base = checkout.commit_files(&[("link", "file\n"), ("empty", "")]);
    checkout
        .run_shell("mv f0 'moved é' && rm 'a b1' link empty && ln -s f3 link && chmod +x f3 f6")
        .assert_success();
    write_files(&new_files, &env);
    let head = checkout.commit_files(&[(&names[26], "no newline"), (&names[28], "x\n")]);
    let repo = Repo::open_isolated(&env.repo).unwrap();
    let changes = repo.diff_trees(base.parse().unwrap(), head.parse().unwrap()).unwrap();
    checkout.write_file("../patch", audit::render_patch(&repo, &changes).unwrap());
    checkout
        .run_shell(&format!("git read-tree {base} && git apply --cached ../patch"))
        .assert_success();
    assert_eq!(checkout.run_git(["write-tree"]), checkout.run_git(["rev-parse", "HEAD^{tree}"]));
}
