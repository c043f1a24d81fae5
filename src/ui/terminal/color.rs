//! Decides whether to use color, from git's `color.team` and `color.ui`, and then `NO_COLOR`.
//!
//! A command that opens the repository uses its loaded configuration. Any other command spawns git
//! to read the settings, but only if output is interactive, so that scripts avoid that latency.

use std::io::{IsTerminal, stderr, stdout};
use std::sync::OnceLock;

use anstream::{AutoStream, ColorChoice};

use crate::git::{Repo, preference};
use crate::sys::env;

const CONFIG_KEYS: [&str; 2] = ["color.team", "color.ui"];

static COLOR_CHOICE: OnceLock<ColorChoice> = OnceLock::new();

/// Sets the color choice from the configuration of `repo`, unless it is already set.
pub fn init_from_repo(repo: &Repo) {
    COLOR_CHOICE.get_or_init(|| {
        parse_color_setting(CONFIG_KEYS.iter().find_map(|key| repo.get_config_value(key)))
    });
}

/// Returns true if stdout is a terminal or the pager started by `git --paginate`.
pub fn is_stdout_interactive() -> bool {
    stdout().is_terminal() || env::get_var("GIT_PAGER_IN_USE").is_some()
}

pub fn is_enabled_on_stdout() -> bool {
    static IS_ENABLED: OnceLock<bool> = OnceLock::new();
    *IS_ENABLED.get_or_init(|| match get_color_choice() {
        ColorChoice::Auto if env::get_var("GIT_PAGER_IN_USE").is_some() => {
            env::get_var("NO_COLOR").is_none()
        }
        ColorChoice::Auto => AutoStream::choice(&stdout()) != ColorChoice::Never,
        choice => choice != ColorChoice::Never,
    })
}

pub(super) fn get_color_choice() -> ColorChoice {
    *COLOR_CHOICE.get_or_init(|| {
        if is_stdout_interactive() || stderr().is_terminal() {
            parse_color_setting(
                CONFIG_KEYS.iter().find_map(|key| preference::read_config_value(key)),
            )
        } else {
            ColorChoice::Auto
        }
    })
}

fn parse_color_setting(setting: Option<String>) -> ColorChoice {
    match setting.as_deref() {
        Some(value) if value.eq_ignore_ascii_case("always") => ColorChoice::Always,
        Some(value) if value.eq_ignore_ascii_case("never") || preference::is_false(value) => {
            ColorChoice::Never
        }
        _ => ColorChoice::Auto,
    }
}
