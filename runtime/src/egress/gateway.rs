//! Starting, instructing and ending a gateway.

use std::fs::File;
use std::io::{Seek, Write};
use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::{AsFd, OwnedFd};
use std::process::{Command, Stdio};
use std::time::Duration;

use runtier_container::channel::{Channel, at_socket};
use runtier_container::namespaces::Namespace;
use runtier_container::{Child, Context, ProcessId};
use runtier_gateway_protocol::{
    Answer, Authority, NEW_AUTHORITY, Order, Part, VERSION, Watch, ranges_of,
};
use runtier_network::firewall::{Endpoints, Firewall, Listeners, Refusals};
use rustix::fs::{MemfdFlags, OFlags, memfd_create};
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType, sockopt};
use rustix::process::Pid;

use super::policy_file::{PolicyFile, open_secret};
use super::policy_state::PolicyState;
use super::{executions, trust};
use crate::host::executable;
use crate::host::input::open_regular;
use crate::model::{BackendKind, Error, Result};
use crate::state::{Container, networks};

const PROGRAM: &str = "runtier-gateway";
const SOCKET: &str = "gateway.sock";
const PATIENCE: Duration = Duration::from_secs(60);
/// For its last records, once its owner has exited.
const FAREWELL: Duration = Duration::from_secs(5);

/// What has been set up for it in the namespace.
struct Attachments {
    endpoints: Endpoints,
    listeners: Listeners,
    refusals: OwnedFd,
    firewall: Firewall,
}

/// It waits for its first order. Dropping it kills it.
pub struct Starting {
    child: Child,
    channel: Channel,
    /// The namespace has had a gateway, whose denial is still there.
    is_replacement: bool,
}

/// The gateway gets going while we build the denial. The caller saves the owner's record, which now names it.
pub fn start(owner: &mut Container, state: &PolicyState) -> Result<Starting> {
    let own = executable::path().action("find the runtime's program file")?;
    let program = own.with_file_name(PROGRAM);
    let (channel, other_end) = Channel::pair()?;
    let input = other_end
        .as_fd()
        .try_clone_to_owned()
        .action("duplicate a descriptor")?;
    let mut command = Command::new(&program);
    command
        .args(state.trust().awaits_authority().then_some(NEW_AUTHORITY))
        .env_clear()
        .stdin(input)
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    let spawned = command
        .spawn()
        .with_action(|| format!("start {}", program.display()))?;
    let child = Child::adopt(Pid::from_child(&spawned))?;
    let link = owner.record.policy.as_mut().expect("it has a policy");
    let is_replacement = link.gateway.replace(ProcessId::of(child.pid())?).is_some();
    Ok(Starting {
        child,
        channel,
        is_replacement,
    })
}

impl Starting {
    /// Puts the denial in `network` and instructs the gateway, whose answer comes on the channel.
    pub fn launch(
        self,
        owner: &Container,
        network: &Namespace,
        policy: &PolicyFile,
        state: &PolicyState,
    ) -> Result<Channel> {
        let token = owner.policy_link().expect("it has a policy").token;
        // Where the workload's packets enter the namespace.
        let has_guest = match owner.tier().backend() {
            BackendKind::Namespaces => false,
            BackendKind::Gvisor | BackendKind::Vm => true,
        };
        let attachments = network.visit(|| {
            let (endpoints, listeners) =
                Endpoints::open(has_guest).action("open the gateway's sockets")?;
            let refusals = Refusals::subscribe().action("listen to netfilter's log")?;
            let firewall = Firewall::open().action("open a netfilter socket")?;
            let ranges = ranges_of(&policy.rules);
            (firewall.install(token, self.is_replacement, &endpoints, has_guest, ranges))
                .action("add the nftables table \"runtier\" to the network namespace")?;
            Ok(Attachments {
                endpoints,
                listeners,
                refusals,
                firewall,
            })
        })?;
        self.begin(owner, network, attachments, policy, state)
    }

    fn begin(
        self,
        owner: &Container,
        network: &Namespace,
        attachments: Attachments,
        policy: &PolicyFile,
        state: &PolicyState,
    ) -> Result<Channel> {
        let process = owner.process()?.ok_or(Error::NotRunning)?;
        let (orders, audit) = (socket()?, owner.open_audit()?);
        let listen = |path: String| {
            // One that was killed has left its own.
            let _ = std::fs::remove_file(&path);
            net::bind(&orders, &SocketAddrUnix::new(path)?)?;
            Ok(net::listen(&orders, 16)?)
        };
        at_socket(owner.dir(), SOCKET, listen).action("create the gateway's socket")?;

        let (container, endpoints) = (owner.id().to_owned(), attachments.endpoints);
        self.channel.send(&Part::Version(VERSION))?;
        self.channel.send(&Part::Begin {
            container,
            endpoints,
        })?;
        let log = owner.audit_path().expect("a policy brings a log");
        self.channel.send(&Part::AuditPath(log.into()))?;
        let parts = [
            (Part::Network, network.as_fd()),
            (Part::Owner, process.as_fd()),
            (Part::Audit, audit.as_fd()),
            (Part::Orders, orders.as_fd()),
            (Part::Firewall, attachments.firewall.as_fd()),
            (Part::Refusals, attachments.refusals.as_fd()),
        ];
        let tcp = attachments
            .listeners
            .tcp
            .iter()
            .map(|fd| (Part::Tcp, fd.as_fd()));
        let udp = attachments
            .listeners
            .udp
            .iter()
            .map(|fd| (Part::Udp, fd.as_fd()));
        for (part, fd) in parts.into_iter().chain(tcp).chain(udp) {
            self.channel.send_with(&part, fd)?;
        }
        if state.records_processes {
            self.send_sources_of_executions(owner)?;
        }
        instruct(&self.channel, policy, state)?;
        self.child.release();
        Ok(self.channel)
    }

    fn send_sources_of_executions(&self, owner: &Container) -> Result<()> {
        if owner.tier().has_own_kernel() {
            // As a writer too, so that it never reads an end.
            let fifo = executions::open_fifo(owner, OFlags::RDWR)?;
            self.channel.send_with(&Part::Executions, fifo.as_fd())?;
        }
        let members = if self.is_replacement {
            members_with(owner)?
        } else {
            vec![owner.clone()]
        };
        for member in members.iter().filter(|it| !it.tier().has_own_kernel()) {
            if let Some(watch) = executions::watch(member, &members)? {
                send_watch(&self.channel, watch)?;
            }
        }
        Ok(())
    }
}

pub fn switch(owner: &Container, policy: &PolicyFile, state: &mut PolicyState) -> Result<()> {
    let channel = connect(owner)?;
    instruct(&channel, policy, state)?;
    take_answer(&channel, state)
}

/// Has the gateway record the programs of a container on the host's kernel that joins its network.
pub fn watch_joiner(owner: &Container, joiner: &Container) -> Result<()> {
    let Some(watch) = executions::watch(joiner, &members_with(owner)?)? else {
        return Ok(());
    };
    let channel = connect(owner)?;
    send_watch(&channel, watch)?;
    channel.send(&Part::Joined)?;
    answer(&channel).map(drop)
}

fn members_with(owner: &Container) -> Result<Vec<Container>> {
    networks::members(
        owner
            .policy_link()
            .and_then(|it| it.network)
            .unwrap_or_default(),
    )
}

fn send_watch(channel: &Channel, watch: Watch) -> Result<()> {
    let mut all = watch.into_descriptors().into_iter();
    Ok(all.try_for_each(|fd| channel.send_with(&Part::Watch, fd.as_fd()))?)
}

fn connect(owner: &Container) -> Result<Channel> {
    let socket = socket()?;
    let connect = |path: String| Ok(net::connect(&socket, &SocketAddrUnix::new(path)?)?);
    at_socket(owner.dir(), SOCKET, connect).action("connect to the gateway")?;
    let channel = Channel::from(socket);
    channel.send(&Part::Version(VERSION))?;
    Ok(channel)
}

/// Its owner has exited, so it is leaving by itself.
pub fn stop(gateway: ProcessId) -> Result<()> {
    match gateway.open()? {
        Some(process) if !process.exits_within(FAREWELL)? => Ok(process.signal(libc::SIGKILL)?),
        _ => Ok(()),
    }
}

fn socket() -> Result<OwnedFd> {
    let (family, kind) = (AddressFamily::UNIX, SocketType::SEQPACKET);
    Ok(net::socket_with(family, kind, SocketFlags::CLOEXEC, None).action("create a socket")?)
}

fn instruct(channel: &Channel, policy: &PolicyFile, state: &PolicyState) -> Result<()> {
    let send = |part, file: File| channel.send_with(&part, file.as_fd());
    // The very bytes that were checked, whatever has become of the file.
    let copy = |text: &[u8]| {
        let mut copy = File::from(memfd_create("policy", MemfdFlags::CLOEXEC)?);
        copy.write_all(text)
            .and_then(|()| copy.rewind())
            .map(|()| copy)
    };
    send(Part::Policy, copy(&policy.text).action("copy the policy")?)?;
    for text in &policy.included {
        send(Part::Included, copy(text).action("copy the policy")?)?;
    }
    if let Some(path) = policy.proxy.as_ref().and_then(|it| it.credentials.as_ref()) {
        send(Part::ProxyCredentials, open_secret(path)?)?;
    }
    for path in policy.secret_files() {
        send(Part::Secret, open_secret(path)?)?;
    }
    if policy.rules.inspects() {
        trust::host_bundle().map_or(Ok(()), |bundle| send(Part::HostRoots, bundle))?;
        for path in &policy.rules.roots {
            send(Part::Roots(path.clone()), open_regular(path)?)?;
        }
    }
    Ok(channel.send(&Part::Order(Order {
        policy: policy.name.clone(),
        placeholders: state.placeholders(),
        inherited: state.carried.inherited.clone(),
        authority: state.carried.authority.clone(),
        host_resolvers: host_resolvers(),
        proxy: policy.proxy.clone(),
    }))?)
}

pub fn take_answer(channel: &Channel, state: &mut PolicyState) -> Result<()> {
    if let Some(authority) = answer(channel)? {
        state.carried.authority = Some(authority);
    }
    Ok(())
}

fn answer(channel: &Channel) -> Result<Option<Authority>> {
    sockopt::set_socket_timeout(channel, sockopt::Timeout::Recv, Some(PATIENCE))
        .action("wait for the gateway")?;
    let answer = channel.receive::<Answer>()?.map(|(answer, _)| answer);
    (answer.unwrap_or(Err("the policy's gateway has stopped".into()))).map_err(Error::Policy)
}

/// As the C library reads them.
fn host_resolvers() -> Vec<IpAddr> {
    let settings = std::fs::read("/etc/resolv.conf").unwrap_or_default();
    let address = |line: &str| {
        line.strip_prefix("nameserver")?
            .split_whitespace()
            .next()?
            .parse()
            .ok()
    };
    let listed: Vec<_> = String::from_utf8_lossy(&settings)
        .lines()
        .filter_map(address)
        .take(3)
        .collect();
    if listed.is_empty() {
        vec![Ipv4Addr::LOCALHOST.into()]
    } else {
        listed
    }
}
