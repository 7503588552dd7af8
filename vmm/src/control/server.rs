//! The VMM's half.

use std::io;
use std::os::fd::OwnedFd;

use rustix::io::retry_on_intr;
use rustix::net::{RecvFlags, SendFlags, recv, send};

use super::{ADD_VCPUS, DONE, FAILED, GET_MEMORY, MESSAGE_SIZE, Message, PAST_LIMIT, SET_MEMORY};

#[derive(Debug, PartialEq, Eq)]
pub enum Order {
    GetMemory,
    SetMemory { total_mib: u64 },
    AddVcpus { total: u64 },
}

pub enum Refusal {
    PastLimit(u64),
    Failed(io::Error),
}

/// Carries out orders until either end of the socket is shut.
pub fn serve(socket: &OwnedFd, mut obey: impl FnMut(Order) -> Result<u64, Refusal>) {
    let mut bytes = [0; MESSAGE_SIZE];
    while let Ok((size, _)) = retry_on_intr(|| recv(socket, &mut bytes, RecvFlags::empty()))
        && let Some(Message {
            serial,
            code,
            value,
        }) = Message::decode(&bytes[..size])
    {
        let outcome = match code {
            GET_MEMORY => obey(Order::GetMemory),
            SET_MEMORY => obey(Order::SetMemory { total_mib: value }),
            ADD_VCPUS => obey(Order::AddVcpus { total: value }),
            _ => Err(Refusal::Failed(io::ErrorKind::InvalidInput.into())),
        };
        let (code, value) = match outcome {
            Ok(result) => (DONE, result),
            Err(Refusal::PastLimit(limit)) => (PAST_LIMIT, limit),
            Err(Refusal::Failed(error)) => {
                let errno = error.raw_os_error().unwrap_or(libc::EINVAL);
                (FAILED, errno.unsigned_abs().into())
            }
        };
        // A controller that has stopped listening has also stopped waiting.
        let reply = Message {
            serial,
            code,
            value,
        }
        .encode();
        let _ = send(socket, &reply, SendFlags::NOSIGNAL | SendFlags::DONTWAIT);
    }
}
