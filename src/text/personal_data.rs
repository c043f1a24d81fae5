//! Finds e-mail addresses and international phone numbers.

use std::borrow::Cow;
use std::ops::{Range, RangeInclusive};
use std::sync::LazyLock;

use regex::{Captures, Regex};

/// The start of the placeholder that stands for a value in a stored goal.
pub const PLACEHOLDER_PREFIX: &str = "[personal:";

static PATTERN: LazyLock<Regex> = LazyLock::new(|| {
    let email = r"[[:alnum:]À-ɏ][[:word:]À-ɏ.%+-]*@(?:[[:word:]-]+\.)+[A-Za-z]+";
    let phone_number = r"\+[1-9][0-9]*(?:[ .-]\(?[0-9]+\)?)*";
    Regex::new(&format!("{email}|{phone_number}")).expect("the pattern is valid")
});

/// The common top-level domains other than those of countries.
const GENERIC_DOMAINS: &[&str] = &[
    "app", "biz", "cloud", "com", "dev", "edu", "email", "gov", "info", "mil", "net", "online",
    "org", "shop", "site", "store", "tech", "xyz",
];
/// File extensions that look like the domain of a country, as in `lib@2.js`.
const FILE_EXTENSIONS: &[&str] = &["go", "gz", "js", "md", "py", "rb", "rs", "sh", "so", "ts"];
const PHONE_DIGIT_COUNTS: RangeInclusive<usize> = 10..=15;

/// Replaces each address and phone number in `text` with the result of `format_mask`.
pub fn replace_values<'t>(
    text: &'t str,
    mut format_mask: impl FnMut(&str) -> String,
) -> Cow<'t, str> {
    // This test saves most processes from compiling the pattern.
    let has_number = text.split('+').skip(1).any(|suffix| {
        let number = suffix.bytes().take_while(|byte| b"0123456789 .-()".contains(byte));
        number.filter(u8::is_ascii_digit).count() >= *PHONE_DIGIT_COUNTS.start()
    });
    if !text.contains('@') && !has_number {
        return Cow::Borrowed(text);
    }
    PATTERN.replace_all(text, |captures: &Captures| {
        let value = captures.get_match();
        if is_personal(text, value.range()) {
            format_mask(value.as_str())
        } else {
            value.as_str().to_owned()
        }
    })
}

/// Masks `text` irreversibly. An address keeps its first letter and its domain.
pub fn mask_values(text: &str) -> Cow<'_, str> {
    replace_values(text, |value| {
        let domain = value.find('@').map_or("", |index| &value[index..]);
        format!("{}***{domain}", value.chars().next().unwrap_or_default())
    })
}

fn is_personal(text: &str, span: Range<usize>) -> bool {
    let (prefix, suffix) = (&text[..span.start], &text[span.end..]);
    let value = &text[span];
    let Some((user, domain)) = value.split_once('@') else {
        // At the start of a line the `+` belongs to a diff, and after a word to a sum.
        return PHONE_DIGIT_COUNTS.contains(&value.bytes().filter(u8::is_ascii_digit).count())
            && prefix.ends_with([' ', '"', '\'', '(', ':', '=']);
    };
    let domain = domain.to_ascii_lowercase();
    let mut labels = domain.rsplit('.');
    let [top_level, name] = [(); 2].map(|()| labels.next().unwrap_or_default());
    let is_domain = GENERIC_DOMAINS.contains(&top_level)
        || (top_level.len() == 2 && name.len() > 1 && !FILE_EXTENSIONS.contains(&top_level));
    // The neighbouring characters identify a path, a URL, a remote or a call.
    let is_code =
        prefix.ends_with('/') || suffix.starts_with(['/', '(']) || suffix.starts_with(":/");
    is_domain && !is_code && name != "example" && !["git", "noreply"].contains(&user)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn masks_only_personal_values() {
        assert_eq!(
            mask_values("To: <Équipe.a+b@mail.domain.co.uk>: call +1 (202) 555-0143."),
            "To: <É***@mail.domain.co.uk>: call +***."
        );
        assert_eq!(mask_values("on +12025550143 or +33 1 99 00 53 00"), "on +*** or +***");
        for text in [
            "a@example.com b@host.test git@github.com:a/b deploy@host.com:/srv /home/a@corp.com",
            "https://user:word@registry.com/a react@18.2.0 icon@2x.png lib@2.js x@self.weight",
            "+100 200 300 400 at 2020-01-01T10:00:00+01:00 a***@domain.com",
            "+@pytest.mark.db x@weights.to(device) + q@k.mT",
        ] {
            assert_eq!(mask_values(text), text);
        }
    }
}
