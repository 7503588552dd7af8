//! The messages between the supervisor and the guest agent.
