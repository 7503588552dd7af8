//! What the supervisor is told: the agent's greeting and frames, and the VMM's answers.

use std::io::{self, Read, Write};

use runtier_protocol::{Answer, HELLO, Json, Message, Notice, ProcessKey, receive, send};
use runtier_vmm::Controller;
use rustix::net::{SendFlags, Shutdown, shutdown};
use serde_json::{Map, Value, json};

use crate::Input;

const FROM_AGENT: u8 = 0;
const FROM_VMM: u8 = 1;

pub fn run(input: &mut Input<'_>) -> bool {
    match input.byte() {
        FROM_VMM => vmm_answers(input.rest()),
        _ => agent_says(input.rest()),
    }
}

/// An agent that has said these bytes, and hears nothing.
struct Agent<'a>(&'a [u8]);

impl Read for Agent<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.0.read(bytes)
    }
}

impl Write for Agent<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn agent_says(bytes: &[u8]) -> bool {
    let (mut agent, mut understood) = (Agent(bytes), false);
    if HELLO.exchange(&mut agent).is_err() {
        return false;
    }
    loop {
        let before = agent.0.len();
        let received = receive::<Notice>(&mut agent);
        assert!(before - agent.0.len() <= 4 + Notice::LIMIT);
        let Ok(notice) = received else {
            return understood;
        };
        let mut again = Vec::new();
        send(&mut again, &notice).unwrap();
        assert_eq!(receive::<Notice>(&again[..]).unwrap(), notice);
        if let Notice::Reply {
            outcome: Ok(Answer::Stats(stats)),
            ..
        } = notice
        {
            // However deep it is nested, this must not overflow the stack.
            let _ = stats.parse::<Map<String, Value>>();
        }
        understood = true;
    }
}

fn vmm_answers(bytes: &[u8]) -> bool {
    let (controller, vmm) = Controller::pair().unwrap();
    rustix::net::send(&vmm, bytes, SendFlags::DONTWAIT).unwrap();
    shutdown(&vmm, Shutdown::Write).unwrap();
    let answer = controller.set_memory(128);
    if let Err(error) = &answer {
        assert!(!error.to_string().contains(char::is_control), "{error:?}");
    }
    answer.is_ok()
}

pub fn samples() -> Vec<Vec<u8>> {
    let reply = |outcome| Notice::Reply { call: 1, outcome };
    let stats = Json::of(&json!({"cpu": {"usage": [1, 2.5, "\u{e9}"]}})).unwrap();
    let warnings = vec!["one".into(), "two".into()];
    let notices = [
        reply(Ok(Answer::Done)),
        reply(Ok(Answer::Launched { warnings })),
        reply(Ok(Answer::Stats(stats))),
        reply(Ok(Answer::Memory(128))),
        reply(Err("no".into())),
        Notice::Exited {
            process: ProcessKey(2),
            status: 137,
        },
        Notice::OutOfMemory(ProcessKey::FIRST),
    ];
    let from_agent = notices.iter().map(|notice| {
        let mut bytes = [
            &[FROM_AGENT][..],
            &HELLO.magic,
            &HELLO.version.to_le_bytes(),
        ]
        .concat();
        (0..2).for_each(|_| send(&mut bytes, notice).unwrap());
        bytes
    });
    let from_vmm = [(0, ""), (1, ""), (2, ""), (3, "the cause")].map(|(code, text)| {
        let answer = [1, code, 5].map(u64::to_le_bytes);
        [&[FROM_VMM], answer.as_flattened(), text.as_bytes()].concat()
    });
    from_agent.chain(from_vmm).collect()
}
