//! Parts of Linux's `/proc/PID/stat`, which both the launcher and the ranks read.

/// What the kernel says of a process or a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stat {
    /// A signal or a debugger has stopped it.
    pub is_stopped: bool,
    /// It has begun to exit, and its status is settled.
    pub is_exiting: bool,
    /// It is a thread that io_uring made, and runs none of the program's code.
    pub is_io_worker: bool,
    /// The id of its parent.
    pub parent: i32,
    /// The id of its process group.
    pub group: i32,
    /// The id of its session.
    pub session: i32,
    /// How long it has run, in the kernel and outside it, in clock ticks.
    pub cpu_ticks: u64,
    /// It ignores `SIGHUP`, as under `nohup`.
    pub ignores_hangup: bool,
}

impl Stat {
    /// Reads the file's contents.
    ///
    /// ```
    /// let stat = dunlin_pmi::stat::Stat::parse(b"7 (a) b) T 1 7 7 0 -1 4194324 0").unwrap();
    /// assert!(stat.is_stopped && stat.is_exiting && stat.is_io_worker && stat.parent == 1);
    /// ```
    pub fn parse(contents: &[u8]) -> Option<Self> {
        const PF_EXITING: u32 = 0x4;
        const PF_IO_WORKER: u32 = 0x10;
        // The name, in parentheses, may hold anything. Then come state, parent, group and session.
        let after_name = contents.rsplit(|&byte| byte == b')').next()?;
        let mut fields = core::str::from_utf8(after_name).ok()?.split_ascii_whitespace();
        let (state, parent) = (fields.next()?, fields.next()?.parse().ok()?);
        let (group, session) = (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
        // Fields 9, 14, 15 and 33 in proc_pid_stat(5).
        let flags: u32 = fields.nth(2)?.parse().ok()?;
        let [user_ticks, kernel_ticks, ignored_signals] = [4, 0, 17]
            .map(|skipped| fields.nth(skipped).and_then(|field| field.parse::<u64>().ok()).unwrap_or(0));
        Some(Self {
            is_stopped: state.eq_ignore_ascii_case("t"),
            is_exiting: flags & PF_EXITING != 0,
            is_io_worker: flags & PF_IO_WORKER != 0,
            parent,
            group,
            session,
            cpu_ticks: user_ticks.saturating_add(kernel_ticks),
            ignores_hangup: ignored_signals & 1 != 0,
        })
    }
}
