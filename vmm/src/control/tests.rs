use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::thread;
use std::time::Duration;

use super::*;
use crate::Image;

#[test]
fn orders_arrive_and_their_outcomes_come_back() {
    let (controller, socket) = Controller::pair().unwrap();
    let vmm = thread::spawn(move || {
        let mut plugged = 128;
        serve(&socket, |order| match order {
            Order::SetMemory { total_mib } => Ok(total_mib + 1),
            Order::GetMemory => {
                plugged = (plugged + 2).min(136);
                Ok(plugged)
            }
            Order::AddVcpus { total: 2 } => {
                Err(Refusal::Failed(io::Error::from_raw_os_error(libc::EAGAIN)))
            }
            _ => Err(Refusal::PastLimit(4)),
        });
    });
    assert_eq!(controller.set_memory(135).unwrap(), 136);
    assert_eq!(
        controller.wait_for_memory(136, Duration::ZERO).unwrap(),
        130
    );
    assert_eq!(controller.wait_for_memory(136, Duration::MAX).unwrap(), 136);
    let refusal = |total| controller.add_vcpus(total).unwrap_err();
    assert_eq!(refusal(2).raw_os_error(), Some(libc::EAGAIN));
    assert_eq!(
        refusal(5).to_string(),
        "the guest can have at most 4 vCPUs, not 5"
    );
    drop(controller);
    vmm.join().unwrap();
}

#[test]
fn silence_times_out_and_a_late_reply_is_not_taken_for_the_next() {
    let (mut controller, socket) = Controller::pair().unwrap();
    controller.patience = Duration::from_millis(10);
    assert_eq!(
        controller.set_memory(1).unwrap_err().kind(),
        ErrorKind::TimedOut
    );
    for serial in [1, 2] {
        let reply = Message {
            serial,
            code: DONE,
            value: serial * 100,
        };
        rustix::io::write(&socket, &reply.encode()).unwrap();
    }
    controller.patience = Duration::from_secs(60);
    assert_eq!(controller.memory().unwrap(), 200);
}

#[test]
fn nonsense_and_an_ended_vmm_are_errors() {
    let reply = |code, value| {
        Message {
            serial: 1,
            code,
            value,
        }
        .encode()
    };
    for bytes in [
        vec![0; 23],
        reply(DONE, 0).repeat(2),
        reply(9, 0),
        reply(FAILED, u64::MAX),
    ] {
        let (controller, socket) = Controller::pair().unwrap();
        rustix::io::write(&socket, &bytes).unwrap();
        assert_eq!(
            controller.memory().unwrap_err().kind(),
            ErrorKind::InvalidData
        );
    }
    let (controller, _) = Controller::pair().unwrap();
    assert_eq!(
        controller.memory().unwrap_err().kind(),
        ErrorKind::BrokenPipe
    );
}

#[test]
fn a_save_takes_its_time_lends_its_files_and_explains_its_failure() {
    let (mut controller, socket) = Controller::pair().unwrap();
    controller.patience = Duration::ZERO;
    let vmm = thread::spawn(move || {
        serve(&socket, |order| {
            let Order::Save(image, _) = order else {
                panic!("{order:?}");
            };
            File::from(image.state).write_all(b"state")?;
            File::from(image.memory).write_all(b"memory")?;
            Err(io::Error::other("no\x1b[2J\nluck").into())
        });
    });
    let [(state, to_state), (memory, to_memory)] = [(); 2].map(|()| io::pipe().unwrap());
    let failure = controller.save(&Image {
        state: to_state.into(),
        memory: to_memory.into(),
    });
    assert_eq!(failure.unwrap_err().to_string(), "no [2J luck");
    // Each ends only once the VMM has closed its copy.
    assert_eq!(io::read_to_string(state).unwrap(), "state");
    assert_eq!(io::read_to_string(memory).unwrap(), "memory");
    drop(controller);
    vmm.join().unwrap();
}
