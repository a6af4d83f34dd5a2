//! Naming a kernel and the values of its macros, and launching it.

use std::{
    fmt,
    hash::{Hash, Hasher},
    ptr,
};

use ruda_core::{DType, Result};
use ruda_cuda::{Argument, KernelTable, Launch, Source, Stream, Template, kernel_file, type_name};
use smallvec::SmallVec;

use crate::{reduce::Fold, sort::Order};

const HEADERS: [(&str, &str); 8] = [
    kernel_file!("ruprim/complex.cuh"),
    kernel_file!("ruprim/elementwise.cuh"),
    kernel_file!("ruda/fault.cuh"),
    kernel_file!("ruda/nest.cuh"),
    kernel_file!("ruda/warp.cuh"),
    kernel_file!("ruprim/fold.cuh"),
    kernel_file!("ruprim/key.cuh"),
    kernel_file!("ruprim/number.cuh"),
];

static KERNELS: KernelTable<Instance> = KernelTable::new();

/// A `__global__` function, and the macros that its file takes.
pub(super) struct Kernel {
    pub(super) file: (&'static str, &'static str),
    pub(super) name: &'static str,
    pub(super) macros: &'static [&'static str],
}

/// An [`Instance`]: `instance!("file.cu", "function", MACRO = value, ...)`.
macro_rules! instance {
    ($file:literal, $name:literal $(, $macro:ident = $value:expr)* $(,)?) => {{
        use $crate::cuda::instance::{Instance, Kernel};
        static KERNEL: Kernel =
            Kernel { file: ruda_cuda::kernel_file!($file), name: $name, macros: &[$(stringify!($macro)),*] };
        Instance { kernel: &KERNEL, values: smallvec::smallvec![$($value.into()),*] }
    }};
}
pub(super) use instance;

#[derive(Clone)]
pub(super) struct Instance {
    pub(super) kernel: &'static Kernel,
    pub(super) values: SmallVec<[Value; 14]>,
}

impl PartialEq for Instance {
    fn eq(&self, other: &Self) -> bool {
        ptr::eq(self.kernel, other.kernel) && self.values == other.values
    }
}

impl Eq for Instance {}

impl Hash for Instance {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (ptr::from_ref(self.kernel), &self.values).hash(state);
    }
}

impl Template for Instance {
    fn source(&self) -> Source {
        let source = HEADERS.into_iter().fold(Source::new(self.kernel.file, self.kernel.name), Source::header);
        self.kernel.macros.iter().zip(&self.values).fold(source, |source, (name, value)| source.define(name, value))
    }
}

impl Instance {
    /// Queues a one-dimensional grid of `[blocks, threads]`.
    ///
    /// # Safety
    /// The arguments match the kernel's parameters, and the memory that it touches stays valid until it finishes.
    pub(super) unsafe fn launch(
        self,
        stream: Stream,
        [blocks, threads]: [usize; 2],
        shared_memory: usize,
        arguments: &[Argument],
    ) -> Result<()> {
        // SAFETY: by the contract.
        unsafe {
            KERNELS.get(stream.gpu(), self)?.launch(stream, Launch::linear(blocks, threads, shared_memory), arguments)
        }
    }
}

/// The arguments of a launch.
macro_rules! arguments {
    ($($value:expr),* $(,)?) => { &[$(ruda_cuda::Argument::of(&$value)),*] };
}
pub(super) use arguments;

/// What a macro is defined as.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Value {
    Number(u32),
    Type(DType),
    Fold(Fold),
    Order(Order),
    Name(&'static str),
}

macro_rules! values {
    ($($type:ty: |$x:ident| $value:expr;)*) => {$(
        impl From<$type> for Value {
            fn from($x: $type) -> Self {
                $value
            }
        }
    )*};
}

values! {
    bool: |flag| Self::Number(flag.into());
    usize: |number| Self::Number(number as u32);
    DType: |dtype| Self::Type(dtype);
    Fold: |fold| Self::Fold(fold);
    Order: |order| Self::Order(order);
    &'static str: |name| Self::Name(name);
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Number(number) => write!(f, "{number}"),
            Self::Type(dtype) => f.write_str(&type_name(dtype)),
            Self::Name(name) => f.write_str(name),
            Self::Fold(fold) => write!(f, "{fold:?}"),
            Self::Order(order) => write!(f, "k{order:?}"),
        }
    }
}
