//! Finds the cause of a failing chain with two gate runs at a time.
//!
//! Each round tests two overlapping halves of the suspects, which leaves a quarter of them.
//! Concurrent runs can fail each other through a shared resource, so they only select a suspect. A
//! strand is rejected only if a confirmed failure and a pass differ in nothing but that strand.

use anyhow::Result;

use super::{Bisector, FailureCause, StrandFailure};

/// The length below which a sequential search needs no more rounds.
const MIN_CHAIN_LENGTH: usize = 4;

impl Bisector<'_> {
    /// Returns a failure in `chain`, which is assembled from `order`. Returns `None` if `chain`
    /// passes, or if the sequential search must find the cause.
    pub(super) fn probe_for_failure(
        &mut self,
        order: &[usize],
        chain: &[usize],
    ) -> Result<Option<StrandFailure>> {
        if self.test_each_prefix
            || !self.target_fix.is_empty()
            || chain.len() < MIN_CHAIN_LENGTH
            || self.test_chain(chain)?
            || !self.tester.can_probe(chain)?
        {
            return Ok(None);
        }
        let Some(suspect) = self.find_suspect(chain, &[])? else { return Ok(None) };
        let remaining_chain = self.tester.assemble_chain(&exclude_strand(order, suspect))?;
        let minimal_chain = self.select_subchain(chain, &[suspect]);
        if self.tester.assemble_chain(&minimal_chain)? != minimal_chain {
            return Ok(None);
        }
        let [passes_without, passes_alone] = self.probe_pair([&remaining_chain, &minimal_chain])?;
        if passes_alone {
            return if passes_without { self.find_failing_pair(chain, suspect) } else { Ok(None) };
        }
        let failing_chain = if self.result_cache.get(&minimal_chain) == Some(&false)
            || !passes_without
            || remaining_chain != exclude_strand(chain, suspect)
        {
            let dependency_chain = exclude_strand(&minimal_chain, suspect);
            if self.test_chain(&minimal_chain)?
                || self.try_test_chain(&dependency_chain)? != Some(true)
            {
                return Ok(None);
            }
            minimal_chain
        } else {
            chain.to_vec()
        };
        let cause = FailureCause::Strand;
        Ok(Some(StrandFailure { strand_index: suspect, cause, chain: failing_chain }))
    }

    /// Returns the failure of `strand` together with one earlier strand of `chain`, if there is one.
    /// `chain` must pass without `strand`.
    fn find_failing_pair(
        &mut self,
        chain: &[usize],
        strand: usize,
    ) -> Result<Option<StrandFailure>> {
        let length = chain.iter().take_while(|index| **index != strand).count() + 1;
        let required_strands = self.select_subchain(chain, &[strand]);
        let Some(partner) = self.find_suspect(&chain[..length], &required_strands)? else {
            return Ok(None);
        };
        let pair = self.select_subchain(chain, &[partner, strand]);
        let cause = FailureCause::Pair(partner);
        let has_failed = self.try_test_chain(&pair)? == Some(false);
        Ok(has_failed.then_some(StrandFailure { strand_index: strand, cause, chain: pair }))
    }

    /// Predicts the strand at which `chain` starts to fail. `required_strands` are in every probe,
    /// and are not suspects. Returns `None` if no single strand explains the results.
    fn find_suspect(
        &mut self,
        chain: &[usize],
        required_strands: &[usize],
    ) -> Result<Option<usize>> {
        let mut suspects = chain.to_vec();
        suspects.retain(|strand| !required_strands.contains(strand));
        while suspects.len() > 1 {
            // With the earlier strands in each probe, the later strand of a failing pair is found.
            let prefix_length = chain.iter().take_while(|strand| **strand != suspects[0]).count();
            let mut probes = [Vec::new(), Vec::new()];
            for (probe, quarters) in probes.iter_mut().zip([[0, 1], [0, 2]]) {
                let mut strands = [&chain[..prefix_length], required_strands].concat();
                strands.extend(suspects.iter().enumerate().filter_map(|(index, strand)| {
                    quarters.contains(&(index * 4 / suspects.len())).then_some(*strand)
                }));
                *probe = self.tester.assemble_chain(&self.select_subchain(chain, &strands))?;
            }
            let results = self.probe_pair([&probes[0], &probes[1]])?;
            let previous_count = suspects.len();
            for (probe, has_passed) in probes.iter().zip(results) {
                suspects.retain(|strand| probe.contains(strand) != has_passed);
            }
            if suspects.len() == previous_count {
                return Ok(None);
            }
        }
        Ok(suspects.first().copied())
    }

    /// Returns whether each of `chains` passes. A pass is confirmed, and a failure is a prediction.
    fn probe_pair(&mut self, chains: [&[usize]; 2]) -> Result<[bool; 2]> {
        let mut pending_chains = chains.to_vec();
        pending_chains.retain(|chain| !self.result_cache.contains_key(*chain));
        let predictions = self.tester.probe_chains(&pending_chains)?;
        for (chain, has_passed) in pending_chains.into_iter().zip(predictions) {
            if has_passed {
                // The gate results are cached, so this only adds the comparison of the tests.
                self.test_chain(chain)?;
            }
        }
        Ok(chains.map(|chain| self.result_cache.get(chain) == Some(&true)))
    }
}

fn exclude_strand(strands: &[usize], excluded_strand: usize) -> Vec<usize> {
    strands.iter().copied().filter(|strand| *strand != excluded_strand).collect()
}
