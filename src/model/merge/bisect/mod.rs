//! Bisects a batch to find the strands that can land together in few gate runs, and the cause of
//! each other strand's failure.
//!
//! Strands are identified by their queue index, and each follows its dependencies. The resulting
//! chain has passed the gates exactly as it will land, and every reported failure was observed.

mod probe;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;

/// Builds chains of strands on the target and runs the gates on them.
pub trait BatchTester {
    /// Merges `strands` onto the target in order, and returns those that could be merged.
    fn assemble_chain(&mut self, strands: &[usize]) -> Result<Vec<usize>>;

    /// Returns true if the gates pass on an assembled `chain`. An empty chain tests the target itself.
    fn test_chain(&mut self, chain: &[usize]) -> Result<bool>;

    /// Returns true if [`Self::probe_chains`] can test two chains in the time of one.
    fn can_probe(&mut self, chain: &[usize]) -> Result<bool>;

    /// Runs the gates on the assembled `chains` concurrently, and returns whether each passed. The
    /// runs can fail each other, so a result is only a prediction of [`Self::test_chain`].
    fn probe_chains(&mut self, chains: &[&[usize]]) -> Result<Vec<bool>>;
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum FailureCause {
    /// The strand fails with only its dependencies.
    Strand,
    /// The strand fails with the earlier strand at this index, and passes without it.
    Pair(usize),
    /// The strand fails after the preceding strands, but no failing pair was found.
    Combination,
    /// The target fails by itself, and no strand fixes it.
    Target,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StrandFailure {
    pub strand_index: usize,
    pub cause: FailureCause,
    /// The shortest chain that was observed to fail.
    pub chain: Vec<usize>,
}

#[derive(Debug, Default)]
pub struct BisectResult {
    /// The strands that no gate rejected, in landing order. Their assembled chain passes.
    pub order: Vec<usize>,
    pub failures: Vec<StrandFailure>,
}

/// Bisects a batch. `dependencies` lists the dependency indexes of each strand. If
/// `test_each_prefix` is true, every prefix of the chain must pass.
pub fn bisect_batch(
    tester: &mut dyn BatchTester,
    dependencies: &[Vec<usize>],
    test_each_prefix: bool,
) -> Result<BisectResult> {
    let mut bisector = Bisector {
        tester,
        dependencies,
        test_each_prefix,
        result_cache: HashMap::new(),
        target_fix: Vec::new(),
    };
    let mut result =
        BisectResult { order: (0..dependencies.len()).collect(), failures: Vec::new() };
    // Each iteration reassembles the chain, which retries strands that conflicted with a rejected one.
    loop {
        let chain = bisector.tester.assemble_chain(&result.order)?;
        if let Some(failure) = bisector.probe_for_failure(&result.order, &chain)? {
            result.order.retain(|strand| *strand != failure.strand_index);
            result.failures.push(failure);
            continue;
        }
        let Some(length) = bisector.find_failing_prefix_length(&chain)? else { return Ok(result) };
        let failures = if length > 1 || bisector.test_chain(&[])? {
            vec![bisector.diagnose_failure(&chain[..length])?]
        } else if bisector.find_target_fix(&result.order)? {
            result.order.sort_by_key(|strand| !bisector.target_fix.contains(strand));
            continue;
        } else {
            let create_target_failure = |&strand| StrandFailure {
                strand_index: strand,
                cause: FailureCause::Target,
                chain: Vec::new(),
            };
            chain.iter().map(create_target_failure).collect()
        };
        result
            .order
            .retain(|strand| failures.iter().all(|failure| failure.strand_index != *strand));
        result.failures.extend(failures);
    }
}

struct Bisector<'a> {
    tester: &'a mut dyn BatchTester,
    dependencies: &'a [Vec<usize>],
    test_each_prefix: bool,
    result_cache: HashMap<Vec<usize>, bool>,
    /// The strands that fix a failing target. They are placed first in every chain.
    target_fix: Vec<usize>,
}

impl Bisector<'_> {
    fn test_chain(&mut self, chain: &[usize]) -> Result<bool> {
        if let Some(cached_result) = self.result_cache.get(chain) {
            return Ok(*cached_result);
        }
        let has_passed = self.tester.test_chain(chain)?;
        self.result_cache.insert(chain.to_vec(), has_passed);
        Ok(has_passed)
    }

    /// Assembles and tests `chain`. Returns `None` if it cannot be assembled without other strands.
    fn try_test_chain(&mut self, chain: &[usize]) -> Result<Option<bool>> {
        (self.tester.assemble_chain(chain)? == chain).then(|| self.test_chain(chain)).transpose()
    }

    /// Returns the length of the prefix at which `chain` starts to fail, or `None` if it passes. The
    /// target is assumed to pass unless the first strand fails, which usually saves one gate run.
    fn find_failing_prefix_length(&mut self, chain: &[usize]) -> Result<Option<usize>> {
        if self.test_each_prefix {
            for length in self.target_fix.len().max(1)..=chain.len() {
                if !self.test_chain(&chain[..length])? {
                    return Ok(Some(length));
                }
            }
            return Ok(None);
        }
        if chain.is_empty() || self.test_chain(chain)? {
            return Ok(None);
        }
        let passing_length = (1..chain.len())
            .rfind(|length| self.result_cache.get(&chain[..*length]) == Some(&true));
        find_first_failure(passing_length.unwrap_or(0), chain.len(), |length| {
            self.test_chain(&chain[..length])
        })
        .map(Some)
    }

    /// Determines why the last strand of `chain` fails. `chain` must pass without it and fail with it.
    fn diagnose_failure(&mut self, chain: &[usize]) -> Result<StrandFailure> {
        let strand = chain[chain.len() - 1];
        let minimal_chain = self.select_subchain(chain, &[strand]);
        if self.try_test_chain(&minimal_chain)? == Some(false) {
            return Ok(StrandFailure {
                strand_index: strand,
                cause: FailureCause::Strand,
                chain: minimal_chain,
            });
        }
        let other_strands: Vec<_> =
            chain.iter().copied().filter(|index| !minimal_chain.contains(index)).collect();
        let prefix_length = find_first_failure(0, other_strands.len(), |count| {
            let subchain =
                self.select_subchain(chain, &[&other_strands[..count], &[strand]].concat());
            Ok(self.try_test_chain(&subchain)? != Some(false))
        })?;
        let paired_strand = other_strands[prefix_length - 1];
        let pair = self.select_subchain(chain, &[paired_strand, strand]);
        Ok(match self.try_test_chain(&pair)? {
            Some(false) => StrandFailure {
                strand_index: strand,
                cause: FailureCause::Pair(paired_strand),
                chain: pair,
            },
            _ => StrandFailure {
                strand_index: strand,
                cause: FailureCause::Combination,
                chain: chain.to_vec(),
            },
        })
    }

    /// Searches `order` for a strand that passes on the failing target, and stores its chain in
    /// `target_fix`. The search starts at the end, because a recent strand is the most likely fix.
    fn find_target_fix(&mut self, order: &[usize]) -> Result<bool> {
        for &strand in order.iter().rev() {
            let subchain = self.select_subchain(order, &[strand]);
            if self.try_test_chain(&subchain)? == Some(true) {
                self.target_fix = subchain;
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Returns `chain` restricted to `strands`, `target_fix` and their transitive dependencies.
    fn select_subchain(&self, chain: &[usize], strands: &[usize]) -> Vec<usize> {
        let mut required_strands = BTreeSet::new();
        let mut stack = [strands, &self.target_fix].concat();
        while let Some(strand) = stack.pop() {
            if required_strands.insert(strand) {
                stack.extend(&self.dependencies[strand]);
            }
        }
        chain.iter().copied().filter(|strand| required_strands.contains(strand)).collect()
    }
}

/// Binary-searches between `passing_bound` and `failing_bound` for a value that fails while its
/// predecessor passes.
fn find_first_failure(
    mut passing_bound: usize,
    mut failing_bound: usize,
    mut is_passing: impl FnMut(usize) -> Result<bool>,
) -> Result<usize> {
    while failing_bound - passing_bound > 1 {
        let middle = passing_bound.midpoint(failing_bound);
        if is_passing(middle)? { passing_bound = middle } else { failing_bound = middle }
    }
    Ok(failing_bound)
}
