//! Running a kernel.

use std::{ffi::CStr, slice, sync::Arc};

use ruda_ascend::{BLOCK_BYTES, acl::*, padded};

use crate::{
    memory::{Memory, POISON, Side, check_aligned},
    object::Code,
    state::{Outcome, require},
};

pub(crate) struct Kernel {
    code: Code,
    /// The caller's bytes, which ACL goes on reading, and what they were.
    address: usize,
    original: Vec<u8>,
}

impl Kernel {
    pub(crate) fn new(binary: &[u8], symbol: &CStr) -> Outcome<Self> {
        let code =
            Code::load(binary, symbol.to_bytes()).map_err(|why| (ACL_ERROR_RT_KERNEL_LOOKUP, why.to_string()))?;
        Ok(Self { code, address: binary.as_ptr() as usize, original: binary.to_vec() })
    }
}

pub(crate) struct Launch {
    pub(crate) kernel: Arc<Kernel>,
    pub(crate) pointers: Vec<usize>,
    pub(crate) scalars: Vec<u8>,
    pub(crate) device: i32,
}

impl Launch {
    /// ACL checks nothing against the kernel, so what a board would get wrong in silence is a fault here.
    pub(crate) fn run(&self, memory: &mut Memory) -> Outcome {
        let Kernel { code, address, original } = &*self.kernel;
        // SAFETY: ACL's caller must keep a binary for good.
        let is_intact = unsafe { slice::from_raw_parts(*address as *const u8, original.len()) } == &original[..];
        require!(is_intact, ACL_ERROR_FAILURE, "the kernel's bytes have changed since they were registered");
        let (given, needed) = ([self.pointers.len(), self.scalars.len()], [code.sizes.len(), code.scalar_bytes]);
        require!(given == needed, ACL_ERROR_FAILURE, "the kernel takes {needed:?} pointers and bytes, not {given:?}");

        let regions: Vec<_> =
            self.pointers.iter().zip(&code.sizes).map(|(&start, bytes)| start..start.saturating_add(*bytes)).collect();
        let mut block = Vec::new();
        for (position, region) in regions.iter().enumerate() {
            check_aligned(region.start)?;
            block.push(
                memory.locate(region.start, padded(code.sizes[position]), Side::Device(self.device), true)? as u64
            );
            let meets = regions[..position].iter().any(|other| other.start < region.end && region.start < other.end);
            require!(
                position < code.inputs || !meets,
                ACL_ERROR_FAILURE,
                "output {position} overlaps another argument"
            );
        }
        let words =
            self.scalars.chunks(8).map(|bytes| bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)));
        block.extend(words);
        // SAFETY: the block is what the kernel was compiled for, and each pointer has its padding.
        unsafe {
            code.run(&block);
            // The chip writes whole blocks.
            for (&start, &bytes) in block.iter().zip(&code.sizes).skip(code.inputs) {
                (start as *mut u8).add(bytes).write_bytes(POISON, bytes.next_multiple_of(BLOCK_BYTES) - bytes);
            }
        }
        Ok(())
    }
}
