//! Appending to the journal.

use std::{
    collections::HashSet,
    io::{self, Read, Seek, SeekFrom, Write},
    mem,
    path::{Path, PathBuf},
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

use jiff::Timestamp;
use manyseal_files as files;
use manyseal_identity::JobId;
use manyseal_threshold::JournalEntry;

use super::{FORMAT, JOURNAL_DIRECTORY, JournalEvent, JournalLine};

/// The delay between a write and its sync. Syncing before each share would double signing latency.
const SYNC_DELAY: Duration = Duration::from_secs(1);
/// The host can repeat a request indefinitely, so at least this many recent ids are deduplicated.
const RECENT_ID_COUNT: usize = 2048;

pub(crate) struct Journal {
    directory: PathBuf,
    current_file: Option<MonthlyFile>,
    /// The ids of recently written sessions and proposals: the current and the previous generation.
    recent_ids: [HashSet<JobId>; 2],
}

struct MonthlyFile {
    name: String,
    file: Arc<fs_err::File>,
    /// Notifies the sync thread of a write.
    sync_sender: mpsc::SyncSender<()>,
}

impl Journal {
    pub(crate) fn new(directory: &Path) -> Self {
        Self {
            directory: directory.join(JOURNAL_DIRECTORY),
            current_file: None,
            recent_ids: Default::default(),
        }
    }

    /// Appends `entry`, unless its session or proposal was recently recorded.
    pub(crate) fn record_entry(&mut self, entry: JournalEntry) -> io::Result<()> {
        let id = match entry {
            JournalEntry::Sign(request, _) => JobId::from(request.hash()),
            JournalEntry::Deal { proposal, .. } => JobId::from(proposal),
            // Each release consumes presignatures, so the host cannot repeat it cheaply.
            JournalEntry::Release(..) => return self.append_line(entry.into()),
        };
        if !self.recent_ids.iter().any(|recent| recent.contains(&id)) {
            self.append_line(entry.into())?;
            if self.recent_ids[0].len() == RECENT_ID_COUNT {
                self.recent_ids[1] = mem::take(&mut self.recent_ids[0]);
            }
            self.recent_ids[0].insert(id);
        }
        Ok(())
    }

    /// Appends an `event` that has already occurred. A write error is only logged, because such
    /// operations must succeed on a full disk.
    pub(crate) fn record_event(&mut self, event: JournalEvent) {
        if let Err(error) = self.append_line(event) {
            tracing::error!(%error, "cannot write the journal");
        }
    }

    fn append_line(&mut self, event: JournalEvent) -> io::Result<()> {
        let at = Timestamp::now();
        let name = at.strftime("%Y-%m.jsonl").to_string();
        let mut line = serde_json::to_vec(&JournalLine { format: FORMAT, at, event })?;
        line.push(b'\n');
        // After a write error the file is reopened, which terminates the partial line.
        let monthly_file =
            self.current_file.take().filter(|monthly_file| monthly_file.name == name);
        let monthly_file =
            monthly_file.map_or_else(|| MonthlyFile::open(&self.directory, name), Ok)?;
        (&*monthly_file.file).write_all(&line)?;
        monthly_file.sync_sender.try_send(()).ok();
        self.current_file = Some(monthly_file);
        Ok(())
    }
}

impl MonthlyFile {
    fn open(directory: &Path, name: String) -> io::Result<Self> {
        files::create_private_directory(directory)?;
        let mut file = files::open_log(&directory.join(&name))?;
        let mut last_byte = *b"\n";
        if file.metadata()?.len() > 0 {
            file.seek(SeekFrom::End(-1))?;
            file.read_exact(&mut last_byte)?;
        }
        if last_byte != *b"\n" {
            file.write_all(b"\n")?;
        }
        let file = Arc::new(file);
        let (sync_sender, sync_receiver) = mpsc::sync_channel(1);
        let file_to_sync = file.clone();
        thread::Builder::new().spawn(move || {
            for () in sync_receiver {
                thread::sleep(SYNC_DELAY);
                if let Err(error) = file_to_sync.sync_data() {
                    tracing::error!(%error, "cannot sync the journal");
                }
            }
        })?;
        Ok(Self { name, file, sync_sender })
    }
}
