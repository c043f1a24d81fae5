//! Writes roff with the `man` macros. Text arguments are escaped, so they cannot inject requests.

use super::ManPage;
use crate::ui::export::GENERATED_MARKER;

pub struct RoffWriter(ManPage);

impl RoffWriter {
    pub fn new(name: String, section: u8, summary: &str) -> Self {
        let mut writer = Self(ManPage { name: name.clone(), section, roff: String::new() });
        let title = name.to_uppercase();
        let version = env!("CARGO_PKG_VERSION");
        writer.write_request(&format!(r#"\" {GENERATED_MARKER}"#));
        writer.write_request(&format!(
            r#"TH {title} {section} "" "git team {version}" "Git Team Manual""#
        ));
        // Disable hyphenation: an inserted hyphen would look like part of a flag or a path.
        writer.write_request("nh").write_request("ad l");
        writer.write_heading("NAME").write_text(&format!("{name} - {summary}"));
        writer
    }

    pub fn into_page(mut self) -> ManPage {
        self.end_line();
        self.0
    }

    pub fn write_request(&mut self, request: &str) -> &mut Self {
        self.end_line().write_raw(".").write_raw(request).end_line()
    }

    pub fn write_heading(&mut self, title: &str) -> &mut Self {
        self.write_request("SH").write_text(title).end_line()
    }

    pub fn end_line(&mut self) -> &mut Self {
        if self.is_at_line_start() { self } else { self.write_raw("\n") }
    }

    /// Selects `font`, which is `B` (bold), `I` (italic) or `R` (roman).
    pub fn set_font(&mut self, font: char) -> &mut Self {
        self.write_raw(&format!(r"\f{font}"))
    }

    pub fn write_bold(&mut self, text: &str) -> &mut Self {
        self.set_font('B').write_text(text).set_font('R')
    }

    pub fn write_italic(&mut self, text: &str) -> &mut Self {
        self.set_font('I').write_text(text).set_font('R')
    }

    pub fn write_reference(&mut self, name: &str, section: u8) -> &mut Self {
        self.write_bold(name).write_text(&format!("({section})"))
    }

    /// Writes `text` indented, with its line breaks preserved.
    pub fn write_verbatim(&mut self, text: &str) -> &mut Self {
        self.write_request("RS 4")
            .write_request("nf")
            .write_text(text)
            .write_request("fi")
            .write_request("RE")
    }

    pub fn write_text(&mut self, text: &str) -> &mut Self {
        for character in text.chars() {
            match character {
                '.' if self.is_at_line_start() => self.write_raw(r"\&."),
                '\\' => self.write_raw(r"\e"),
                // Formatters may render these as typographic characters, which a shell does not
                // accept.
                '-' => self.write_raw(r"\-"),
                '\'' => self.write_raw(r"\(aq"),
                '"' => self.write_raw(r"\(dq"),
                '`' => self.write_raw(r"\(ga"),
                '^' => self.write_raw(r"\(ha"),
                '~' => self.write_raw(r"\(ti"),
                _ if character.is_ascii() => self.write_raw(character.encode_utf8(&mut [0])),
                _ => self.write_raw(&format!(r"\[u{:04X}]", u32::from(character))),
            };
        }
        self
    }

    fn is_at_line_start(&self) -> bool {
        self.0.roff.is_empty() || self.0.roff.ends_with('\n')
    }

    fn write_raw(&mut self, roff: &str) -> &mut Self {
        self.0.roff.push_str(roff);
        self
    }
}
