//! What runs where.

use ruda_core::{Backend, DType, Support};

/// How one backend runs one operation in one dtype.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct SupportEntry {
    /// The library, such as `rublas`.
    pub library: &'static str,
    /// The function's name.
    pub operation: &'static str,
    /// The operands' dtype.
    pub dtype: DType,
    /// The kind of device.
    pub backend: Backend,
    /// The answer, from the library's dispatch code.
    pub support: Support,
}

type Library = (&'static str, fn() -> Vec<&'static str>, fn(&str, DType, Backend) -> Support);

const LIBRARIES: &[Library] = &[
    #[cfg(feature = "blas")]
    ("rublas", rublas::operations, rublas::support),
    #[cfg(feature = "dnn")]
    ("rudnn", rudnn::operations, rudnn::support),
    #[cfg(feature = "fft")]
    ("rufft", rufft::operations, rufft::support),
    #[cfg(feature = "prim")]
    ("ruprim", ruprim::operations, ruprim::support),
    #[cfg(feature = "rand")]
    ("rurand", rurand::operations, rurand::support),
    #[cfg(feature = "sparse")]
    ("rusparse", rusparse::operations, rusparse::support),
    #[cfg(feature = "tensor")]
    ("rutensor", rutensor::operations, rutensor::support),
];

/// An entry for every operation, dtype and backend, whether or not such a device is present.
pub fn support() -> Vec<SupportEntry> {
    let mut entries = Vec::new();
    for &(library, operations, answer) in LIBRARIES {
        for (operation, &dtype) in
            operations().into_iter().flat_map(|name| DType::ALL.iter().map(move |dtype| (name, dtype)))
        {
            entries.extend(Backend::ALL.iter().map(|&backend| SupportEntry {
                library,
                operation,
                dtype,
                backend,
                support: answer(operation, dtype, backend),
            }));
        }
    }
    entries
}
