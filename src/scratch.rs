//! Memory that is kept from call to call.

use macrotile_runtime::{Buffer, Device, Result};

/// A buffer that grows to the largest size asked of it. Keep one for each stream, so that launches
/// in flight never share it.
#[derive(Default)]
pub struct Scratch(Option<Buffer>);

impl Scratch {
    /// At least `bytes` of `device`'s memory. Growing waits for the device and loses the contents.
    pub fn reserve(&mut self, device: &Device, bytes: usize) -> Result<&mut Buffer> {
        // The old buffer goes first, since both may not fit.
        let kept = self.0.take().filter(|old| old.len() >= bytes && old.device().is(device));
        Ok(self.0.insert(kept.map_or_else(|| device.alloc(bytes), Ok)?))
    }

    /// The bytes held now.
    pub fn capacity(&self) -> usize {
        self.0.as_ref().map_or(0, Buffer::len)
    }
}
