//! Tests of the commits that `merge` creates: strategies, dependents, signing, merge drivers and
//! lockfiles.

use crate::support::env::TestEnv;

const STRATEGIES: [&str; 3] = ["merge", "squash", "rebase"];

/// Creates the green strands `base` and `top`. `top` deletes one file of `base` and changes another.
fn create_stacked_strands() -> TestEnv {
    let env = TestEnv::with_counting_gate();
    let start_command = env.write_plan(
        "[[task]]\nname = 'base'\nallow = ['src']\nrun = 'echo 1 > src/kept; echo x > src/scrap'\n\
         [[task]]\nname = 'top'\nallow = ['src']\nafter = ['base']\n\
         run = 'echo 2 > src/kept; rm src/scrap'\n",
    );
    env.run_team(&start_command).assert_success();
    env
}

#[test]
fn strategies_produce_same_tree_with_different_histories() {
    let env = TestEnv::with_counting_gate();
    env.run_team("new a").assert_success();
    let commit_script =
        "echo 1 > src/a; git add .; git commit -qm One --author 'Other <o@example.com>'
        echo 2 > src/a; git commit -qam Two";
    env.get_worktree("a").run_shell(commit_script).assert_success();
    env.get_main_checkout().commit_files(&[("README.md", "moved on\n")]);
    let base_commit = env.resolve_revision("main");
    let expected_tree = env.get_main_checkout().run_git(["merge-tree", "main", "team/a"]);
    let expected_logs = ["Test: Merge team/a into main", "Other: One", "Test: Two\nOther: One"];
    for (strategy, expected_log) in STRATEGIES.into_iter().zip(expected_logs) {
        assert_eq!(env.run_merge(&format!("a --strategy {strategy}")), "a");
        let log_args = ["log", "--first-parent", "--format=%an: %s", &format!("{base_commit}..")];
        assert_eq!(env.get_main_checkout().run_git(log_args), expected_log);
        assert_eq!(env.resolve_revision("main^{tree}"), expected_tree);
        env.run_team("undo").assert_success();
    }
}

#[test]
fn file_deleted_by_dependent_stays_deleted() {
    let env = create_stacked_strands();
    env.get_main_checkout().commit_files(&[("README.md", "moved on\n")]);
    let main_checkout = env.get_main_checkout();
    let dependency_commit = env.resolve_revision("team/base");
    let assert_top_applied = |strategy: &str| {
        assert!(
            !main_checkout.has_path("src/scrap") && main_checkout.read_file("src/kept") == "2\n",
            "{strategy}"
        );
    };
    for base_strategy in STRATEGIES {
        assert_eq!(env.run_merge(&format!("--strategy {base_strategy}")), "base top");
        assert_top_applied(base_strategy);
        env.run_team("undo").assert_success();
        assert_eq!(env.run_merge(&format!("base --strategy {base_strategy}")), "base");
        for top_strategy in STRATEGIES {
            assert_eq!(env.run_merge(&format!("top --strategy {top_strategy}")), "top");
            assert_top_applied(top_strategy);
            assert_eq!(
                main_checkout.run_git(["rev-list", "main"]).contains(&dependency_commit),
                base_strategy == "merge",
                "main must contain the original commit of base only after a merge commit"
            );
            env.run_team("undo").assert_success();
        }
        env.run_team("undo").assert_success();
    }
}

#[test]
fn dependent_is_rejected_unless_dependency_lands_unchanged() {
    let env = create_stacked_strands();
    assert_eq!(env.run_merge("top"), "; top:dependency+base");
    env.get_main_checkout().commit_files(&[("src/scrap", "in the way\n")]);
    assert_eq!(env.run_merge("base top"), "; base:conflict; top:dependency+base");
    env.get_main_checkout().run_git(["reset", "-q", "--hard", "HEAD~"]);
    env.get_worktree("base").commit_files(&[("src/more", "more\n")]);
    env.run_team("merge base top")
        .assert_exit_code(1)
        .assert_stdout_contains("top depends on base, which has changed");
}

#[test]
fn kept_strand_continues_from_landed_commit() {
    for strategy in STRATEGIES {
        let env = TestEnv::with_counting_gate();
        env.create_strand_with_commit("a", &[("src/a", "1\n"), ("src/scrap", "x\n")]);
        env.get_main_checkout().commit_files(&[("README.md", "moved on\n")]);
        assert_eq!(env.run_merge(&format!("a --keep --strategy {strategy}")), "a");
        assert_eq!(env.query_strand_state("a"), "landed");
        assert_eq!(env.run_merge("a"), "");
        env.get_worktree("a").run_git(["rm", "-q", "src/scrap"]);
        env.get_worktree("a").commit_files(&[("src/a", "2\n")]);
        assert_eq!(env.run_merge(&format!("a --strategy {strategy}")), "a");
        assert!(
            !env.get_main_checkout().has_path("src/scrap")
                && env.get_main_checkout().read_file("src/a") == "2\n"
        );
    }
}

#[test]
fn rebase_rejects_merge_commit_with_own_changes() {
    let env = TestEnv::with_counting_gate();
    env.create_strand_with_commit("a", &[("src/a", "a\n")]);
    env.get_main_checkout().commit_files(&[("README.md", "moved on\n")]);
    env.get_worktree("a").run_git(["merge", "--no-commit", "main"]);
    env.get_worktree("a").commit_files(&[("src/in-the-merge", "x\n")]);
    env.run_team("merge a --strategy rebase")
        .assert_exit_code(1)
        .assert_stdout_contains("--strategy squash");
    assert_eq!(env.run_merge("a --strategy squash"), "a");
    assert!(env.get_main_checkout().has_path("src/in-the-merge"));
}

#[test]
fn identical_changes_land_without_conflict() {
    for strategy in STRATEGIES {
        let env = TestEnv::with_counting_gate();
        env.create_strand_with_commit("a", &[("src/a", "same\n")]);
        env.run_team("new b").assert_success();
        env.get_worktree("b")
            .run_shell("echo same > src/a; git add .; git commit -qm 'In other words'")
            .assert_success();
        assert_eq!(env.run_merge(&format!("--all --strategy {strategy}")), "a b");
        env.run_team("log a").assert_success().assert_stdout_contains("unit passed");
        env.run_team("undo").assert_success();
        assert_eq!(env.query_strand_status("b")["ahead"], 1);
    }
}

#[test]
fn merge_signs_commits_according_to_git_config() {
    let env = TestEnv::with_counting_gate();
    env.create_strand_with_commit("a", &[("src/a", "a\n")]);
    let main_checkout = env.get_main_checkout();
    let initial_tip = main_checkout.commit_files(&[("README.md", "moved on\n")]);
    main_checkout
        .run_shell("git config commit.gpgSign true; git config gpg.program signer")
        .assert_success();
    env.install_script("signer", "cat > /dev/null; echo no key >&2; exit 2");
    env.run_team("merge a").assert_exit_code(128).assert_stderr_contains("cannot sign");
    assert_eq!(env.resolve_revision("main"), initial_tip);
    assert_eq!(env.take_gate_run_count(), 0);
    env.install_script(
        "signer",
        "cat > /dev/null; printf '\\n[GNUPG:] SIG_CREATED D\\n' >&2
         printf -- '-----BEGIN PGP SIGNATURE-----\\n\\nmark\\n-----END PGP SIGNATURE-----\\n'",
    );
    for strategy in STRATEGIES {
        env.run_team(&format!("merge a --strategy {strategy}")).assert_success();
        assert!(
            main_checkout.run_git(["cat-file", "commit", "main"]).contains("gpgsig -----BEGIN")
        );
        env.run_team("undo").assert_success();
    }
}

#[test]
fn merge_uses_driver_from_git_config() {
    let env = TestEnv::with_counting_gate();
    env.get_main_checkout()
        .commit_files(&[(".gitattributes", "list merge=sorted\n"), ("list", "m\n")]);
    env.create_strand_with_commit("a", &[("list", "m\nz\n")]);
    env.create_strand_with_commit("b", &[("list", "m\na\n")]);
    assert_eq!(env.run_merge("--all --dry-run"), "a; b:conflict+a");
    env.get_main_checkout().run_git([
        "config",
        "merge.sorted.driver",
        "echo noise; sort -u -o %A %A %B",
    ]);
    assert_eq!(env.run_merge("--all"), "a b");
    assert_eq!(env.get_main_checkout().read_file("list"), "a\nm\nz\n");
}

#[test]
fn conflicting_lockfile_is_regenerated_before_gating() {
    let env = TestEnv::with_counting_gate();
    env.get_main_checkout()
        .commit_files(&[("Cargo.toml", "[workspace]\n"), ("Cargo.lock", "none\n")]);
    for name in ["a", "b"] {
        env.create_strand_with_commit(
            name,
            &[(&format!("{name}/Cargo.toml"), "[package]\n"), ("Cargo.lock", name)],
        );
    }
    env.create_strand_with_commit("bump", &[("Cargo.lock", "only the lockfile")]);
    env.run_team("merge a b --dry-run")
        .assert_exit_code(1)
        .assert_stdout_contains("needs cargo, which is not installed");
    env.install_script("cargo", "echo cannot resolve; exit 1");
    env.run_team("merge a b --dry-run")
        .assert_exit_code(1)
        .assert_stdout_contains("cannot resolve");
    env.install_script("cargo", "ls */Cargo.toml > Cargo.lock");
    for strategy in STRATEGIES {
        assert_eq!(env.run_merge(&format!("--all --strategy {strategy}")), "a b; bump:conflict+a");
        assert_eq!(env.get_main_checkout().read_file("Cargo.lock"), "a/Cargo.toml\nb/Cargo.toml\n");
        let evidence = &env.run_team("log b --json").assert_success().parse_json()["evidence"][0];
        assert_eq!(evidence["regenerated"][0], "Cargo.lock");
        assert_eq!(evidence["gated"], env.resolve_revision("main"));
        env.run_team("undo").assert_success();
    }
}

/// Replays every two-parent merge in the repository at the path `GIT_TEAM_REPLAY`.
#[test]
#[ignore = "needs a repository to replay"]
fn real_history_merges_match_git() {
    let source_repository =
        std::env::var("GIT_TEAM_REPLAY").expect("GIT_TEAM_REPLAY must be a repository path");
    let env = TestEnv::new();
    let main_checkout = env.get_main_checkout();
    main_checkout.run_git(["fetch", "-q", "--no-tags", &source_repository, "HEAD:refs/replay"]);
    let merge_list = main_checkout.run_git([
        "rev-list",
        "--parents",
        "--min-parents=2",
        "--max-parents=2",
        "refs/replay",
    ]);
    let mut clean_count = 0;
    let mut conflict_count = 0;
    let mut rejected_count = 0;
    let mut unrelated_count = 0;
    for line in merge_list.lines() {
        let [merge_commit, first_parent, second_parent] = line.split(' ').collect::<Vec<_>>()[..]
        else {
            panic!("{line}")
        };
        let git_output = main_checkout
            .run_shell(&format!("git merge-tree --write-tree {first_parent} {second_parent}"));
        if git_output.exit_code == Some(128) {
            unrelated_count += 1;
            continue;
        }
        main_checkout.run_git(["checkout", "-qfB", "main", first_parent]);
        env.run_team("new side --no-setup --grant '**' --may-remove-tests '**'").assert_success();
        env.get_worktree("side").run_git(["reset", "-q", "--hard", second_parent]);
        let merge_output = env.run_team("merge side --no-verify --json");
        let report = merge_output.parse_json();
        match (git_output.exit_code, report["rejected"][0]["reason"].as_str()) {
            (Some(0), None) => {
                merge_output.assert_success();
                assert_eq!(
                    env.resolve_revision("main^{tree}"),
                    git_output.stdout.trim(),
                    "{merge_commit}"
                );
                clean_count += 1;
            }
            (Some(1), Some("conflict")) => conflict_count += 1,
            (_, Some("contract")) => {
                println!("{merge_commit}: {}", report["rejected"][0]["message"]);
                rejected_count += 1;
            }
            _ => panic!(
                "{merge_commit}: git returned {git_output:?}, but git team returned {report}"
            ),
        }
        if report["landed"][0].is_null() {
            env.run_team("rm side --force").assert_success();
        }
    }
    println!(
        "{clean_count} clean, {conflict_count} conflicting, {unrelated_count} unrelated, \
         {rejected_count} rejected"
    );
    assert!(clean_count > 0 && rejected_count == 0);
}
