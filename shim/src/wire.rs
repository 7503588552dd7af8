//! containerd's conventions for protobuf.

use std::io::{IsTerminal, Read, Write};

use anyhow::{Context, Result};
use containerd_shim_protos::protobuf::Message;
use containerd_shim_protos::protobuf::well_known_types::any::Any;
use containerd_shim_protos::ttrpc::proto::MESSAGE_LENGTH_MAX;
use serde::de::DeserializeOwned;

/// containerd knows a type by its bare name, without the usual host in front.
pub fn pack<M: Message>(package: &str, message: &M) -> Result<Any> {
    Ok(Any {
        type_url: format!("{package}.{}", M::NAME),
        value: message.write_to_bytes()?,
        ..Any::default()
    })
}

/// Parts of a runtime spec travel as JSON.
pub fn unpack_json<T: DeserializeOwned>(what: &str, any: &Any) -> Result<T> {
    runtier_container::spec::parse(&any.value).with_context(|| format!("read the {what}"))
}

/// What the engine has written to a command's standard input.
pub fn read_input() -> Result<Vec<u8>> {
    let (input, mut bytes) = (std::io::stdin(), Vec::new());
    if !input.is_terminal() {
        let read = input
            .take(MESSAGE_LENGTH_MAX as u64)
            .read_to_end(&mut bytes);
        read.context("read standard input")?;
    }
    Ok(bytes)
}

pub fn write_output(bytes: &[u8]) -> Result<()> {
    let mut output = std::io::stdout();
    let written = output.write_all(bytes).and_then(|()| output.flush());
    written.context("write to standard output")
}
