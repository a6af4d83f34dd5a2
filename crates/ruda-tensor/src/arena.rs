//! Plans for composed operations: while one launches, its temporary tensors are cut from the caller's workspace.

use std::cell::RefCell;

use ruda_core::{DType, Device, Layout, Result};

use crate::{Stream, Tensor};

const ALIGNMENT: usize = 256;

struct Arena {
    /// Where tensors come from when there is no room.
    stream: Stream,
    bytes: Option<Tensor>,
    used: usize,
    most: usize,
}

thread_local! {
    static ARENA: RefCell<Option<Arena>> = const { RefCell::new(None) };
}

fn allocate(shape: &[usize], dtype: DType, device: Device) -> Result<Tensor> {
    let layout = Layout::contiguous(shape)?;
    let (stream, piece) = ARENA.with_borrow_mut(|arena| {
        let arena = arena.as_mut().expect("the allocator is used only within an arena");
        let start = arena.used;
        arena.used += (layout.size() * dtype.size()).next_multiple_of(ALIGNMENT);
        arena.most = arena.most.max(arena.used);
        let bytes = arena.bytes.as_ref().filter(|bytes| arena.used <= bytes.size());
        (arena.stream.clone(), bytes.map(|bytes| Tensor { dtype, ..bytes.view(layout, start as isize) }))
    });
    piece.map_or_else(|| stream.scope(|| Tensor::empty(shape, dtype, device)), Ok)
}

fn run(device: Device, bytes: Option<Tensor>, body: impl FnOnce() -> Result<()>) -> Result<usize> {
    let stream = Stream::current(device)?;
    let outer = ARENA.replace(Some(Arena { stream: stream.clone(), bytes, used: 0, most: 0 }));
    let outcome = stream.with_allocator(allocate).scope(body);
    let most = ARENA.replace(outer).map_or(0, |arena| arena.most);
    outcome.map(|()| if most == 0 { 0 } else { most + ALIGNMENT })
}

/// Runs `body`, and returns the workspace that [`within_workspace`] needs for it.
pub fn measure_workspace(device: Device, body: impl FnOnce() -> Result<()>) -> Result<usize> {
    run(device, None, body)
}

/// Runs `body`, which lets no new tensor out. The workspace is contiguous and writable.
pub fn within_workspace(device: Device, workspace: Option<&Tensor>, body: impl FnOnce() -> Result<()>) -> Result<()> {
    try_workspace(device, workspace, body).map(drop)
}

/// The same, and returns the workspace that would have been enough.
pub fn try_workspace(device: Device, workspace: Option<&Tensor>, body: impl FnOnce() -> Result<()>) -> Result<usize> {
    let aligned = |workspace: &Tensor| {
        let skipped = workspace.address.next_multiple_of(ALIGNMENT) - workspace.address;
        let len = (workspace.size() * workspace.dtype.size()).saturating_sub(skipped);
        Layout::contiguous(&[len])
            .map(|layout| Tensor { dtype: DType::U8, ..workspace.clone() }.view(layout, skipped as isize))
    };
    run(device, workspace.map(aligned).transpose()?, body)
}

/// Runs one turn of a loop, which lets no new tensor out, so that the next can have the same part of a workspace.
pub fn reusing_workspace(turn: impl FnOnce() -> Result<()>) -> Result<()> {
    let before = ARENA.with_borrow(|arena| arena.as_ref().map_or(0, |arena| arena.used));
    let outcome = turn();
    ARENA.with_borrow_mut(|arena| arena.iter_mut().for_each(|arena| arena.used = before));
    outcome
}
