//! Generates JSON Schemas of the user-edited files, for editors. They are derived from the types
//! and the key table that the parsers use. They constrain each key, but not the relations between
//! keys.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::layers::{MODEL_CLASSES, PersonalConfig};
use super::settings::{SETTING_KEYS, Settings};
use crate::model::contract::Contract;
use crate::model::policy::Policy;

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Schema {
    /// .team/config.toml
    Config,
    /// ~/.config/git-team/config.toml
    Personal,
    /// A file for `start --plan`
    Plan,
    /// A file for `--contract`, or in .team/contracts/
    Contract,
}

impl Schema {
    pub fn to_file_name(self) -> String {
        format!("{self}.schema.json")
    }

    pub fn to_json(self) -> Value {
        let mut schema = match self {
            Self::Config => {
                let mut schema = add_setting_schemas(derive_schema::<Policy>());
                if let Some(properties) =
                    schema["properties"]["notify"]["properties"].as_object_mut()
                {
                    properties.remove("command");
                }
                schema
            }
            Self::Personal => add_setting_schemas(derive_schema::<PersonalConfig>()),
            Self::Plan => build_plan_schema(),
            Self::Contract => {
                let mut schema = derive_schema::<Contract>();
                let description = "The branches that a standing contract applies to.";
                schema["properties"]["branches"] = build_list_schema(description);
                schema
            }
        };
        schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
        schema["title"] = format!("git team {self} file").into();
        schema
    }
}

/// Derives the schema for `T` as draft 7 without references, which TOML editors support best.
fn derive_schema<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft07().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let mut schema = settings.into_generator().into_root_schema_for::<T>().to_value();
    if let Some(root) = schema.as_object_mut() {
        root.remove("title");
        root.remove("description");
    }
    remove_nulls(&mut schema);
    schema
}

/// Removes null types and defaults, because TOML has no null. Also removes table defaults, because
/// each key has its own.
fn remove_nulls(schema: &mut Value) {
    let Value::Object(keywords) = schema else { return };
    keywords.retain(|key, value| key != "default" || !(value.is_null() || value.is_object()));
    if let Some(Value::Array(types)) = keywords.get("type")
        && let Some(value_type) = types.iter().find(|value_type| *value_type != "null").cloned()
    {
        keywords["type"] = value_type;
    }
    keywords.values_mut().for_each(remove_nulls);
}

fn build_table_schema(properties: Value) -> Value {
    json!({ "type": "object", "additionalProperties": false, "properties": properties })
}

fn build_string_schema(description: &str) -> Value {
    json!({ "type": "string", "description": description })
}

fn build_list_schema(description: &str) -> Value {
    json!({ "type": "array", "items": { "type": "string" }, "description": description })
}

fn add_setting_schemas(mut schema: Value) -> Value {
    let defaults = Settings::default();
    for key in SETTING_KEYS {
        let key_schema = key.name.split('.').fold(&mut schema, |parent, name| {
            if parent.is_null() {
                *parent = build_table_schema(json!({}));
            }
            &mut parent["properties"][name]
        });
        *key_schema = (key.schema)();
        key_schema["description"] =
            format!("{}. It must be {}.", key.description, key.expected).into();
        if let Some(default) = (key.get)(&defaults) {
            key_schema["default"] = json!(default);
        }
    }
    let classes = MODEL_CLASSES
        .iter()
        .map(|class| (class.to_string(), build_string_schema("The name of a model.")));
    schema["properties"]["models"] = json!({
        "type": "object",
        "description": "For each agent, the model of each class.",
        "additionalProperties": build_table_schema(classes.collect()),
    });
    schema
}

fn build_plan_schema() -> Value {
    let mut task = derive_schema::<Contract>();
    let properties = &mut task["properties"];
    properties["name"] = build_string_schema("The name of the task's strand.");
    properties["role"] = build_string_schema("The role for the task. Defaults to developer.");
    properties["agent"] =
        build_string_schema("The agent for the task. Defaults to the run's agent.");
    properties["prompt"] = build_string_schema("The instructions for the agent.");
    properties["run"] = build_string_schema("A shell command that runs once, instead of a prompt.");
    properties["after"] = build_list_schema("The tasks that this task depends on and starts from.");
    task["required"] = json!(["name"]);
    task["oneOf"] = json!([{ "required": ["prompt"] }, { "required": ["run"] }]);
    let tasks = json!({ "type": "array", "minItems": 1, "items": task });
    let mut plan = build_table_schema(
        json!({ "goal": build_string_schema("The overall goal of the tasks."), "task": tasks }),
    );
    plan["required"] = json!(["task"]);
    plan
}
