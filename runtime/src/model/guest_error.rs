//! What can go wrong in a tier with a kernel of its own.

use super::tier::Tier;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The request makes sense only on the host's kernel, or is not built.
    #[error("the {0} tier cannot provide {1}")]
    CannotCross(Tier, String),
    #[error("the guest's agent did not answer within {0} seconds")]
    Silent(u64),
    #[error("the guest's agent: {0}")]
    Agent(runtier_protocol::Error),
    #[error("the sandbox's supervisor: {0}")]
    Supervisor(runtier_protocol::Error),
    /// The guest has been stopped after a checkpoint.
    #[error("the guest was saved")]
    Saved,
    #[error("the sandbox has run out of memory")]
    OutOfMemory,
    /// What another process, or the guest, gave as the reason.
    #[error("{0}")]
    Reported(String),
    #[error(transparent)]
    Container(#[from] runtier_container::Error),
}

pub fn refuse<T>(tier: Tier, what: impl ToString) -> Result<T> {
    Err(Error::CannotCross(tier, what.to_string()))
}

/// Text from the guest or the VMM, made unable to steer a terminal or to forge a line of a log.
pub fn tamed(text: &str, max_chars: usize) -> String {
    let plain = |c: char| match c {
        '\n' | '\t' => Some(' '),
        _ => (!c.is_control()).then_some(c),
    };
    text.chars().filter_map(plain).take(max_chars).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn guest_text_becomes_one_short_plain_line() {
        assert_eq!(super::tamed("a\x1b[2J\r\nb\u{9b}écd", 8), "a[2J béc");
    }
}
