//! Which pod a container belongs to, by the word of its annotations.

use oci_spec::runtime::Spec;
use runtier_container::spec::SpecExt;
use serde::Deserialize;

/// Whose annotations to believe. An engine overwrites its own keys, and may pass on a tenant's others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Engine {
    Containerd,
    CriO,
    Podman,
    /// It has no pods.
    Docker,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Claim {
    /// Podman's infra container is one of these, so any container may gain members.
    Alone,
    /// It only holds its pod's namespaces.
    Sandbox,
    Member {
        sandbox: String,
        /// Podman also names a pod whose containers share nothing.
        may_stand_alone: bool,
    },
    /// Two engines' keys say different things, so one is a tenant's. With the sandboxes that they name.
    Contradictory(Vec<String>),
}

pub const CONTAINERD_SANDBOX_ID: &str = "io.kubernetes.cri.sandbox-id";
pub const CRI_O_SANDBOX_ID: &str = "io.kubernetes.cri-o.SandboxID";

/// containerd's and CRI-O's.
const NAMES: [&str; 2] = [
    "io.kubernetes.cri.container-name",
    "io.kubernetes.container.name",
];

pub fn name_in_pod(spec: &Spec) -> Option<&str> {
    NAMES.into_iter().find_map(|key| spec.annotation(key))
}

/// As `NAMESPACE/NAME`, by the same two engines' word. A tenant may be able to forge it.
pub fn pod_name(spec: &Spec) -> Option<String> {
    let keys = [
        [
            "io.kubernetes.cri.sandbox-namespace",
            "io.kubernetes.cri.sandbox-name",
        ],
        ["io.kubernetes.pod.namespace", "io.kubernetes.pod.name"],
    ];
    keys.into_iter().find_map(|[namespace, name]| {
        Some(format!(
            "{}/{}",
            spec.annotation(namespace)?,
            spec.annotation(name)?
        ))
    })
}

/// Likewise. Docker and Podman do not say.
pub fn image_name(spec: &Spec) -> Option<&str> {
    let keys = [
        "io.kubernetes.cri.image-name",
        "io.kubernetes.cri-o.ImageName",
    ];
    keys.into_iter().find_map(|key| spec.annotation(key))
}

/// The annotations for a container's kind and for its sandbox's ID.
type Keys = [&'static str; 2];

const CONTAINERD: Keys = ["io.kubernetes.cri.container-type", CONTAINERD_SANDBOX_ID];
const CRI_O: Keys = ["io.kubernetes.cri-o.ContainerType", CRI_O_SANDBOX_ID];

/// By either engine's word.
pub fn holds_a_pod(spec: &Spec) -> bool {
    let kinds = [CONTAINERD, CRI_O].map(|[kind, _]| spec.annotation(kind));
    kinds.contains(&Some("sandbox")) && !kinds.contains(&Some("container"))
}

impl Claim {
    /// It is only a claim: CRI-O lets a pod overwrite even its own keys on the sandbox.
    pub fn of(spec: &Spec, engine: Option<Engine>) -> Self {
        let is_podmans = spec.annotation("io.container.manager") == Some("libpod");
        let read = |[kind, id]: Keys, may_stand_alone| match (
            spec.annotation(kind),
            spec.annotation(id),
        ) {
            (Some("sandbox"), _) => Self::Sandbox,
            (_, Some(sandbox)) => Self::Member {
                sandbox: sandbox.to_owned(),
                may_stand_alone,
            },
            (_, None) => Self::Alone,
        };
        match engine {
            Some(Engine::Docker) => Self::Alone,
            Some(Engine::Containerd) => read(CONTAINERD, false),
            Some(Engine::CriO) => read(CRI_O, false),
            Some(Engine::Podman) => read(CRI_O, true),
            None => match (read(CONTAINERD, false), read(CRI_O, is_podmans)) {
                (claim, Self::Alone) | (Self::Alone, claim) => claim,
                (one, other) if one == other => one,
                _ => {
                    let named = [CONTAINERD, CRI_O].map(|[_, id]| spec.annotation(id));
                    Self::Contradictory(named.into_iter().flatten().map(String::from).collect())
                }
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn claim(annotations: &[(&str, &str)], engine: Option<Engine>) -> Claim {
        let pairs = annotations
            .iter()
            .map(|(key, value)| (key.to_string(), value.to_string()));
        Claim::of(
            Spec::default().set_annotations(Some(pairs.collect())),
            engine,
        )
    }

    fn member_of(sandbox: &str, may_stand_alone: bool) -> Claim {
        Claim::Member {
            sandbox: sandbox.into(),
            may_stand_alone,
        }
    }

    #[test]
    fn only_the_named_engines_keys_count() {
        let both = [(CONTAINERD[1], "forged"), (CRI_O[1], "own")];
        assert_eq!(claim(&both, Some(Engine::CriO)), member_of("own", false));
        assert_eq!(claim(&both, Some(Engine::Docker)), Claim::Alone);
        assert_eq!(claim(&both[1..], Some(Engine::Containerd)), Claim::Alone);
        let named = vec!["forged".into(), "own".into()];
        assert_eq!(claim(&both, None), Claim::Contradictory(named));
    }

    #[test]
    fn each_engines_marks_are_read_without_a_name() {
        let sandbox = [(CONTAINERD[0], "sandbox"), (CONTAINERD[1], "own")];
        assert_eq!(claim(&sandbox, None), Claim::Sandbox);
        let podman = [("io.container.manager", "libpod"), (CRI_O[1], "infra")];
        assert_eq!(claim(&podman, None), member_of("infra", true));
        assert_eq!(claim(&podman[..1], None), Claim::Alone);
    }
}
