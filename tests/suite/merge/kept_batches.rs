//! Undoing a batch whose strands stayed open and were synced.

use crate::support::env::TestEnv;

#[test]
fn undone_neighbour_does_not_land_with_synced_strand() {
    for (strategy, first_name) in [("merge", "b"), ("squash", "a"), ("rebase", "b")] {
        let env = TestEnv::with_counting_gate();
        let mut remaining_names = vec!["a", "b", "c"];
        for name in &remaining_names {
            env.create_strand_with_commit(name, &[(&format!("new/{name}"), name)]);
        }
        assert_eq!(env.run_merge(&format!("--all --keep --strategy {strategy}")), "a b c");
        env.run_team("sync").assert_success();
        env.get_worktree(first_name).commit_files(&[("new/later", "later")]);
        env.run_team("undo").assert_success();
        let list_new_files = || env.get_main_checkout().run_git(["ls-files", "new"]);

        assert_eq!(env.run_merge(first_name), first_name, "{strategy}");
        assert_eq!(list_new_files(), format!("new/{first_name}\nnew/later"), "{strategy}");
        remaining_names.retain(|name| *name != first_name);
        assert_eq!(env.run_merge("--all"), remaining_names.join(" "), "{strategy}");
        assert_eq!(list_new_files(), "new/a\nnew/b\nnew/c\nnew/later", "{strategy}");
    }
}
