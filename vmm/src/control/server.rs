//! The VMM's half.

use std::io;
use std::os::fd::OwnedFd;

use rustix::net::{RecvFlags, SendFlags, send};

use super::{
    ADD_VCPUS, DONE, EXPLAINED, FAILED, GET_MEMORY, GIVE_WAY, MAX_EXPLANATION, MESSAGE_SIZE,
    Message, PAST_LIMIT, PAUSE, REBASE, RESUME, SAVE, SET_MEMORY, SNAPSHOT, SUSPEND, TRAFFIC,
};
use crate::{Budget, Image, descriptors};

#[derive(Debug)]
pub enum Order {
    GetMemory,
    SetMemory { total_mib: u64 },
    AddVcpus { total: u64 },
    Pause,
    Save(Image, Option<Plan>),
    Rebase(OwnedFd),
    GiveWay(OwnedFd),
    Traffic { quiet_port: u32 },
    Resume,
}

/// What a save that is more than a checkpoint is to do.
#[derive(Debug)]
pub struct Plan {
    pub notes: OwnedFd,
    pub budget: Budget,
    pub suspends: bool,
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

fn decode(code: u64, value: u64, files: Vec<OwnedFd>) -> io::Result<Order> {
    let mut files = files.into_iter();
    let mut file = || (files.next()).ok_or(io::Error::from_raw_os_error(libc::EMFILE));
    Ok(match code {
        GET_MEMORY => Order::GetMemory,
        SET_MEMORY => Order::SetMemory { total_mib: value },
        ADD_VCPUS => Order::AddVcpus { total: value },
        PAUSE => Order::Pause,
        SAVE | SNAPSHOT | SUSPEND => {
            let (state, memory) = (file()?, file()?);
            let plan = (code != SAVE).then(file).transpose()?.map(|notes| Plan {
                notes,
                budget: value.into(),
                suspends: code == SUSPEND,
            });
            Order::Save(Image { state, memory }, plan)
        }
        REBASE => Order::Rebase(file()?),
        GIVE_WAY => Order::GiveWay(file()?),
        TRAFFIC => Order::Traffic {
            quiet_port: value.try_into().map_err(io::Error::other)?,
        },
        RESUME => Order::Resume,
        _ => return Err(io::ErrorKind::InvalidInput.into()),
    })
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
        let outcome = (decode(code, value, files).map_err(Refusal::Failed)).and_then(&mut obey);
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
