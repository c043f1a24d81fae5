//! Moves a job into its own mount and network namespaces.
//!
//! The worktree is never remounted, because a rename or a hard link between two mounts fails, and
//! package managers rely on both. That rules out hiding all other worktrees with one mount on their
//! parent: Yarn's `pnpm` linker, for one, fails if it cannot link from its cache.

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File};
use std::net::{Ipv4Addr, Ipv6Addr, TcpListener};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{FileType, Mode, OFlags};
use rustix::process::{getegid, geteuid};
use rustix::thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities};

use super::syscalls;
use crate::sys::sandbox::{Enforcement, JobRules, NetworkRules, is_under_any};

/// The capabilities that a job keeps under root. None of them can undo a mount or a namespace.
const RETAINED_CAPABILITIES: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::FSETID)
    .union(CapabilitySet::KILL)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::SETUID)
    .union(CapabilitySet::NET_BIND_SERVICE);

/// Enters the namespaces, and adds the private `/tmp` to `rules`. Returns the listeners in the new
/// network namespace, with the proxy's first.
pub(super) fn enter_namespaces(
    rules: &mut JobRules,
    enforcement: &mut Enforcement,
) -> Result<Vec<TcpListener>> {
    let is_proxied = matches!(rules.network, NetworkRules::Proxied { .. });
    let flags = libc::CLONE_NEWNS | if is_proxied { libc::CLONE_NEWNET } else { 0 };
    // Root avoids a user namespace, in which it could not access the files of other users.
    let needs_user_namespace = syscalls::unshare(flags).is_err();
    if needs_user_namespace {
        let (uid, gid) = (geteuid().as_raw(), getegid().as_raw());
        syscalls::unshare(flags | libc::CLONE_NEWUSER).context("cannot create a user namespace")?;
        fs::write("/proc/self/setgroups", "deny")
            .and_then(|()| fs::write("/proc/self/uid_map", format!("{uid} {uid} 1")))
            .and_then(|()| fs::write("/proc/self/gid_map", format!("{gid} {gid} 1")))
            .context("cannot map the user into a user namespace")?;
    }
    syscalls::mount("none".as_ref(), "/".as_ref(), c"", libc::MS_SLAVE | libc::MS_REC, "")
        .context("cannot mount in a namespace")?;
    let listeners =
        create_listeners(&rules.network).context("cannot configure the loopback interface")?;
    enforcement.has_private_network = is_proxied;

    for (index, path) in rules.redacted_files.iter().enumerate() {
        bind_mount(&rules.get_redacted_copy_path(index), path)
            .with_context(|| format!("cannot replace {}", path.display()))?;
    }
    hide_unreadable_directories(rules)?;
    enforcement.hides_directories = true;
    let layer_root = rules.get_temp_directory().join(".layers");
    enforcement.has_private_caches = true;
    for (index, cache) in rules.copy_on_write_paths.iter().enumerate() {
        let layer_directory = layer_root.join(index.to_string());
        enforcement.has_private_caches &=
            mount_private_cache(cache, &layer_directory, needs_user_namespace).is_ok();
    }
    if rules.allows_private_tmp {
        mount_private_tmp(rules).context("cannot mount a private /tmp")?;
        rules.writable_paths.push("/tmp".into());
        enforcement.has_private_tmp = true;
    }
    Ok(listeners)
}

/// Drops capabilities for good: Landlock sets `no_new_privs`, so `exec` cannot regain them.
pub(super) fn drop_capabilities() -> Result<()> {
    let retained_set =
        if geteuid().is_root() { RETAINED_CAPABILITIES } else { CapabilitySet::empty() };
    let permitted = capabilities(None)?.permitted & retained_set;
    let sets =
        CapabilitySets { effective: permitted, permitted, inheritable: CapabilitySet::empty() };
    set_capabilities(None, sets).context("cannot drop capabilities")
}

fn create_listeners(network: &NetworkRules) -> Result<Vec<TcpListener>> {
    let NetworkRules::Proxied { proxy_port, loopback_ports } = network else {
        return Ok(Vec::new());
    };
    syscalls::enable_loopback_interface()?;
    let mut listeners = vec![TcpListener::bind((Ipv4Addr::LOCALHOST, *proxy_port))?];
    for &port in loopback_ports {
        listeners.push(TcpListener::bind((Ipv4Addr::LOCALHOST, port))?);
        // IPv6 may be disabled.
        listeners.extend(TcpListener::bind((Ipv6Addr::LOCALHOST, port)));
    }
    Ok(listeners)
}

/// Covers each unreadable directory with an empty one, because Landlock cannot deny listing a
/// directory unless it also denies listing its ancestors.
fn hide_unreadable_directories(rules: &JobRules) -> Result<()> {
    let exceptions = [&rules.read_exceptions, &rules.writable_paths, &rules.allowed_sockets];
    let exception_ancestors: HashSet<&Path> = (exceptions.into_iter().flatten())
        .chain(&rules.private_directories)
        .flat_map(|path| path.ancestors())
        .collect();
    // In byte order, a directory precedes its descendants.
    let directories =
        BTreeSet::from_iter(rules.unreadable_paths.iter().map(|path| path.as_os_str()));
    let empty_directory = rules.get_temp_directory().join(".empty");
    fs::create_dir_all(&empty_directory)?;
    for directory in directories.into_iter().map(Path::new) {
        // There is one directory for each worktree, and a bind mount costs less than a new tmpfs.
        if !exception_ancestors.contains(directory) {
            if let Err(error) = bind_mount(&empty_directory, directory)
                && directory.is_dir()
            {
                return Err(error.context(format!("cannot hide {}", directory.display())));
            }
            continue;
        }
        let contains_job = rules.private_directories.iter().any(|path| path.starts_with(directory));
        if contains_job || !directory.is_dir() || rules.is_readable(directory) {
            continue;
        }
        let sources = open_mount_sources(directory, exceptions.into_iter().flatten());
        let hide_directory = || -> Result<()> {
            syscalls::mount(
                "tmpfs".as_ref(),
                directory,
                c"tmpfs",
                libc::MS_NOSUID | libc::MS_NODEV,
                "mode=755",
            )?;
            sources.iter().try_for_each(MountSource::bind)
        };
        hide_directory().with_context(|| format!("cannot hide {}", directory.display()))?;
    }
    Ok(())
}

/// Redirects the writes to `cache` into `layer_directory`.
fn mount_private_cache(
    cache: &Path,
    layer_directory: &Path,
    is_in_user_namespace: bool,
) -> Result<()> {
    // Most caches are empty. An overlay creates about ten inodes, which dominate a job's start.
    if fs::read_dir(cache)?.next().is_none() {
        fs::create_dir_all(layer_directory)?;
        return bind_mount(layer_directory, cache);
    }
    let [upper, work] = ["upper", "work"].map(|name| layer_directory.join(name));
    fs::create_dir_all(&upper)?;
    fs::create_dir_all(&work)?;
    // Descriptors avoid escaping the paths. `volatile` avoids a sync of the whole file system.
    let descriptors = [open_path(cache)?, open_path(&upper)?, open_path(&work)?];
    let [lower, upper, work] = descriptors.each_ref().map(format_descriptor_path);
    let xattr_option = if is_in_user_namespace { ",userxattr" } else { "" };
    let options =
        format!("lowerdir={lower},upperdir={upper},workdir={work},volatile{xattr_option}");
    Ok(syscalls::mount("overlay".as_ref(), cache, c"overlay", 0, &options)?)
}

/// Replaces `/tmp` with a directory in the job's temp directory, and restores what the job needs.
fn mount_private_tmp(rules: &JobRules) -> Result<()> {
    let tmp = Path::new("/tmp");
    let backing_directory = rules.get_temp_directory().join(".tmp");
    fs::create_dir_all(&backing_directory)?;
    fs::set_permissions(&backing_directory, fs::Permissions::from_mode(0o1777))?;
    let read_only_paths = rules.shared_tmp_paths.iter().filter(|path| !rules.is_writable(path));
    let read_only_sources = open_mount_sources(tmp, read_only_paths);
    let writable_sources = open_mount_sources(tmp, rules.writable_paths.iter());
    bind_mount(&backing_directory, tmp)?;
    for source in read_only_sources {
        source.bind()?;
        // The Landlock rule for `/tmp` also covers everything that is mounted under it.
        syscalls::set_mount_read_only(&source.path)?;
    }
    writable_sources.iter().try_for_each(MountSource::bind)
}

/// A file or directory that is about to be covered by a mount, and is then restored at its path.
struct MountSource {
    path: PathBuf,
    descriptor: OwnedFd,
}

impl MountSource {
    fn bind(&self) -> Result<()> {
        if FileType::from_raw_mode(rustix::fs::fstat(&self.descriptor)?.st_mode).is_dir() {
            fs::create_dir_all(&self.path)?;
        } else if !self.path.exists() {
            fs::create_dir_all(self.path.parent().unwrap_or(&self.path))?;
            File::create(&self.path)?;
        }
        bind_mount(format_descriptor_path(&self.descriptor).as_ref(), &self.path)
    }
}

/// Opens the outermost of the existing `paths` that are under `directory`.
fn open_mount_sources<'a>(
    directory: &Path,
    paths: impl Iterator<Item = &'a PathBuf>,
) -> Vec<MountSource> {
    let mut paths =
        Vec::from_iter(paths.filter(|path| path.starts_with(directory) && *path != directory));
    paths.sort();
    let mut outermost_paths = Vec::new();
    for path in paths {
        if !is_under_any(path, &outermost_paths) {
            outermost_paths.push(path.clone());
        }
    }
    let open_source =
        |path: PathBuf| Some(MountSource { descriptor: open_path(&path).ok()?, path });
    outermost_paths.into_iter().filter_map(open_source).collect()
}

fn bind_mount(source: &Path, target: &Path) -> Result<()> {
    Ok(syscalls::mount(source, target, c"", libc::MS_BIND | libc::MS_REC, "")?)
}

fn open_path(path: &Path) -> rustix::io::Result<OwnedFd> {
    rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
}

pub(super) fn format_descriptor_path(descriptor: &OwnedFd) -> String {
    format!("/proc/self/fd/{}", descriptor.as_raw_fd())
}
