//! Line-delimited JSON-RPC, as used by Codex and ACP agents. Client and server request ids overlap,
//! so a request is distinguished from a response by its `method` field.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::turn_state::{TurnState, get_str};

pub enum RpcMessage {
    /// The response to a request of this client, identified by the request's method.
    Response {
        method: &'static str,
        outcome: Result<Value, Value>,
    },
    Request {
        id: Value,
        method: String,
        params: Value,
    },
    Notification {
        method: String,
        params: Value,
    },
}

#[derive(Default)]
pub struct RpcClient {
    last_request_id: u64,
    pending_methods: HashMap<u64, &'static str>,
}

impl RpcClient {
    pub fn send_request(&mut self, method: &'static str, params: Value, state: &mut TurnState) {
        self.last_request_id += 1;
        self.pending_methods.insert(self.last_request_id, method);
        state
            .send_json(&json!({"jsonrpc": "2.0", "id": self.last_request_id, "method": method, "params": params}));
    }

    pub fn parse_message(&mut self, line: &[u8], state: &mut TurnState) -> Option<RpcMessage> {
        let Ok(Value::Object(mut fields)) = serde_json::from_slice(line) else {
            state.record_diagnostic(&String::from_utf8_lossy(line));
            return None;
        };
        let mut take_field = |name| fields.remove(name).filter(|value| !value.is_null());
        let params = take_field("params").unwrap_or_default();
        Some(
            match (take_field("id"), take_field("method").map(|method| get_str(&method).to_owned()))
            {
                (Some(id), Some(method)) => RpcMessage::Request { id, method, params },
                (None, Some(method)) => RpcMessage::Notification { method, params },
                (id, None) => RpcMessage::Response {
                    method: self.pending_methods.remove(&id?.as_u64()?)?,
                    outcome: take_field("error")
                        .map_or_else(|| Ok(take_field("result").unwrap_or_default()), Err),
                },
            },
        )
    }
}

pub fn send_response(id: &Value, result: Value, state: &mut TurnState) {
    state.send_json(&json!({"jsonrpc": "2.0", "id": id, "result": result}));
}

/// Responds to the request `id` with an error. Without a response the agent would block forever.
pub fn reject_request(id: &Value, state: &mut TurnState) {
    let error = json!({"code": -32601, "message": "this client does not support the method"});
    state.send_json(&json!({"jsonrpc": "2.0", "id": id, "error": error}));
}
