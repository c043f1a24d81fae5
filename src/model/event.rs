//! The engine's progress events. The engine never prints: front ends display them and `log` lists
//! them.

use serde::{Deserialize, Serialize};

use super::strand::name::StrandName;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum EventLevel {
    /// Transient progress, which is displayed but not stored.
    Activity,
    /// A completed step.
    Step,
    /// A successful result: the gates passed, or the strand landed.
    #[serde(rename = "good")]
    Success,
    /// A failed result: a gate failed, or the strand was blocked or rejected.
    #[serde(rename = "bad")]
    Failure,
    /// A warning, or a request for user action.
    Attention,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    /// The affected strand, or `None` for an event of a whole run or merge.
    pub strand: Option<StrandName>,
    #[serde(rename = "tone")]
    pub level: EventLevel,
    pub text: String,
}
