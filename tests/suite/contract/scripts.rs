//! Table test of which script files a gate command executes.

use anyhow::Result;
use git_team::model::contract::scripts;
use git_team::model::files::FileReader;

const MAKEFILE: &str = "PY := python3\r\ninclude mk/lint.mk\r\n.PHONY: all\r\nall:\r\n\tcc a.c\r\n\
    test: lint\r\n\t@$(PY) tools/count.py \\\r\n\t  src/app.py\r\ndeploy:\r\n\t./deploy.sh\r\n";

const FILES: &[(&str, &str)] = &[
    ("Makefile", MAKEFILE),
    ("mk/lint.mk", "lint: ; sh scripts/lib.sh\n"),
    ("justfile", "test *args='': build\n  pytest {{args}}\nbuild:\n  ./check\n"),
    ("check", "#!/usr/bin/env bash\n# don't ./deploy.sh\nif ! ./check; then exit 1; fi\n"),
    ("deploy.sh", ""),
    ("scripts/test.sh", ". \"$(dirname \"$0\")/lib.sh\"\npytest tests/test_a.py\n"),
    ("scripts/lib.sh", ""),
    ("tools/count.py", ""),
    ("src/app.py", ""),
    ("tests/test_a.py", ""),
    ("web/package.json", r#"{"scripts":{"pretest":"npm run a","a":"node a.js","b":"node b.js"}}"#),
    ("web/a.js", ""),
    ("web/b.js", ""),
];

struct InMemoryFiles;

impl FileReader for InMemoryFiles {
    fn read_file(&self, path: &str) -> Result<Option<Vec<u8>>> {
        Ok(FILES.iter().find(|file| file.0 == path).map(|file| file.1.into()))
    }

    fn exists(&self, path: &str) -> Result<bool> {
        Ok(self.read_file(path)?.is_some() || !self.list_directory(path)?.is_empty())
    }

    fn list_directory(&self, directory: &str) -> Result<Vec<String>> {
        let relative_paths =
            FILES.iter().filter_map(|file| file.0.strip_prefix(directory)?.strip_prefix('/'));
        Ok(relative_paths.map(str::to_owned).collect())
    }
}

#[test]
fn gate_commands_resolve_to_executed_scripts() {
    for (command, expected) in [
        ("cargo test && grep -q x src/app.py", ""),
        ("sh -e scripts/test.sh src/app.py", "scripts/lib.sh scripts/test.sh"),
        ("CI=1 timeout 5m ./check | tee log", "check"),
        ("bash -o pipefail -c 'cd scripts && sh lib.sh'", "scripts/lib.sh"),
        ("test \"$(python3.12 tools/count.py)\" = 3", "tools/count.py"),
        ("uv run --frozen tools/count.py", "tools/count.py"),
        ("make", "GNUmakefile Makefile makefile mk/lint.mk"),
        ("make -j4 test", "GNUmakefile Makefile makefile mk/lint.mk scripts/lib.sh tools/count.py"),
        ("just test", ".justfile Justfile check justfile"),
        ("cd web && npm test", "web/a.js"),
        ("npm --prefix web run b", "web/b.js"),
        ("pytest tests/test_a.py; python tests/test_a.py; python src/app.py", ""),
        ("node --test web/a.js; shellcheck deploy.sh", ""),
        ("python -m pytest tests", "pytest.py"),
        ("sh missing.sh deploy.sh; sh ../check; /check", ""),
    ] {
        let script_paths = scripts::find_executed_scripts(&InMemoryFiles, [command]).unwrap();
        let script_paths: Vec<_> = script_paths.iter().map(ToString::to_string).collect();
        assert_eq!(script_paths.join(" "), expected, "{command}");
    }
}
