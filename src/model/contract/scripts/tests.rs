use super::*;

const MAKEFILE: &str = "\
unknown:\n\t$(RUNNER) tools/count.py $(if $(V),-v) && $(CURDIR)/check\n\
loop:\n\tfor f in $$(ls); do ./check $$f; done\n";

const JUSTFILE: &str = "\
unknown:\n  {{justfile_directory()}}/check {{ if a == \"b\" { \"c\" } else { \"d\" } }}\n\
multiline:\n  #!/bin/sh\n  if ./check; then\n    echo \"a\n    b\"; sh web/build.sh\n  fi\n";

const FILES: &[(&str, &str)] = &[
    ("Makefile", MAKEFILE),
    ("justfile", JUSTFILE),
    ("check", ""),
    ("tools/count.py", ""),
    ("web/build.sh", ""),
    ("web/check", ""),
    ("web/broken.sh", ". \"$(dirname \"$0\")/build.sh\"\nexit\nit's a payload ("),
];

struct FakeFiles;

impl FileReader for FakeFiles {
    fn read_file(&self, path: &str) -> Result<Option<Vec<u8>>> {
        Ok(FILES.iter().find(|(name, _)| *name == path).map(|(_, content)| (*content).into()))
    }

    fn exists(&self, path: &str) -> Result<bool> {
        Ok(self.read_file(path)?.is_some() || !self.list_directory(path)?.is_empty())
    }

    fn list_directory(&self, directory: &str) -> Result<Vec<String>> {
        let prefix = format!("{directory}/");
        let names = FILES.iter().filter_map(|(path, _)| path.strip_prefix(&prefix));
        Ok(names.map(str::to_owned).collect())
    }
}

#[track_caller]
fn assert_scripts(cases: &[(&str, &str)]) {
    for (command, expected) in cases {
        let paths = find_executed_scripts(&FakeFiles, [*command]).unwrap();
        let paths: Vec<_> = paths.iter().map(ToString::to_string).collect();
        assert_eq!(paths.join(" "), *expected, "{command}");
    }
}

#[test]
fn follows_shell_syntax() {
    assert_scripts(&[
        ("2>log sh >web/check web/build.sh", "web/build.sh"),
        ("(cd web && sh build.sh); ./check", "check web/build.sh"),
        ("root=$(cd web && pwd); ./check", "check"),
        ("enter() { cd web; }; enter; ./check", "web/check"),
        ("case $1 in a) ./check;; esac", "check"),
        ("diff <(./check) web/check", "check"),
        ("sh -s a < web/build.sh; python3 - < tools/count.py", "tools/count.py web/build.sh"),
        ("cat <<EOF\n./check\n$(sh web/build.sh)\nEOF", "web/build.sh"),
        ("bash <<EOF\n./check\nEOF", "check"),
        ("bash -euxc 'eval ./check'", "check"),
        ("$HOME/check; $HOMEBREW_PREFIX/web/check", "web/check"),
    ]);
}

#[test]
fn finds_scripts_in_text_that_is_not_valid_shell() {
    assert_scripts(&[
        ("./check\n)", "check"),
        ("sh web/broken.sh", "web/broken.sh web/build.sh"),
        ("make -f Makefile unknown", "Makefile check tools/count.py"),
        ("make -f Makefile loop", "Makefile check"),
        ("just -f justfile unknown", "check justfile"),
        ("just -f justfile multiline", "check justfile web/build.sh"),
    ]);
}
