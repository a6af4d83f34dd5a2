//! Links an ELF object of kernels into this process, so that no linker need be installed.
//!
//! The object is position independent, has no writable data, and calls only the few functions of `imports`.

mod imports;

use std::{collections::HashMap, error::Error};

use memmap2::{Mmap, MmapMut};
use object::{
    Architecture, Object, ObjectSection, ObjectSymbol, RelocationFlags, RelocationTarget, SectionKind, elf::*,
    read::elf::ElfFile64,
};
use ruda_core::{Result, error};

/// Each import has a jump and the address that it goes to.
const STUB_BYTES: usize = 16;
const MOST_IMAGE_BYTES: usize = 1 << 26;

/// With a jump to the address that follows it.
#[cfg(target_arch = "x86_64")]
const HOST: (Architecture, [u8; 8]) = (Architecture::X86_64, [0xff, 0x25, 2, 0, 0, 0, 0xcc, 0xcc]);
#[cfg(not(target_arch = "x86_64"))]
const HOST: (Architecture, [u8; 8]) = (Architecture::Aarch64, [0x50, 0, 0, 0x58, 0, 0x02, 0x1f, 0xd6]);

type Linked<T> = Result<T, Box<dyn Error>>;

/// Executable code.
pub struct Image {
    memory: Mmap,
    entries: HashMap<String, usize>,
}

impl Image {
    /// Links an object, which other bytes may follow.
    pub fn new(object: &[u8]) -> Result<Self> {
        ElfFile64::parse(object).map_err(Into::into).and_then(|file| link(&file)).map_err(|why| error!(Value, "{why}"))
    }

    /// The address of a function, which is valid while the image lives.
    pub fn address(&self, name: &str) -> Result<usize> {
        let offset = self.entries.get(name).ok_or_else(|| error!(Value, "the binary has no {name}"))?;
        Ok(self.memory.as_ptr() as usize + offset)
    }
}

fn link(file: &ElfFile64) -> Linked<Image> {
    if file.architecture() != HOST.0 {
        return Err("the binary is for another host".into());
    }
    let is_loaded = |kind| matches!(kind, SectionKind::Text | SectionKind::ReadOnlyData | SectionKind::ReadOnlyString);
    let sections: Vec<_> =
        file.sections().filter(|section| is_loaded(section.kind()) && section.name() != Ok(".eh_frame")).collect();
    let (mut starts, mut end) = (HashMap::new(), file.symbols().count() * STUB_BYTES + STUB_BYTES);
    for section in &sections {
        let start = end.next_multiple_of(section.align().clamp(1, 4096) as usize);
        starts.insert(section.index(), start);
        end = start + section.data()?.len();
    }
    let mut image = MmapMut::map_anon(end.min(MOST_IMAGE_BYTES))?;
    let mut put = |at: usize, bytes: &[u8]| {
        image.get_mut(at..at + bytes.len()).map(|place| place.copy_from_slice(bytes)).ok_or("the binary is too large")
    };
    let mut offsets = HashMap::new();
    for symbol in file.symbols() {
        let stub = symbol.index().0 * STUB_BYTES;
        if let Some(start) = symbol.section_index().and_then(|section| starts.get(&section)) {
            offsets.insert(symbol.index(), start.wrapping_add(symbol.address() as usize));
        } else if let Some(function) = imports::find(symbol.name()?) {
            put(stub, &[HOST.1, (function as usize).to_le_bytes()].concat())?;
            offsets.insert(symbol.index(), stub);
        }
    }
    sections.iter().try_for_each(|section| Linked::Ok(put(starts[&section.index()], section.data()?)?))?;
    for (section, (at, relocation)) in
        sections.iter().flat_map(|section| section.relocations().map(move |entry| (section, entry)))
    {
        let (RelocationTarget::Symbol(symbol), RelocationFlags::Elf { r_type }) =
            (relocation.target(), relocation.flags())
        else {
            return Err("a relocation has no symbol".into());
        };
        let missing =
            || format!("a kernel cannot call {}", file.symbol_by_index(symbol).and_then(|s| s.name()).unwrap_or("?"));
        let target = (*offsets.get(&symbol).ok_or_else(missing)? as i64).wrapping_add(relocation.addend());
        let place = starts[&section.index()].wrapping_add(at as usize);
        let word =
            image.get_mut(place..).and_then(|rest| rest.first_chunk_mut()).ok_or("a relocation is out of range")?;
        *word = relocated(u32::from_le_bytes(*word), r_type, target, place as i64)?.to_le_bytes();
    }
    let defined = file.symbols().filter(|symbol| symbol.is_global() && symbol.is_definition());
    let entries = defined.filter_map(|symbol| Some((symbol.name().ok()?.to_owned(), *offsets.get(&symbol.index())?)));
    let entries = entries.filter(|entry| entry.1 < image.len()).collect();
    // On Arm, the kernel cleans the instruction cache as the pages become executable.
    Ok(Image { memory: image.make_exec()?, entries })
}

/// The image starts on a page, and its code is position independent, so offsets stand for addresses.
fn relocated(word: u32, kind: u32, target: i64, place: i64) -> Linked<u32> {
    let distance = target.wrapping_sub(place);
    let low_bits = |shift: u32| word | (target as u32 & 0xfff) >> shift << 10;
    Ok(match kind {
        R_X86_64_PC32 | R_X86_64_PLT32 => distance as u32,
        R_AARCH64_CALL26 | R_AARCH64_JUMP26 => word | (distance >> 2) as u32 & 0x3ff_ffff,
        R_AARCH64_ADR_PREL_PG_HI21 => {
            let pages = ((target >> 12) - (place >> 12)) as u32;
            word | (pages & 3) << 29 | (pages >> 2 & 0x7ffff) << 5
        }
        R_AARCH64_ADD_ABS_LO12_NC | R_AARCH64_LDST8_ABS_LO12_NC => low_bits(0),
        R_AARCH64_LDST16_ABS_LO12_NC => low_bits(1),
        R_AARCH64_LDST32_ABS_LO12_NC => low_bits(2),
        R_AARCH64_LDST64_ABS_LO12_NC => low_bits(3),
        R_AARCH64_LDST128_ABS_LO12_NC => low_bits(4),
        _ => return Err(format!("a relocation of type {kind} cannot be linked").into()),
    })
}
