//! Black-box tests of the runtier binary.
