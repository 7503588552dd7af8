//! `-info`: the features that containerd passes on to the kubelet.

use anyhow::Result;
use containerd_shim_protos::protobuf::well_known_types::any::Any;
use containerd_shim_protos::protobuf::{Message, MessageField};
use containerd_shim_protos::types::introspection::{RuntimeInfo, RuntimeVersion};
use runtier_runtime::lifecycle;

use crate::{floor, wire};

const FEATURES_TYPE: &str = "types.containerd.io/opencontainers/runtime-spec/1/features/Features";

pub fn run() -> Result<()> {
    let options = Any::parse_from_bytes(&wire::read_input()?).ok();
    let floor = floor::of_program()?;
    let info = RuntimeInfo {
        name: match floor {
            tier if tier.isolates() => format!("io.containerd.runtier-{tier}.v2"),
            _ => "io.containerd.runtier.v2".into(),
        },
        version: MessageField::some(RuntimeVersion {
            version: VERSION.into(),
            revision: option_env!("RUNTIER_COMMIT").unwrap_or_default().into(),
            ..Default::default()
        }),
        options: options.filter(|any| !any.type_url.is_empty()).into(),
        features: MessageField::some(Any {
            type_url: FEATURES_TYPE.into(),
            value: lifecycle::features(floor).to_string().into(),
            ..Any::default()
        }),
        ..Default::default()
    };
    wire::write_output(&info.write_to_bytes()?)
}

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
