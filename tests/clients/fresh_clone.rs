//! Compares landing verdicts with those of fresh clones, on real toolchains.

use crate::real_projects::{CARGO_PROJECT, MAKE_PROJECT, NPM_PROJECT, PIP_PROJECT};

#[test]
fn make_verdicts_match_fresh_clones() {
    MAKE_PROJECT.assert_verdicts_match_fresh_clones(10);
}

#[test]
fn npm_verdicts_match_fresh_clones() {
    NPM_PROJECT.assert_verdicts_match_fresh_clones(8);
}

#[test]
fn pip_verdicts_match_fresh_clones() {
    PIP_PROJECT.assert_verdicts_match_fresh_clones(5);
}

#[test]
fn cargo_verdicts_match_fresh_clones() {
    CARGO_PROJECT.assert_verdicts_match_fresh_clones(8);
}
