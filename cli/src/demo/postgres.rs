//! A private PostgreSQL server, run from the system's installed programs.

use std::{
    env,
    fs::File,
    os::{
        fd::AsRawFd,
        unix::{fs::chown, process::CommandExt},
    },
    path::PathBuf,
    process::{Command, Stdio},
};

use anyhow::Context;
use nix::{
    fcntl::{FcntlArg, FdFlag, fcntl},
    unistd::{Uid, User},
};

use super::{directory::DemoDirectory, processes::ProcessSupervisor, reserve_port};

/// Starts the server, creates its cluster on the first run, and returns its URL.
pub fn start_postgres(
    directory: &DemoDirectory,
    processes: &mut ProcessSupervisor,
) -> anyhow::Result<String> {
    manyseal_files::create_private_directory(&directory.get_path("postgres"))?;
    let password = directory.read_or_create_secret("postgres/password")?;
    let cluster = Cluster::new(directory)?;

    if !directory.has_file("postgres/data") {
        // The cluster is initialized under a temporary name, and renamed once it is complete.
        if directory.has_file("postgres/new") {
            fs_err::remove_dir_all(directory.get_path("postgres/new"))?;
        }
        let mut initdb = cluster.build_command("initdb");
        initdb.args([
            "--username=manyseal",
            "--auth=scram-sha-256",
            "--encoding=UTF8",
            "--locale=C",
            // Every commit waits while a new segment is written and flushed.
            "--wal-segsize=1",
        ]);
        initdb.arg("--pwfile").arg(cluster.base_directory.join("password"));
        processes
            .run_to_completion(initdb.arg("--pgdata").arg(cluster.base_directory.join("new")))?;
        fs_err::rename(directory.get_path("postgres/new"), directory.get_path("postgres/data"))?;
    }

    let port = reserve_port(0)?.local_addr()?.port().to_string();
    let address = ["-h", "127.0.0.1", "-p", &port];
    let mut server = cluster.build_command("postgres");
    server.args(address).args(["-k", "", "-D"]).arg(cluster.base_directory.join("data"));
    processes.start_server("postgres", server.stdin(directory.lock.try_clone()?))?;
    let mut probe = cluster.build_command("pg_isready");
    probe.args(address).args(["--quiet", "--username=manyseal", "--dbname=postgres"]);
    processes.wait_until("PostgreSQL", || probe.status().is_ok_and(|status| status.success()))?;
    Ok(format!("postgres://manyseal:{password}@127.0.0.1:{port}/postgres?sslmode=disable"))
}

struct Cluster {
    program_directory: PathBuf,
    /// The directory `postgres`, as a path that the server's user can resolve.
    base_directory: PathBuf,
    /// PostgreSQL refuses to run as root. The user `nobody` may be unable to traverse the ancestors
    /// of `base_directory`, such as /root, so the server inherits an open descriptor of that
    /// directory.
    unprivileged_user: Option<(User, File)>,
}

impl Cluster {
    fn new(directory: &DemoDirectory) -> anyhow::Result<Self> {
        let program_directory = find_program_directory(directory)?;
        let base_directory = directory.get_path("postgres");
        if !Uid::effective().is_root() {
            return Ok(Self { program_directory, base_directory, unprivileged_user: None });
        }
        let user =
            User::from_name("nobody")?.context("there is no user `nobody` to run PostgreSQL as")?;
        for path in [base_directory.clone(), base_directory.join("password")] {
            chown(&path, Some(user.uid.into()), Some(user.gid.into()))?;
        }
        let directory_handle = File::open(base_directory)?;
        fcntl(&directory_handle, FcntlArg::F_SETFD(FdFlag::empty()))?;
        let base_directory = format!("/proc/self/fd/{}", directory_handle.as_raw_fd()).into();
        Ok(Self {
            program_directory,
            base_directory,
            unprivileged_user: Some((user, directory_handle)),
        })
    }

    fn build_command(&self, program: &str) -> Command {
        let mut command = Command::new(self.program_directory.join(program));
        command.current_dir("/").env("LC_ALL", "C").stdin(Stdio::null());
        if let Some((user, _)) = &self.unprivileged_user {
            command.uid(user.uid.into()).gid(user.gid.into());
        }
        command
    }
}

/// Returns the directory of PostgreSQL's programs. Debian installs each major version outside the
/// PATH, and a cluster requires the version that created it.
fn find_program_directory(directory: &DemoDirectory) -> anyhow::Result<PathBuf> {
    let cluster_version =
        fs_err::read_to_string(directory.get_path("postgres/data/PG_VERSION")).ok();
    let versions = cluster_version
        .and_then(|version| version.trim().parse().ok())
        .into_iter()
        .chain((13..40).rev());
    let debian_directories =
        versions.map(|version: u32| PathBuf::from(format!("/usr/lib/postgresql/{version}/bin")));
    let path = env::var_os("PATH").unwrap_or_default();
    let found = debian_directories
        .chain(env::split_paths(&path))
        .find(|directory| directory.join("initdb").is_file());
    found.context(
        "PostgreSQL is not installed; on Debian or Ubuntu, run `sudo apt-get install postgresql`",
    )
}
