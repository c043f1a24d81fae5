//! Tests worktree creation, reset and fast-forward, and that worktree contents cannot hide changes.

use git_team::git::{FastForwardOutcome, GitOperation, Head, Repo};
use git_team::model::error::{CommandError, ErrorCode};
use git_team::model::strand::name::Branch;

use crate::support::env::TestEnv;
use crate::support::git_fixtures::{
    add_linked_worktree, list_git_status_paths, open_repo, parse_oid, paths_to_strings, rev_parse,
    write_git_snapshot,
};

fn create_project() -> (TestEnv, Repo) {
    let env =
        TestEnv::with_files(&[("a", "a\n"), ("d/b", "b\n"), (".gitignore", "*.log\nbuild/\n")]);
    let repo = open_repo(&env.get_main_checkout());
    (env, repo)
}

#[test]
fn concurrent_worktree_creation_allows_equal_directory_names() {
    let (env, repo) = create_project();
    let head = Head::Detached(repo.resolve_revision("HEAD").unwrap());
    let paths: Vec<_> = (0..16).map(|index| env.root.join(format!("{index}/same name"))).collect();
    std::thread::scope(|scope| {
        for path in &paths {
            let repo = repo.clone();
            let head = &head;
            scope.spawn(move || drop(repo.add_checkout(path, head).unwrap()));
        }
    });
    assert_eq!(env.get_main_checkout().run_git(["worktree", "list"]).lines().count(), 17);
    assert_eq!(
        env.get_main_checkout().run_shell("git worktree prune -nv").assert_success().stderr,
        ""
    );
    for path in &paths {
        assert_eq!(repo.find_checkout(path).unwrap().unwrap().list_dirty_paths().unwrap(), []);
    }
}

#[test]
fn failed_worktree_creation_has_no_side_effects() {
    let (env, repo) = create_project();
    let main = env.get_main_checkout();
    let path = env.root.join("new");
    let get_error_code =
        |path, head| CommandError::from_error(&repo.add_checkout(path, &head).unwrap_err()).code;
    assert_eq!(get_error_code(&path, Head::Branch(Branch::new("main"))), ErrorCode::BranchInUse);
    assert_eq!(
        get_error_code(&env.repo, Head::Detached(rev_parse(&main, "HEAD"))),
        ErrorCode::PathTaken
    );

    let head = parse_oid(main.commit_files(&[(".gitattributes", "d/b filter=broken\n")]));
    main.run_shell(
        "git config filter.broken.smudge false && git config filter.broken.required true",
    )
    .assert_success();
    assert!(open_repo(&main).add_checkout(&path, &Head::Detached(head)).is_err());
    assert!(!path.exists() && main.has_path("a"));
    assert_eq!(repo.list_registered_checkouts().unwrap().len(), 1);
}

#[test]
fn manually_deleted_worktree_can_be_recreated() {
    let (env, repo) = create_project();
    let (_, worktree) = add_linked_worktree(&env, &repo, "work");
    std::fs::remove_dir_all(&worktree.path).unwrap();
    assert!(repo.find_checkout(&worktree.path).unwrap().is_none());
    assert_eq!(
        (repo.list_checkouts().unwrap().len(), repo.list_registered_checkouts().unwrap().len()),
        (1, 2)
    );
    repo.add_checkout(&worktree.path, &Head::Branch(Branch::new("work"))).unwrap();
    assert_eq!(
        (list_git_status_paths(&worktree).len(), repo.list_registered_checkouts().unwrap().len()),
        (0, 2)
    );
}

#[test]
fn index_flags_and_replaced_git_file_do_not_hide_changes() {
    let (env, repo) = create_project();
    let (_, worktree) = add_linked_worktree(&env, &repo, "work");
    worktree
        .run_shell("git update-index --assume-unchanged a && git update-index --skip-worktree d/b")
        .assert_success();
    worktree.run_shell("echo edit > a && rm d/b && rm .git && git init -q").assert_success();
    let checkout = repo.find_checkout(&worktree.path).unwrap().unwrap();
    assert_eq!(paths_to_strings(checkout.list_dirty_paths().unwrap()), ["a", "d/b"]);
    let head = repo.resolve_revision("HEAD").unwrap();
    assert_eq!(repo.diff_trees(head, checkout.write_snapshot(&repo).unwrap()).unwrap().len(), 2);
    assert_eq!(paths_to_strings(checkout.reset_hard(head).unwrap()), ["a", "d/b"]);
    assert_eq!(worktree.run_git(["ls-files", "-v"]), "H .gitignore\nH a\nH d/b");
}

#[test]
fn untracked_cache_does_not_hide_changes() {
    let (env, repo) = create_project();
    let head = repo.resolve_revision("HEAD").unwrap();
    let (checkout, worktree) = add_linked_worktree(&env, &repo, "work");
    for (script, expected_paths) in [
        ("touch d/new", &["d/new"][..]),
        ("touch -r d ~/then && touch d/new && touch -r ~/then d", &["d/new"]),
        ("mv d ~/old && mkdir d && mv ~/old/b d && touch d/new", &["d/new"]),
        ("echo more > c && git add c && git mv -k c d/c && git rm -q --cached d/c", &["d/c"]),
        ("git update-index --add --cacheinfo 100644,$(git rev-parse :a),d/c", &["d/c"]),
        ("mv d e && ln -s e d", &["d", "d/b", "e/b"]),
    ] {
        worktree.run_shell(script).assert_success();
        assert_eq!(
            paths_to_strings(checkout.list_dirty_paths().unwrap()),
            expected_paths,
            "{script}"
        );
        checkout.reset_hard(head).unwrap();
    }
    worktree
        .run_shell("f=$(git rev-parse --git-path team-listings) && rm -f $f && mkdir $f")
        .assert_success();
    checkout.reset_hard(head).unwrap();
    worktree.run_shell("rmdir $(git rev-parse --git-path team-listings)").assert_success();
    checkout.reset_hard(head).unwrap();
    // Remove an index entry without changing the directory.
    worktree
        .run_shell("git update-index --add --cacheinfo 100644,$(git rev-parse :a),d/c")
        .assert_success();
    worktree.run_git(["update-index", "--force-remove", "d/b"]);
    assert_eq!(checkout.write_snapshot(&repo).unwrap(), repo.peel_to_tree(head).unwrap());
}

#[test]
fn snapshot_stores_nested_repository_as_files() {
    let (env, repo) = create_project();
    let (checkout, worktree) = add_linked_worktree(&env, &repo, "work");
    worktree.run_git(["init", "-q", "nested"]);
    env.get_directory(worktree.path.join("nested")).commit_files(&[("work", "precious")]);
    for script in ["true", "git add nested"] {
        worktree.run_shell(script).assert_success();
        assert_eq!(paths_to_strings(checkout.list_dirty_paths().unwrap()), ["nested/work"]);
        let tree = checkout.write_snapshot(&repo).unwrap();
        assert_eq!(worktree.run_git(["show", &format!("{tree}:nested/work")]), "precious");
    }
    checkout.reset_hard(rev_parse(&worktree, "HEAD")).unwrap();
    assert!(!worktree.has_path("nested"));
}

#[test]
fn submodule_scan_does_not_run_configured_commands() {
    let (env, repo) = create_project();
    let main = env.get_main_checkout();
    env.get_directory(&env.root).run_git(["init", "-q", "library"]);
    env.get_directory(env.root.join("library"))
        .commit_files(&[("x", "1\n"), (".gitattributes", "x filter=f")]);
    main.run_shell("git -c protocol.file.allow=always submodule -q add ../library sub")
        .assert_success();
    let checkout = repo.get_current_checkout().unwrap();
    assert_eq!(checkout.write_snapshot(&repo).unwrap(), write_git_snapshot(&main));
    main.commit_files(&[]);
    assert_eq!(checkout.list_dirty_paths().unwrap(), []);
    let (linked_checkout, worktree) = add_linked_worktree(&env, &repo, "work");
    assert_eq!(linked_checkout.list_dirty_paths().unwrap(), []);
    worktree.write_file("sub/stray", "");
    assert_eq!(paths_to_strings(linked_checkout.list_dirty_paths().unwrap()), ["sub"]);

    let submodule = env.get_directory(main.path.join("sub"));
    submodule.commit_files(&[("x", "2\n")]);
    assert_eq!(checkout.write_snapshot(&repo).unwrap(), write_git_snapshot(&main));
    main.commit_files(&[]);
    let marker_command = format!("echo > {}/ran", env.root.display());
    submodule.run_git(["config", "filter.f.clean", &marker_command]);
    submodule.run_git(["config", "core.fsmonitor", &marker_command]);
    submodule.write_file("x", "3\n");
    assert_eq!(paths_to_strings(checkout.list_dirty_paths().unwrap()), ["sub"]);
    assert!(!env.root.join("ran").exists());
}

#[test]
fn fsmonitor_is_skipped_for_index_flags_or_relative_hook_path() {
    let (env, repo) = create_project();
    let (_, worktree) = add_linked_worktree(&env, &repo, "work");
    let marker_path = env.root.join("asked");
    let hook = format!("echo > {}; printf 'token\\0/\\0'", marker_path.display());
    env.install_script("monitor", &hook);
    worktree
        .run_shell(r#"git config core.fsmonitor "$PATH/monitor" && git status && echo edit > a"#)
        .assert_success();
    worktree
        .run_shell("git init -q new && touch new/file && rm d/b && mkdir d/b && touch d/b/c")
        .assert_success();
    let is_monitor_queried = || {
        let _ = std::fs::remove_file(&marker_path);
        let checkout =
            open_repo(&env.get_main_checkout()).find_checkout(&worktree.path).unwrap().unwrap();
        assert_eq!(
            paths_to_strings(checkout.list_dirty_paths().unwrap()),
            ["a", "d/b", "d/b/c", "new/file"]
        );
        marker_path.exists()
    };
    assert!(is_monitor_queried());
    worktree.run_git(["update-index", "--skip-worktree", "a"]);
    assert!(!is_monitor_queried());
    worktree
        .run_shell(
            "git update-index --no-skip-worktree a && git config core.fsmonitor ../bin/monitor",
        )
        .assert_success();
    assert!(!is_monitor_queried());
}

#[test]
fn filter_runs_script_from_main_checkout() {
    let filter_script = "while read -r line; do echo \"clean $line\"; done";
    let env =
        TestEnv::with_files(&[("f.sh", filter_script), (".gitattributes", "*.txt filter=f\n")]);
    env.get_main_checkout().run_git(["config", "filter.f.clean", "/bin/sh f.sh"]);
    let repo = open_repo(&env.get_main_checkout());
    let (checkout, worktree) = add_linked_worktree(&env, &repo, "work");
    worktree.write_file("f.sh", "echo edited");
    worktree.write_file("new.txt", "text\n");
    let tree = checkout.write_snapshot(&repo).unwrap();
    assert_eq!(worktree.run_git(["show", &format!("{tree}:new.txt")]), "clean text");
}

#[test]
fn hard_reset_does_not_follow_symlinks_and_rejects_main_checkout() {
    let (env, repo) = create_project();
    let main = env.get_main_checkout();
    let (checkout, worktree) = add_linked_worktree(&env, &repo, "work");
    let first_commit = rev_parse(&main, "HEAD");
    checkout.reset_hard(parse_oid(main.commit_files(&[("e/c", "c\n")]))).unwrap();
    main.write_file("d/b", "the user's edit");
    worktree
        .run_shell("rm -r d e && ln -s ../repo/d d && ln -s ../repo/e e && ln -s ../repo other")
        .assert_success();
    worktree
        .run_shell("mkdir -p .venv hide && echo '*' > .venv/.gitignore && touch .venv/x hide/y")
        .assert_success();
    worktree.write_file("hide/.gitignore", "y\n");
    checkout.reset_hard(first_commit).unwrap();
    assert_eq!(
        (main.read_file("d/b"), main.read_file("e/c")),
        ("the user's edit".into(), "c\n".into())
    );
    assert_eq!(worktree.read_file("d/b"), "b\n");
    assert_eq!(
        ["e", "other", "hide", ".venv/x"].map(|path| worktree.has_path(path)),
        [false, false, false, true]
    );
    assert!(repo.get_current_checkout().unwrap().reset_hard(first_commit).is_err());
}

#[test]
fn ignored_directories_are_collapsed() {
    let (env, repo) = create_project();
    for path in ["build/x/y", "d/x.log", "logs/deep/x.log", "new/x.log", "new/kept"] {
        env.get_main_checkout().write_file(path, "");
    }
    let ignored = repo.get_current_checkout().unwrap().list_ignored_paths().unwrap();
    assert_eq!(paths_to_strings(ignored), ["build", "d/x.log", "logs", "new/x.log"]);
}

#[test]
fn fast_forward_preserves_local_changes_or_is_refused() {
    let (env, repo) = create_project();
    let main = env.get_main_checkout();
    let (_, worktree) = add_linked_worktree(&env, &repo, "work");
    worktree.write_file("x.log", "tracked");
    worktree.run_git(["add", "-f", "x.log"]);
    let old_commit = rev_parse(&main, "HEAD");
    let new_commit = parse_oid(worktree.commit_files(&[("a", "new\n")]));
    main.run_git(["config", "merge.autoStash", "true"]);
    let main_checkout = repo.get_current_checkout().unwrap();
    for (path, cleanup_script) in [("a", "git checkout a"), ("x.log", "rm x.log")] {
        main.write_file(path, "mine");
        let outcome = main_checkout.fast_forward(old_commit, new_commit).unwrap();
        assert!(
            matches!(&outcome, FastForwardOutcome::Rejected(reason) if reason.contains(path)),
            "{outcome:?}"
        );
        assert_eq!(main.read_file(path), "mine");
        main.run_shell(cleanup_script).assert_success();
    }
    main.run_shell("echo staged > d/b && git add d/b && echo unstaged > d/b").assert_success();
    assert_eq!(
        main_checkout.fast_forward(old_commit, new_commit).unwrap(),
        FastForwardOutcome::Completed
    );
    assert_eq!(main.run_git(["status", "--short"]), "MM d/b");
    assert_eq!(
        main_checkout.fast_forward(old_commit, new_commit).unwrap(),
        FastForwardOutcome::HeadMoved
    );
}

#[test]
fn in_progress_operation_and_conflicts_are_detected() {
    let (env, repo) = create_project();
    let (checkout, worktree) = add_linked_worktree(&env, &repo, "work");
    env.get_main_checkout().commit_files(&[("a", "theirs\n")]);
    worktree.commit_files(&[("a", "ours\n")]);
    let work_branch = Branch::new("work");
    for (subcommand, operation) in [
        ("merge", GitOperation::Merge),
        ("cherry-pick", GitOperation::CherryPick),
        ("revert", GitOperation::Revert),
        ("rebase", GitOperation::Rebase(Some(work_branch.clone()))),
    ] {
        worktree.run_shell(&format!("git {subcommand} main")).assert_exit_code(1);
        assert_eq!(checkout.detect_operation(), Some(operation));
        assert_eq!(
            repo.find_checkout_for_branch(&work_branch).unwrap().unwrap().path(),
            worktree.path
        );
        assert_eq!(paths_to_strings(checkout.list_dirty_paths().unwrap()), ["a"]);
        assert_eq!(checkout.write_snapshot(&repo).unwrap(), write_git_snapshot(&worktree));
        assert_eq!(
            CommandError::from_error(&checkout.write_staged_tree(&repo).unwrap_err()).code,
            ErrorCode::Unmerged
        );
        worktree.run_git([subcommand, "--abort"]);
    }
    worktree.run_git(["bisect", "start"]);
    assert_eq!(checkout.detect_operation(), Some(GitOperation::Bisect(Some(work_branch))));
}

#[test]
fn parallel_scan_finds_all_dirty_paths() {
    let (env, repo) = create_project();
    let main = env.get_main_checkout();
    let paths: Vec<_> = (0..150).map(|index| format!("wide/{index}/file")).collect();
    main.commit_files(&paths.iter().map(|path| (path.as_str(), "same")).collect::<Vec<_>>());
    let (checkout, worktree) = add_linked_worktree(&env, &repo, "work");
    for path in paths.iter().step_by(7) {
        worktree.write_file(path, "edit");
    }
    assert_eq!(
        paths_to_strings(checkout.list_dirty_paths().unwrap()),
        list_git_status_paths(&worktree)
    );
    assert_eq!(list_git_status_paths(&worktree).len(), 22);
}
