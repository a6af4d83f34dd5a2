//! Random numbers from Philox4x32-10. A seed gives the same stream on every device.
//!
//! It is `ruda::rurand`, with the feature `rand`. `Tensor` and the other shared types are in `ruda` too.
//!
//! ```
//! # use ruda_core::Device;
//! use rurand::{Generator, Output, State};
//!
//! let generator = Generator::new(State::seeded(0), Device::Cpu);
//! assert_eq!(generator.bits(Output::of(&[2]))?.to_vec::<u32>()?, [0x6627e8d5, 0xe169c58d]);
//! assert_eq!(generator.normal(0.0, 2.0, Output::of(&[3, 5]))?.shape(), [3, 5]);
//! # Ok::<(), ruda_core::Error>(())
//! ```

mod continuous;
mod cpu;
#[cfg(feature = "cuda")]
mod cuda;
mod discrete;
mod generator;
pub mod kernel;
mod law;
mod philox;
mod rules;
mod support;

pub use generator::{Generator, Output};
pub use philox::State;
pub use support::{operations, support};
