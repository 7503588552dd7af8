//! Runs a machine, and carries out its controller's orders.

use std::io;
use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use rustix::net::{Shutdown, shutdown};

use super::Machine;
use crate::Error;
use crate::control::{self, Order, Refusal};
use crate::devices::mem;
use crate::error::During;
use crate::stop::Outcome;

impl Machine {
    /// Runs the guest on a thread per vCPU and per device, and returns once they have all ended.
    ///
    /// A guest that breaks a device's protocol is stopped with [`Error::Device`].
    pub fn run(mut self) -> Outcome {
        let (report, outcomes) = mpsc::channel();
        let mut workers = Vec::new();
        let outcome = self.start(&report, &mut workers).and_then(|()| {
            self.obey_during(&report, || outcomes.recv().expect("we hold a sender"))
        });

        // In this order, the devices see everything that the guest ever sent.
        self.vcpus.pause();
        self.bus.stop_workers();
        for worker in workers {
            worker.join().expect("a device thread panicked");
        }
        outcome
    }

    fn start(
        &mut self,
        report: &mpsc::Sender<Outcome>,
        workers: &mut Vec<JoinHandle<()>>,
    ) -> Result<(), Error> {
        // First, since it is the guest that takes time. What it asks of a device meanwhile will keep.
        self.vcpus.resume(report).during("start a vCPU thread")?;
        for worker in self.workers.drain(..) {
            let report = report.clone();
            let thread = thread::Builder::new()
                .name(worker.name().into())
                .spawn(move || {
                    if let Err(error) = worker.run() {
                        let _ = report.send(Err(error));
                    }
                });
            workers.push(thread.during("start a device thread")?);
        }
        Ok(())
    }

    /// Serves the [`Controller`](crate::Controller) for as long as `wait` takes.
    fn obey_during(
        &mut self,
        report: &mpsc::Sender<Outcome>,
        wait: impl FnOnce() -> Outcome,
    ) -> Outcome {
        let socket = self.control.take().expect("a machine runs once");
        thread::scope(|scope| {
            thread::Builder::new()
                .name("control".into())
                .spawn_scoped(scope, || {
                    control::serve(&socket, |order| self.obey(order, report))
                })
                .during("start the control thread")?;
            let outcome = wait();
            // This fails only for what is not a socket, and then the thread has ended already.
            let _ = shutdown(&socket, Shutdown::Both);
            outcome
        })
    }

    fn obey(&mut self, order: Order, report: &mpsc::Sender<Outcome>) -> Result<u64, Refusal> {
        let within = |asked, limit| {
            if asked <= limit {
                Ok(())
            } else {
                Err(Refusal::PastLimit(limit))
            }
        };
        match order {
            Order::GetMemory => return Ok(self.ram.total_mib()),
            Order::SetMemory { total_mib } => {
                within(total_mib, self.ram.max_mib())?;
                let aim = self.ram.request(&self.platform.vm, total_mib)?;
                self.bus.announce_config(mem::NAME)?;
                return Ok(aim);
            }
            Order::AddVcpus { total } => {
                within(total, self.vcpus.possible().into())?;
                let total = u8::try_from(total).expect("it is within the limit");
                self.vcpus.add(total, report)?;
            }
            Order::Pause => {
                self.vcpus.pause();
                self.bus.pause()?;
            }
            Order::Traffic { quiet_port } => return Ok(self.bus.traffic(quiet_port)),
            Order::Save(..) | Order::Rebase(_) | Order::GiveWay(_) if !self.vcpus.is_paused() => {
                Err(io::Error::other("the guest is not paused"))?;
            }
            Order::Save(image, plan) => self.bus.pause().and_then(|()| self.save(image, plan))?,
            Order::Rebase(memory) => self.ram.rebase(&memory.into())?,
            Order::GiveWay(notes) => self.bus.pause().and_then(|()| self.give_way(notes))?,
            Order::Resume => {
                if self.has_given_way {
                    self.bus.each_device(|device| device.take_back())?;
                    self.has_given_way = false;
                }
                self.ram.forget_saved();
                self.vcpus.resume(report)?;
                self.bus.resume();
            }
        }
        Ok(0)
    }
}
