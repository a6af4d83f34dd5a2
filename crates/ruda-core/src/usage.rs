//! Which streams use a piece of device memory.

use smallvec::SmallVec;

use crate::Result;

/// Orders a read after the last write, and a write after everything, across streams of type `S`.
pub struct Usage<S> {
    writer: S,
    /// The other streams that have read since, each after waiting for the writer.
    readers: SmallVec<[S; 1]>,
}

impl<S: Clone + PartialEq> Usage<S> {
    /// For contents that are ready on `stream`.
    #[inline]
    pub fn new(stream: S) -> Self {
        Self { writer: stream, readers: SmallVec::new() }
    }

    /// The stream that wrote last.
    pub fn writer(&self) -> &S {
        &self.writer
    }

    /// Notes a read on `stream`, which `follow` makes wait for another.
    #[inline]
    pub fn read_on(&mut self, stream: &S, follow: impl FnOnce(&S) -> Result<()>) -> Result<()> {
        if self.writer != *stream && !self.readers.contains(stream) {
            follow(&self.writer)?;
            self.readers.push(stream.clone());
        }
        Ok(())
    }

    /// Notes a write likewise.
    #[inline]
    pub fn write_on(&mut self, stream: &S, follow: impl FnMut(&S) -> Result<()>) -> Result<()> {
        self.others(Some(stream)).try_for_each(follow)?;
        self.writer = stream.clone();
        self.readers.clear();
        Ok(())
    }

    /// The streams that may still be using the memory.
    #[inline]
    pub fn others<'a>(&'a self, except: Option<&'a S>) -> impl Iterator<Item = &'a S> {
        self.readers.iter().chain([&self.writer]).filter(move |&stream| Some(stream) != except)
    }
}
