//! The pure rules, on made-up facts.
