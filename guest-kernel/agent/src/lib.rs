//! PID 1 of a runtier guest.
