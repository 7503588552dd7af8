//! The moments at which hooks run.

use oci_spec::runtime::{ContainerState, Hook, Spec};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Prestart,
    CreateRuntime,
    CreateContainer,
    StartContainer,
    Poststart,
    Poststop,
}

impl Stage {
    pub const ALL: [Self; 6] = [
        Self::Prestart,
        Self::CreateRuntime,
        Self::CreateContainer,
        Self::StartContainer,
        Self::Poststart,
        Self::Poststop,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Prestart => "prestart",
            Self::CreateRuntime => "createRuntime",
            Self::CreateContainer => "createContainer",
            Self::StartContainer => "startContainer",
            Self::Poststart => "poststart",
            Self::Poststop => "poststop",
        }
    }

    pub fn hooks(self, spec: &Spec) -> &[Hook] {
        let hooks = spec.hooks().as_ref().and_then(|hooks| {
            match self {
                Self::Prestart => hooks.prestart(),
                Self::CreateRuntime => hooks.create_runtime(),
                Self::CreateContainer => hooks.create_container(),
                Self::StartContainer => hooks.start_container(),
                Self::Poststart => hooks.poststart(),
                Self::Poststop => hooks.poststop(),
            }
            .as_deref()
        });
        hooks.unwrap_or_default()
    }

    pub(crate) fn status(self) -> ContainerState {
        match self {
            Self::Prestart | Self::CreateRuntime | Self::CreateContainer => {
                ContainerState::Creating
            }
            Self::StartContainer => ContainerState::Created,
            Self::Poststart => ContainerState::Running,
            Self::Poststop => ContainerState::Stopped,
        }
    }
}
