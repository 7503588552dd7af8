//! Why a guest stopped.

use std::fmt;

pub(crate) type Outcome = Result<Stop, crate::Error>;

/// How a guest ended. The first three rest on the guest's word: report them, but trust nothing to them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stop {
    /// The guest called `reboot(RB_AUTOBOOT)`, which is how it shuts down: it has no power switch.
    Reset,
    /// The guest kernel panicked. The console says why.
    Panic,
    /// The guest crashed without reaching its kernel's panic handler.
    TripleFault,
    /// The guest touched memory that is not plugged, or that the host could not provide.
    MemoryFault,
    /// KVM met an instruction or a state that it cannot handle.
    KvmInternalError,
    /// The processor refused to enter the guest.
    EntryFailed { hardware_reason: u64 },
    /// KVM asked for something that this machine does not provide.
    UnexpectedExit(String),
}

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Reset => f.write_str("the guest shut down"),
            Self::Panic => f.write_str("the guest kernel panicked"),
            Self::TripleFault => f.write_str("the guest crashed with a triple fault"),
            Self::MemoryFault => f.write_str("the guest touched memory that it does not have"),
            Self::KvmInternalError => f.write_str("KVM stopped the guest with an internal error"),
            Self::EntryFailed { hardware_reason } => {
                write!(
                    f,
                    "the processor refused to enter the guest (reason {hardware_reason:#x})"
                )
            }
            Self::UnexpectedExit(exit) => write!(f, "KVM stopped the guest unexpectedly: {exit}"),
        }
    }
}
