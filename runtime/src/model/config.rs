//! The operator's configuration.

use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroU64};
use std::path::{Path, PathBuf};

use runtier_gateway_protocol::ProxySettings;
use serde::{Deserialize, Serialize};

use super::error::Result;
use super::pod::Engine;
use super::rule::{Finding, Rule};
use super::tier::Tier;

/// An unknown key is an error: a misspelt `min_tier` would otherwise lift the floor.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub min_tier: Option<Tier>,
    pub(crate) engine: Option<Engine>,
    /// Whether only those who may speak for a tenant can set `io.runtier.tenant`.
    pub(crate) trust_tenant_annotation: bool,
    pub(crate) hardened: HardenedConfig,
    pub(crate) gvisor: GvisorConfig,
    pub(crate) vm: VmConfig,
    pub(crate) policy: PolicyConfig,
    pub(crate) audit: AuditConfig,
    pub(crate) wasm: WasmConfig,
    /// Where the host's own file keeps logs, templates, snapshots and code, if another file is read over it.
    #[serde(skip)]
    pub(crate) hosts_folders: Vec<PathBuf>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct VmConfig {
    pub kernel: Option<PathBuf>,
    pub initrd: Option<PathBuf>,
    pub boot_timeout_seconds: Option<u64>,
    /// The size of a guest whose spec has no limit.
    pub default_cpus: Option<u64>,
    pub default_memory_mib: Option<u64>,
    /// The most that a limit or an annotation can get.
    pub max_cpus: Option<u64>,
    pub max_memory_mib: Option<u64>,
    pub max_disk_mib: Option<u64>,
    pub max_total_disk_mib: Option<u64>,
    disk_dir: Option<PathBuf>,
    /// Lets a guest send from addresses that its namespace does not have, as a router does.
    pub allow_any_source: bool,
    templates: Option<bool>,
    template_dir: Option<PathBuf>,
    pub max_template_mib: Option<u64>,
    snapshot_dir: Option<PathBuf>,
    pub max_snapshot_mib: Option<u64>,
}

/// `[gvisor]` in the configuration.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct GvisorConfig {
    pub runsc: Option<AbsolutePath>,
    pub boot_timeout_seconds: NonZeroU64,
}

impl Default for GvisorConfig {
    fn default() -> Self {
        Self {
            runsc: None,
            boot_timeout_seconds: const { NonZeroU64::new(30).unwrap() },
        }
    }
}

impl Config {
    pub fn audit_dir(&self) -> &Path {
        &self.audit.dir
    }

    /// Those that hold tenants' memory, files, traffic and code.
    pub(crate) fn private_folders(&self) -> [PathBuf; 4] {
        [
            self.vm.template_dir(),
            self.vm.snapshot_dir(),
            &self.audit.dir,
            &self.wasm.cache_dir.0,
        ]
        .map(PathBuf::from)
    }

    pub fn uses_templates(&self) -> bool {
        self.vm.templates != Some(false)
    }
}

impl VmConfig {
    /// Where scratch disks and suspended guests take their space.
    pub fn disk_dir(&self) -> &Path {
        (self.disk_dir.as_deref()).unwrap_or("/var/tmp".as_ref())
    }

    pub fn snapshot_dir(&self) -> &Path {
        (self.snapshot_dir.as_deref()).unwrap_or("/var/lib/runtier/snapshots".as_ref())
    }

    pub fn template_dir(&self) -> &Path {
        (self.template_dir.as_deref()).unwrap_or("/var/lib/runtier/templates".as_ref())
    }
}

/// `[hardened]` in the configuration. No annotation reaches any of it.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HardenedConfig {
    pub loosen: Vec<Rule>,
    pub require_user_namespace: bool,
    pub pids_limit: NonZeroU32,
    /// In addition to the well-known ones.
    pub engine_sockets: Vec<AbsolutePath>,
    /// Those of the container's policy, if it has one.
    #[serde(skip)]
    pub secret_files: Option<Vec<PathBuf>>,
}

impl Default for HardenedConfig {
    fn default() -> Self {
        Self {
            loosen: Vec::new(),
            require_user_namespace: false,
            pids_limit: const { NonZeroU32::new(4096).unwrap() },
            engine_sockets: Vec::new(),
            secret_files: None,
        }
    }
}

impl HardenedConfig {
    /// Without any one of these rules, a workload could get around a policy.
    pub fn keep_within_policy(&mut self, secret_files: Vec<PathBuf>) {
        use Rule::*;
        const NEEDED: [Rule; 17] = [
            Secrets,
            IoUring,
            HostDevices,
            NoNewPrivs,
            Capabilities,
            SocketFamilies,
            HostPid,
            HostNetwork,
            HostMount,
            HostRoot,
            EngineSockets,
            KernelFiles,
            SystemFiles,
            MountTypes,
            AdminCapabilities,
            AllDevices,
            ReadOnlyPaths,
        ];
        self.loosen.retain(|rule| !NEEDED.contains(rule));
        self.secret_files = Some(secret_files);
    }

    /// Fails with the refusals that the operator has not loosened, if there are any.
    pub fn enforce(&self, mut refusals: Vec<Finding>) -> Result<(), Vec<Finding>> {
        refusals.retain(|refusal| self.enforces(refusal.rule));
        if refusals.is_empty() {
            Ok(())
        } else {
            Err(refusals)
        }
    }

    pub fn enforces(&self, rule: Rule) -> bool {
        match rule {
            Rule::RequireUserNamespace => self.require_user_namespace,
            _ => !self.loosen.contains(&rule),
        }
    }
}

/// A relative path would guard something else in each working directory.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "PathBuf")]
pub struct AbsolutePath(pub PathBuf);

impl TryFrom<PathBuf> for AbsolutePath {
    type Error = String;

    fn try_from(path: PathBuf) -> Result<Self, String> {
        if path.is_absolute() {
            Ok(Self(path))
        } else {
            Err(format!("{path:?} is not an absolute path"))
        }
    }
}

/// `[policy]` in the configuration.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PolicyConfig {
    pub dir: PathBuf,
    default: BTreeMap<Tier, String>,
    proxy: Option<ProxyUrl>,
    proxy_credentials: Option<AbsolutePath>,
    proxy_exceptions: Vec<ProxyException>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
struct ProxyUrl(String);

impl TryFrom<String> for ProxyUrl {
    type Error = String;

    fn try_from(url: String) -> Result<Self, String> {
        runtier_policy::Proxy::parse(&url, &[]).map(|_| Self(url))
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
struct ProxyException(String);

impl TryFrom<String> for ProxyException {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        runtier_policy::Proxy::check_exception(&text).map(|()| Self(text))
    }
}

impl Default for PolicyConfig {
    fn default() -> Self {
        Self {
            dir: "/etc/runtier/policies".into(),
            default: BTreeMap::new(),
            proxy: None,
            proxy_credentials: None,
            proxy_exceptions: Vec::new(),
        }
    }
}

impl PolicyConfig {
    pub fn proxy(&self) -> Option<ProxySettings> {
        Some(ProxySettings {
            url: self.proxy.clone()?.0,
            exceptions: self
                .proxy_exceptions
                .iter()
                .map(|it| it.0.clone())
                .collect(),
            credentials: self.proxy_credentials.clone().map(|it| it.0),
        })
    }

    /// A tier without one has that of the tier below, so that asking for a higher one gains nothing.
    pub fn default_for(&self, tier: Tier) -> Option<&str> {
        let (_, name) = self.default.range(..=tier).next_back()?;
        Some(name)
    }

    /// Whether the policy with this name takes the place of a default, in the tier that it leads to.
    pub fn is_replaced_by(&self, name: &str, tier: Tier) -> bool {
        let default = self.default_for(tier.max(Tier::lowest_that_isolates()));
        default.is_some_and(|default| default != name)
    }
}

/// `[wasm]` in the configuration.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WasmConfig {
    pub cache_dir: AbsolutePath,
    pub max_cache_mib: u64,
    pub compile_seconds: NonZeroU32,
}

impl Default for WasmConfig {
    fn default() -> Self {
        Self {
            cache_dir: AbsolutePath("/var/lib/runtier/wasm".into()),
            max_cache_mib: 1024,
            // The kubelet gives up on a call after two minutes.
            compile_seconds: const { NonZeroU32::new(100).unwrap() },
        }
    }
}

/// `[audit]` in the configuration.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AuditConfig {
    pub dir: PathBuf,
    /// For containers without a policy too.
    pub always: bool,
    /// Under a policy, each program that a sandbox executes.
    pub processes: bool,
}

impl Default for AuditConfig {
    fn default() -> Self {
        Self {
            dir: "/var/lib/runtier/audit".into(),
            always: false,
            processes: true,
        }
    }
}
