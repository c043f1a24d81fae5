//! Tests refs, configuration, commits and merges in cases that random repositories do not cover.

use git_team::git::{ExpectedRef, Head, MergeOutcome, NewCommit, RefUpdate, Repo};
use git_team::model::change::FileMode;
use git_team::model::error::{CommandError, ErrorCode, Exit};
use git_team::model::files::FileReader;
use git_team::model::oid::Oid;
use git_team::model::strand::name::Branch;

use crate::support::env::{TestDirectory, TestEnv};
use crate::support::git_fixtures::{open_repo, parse_oid, paths_to_strings, rev_parse};

fn get_error_code<T>(result: anyhow::Result<T>) -> ErrorCode {
    CommandError::from_error(&result.err().expect("expected an error")).code
}

fn build_ref_update(name: &str, expected_old: ExpectedRef, new_target: Option<Oid>) -> RefUpdate {
    RefUpdate { name: name.into(), expected: expected_old, new_id: new_target }
}

/// Creates two sibling commits on top of HEAD, one for each of `file_sets`.
fn create_divergent_commits(
    directory: &TestDirectory,
    file_sets: [&[(&str, &str)]; 2],
) -> [Oid; 2] {
    let base = directory.run_git(["rev-parse", "HEAD"]);
    file_sets.map(|files| {
        directory.run_git(["reset", "-q", "--hard", &base]);
        parse_oid(directory.commit_files(files))
    })
}

#[test]
fn open_outside_repository_suggests_git_init() {
    let env = TestEnv::new();
    let error =
        CommandError::from_error(&Repo::open_isolated(&env.root.join("tmp")).err().unwrap());
    assert_eq!((error.exit, error.code), (Exit::Fatal, ErrorCode::NotARepository));
    assert!(error.hint.unwrap().contains("git init"));
    assert_eq!(
        open_repo(&env.get_main_checkout()).read_head().unwrap(),
        Head::Unborn(Branch::new("main"))
    );
}

#[test]
fn config_is_listed_in_order_and_last_value_wins() {
    let env = TestEnv::new();
    let extra_config = "[team]\nAgent = a\nbare\n[team \"Models\"]\nx = 1\n[team]\nagent = b\n";
    env.get_main_checkout()
        .write_file(".git/config", env.get_main_checkout().read_file(".git/config") + extra_config);
    let repo = open_repo(&env.get_main_checkout());
    let entries: Vec<_> = repo
        .get_config_section("team")
        .iter()
        .map(|(key, value)| format!("{key}={value}"))
        .collect();
    assert_eq!(entries, ["team.agent=a", "team.bare=true", "team.Models.x=1", "team.agent=b"]);
    assert_eq!(repo.get_config_value("team.agent").unwrap(), "b");
    assert_eq!(repo.get_config_value("team.none"), None);
}

#[test]
fn command_honors_git_dir_and_config_options() {
    let env = TestEnv::with_policy("no_gates = true\n");
    let outside_directory = env.get_directory(env.root.join("tmp"));
    outside_directory.run_team("status").assert_exit_code(128).assert_stderr_contains("git init");
    let git_command = r#"git --git-dir ../repo/.git -c "team.worktree.root=$PWD/it's here""#;
    outside_directory.run_shell(&format!("{git_command} team new api")).assert_success();
    assert!(outside_directory.has_path("it's here/api/README.md"));
}

#[test]
fn resolve_rejects_ambiguous_and_unknown_revisions() {
    let env = TestEnv::with_files(&[("a", "1")]);
    let main = env.get_main_checkout();
    let first_commit = rev_parse(&main, "HEAD");
    let second_commit = parse_oid(main.commit_files(&[("a", "2")]));
    main.run_shell("git tag main HEAD^ && git tag refs/heads/ghost && git tag -am v1 v1")
        .assert_success();
    main.run_git(["replace", &first_commit.to_string(), "v1^{commit}"]);
    let repo = open_repo(&main);
    assert_eq!(get_error_code(repo.resolve_revision("main~0")), ErrorCode::AmbiguousRevision);
    for revision in ["nothing", "refs/heads/ghost", "HEAD:a", "--all", "v1..HEAD", ""] {
        assert_eq!(
            get_error_code(repo.resolve_revision(revision)),
            ErrorCode::UnknownRevision,
            "{revision}"
        );
    }
    assert_eq!(repo.find_branch_tip(&Branch::new("ghost")).unwrap(), None);
    assert_eq!(repo.find_branch_tip(&Branch::new("main")).unwrap(), Some(second_commit));
    assert_eq!(repo.resolve_revision("v1").unwrap(), second_commit);
    assert_eq!(repo.resolve_revision(&first_commit.to_short_hex()).unwrap(), first_commit);
    assert_eq!(repo.open_tree(first_commit).unwrap().read_file("a").unwrap().unwrap(), b"1");
}

#[test]
fn branch_does_not_shadow_worktree_head() {
    let env = TestEnv::with_files(&[("a", "1")]);
    let main = env.get_main_checkout();
    main.run_git(["worktree", "add", "-q", "--detach", "../other"]);
    let first_commit = rev_parse(&main, "HEAD");
    let second_commit = parse_oid(main.commit_files(&[("a", "2")]));
    main.run_shell("git branch main-worktree/HEAD HEAD^ && git branch worktrees/other/HEAD HEAD")
        .assert_success();
    assert_eq!(open_repo(&main).resolve_revision("main-worktree/HEAD").unwrap(), second_commit);
    assert_eq!(open_repo(&main).resolve_revision("worktrees/other/HEAD").unwrap(), first_commit);
    main.run_shell(
        "git update-ref refs/remotes/o/x HEAD^ && git symbolic-ref HEAD refs/remotes/o/x",
    )
    .assert_success();
    assert_eq!(open_repo(&main).resolve_revision("HEAD").unwrap(), first_commit);
}

#[test]
fn ref_updates_are_atomic_and_creation_is_exclusive() {
    let env = TestEnv::with_files(&[("a", "1")]);
    let main = env.get_main_checkout();
    let repo = open_repo(&main);
    let head = rev_parse(&main, "HEAD");
    let create_updates = [build_ref_update("refs/heads/team/a", ExpectedRef::Absent, Some(head))];
    let success_count = std::thread::scope(|scope| {
        let spawn_update =
            |repo: Repo| scope.spawn(|| { repo }.update_refs(&create_updates, "race").unwrap());
        let threads = [(); 8].map(|()| spawn_update(repo.clone()));
        threads.into_iter().map(|thread| usize::from(thread.join().unwrap())).sum::<usize>()
    });
    assert_eq!(success_count, 1);

    main.run_git(["pack-refs", "--all"]);
    let delete_update = build_ref_update("refs/heads/team/a", ExpectedRef::Equals(head), None);
    let stale_update = build_ref_update("refs/heads/main", ExpectedRef::Absent, Some(head));
    assert!(!repo.update_refs(&[delete_update.clone(), stale_update], "test").unwrap());
    assert_eq!(rev_parse(&main, "team/a"), head);
    for conflicting_name in ["refs/heads/team", "refs/heads/main/x"] {
        let result = repo.update_refs(
            &[build_ref_update(conflicting_name, ExpectedRef::Absent, Some(head))],
            "test",
        );
        assert_eq!(get_error_code(result), ErrorCode::RefClash);
    }
    let noop_update = build_ref_update("refs/team/never-was", ExpectedRef::Any, None);
    assert!(repo.update_refs(&[delete_update, noop_update], "test").unwrap());
    assert_eq!(main.run_git(["for-each-ref", "--format=%(refname)"]), "refs/heads/main");
    assert_eq!(repo.list_refs("refs/team/").unwrap(), []);
}

#[test]
fn only_stale_locks_from_killed_update_are_removed() {
    let env = TestEnv::with_files(&[("a", "1")]);
    let main = env.get_main_checkout();
    let repo = open_repo(&main);
    let head = rev_parse(&main, "HEAD");
    main.write_file(".git/team/refs.pending", "refs/heads/ours\nrefs/heads/older\n");
    main.run_shell(
        "cd .git/refs/heads && touch ours.lock unnamed.lock && touch -t 200001010000 older.lock",
    )
    .assert_success();
    assert!(
        repo.update_refs(
            &[build_ref_update("refs/heads/ours", ExpectedRef::Absent, Some(head))],
            ""
        )
        .unwrap()
    );
    assert_eq!(
        main.run_shell("ls .git/refs/heads").stdout,
        "main\nolder.lock\nours\nunnamed.lock\n"
    );
}

#[test]
fn only_public_commits_require_identity_and_are_signed() {
    let env = TestEnv::with_files(&[("a", "1")]);
    let main = env.get_main_checkout();
    let write_commit = |repo: &Repo, is_public| {
        let tree = repo.get_empty_tree_id();
        let message = "Subject".into();
        repo.write_commit(&NewCommit { tree, parents: vec![], message, author: None, is_public })
    };
    let anonymous_repo = Repo::open_isolated(&main.path).unwrap();
    assert_eq!(get_error_code(write_commit(&anonymous_repo, true)), ErrorCode::NoIdentity);
    assert_eq!(
        anonymous_repo.read_commit(write_commit(&anonymous_repo, false).unwrap()).unwrap().message,
        "Subject\n"
    );

    let signature = "-----BEGIN PGP SIGNATURE-----\n\nsigned\n-----END PGP SIGNATURE-----";
    let status_command = r"printf '\n[GNUPG:] SIG_CREATED \n' >&2";
    env.install_script(
        "signer",
        &format!("while read -r _; do :; done; {status_command}; echo '{signature}'"),
    );
    main.run_shell(r#"git config commit.gpgSign true && git config gpg.program "$PATH/signer""#)
        .assert_success();
    let repo = open_repo(&main);
    let is_signed = |is_public| {
        let id = write_commit(&repo, is_public).unwrap().to_string();
        main.run_git(["cat-file", "commit", &id]).contains("gpgsig -----BEGIN")
    };
    assert!(is_signed(true) && !is_signed(false));
    env.install_script("signer", "exit 1");
    assert_eq!(get_error_code(write_commit(&repo, true)), ErrorCode::CannotSign);
}

#[test]
fn trees_are_read_and_edited_by_path() {
    let env = TestEnv::with_files(&[("d/x", "x"), ("d.txt", ""), ("f", "f")]);
    let repo = open_repo(&env.get_main_checkout());
    let file = Some((FileMode::Executable, repo.write_blob(b"new").unwrap()));
    let edits = [("d", file), ("d/x", None), ("f/y", file), ("f", None), ("no/such", None)];
    let tree = repo.edit_tree(
        repo.resolve_revision("HEAD").unwrap(),
        edits.map(|(path, entry)| (path.into(), entry)),
    );
    let files = repo.open_tree(tree.unwrap()).unwrap();
    let paths = files.list_entries().unwrap().into_iter().map(|entry| entry.path).collect();
    assert_eq!(paths_to_strings(paths), ["d", "d.txt", "f/y"]);
    assert_eq!(files.list_directory("").unwrap(), ["d", "d.txt", "f"]);
    assert_eq!((files.read_file("f").unwrap(), files.exists("f").unwrap()), (None, true));
    assert_eq!(
        repo.read_blob_size(files.find_entry(&"f/y".into()).unwrap().unwrap().id).unwrap(),
        3
    );
    assert!(repo.edit_tree(repo.get_empty_tree_id(), [("a/.git/config".into(), file)]).is_err());
}

#[test]
fn merge_conflict_lists_paths_and_writes_markers() {
    let env = TestEnv::with_files(&[("a", "base\n"), ("b", "")]);
    let file_sets: [&[_]; 2] = [&[("a", "left\n"), ("x", "")], &[("a", "right\n"), ("x/y", "")]];
    let [ours, theirs] = create_divergent_commits(&env.get_main_checkout(), file_sets);
    let repo = open_repo(&env.get_main_checkout());
    let MergeOutcome::Conflict { paths, tree } = repo.merge_commits(ours, theirs).unwrap() else {
        panic!("expected a merge conflict");
    };
    assert_eq!(paths_to_strings(paths)[..2], ["a", "x"]);
    let text = repo.open_tree(tree).unwrap().read_file("a").unwrap().unwrap();
    assert_eq!(text, b"<<<<<<< ours\nleft\n=======\nright\n>>>>>>> theirs\n");
}

#[test]
fn multiple_merge_bases_are_merged_recursively() {
    let env = TestEnv::with_files(&[("a", "0\n"), ("b", "0\n")]);
    let main = env.get_main_checkout();
    let [left_commit, right_commit] =
        create_divergent_commits(&main, [&[("a", "1\n")], &[("b", "1\n")]]);
    let [ours, theirs] = [(left_commit, right_commit, "a"), (right_commit, left_commit, "b")].map(
        |(start_commit, other_commit, file)| {
            main.run_shell(&format!(
                "git reset -q --hard {start_commit} && git merge -q --no-edit {other_commit}"
            ))
            .assert_success();
            parse_oid(main.commit_files(&[(file, "2\n")]))
        },
    );
    let repo = open_repo(&main);
    let MergeOutcome::Clean(tree) = repo.merge_commits(ours, theirs).unwrap() else {
        panic!("conflict")
    };
    assert_eq!(
        main.run_shell(&format!("git show {tree}:a {tree}:b")).assert_success().stdout,
        "2\n2\n"
    );
}

#[test]
fn merge_drivers_use_ours_side_attributes_and_can_be_disabled() {
    let env = TestEnv::new();
    env.get_directory(&env.root).run_git(["init", "-q", "with space"]);
    let main = env.get_directory(env.root.join("with space"));
    let script = "echo ran >> .git/ran; echo driven > \"$1\"";
    main.commit_files(&[
        ("d/.gitattributes", "a merge=mine\n"),
        ("d/a", "0\n"),
        ("b", "0\n"),
        ("m", script),
    ]);
    main.run_git(["config", "merge.mine.driver", "/bin/sh ./m %A"]);
    let [ours, theirs] = create_divergent_commits(&main, [&[("d/a", "1\n")], &[("d/a", "2\n")]]);
    let repo = open_repo(&main);
    let predicted_merge = repo.without_drivers().merge_commits(ours, theirs).unwrap();
    assert!(matches!(predicted_merge, MergeOutcome::Conflict { .. }) && !main.has_path(".git/ran"));
    let MergeOutcome::Clean(tree) = repo.merge_commits(ours, theirs).unwrap() else {
        panic!("conflict")
    };
    assert_eq!(main.run_git(["show", &format!("{tree}:d/a")]), "driven");

    let union_attributes = (".gitattributes", "b merge=union\n");
    let [ours, theirs] =
        create_divergent_commits(&main, [&[("b", "1\n")], &[("b", "2\n"), union_attributes]]);
    assert!(matches!(repo.merge_commits(ours, theirs).unwrap(), MergeOutcome::Conflict { .. }));
}
