//! One Linux container, on the host or inside a guest.
