//! Compares the git layer with git itself on seeded random repositories.

use std::collections::{BTreeSet, HashMap};
use std::os::unix::fs::MetadataExt;

use git_team::git::{Head, MergeOutcome, NewCommit};
use git_team::model::change::Change;
use git_team::model::oid::Oid;

use crate::support::env::{TestDirectory, TestEnv};
use crate::support::git_fixtures::{
    RandomEditor, add_linked_worktree, list_git_status_paths, list_paths_recursively, open_repo,
    parse_oid, paths_to_strings, rev_parse, write_git_snapshot,
};

const SEED_COUNT: u64 = 25;

fn commit_random_edits(
    directory: &TestDirectory,
    editor: &mut RandomEditor,
    count: usize,
) -> String {
    editor.apply_edits(directory, count);
    directory
        .run_shell("git add -Af && git commit -q --allow-empty -m edit && git rev-parse HEAD")
        .assert_success()
        .stdout
}

#[test]
fn merge_matches_git_merge_tree() {
    let env = TestEnv::with_files(&[(".keep", "")]);
    if env.get_main_checkout().run_shell("git merge-tree --write-tree HEAD HEAD").exit_code
        != Some(0)
    {
        return eprintln!("skipped: this git cannot merge without a checkout");
    }
    let main_checkout = env.get_main_checkout();
    let mut outcome_counts = [0, 0];
    let repo = open_repo(&main_checkout);
    for seed in 0..SEED_COUNT {
        let mut editor = RandomEditor::new(seed);
        let base = commit_random_edits(&main_checkout, &mut editor, 12);
        let mut branch_tips = Vec::new();
        for _ in 0..4 {
            main_checkout.run_git(["reset", "-q", "--hard", base.trim()]);
            branch_tips.push(parse_oid(commit_random_edits(&main_checkout, &mut editor, 3)));
        }
        let pairs = branch_tips
            .iter()
            .flat_map(|ours| branch_tips.iter().map(move |theirs| (*ours, *theirs)));
        for (ours, theirs) in pairs.filter(|(ours, theirs)| ours != theirs) {
            let git_output =
                main_checkout.run_shell(&format!("git merge-tree --write-tree {ours} {theirs}"));
            let merge_result = repo.with_memory_store().merge_commits(ours, theirs).unwrap();
            match git_output.exit_code {
                Some(0) => assert_eq!(
                    merge_result,
                    MergeOutcome::Clean(parse_oid(&git_output.stdout)),
                    "seed {seed}"
                ),
                Some(1) => {
                    assert!(matches!(merge_result, MergeOutcome::Conflict { .. }), "seed {seed}")
                }
                // git aborts on some combinations of renames, which leaves no expected result.
                _ => continue,
            }
            outcome_counts[usize::from(git_output.exit_code == Some(0))] += 1;
        }
    }
    assert!(
        outcome_counts.iter().all(|count| *count > 20),
        "too few conflicting or clean merges: {outcome_counts:?}"
    );
}

#[test]
fn diff_matches_git_diff_tree() {
    let env = TestEnv::with_files(&[(".keep", "")]);
    let main_checkout = env.get_main_checkout();
    let repo = open_repo(&main_checkout);
    let format_change = |change: &Change| match change {
        Change::Added(new_entry) => format!("A\t{}", new_entry.path),
        Change::Deleted(old_entry) => format!("D\t{}", old_entry.path),
        Change::Modified { new: new_entry, .. } => format!("M\t{}", new_entry.path),
        Change::Renamed { old: old_entry, new: new_entry } => {
            format!("R\t{}\t{}", old_entry.path, new_entry.path)
        }
    };
    let mut old_commit =
        parse_oid(commit_random_edits(&main_checkout, &mut RandomEditor::new(u64::MAX), 20));
    for seed in 0..SEED_COUNT {
        let new_commit =
            parse_oid(commit_random_edits(&main_checkout, &mut RandomEditor::new(seed), 8));
        for (flag, changes) in [
            ("-M", repo.diff_trees(old_commit, new_commit)),
            ("", repo.diff_trees_without_renames(old_commit, new_commit)),
        ] {
            let diff_command =
                format!("git -c core.quotePath=false diff-tree -r --name-status {flag}");
            let git_output = main_checkout
                .run_shell(&format!(
                    "{diff_command} {old_commit} {new_commit} | sed 's/^R[0-9]*/R/; s/^T/M/'"
                ))
                .assert_success();
            let changes = changes.unwrap();
            assert!(changes.is_sorted_by_key(Change::get_path));
            let diff_lines: BTreeSet<_> = changes.iter().map(format_change).collect();
            assert_eq!(
                diff_lines,
                git_output.stdout.lines().map(Into::into).collect(),
                "seed {seed}"
            );
        }
        old_commit = new_commit;
    }
}

#[test]
fn history_queries_match_git_with_equal_commit_dates() {
    let env = TestEnv::with_files(&[("a", "")]);
    let main_checkout = env.get_main_checkout();
    let repo = open_repo(&main_checkout);
    let mut rng = fastrand::Rng::with_seed(1);
    let mut commits = vec![rev_parse(&main_checkout, "HEAD")];
    for index in 0..200 {
        let recent_commits = &commits[commits.len().saturating_sub(6)..];
        let parent_count = rng.usize(1..=2);
        let parents = rng.choose_multiple(recent_commits.iter().copied(), parent_count);
        let tree = repo.get_empty_tree_id();
        let message = index.to_string();
        let new_commit = NewCommit { tree, parents, message, author: None, is_public: false };
        commits.push(repo.write_commit(&new_commit).unwrap());
    }
    let list_commits = |script: String| -> BTreeSet<_> {
        main_checkout.run_shell(&script).stdout.lines().map(parse_oid).collect()
    };
    let ancestors: HashMap<_, _> =
        commits.iter().map(|id| (*id, list_commits(format!("git rev-list {id}")))).collect();
    for _ in 0..1500 {
        let [first_commit, second_commit, third_commit] =
            [(); 3].map(|()| commits[rng.usize(..commits.len())]);
        let common_ancestors = &ancestors[&first_commit] & &ancestors[&second_commit];
        let is_merge_base = |id: &&Oid| {
            !common_ancestors
                .iter()
                .any(|other_id| other_id != *id && ancestors[other_id].contains(id))
        };
        let merge_bases: BTreeSet<_> =
            common_ancestors.iter().filter(is_merge_base).copied().collect();
        assert_eq!(
            repo.find_merge_bases(first_commit, second_commit)
                .unwrap()
                .into_iter()
                .collect::<BTreeSet<_>>(),
            merge_bases
        );
        assert_eq!(
            repo.is_ancestor(first_commit, second_commit).unwrap(),
            merge_bases.contains(&first_commit)
        );

        let range_commits =
            repo.list_commits(first_commit, &[second_commit, third_commit]).unwrap();
        let expected =
            &(&ancestors[&first_commit] - &ancestors[&second_commit]) - &ancestors[&third_commit];
        assert_eq!(range_commits.iter().copied().collect::<BTreeSet<_>>(), expected);
        for (index, id) in range_commits.iter().enumerate() {
            assert!(
                repo.read_commit(*id)
                    .unwrap()
                    .parents
                    .iter()
                    .all(|parent| !range_commits[index..].contains(parent))
            );
        }
    }
}

#[test]
fn dirty_paths_and_snapshots_match_git() {
    let env = TestEnv::with_files(&[(".gitignore", "*.log\n!b/x.log\n/a-b/\n")]);
    commit_random_edits(&env.get_main_checkout(), &mut RandomEditor::new(u64::MAX), 25);
    let repo = open_repo(&env.get_main_checkout());
    let (checkout, directory) = add_linked_worktree(&env, &repo, "work");
    let read_index = || std::fs::read(checkout.git_dir().join("index")).unwrap();
    for seed in 0..SEED_COUNT {
        let mut editor = RandomEditor::new(seed);
        editor.apply_edits(&directory, 3);
        match seed % 5 {
            0 => drop(directory.run_shell("git add -A").assert_success()),
            1 => drop(directory.run_shell("git add -u && git add -N .").assert_success()),
            2 => drop(
                directory
                    .run_shell("git add -A && git commit -q --allow-empty -m work")
                    .assert_success(),
            ),
            _ => {}
        }
        editor.apply_edits(&directory, 2);
        let index_before = read_index();
        let dirty_paths = checkout.list_dirty_paths();
        let tree = checkout.write_snapshot(&repo.with_memory_store());
        assert_eq!(read_index(), index_before);
        assert_eq!(
            paths_to_strings(dirty_paths.unwrap()),
            list_git_status_paths(&directory),
            "seed {seed}"
        );
        assert_eq!(tree.unwrap(), write_git_snapshot(&directory), "seed {seed}");
        let staged_tree = checkout.write_staged_tree(&repo.with_memory_store()).unwrap();
        assert_eq!(staged_tree, parse_oid(directory.run_git(["write-tree"])), "seed {seed}");

        if seed % 5 == 3 {
            let tree = checkout.write_snapshot(&repo).unwrap();
            let parents = vec![rev_parse(&directory, "HEAD")];
            let new_commit =
                NewCommit { tree, parents, message: "turn".into(), author: None, is_public: true };
            let commit = repo.write_commit(&new_commit).unwrap();
            checkout.set_head(&Head::Detached(commit)).unwrap();
            checkout.reset_index(commit).unwrap();
            assert_eq!(list_git_status_paths(&directory), [""; 0], "seed {seed}");
        }
    }
    directory.run_git(["fsck", "--strict"]);
}

#[test]
fn hard_reset_preserves_ignored_files_and_reports_all_writes() {
    let env = TestEnv::with_files(&[(".gitignore", "*.log\n.cache/\n")]);
    let main_checkout = env.get_main_checkout();
    let repo = open_repo(&main_checkout);
    let (checkout, directory) = add_linked_worktree(&env, &repo, "work");
    directory.write_file(".cache/kept", "kept");
    let read_file_identity = |path: &str| {
        let metadata = directory
            .path
            .join(path)
            .symlink_metadata()
            .ok()
            .filter(|metadata| !metadata.is_dir())?;
        Some((path.to_owned(), (metadata.ino(), metadata.ctime(), metadata.ctime_nsec())))
    };
    for seed in 0..SEED_COUNT {
        let mut editor = RandomEditor::new(seed);
        let commit = parse_oid(commit_random_edits(&main_checkout, &mut editor, 8));
        editor.apply_edits(&directory, 5);
        if seed % 3 == 0 {
            directory.run_git(["add", "-A"]);
        }
        let identities_before: Vec<_> = list_paths_recursively(&directory, "")
            .iter()
            .filter_map(|path| read_file_identity(path))
            .collect();

        let reported_paths = paths_to_strings(checkout.reset_hard(commit).unwrap());
        checkout.set_head(&Head::Detached(commit)).unwrap();

        assert_eq!(
            directory.run_git(["diff-files", "--name-only"]),
            "",
            "seed {seed}: stale stat data"
        );
        assert_eq!(list_git_status_paths(&directory), [""; 0], "seed {seed}");
        assert_eq!(
            write_git_snapshot(&directory),
            repo.peel_to_tree(commit).unwrap(),
            "seed {seed}"
        );
        assert_eq!(directory.run_git(["clean", "-nd"]), "", "seed {seed}");
        assert_eq!(directory.read_file(".cache/kept"), "kept");
        for (path, old_identity) in identities_before {
            let covers_path = |reported_path: &String| {
                path == *reported_path || path.starts_with(&format!("{reported_path}/"))
            };
            assert!(
                reported_paths.iter().any(covers_path)
                    || read_file_identity(&path) == Some((path.clone(), old_identity))
            );
        }
        assert_eq!(checkout.reset_hard(commit).unwrap(), [], "seed {seed}");
    }
    directory.run_git(["fsck", "--strict"]);
}

#[test]
fn merge_aligns_hunks_like_git_with_repeated_lines() {
    let format_section = |number, body| format!("Release {number}\n---\n\n{body}\n\n");
    let older_sections =
        format_section(1, "Shipped\n\n- first") + &format_section(0, "Shipped\n\n- start");
    let format_log = |top_sections: String| format!("Log\n\n{top_sections}{older_sections}");
    let env = TestEnv::with_files(&[("log", &format_log(format_section(2, "Pending\n\n")))]);
    let main_checkout = env.get_main_checkout();
    if main_checkout.run_shell("git --attr-source=HEAD version").exit_code != Some(0) {
        return eprintln!("skipped: this needs git 2.41");
    }
    let theirs = main_checkout
        .commit_files(&[("log", &format_log(format_section(2, "Pending\n\n- a note for 2\n")))]);
    main_checkout.run_git(["reset", "-q", "--hard", "HEAD~"]);
    let ours = main_checkout.commit_files(&[(
        "log",
        &format_log(format_section(3, "Pending\n") + &format_section(2, "Pending\n")),
    )]);
    let expected = MergeOutcome::Clean(parse_oid(main_checkout.run_git([
        "merge-tree",
        "--write-tree",
        &ours,
        &theirs,
    ])));
    assert_eq!(
        open_repo(&main_checkout).merge_commits(parse_oid(&ours), parse_oid(&theirs)).unwrap(),
        expected
    );
}
