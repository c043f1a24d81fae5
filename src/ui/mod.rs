//! Front ends: the terminal, both dashboards, the MCP server and export formats. No lower layer prints.

pub mod export;
pub mod mcp;
pub mod terminal;
pub mod tui;
pub mod web;
