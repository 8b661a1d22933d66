//! Workspace for callers who bring none.

use std::collections::HashMap;

use macrotile::{Buffer, Device, Error, Result, StreamScratch};
use parking_lot::Mutex;

use crate::platform::Sequence;

/// The most that a stream gets, unless `MACROTILE_MEMORY_LIMIT` says otherwise.
const DEFAULT_LIMIT_BYTES: usize = 1 << 30;
/// Captured graphs together get this fraction of the limit.
const GRAPHS_SHARE: usize = 2;

/// One device's workspaces.
pub struct Workspaces {
    limit_bytes: usize,
    streams: StreamScratch<1>,
    graphs: Mutex<Graphs>,
}

/// A graph may be replayed at any time and on any stream, so its memory is its own for good.
#[derive(Default)]
struct Graphs {
    /// The last of each is the largest.
    buffers: HashMap<Sequence, Vec<Buffer>>,
    bytes: usize,
}

impl Workspaces {
    pub fn new(limit_bytes: Option<usize>) -> Self {
        Self {
            limit_bytes: limit_bytes.unwrap_or(DEFAULT_LIMIT_BYTES),
            streams: StreamScratch::default(),
            graphs: Mutex::default(),
        }
    }

    /// Gives `enqueue` an allocator whose memory is the sequence's own. Other threads that use that
    /// sequence wait for it.
    pub fn with(
        &self,
        device: &Device,
        sequence: Sequence,
        enqueue: impl FnOnce(&mut dyn FnMut(usize) -> Result<u64>) -> Result<()>,
    ) -> Result<()> {
        // Any thread may be capturing, and allocating or freeing in the usual mode would spoil that.
        let _outside_capture = device.outside_capture()?;
        if sequence.capture.is_some() {
            let (mut graphs, limit_bytes) = (self.graphs.lock(), self.limit_bytes / GRAPHS_SHARE);
            return enqueue(&mut |bytes| graphs.reserve(device, sequence, bytes, limit_bytes));
        }
        self.streams.with(sequence.stream, |[scratch]| {
            enqueue(&mut |bytes| {
                if bytes > self.limit_bytes {
                    return Err(Error::OutOfMemory(bytes));
                }
                // Growing waits for the device, so it goes in few steps.
                let rounded = bytes.next_power_of_two().min(self.limit_bytes);
                Ok(scratch.reserve(device, rounded)?.address())
            })
        })
    }
}

impl Graphs {
    fn reserve(
        &mut self,
        device: &Device,
        sequence: Sequence,
        bytes: usize,
        limit_bytes: usize,
    ) -> Result<u64> {
        let largest = self.buffers.get(&sequence).and_then(|buffers| buffers.last());
        if let Some(buffer) = largest.filter(|buffer| buffer.len() >= bytes) {
            return Ok(buffer.address());
        }
        if self.bytes + bytes > limit_bytes {
            return Err(Error::OutOfMemory(bytes));
        }
        let buffer = device.alloc(bytes)?;
        let address = buffer.address();
        self.bytes += bytes;
        self.buffers.entry(sequence).or_default().push(buffer);
        Ok(address)
    }
}
