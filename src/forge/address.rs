//! Parses a remote URL into a forge, a host and a project.

use super::Forge;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ForgeAddress {
    pub forge: Forge,
    pub host: String,
    /// `OWNER/NAME`, including any subgroups. It needs no escaping in a URL path.
    pub project: String,
}

impl ForgeAddress {
    /// Parses `url`. Returns `None` for a local path or a host that is not a known forge.
    /// `get_configured_forge` maps a host to a forge and overrides detection by host name.
    pub fn from_url(
        url: &str,
        get_configured_forge: impl Fn(&str) -> Option<Forge>,
    ) -> Option<Self> {
        let (authority, path) = match url.split_once("://") {
            Some((_, remainder)) => remainder.split_once('/')?,
            None => url.split_once(':').filter(|(host, _)| !host.contains('/'))?,
        };
        let host = authority.rsplit('@').next()?.split(':').next()?.to_lowercase();
        // Aliases of the public hosts, such as `github.com-work` in `~/.ssh/config`.
        let is_alias = |public_host: &&str| {
            let name = public_host.trim_end_matches(".com");
            host.ends_with(&format!(".{public_host}"))
                || host.starts_with(&format!("{public_host}-"))
                || (host.starts_with(name) && !host.contains('.') && !url.starts_with("http"))
        };
        let host = ["github.com", "gitlab.com"].into_iter().find(is_alias).unwrap_or(&host);
        let forge = get_configured_forge(host).or(match host.split('.').next()? {
            "github" => Some(Forge::Github),
            "gitlab" => Some(Forge::Gitlab),
            _ => host.ends_with(".ghe.com").then_some(Forge::Github),
        })?;
        let project = path.trim_matches('/').trim_end_matches(".git");
        let is_safe_segment = |segment: &str| {
            segment
                .chars()
                .all(|character| character.is_ascii_alphanumeric() || "-_.".contains(character))
                && segment.chars().any(|character| character != '.')
        };
        (is_safe_segment(host) && project.contains('/') && project.split('/').all(is_safe_segment))
            .then(|| Self { forge, host: host.to_owned(), project: project.to_owned() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_each_remote_url_form() {
        let cases = [
            ("https://github.com/us/it.git", "Github github.com us/it"),
            ("https://me:word@GitHub.com/us/it/", "Github github.com us/it"),
            ("git@github.com-work:us/it.git", "Github github.com us/it"),
            ("github-work:us/it", "Github github.com us/it"),
            ("ssh://git@ssh.github.com:443/us/it", "Github github.com us/it"),
            ("git@gitlab.example.org:a/b/it.git", "Gitlab gitlab.example.org a/b/it"),
            ("https://code.example.org/us/it", "Gitlab code.example.org us/it"),
            ("https://example.org/github/it", ""),
            ("https://github.com/us/../it", ""),
            ("file:///srv/github.com/it.git", ""),
            ("../github.com:us/it", ""),
        ];
        for (url, expected) in cases {
            let address = ForgeAddress::from_url(url, |host| {
                host.starts_with("code.").then_some(Forge::Gitlab)
            });
            let actual = address
                .map(|address| format!("{:?} {} {}", address.forge, address.host, address.project));
            assert_eq!(actual.unwrap_or_default(), expected, "{url}");
        }
    }
}
