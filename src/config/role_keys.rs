//! Builds a role from its Markdown file, overriding an existing role with the same name.
//!
//! The engine depends on the kind and the answer schema of each built-in role, so no file can
//! change either. A read-only role never gets an editing tool.

use std::collections::BTreeMap;

use super::role_file::{FrontMatterKey, MarkdownFile, create_file_error, get_file_stem};
use crate::model::error::CommandError;
use crate::model::session::ModelClass;
use crate::model::session::answer::AnswerSchema;
use crate::model::session::role::{Role, RoleKind, Skill};
use crate::text;

const ROLE_KEYS: &[&str] = &[
    "name",
    "summary",
    "kind",
    "class",
    "effort",
    "tools",
    "paths",
    "keywords",
    "max_turns",
    "shape",
    "skills",
    "agent",
    "model",
];
const EDITING_TOOLS: &[&str] = &["Edit", "Write", "MultiEdit", "NotebookEdit"];
const READ_ONLY_TOOLS: &[&str] = &["Read", "Grep", "Glob", "Bash"];
/// Each model class with the Claude model family that maps to it in Claude Code's agent files.
const CLAUDE_MODEL_FAMILIES: &[(ModelClass, &str)] =
    &[(ModelClass::Fast, "haiku"), (ModelClass::Standard, "sonnet"), (ModelClass::Strong, "opus")];

/// The set of front matter keys that a role file uses.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RoleFormat {
    Team,
    /// Claude Code's agent format. Unknown keys and skills are ignored.
    Claude,
}

pub struct RoleSource<'a> {
    pub file: &'a MarkdownFile,
    pub format: RoleFormat,
    pub skills: &'a BTreeMap<String, String>,
}

impl RoleSource<'_> {
    pub fn get_name(&self) -> String {
        let explicit_name = self.file.find_key("name").and_then(FrontMatterKey::to_text);
        explicit_name.unwrap_or_else(|| get_file_stem(&self.file.path).into())
    }

    /// Builds the role by applying the file to `base`. `is_built_in` is true if `base` is a
    /// built-in role or an override of one.
    pub fn build_role(&self, base: Option<&Role>, is_built_in: bool) -> Result<Role, CommandError> {
        let mut role = base.cloned().unwrap_or_else(|| create_default_role(self.get_name()));
        for key in &self.file.keys {
            match self.format {
                RoleFormat::Team => self.apply_key(&mut role, key)?,
                RoleFormat::Claude => self.apply_claude_key(&mut role, key)?,
            }
        }
        match base {
            Some(base)
                if is_built_in
                    && (base.kind, base.answer_schema) != (role.kind, role.answer_schema) =>
            {
                let Role { name, kind, answer_schema: shape, .. } = base;
                let message = format!("{name} must keep `kind: {kind}` and `shape: {shape}`");
                return Err(create_file_error(&self.file.path, message));
            }
            Some(_) => {}
            None => self.infer_defaults(&mut role),
        }
        self.apply_body(&mut role)?;
        if role.is_read_only() {
            role.tools.retain(|tool| !is_editing_tool(tool));
            if role.tools.is_empty() {
                role.tools = READ_ONLY_TOOLS.iter().map(|&tool| tool.into()).collect();
            }
        }
        Ok(role)
    }

    fn apply_key(&self, role: &mut Role, key: &FrontMatterKey) -> Result<(), CommandError> {
        match key.name.as_str() {
            "name" => {}
            "summary" | "description" => {
                role.summary = text::truncate_to_line(&key.to_text().unwrap_or_default(), 160);
            }
            "kind" => role.kind = key.parse_variant()?,
            "shape" => role.answer_schema = key.parse_variant()?,
            "class" => {
                role.class = parse_model_class(key)
                    .ok_or_else(|| key.create_variant_error(&["fast", "standard", "strong"]))?;
            }
            "model" => match parse_model_class(key) {
                Some(class) => (role.class, role.model) = (class, None),
                None => role.model = key.to_text().filter(|model| model != "inherit"),
            },
            "agent" => role.agent = key.to_text(),
            "effort" => role.effort = key.to_text(),
            "tools" => role.tools = key.to_list(),
            "keywords" => role.keywords = key.to_list(),
            "paths" => {
                let patterns: Result<_, CommandError> =
                    key.to_list().iter().map(|pattern| pattern.parse()).collect();
                role.paths = patterns.map_err(|error| key.create_error(error))?;
            }
            "max_turns" | "maxTurns" => {
                let turns = key
                    .to_text()
                    .and_then(|turns| turns.parse().ok())
                    .filter(|&turn_count| turn_count > 0);
                role.max_turns =
                    Some(turns.ok_or_else(|| key.create_error("expected a number above 0"))?);
            }
            "skills" => role.skills = self.resolve_skills(key)?,
            _ => return Err(key.create_unknown_key_error(ROLE_KEYS)),
        }
        Ok(())
    }

    fn apply_claude_key(&self, role: &mut Role, key: &FrontMatterKey) -> Result<(), CommandError> {
        match key.name.as_str() {
            "description" | "tools" | "maxTurns" | "effort" | "skills" => {
                self.apply_key(role, key)?
            }
            // The role may run on another vendor's agent, so only the model class is retained.
            "model" => {
                let model = key.to_text().unwrap_or_default().to_lowercase();
                let family_match =
                    CLAUDE_MODEL_FAMILIES.iter().find(|(_, family)| model.contains(family));
                role.class = family_match.map_or(role.class, |(class, _)| *class);
            }
            _ => {}
        }
        Ok(())
    }

    fn resolve_skills(&self, key: &FrontMatterKey) -> Result<Vec<Skill>, CommandError> {
        let mut skills = Vec::new();
        for name in key.to_list() {
            match self.skills.get(&name) {
                Some(text) => skills.push(Skill { name, text: text.clone() }),
                None if self.format == RoleFormat::Claude => {}
                None => {
                    let skill_names = self.skills.keys().cloned().collect::<Vec<_>>().join(", ");
                    return Err(key
                        .create_error(format!("no skill `{name}`; the skills are {skill_names}")));
                }
            }
        }
        Ok(skills)
    }

    /// Infers `kind` and `shape` for a new role that omits them. The role is a builder unless it
    /// has no editing tools. The default schema of a judge or council role follows from its kind.
    fn infer_defaults(&self, role: &mut Role) {
        let is_explicit =
            |name| self.format == RoleFormat::Team && self.file.find_key(name).is_some();
        let denied_tools =
            self.file.find_key("disallowedTools").map(FrontMatterKey::to_list).unwrap_or_default();
        let is_read_only = denied_tools.iter().any(|tool| tool == "Edit" || tool == "Write")
            || self.file.find_key("permissionMode").and_then(FrontMatterKey::to_text).as_deref()
                == Some("plan")
            || !(role.tools.is_empty()
                || role.tools.iter().any(|tool| tool == "*" || is_editing_tool(tool)));
        if !is_explicit("kind") && is_read_only {
            role.kind = RoleKind::Other;
        }
        role.tools.retain(|tool| tool != "*" && !denied_tools.contains(tool));
        match role.kind {
            _ if is_explicit("shape") => {}
            RoleKind::Judge => role.answer_schema = AnswerSchema::Reviewer,
            RoleKind::Council => role.answer_schema = AnswerSchema::Diagnosis,
            _ => {}
        }
    }

    /// Sets the role's text from the file body. A trailing `json` block that matches the role's
    /// answer schema becomes the example answer.
    fn apply_body(&self, role: &mut Role) -> Result<(), CommandError> {
        let body = self.file.body.as_str();
        let block = body.strip_suffix("```").and_then(|body| body.rsplit_once("```json\n"));
        let matches_schema = |json| {
            serde_json::from_str(json)
                .is_ok_and(|answer| role.answer_schema.validate_answer(&answer).is_ok())
        };
        let text = match block.filter(|(_, example)| matches_schema(example)) {
            Some((text, example)) => {
                role.example = Some(example.trim().into());
                text.trim()
            }
            None => body,
        };
        if !text.is_empty() {
            role.text = text.into();
        }
        if role.text.is_empty() {
            let message = format!("there is no role {} to override, and no text", role.name);
            return Err(create_file_error(&self.file.path, message));
        }
        Ok(())
    }
}

fn parse_model_class(key: &FrontMatterKey) -> Option<ModelClass> {
    let class_name = key.to_text()?.to_lowercase();
    CLAUDE_MODEL_FAMILIES
        .iter()
        .map(|(class, _)| *class)
        .find(|class| class.to_string() == class_name)
}

fn is_editing_tool(tool: &str) -> bool {
    EDITING_TOOLS.contains(&tool.split('(').next().unwrap_or(tool))
}

fn create_default_role(name: String) -> Role {
    Role {
        name,
        summary: String::new(),
        kind: RoleKind::Build,
        class: ModelClass::Standard,
        effort: None,
        tools: Vec::new(),
        paths: Vec::new(),
        keywords: Vec::new(),
        max_turns: None,
        answer_schema: AnswerSchema::Builder,
        skills: Vec::new(),
        agent: None,
        model: None,
        text: String::new(),
        example: None,
    }
}
