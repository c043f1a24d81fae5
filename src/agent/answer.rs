//! Extracts a turn's JSON answer. The caller validates it against its schema.

use std::path::Path;

use serde_json::{Value, json};

use crate::sys::fs::file;
use crate::sys::fs::log::redact;

pub fn read_answer_file(path: &Path) -> Option<Value> {
    let bytes = file::read_regular_file(path)?;
    extract_answer(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}'))
}

/// Returns the JSON object at the end of `message`, with or without a code fence. An object in the
/// middle of the message is a quotation and is ignored.
pub fn extract_answer(message: &str) -> Option<Value> {
    const MAX_PARSE_ATTEMPTS: usize = 200;
    let message = message.trim_end().trim_end_matches('`');
    // An object nested in an unterminated outer value is not the answer.
    let is_top_level = |&offset: &usize| {
        let prefix = message[..offset].trim_end();
        let is_nested = prefix.ends_with(['[', ',']) || prefix.ends_with("\":");
        !is_nested
    };
    let offsets = message.match_indices('{').map(|(offset, _)| offset).filter(is_top_level);
    offsets
        .take(MAX_PARSE_ATTEMPTS)
        .find_map(|offset| serde_json::from_str(&message[offset..]).ok())
}

/// Redacts secrets in `answer` and removes null fields, which represent omitted values.
pub fn sanitize_answer(answer: Value) -> Value {
    match answer {
        Value::String(text) => redact(&text).into(),
        Value::Array(elements) => elements.into_iter().map(sanitize_answer).collect(),
        Value::Object(fields) => {
            let non_null_fields = fields.into_iter().filter(|(_, value)| !value.is_null());
            Value::Object(
                non_null_fields.map(|(name, value)| (name, sanitize_answer(value))).collect(),
            )
        }
        scalar => scalar,
    }
}

/// Converts `schema` for OpenAI's strict mode: objects allow no additional properties, every
/// property is required, and optional properties become nullable.
pub fn to_strict_schema(schema: &Value) -> Value {
    let mut schema = schema.clone();
    let Some(keywords) = schema.as_object_mut() else { return schema };
    let required_names =
        keywords.get("required").and_then(Value::as_array).cloned().unwrap_or_default();
    for (keyword, value) in keywords.iter_mut() {
        match (keyword.as_str(), value) {
            ("properties" | "$defs" | "definitions", Value::Object(subschemas)) => {
                for (name, subschema) in subschemas {
                    *subschema = to_strict_schema(subschema);
                    if keyword == "properties" && !required_names.contains(&json!(name)) {
                        *subschema = json!({"anyOf": [subschema, {"type": "null"}]});
                    }
                }
            }
            ("anyOf", Value::Array(alternatives)) => {
                for alternative in alternatives {
                    *alternative = to_strict_schema(alternative);
                }
            }
            ("items", subschema) => *subschema = to_strict_schema(subschema),
            _ => {}
        }
    }
    keywords.remove("default");
    if let Some(Value::Object(fields)) = keywords.get("properties") {
        let names = fields.keys().cloned().collect();
        keywords.insert("required".into(), names);
        keywords.insert("additionalProperties".into(), false.into());
    }
    schema
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn extracts_only_trailing_json_object() {
        for (message, expected) in [
            (r#"{"a":1}"#, Some(json!({"a": 1}))),
            (
                "Done {at last}.\r\n```json\r\n{\"a\":{\"b\":2}}\r\n```\r\n",
                Some(json!({"a": {"b": 2}})),
            ),
            ("Not {\"a\":1} but\n{\"a\":2}", Some(json!({"a": 2}))),
            (r#"I would say {"verdict":"approve"} if the tests passed."#, None),
            (r#"{"verdict":"changes","quoted": {"verdict":"approve"}"#, None),
            ("done", None),
        ] {
            assert_eq!(extract_answer(message), expected, "{message}");
        }
    }

    #[test]
    fn strict_schema_makes_optional_properties_nullable() {
        let item_schema = json!({"type": "object", "properties": {"line": {"type": "integer"}}});
        let schema =
            json!({"properties": {"findings": {"items": item_schema}}, "required": ["findings"]});
        let expected_item_schema = json!({
            "type": "object",
            "properties": {"line": {"anyOf": [{"type": "integer"}, {"type": "null"}]}},
            "required": ["line"],
            "additionalProperties": false,
        });
        assert_eq!(
            to_strict_schema(&schema)["properties"]["findings"],
            json!({"items": expected_item_schema})
        );
        assert_eq!(
            sanitize_answer(json!({"findings": [{"line": null}]})),
            json!({"findings": [{}]})
        );
    }
}
