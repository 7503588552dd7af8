//! The test plays the agent, on a socket pair.

use std::sync::mpsc::Receiver;
use std::thread;

use super::*;

struct Rig {
    agent: Arc<Agent>,
    guest: UnixStream,
    lost: Receiver<Error>,
    _inbox: OwnedFd,
}

fn rig() -> Rig {
    let ((offers, _inbox), (ours, guest)) = (Offers::pair().unwrap(), UnixStream::pair().unwrap());
    let greeter = thread::spawn(move || HELLO.exchange(&guest).map(|()| guest).unwrap());
    let (report, lost) = mpsc::channel();
    let agent = Agent::greet(offers, ours, 60, move |error| drop(report.send(error))).unwrap();
    let guest = greeter.join().unwrap();
    Rig {
        agent,
        guest,
        lost,
        _inbox,
    }
}

/// Makes a call, and lets `answer` act on its number.
fn call(rig: &Rig, answer: impl FnOnce(u64) + Send) -> Result<Answer> {
    let guest = &rig.guest;
    thread::scope(|scope| {
        scope.spawn(|| answer(receive::<Call>(guest).unwrap().number));
        rig.agent.call(Request::Start(ProcessKey(1)))
    })
}

#[test]
fn a_guest_that_never_greets_runs_out_of_time() {
    let ((offers, _inbox), (ours, _guest)) = (Offers::pair().unwrap(), UnixStream::pair().unwrap());
    let outcome = Agent::greet(offers, ours, 1, drop);
    assert!(matches!(outcome, Err(Error::Silent(1))));
}

#[test]
fn a_greeting_that_trickles_in_gains_no_time() {
    let ((offers, _inbox), (ours, mut guest)) =
        (Offers::pair().unwrap(), UnixStream::pair().unwrap());
    thread::spawn(move || {
        let greeting = [&HELLO.magic[..], &HELLO.version.to_le_bytes()].concat();
        greeting.chunks(1).try_for_each(|byte| {
            thread::sleep(Duration::from_millis(600));
            guest.write_all(byte)
        })
    });
    let outcome = Agent::greet(offers, ours, 1, drop);
    assert!(matches!(outcome, Err(Error::Silent(1))));
}

#[test]
fn notices_that_nobody_awaits_are_dropped_and_errors_are_tamed() {
    let rig = rig();
    let (report, exits) = mpsc::channel();
    let exited = move |status| report.send(status).unwrap();
    let own = rig.agent.expect_process(exited);
    let guest = &rig.guest;
    let outcome = call(&rig, |number| {
        for (process, status) in [(ProcessKey(99), 1), (own, 2), (own, 3)] {
            send(guest, &Notice::Exited { process, status }).unwrap();
        }
        for (call, text) in [(number + 1, "stray"), (number, "no\x1b[2J\nway")] {
            let outcome = Err(text.to_owned());
            send(guest, &Notice::Reply { call, outcome }).unwrap();
        }
    });
    assert_eq!(outcome.unwrap_err().to_string(), "no[2J way");
    assert_eq!(exits.try_iter().collect::<Vec<_>>(), [Event::Exited(2)]);
}

#[test]
fn a_flood_of_oom_notices_is_cut_short() {
    let rig = rig();
    let (report, events) = mpsc::channel();
    let tell = move |event| report.send(event).unwrap();
    let own = rig.agent.expect_process(tell);
    let guest = &rig.guest;
    let outcome = call(&rig, |call| {
        (0..1000).for_each(|_| send(guest, &Notice::OutOfMemory(own)).unwrap());
        let outcome = Ok(Answer::Done);
        send(guest, &Notice::Reply { call, outcome }).unwrap();
    });
    assert!(outcome.is_ok());
    assert_eq!(events.try_iter().count(), MAX_OOM_EVENTS as usize);
}

#[test]
fn an_oversized_frame_ends_the_connection_and_every_call() {
    let rig = rig();
    let mut guest = &rig.guest;
    assert!(call(&rig, |_| guest.write_all(&[0xff; 4]).unwrap()).is_err());
    let cause = rig.lost.recv().unwrap();
    assert!(matches!(
        cause,
        Error::Agent(protocol::Error::Oversized { .. })
    ));
    assert!(rig.agent.call(Request::Start(ProcessKey(1))).is_err());
}
