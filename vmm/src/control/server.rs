//! The VMM's half.

use std::io;
use std::os::fd::OwnedFd;

use rustix::net::{RecvFlags, SendFlags, send};

use super::{
    ADD_VCPUS, DONE, EXPLAINED, FAILED, GET_MEMORY, MAX_EXPLANATION, MESSAGE_SIZE, Message,
    PAST_LIMIT, PAUSE, RESUME, SAVE, SET_MEMORY,
};
use crate::{Image, descriptors};

#[derive(Debug)]
pub enum Order {
    GetMemory,
    SetMemory { total_mib: u64 },
    AddVcpus { total: u64 },
    Pause,
    Save(Image),
    Resume,
}

pub enum Refusal {
    PastLimit(u64),
    Failed(io::Error),
}

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Self {
        Self::Failed(error)
    }
}

/// Carries out orders until either end of the socket is shut.
pub fn serve(socket: &OwnedFd, mut obey: impl FnMut(Order) -> Result<u64, Refusal>) {
    let mut bytes = [0; MESSAGE_SIZE];
    while let Ok((size, files)) = descriptors::receive(socket, &mut bytes, RecvFlags::empty())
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
            PAUSE => obey(Order::Pause),
            SAVE => match <[OwnedFd; 2]>::try_from(files) {
                Ok([state, memory]) => obey(Order::Save(Image { state, memory })),
                Err(_) => Err(io::Error::from_raw_os_error(libc::EMFILE).into()),
            },
            RESUME => obey(Order::Resume),
            _ => Err(Refusal::Failed(io::ErrorKind::InvalidInput.into())),
        };
        let mut explanation = String::new();
        let (code, value) = match outcome {
            Ok(result) => (DONE, result),
            Err(Refusal::PastLimit(limit)) => (PAST_LIMIT, limit),
            Err(Refusal::Failed(error)) => match error.raw_os_error() {
                Some(errno) => (FAILED, errno.unsigned_abs().into()),
                None => {
                    explanation = error.to_string();
                    (EXPLAINED, 0)
                }
            },
        };
        let mut reply = Message {
            serial,
            code,
            value,
        }
        .encode();
        reply.extend(explanation.bytes().take(MAX_EXPLANATION));
        // A controller that has stopped listening has also stopped waiting.
        let _ = send(socket, &reply, SendFlags::NOSIGNAL | SendFlags::DONTWAIT);
    }
}
