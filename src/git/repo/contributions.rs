//! Sums the recent history of a branch by author. It uses the git binary, which applies `.mailmap`.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

use anyhow::Result;
use serde::Serialize;

use super::Repo;
use crate::git::binary::run_git;
use crate::model::oid::Oid;

#[derive(Debug, Default, Serialize)]
pub struct Contribution {
    pub author: String,
    #[serde(rename = "commits")]
    pub commit_count: usize,
    #[serde(rename = "files")]
    pub file_count: usize,
    #[serde(rename = "added")]
    pub added_line_count: u64,
    #[serde(rename = "deleted")]
    pub deleted_line_count: u64,
}

impl Repo {
    /// Returns the non-merge commits of `tip` since the Unix time `since`, most commits first.
    pub fn list_contributions(&self, tip: Oid, since: i64) -> Result<Vec<Contribution>> {
        let log = run_git(self.binary.build_command()?.args([
            "log",
            "--no-merges",
            "--no-show-signature",
            "--numstat",
            "--format=%x00%aN",
            &format!("--max-age={since}"),
            &tip.to_string(),
            "--",
        ]))?;
        let mut totals = BTreeMap::<&str, (Contribution, HashSet<&str>)>::new();
        for commit in log.split('\0').skip(1) {
            let mut lines = commit.lines();
            let (total, paths) = totals.entry(lines.next().unwrap_or_default()).or_default();
            total.commit_count += 1;
            for line in lines {
                let fields = Vec::from_iter(line.splitn(3, '\t'));
                let [added, deleted, path] = fields[..] else { continue };
                // A binary file has `-` for both counts.
                total.added_line_count += added.parse().unwrap_or(0);
                total.deleted_line_count += deleted.parse().unwrap_or(0);
                paths.insert(path);
            }
        }
        let mut contributions =
            Vec::from_iter(totals.into_iter().map(|(author, (total, paths))| Contribution {
                author: author.to_owned(),
                file_count: paths.len(),
                ..total
            }));
        contributions.sort_by_key(|contribution| Reverse(contribution.commit_count));
        Ok(contributions)
    }
}
