//! How a worker has a supervisor stop its module, or show what the module prints.
//!
//! The worker may not be the one that started the supervisor, so they talk through files in the run's
//! scratch folder. Those are the owner's alone, and go with the folder when the run ends.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use parking_lot::Mutex;
use trimtab_backends::files;
use trimtab_backends::store::live::Piece;
use trimtab_sdk::mask::{LiveMasker, Printed};

use crate::error::{Result, WorkerError};
use crate::runners::LiveOutput;

const CANCEL: &str = "cancel";
/// The worker creates this to ask for a copy of the output, and the supervisor removes it.
const FOLLOW: &str = "follow";
/// The number of bytes printed, in eight bytes, and then the last of them.
const PRINTED: &str = "printed";
const MASKS: &str = "masks.json";

/// Creates the file `name`, unless the run has not begun or has ended.
fn signal(scratch: &Path, name: &str) -> io::Result<()> {
    match files::open_private(&scratch.join(name)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        opened => opened.map(drop),
    }
}

pub(super) fn cancel(scratch: &Path) -> io::Result<()> {
    signal(scratch, CANCEL)
}

pub(super) fn is_cancelled(scratch: &Path) -> bool {
    scratch.join(CANCEL).exists()
}

/// The supervisor's side: copies the output if a worker has asked for it.
pub(super) fn show_if_asked(
    scratch: &Path,
    printed: &Mutex<Printed>,
    masks: impl Fn() -> Vec<String>,
) -> io::Result<()> {
    if fs::remove_file(scratch.join(FOLLOW)).is_err() {
        return Ok(());
    }
    let replace = |name: &str, bytes: &[u8]| {
        let mut draft = tempfile::NamedTempFile::new_in(scratch)?;
        draft.write_all(bytes)?;
        draft
            .persist(scratch.join(name))
            .map(drop)
            .map_err(io::Error::from)
    };
    if !scratch.join(MASKS).exists() {
        replace(MASKS, &serde_json::to_vec(&masks())?)?;
    }
    let Printed { tail, total } = printed.lock().clone();
    replace(
        PRINTED,
        &[&total.to_be_bytes()[..], &Vec::from(tail)].concat(),
    )
}

/// The worker's side.
pub(super) struct ProcessOutput {
    pub(super) scratch: PathBuf,
    pub(super) masker: Option<LiveMasker>,
}

impl ProcessOutput {
    async fn read(&mut self, from: u64) -> io::Result<Option<Piece>> {
        let scratch = self.scratch.clone();
        let has_masker = self.masker.is_some();
        let read = tokio::task::spawn_blocking(move || {
            signal(&scratch, FOLLOW)?;
            // By then the supervisor has made its copy. If not, an older one will do.
            std::thread::sleep(2 * super::execute::LOOK_INTERVAL);
            let printed = files::read_if_present(&scratch.join(PRINTED))?;
            let masks = if has_masker {
                None
            } else {
                files::read_if_present(&scratch.join(MASKS))?
            };
            io::Result::Ok((printed, masks))
        });
        let (printed, masks) = read.await??;
        if let Some(masks) = masks {
            self.masker = Some(LiveMasker::new(&serde_json::from_slice::<Vec<String>>(
                &masks,
            )?));
        }
        let parts = printed.as_ref().and_then(|bytes| bytes.split_first_chunk());
        Ok(parts
            .zip(self.masker.as_ref())
            .map(|((total, tail), masker)| {
                masker.since(
                    &Printed {
                        tail: tail.to_vec().into(),
                        total: u64::from_be_bytes(*total),
                    },
                    from,
                )
            }))
    }
}

#[async_trait]
impl LiveOutput for ProcessOutput {
    async fn since(&mut self, from: u64) -> Result<Option<Piece>> {
        self.read(from)
            .await
            .map_err(WorkerError::host("read a run's output"))
    }
}
