//! Strands that add imports or list entries at the same position.

use crate::support::env::TestEnv;

const BASE_FILES: [(&str, &str); 2] =
    [("src/lib.rs", "mod a;\nmod z;\n"), ("src/names.json", "[\r\n  \"a\"\r\n]\r\n")];

/// Creates a strand for each of `names`, which adds its name to both files.
fn create_adding_strands(names: &[&str]) -> TestEnv {
    let env = TestEnv::with_counting_gate();
    env.get_main_checkout().commit_files(&BASE_FILES);
    for name in names {
        let module_list = format!("mod a;\nmod {name};\nmod z;\n");
        let name_list = format!("[\r\n  \"a\",\r\n  \"{name}\"\r\n]\r\n");
        env.create_strand_with_commit(
            name,
            &[("src/lib.rs", &module_list), ("src/names.json", &name_list)],
        );
    }
    env
}

#[test]
fn each_strategy_keeps_all_additions_and_records_them() {
    let env = create_adding_strands(&["d", "b", "c"]);
    assert!(!env.run_team("status").stdout.contains("conflict"));
    for strategy in ["merge", "squash", "rebase"] {
        env.run_team(&format!("merge d b c --strategy {strategy}"))
            .assert_success()
            .assert_stdout_contains("keeping both additions in src/lib.rs");
        let checkout = env.get_main_checkout();
        assert_eq!(checkout.read_file("src/lib.rs"), "mod a;\nmod b;\nmod c;\nmod d;\nmod z;\n");
        let names: Vec<String> =
            serde_json::from_str(&checkout.read_file("src/names.json")).unwrap();
        assert_eq!(names.len(), 4, "{names:?}");
        let note = checkout.run_git(["notes", "--ref=team", "show", "main"]);
        assert!(note.contains(r#""combined""#) && note.contains("src/names.json"), "{note}");
        env.run_team("undo").assert_success();
    }
}

#[test]
fn combined_file_is_gated() {
    let env = create_adding_strands(&["b", "c"]);
    let policy = "[[gate]]\nname = 'size'\nrun = 'test $(wc -l < src/lib.rs) -lt 4'\n";
    env.get_main_checkout().commit_files(&[(".team/config.toml", policy)]);
    env.run_team("merge b c").assert_exit_code(1).assert_stdout_contains("size");
    assert_eq!(env.get_main_checkout().read_file("src/lib.rs"), "mod a;\nmod b;\nmod z;\n");
}

#[test]
fn sync_keeps_both_additions() {
    let env = create_adding_strands(&["b", "c"]);
    env.run_team("merge b").assert_success();
    env.run_team("sync c").assert_success();
    assert_eq!(env.get_worktree("c").read_file("src/lib.rs"), "mod a;\nmod b;\nmod c;\nmod z;\n");
    assert_eq!(env.run_merge("c"), "c");
}

#[test]
fn file_that_attributes_exclude_from_merging_keeps_its_conflict() {
    let env = create_adding_strands(&["b", "c"]);
    env.get_main_checkout().commit_files(&[(".gitattributes", "*.json -merge\n")]);
    env.run_team("merge b c").assert_exit_code(1).assert_stdout_contains("src/names.json");
    assert_eq!(env.get_main_checkout().read_file("src/lib.rs"), "mod a;\nmod b;\nmod z;\n");
}
