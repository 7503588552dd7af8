//! Host names, and the patterns that a policy matches them with.

use std::fmt;

const MAX_NAME: usize = 253;
const MAX_LABEL: usize = 63;

/// Valid, in lower case and without a final dot.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(String);

impl Name {
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.strip_suffix('.').unwrap_or(text);
        Self::from_labels(text.split('.').map(str::as_bytes))
    }

    /// In DNS a label may hold any byte, a dot or a NUL included.
    pub fn from_labels<'a>(labels: impl Iterator<Item = &'a [u8]>) -> Option<Self> {
        let is_allowed = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_".contains(byte);
        let (mut name, mut ends_in_number) = (String::new(), false);
        for label in labels {
            if !(1..=MAX_LABEL).contains(&label.len()) || !label.iter().all(is_allowed) {
                return None;
            }
            name.extend(label.iter().map(|it| char::from(it.to_ascii_lowercase())));
            name.push('.');
            ends_in_number = label.iter().all(u8::is_ascii_digit);
        }
        name.pop()?;
        // Otherwise a mistyped address would pass for a name.
        (name.len() <= MAX_NAME && !ends_in_number).then_some(Self(name))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    fn is_below(&self, parent: &Self) -> bool {
        (self.0.strip_suffix(&parent.0)).is_some_and(|rest| rest.ends_with('.'))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&self.0)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Pattern {
    Exactly(Name),
    /// At any depth, and not the name itself.
    Below(Name),
    Any,
}

impl Pattern {
    pub fn parse(text: &str) -> Result<Self, String> {
        let pattern = match text.strip_prefix("*.") {
            _ if text == "*" => Some(Self::Any),
            Some(parent) => Name::parse(parent).map(Self::Below),
            None => Name::parse(text).map(Self::Exactly),
        };
        pattern.ok_or_else(|| {
            if text.is_ascii() {
                format!("{text:?} is not a host name, `*.` and a host name, or `*`")
            } else {
                format!("{text:?} is not ASCII: write an international name with xn--")
            }
        })
    }

    pub fn matches(&self, name: &Name) -> bool {
        match self {
            Self::Exactly(own) => name == own,
            Self::Below(parent) => name.is_below(parent),
            Self::Any => true,
        }
    }

    /// Whether it matches every name that `other` does.
    pub(crate) fn covers(&self, other: &Self) -> bool {
        match other {
            Self::Exactly(name) => self.matches(name),
            Self::Below(parent) if !matches!(self, Self::Exactly(_)) => {
                self == other || self.matches(parent)
            }
            Self::Below(_) | Self::Any => *self == Self::Any,
        }
    }

    /// Whether some name matches both.
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        self.covers(other) || other.covers(self)
    }
}
