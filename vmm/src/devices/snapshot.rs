//! The state of everything on the bus.

use std::io;

use serde::{Deserialize, Serialize};
use vm_memory::GuestMemoryMmap;
use vm_superio::serial::SerialState;

use super::serial::SerialFields;
use super::virtio::{Device, SavedTransport};
use super::{Bus, fs};
use crate::Error;
use crate::error::ImageError;
use crate::image::{Reader, Writer, damaged};

/// The registers. What lies behind them follows in the image, device by device.
pub struct BusState {
    serial: SavedSerial,
    transports: Vec<SavedTransport>,
}

#[derive(Serialize, Deserialize)]
struct SavedSerial(#[serde(with = "SerialFields")] SerialState);

impl BusState {
    /// Also restores `devices`, which are all but virtio-fs.
    pub fn read(input: &mut Reader, devices: &mut [Box<dyn Device>]) -> Result<Self, Error> {
        let given = devices.iter().map(|device| device.describe().name);
        let given: Vec<_> = given.chain([fs::NAME]).collect();
        let saved: String = input.get("devices")?;
        if saved != given.join(" ") {
            let saved: String = saved.escape_default().take(100).collect();
            return Err(ImageError::Devices {
                saved: format!("the devices \"{saved}\""),
                given: format!("\"{}\"", given.join(" ")),
            }
            .into());
        }
        let serial = input.get("serial")?;
        let transports = given.iter().map(|_| input.get("transport"));
        let transports = transports.collect::<Result<_, _>>()?;
        for device in devices {
            device.restore(input)?;
        }
        Ok(Self { serial, transports })
    }
}

impl Bus {
    /// Once this has succeeded, no device touches the guest or the host.
    pub fn pause(&self) -> io::Result<()> {
        self.virtio.iter().try_for_each(|device| device.pause())
    }

    pub fn resume(&self) {
        for transport in &self.virtio {
            transport.set_paused(false);
        }
    }

    pub fn save(&self, out: &mut Writer<'_>, memory: &GuestMemoryMmap) -> io::Result<()> {
        let names: Vec<_> = self.virtio.iter().map(|device| device.name()).collect();
        out.put("devices", &names.join(" "))?;
        out.put("serial", &SavedSerial(self.serial.lock().unwrap().state()))?;
        for transport in &self.virtio {
            out.put("transport", &transport.save(memory))?;
        }
        self.each_device(|device| device.save(out))
    }

    pub fn each_device(
        &self,
        mut work: impl FnMut(&mut dyn Device) -> io::Result<()>,
    ) -> io::Result<()> {
        (self.virtio.iter()).try_for_each(|transport| transport.with_device(&mut work))
    }

    pub fn restore(&self, state: BusState) -> Result<(), Error> {
        let mut serial = self.serial.lock().unwrap();
        serial.restore(&state.serial.0).map_err(damaged)?;
        let mut transports = self.virtio.iter().zip(state.transports);
        transports.try_for_each(|(transport, saved)| transport.restore(saved))
    }
}
