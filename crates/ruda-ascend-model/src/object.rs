//! A kernel from the model's compiler.
//!
//! `python/ruda/_te/build.py` describes the file: an ELF object, then the kernel's signature.

use std::{error::Error, mem};

use ruda_link::Image;

const MAGIC: &[u8] = b"RUDAMDL1";

type Linked<T> = Result<T, Box<dyn Error>>;

pub(crate) struct Code {
    _image: Image,
    entry: usize,
    /// The bytes behind each pointer.
    pub(crate) sizes: Vec<usize>,
    /// How many of the pointers are only read.
    pub(crate) inputs: usize,
    pub(crate) scalar_bytes: usize,
}

impl Code {
    pub(crate) fn load(binary: &[u8], symbol: &[u8]) -> Linked<Self> {
        let foreign = "the binary is not from the model's compiler";
        let (_, words) = binary.strip_suffix(MAGIC).ok_or(foreign)?.as_rchunks::<8>();
        let mut numbers = words.iter().rev().map(|word| u64::from_le_bytes(*word) as usize);
        let mut next = || numbers.next().filter(|number| number >> 40 == 0).ok_or(foreign);
        let (scalar_bytes, pointers, inputs) = (next()?, next()?, next()?);
        let mut sizes = (0..pointers).map(|_| next()).collect::<Result<Vec<_>, _>>()?;
        sizes.reverse();
        let image = Image::new(binary)?;
        Ok(Self { entry: image.address(&String::from_utf8_lossy(symbol))?, _image: image, sizes, inputs, scalar_bytes })
    }

    /// # Safety
    /// The block has a host pointer to each of `sizes`, and then the scalars.
    pub(crate) unsafe fn run(&self, block: &[u64]) {
        // SAFETY: the entry is a C function of one pointer, in executable memory.
        unsafe { mem::transmute::<usize, unsafe extern "C" fn(*const u64)>(self.entry)(block.as_ptr()) }
    }
}
