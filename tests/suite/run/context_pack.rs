//! Source outlines, and the context pack that is built from them.

use git_team::git::Repo;
use git_team::model::run::plan::Plan;
use git_team::prompt::context::{ContextQuery, render_context_pack};
use git_team::spec::outline::SourceLanguage;
use git_team::store::Store;

use crate::support::env::TestEnv;

/// Returns the outline of `source`, one signature per line. Private signatures start with `-`.
fn render_outline(path: &str, source: &str) -> String {
    let signatures =
        SourceLanguage::from_path(&path.into()).unwrap().parse_outline(source.as_bytes());
    let lines = signatures.iter().map(|signature| {
        format!(
            "{}{}{}\n",
            "  ".repeat(signature.depth.into()),
            if signature.is_public { "" } else { "-" },
            signature.text
        )
    });
    lines.collect()
}

#[test]
fn outline_lists_rust_signatures() {
    let source = "const SALT: &str = \"pepper\";\n/// Docs.\n#[derive(Debug)]\n\
        pub struct Bucket<T> { pub left: T, used: u8 }\npub enum Decision { Allow, Wait(u32) }\n\
        impl Bucket<u8> {\n pub async fn take(\n  &mut self, // why\n  n: u8,\n ) -> bool { true }\n}\n\
        pub trait Clock { fn now(&self) -> u64; }\n#[cfg(test)]\nmod tests { fn a() {} }";
    assert_eq!(
        render_outline("a.rs", source),
        "-const SALT: &str\npub struct Bucket<T>\n  pub left: T\n  -used: u8\npub enum Decision\n  \
         Allow\n  Wait(u32)\nimpl Bucket<u8>\n  pub async fn take(&mut self, n: u8) -> bool\n\
         pub trait Clock\n  fn now(&self) -> u64\n"
    );
}

#[test]
fn outline_lists_python_signatures() {
    let source = "\u{feff}LIMIT = 5\r\nlog = get()\r\n@dataclass\r\nclass Café(Base):\r\n    size: int = 3\r\n    \
        @cache\r\n    async def open(self, key='hunter2', loud=False) -> bool:  # why\r\n        \
        def inner(): pass\r\n    def _shut(self): pass\r\n";
    assert_eq!(
        render_outline("a.py", source),
        "LIMIT\nclass Café(Base)\n  size: int\n  async def open(self, key=..., loud=False) -> bool\n  \
         -def _shut(self)\n"
    );
}

#[test]
fn outline_lists_go_signatures() {
    let source = "package a\nconst (\n Max = 5\n)\ntype Bucket struct {\n Left int `json:\"l\"`\n}\n\
        type Clock interface { Now() int }\nfunc (b *Bucket) Take(n int) (bool, error) { return }\n\
        func refill() {}\n";
    assert_eq!(
        render_outline("a.go", source),
        "const Max\ntype Bucket struct\n  Left int\ntype Clock interface\n  Now() int\n\
         func (b *Bucket) Take(n int) (bool, error)\n-func refill()\n"
    );
}

#[test]
fn outline_lists_typescript_and_javascript_signatures() {
    let source = "export type Mode = 'a' | 'b';\nexport interface Clock { now(): number }\n\
        export const take = async <T>(key: T, salt = 'x'): Promise<T> => key;\n\
        export default class Bucket { private left = 3; @log fill(n: number): void {} }";
    assert_eq!(
        render_outline("a.ts", source),
        "export type Mode = 'a' | 'b'\nexport interface Clock\n  now(): number\n\
         export const take = async <T>(key: T, salt = ...): Promise<T>\n\
         export default class Bucket\n  -private left\n  fill(n: number): void\n"
    );
    let source = "const fs = require('fs');\nfunction Page({ key = 'k' }) { return <p/> }\n\
        exports.send = function (body) {};\nrun();";
    assert_eq!(
        render_outline("a.js", source),
        "-function Page({ key = ... })\nexports.send = function (body)\n"
    );
}

#[test]
fn outline_handles_invalid_and_deeply_nested_source() {
    assert!(
        render_outline("a.rs", "pub fn sound() {}\nfn ((( \u{0}").starts_with("pub fn sound()\n")
    );
    assert_eq!(
        render_outline("a.rs", &format!("{}{}", "mod a {".repeat(5000), "}".repeat(5000)))
            .lines()
            .count(),
        3
    );
    assert_eq!(render_outline("a.ts", &format!("{}x", "export ".repeat(2000))), "");
}

fn build_context_pack(env: &TestEnv, goal: &str, plan: Option<&Plan>, max_tokens: usize) -> String {
    let repo = Repo::open_isolated(&env.repo).unwrap();
    let store = Store::open(repo.common_dir()).unwrap();
    let commit = env.get_main_checkout().run_git(["rev-parse", "HEAD"]).parse().unwrap();
    render_context_pack(
        &repo,
        &store,
        commit,
        &ContextQuery { goal, plan, mentioned_paths: &[] },
        max_tokens,
    )
    .unwrap()
}

#[test]
fn context_pack_selects_relevant_files_within_token_budget() {
    let env = TestEnv::new();
    for index in 0..300 {
        env.get_main_checkout().write_file(
            &format!("app/m{index}.py"),
            format!("def handle_{index}(request): pass\n"),
        );
    }
    let token = format!("ghp_{}", "a1B2c3".repeat(6));
    env.get_main_checkout().commit_files(&[
        ("z/deep/throttle.py", &format!("KEY = '{token}'\ndef wait(key='{token}'): pass\n")),
        ("z/deep/throttle.ts", &format!("export type Key = '{token}';")),
        ("z/billing/tax.go", "package a\nfunc Rate() int { return 1 }\n"),
        ("vendor/throttle.py", "def theirs(): pass\n"),
        ("a.py", "def throttled_send(): pass\n"),
    ]);
    let uncached_pack = build_context_pack(&env, "Throttle logins", None, 600);
    assert!(uncached_pack.starts_with("305 files: app/ (300), "), "{uncached_pack}");
    assert!(
        uncached_pack.contains("z/deep/throttle.py\n  1: KEY\n  2: def wait(key=...)\n"),
        "{uncached_pack}"
    );
    assert!(
        uncached_pack.contains("throttled_send") && uncached_pack.contains("type Key"),
        "{uncached_pack}"
    );
    assert!(
        ["ghp_", "theirs", "Rate()"]
            .iter()
            .all(|excluded_text| !uncached_pack.contains(excluded_text)),
        "{uncached_pack}"
    );
    assert_eq!(
        build_context_pack(&env, "Throttle logins", None, 600),
        uncached_pack,
        "cached and uncached packs must be equal"
    );

    env.write_plan("[[task]]\nname = 'a'\nprompt = 'Do it.'\nallow = ['z/billing/**']\n");
    let plan = git_team::config::plan::read_file(&env.root.join("plan.toml")).unwrap();
    assert!(
        build_context_pack(&env, "Throttle logins", Some(&plan), 600).contains("func Rate() int")
    );
    for max_tokens in [0, 1, 50, 600] {
        assert!(
            build_context_pack(&env, "handle a request", None, max_tokens).len() <= max_tokens * 3
        );
    }
}

#[test]
fn outline_is_cached_by_blob_id() {
    let env = TestEnv::with_files(&[("a.rs", "pub fn first() {}")]);
    assert!(build_context_pack(&env, "first", None, 600).contains("pub fn first()"));
    let store = Store::open(&env.repo.join(".git")).unwrap();
    let blob = env.get_main_checkout().run_git(["rev-parse", "HEAD:a.rs"]).parse().unwrap();
    let mut cached_outline = store.find_outline(blob, SourceLanguage::Rust).unwrap().unwrap();
    cached_outline[0].text = "from the cache".into();
    store.set_outline(blob, SourceLanguage::Rust, &cached_outline).unwrap();
    env.get_main_checkout().run_git(["mv", "a.rs", "b.rs"]);
    env.get_main_checkout().commit_files(&[]);
    assert!(build_context_pack(&env, "first", None, 600).contains("b.rs\n  1: from the cache"));
}

#[test]
fn context_pack_limits_data_files_that_match_the_goal() {
    let env = TestEnv::new();
    for index in 0..250 {
        env.get_main_checkout().write_file(&format!("tests/data/inline/array{index}.json"), "[]");
    }
    env.get_main_checkout().commit_files(&[
        ("lib/parser.py", "def parse_inline_array(text): pass\n"),
        ("docs/array.md", "Arrays\n"),
    ]);
    let pack = build_context_pack(&env, "Limit the depth of inline arrays", None, 3000);
    assert_eq!(pack.matches(".json").count(), 5, "{pack}");
    assert!(pack.contains("def parse_inline_array") && pack.contains("docs/array.md"), "{pack}");
}
