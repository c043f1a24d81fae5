//! Tests of the bisection, against a tester that computes each result.

use super::*;

/// Returns true if the chain of the given entries fails.
type FailurePredicate<'a> = &'a dyn Fn(&[usize]) -> bool;

struct FakeTester<'a> {
    dependencies: &'a [Vec<usize>],
    conflicts: &'a [(usize, usize)],
    is_failing: FailurePredicate<'a>,
    /// The result of a probe, or `None` if gates cannot run concurrently.
    is_failing_probe: Option<FailurePredicate<'a>>,
    passed_probes: Vec<Vec<usize>>,
    /// The number of gate runs in sequence. Concurrent runs count once.
    run_count: usize,
}

impl BatchTester for FakeTester<'_> {
    fn assemble_chain(&mut self, strands: &[usize]) -> Result<Vec<usize>> {
        let mut chain = Vec::new();
        for &strand in strands {
            let has_conflict = self.conflicts.iter().any(|(earlier_index, later_index)| {
                *later_index == strand && chain.contains(earlier_index)
            });
            if !has_conflict
                && self.dependencies[strand].iter().all(|dependency| chain.contains(dependency))
            {
                chain.push(strand);
            }
        }
        Ok(chain)
    }

    fn test_chain(&mut self, chain: &[usize]) -> Result<bool> {
        self.run_count += usize::from(self.passed_probes.iter().all(|probe| probe != chain));
        Ok(!(self.is_failing)(chain))
    }

    fn can_probe(&mut self, _: &[usize]) -> Result<bool> {
        Ok(self.is_failing_probe.is_some())
    }

    fn probe_chains(&mut self, chains: &[&[usize]]) -> Result<Vec<bool>> {
        self.run_count += usize::from(!chains.is_empty());
        let is_passing = |chain: &&[usize]| !self.is_failing_probe.unwrap()(chain);
        self.passed_probes.extend(chains.iter().copied().filter(is_passing).map(<[usize]>::to_vec));
        Ok(chains.iter().map(is_passing).collect())
    }
}

/// The landed strands, the failures and the number of gate runs.
type BisectOutcome = (Vec<usize>, Vec<(usize, FailureCause)>, usize);

fn run_bisect(
    dependencies: &[Vec<usize>],
    conflicts: &[(usize, usize)],
    test_each_prefix: bool,
    is_failing: FailurePredicate,
) -> BisectOutcome {
    bisect_with_probes(dependencies, conflicts, test_each_prefix, is_failing, None)
}

fn bisect_with_probes(
    dependencies: &[Vec<usize>],
    conflicts: &[(usize, usize)],
    test_each_prefix: bool,
    is_failing: &dyn Fn(&[usize]) -> bool,
    is_failing_probe: Option<FailurePredicate>,
) -> BisectOutcome {
    let mut tester = FakeTester {
        dependencies,
        conflicts,
        is_failing,
        is_failing_probe,
        passed_probes: Vec::new(),
        run_count: 0,
    };
    let BisectResult { order, failures } =
        bisect_batch(&mut tester, dependencies, test_each_prefix).unwrap();
    let landed_strands = tester.assemble_chain(&order).unwrap();
    assert!(landed_strands.is_empty() || !is_failing(&landed_strands));
    (
        landed_strands,
        failures.into_iter().map(|failure| (failure.strand_index, failure.cause)).collect(),
        tester.run_count,
    )
}

fn bisect_independent_strands(
    count: usize,
    is_failing: impl Fn(&[usize]) -> bool,
) -> BisectOutcome {
    run_bisect(&vec![Vec::new(); count], &[], false, &is_failing)
}

#[test]
fn run_count_is_bounded_for_any_failure_index() {
    assert_eq!(bisect_independent_strands(16, |_| false).2, 1);
    for later_index in 0..16 {
        let (landed_strands, failures, run_count) =
            bisect_independent_strands(16, |chain| chain.contains(&later_index));
        assert_eq!(
            (landed_strands.len(), failures),
            (15, vec![(later_index, FailureCause::Strand)])
        );
        assert!(run_count <= 7, "{later_index}: {run_count}");
        for earlier_index in 0..later_index {
            let (landed_strands, failures, run_count) = bisect_independent_strands(16, |chain| {
                chain.contains(&earlier_index) && chain.contains(&later_index)
            });
            assert_eq!(
                (landed_strands.len(), failures),
                (15, vec![(later_index, FailureCause::Pair(earlier_index))])
            );
            assert!(run_count <= 12, "{earlier_index} and {later_index}: {run_count}");
        }
    }
}

#[test]
fn pair_is_reported_only_if_pair_fails() {
    let (landed_strands, failures, _) =
        bisect_independent_strands(4, |chain| [0, 1, 3].iter().all(|index| chain.contains(index)));
    assert_eq!((landed_strands, failures), (vec![0, 1, 2], vec![(3, FailureCause::Combination)]));
}

#[test]
fn failing_target_is_reported_unless_a_strand_fixes_it() {
    let (landed_strands, failures, _) = bisect_independent_strands(2, |_| true);
    assert_eq!(
        (landed_strands, failures),
        (vec![], vec![(0, FailureCause::Target), (1, FailureCause::Target)])
    );
    for test_each_prefix in [false, true] {
        let is_failing = |chain: &[usize]| !chain.contains(&2) || chain.contains(&1);
        let (landed_strands, failures, _) =
            run_bisect(&vec![Vec::new(); 4], &[], test_each_prefix, &is_failing);
        assert_eq!((landed_strands, failures), (vec![2, 0, 3], vec![(1, FailureCause::Strand)]));
    }
}

#[test]
fn rejection_excludes_dependents_and_retries_conflicting_strands() {
    let dependencies = [vec![], vec![0], vec![], vec![1]];
    let (landed_strands, failures, _) =
        run_bisect(&dependencies, &[(0, 2)], false, &|chain| chain.contains(&0));
    assert_eq!((landed_strands, failures), (vec![2], vec![(0, FailureCause::Strand)]));
}

#[test]
fn prefix_testing_rejects_failure_fixed_by_later_strand() {
    let is_failing = |chain: &[usize]| chain.contains(&0) && !chain.contains(&1);
    assert_eq!(bisect_independent_strands(2, is_failing).0, [0, 1]);
    assert_eq!(run_bisect(&[vec![], vec![]], &[], true, &is_failing).0, [1]);
}

#[test]
fn probes_find_one_failure_among_sixteen_in_four_rounds() {
    let dependencies = vec![Vec::new(); 16];
    let mut pair_round_counts = Vec::new();
    for later_index in 0..16 {
        let is_failing = |chain: &[usize]| chain.contains(&later_index);
        let (_, failures, round_count) =
            bisect_with_probes(&dependencies, &[], false, &is_failing, Some(&is_failing));
        assert_eq!((failures, round_count), (vec![(later_index, FailureCause::Strand)], 4));
        for earlier_index in 0..later_index {
            let is_failing = |chain: &[usize]| is_failing(chain) && chain.contains(&earlier_index);
            let (_, failures, round_count) =
                bisect_with_probes(&dependencies, &[], false, &is_failing, Some(&is_failing));
            assert_eq!(failures, [(later_index, FailureCause::Pair(earlier_index))]);
            pair_round_counts.push(round_count);
        }
    }
    pair_round_counts.sort();
    assert!(pair_round_counts[99] <= 7 && pair_round_counts[119] <= 15, "{pair_round_counts:?}");
}

#[test]
fn spurious_probe_failures_do_not_change_rejected_strands() {
    for seed in 0..2000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let strand_count = rng.usize(4..20);
        let dependencies = Vec::from_iter(
            (0..strand_count).map(|index| Vec::from_iter((0..index).filter(|_| rng.u8(..12) == 0))),
        );
        let failing_strands = Vec::from_iter((0..rng.u8(1..4)).map(|_| rng.usize(..strand_count)));
        let is_failing =
            |chain: &[usize]| failing_strands.iter().any(|index| chain.contains(index));
        let is_failing_probe = |chain: &[usize]| {
            is_failing(chain) || (seed as usize + chain.iter().sum::<usize>()).is_multiple_of(3)
        };
        let (expected_strands, mut expected_failures, _) =
            run_bisect(&dependencies, &[], false, &is_failing);
        let (landed_strands, mut failures, _) =
            bisect_with_probes(&dependencies, &[], false, &is_failing, Some(&is_failing_probe));
        for failures in [&mut failures, &mut expected_failures] {
            failures.sort_by_key(|(index, _)| *index);
        }
        assert_eq!((landed_strands, failures), (expected_strands, expected_failures), "{seed}");
    }
}
