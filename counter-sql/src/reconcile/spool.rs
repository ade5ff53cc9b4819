//! A list that goes to a temporary file once it is long, so that memory stays bounded.

use std::{
    io::{self, BufReader, BufWriter, Seek, SeekFrom, Write},
    marker::PhantomData,
};

use counter_core::{Error, ErrorKind, Result};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Deserializer, StreamDeserializer, de::IoRead};
use tempfile::SpooledTempFile;

const BYTES_IN_MEMORY: usize = 1 << 20;

/// It is read only after the last push.
pub(super) struct Spool<T> {
    file: BufWriter<SpooledTempFile>,
    end: u64,
    items: PhantomData<T>,
}

type Items<'a, T> = StreamDeserializer<'static, IoRead<BufReader<&'a mut SpooledTempFile>>, T>;

impl<T: Serialize + DeserializeOwned + Send> Spool<T> {
    pub(super) fn new() -> Self {
        Self {
            file: BufWriter::new(SpooledTempFile::new(BYTES_IN_MEMORY)),
            end: 0,
            items: PhantomData,
        }
    }

    /// The position of the next item that is pushed.
    pub(super) fn end(&self) -> u64 {
        self.end
    }

    pub(super) fn push(&mut self, item: &T) -> Result<()> {
        let bytes = serde_json::to_vec(item).map_err(failed)?;
        self.end += bytes.len() as u64;
        self.file.write_all(&bytes).map_err(failed)
    }

    pub(super) fn read(&mut self) -> Result<impl Iterator<Item = Result<T>> + Send> {
        Ok(self.items_from(0)?.map(|it| it.map_err(failed)))
    }

    /// The `count` items at `position`, which moves past them.
    pub(super) fn page(&mut self, position: &mut u64, count: usize) -> Result<Vec<T>> {
        let mut items = self.items_from(*position)?;
        let page: Result<_, _> = items.by_ref().take(count).collect();
        *position += items.byte_offset() as u64;
        page.map_err(failed)
    }

    fn items_from(&mut self, position: u64) -> Result<Items<'_, T>> {
        self.file.seek(SeekFrom::Start(position)).map_err(failed)?;
        Ok(Deserializer::from_reader(BufReader::new(self.file.get_mut())).into_iter())
    }
}

fn failed(cause: impl Into<io::Error>) -> Error {
    let cause = cause.into();
    let message = format!("cannot keep the recount's differences in a temporary file: {cause}");
    Error::new(ErrorKind::NotApplied, message)
}
