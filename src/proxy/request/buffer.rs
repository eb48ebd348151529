//! Memory for a request's body, within `max_body` and, together with all other bodies, `max_buffered`.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use bytes::Bytes;
use http::StatusCode;
use memmap2::{MmapMut, MmapOptions};

use crate::proxy::local::refusal::{Refusal, size};

/// Bodies up to this size are not counted, so that large ones cannot lock them out.
pub const UNCOUNTED: usize = 16 << 10;
/// A larger body gets pages of its own. They never have to be copied as it grows, and they go back to the system as
/// soon as it is dropped, whereas the allocator would keep them.
const MAX_ON_HEAP: usize = 1 << 20;

/// The limits on a body, and the count of all bodies that it shares `max_buffered` with.
#[derive(Clone)]
pub struct Allowance {
    pub max_body: usize,
    pub max_buffered: usize,
    pub buffered: Arc<AtomicUsize>,
    /// It is `None` unless several tenants share `max_buffered`.
    pub share: Option<TenantShare>,
}

/// One tenant's part in `max_buffered`.
#[derive(Clone)]
pub struct TenantShare {
    /// The bytes of this tenant's bodies.
    pub buffered: Arc<AtomicUsize>,
    pub tenants: usize,
}

impl Allowance {
    pub fn new(max_body: usize, max_buffered: usize, buffered: Arc<AtomicUsize>) -> Self {
        Self { max_body, max_buffered, buffered, share: None }
    }

    /// Refuses a body of a declared length before any of it is read.
    pub fn check(&self, length: usize) -> Result<(), Refusal> {
        if length > self.max_body {
            return Err(self.too_large());
        }
        if length <= UNCOUNTED {
            return Ok(());
        }
        let of_tenant = self.share.as_ref().map_or(0, |share| share.buffered.load(Relaxed));
        self.check_room(length, of_tenant + length, self.buffered.load(Relaxed) + length)
    }

    /// Counts `added` more bytes of a body that then has `length`. They stay counted even if it is refused.
    fn take(&self, added: usize, length: usize) -> Result<(), Refusal> {
        let of_tenant = self.share.as_ref().map_or(0, |share| share.buffered.fetch_add(added, Relaxed) + added);
        self.check_room(length, of_tenant, self.buffered.fetch_add(added, Relaxed) + added)
    }

    fn give_back(&self, bytes: usize) {
        self.buffered.fetch_sub(bytes, Relaxed);
        if let Some(share) = &self.share {
            share.buffered.fetch_sub(bytes, Relaxed);
        }
    }

    /// Both counts include the body's own `length`.
    ///
    /// An eighth of `max_buffered` is divided among the tenants, so each is sure of its part of that. Beyond it, a
    /// tenant must leave free that eighth, and a third of what it holds. One tenant thus gets three quarters at most.
    fn check_room(&self, length: usize, of_tenant: usize, of_all: usize) -> Result<(), Refusal> {
        let Some(free) = self.max_buffered.checked_sub(of_all) else { return Err(self.too_many()) };
        let Some(share) = &self.share else { return Ok(()) };
        let reserve = self.max_buffered / 8;
        // The only body may always reach `max_body`.
        if of_all == length || of_tenant <= reserve / share.tenants || free >= reserve.max(of_tenant / 3) {
            return Ok(());
        }
        let limit = size(self.max_buffered);
        Err(Refusal::overloaded(format!(
            "this tenant's bodies under way fill its share of {limit} (limits.max_buffered)"
        )))
    }

    fn too_large(&self) -> Refusal {
        let message = format!("the request's body is over the limit of {} (limits.max_body)", size(self.max_body));
        Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, "request_too_large", message)
    }

    fn too_many(&self) -> Refusal {
        let limit = size(self.max_buffered);
        Refusal::overloaded(format!("the bodies under way are at the limit of {limit} together (limits.max_buffered)"))
    }
}

/// A body that is being collected. It counts against `max_buffered` until the last slice of it is dropped.
pub struct BodyBuffer {
    storage: Storage,
    length: usize,
    /// How much of it has been added to the allowance's count.
    counted: usize,
    declared_length: Option<usize>,
    allowance: Allowance,
}

enum Storage {
    Heap(Vec<u8>),
    /// It is as large as the body can become. A page takes memory only once it is written.
    Mapped(MmapMut),
}

impl BodyBuffer {
    pub fn new(allowance: Allowance, declared_length: Option<usize>) -> Self {
        let capacity = declared_length.filter(|&length| length <= MAX_ON_HEAP).unwrap_or(0);
        Self { storage: Storage::Heap(Vec::with_capacity(capacity)), length: 0, counted: 0, declared_length, allowance }
    }

    pub fn append(&mut self, more: &[u8]) -> Result<(), Refusal> {
        let length = self.length + more.len();
        if length > self.allowance.max_body {
            return Err(self.allowance.too_large());
        }
        if length > UNCOUNTED {
            let added = length - self.counted;
            self.counted = length;
            self.allowance.take(added, length)?;
        }
        if self.declared_length.unwrap_or(length) > MAX_ON_HEAP {
            self.move_to_own_pages()?;
        }
        match &mut self.storage {
            Storage::Heap(bytes) => bytes.extend_from_slice(more),
            Storage::Mapped(pages) => {
                let room = pages.get_mut(self.length..length).ok_or_else(|| self.allowance.too_large())?;
                room.copy_from_slice(more);
            }
        }
        self.length = length;
        Ok(())
    }

    fn move_to_own_pages(&mut self) -> Result<(), Refusal> {
        let Storage::Heap(bytes) = &self.storage else { return Ok(()) };
        let capacity = self.declared_length.unwrap_or(self.allowance.max_body.min(self.allowance.max_buffered));
        let pages = MmapOptions::new().len(capacity).no_reserve_swap().map_anon();
        let mut pages =
            pages.map_err(|error| Refusal::overloaded(format!("no memory for the request's body: {error}")))?;
        pages[..bytes.len()].copy_from_slice(bytes);
        self.storage = Storage::Mapped(pages);
        Ok(())
    }

    pub fn freeze(self) -> Bytes {
        Bytes::from_owner(self)
    }
}

impl AsRef<[u8]> for BodyBuffer {
    fn as_ref(&self) -> &[u8] {
        match &self.storage {
            Storage::Heap(bytes) => bytes,
            Storage::Mapped(pages) => &pages[..self.length],
        }
    }
}

impl Drop for BodyBuffer {
    fn drop(&mut self) {
        self.allowance.give_back(self.counted);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn heavy_tenants_leave_room_for_a_light_one() {
        const UNIT: usize = 32 << 10;
        let whole = Allowance::new(96 * UNIT, 96 * UNIT, Arc::default());
        let tenants = [(); 4].map(|()| {
            let share = TenantShare { buffered: Arc::default(), tenants: 4 };
            Allowance { share: Some(share), ..whole.clone() }
        });
        assert!(tenants[0].check(96 * UNIT).is_ok());
        let fill = |allowance: &Allowance| {
            let body = || {
                let mut buffer = BodyBuffer::new(allowance.clone(), None);
                buffer.append(&[0; UNIT]).ok().map(|()| buffer)
            };
            std::iter::from_fn(body).collect::<Vec<_>>()
        };
        let held = tenants.each_ref().map(fill);
        assert_eq!(held.each_ref().map(Vec::len), [72, 12, 3, 3]);
        drop(held);
        assert_eq!(fill(&tenants[3]).len(), 72);
    }

    #[test]
    fn a_body_stays_whole_as_it_outgrows_the_heap_and_is_counted_until_its_last_slice_is_dropped() {
        let body: Vec<u8> = (0..3 * MAX_ON_HEAP).map(|index| (index % 251) as u8).collect();
        for declared_length in [None, Some(body.len())] {
            let allowance = Allowance::new(body.len(), 1 << 30, Arc::default());
            let mut buffer = BodyBuffer::new(allowance.clone(), declared_length);
            for piece in body.chunks(70_001) {
                buffer.append(piece).unwrap();
            }
            assert_eq!(buffer.append(b"x").unwrap_err().status, 413);
            let tail = buffer.freeze().slice(1..);
            assert!(tail == body[1..]);
            assert_eq!(allowance.buffered.load(Relaxed), body.len());
            drop(tail);
            assert_eq!(allowance.buffered.load(Relaxed), 0);
        }
    }
}
