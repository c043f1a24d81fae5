//! Roles: prompts with permissions. Only a role of kind `build` may write files.

use serde::Serialize;

use super::ModelClass;
use super::answer::AnswerSchema;
use crate::model::contract::pattern::Pattern;

#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    Serialize,
    strum::Display,
    strum::EnumString,
    strum::VariantNames,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum RoleKind {
    Plan,
    Build,
    Judge,
    Council,
    Other,
}

/// A prompt section that several roles share.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Skill {
    pub name: String,
    pub text: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Role {
    pub name: String,
    /// A one-line description, which the planner uses to choose a builder.
    pub summary: String,
    pub kind: RoleKind,
    pub class: ModelClass,
    pub effort: Option<String>,
    /// The allowed tools, by their Claude Code names. If empty, the agent's defaults apply.
    pub tools: Vec<String>,
    /// The paths that the role usually changes. They help to select a builder and grant no
    /// permission.
    pub paths: Vec<Pattern>,
    /// The words in a goal that select this builder.
    pub keywords: Vec<String>,
    pub max_turns: Option<u32>,
    #[serde(rename = "shape")]
    pub answer_schema: AnswerSchema,
    pub skills: Vec<Skill>,
    /// The agent for this role, which overrides the run's.
    pub agent: Option<String>,
    /// The model for this role, which overrides that of `class`.
    pub model: Option<String>,
    pub text: String,
    /// An example answer that matches the role's answer schema.
    pub example: Option<String>,
}

impl Role {
    pub fn is_read_only(&self) -> bool {
        self.kind != RoleKind::Build
    }

    /// Returns a copy of the role that answers with `schema`. The example is dropped if the schema
    /// differs.
    pub fn with_answer_schema(&self, schema: AnswerSchema) -> Self {
        let example = self.example.clone().filter(|_| schema == self.answer_schema);
        Self { answer_schema: schema, example, ..self.clone() }
    }
}
