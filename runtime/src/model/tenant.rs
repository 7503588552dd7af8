//! Whose container it is. Guests share memory only within one tenant.

use oci_spec::runtime::Spec;
use runtier_container::spec::SpecExt;

use super::annotations;
use super::config::Config;
use super::error::{Error, Result};
use super::pod::Engine;

/// For an engine without tenants: whoever may use it is as good as root.
pub const LOCAL_TENANT: &str = "local";

const CONTAINERD_NAMESPACE: &str = "io.kubernetes.cri.sandbox-namespace";
/// A label, which the kubelet sets after the pod's own labels and CRI-O after its annotations.
/// A pod can overwrite `io.kubernetes.cri-o.Namespace`.
const CRI_O_NAMESPACE: &str = "io.kubernetes.pod.namespace";
/// On each of a pod's containers. A pod can overwrite its value, but cannot remove it.
const CRI_O_MARK: &str = "io.kubernetes.cri-o.SandboxName";
const MAX_NAME: usize = 63;

/// `None` if the spec has no word on it that can be believed.
pub fn tenant_of(spec: &Spec, config: &Config) -> Result<Option<String>> {
    if let Some(name) = spec.annotation(annotations::TENANT) {
        let allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        if !(1..=MAX_NAME).contains(&name.len()) || !name.chars().all(allowed) {
            return Err(Error::Annotation {
                key: annotations::TENANT.into(),
                reason: format!(
                    "{name:?} is not 1 to {MAX_NAME} of A-Z, a-z, 0-9, '.', '_' and '-'"
                ),
            });
        }
        if config.trust_tenant_annotation {
            return Ok(Some(format!("named/{name}")));
        }
    }
    let [containerds, cri_os] =
        [CONTAINERD_NAMESPACE, CRI_O_NAMESPACE].map(|it| spec.annotation(it));
    let pod = |namespace| format!("kubernetes/{namespace}");
    let under_cri_o = spec.annotation(CRI_O_MARK).is_some();
    Ok(match (config.engine, containerds) {
        (Some(Engine::CriO), _) => cri_os.map(pod),
        // Either engine may have passed on a tenant's keys for the other.
        (None, Some(_)) if under_cri_o && containerds != cri_os => None,
        (None, None) if under_cri_o => cri_os.map(pod),
        (None | Some(Engine::Containerd), Some(namespace)) => Some(pod(namespace)),
        _ => Some(LOCAL_TENANT.into()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tenant(config: &str, annotations: &[(&str, &str)]) -> Result<Option<String>> {
        let pairs = annotations
            .iter()
            .map(|(key, value)| (key.to_string(), value.to_string()));
        let mut spec = Spec::default();
        spec.set_annotations(Some(pairs.collect()));
        tenant_of(&spec, &toml::from_str(config).unwrap())
    }

    #[test]
    fn only_what_the_engine_or_the_operator_vouches_for_counts() {
        let all = [
            (CONTAINERD_NAMESPACE, "team"),
            (annotations::TENANT, "a"),
            (CRI_O_MARK, "k8s_pod"),
            (CRI_O_NAMESPACE, "b"),
            ("io.kubernetes.cri-o.Namespace", "forged"),
        ];
        for (config, annotations, expected) in [
            ("", &all[..2], Some("kubernetes/team")),
            ("", &all[1..2], Some("local")),
            ("", &all[..], None),
            ("", &all[2..], Some("kubernetes/b")),
            ("", &all[2..3], None),
            ("engine = 'cri-o'", &all[..1], None),
            ("engine = 'cri-o'", &all[..], Some("kubernetes/b")),
            ("engine = 'containerd'", &all[..], Some("kubernetes/team")),
            ("engine = 'docker'", &all[..], Some("local")),
            ("trust_tenant_annotation = true", &all[..], Some("named/a")),
        ] {
            assert_eq!(
                tenant(config, annotations).unwrap().as_deref(),
                expected,
                "{config}"
            );
        }
        assert!(tenant("", &[(annotations::TENANT, "../a")]).is_err());
    }
}
