//! The requests of git's smart HTTP protocol.

use super::head::Head;
use super::path::Path;

/// Pushing includes fetching.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Access {
    Fetch,
    Push,
}

impl Access {
    pub fn parse(text: &str) -> Result<Self, String> {
        match text.to_ascii_lowercase().as_str() {
            "fetch" => Ok(Self::Fetch),
            "push" => Ok(Self::Push),
            _ => Err(format!("{text:?} is neither \"fetch\" nor \"push\"")),
        }
    }

    /// What a request needs, and of which repository, if it is exactly one of git's.
    pub fn needed_by(head: &Head<'_>, path: &Path) -> Option<(Self, Path)> {
        let (service, repository) = match (head.method, head.query) {
            ("GET", Some(query)) => (
                query.strip_prefix("service=")?,
                path.before(&["info", "refs"])?,
            ),
            ("POST", None) => {
                let (_, service) = head.path.rsplit_once('/')?;
                (head.content_type() == format!("application/x-{service}-request")).then_some(())?;
                (service, path.before(&[service])?)
            }
            _ => return None,
        };
        match service {
            "git-upload-pack" => Some((Self::Fetch, repository)),
            "git-receive-pack" => Some((Self::Push, repository)),
            _ => None,
        }
    }
}
