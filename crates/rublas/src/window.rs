//! A window that slides along one axis, as a convolution's does.

/// Output `i` meets the inputs at `i * stride + tap * dilation - before`. Those outside the axis are zeros.
#[expect(missing_docs, reason = "the formula names them")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Window {
    pub taps: usize,
    pub stride: usize,
    pub dilation: usize,
    pub before: isize,
    pub outputs: usize,
}

impl Window {
    /// Each output meets the input at its own place.
    pub fn identity(len: usize) -> Self {
        Self { taps: 1, stride: 1, dilation: 1, before: 0, outputs: len }
    }

    /// Where an output's tap falls.
    #[inline(always)]
    pub fn input(&self, output: usize, tap: usize) -> isize {
        (output * self.stride + tap * self.dilation) as isize - self.before
    }

    /// The same, if it is within an axis of this length.
    #[inline(always)]
    pub fn input_within(&self, len: usize, output: usize, tap: usize) -> Option<usize> {
        Some(self.input(output, tap) as usize).filter(|&input| input < len)
    }
}
