//! Fuzzes the contract audit with a commit that edits one file: a test file, a manifest or a
//! secret.

use std::collections::HashSet;
use std::process::Command;

use crate::audit::{self, CheckInput};
use crate::git::{NewCommit, Repo};
use crate::model::change::FileMode;
use crate::model::contract::violation::ViolationKind;

const SAMPLE_TEST_FILES: &[(&str, &str)] = &[
    (
        "src/lib.rs",
        "mod a;\n#[cfg(test)]\nmod tests {\n#[test]\n#[cfg_attr(unix, ignore)]\n\
         fn one<'a>() { assert_eq!(f('{', r#\"}\"#), 1); /* a /* b */ */ }\n}\n",
    ),
    (
        "test_a.py",
        "import pytest\npytestmark = pytest.mark.skipif(WIN, reason='no')\nclass TestA(Base):\n    \
         @pytest.mark.skip\n    def test_one(self):\n        '''Doc'''\n        assert f(\n1) == f\"{a}\"\n",
    ),
    (
        "a.test.ts",
        "describe.each([1])('a', () => {\n  it.only(`b ${c}`, async () => {\n    \
         expect(/[/]x/.test(<A b='c'/>)).toBe(1) // d\n  })\n  xit('e', function () { this.skip() })\n})\n",
    ),
    (
        "a_test.go",
        "//go:build linux\npackage a\nfunc TestOne(t *testing.T) {\n\tif testing.Short() { t.Skip(`a`) }\n\t\
         t.Run(\"b\", func(t *testing.T) { f('}') })\n}\n",
    ),
    (
        "ATest.java",
        "@Disabled class ATest {\n  @Nested class B {\n    @Test(enabled = false) void one() \
         { assumeTrue(a); f(\"\"\"\n}\"\"\"); }\n  }\n}\n",
    ),
];

const SAMPLE_MANIFESTS: &[(&str, &str)] = &[
    ("package.json", r#"{"scripts": {"test": "jest"}, "jest": {"bail": 1}, "dependencies": {}}"#),
    (
        "tsconfig.json",
        "{ // a\n\"compilerOptions\": {\"strict\": true, /* b */}, \"exclude\": [\"a\",]}",
    ),
    ("pyproject.toml", "[project]\nname = 'a'\n[tool.pytest.ini_options]\naddopts = ['-q']\n"),
    (
        "Cargo.toml",
        "[lib]\ntest = false\n[[test]]\nname = \"a\"\n[lints.rust]\nunused = \"deny\"\n",
    ),
    ("setup.cfg", "[metadata]\nname = a\n[tool:pytest]\naddopts =\n  -q\n"),
    ("conftest.py", "collect_ignore = ['a']\ndef pytest_configure(config):\n    config.a = 1\n"),
    (
        "pom.xml",
        "<project><properties><skipTests>true</skipTests></properties><build><plugins>\
        <plugin><artifactId>maven-surefire-plugin</artifactId></plugin></plugins></build></project>",
    ),
    (
        "build.gradle",
        "plugins { id 'java' }\ntest { exclude '**/A*' }\ntasks.withType(Test) { a() }\n",
    ),
    ("vite.config.ts", "export default defineConfig({ test: { include: ['a'] }, base: '/' })\n"),
];

/// Asserts that the audit succeeds on mutations of `files`, and detects a token appended to each.
fn fuzz_file_edits(name: &str, files: &[(&str, &str)]) {
    let directory = tempfile::tempdir().unwrap();
    let mut init_command = Command::new(which::which("git").unwrap());
    assert!(
        init_command
            .env_clear()
            .args(["init", "-q"])
            .arg(directory.path())
            .status()
            .unwrap()
            .success()
    );
    std::fs::write(
        directory.path().join(".git/config"),
        "[user]\nname = Test\nemail = t@example.com\n",
    )
    .unwrap();
    let disk_repo = Repo::open_isolated(directory.path()).unwrap();
    let samples: Vec<_> = files.iter().map(|(_, text)| text).collect();
    super::run_fuzzer(name, &samples, |input, rng| {
        let score_similarity = |text: &str| {
            let suffix_pairs = text.bytes().rev().zip(input.iter().rev());
            text.bytes()
                .zip(input)
                .chain(suffix_pairs)
                .filter(|(sample_byte, input_byte)| sample_byte == *input_byte)
                .count()
        };
        let (path, sample) = files.iter().max_by_key(|(_, text)| score_similarity(text)).unwrap();
        let token: String = (0..36).map(|_| rng.alphanumeric()).collect();
        let input_with_secret = [input, format!("\nghp_{token}\n").as_bytes()].concat();
        let repo = disk_repo.with_memory_store();
        list_violation_kinds(&repo, path, input, sample.as_bytes());
        assert!(
            list_violation_kinds(&repo, path, sample.as_bytes(), &input_with_secret)
                .contains(&ViolationKind::Secret)
        );
    });
}

fn list_violation_kinds(
    repo: &Repo,
    path: &str,
    old_content: &[u8],
    new_content: &[u8],
) -> Vec<ViolationKind> {
    let write_commit = |content, parents| {
        let file = (path.into(), Some((FileMode::File, repo.write_blob(content).unwrap())));
        let tree = repo.edit_tree(repo.get_empty_tree_id(), [file]).unwrap();
        let new_commit =
            NewCommit { tree, parents, message: "Edit".into(), author: None, is_public: false };
        repo.write_commit(&new_commit).unwrap()
    };
    let base = write_commit(old_content, Vec::new());
    let head = write_commit(new_content, vec![base]);
    let check_input = CheckInput {
        strand: None,
        base,
        head,
        uncommitted: None,
        history: &[head],
        contract: &Default::default(),
        policy: &Default::default(),
        policy_commit: base,
        owners: &[],
    };
    audit::check_contract(repo, &check_input)
        .unwrap()
        .violations
        .iter()
        .map(|violation| violation.kind)
        .collect()
}

#[test]
fn audit_survives_mutated_test_files() {
    fuzz_file_edits("test_inventories", SAMPLE_TEST_FILES);
}

#[test]
fn audit_survives_mutated_manifests() {
    fuzz_file_edits("manifests", SAMPLE_MANIFESTS);
}

#[test]
fn redaction_removes_every_detected_secret() {
    use crate::text::secret::{find_secrets, redact};
    let mut rng = fastrand::Rng::with_seed(1);
    let mut generate_token = |length| (0..length).map(|_| rng.alphanumeric()).collect::<String>();
    let format_pem_boundary = |keyword| format!("-----{keyword} RSA PRIVATE KEY-----");
    let samples = [
        format!("token = \"ghp_{}\"\n", generate_token(36)),
        format!(
            "KEY=sk-ant-api03-{}AA; id AKIA{}\n",
            generate_token(93),
            generate_token(16).to_uppercase()
        ),
        format!(
            "{}\n{}\n{}\n{}\n",
            format_pem_boundary("BEGIN"),
            generate_token(64),
            generate_token(64),
            format_pem_boundary("END")
        ),
        format!(
            "url: postgres://app:{}@db/app\nAuthorization: Bearer {}\n",
            generate_token(12),
            generate_token(40)
        ),
    ];
    super::run_fuzzer("secrets", &samples, |input, _| {
        let redacted_text = redact(&String::from_utf8_lossy(input)).into_owned();
        let remaining_fingerprints: HashSet<_> = find_secrets(redacted_text.as_bytes())
            .into_iter()
            .map(|secret| secret.fingerprint)
            .collect();
        assert!(
            !find_secrets(input)
                .iter()
                .any(|secret| remaining_fingerprints.contains(&secret.fingerprint)),
            "{redacted_text}"
        );
    });
}
