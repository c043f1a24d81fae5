//! The result of checking one commit's contract and running its gates.

use super::gate_record::GateRecord;
use super::review::ReviewBlocker;
use crate::model::contract::violation::Violation;

/// One input of a strand's evaluation. It does not determine the strand's state by itself.
#[derive(Debug, Clone)]
pub enum Verification {
    /// The strand has committed no change, so no gate was run.
    Empty,
    /// The commit violates its contract, so no gate was run.
    Violated(Vec<Violation>),
    Gated(GateRecord),
    /// The gates passed, and the reviews have not.
    Unreviewed(GateRecord, ReviewBlocker),
}

impl Verification {
    pub fn get_gate_record(&self) -> Option<&GateRecord> {
        match self {
            Self::Gated(record) | Self::Unreviewed(record, _) => Some(record),
            Self::Empty | Self::Violated(_) => None,
        }
    }

    /// Returns true if the contract, the gates and the reviews passed.
    pub fn has_passed(&self) -> bool {
        matches!(self, Self::Gated(record) if record.gates.is_green())
    }
}
