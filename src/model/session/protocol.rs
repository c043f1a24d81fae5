//! The requests that a session can send to the process that runs it.
//!
//! Any process that can connect to the socket can send them, so none grants a permission: no
//! request approves, trusts or amends, and none specifies the strand that it is sent for.

use serde::{Deserialize, Serialize};

use super::guard::ToolCall;

/// The name of the built-in MCP server in an agent's configuration.
pub const MCP_SERVER_NAME: &str = "team";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SessionRequest {
    /// A request to check whether a tool call may run.
    Guard(ToolCall),
    #[serde(rename = "use")]
    CallTool(McpToolCall),
}

/// A call of a built-in MCP tool, in the MCP wire format.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "name", content = "arguments", rename_all = "snake_case")]
pub enum McpToolCall {
    ReadContract {},
    RunGates {},
    RequestScope {
        paths: Vec<String>,
        #[serde(rename = "why")]
        reason: String,
        #[serde(default)]
        remove_tests: bool,
    },
    MessagePeer {
        strand: String,
        text: String,
    },
    Note {
        text: String,
    },
    Recall {
        question: String,
    },
}

/// The text that is returned to the model: the result, or an error message.
pub type SessionReply = Result<String, String>;
