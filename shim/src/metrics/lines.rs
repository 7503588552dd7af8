//! Filling a message from the lines of a cgroup's file.

/// A message whose fields are the lines of the same name, or of the name after `=`. A missing line is zero.
macro_rules! from_lines {
    ($message:ty, $lines:expr; $($field:ident $(= $key:literal)?),* $(,)?) => {{
        let mut message = <$message>::new();
        $(message.$field = $lines.get([$($key,)? stringify!($field)][0]).copied().unwrap_or(0);)*
        message
    }};
}
pub(super) use from_lines;
