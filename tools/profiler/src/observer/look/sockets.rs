//! Finds a socket's address, and the socket at its other end.

use fxtrace_ipc::procfs::{self, InternetSocket};
use rustc_hash::FxHashMap;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};
use std::path::PathBuf;

pub struct Socket {
    /// In words, such as `127.0.0.1:6379`. Empty if neither end has an address.
    pub address: String,
    pub is_listening: bool,
    pub peer_inode: Option<u64>,
}

/// The kernel's tables of sockets, each read at most once.
#[derive(Default)]
pub struct SocketTables(FxHashMap<(Option<PathBuf>, &'static str), Vec<InternetSocket>>);

impl SocketTables {
    /// The socket with this inode, which the process `pid` holds.
    pub fn find(&mut self, pid: u32, inode: u64) -> Option<Socket> {
        unix_socket(inode).or_else(|| {
            ["tcp", "udp"].into_iter().find_map(|protocol| {
                let table = self.0.entry((procfs::network_namespace(pid), protocol));
                let table = table.or_insert_with(|| procfs::internet_sockets(pid, protocol));
                internet_socket(table, inode, protocol == "tcp")
            })
        })
    }
}

fn internet_socket(table: &[InternetSocket], inode: u64, is_tcp: bool) -> Option<Socket> {
    let InternetSocket { local, remote, .. } = *table.iter().find(|it| it.inode == inode)?;
    if remote.port() == 0 {
        return Some(Socket { address: local.to_string(), is_listening: is_tcp, peer_inode: None });
    }
    let listener = |port| table.iter().find(|it| it.remote.port() == 0 && it.local.port() == port);
    // A client's own port differs with each connection, and would keep like waits apart.
    let address = match listener(local.port()) {
        Some(_) => format!("a client of {local}"),
        None => remote.to_string(),
    };
    let peer = table.iter().find(|it| (it.local, it.remote) == (remote, local) && it.inode != 0);
    // Until a connection is accepted, it belongs to whoever listens.
    let is_here = remote.ip().is_loopback() || remote.ip() == local.ip();
    let peer = peer.or_else(|| listener(remote.port()).filter(|_| is_here));
    Some(Socket { address, is_listening: false, peer_inode: peer.map(|peer| peer.inode) })
}

fn unix_socket(inode: u64) -> Option<Socket> {
    let own = UnixSocket::ask(inode.try_into().ok()?)?;
    let address = match own.peer_inode {
        Some(_) if !own.name.is_empty() => format!("a client of {}", own.name),
        Some(peer) => UnixSocket::ask(peer).map(|peer| peer.name).unwrap_or_default(),
        None => own.name,
    };
    Some(Socket {
        address,
        is_listening: own.is_listening,
        peer_inode: own.peer_inode.map(u64::from),
    })
}

#[derive(Default)]
struct UnixSocket {
    name: String,
    is_listening: bool,
    peer_inode: Option<u32>,
}

impl UnixSocket {
    /// Asks the kernel as sock_diag(7) describes, since `/proc` does not give a Unix socket's peer.
    fn ask(inode: u32) -> Option<Self> {
        const SOCK_DIAG_BY_FAMILY: u16 = 20;
        const SHOW_NAME_AND_PEER: u32 = 1 | 4;
        const ANY: u32 = u32::MAX;
        const REQUEST_BYTES: u32 = 40;
        let kind = [SOCK_DIAG_BY_FAMILY, libc::NLM_F_REQUEST as u16].map(u16::to_ne_bytes);
        let request = [
            &REQUEST_BYTES.to_ne_bytes()[..],
            kind.as_flattened(),
            &[0; 8],
            &[libc::AF_UNIX as u8, 0, 0, 0],
            [ANY, inode, SHOW_NAME_AND_PEER, ANY, ANY].map(u32::to_ne_bytes).as_flattened(),
        ]
        .concat();
        let (family, protocol) = (AddressFamily::NETLINK, Some(netlink::SOCK_DIAG));
        let kernel =
            net::socket_with(family, SocketType::DGRAM, SocketFlags::CLOEXEC, protocol).ok()?;
        net::send(&kernel, &request, SendFlags::empty()).ok()?;
        let mut reply = [0; 512];
        let (length, _) = net::recv(&kernel, &mut reply, RecvFlags::DONTWAIT).ok()?;
        (reply[4..6] == kind[0]).then(|| Self::parse(&reply[..length]))?
    }

    /// A reply is a header of 16 bytes, a `unix_diag_msg` of 16, and attributes.
    fn parse(reply: &[u8]) -> Option<Self> {
        const STATE_AT: usize = 18;
        const LISTENING: u8 = 10;
        const NAME: u16 = 0;
        const PEER: u16 = 2;
        let mut socket =
            Self { is_listening: *reply.get(STATE_AT)? == LISTENING, ..Self::default() };
        let mut attributes = reply.get(32..)?;
        while let Some(&[a, b, c, d]) = attributes.first_chunk() {
            let length = usize::from(u16::from_ne_bytes([a, b]));
            match (u16::from_ne_bytes([c, d]), attributes.get(4..length)?) {
                (NAME, name) => {
                    // An abstract name starts with a zero, which is written as `@`.
                    let name = String::from_utf8_lossy(name);
                    socket.name = name.trim_end_matches('\0').replace('\0', "@");
                }
                (PEER, inode) => {
                    let inode = u32::from_ne_bytes(*inode.first_chunk()?);
                    socket.peer_inode = (inode != 0).then_some(inode);
                }
                _ => {}
            }
            attributes = attributes.get(length.next_multiple_of(4)..).unwrap_or_default();
        }
        Some(socket)
    }
}
