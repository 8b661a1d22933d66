//! Which bytes a strided batch of matrices occupies, and whether two such sets meet.

/// Equal entries a fixed pitch apart, each of equal columns a fixed pitch apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Region {
    /// The first byte.
    pub address: u64,
    /// The length of a column.
    pub column_bytes: u64,
    /// Columns in an entry.
    pub columns: u64,
    /// Bytes from one column to the next.
    pub column_pitch: u64,
    /// Entries in the batch.
    pub entries: u64,
    /// Bytes from one entry to the next.
    pub entry_pitch: u64,
}

impl Region {
    /// One unbroken run of bytes.
    pub fn contiguous(address: u64, bytes: u64) -> Self {
        Self {
            address,
            column_bytes: bytes,
            columns: 1,
            column_pitch: 1,
            entries: 1,
            entry_pitch: 0,
        }
    }

    /// The distance from the first byte to just past the last: the size of buffer needed.
    pub fn span_bytes(&self) -> u64 {
        if self.column_bytes == 0 || self.columns == 0 || self.entries == 0 {
            return 0;
        }
        let columns = (self.columns - 1).saturating_mul(self.column_pitch);
        let entries = (self.entries - 1).saturating_mul(self.entry_pitch);
        self.column_bytes.saturating_add(columns).saturating_add(entries)
    }

    /// Whether any byte is in both. Blocks of one matrix, as LAPACK passes them, do not overlap.
    #[inline]
    pub fn overlaps(&self, other: &Self) -> bool {
        let (lower, upper) =
            if self.address <= other.address { (self, other) } else { (other, self) };
        upper.address - lower.address < lower.span_bytes()
            && upper.span_bytes() > 0
            && self.shares_a_byte(other)
    }

    /// The same for regions whose spans meet.
    fn shares_a_byte(&self, other: &Self) -> bool {
        if self.entries > 1 && self.entry_pitch == other.entry_pitch {
            // Only the distance between two entries matters.
            return (0..self.entries).any(|i| self.entry(i).overlaps(&other.entry(0)))
                || (1..other.entries).any(|i| self.entry(0).overlaps(&other.entry(i)));
        }
        if self.entries > 1 {
            return (0..self.entries).any(|i| self.entry(i).overlaps(other));
        }
        if other.entries > 1 {
            return other.overlaps(self);
        }
        if self.column_pitch == other.column_pitch {
            return self.meets_run(other.address, other.column_bytes)
                || other.meets_run(self.address, self.column_bytes);
        }
        (0..other.columns)
            .any(|j| self.meets_run(other.address + j * other.column_pitch, other.column_bytes))
    }

    /// Whether two different entries share a byte.
    pub fn entries_overlap(&self) -> bool {
        let first = self.entry(0);
        (1..self.entries)
            .take_while(|i| i.saturating_mul(self.entry_pitch) < first.span_bytes())
            .any(|i| first.overlaps(&self.entry(i)))
    }

    fn entry(&self, index: u64) -> Self {
        Self { address: self.address + index * self.entry_pitch, entries: 1, ..*self }
    }

    /// Whether a column of the first entry meets `bytes` bytes at `start`.
    fn meets_run(&self, start: u64, bytes: u64) -> bool {
        let first_ending_after = match start.checked_sub(self.address + self.column_bytes) {
            Some(gap) => gap / self.column_pitch.max(1) + 1,
            None => 0,
        };
        first_ending_after < self.columns
            && self.address + first_ending_after * self.column_pitch < start + bytes
    }
}

#[cfg(test)]
mod tests {
    use super::Region;

    fn bytes(region: &Region) -> u128 {
        let starts = (0..region.entries).flat_map(|i| {
            (0..region.columns).map(move |j| i * region.entry_pitch + j * region.column_pitch)
        });
        starts.fold(0, |set, start| {
            set | ((1 << region.column_bytes) - 1) << (region.address + start)
        })
    }

    #[test]
    fn overlap_agrees_with_counting_bytes() {
        let mut state = 1u64;
        let mut below = |limit: u64| {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            (state >> 33) % limit
        };
        for _ in 0..200_000 {
            let [x, y] = [(); 2].map(|()| Region {
                address: below(24),
                column_bytes: below(4),
                columns: below(5),
                column_pitch: 1 + below(8),
                entries: below(4),
                entry_pitch: below(14),
            });
            assert_eq!(x.overlaps(&y), bytes(&x) & bytes(&y) != 0, "{x:?} {y:?}");
            let apart = u64::from(bytes(&x.entry(0)).count_ones()) * x.entries;
            assert_eq!(x.entries_overlap(), u64::from(bytes(&x).count_ones()) < apart, "{x:?}");
        }
    }
}
