//! What the kernel knows about a connection. Linux tells the most; elsewhere the answers are `None`.

#[cfg(target_os = "linux")]
pub use self::linux::*;
#[cfg(not(target_os = "linux"))]
pub use self::portable::*;

#[cfg(target_os = "linux")]
mod linux {
    use std::{
        io,
        mem::{self, MaybeUninit},
        os::fd::AsRawFd,
        time::{Duration, SystemTime},
    };

    use nix::sys::socket::{setsockopt, sockopt};
    use socket2::SockRef;

    /// Past this many unsent bytes a write waits, so that a large socket buffer cannot hide a slow client.
    const UNSENT_LIMIT: u32 = 16 << 10;
    /// The kernel counts a connection's ages in ticks of its timer.
    const LONGEST_TICK: Duration = Duration::from_millis(10);

    /// Accepted connections inherit this from their listener. Where it fails, reads simply have no stamp.
    pub fn ask_for_stamps(socket: &SockRef<'_>) {
        let _ = setsockopt(&**socket, sockopt::ReceiveTimestampns, &true);
    }

    pub fn limit_unsent(socket: &SockRef<'_>) {
        let _ = socket.set_tcp_notsent_lowat(UNSENT_LIMIT);
    }

    /// Fills the start of `buffer`, and tells when the kernel received the last of those bytes.
    pub fn receive(socket: &SockRef<'_>, buffer: &mut [MaybeUninit<u8>]) -> io::Result<(usize, Option<SystemTime>)> {
        let mut control = [0_u64; 8];
        let mut slice = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
        // SAFETY: all zeroes is a valid, empty `msghdr`.
        let mut message: libc::msghdr = unsafe { mem::zeroed() };
        message.msg_iov = &raw mut slice;
        message.msg_iovlen = 1;
        message.msg_control = control.as_mut_ptr().cast();
        message.msg_controllen = mem::size_of_val(&control) as _;
        // SAFETY: `message` points at `buffer` and `control`, with their true lengths, and both outlive the call.
        let length = unsafe { libc::recvmsg(socket.as_raw_fd(), &raw mut message, 0) };
        let length = usize::try_from(length).map_err(|_| io::Error::last_os_error())?;
        // SAFETY: the header is null or lies in `control`, which is aligned for it. Its type says that a `timespec`
        // follows, and `control` has room for both.
        let stamp = unsafe {
            libc::CMSG_FIRSTHDR(&raw const message)
                .as_ref()
                .filter(|header| (header.cmsg_level, header.cmsg_type) == (libc::SOL_SOCKET, libc::SCM_TIMESTAMPNS))
                .map(|_| libc::CMSG_DATA(message.msg_control.cast()).cast::<libc::timespec>().read_unaligned())
        };
        let since_epoch = stamp.and_then(|at| Some(Duration::new(at.tv_sec.try_into().ok()?, at.tv_nsec as u32)));
        Ok((length, since_epoch.map(|since| SystemTime::UNIX_EPOCH + since)))
    }

    pub fn round_trip(socket: &SockRef<'_>) -> Option<Duration> {
        tcp_info(socket).filter(|info| info.tcpi_rtt > 0).map(|info| Duration::from_micros(info.tcpi_rtt.into()))
    }

    /// No data has come for at least this long.
    pub fn age_of_data(socket: &SockRef<'_>) -> Option<Duration> {
        Duration::from_millis(tcp_info(socket)?.tcpi_last_data_recv.into()).checked_sub(LONGEST_TICK)
    }

    fn tcp_info(socket: &SockRef<'_>) -> Option<libc::tcp_info> {
        let mut length = mem::size_of::<libc::tcp_info>() as libc::socklen_t;
        // SAFETY: `tcp_info` is plain integers, and the kernel writes at most `length` bytes of it.
        let (result, info) = unsafe {
            let mut info: libc::tcp_info = mem::zeroed();
            let place = (&raw mut info).cast();
            (libc::getsockopt(socket.as_raw_fd(), libc::IPPROTO_TCP, libc::TCP_INFO, place, &raw mut length), info)
        };
        (result == 0).then_some(info)
    }
}

/// Compiled for tests on Linux too, so that it is known to work.
#[cfg(any(test, not(target_os = "linux")))]
mod portable {
    use std::{
        io,
        mem::MaybeUninit,
        time::{Duration, SystemTime},
    };

    use socket2::SockRef;

    pub fn ask_for_stamps(_: &SockRef<'_>) {}

    pub fn limit_unsent(_: &SockRef<'_>) {}

    pub fn receive(socket: &SockRef<'_>, buffer: &mut [MaybeUninit<u8>]) -> io::Result<(usize, Option<SystemTime>)> {
        Ok((socket.recv(buffer)?, None))
    }

    pub fn round_trip(_: &SockRef<'_>) -> Option<Duration> {
        None
    }

    pub fn age_of_data(_: &SockRef<'_>) -> Option<Duration> {
        None
    }

    #[test]
    fn without_kernel_help_reads_work_and_nothing_is_made_up() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let mut client = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let server = listener.accept().unwrap().0;
        let socket = SockRef::from(&server);
        ask_for_stamps(&socket);
        limit_unsent(&socket);
        io::Write::write_all(&mut client, b"abc").unwrap();
        assert_eq!(receive(&socket, &mut [MaybeUninit::uninit(); 8]).unwrap(), (3, None));
        assert_eq!((round_trip(&socket), age_of_data(&socket)), (None, None));
    }
}
