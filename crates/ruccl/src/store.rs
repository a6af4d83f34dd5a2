//! Ranks that can reach each other only through a launcher's store. It carries headers and ids, for NCCL and HCCL.

use std::{cell::RefCell, slice, sync::Arc};

use parking_lot::Mutex;
use ruda_core::{Result, ensure};
use ruda_tensor::Tensor;

use crate::{
    header::{HEADER_WORDS, Header},
    patience::Patience,
    transport::{Span, Subset, Transport, Trouble, Work},
};

/// Keys and values that every rank sees, such as torchrun's `TCPStore`.
pub trait Store: Send + Sync {
    /// Sets a key that has no value.
    fn set(&self, key: &str, value: &[u8]) -> Result<()>;
    /// The value, if the key has one by now.
    fn get(&self, key: &str) -> Result<Option<Vec<u8>>>;
    /// Forgets a key.
    fn delete(&self, key: &str) -> Result<()>;
}

pub(crate) struct Stored {
    store: Arc<dyn Store>,
    prefix: String,
    rank: usize,
    size: usize,
    counts: Mutex<Counts>,
}

struct Counts {
    steps: u64,
    sent: Vec<u64>,
    received: Vec<u64>,
}

fn take_next(count: &mut u64) -> u64 {
    std::mem::replace(count, *count + 1)
}

impl Stored {
    /// `token` is the same for these ranks, and for no others that use the store.
    pub(crate) fn join(store: Arc<dyn Store>, token: u64, rank: usize, size: usize) -> Arc<dyn Transport> {
        let counts = Mutex::new(Counts { steps: 0, sent: vec![0; size], received: vec![0; size] });
        Arc::new(Self { store, prefix: format!("ruccl/{token:x}"), rank, size, counts })
    }

    /// Waits for a key from each of these ranks.
    fn fetch(&self, keys: &[(usize, String)], patience: &Patience) -> Result<Vec<Vec<u8>>> {
        let values = RefCell::new(vec![None; keys.len()]);
        patience.poll(|| {
            let mut missing = Vec::new();
            for ((rank, key), value) in
                keys.iter().zip(values.borrow_mut().iter_mut()).filter(|entry| entry.1.is_none())
            {
                *value = self.store.get(key)?;
                missing.extend(value.is_none().then_some(*rank));
            }
            Ok(missing.into_iter())
        })?;
        Ok(values.into_inner().into_iter().flatten().collect())
    }
}

fn bytes_of(span: Span) -> Vec<u8> {
    // SAFETY: the spans here are those of live host tensors.
    if span.bytes == 0 { Vec::new() } else { unsafe { slice::from_raw_parts(span.address as _, span.bytes) }.to_vec() }
}

fn deliver(value: &[u8], target: Span) -> Result<()> {
    ensure!(value.len() == target.bytes, Collective, "the store has {} bytes, not {}", value.len(), target.bytes);
    // SAFETY: the spans here are those of live, writable host tensors.
    unsafe { target.fill_from(value.as_ptr() as usize) };
    Ok(())
}

impl Transport for Stored {
    fn name(&self) -> &'static str {
        "store"
    }

    fn carries_arrays(&self) -> bool {
        false
    }

    fn run(&self, header: &Header, work: &Work, patience: &Patience) -> Result<(), Trouble> {
        const HEADER_BYTES: usize = 8 * HEADER_WORDS;
        let (step, [source, target]) = (take_next(&mut self.counts.lock().steps), work.spans());
        let key = |step, rank| format!("{}/{step}/{rank}", self.prefix);
        let value: Vec<_> = header.0.iter().flat_map(|word| word.to_le_bytes()).chain(bytes_of(source)).collect();
        self.store.set(&key(step, self.rank), &value)?;
        let values = self.fetch(&Vec::from_iter((0..self.size).map(|rank| (rank, key(step, rank)))), patience)?;
        // Every rank has come to this step, so none still needs the last.
        step.checked_sub(1).map_or(Ok(()), |last| self.store.delete(&key(last, self.rank)))?;
        let header_of = |value: &Vec<u8>| {
            Header::from_words(&Vec::from_iter(value.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word))))
        };
        let headers: Vec<_> = values.iter().map(header_of).collect();
        if headers.iter().any(|theirs| theirs != header) {
            return Err(Trouble::Disagreement(headers));
        }
        let contents = values.iter().map(|value| value.get(HEADER_BYTES..).unwrap_or_default());
        Ok(contents.enumerate().try_for_each(|(rank, bytes)| deliver(bytes, target.piece(rank, source.bytes)))?)
    }

    fn send(&self, peer: usize, source: &Tensor, _: &Patience) -> Result<()> {
        let serial = take_next(&mut self.counts.lock().sent[peer]);
        self.store.set(&format!("{}/{}-{peer}/{serial}", self.prefix, self.rank), &bytes_of(Span::of(source)))
    }

    fn receive(&self, peer: usize, target: &Tensor, patience: &Patience) -> Result<()> {
        let serial = take_next(&mut self.counts.lock().received[peer]);
        let key = format!("{}/{peer}-{}/{serial}", self.prefix, self.rank);
        deliver(&self.fetch(&[(peer, key.clone())], patience)?[0], Span::of(target))?;
        self.store.delete(&key)
    }

    fn subset(&self, subset: Subset, _: &Patience) -> Result<Arc<dyn Transport>> {
        Ok(Self::join(self.store.clone(), subset.token, subset.rank, subset.members.len()))
    }
}
