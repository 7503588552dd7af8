//! The names of signals.

use anyhow::{Result, bail};
use nix::sys::signal::Signal;

const LAST: i32 = 64;

/// A number, or a name with or without `SIG`, in any case.
pub fn parse(text: &str) -> Result<i32> {
    let upper = text.to_ascii_uppercase();
    let name = upper.strip_prefix("SIG").unwrap_or(&upper);
    let offset = |rest: &str| {
        if rest.is_empty() {
            Some(0)
        } else {
            rest.parse::<i8>().ok().map(i32::from)
        }
    };
    let number = match (name.strip_prefix("RTMIN"), name.strip_prefix("RTMAX")) {
        (Some(rest), _) => offset(rest).map(|offset| libc::SIGRTMIN() + offset),
        (_, Some(rest)) => offset(rest).map(|offset| LAST + offset),
        _ => text.parse().ok().or_else(|| {
            format!("SIG{name}")
                .parse::<Signal>()
                .ok()
                .map(|signal| signal as i32)
        }),
    };
    match number {
        Some(number @ 0..=LAST) => Ok(number),
        _ => bail!("unknown signal {text:?}"),
    }
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn names_and_numbers_are_the_kernels() {
        for (text, number) in [
            ("5", 5),
            ("7", 7),
            ("0", 0),
            ("term", 15),
            ("SIGKILL", 9),
            ("37", 37),
            ("SIGRTMIN+3", 37),
        ] {
            assert_eq!(parse(text).unwrap(), number, "{text}");
        }
        for text in ["65", "-1", "SIG9", "nope", ""] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
