//! Collectives among the processes of one job: through shared memory on one host, and MPI, NCCL or HCCL beyond it.
//!
//! It is `ruda::ruccl`, with the feature `ccl`. `Tensor` and the other shared types are in `ruda` too.
//!
//! ```
//! use ruccl::{Communicator, Options, Reduction};
//! # use ruda_tensor::Tensor;
//!
//! let world = Communicator::init(Options::default())?;
//! let mine = Tensor::from_slice(&[1.0f32, 2.0], &[2])?;
//! let total = world.all_reduce(&mine, Reduction::Sum)?;
//! assert_eq!(total.to_vec::<f32>()?[0], world.size() as f32);
//! # Ok::<(), ruda_core::Error>(())
//! ```

mod collective;
mod combine;
mod communicator;
mod engine;
mod group;
mod header;
mod lane;
mod message;
mod mpi;
mod patience;
mod placement;
mod plan;
mod request;
mod shared;
mod store;
mod transport;

pub use communicator::{Communicator, Handle, Options, TransportKind};
pub use patience::set_interrupt_check;
pub use placement::Placement;
pub use request::{Reduction, Request};
pub use store::Store;
