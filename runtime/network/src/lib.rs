//! Makes a network namespace on the host and one in a guest act as one.
