//! Tests the whole git layer in each supported repository layout.

use git_team::git::{
    ExpectedRef, FastForwardOutcome, Head, MergeOutcome, NewCommit, RefUpdate, Repo,
};
use git_team::model::error::CommandError;
use git_team::model::files::FileReader;
use git_team::model::strand::name::Branch;

use crate::support::env::{TestDirectory, TestEnv};
use crate::support::git_fixtures::{
    add_linked_worktree, list_git_status_paths, open_repo, paths_to_strings, rev_parse,
    write_git_snapshot,
};

const NUMBERED_LINES: &str = "1\n2\n3\n4\n5\n6\n7\n8\n";

fn commit_sample_files(directory: &TestDirectory) {
    directory.commit_files(&[("src/a.txt", "first\n"), ("docs/b.txt", "b\n")]);
    directory.commit_files(&[("src/a.txt", NUMBERED_LINES)]);
}

/// Creates a repository with `git init OPTIONS`. Returns `None` if the installed git rejects
/// `options`.
fn init_repository<'a>(env: &'a TestEnv, options: &str) -> Option<TestDirectory<'a>> {
    let output =
        env.get_directory(&env.root).run_shell(&format!("git init -q {options} 'my répo'"));
    if output.exit_code != Some(0) {
        return None;
    }
    let directory = env.get_directory(env.root.join("my répo"));
    commit_sample_files(&directory);
    Some(directory)
}

fn clone_repository<'a>(env: &'a TestEnv, options: &str) -> TestDirectory<'a> {
    commit_sample_files(&env.get_main_checkout());
    env.get_main_checkout().run_git(["config", "uploadpack.allowFilter", "true"]);
    env.get_directory(&env.root)
        .run_shell(&format!("git clone -q {options} \"file://$PWD/repo\" clone"))
        .assert_success();
    env.get_directory(env.root.join("clone"))
}

/// Edits one file in two strands, merges them in memory, checks out the result and lands it.
fn land_two_strands(env: &TestEnv, main: &TestDirectory) {
    let repo = open_repo(main);
    let target = Branch::new("main");
    assert_eq!(repo.main_dir(), main.path);
    assert_eq!(repo.read_head().unwrap(), Head::Branch(target.clone()));
    let base = repo.resolve_revision("main").unwrap();
    let write_commit = |repo: &Repo, tree, parents| {
        let new_commit =
            NewCommit { tree, parents, message: "Work".into(), author: None, is_public: true };
        repo.write_commit(&new_commit).unwrap()
    };
    let update_branch = |branch: &str, expected_old, new_tip| {
        let name = Branch::new(branch).to_ref();
        repo.update_refs(
            &[RefUpdate { name, expected: expected_old, new_id: Some(new_tip) }],
            "test",
        )
        .unwrap()
    };

    let [first_tip, second_tip] = [("one", "1"), ("two", "8")].map(|(name, line)| {
        let (checkout, directory) = add_linked_worktree(env, &repo, name);
        assert_eq!(checkout.list_dirty_paths().unwrap(), []);
        assert_eq!(list_git_status_paths(&directory), [""; 0]);
        directory.write_file("src/a.txt", directory.read_file("src/a.txt").replace(line, name));
        directory.write_file(&format!("src/{name}"), name);
        directory.run_git(["add", "src/a.txt"]);
        assert_eq!(
            paths_to_strings(checkout.list_dirty_paths().unwrap()),
            list_git_status_paths(&directory)
        );
        let tree = checkout.write_snapshot(&repo).unwrap();
        assert_eq!(tree, write_git_snapshot(&directory));
        let tip = write_commit(&repo, tree, vec![base]);
        assert!(
            !update_branch(name, ExpectedRef::Absent, base)
                && !update_branch(name, ExpectedRef::Equals(tip), tip)
        );
        assert!(update_branch(name, ExpectedRef::Equals(base), tip));
        checkout.reset_index(tip).unwrap();
        assert_eq!(list_git_status_paths(&directory), [""; 0]);
        assert_eq!(checkout.detect_operation(), None);

        let worktree_repo = Repo::open_isolated(&directory.path).unwrap();
        assert_eq!(
            (worktree_repo.common_dir(), worktree_repo.main_dir()),
            (repo.common_dir(), repo.main_dir())
        );
        assert_eq!(worktree_repo.resolve_revision("HEAD").unwrap(), tip);
        tip
    });
    assert_eq!(repo.list_refs("refs/heads/t").unwrap(), [("refs/heads/two".into(), second_tip)]);
    assert_eq!(repo.list_commits(first_tip, &[base]).unwrap(), [first_tip]);
    assert_eq!(repo.diff_trees(base, first_tip).unwrap().len(), 2);

    let memory_repo = repo.with_memory_store();
    let MergeOutcome::Clean(tree) = memory_repo.merge_commits(first_tip, second_tip).unwrap()
    else {
        panic!("conflict")
    };
    let merge_commit = write_commit(&memory_repo, tree, vec![first_tip, second_tip]);
    assert!(!repo.has_object(merge_commit));
    memory_repo.persist_objects().unwrap();

    let gate_checkout = repo.add_checkout(&env.root.join("gate"), &Head::Detached(base)).unwrap();
    assert_eq!(
        paths_to_strings(gate_checkout.reset_hard(merge_commit).unwrap()),
        ["src/a.txt", "src/one", "src/two"]
    );
    gate_checkout.set_head(&Head::Detached(merge_commit)).unwrap();
    let gate_directory = env.get_directory(gate_checkout.path());
    assert_eq!(
        (rev_parse(&gate_directory, "HEAD"), list_git_status_paths(&gate_directory)),
        (merge_commit, vec![])
    );
    assert!(gate_directory.has_path("docs/b.txt"));
    gate_checkout.unregister().unwrap();

    match repo.find_checkout_for_branch(&target).unwrap() {
        Some(main_checkout) => assert_eq!(
            main_checkout.fast_forward(base, merge_commit).unwrap(),
            FastForwardOutcome::Completed
        ),
        None => assert!(update_branch("main", ExpectedRef::Equals(base), merge_commit)),
    }
    assert_eq!(main.run_git(["show", "main:src/a.txt"]), "one\n2\n3\n4\n5\n6\n7\ntwo");
    assert_eq!(
        repo.list_checkouts().unwrap().len(),
        main.run_git(["worktree", "list"]).matches('[').count()
    );
    main.run_git(["fsck", "--strict"]);
}

#[test]
fn strands_land_in_default_layout() {
    let env = TestEnv::new();
    land_two_strands(&env, &init_repository(&env, "").unwrap());
}

#[test]
fn strands_land_with_sha256_objects() {
    let env = TestEnv::new();
    land_two_strands(&env, &init_repository(&env, "--object-format=sha256").unwrap());
}

#[test]
fn strands_land_with_reftable() {
    let env = TestEnv::new();
    let Some(main) = init_repository(&env, "--ref-format=reftable") else {
        return eprintln!("skipped: this git has no reftable");
    };
    land_two_strands(&env, &main);
}

#[test]
fn strands_land_with_separate_git_dir() {
    let env = TestEnv::new();
    let main = init_repository(&env, "--separate-git-dir=elsewhere").unwrap();
    main.run_git(["config", "core.worktree", main.path.to_str().unwrap()]);
    land_two_strands(&env, &main);
}

#[test]
fn strands_land_in_bare_repository() {
    let env = TestEnv::new();
    land_two_strands(&env, &clone_repository(&env, "--bare"));
}

#[test]
fn strands_land_with_autocrlf() {
    let env = TestEnv::new();
    land_two_strands(&env, &clone_repository(&env, "-c core.autocrlf=true"));
    assert_eq!(env.get_directory(env.root.join("one")).read_file("docs/b.txt"), "b\r\n");
}

#[test]
fn strands_land_in_shallow_clone() {
    let env = TestEnv::new();
    let main = clone_repository(&env, "--depth=1");
    let repo = open_repo(&main);
    let boundary_commit = rev_parse(&main, "HEAD");
    assert!(repo.is_shallow());
    assert_eq!(repo.list_commits(boundary_commit, &[]).unwrap(), [boundary_commit]);

    let parent_commit = rev_parse(&env.get_main_checkout(), "HEAD^");
    env.get_main_checkout().run_git(["branch", "old", "HEAD^"]);
    main.run_git(["fetch", "-q", "origin", "old"]);
    assert_eq!(repo.find_merge_base(boundary_commit, parent_commit).unwrap(), None);
    let error =
        CommandError::from_error(&repo.merge_commits(boundary_commit, parent_commit).unwrap_err());
    assert_eq!(error.hint.unwrap(), "git fetch --unshallow");
    land_two_strands(&env, &main);
}

#[test]
fn strands_land_in_partial_clones() {
    for filter in ["blob:none", "tree:0"] {
        let env = TestEnv::new();
        let main = clone_repository(&env, &format!("--bare --filter={filter}"));
        let repo = open_repo(&main);
        let first_commit = rev_parse(&main, "HEAD^");
        assert!(!repo.has_object(rev_parse(&env.get_main_checkout(), "HEAD^:src/a.txt")));
        assert_eq!(
            repo.open_tree(first_commit).unwrap().read_file("src/a.txt").unwrap().unwrap(),
            b"first\n"
        );
        land_two_strands(&env, &main);
    }
}

#[test]
fn strands_land_with_sparse_checkout() {
    for options in ["--no-cone /src/", "--cone src", "--cone --sparse-index src"] {
        let env = TestEnv::new();
        let main = init_repository(&env, "").unwrap();
        main.run_shell(&format!("git sparse-checkout set {options}")).assert_success();
        let repo = open_repo(&main);
        let head_tree = rev_parse(&main, "HEAD^{tree}");
        let main_checkout = repo.get_current_checkout().unwrap();
        assert_eq!(
            (
                main_checkout.list_dirty_paths().unwrap(),
                main_checkout.write_snapshot(&repo).unwrap()
            ),
            (vec![], head_tree)
        );
        land_two_strands(&env, &main);
        assert!(!env.root.join("one/docs").exists(), "{options}");
    }
}

#[test]
fn unknown_repository_extension_is_rejected() {
    let env = TestEnv::with_files(&[("a", "")]);
    let script = "git config core.repositoryFormatVersion 1 && git config extensions.future yes";
    env.get_main_checkout().run_shell(script).assert_success();
    let error = Repo::open_isolated(&env.repo).err().unwrap();
    assert!(format!("{error:#}").contains("future"), "{error:#}");
}
