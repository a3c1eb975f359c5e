//! What `/proc` says of processes and of ports.

use std::ops::RangeInclusive;
use std::{fs, io};

/// A process's `stat` file.
pub struct Stat {
    pub pid: i32,
    /// Whether the process has ended, and has released its files and ports.
    pub is_dead: bool,
    pub parent: i32,
    pub group: i32,
    pub session: i32,
    pub cpu_ticks: u64,
    /// The CPU time of the children that the process has waited for.
    pub children_cpu_ticks: u64,
    pub threads: u32,
    pub started_ticks: u64,
}

impl Stat {
    pub fn read(pid: i32) -> Option<Self> {
        let text = read(pid, "stat");
        // The name, in brackets, may itself hold brackets and blanks.
        let fields: Vec<&str> = text.rsplit_once(") ")?.1.split(' ').collect();
        let number = |index: usize| fields.get(index)?.parse::<u64>().ok();
        Some(Self {
            pid,
            is_dead: matches!(fields[0], "Z" | "X") && number(17)? <= 1,
            parent: number(1)? as i32,
            group: number(2)? as i32,
            session: number(3)? as i32,
            cpu_ticks: (11..=12).filter_map(number).sum(),
            children_cpu_ticks: (13..=14).filter_map(number).sum(),
            threads: number(17)? as u32,
            started_ticks: number(19)?,
        })
    }

    pub fn all() -> io::Result<Vec<Self>> {
        let pids = fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        Ok(pids.filter_map(Self::read).collect())
    }
}

/// One of a process's files. The text is empty once the process has ended.
pub fn read(pid: i32, file: &str) -> String {
    String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default()).into_owned()
}

/// The ports that the kernel gives to outgoing connections.
pub fn ephemeral_ports() -> Option<RangeInclusive<u16>> {
    let text = fs::read_to_string("/proc/sys/net/ipv4/ip_local_port_range").ok()?;
    let mut ports = text.split_whitespace().flat_map(str::parse);
    Some(ports.next()?..=ports.next()?)
}
