//! The engine's end of `--console-socket`.

use std::fs::File;
use std::io::{IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::unix::net::UnixListener;
use std::thread::JoinHandle;

use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use rustix::termios::{Winsize, tcsetwinsize};

use super::stream::Stream;
use super::{Case, wait_until};

pub struct ConsoleSocket {
    pub path: String,
    receiver: JoinHandle<File>,
}

impl ConsoleSocket {
    pub fn listen(case: &Case) -> Self {
        let path = case.path("console.sock");
        let listener = UnixListener::bind(&path).expect("listen on the console socket");
        let receiver = std::thread::spawn(move || receive_descriptor(&listener).1);
        Self { path, receiver }
    }

    #[track_caller]
    pub fn terminal(self) -> Terminal {
        wait_until("the runtime sends a terminal", || {
            self.receiver.is_finished()
        });
        let master = self.receiver.join().expect("receive the terminal");
        let screen = Stream::collect(master.try_clone().unwrap());
        Terminal { master, screen }
    }
}

/// Accepts one connection, and returns its message and the descriptor that came with it.
pub fn receive_descriptor(listener: &UnixListener) -> (String, File) {
    let (connection, _) = listener.accept().expect("accept the runtime's connection");
    let mut text = [0; 4096];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let data = &mut [IoSliceMut::new(&mut text)];
    let received = recvmsg(&connection, data, &mut control, RecvFlags::CMSG_CLOEXEC);
    let text = String::from_utf8_lossy(&text[..received.expect("read the message").bytes]);
    match control.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(mut files)) => {
            (text.into_owned(), files.next().unwrap().into())
        }
        _ => panic!("the message has no descriptor"),
    }
}

pub struct Terminal {
    master: File,
    pub screen: Stream,
}

impl Terminal {
    pub fn press(&self, keys: &str) {
        (&self.master).write_all(keys.as_bytes()).expect("type");
    }

    pub fn resize(&self, rows: u16, columns: u16) {
        let size = Winsize {
            ws_row: rows,
            ws_col: columns,
            ws_xpixel: 0,
            ws_ypixel: 0,
        };
        tcsetwinsize(&self.master, size).expect("resize the terminal");
    }
}
