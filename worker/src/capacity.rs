//! How many module processes may run at once on this host.

use std::fs;
use std::num::NonZero;
use std::path::Path;

const DEFAULT_PROCESSES: usize = 64;
/// More than one, because a driver's tool, such as Terraform, mostly waits for an API.
const DRIVERS_PER_CORE: usize = 2;
/// The memory set aside for one driver, its tool and the tool's plugins.
const DRIVER_BYTES: u64 = 1 << 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProcessLimits {
    /// The most module processes of any kind.
    pub all: usize,
    /// How many of those processes may be drivers, such as Terraform's.
    pub drivers: usize,
}

impl ProcessLimits {
    /// Uses the user's `given` limit for every kind of process. Without one, drivers are limited to
    /// what fits this host's cores and memory, because an apply that is killed for lack of memory
    /// loses the state of what it has created.
    pub fn new(given: Option<usize>) -> Self {
        given.map_or_else(
            || {
                // This takes the CPU quotas of cgroups into account.
                let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
                Self::fitting(cores, memory(Path::new("/")))
            },
            |count| Self {
                all: count,
                drivers: count,
            },
        )
    }

    fn fitting(cores: usize, memory: Option<u64>) -> Self {
        let by_memory = memory.and_then(|bytes| usize::try_from(bytes / DRIVER_BYTES).ok());
        let drivers = (cores * DRIVERS_PER_CORE).min(by_memory.unwrap_or(usize::MAX));
        Self {
            all: DEFAULT_PROCESSES,
            drivers: drivers.clamp(1, DEFAULT_PROCESSES),
        }
    }
}

/// Returns the usable memory in bytes: the smallest of the host's memory and the limits of this
/// process's cgroups and their parents. `root` holds `proc` and `sys`. See cgroups(7).
fn memory(root: &Path) -> Option<u64> {
    let read = |file: &Path| fs::read_to_string(root.join(file)).unwrap_or_default();
    let of_host = read(Path::new("proc/meminfo")).lines().find_map(|line| {
        line.strip_prefix("MemTotal:")?
            .trim()
            .strip_suffix(" kB")?
            .parse::<u64>()
            .ok()?
            .checked_mul(1024)
    });
    let mut limits = Vec::from_iter(of_host);
    for line in read(Path::new("proc/self/cgroup")).lines() {
        let [_, controllers, group] = line.splitn(3, ':').collect::<Vec<_>>()[..] else {
            continue;
        };
        let (mount, names): (_, &[&str]) = if controllers.is_empty() {
            ("sys/fs/cgroup", &["memory.max", "memory.high"])
        } else if controllers
            .split(',')
            .any(|controller| controller == "memory")
        {
            ("sys/fs/cgroup/memory", &["memory.limit_in_bytes"])
        } else {
            continue;
        };
        // A container may see its own group at the top of the mount, which is the last ancestor.
        for group in Path::new(group.trim_start_matches('/')).ancestors() {
            let limit = |name: &&str| {
                read(&Path::new(mount).join(group).join(name))
                    .trim()
                    .parse::<u64>()
                    .ok()
            };
            limits.extend(names.iter().filter_map(limit));
        }
    }
    limits.into_iter().min()
}

#[cfg(test)]
mod tests {
    use super::*;

    const GIB: u64 = 1 << 30;

    #[test]
    fn drivers_get_what_the_scarcer_of_cores_and_memory_allows_and_commands_keep_64() {
        for (cores, memory, drivers) in [
            (2, Some(32 * GIB), 4),
            (16, Some(3 * GIB), 3),
            (8, Some(GIB / 2), 1),
            (96, Some(512 * GIB), 64),
            (4, None, 8),
        ] {
            assert_eq!(
                ProcessLimits::fitting(cores, memory),
                ProcessLimits { all: 64, drivers }
            );
        }
        assert_eq!(
            ProcessLimits::new(Some(500)),
            ProcessLimits {
                all: 500,
                drivers: 500
            }
        );
    }

    #[test]
    fn memory_is_the_least_of_the_hosts_and_each_cgroups() {
        let memory_with = |groups: &str, limits: &[(&str, &str)]| {
            let root = tempfile::tempdir().unwrap();
            let host = [
                ("proc/meminfo", "MemTotal:       16777216 kB\n"),
                ("proc/self/cgroup", groups),
            ];
            for (file, text) in host.iter().chain(limits) {
                fs::create_dir_all(root.path().join(file).parent().unwrap()).unwrap();
                fs::write(root.path().join(file), text).unwrap();
            }
            memory(root.path())
        };
        assert_eq!(
            memory_with("0::/\n", &[("sys/fs/cgroup/memory.max", "max\n")]),
            Some(16 * GIB)
        );
        let nested = [
            ("sys/fs/cgroup/a/b/memory.max", "max\n"),
            ("sys/fs/cgroup/a/memory.max", "2147483648\n"),
        ];
        assert_eq!(memory_with("0::/a/b\n", &nested), Some(2 * GIB));
        let version_1 = [("sys/fs/cgroup/memory/memory.limit_in_bytes", "1073741824\n")];
        assert_eq!(
            memory_with("5:cpu:/\n4:memory:/docker/abc\n", &version_1),
            Some(GIB)
        );
    }
}
