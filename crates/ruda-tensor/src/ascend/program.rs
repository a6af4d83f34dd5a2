//! A call as a list of launches and copies. Building one touches no device, so a call can still be declined.

use ruda_ascend::{ALIGNMENT, BLOCK_BYTES, Entry, Kernel, Region, Signature, exclusively, padded};
use ruda_core::{DType, Device, Dims, ErrorKind, Result, Scalar, error};
use serde_json::Value;

use super::{Array, array::Place, bucket, declined, npu, recording};
use crate::{Piece, Stream, Tensor, lay_out};

const MAX_RANK: usize = 8;
const MAX_ELEMENTS: usize = i32::MAX as usize;

/// The steps of one call on Ascend.
pub struct Program {
    device: Device,
    steps: Vec<Step>,
    pieces: Vec<Piece>,
    pub(super) read: Vec<Tensor>,
    pub(super) written: Vec<Tensor>,
}

/// Some bytes from a place.
type Span = (Place, usize);

enum Step {
    Launch { code: Code, read: Vec<Span>, written: Vec<Span> },
    Copy { to: Place, from: Span },
    Zero(Span),
    Number(Span, [u64; 2]),
}

pub(super) enum Code {
    Source(Signature),
    /// With its scalar arguments.
    Loaded(&'static Kernel, Vec<u8>),
}

fn room(bytes: usize) -> usize {
    padded(bytes).next_multiple_of(ALIGNMENT)
}

impl Program {
    /// One with no steps yet.
    pub fn new(device: Device) -> Self {
        Self { device, steps: Vec::new(), pieces: Vec::new(), read: Vec::new(), written: Vec::new() }
    }

    /// New scratch.
    pub fn empty(&mut self, shape: &[usize], dtype: DType) -> Array {
        self.pieces.push(Piece::default());
        Array { place: Place::Scratch { piece: self.pieces.len() - 1, offset: 0 }, dtype, shape: shape.into() }
    }

    /// New scratch, full of zeros.
    pub fn zeros(&mut self, shape: &[usize], dtype: DType) -> Array {
        let array = self.empty(shape, dtype);
        let span = self.span(&array);
        self.steps.push(Step::Zero(span));
        array
    }

    /// One element. Numbers reach kernels through memory, so that a new value needs no new kernel.
    pub fn number(&mut self, value: Scalar, dtype: DType) -> Array {
        let array = self.empty(&[1], dtype);
        let span = self.span(&array);
        self.steps.push(Step::Number(span, value.to_bits(dtype)));
        array
    }

    /// Runs a kernel for exactly these shapes. The outputs are scratch, and are apart from the inputs.
    pub fn launch(&mut self, entry: Entry, inputs: &[Array], outputs: &[Array], attributes: Value) -> Result<()> {
        if let Some(array) = inputs.iter().chain(outputs).find(|x| x.shape.len() > MAX_RANK || x.size() > MAX_ELEMENTS)
        {
            return Err(declined(format_args!("shape {}, which is beyond TE's limits", Dims(&array.shape))));
        }
        let [read, written] = [inputs, outputs].map(|arrays| arrays.iter().map(Array::description).collect());
        self.launch_code(
            Code::Source(Signature { entry, inputs: read, outputs: written, attributes }),
            inputs,
            outputs,
        );
        Ok(())
    }

    /// Runs a kernel whose rows are independent, for a [`bucket`] of them. An input has the output's rows, or one.
    pub fn launch_rows(&mut self, entry: Entry, inputs: &[Array], output: Array, attributes: Value) -> Result<Array> {
        let rows = output.shape[0];
        let widest = inputs.iter().chain([&output]).filter(|x| x.shape[0] == rows).map(|x| x.size() / rows).max();
        let grown = |x: &Array| x.with_rows(if x.shape[0] == rows { bucket(rows, widest.unwrap_or(1)) } else { 1 });
        self.launch(entry, &inputs.iter().map(grown).collect::<Vec<_>>(), &[grown(&output)], attributes)?;
        Ok(output)
    }

    pub(super) fn launch_code(&mut self, code: Code, inputs: &[Array], outputs: &[Array]) {
        let inputs: Vec<_> = inputs.iter().map(|input| self.with_room(input)).collect();
        let [read, written] = [&inputs, outputs].map(|arrays| arrays.iter().map(|array| self.span(array)).collect());
        self.steps.push(Step::Launch { code, read, written });
    }

    /// Copies the bytes of `source`, or as many of them as exist, to the start of `target`.
    pub(super) fn copy(&mut self, target: &Array, source: &Array) {
        let from = match self.span(source) {
            (place @ Place::Memory { address, end }, bytes) => (place, bytes.min(end - address)),
            span => span,
        };
        let (to, _) = self.span(&Array { dtype: DType::U8, ..target.shaped(&[from.1]) });
        match (to, from.0) {
            (Place::Memory { address: to, .. }, Place::Memory { address: from, .. }) if to == from => {}
            _ => self.steps.push(Step::Copy { to, from }),
        }
    }

    /// The array, or a copy if it runs past the end of its memory.
    fn with_room(&mut self, array: &Array) -> Array {
        if !matches!(array.place, Place::Memory { address, end } if address + array.bytes() > end) {
            return array.clone();
        }
        let roomy = self.empty(&array.shape, array.dtype);
        self.copy(&roomy, array);
        roomy
    }

    /// Notes that the next step uses the array.
    fn span(&mut self, array: &Array) -> Span {
        if let Place::Scratch { piece, offset } = array.place {
            self.pieces[piece].extend(offset + array.bytes(), self.steps.len());
        }
        (array.place, array.bytes())
    }

    /// The workspace that [`Program::run`] can use. This compiles the kernels, which may need some of their own.
    pub fn workspace_bytes(mut self) -> Result<usize> {
        self.load_kernels()?;
        Ok(lay_out(&self.pieces, room).1 + ALIGNMENT)
    }

    /// Queues the steps on the current stream. The scratch is in `workspace` if that is large enough.
    pub fn run(mut self, workspace: Option<&Tensor>) -> Result<()> {
        self.write_in_place();
        if !self.load_kernels()? {
            return Ok(());
        }
        let (offsets, bytes) = lay_out(&self.pieces, room);
        let lent = workspace.filter(|lent| lent.size() * lent.dtype().size() >= bytes + ALIGNMENT).cloned();
        let scratch = lent.map(Ok).or_else(|| (bytes > 0).then(|| Tensor::empty(&[bytes], DType::U8, self.device)));
        self.written.extend(scratch.transpose().map_err(|error| match error.kind() {
            ErrorKind::Memory => error!(Unsupported, "the device has no room for {bytes} bytes of scratch"),
            _ => error,
        })?);
        let base = self.written.last().map_or(0, Tensor::address).next_multiple_of(ALIGNMENT);
        let address = |place| match place {
            Place::Memory { address, .. } => address,
            Place::Scratch { piece, offset } => base + offsets[piece] + offset,
        };
        let regions = |spans: &[Span]| -> Vec<_> {
            spans.iter().map(|&(place, bytes)| Region { address: address(place), bytes }).collect()
        };
        // Some steps rewrite a tensor's neighbours with what they held, so no other thread's work may come between.
        exclusively(|| {
            let stream = Stream::prepared(&self.read, &self.written.iter().collect::<Vec<_>>())?;
            let stream = stream.ascend()?;
            // SAFETY: each span is within a tensor whose use is announced, or within the scratch. A kernel was
            // compiled for its spans, or the user vouches for it.
            self.steps.iter().try_for_each(|step| unsafe {
                match step {
                    Step::Launch { code: Code::Loaded(kernel, scalars), read, written } => {
                        kernel.launch(stream, &regions(read), &regions(written), scalars)
                    }
                    Step::Launch { .. } => unreachable!("the kernels are loaded"),
                    &Step::Copy { to, from: (from, bytes) } => stream.copy(address(to), address(from), bytes),
                    &Step::Zero((to, bytes)) => stream.zero(address(to), bytes),
                    Step::Number((to, bytes), bits) => stream.upload(address(*to), bits.as_ptr() as usize, *bytes),
                }
            })
        })
    }

    /// Lets the last kernel write where its result would be copied, if there is room for all that it writes.
    fn write_in_place(&mut self) {
        let position = self.steps.len().saturating_sub(2);
        let [.., Step::Launch { read, written, .. }, Step::Copy { to, from }] = &mut self.steps[..] else { return };
        let (Place::Memory { address, end }, Place::Scratch { piece, offset: 0 }) = (*to, from.0) else { return };
        let Some(output) = written.iter_mut().find(|span| span.0 == from.0 && span.1 >= from.1) else { return };
        let reach = address + output.1.next_multiple_of(BLOCK_BYTES);
        let meets = |&(place, bytes): &Span| match place {
            Place::Memory { address: start, .. } => start < reach && address < start + bytes,
            Place::Scratch { .. } => false,
        };
        if self.pieces[piece].life.start == position && reach <= end && !read.iter().any(meets) {
            (output.0, self.pieces[piece]) = (*to, Piece::default());
            self.steps.pop();
        }
    }

    /// Also gives each its workspaces. Returns false if the kernels are only being listed.
    fn load_kernels(&mut self) -> Result<bool> {
        let sources = self.steps.iter().filter_map(|step| match step {
            Step::Launch { code: Code::Source(signature), .. } => Some(signature),
            _ => None,
        });
        if !recording::note(sources) {
            return Ok(false);
        }
        let npu = npu(self.device.index())?;
        for (position, step) in self.steps.iter_mut().enumerate() {
            let Step::Launch { code, written, .. } = step else { continue };
            if let Code::Source(signature) = code {
                *code = Code::Loaded(signature.load(npu)?, Vec::new());
            }
            let Code::Loaded(kernel, _) = code else { continue };
            for &bytes in kernel.workspaces() {
                written.push((Place::Scratch { piece: self.pieces.len(), offset: 0 }, bytes.max(1)));
                self.pieces.push(Piece { bytes, life: position..position + 1 });
            }
        }
        Ok(true)
    }
}
